"""Ops that decode, resize and adjust images, and select among boxes."""
