"""Each job runs in a fresh, confined child of a preloaded fork server."""
