"""Calls, branches, loops, assertions and collectives."""
