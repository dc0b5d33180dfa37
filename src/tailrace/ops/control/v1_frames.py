"""The ops of TF1 control flow. They never run: preparing a graph turns them into If and While."""

from functools import reduce
from typing import Any

import numpy as np

from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, Kernel, OpRole
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static

ENTER, EXIT, SWITCH, MERGE, NEXT_ITERATION = (
    (name, f"Ref{name}") for name in ("Enter", "Exit", "Switch", "Merge", "NextIteration")
)
SWITCH_N = "_SwitchN"


def _only_in_graphs() -> Kernel:
    raise InvalidArgumentError("TF1 control flow exists only in graphs", fix="use If or While")


def _declare(name: str, signature: str, shape: Any, **attrs: Any) -> None:
    declare(
        name,
        signature,
        attrs,
        kernel=_only_in_graphs,
        shape=shape,
        effect=Effect.READS,
        role=OpRole.V1_CONTROL,
    )


_FRAME = {"frame_name": str, "is_constant": False, "parallel_iterations": 10}
for _prefix, _t, _ts in (("", "T", "N*T"), ("Ref", "Ref(T)", "Ref(N*T)")):
    _declare(f"{_prefix}Enter", f"data: {_t} -> output: {_t}", Static.without_value, T=ANY, **_FRAME)
    _declare(f"{_prefix}Exit", f"data: {_t} -> output: {_t}", Static.without_value, T=ANY)
    _declare(f"{_prefix}NextIteration", f"data: {_t} -> output: {_t}", Static.without_value, T=ANY)
    _declare(
        f"{_prefix}Switch",
        f"data: {_t}, pred: bool -> output_false: {_t}, output_true: {_t}",
        lambda data, _: (data.without_value(),) * 2,
        T=ANY,
    )
    _declare(
        f"{_prefix}Merge",
        f"inputs: {_ts} -> output: {_t}, value_index: int32",
        lambda inputs: (reduce(Static.relax, inputs).without_value(), ()),
        T=ANY,
        N=Attr("int", minimum=1),
    )
_declare(
    SWITCH_N,
    "data: T, output_index: int32 -> outputs: num_outs*T",
    lambda data, _, *, num_outs: [data.without_value()] * num_outs,
    num_outs=Attr("int", minimum=1),
    T=ANY,
)
_declare("LoopCond", "input: bool -> output: bool", lambda _: ())
_declare("ControlTrigger", "->", None)


@op("-> output: T", T=ANY, tensor=str)
class _DeadTensor:
    """Stands for a tensor in the branch that a TF1 conditional did not take."""

    is_listed = False
    effect = Effect.READS

    @staticmethod
    def compute(*, tensor: str) -> None:
        raise InvalidArgumentError(
            f"{tensor!r} has no value, because its branch of a conditional was not taken",
            fix="fetch the conditional's result instead",
        )


@op("-> output: dtype", dtype=ANY, shape=Attr("shape"))
class FakeParam:
    """Fills a place that only the other branch of a conditional uses."""

    @staticmethod
    def shape(*, shape: Shape) -> Shape:
        return None if shape is None else tuple(n or 0 for n in shape)

    @staticmethod
    def kernel(dtype: DType, shape: Shape) -> Kernel:
        return lambda: np.zeros([n or 0 for n in shape or ()], dtype.numpy)
