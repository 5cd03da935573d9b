"""Suites of cases that run as one, and are compared with earlier runs."""
