"""Resizing: `axes` says where each result comes from, and `resampling` reads it."""
