"""Matrices that are known by what they do to others, and so need not be stored."""

from importlib import import_module

from tailrace.api.linalg.operators.base import algebra

algebra.provide(lambda: import_module(f"{__name__}.general"))
