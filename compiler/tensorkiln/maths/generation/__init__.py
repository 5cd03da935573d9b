"""Choosing a language model's next tokens."""
