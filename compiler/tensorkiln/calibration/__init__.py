"""Fits narrow products to typical inputs, and chooses among precisions, by running compiled trials of the model."""
