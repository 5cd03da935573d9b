"""What runs a compiled model: the C runtime inside each library, and the Python loader."""
