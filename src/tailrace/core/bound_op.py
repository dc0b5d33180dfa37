"""An op with its attributes checked: what dispatch hands on, and where its results are remembered."""

from collections.abc import Callable
from typing import Any

from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.opdef import Attrs, Kernel, OpDef


def is_differentiable(dtype: DType) -> bool:
    return dtype.is_floating or dtype.is_complex or dtype is dtypes.resource or dtype is dtypes.variant


class BoundOp:
    __slots__ = (
        "attrs",
        "backward",
        "differentiable",
        "dtypes",
        "kernel",
        "large_kernel",
        "limit",
        "op",
        "runs_packed",
    )

    def __init__(self, op: OpDef, attrs: Attrs) -> None:
        """The attributes are complete and in their standard forms, as `OpDef.bind` gives them."""
        self.op, self.attrs = op, attrs
        self.dtypes = op.output_dtypes(attrs)
        self.runs_packed = op.runs_packed(attrs)
        # The outputs that can carry a gradient.
        self.differentiable = tuple(k for k, dtype in enumerate(self.dtypes) if is_differentiable(dtype))
        # Set when it first runs: a kernel for inputs of fewer than `limit` elements, and one for the rest.
        self.kernel: Kernel | None = None
        self.large_kernel: Kernel | None = None
        self.limit = 0
        self.backward: Callable[..., Any] | None = None  # `autodiff` sets it.

    def __repr__(self) -> str:
        return f"<op {self.op.name} {dict(self.attrs)}>"
