"""Eager ops that C puts together without running Python code, since a call costs as much as a small op.

The handle of such an op stands for a *record*, a tuple that `native/deferred_ops.c` fills: the context, the
steps so far, and the objects and handles of the inputs. The first step is a draft, and each other is an
input's dtype or a call that sets an attribute. Steps that have led to a pure op before are executed at once.
For anything else they are replayed on a `HeldOp`, which takes the record's place.
"""

from typing import Any, TypeAlias

from numpy import ufunc

from tailrace.capi import boundary
from tailrace.capi.boundary import Pointer, encoded, exported, ffi, lib, lookup
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.calls.eager_ops import HeldOp
from tailrace.capi.calls.handles import KnownHandle, value_of
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import DType
from tailrace.core.eager_execution import run_eagerly
from tailrace.core.opdef import Effect
from tailrace.core.tensor import Tensor
from tailrace.runtime.eager.handles import TensorHandle
from tailrace.runtime.eager.op_drafts import Draft

_MOST_PLANS = 2048

_Record: TypeAlias = tuple[HeldContext, list[Any], list[Any], list[Pointer]]
# The op, and the steps that remain once it has consumed its inputs.
_Plan: TypeAlias = tuple[BoundOp, tuple[Draft]]

_blanks: dict[bytes, Draft] = {}  # of tailrace's own ops, whose names no function can take
_plans = BoundedCache[tuple[Any, ...], _Plan](_MOST_PLANS)


@exported
def TFE_NewOp(context: HeldContext, name: str) -> HeldOp:
    op = HeldOp(name, context)
    if (declared := op.draft.op) and not declared.is_plugin:
        _blanks[encoded(name)] = op.draft
    return op


def _replay(handle: Pointer, record: _Record) -> None:
    context, (draft, *steps), inputs, handles = record
    op = boundary.objects[handle] = HeldOp(draft.attrs.op_name, context)
    op.draft, op.input_handles, values = draft, handles, iter(inputs)
    for step in steps:
        try:
            if isinstance(step, DType):
                op.add_input(value_of(next(values)))
            else:
                function, name, value = step
                boundary.implementations[function.decode()](handle, boundary.decoded(name), value)
        except BaseException as error:
            op.postpone(error)


def _execute(handle: Pointer, record: _Record, room: int) -> list[Tensor] | None:
    """None leaves it to TFE_Execute."""
    context, steps, inputs, handles = record
    try:
        if (plan := _plans.get(key := tuple(steps))) is None:
            _note_plan(key, lookup(HeldOp, handle))
            return None
        bound, remaining = plan
        if len(bound.dtypes) > room or (state := context.choices.dispatcher.direct_state()) is None:
            return None
        tensors, may_give_input = [], type(bound.kernel) is not ufunc  # which the client may yet write to
        for x in inputs:
            tensors.append(value_of(x) if may_give_input else x._tensor)
        results = run_eagerly(bound, tensors, None, state)
    except BaseException as error:
        lookup(HeldOp, handle).postpone(error)
        return None
    steps[:] = remaining
    inputs.clear()
    handles.clear()
    return results


def _note_plan(key: tuple[Any, ...], op: HeldOp) -> None:
    """Only once an op like it has been executed, which checks it."""
    bound = None if op.error else op.known_binding()
    if bound and bound.op.effect is Effect.NONE and all(x.size for x in (*bound.dtypes, *op.input_dtypes)):
        _plans.put(key, (bound, (op.draft.without_inputs(),)))


boundary.replayers[tuple] = _replay
_shared = (
    *(boundary.objects, boundary.texts, boundary.addresses, boundary.VOID_POINTER, _blanks, _execute),
    *(HeldContext, TensorHandle, KnownHandle, Tensor, "_tensor", "dtype"),
)
lib.tr_share_objects(ffi.cast("void*", id(_shared)))
