"""Generators that turn a fused group of primitives into loops and vectors."""
