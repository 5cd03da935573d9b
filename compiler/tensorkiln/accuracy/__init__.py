"""How close an output must be to the right one. Validation and a bundle's self-test judge alike by it."""
