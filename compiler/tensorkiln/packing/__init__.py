"""The forms that a product can take in a kernel, and how its operands are laid out for each."""
