"""Attention and its neighbours in language models."""
