"""Picks elements by their values, so that the data decides an order or a size."""
