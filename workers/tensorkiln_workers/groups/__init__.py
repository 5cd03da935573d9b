"""Failures, grouped by their fingerprints."""
