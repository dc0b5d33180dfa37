"""Ops that are there to raise an error when a condition fails."""

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import ANY, FLOATS
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect
from tailrace.core.registry import op
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops import also_op
from tailrace.ops.common.gradients import Grads
from tailrace.ops.common.shape_functions import same_shape


def _summary(data: Array, most: int) -> str:
    items = data.flat[: most if most >= 0 else None].tolist()
    words = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    return " ".join(words) + (" ..." if len(words) < data.size else "")


@op("condition: bool, data: T ->", T=ANY.list(minimum=1), summarize=3)
class Assert:
    effect = Effect.WRITES
    is_transient = True

    @staticmethod
    def shape(condition: Static, data: list[Static]) -> None:
        shapes.with_rank(condition.shape, 0, "the condition")

    @staticmethod
    def compute(condition: Array, data: list[Array], *, summarize: int) -> None:
        shapes.with_rank(condition.shape, 0, "the condition")
        if not condition:
            raise InvalidArgumentError(f"assertion failed: {' '.join(_summary(x, summarize) for x in data)}")


@also_op("CheckNumericsV2", "tensor: T -> output: T", T=FLOATS, message=str)
@op("tensor: T -> output: T", T=FLOATS, message=str)
class CheckNumerics:
    effect = Effect.WRITES
    is_transient = True
    shape = same_shape

    @staticmethod
    def grad(dy: Tensor, x: Tensor, *, message: str) -> Grads:
        return raw.CheckNumerics(dy, message=f"the gradient of {message}")

    @staticmethod
    def compute(x: Array, *, message: str) -> Array:
        if not np.isfinite(x).all():
            raise InvalidArgumentError(f"{message}: the tensor holds {'NaN' if np.isnan(x).any() else 'Inf'}")
        return x
