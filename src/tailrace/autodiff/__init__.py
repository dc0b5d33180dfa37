"""Derivatives: the tape, the backward pass through calls, branches and loops, and forward mode.

The package is also the namespace `tr.autodiff`, whose public names are those of `__init__.pyi`.
"""

from tailrace.core.lazy_names import lazy_names

__getattr__, __dir__ = lazy_names(globals(), f"{__file__}i")
