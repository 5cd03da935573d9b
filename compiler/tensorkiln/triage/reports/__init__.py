"""Results as the files that CI systems and reviewers read."""
