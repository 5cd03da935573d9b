"""Transformations of the IR, one to a file. `tensorkiln.pipeline` lists them in order."""
