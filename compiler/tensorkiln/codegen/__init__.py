"""From the loop level to a shared library."""
