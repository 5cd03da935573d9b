"""Shrinks a failing model to a small case that fails in the same way."""
