"""Graphs that a program builds or traces."""
