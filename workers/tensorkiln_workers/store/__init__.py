"""What outlives a process: the database and the blobs."""
