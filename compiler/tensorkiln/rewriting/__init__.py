"""The means by which passes change a graph."""
