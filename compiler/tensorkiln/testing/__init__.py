"""Runs cases and `.mlir` tests, for `tensorkiln test` and for a service's runs."""
