"""Ops that several devices or processes run together, and those that the parallel device answers."""

from operator import itemgetter
from typing import Any, NoReturn

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, FLOATS, INDEX, Attr, choice
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.opdef import Attrs, Effect, Kernel, OpRole
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.array.identities import unchanged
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
_keys_of = itemgetter(*_KEYED)  # The first version of each op has these as attributes.


def _collective(kind: str, keys: tuple[Any, ...], dtype: np.dtype[Any], shape: tuple[int, ...]) -> Collective:
    for name, key in zip(_KEYED, keys, strict=True):
        if np.ndim(key):
            raise InvalidArgumentError(f"{name} must be a scalar, but has the shape {shapes.show(key.shape)}")
    size, group, instance = map(int, keys)
    return Collective(kind, size, group, instance, dtype, shape)


def _contribute(kind: str, x: Array, keys: tuple[Any, ...], timeout: float) -> Array:
    if kind == "Gather" and not x.ndim:
        raise InvalidArgumentError("a scalar cannot be gathered", fix="give it the shape [1]")
    return member.exchange.join(_collective(kind, keys, x.dtype, x.shape), x, timeout)


def _reduce(x: Array, keys: tuple[Any, ...], merge_op: str, final_op: str, timeout: float) -> Array:
    total, size = _contribute(merge_op, x, keys, timeout), int(keys[0])
    if final_op == "Id":
        return total
    return divide_toward_zero(total, size) if total.dtype.kind == "i" else total / total.dtype.type(size)


def _receive(dtype: DType, shape: Shape, keys: tuple[Any, ...], timeout: float) -> Array:
    if shape is None or not shapes.is_known(shape):
        raise InvalidArgumentError(f"the shape to receive must be known, but is {shapes.show(shape)}")
    return member.exchange.join(_collective("Broadcast", keys, dtype.numpy, shape), None, timeout)


def _gathered(x: Static, group_size: int | None) -> Shape:
    if not x.shape:
        return None
    rows = x.shape[0]
    return (None if rows is None or group_size is None or group_size < 1 else rows * group_size, *x.shape[1:])


class _Collective:
    role = OpRole.COLLECTIVE
    effect = Effect.WRITES  # Its peers wait for it, so it is never dropped or reordered.


class _Together(_Collective):
    shape = same_shape


@op(
    "input: T -> data: T",
    **_MERGING,
    **_KEYED,
    subdiv_offsets=Attr("list(int)"),
    wait_for=Attr("list(int)", ()),
    **_TIMED,
)
class CollectiveReduce(_Together):
    @staticmethod
    def kernel(merge_op: str, final_op: str, timeout_seconds: float, attrs: Attrs) -> Kernel:
        return lambda x: _reduce(x, _keys_of(attrs), merge_op, final_op, timeout_seconds)


@op(f"input: T, {_KEYS}, {_TOKENS} -> data: T", **_MERGING, **_ORDERED, max_subdivs_per_device=-1)
class CollectiveReduceV2(_Together):
    @staticmethod
    def kernel(merge_op: str, final_op: str, timeout_seconds: float) -> Kernel:
        return lambda x, *keys: _reduce(x, keys[:3], merge_op, final_op, timeout_seconds)


@op("input: T -> data: T", T=_GATHERED, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveGather(_Collective):
    @staticmethod
    def shape(x: Static, *, group_size: int) -> Shape:
        return _gathered(x, group_size)

    @staticmethod
    def kernel(timeout_seconds: float, attrs: Attrs) -> Kernel:
        return lambda x: _contribute("Gather", x, _keys_of(attrs), timeout_seconds)


@op(f"input: T, {_KEYS}, {_TOKENS} -> data: T", T=_GATHERED, **_ORDERED)
class CollectiveGatherV2(_Collective):
    @staticmethod
    def shape(x: Static, group_size: Static, *others: Any) -> Shape:
        return _gathered(x, group_size.integer())

    @staticmethod
    def kernel(timeout_seconds: float) -> Kernel:
        return lambda x, *keys: _contribute("Gather", x, keys[:3], timeout_seconds)


@op("input: T -> data: T", T=_BROADCAST, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveBcastSend(_Together):
    @staticmethod
    def compute(x: Array, *, shape: Shape, timeout_seconds: float, attrs: Attrs) -> Array:
        shapes.merge(x.shape, shape, "the input's shape and the declared one")
        return _contribute("Broadcast", x, _keys_of(attrs), timeout_seconds)


@op(f"input: T, {_KEYS} -> data: T", T=_BROADCAST, **_TIMED)
class CollectiveBcastSendV2(_Together):
    @staticmethod
    def kernel(timeout_seconds: float) -> Kernel:
        return lambda x, *keys: _contribute("Broadcast", x, keys, timeout_seconds)


@op("-> data: T", T=_BROADCAST, **_KEYED, shape=Attr("shape"), **_TIMED)
class CollectiveBcastRecv(_Collective):
    @staticmethod
    def shape(*, shape: Shape) -> Shape:
        return shape

    @staticmethod
    def kernel(T: DType, shape: Shape, timeout_seconds: float, attrs: Attrs) -> Kernel:
        return lambda: _receive(T, shape, _keys_of(attrs), timeout_seconds)


@op(f"{_KEYS}, shape: Tshape -> data: T", T=_BROADCAST, Tshape=INDEX.default(dtypes.int32), **_TIMED)
class CollectiveBcastRecvV2(_Collective):
    @staticmethod
    def shape(group_size: Static, group_key: Static, instance_key: Static, shape: Static) -> Shape:
        return shape.entries()

    @staticmethod
    def compute(
        group_size: Array,
        group_key: Array,
        instance_key: Array,
        shape: Array,
        *,
        T: DType,
        timeout_seconds: float,
    ) -> Array:
        if shape.ndim != 1 or (shape < 0).any():
            raise InvalidArgumentError(f"{shape.tolist()} is not a shape")
        return _receive(T, tuple(shape.tolist()), (group_size, group_key, instance_key), timeout_seconds)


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

    grad = passed_on
    shape = unchanged
    compute = unchanged
