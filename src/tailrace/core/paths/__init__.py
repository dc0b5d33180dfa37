"""Paths and URLs as text, and which of them a graph's ops may open."""
