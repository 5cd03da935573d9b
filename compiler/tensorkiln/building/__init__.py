"""What a user asks for when compiling: the library, what ships with it, and its validation."""
