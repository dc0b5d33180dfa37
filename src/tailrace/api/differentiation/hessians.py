"""`tr.hessians`."""

from typing import Any

from tailrace.api.differentiation.gradients import gradients
from tailrace.api.wrapping import as_tensor
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.shapes import size
from tailrace.core.tensor import Tensor


def hessians(
    ys: Any, xs: Any, gate_gradients: bool = False, aggregation_method: Any = None, name: str = "hessians"
) -> list[Tensor]:
    """In a graph, the second derivatives of the sum of `ys` for each of `xs`, whose sizes must be known."""

    def hessian(x: Any) -> Tensor:
        (slope,) = gradients(ys, x, name=name)
        if slope is None or (count := size(x.dims)) is None:
            raise invalid("each of xs must have a known shape, and ys must depend on it").at("hessians")
        entries = raw.Unpack(raw.Reshape(slope, [-1]), num=count)
        rows = [as_tensor(gradients(y, x, name=name, unconnected_gradients="zero")[0]) for y in entries]
        return raw.Reshape(raw.Pack(rows), x.dims * 2)

    return list(map(hessian, xs if isinstance(xs, list | tuple) else [xs]))
