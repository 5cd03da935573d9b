"""The life of a job in the database, from submission to retention."""
