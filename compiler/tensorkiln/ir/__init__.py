"""The one IR that every stage shares: types, attributes, operations, their text and their verifier."""
