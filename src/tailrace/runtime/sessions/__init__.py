"""Run parts of a graph by the names of tensors."""
