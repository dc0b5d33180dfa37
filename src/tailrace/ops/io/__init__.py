"""Ops that read and write files, and parse records."""
