"""Ops that several devices or processes run together, and those that the parallel device answers."""

from collections.abc import Sequence
from typing import Any, NoReturn

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, Attr, choice
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Attrs, Effect, OpRole
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops import also_op
from tailrace.ops.array.identities import unchanged
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient, passed_on
from tailrace.ops.common.numpy_extras import divide_toward_zero
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.control.collective_groups import MERGES, Collective, member

_GATHERED = (FLOATS - dtypes.bfloat16) | INDEX
_BROADCAST = _GATHERED | dtypes.bool_
_KEYS = "group_size: int32, group_key: int32, instance_key: int32"
_TOKENS = "ordering_token: Nordering_token * resource"

# The hints choose among TensorFlow's algorithms, and never change a result.
_TIMED: dict[str, Any] = {"communication_hint": "auto", "timeout_seconds": 0.0}
_KEYED: dict[str, Any] = {"group_size": int, "group_key": int, "instance_key": int}
_ORDERED: dict[str, Any] = {**_TIMED, "is_stateless": False, "Nordering_token": Attr("int", 0, minimum=0)}
_MERGING: dict[str, Any] = {"T": FLOATS | INDEX, "merge_op": choice(*MERGES), "final_op": choice("Id", "Div")}


def _describe(kind: str, inputs: Sequence[Any], attrs: Attrs, shape: Any) -> Collective:
    """The keys are the first of the inputs. The first version of each op has them as attributes."""
    size, group, instance = map(operands.scalar, inputs, _KEYED) if inputs else (attrs[key] for key in _KEYED)
    return Collective(kind, size, group, instance, attrs["T"].numpy, shape)


def _contribute(kind: str, x: Array, inputs: Sequence[Any], attrs: Attrs) -> Array:
    return member.exchange.join(_describe(kind, inputs, attrs, x.shape), x, attrs["timeout_seconds"])


class _Collective:
    role = OpRole.COLLECTIVE
    effect = Effect.WRITES  # Its peers wait for it, so it is never dropped or reordered.


@also_op(
    "CollectiveReduceV2",
    f"input: T, {_KEYS}, {_TOKENS} -> data: T",
    **_MERGING,
    **_ORDERED,
    max_subdivs_per_device=-1,
)
@op(
    "input: T -> data: T",
    **_MERGING,
    **_KEYED,
    subdiv_offsets=Attr("list(int)"),
    wait_for=Attr("list(int)", ()),
    **_TIMED,
)
class CollectiveReduce(_Collective):
    shape = same_shape

    @staticmethod
    def compute(x: Array, *keys: Any, merge_op: str, final_op: str, attrs: Attrs) -> Array:
        total = _contribute(merge_op, x, keys, attrs)
        if final_op == "Id":
            return total
        size = int(keys[0]) if keys else attrs["group_size"]
        return divide_toward_zero(total, size) if total.dtype.kind == "i" else total / total.dtype.type(size)


@also_op("CollectiveGatherV2", f"input: T, {_KEYS}, {_TOKENS} -> data: T", T=_GATHERED, **_ORDERED)
@op("input: T -> data: T", T=_GATHERED, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveGather(_Collective):
    @staticmethod
    def shape(x: Static, *keys: Any, group_size: int | None = None) -> Shape:
        if not x.shape:
            return None
        rows, size = x.shape[0], keys[0].integer() if keys else group_size
        return (None if rows is None or size is None or size < 1 else rows * size, *x.shape[1:])

    @staticmethod
    def compute(x: Array, *keys: Any, attrs: Attrs) -> Array:
        if not x.ndim:
            raise InvalidArgumentError("a scalar cannot be gathered", fix="give it the shape [1]")
        return _contribute("Gather", x, keys, attrs)


@also_op("CollectiveBcastSendV2", f"input: T, {_KEYS} -> data: T", T=_BROADCAST, **_TIMED)
@op("input: T -> data: T", T=_BROADCAST, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveBcastSend(_Collective):
    shape = same_shape

    @staticmethod
    def compute(x: Array, *keys: Array, shape: Shape = None, attrs: Attrs) -> Array:
        shapes.merge(x.shape, shape, "the input's shape and the declared one")
        return _contribute("Broadcast", x, keys, attrs)


@also_op(
    "CollectiveBcastRecvV2",
    f"{_KEYS}, shape: Tshape -> data: T",
    T=_BROADCAST,
    Tshape=INDEX.default(dtypes.int32),
    **_TIMED,
)
@op("-> data: T", T=_BROADCAST, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveBcastRecv(_Collective):
    @staticmethod
    def shape(*inputs: Static, shape: Shape = None) -> Shape:
        return inputs[-1].entries() if inputs else shape

    @staticmethod
    def compute(*inputs: Array, shape: Shape = None, timeout_seconds: float, attrs: Attrs) -> Array:
        if inputs:
            if inputs[-1].ndim != 1 or (inputs[-1] < 0).any():
                raise InvalidArgumentError(f"{inputs[-1].tolist()} is not a shape")
            shape = tuple(inputs[-1].tolist())
        if not shapes.is_known(shape):
            raise InvalidArgumentError(f"the shape to receive must be known, but is {shapes.show(shape)}")
        return member.exchange.join(_describe("Broadcast", inputs, attrs, shape), None, timeout_seconds)


def _needs_parallel_device(*inputs: Any) -> NoReturn:
    raise NotFoundError("only a parallel device can run it", fix="place it on one, outside any function")


@op(
    "inputs: N * T -> output: T",
    N=Attr("int", minimum=1),
    T=ANY,
    is_mirrored_variable=False,
    index=-1,
    is_packed=False,
)
class TPUReplicatedInput:
    grad = no_gradient
    compute = _needs_parallel_device


@op("input: T -> outputs: num_replicas * T", num_replicas=Attr("int", minimum=1), T=ANY)
class TPUReplicatedOutput:
    compute = _needs_parallel_device


@op("input: T -> output: T", T=ANY)
class _EagerConst:
    """The identity, but a parallel device gives a plain input to every component."""

    copies_across_devices = True
    grad = passed_on
    shape = unchanged
    compute = unchanged
