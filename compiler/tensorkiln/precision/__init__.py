"""Products in fewer bits than the model has them, as far as `--precision` and `--max-error` allow."""
