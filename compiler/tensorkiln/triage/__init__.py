"""Checks compiled models against data and oracles, and explains and shrinks their failures."""
