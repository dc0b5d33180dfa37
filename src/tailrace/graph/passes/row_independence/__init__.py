"""Prove that a function treats the rows of a batch separately, so that requests may share a call."""

from collections.abc import Sequence

from tailrace.core.shapes import Shape
from tailrace.graph.nodes import Function


def why_rows_mix(function: Function, shapes: Sequence[Shape]) -> str | None:
    """None if a call on concatenated arguments gives the concatenated results. Otherwise a short reason."""
    return "nothing is proved yet"
