"""What passes want to know of a graph. Nothing here changes it."""
