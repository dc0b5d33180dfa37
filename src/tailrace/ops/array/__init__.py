"""Ops that make, reshape, slice, join, gather and scatter tensors."""
