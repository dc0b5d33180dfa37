"""`tailrace score`: run a model on every row of some files."""
