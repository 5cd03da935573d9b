"""Quantised tensors: their conversions, and exact products of them."""
