"""The switches of `tr.debugging` that watch every op, in the calling thread and in graphs built later."""

import sys
from collections.abc import Sequence
from functools import partial

from tailrace.core import registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.dispatch import bind
from tailrace.core.opdef import OpRole
from tailrace.core.scope import Handler, Layer, current, switch
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.graph.build.graph import Graph

# They pass on what they are given, such as an infinity that masks attention.
_COMPUTING_NOTHING = frozenset(
    [
        *(
            "CheckNumerics",
            "ConcatV2",
            "Const",
            "ExpandDims",
            "Fill",
            "GatherV2",
            "Identity",
            "Max",
            "Min",
            "Pack",
        ),
        *(
            "Placeholder",
            "Reshape",
            "Shape",
            "Slice",
            "Split",
            "Squeeze",
            "StridedSlice",
            "Transpose",
            "Unpack",
        ),
    ]
)


class _NumericsCheck:
    def around(self, proceed: Handler) -> Handler:
        def handler(bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
            outputs = proceed(bound, inputs, name)
            if (
                bound.op.name in _COMPUTING_NOTHING
                or bound.op.takes_functions
                or bound.op.role is OpRole.VARIABLE
            ):
                return outputs
            meaningful = 3 if bound.op.name.startswith("FusedBatchNorm") else len(outputs)
            return [
                *map(partial(_checked, proceed, bound.op.name), outputs[:meaningful]),
                *outputs[meaningful:],
            ]

        return handler


def _checked(proceed: Handler, op_name: str, x: Tensor) -> Tensor:
    if not x.dtype.is_floating or hasattr(x, "handle"):
        return x
    (checked,) = proceed(
        *bind(registry.lookup("CheckNumerics"), [x], {"message": f"an output of {op_name}"}), None
    )
    graph = current().graph
    return (
        checked if graph is not None and not graph.building_function else x
    )  # A session runs only what is used.


class _PlacementLog:
    def around(self, proceed: Handler) -> Handler:
        def handler(bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
            outputs = proceed(bound, inputs, name)
            if current().graph is None:
                device = outputs[0].device if outputs else current().device or DEFAULT_DEVICE
                print(f"Executing op {bound.op.name} in device {device}", file=sys.stderr)
            return outputs

        return handler


_NUMERICS, _PLACEMENT = _NumericsCheck(), _PlacementLog()


def _set(layer: Layer, is_on: bool) -> None:
    """It is the oldest layer, so that no tape sees the ops that it adds."""

    def changed(layers: Sequence[Layer]) -> tuple[Layer, ...]:
        return *[layer] * is_on, *(x for x in layers if x is not layer)

    Graph.standing_layers = changed(Graph.standing_layers)
    switch(current().replace(layers=changed(current().layers)))


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """An op that computes NaN or an infinity raises an error. Its message has no stack to limit."""
    _set(_NUMERICS, True)


def disable_check_numerics() -> None:
    _set(_NUMERICS, False)


def set_log_device_placement(enabled: bool) -> None:
    """Each eager op writes its name and device to standard error."""
    _set(_PLACEMENT, bool(enabled))


def get_log_device_placement() -> bool:
    return _PLACEMENT in Graph.standing_layers
