"""Arithmetic, comparisons, casts, reductions and searches."""
