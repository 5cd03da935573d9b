"""Jobs: their store, their dispatch and their sandbox. It knows nothing of HTTP."""
