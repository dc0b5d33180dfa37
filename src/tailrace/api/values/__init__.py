"""Sparse and ragged tensors, the specs that describe values, and questions about any value."""
