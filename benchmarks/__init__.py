"""Measurements of speed. Each is a module to run from the checkout, such as `python -m benchmarks.models`."""
