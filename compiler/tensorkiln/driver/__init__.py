"""Runs the pipeline: for a model, for each split of a file, for `opt`, and for `tensorkiln.compile`."""
