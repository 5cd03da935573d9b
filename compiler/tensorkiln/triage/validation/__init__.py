"""Runs a library, and holds its outputs against test data or oracles."""
