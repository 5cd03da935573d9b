"""The HTTP API. It never parses or runs a model."""
