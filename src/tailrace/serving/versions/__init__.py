"""Finds, loads and retires the versions of each model."""
