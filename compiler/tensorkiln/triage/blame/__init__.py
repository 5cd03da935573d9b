"""Finds the node and the pass at fault, by compiling parts of a model."""
