"""Runs the pipeline: for a model, for each split of a file and for `opt`, in this process or in a child."""
