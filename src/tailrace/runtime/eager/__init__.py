"""Ops and handles that are built step by step, as `tr.eager` and the C API offer them."""
