"""Tensors that share memory with other libraries."""
