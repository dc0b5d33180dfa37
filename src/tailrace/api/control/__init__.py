"""Branches and loops, and the scopes that name, order and place ops."""
