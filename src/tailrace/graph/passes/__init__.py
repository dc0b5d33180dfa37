"""Transformations of a function's nodes."""
