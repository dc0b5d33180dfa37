"""Ops that map floats to few levels."""
