"""When a summary is written, and under which tag."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from tailrace.api.control.flow import cond
from tailrace.api.control.graph_scopes import name_scope
from tailrace.api.distribute.context import active_part
from tailrace.api.summary.writers import default_writer, get_step
from tailrace.api.wrapping import as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import block, set_to, setting
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.node_scopes import current_prefix

V2_SUMMARY_OPS = "_SUMMARY_V2"  # The collection of a graph's writes.
_NOT_IN_NAMES = re.compile(r"[^-/\w.]", re.ASCII)

_condition: ContextVar[Any] = setting("summary condition", True)


def record_if(condition: Any) -> AbstractContextManager[None]:
    """Inside this block, summaries are written only if a bool or a tensor, or a function's result, holds."""
    return set_to(_condition, lambda _: condition)


def should_record_summaries() -> Tensor:
    """Of a strategy's replicas, only the first records."""
    is_other_replica = (part := active_part.get()) is not None and part.is_replica and part.number > 0
    condition = default_writer.get() is not None and not is_other_replica and _condition.get()
    condition = condition() if callable(condition) else condition
    return convert_to_tensor(True if condition is None else condition, dtypes.bool_)


@block
def summary_scope(
    name: str | None, default_name: str = "summary", values: Any = None
) -> Iterator[tuple[str, str]]:
    """A name scope. It gives the summary's tag, which may have any characters, and the scope's prefix."""
    tag = current_prefix() + (name := name or default_name)
    with name_scope(_NOT_IN_NAMES.sub("", name).lstrip("-/") or default_name) as prefix:
        yield tag, prefix


def _recorded(write_to: Callable[[Tensor, Tensor], object], step: Any) -> Tensor:
    """Call it with the default writer's handle and the step, if summaries are being recorded."""
    if (writer := default_writer.get()) is None:
        return convert_to_tensor(False)
    step = get_step() if step is None else step

    def record() -> Tensor:
        if step is None:
            raise invalid("the summary has no step", "pass `step`, or call summary.experimental.set_step")
        number = as_tensor(step)
        if not number.dtype.is_integer:
            raise invalid(f"a summary's step must be an integer, but is a {number.dtype}", also=TypeError)
        write_to(writer.handle, converted(number, dtypes.int64))
        return convert_to_tensor(True)

    condition, graph = should_record_summaries(), current().graph
    known = condition.static.value
    # A session runs only what its fetches need, and a branch ties the write to its result.
    if known is None or (known and graph is not None and not graph.building_function):
        is_written = cond(condition, record, lambda: convert_to_tensor(False), "summary_cond")
    else:
        is_written = record() if known else convert_to_tensor(False)
    if graph is not None:
        graph.add_to_collection(V2_SUMMARY_OPS, is_written)
    return is_written


def write(tag: Any, tensor: Any, step: Any = None, metadata: Any = None, name: str | None = None) -> Tensor:
    """Whether it was written. `tensor` may be a function, which is called only if so."""
    if hasattr(metadata, "SerializeToString"):
        metadata = metadata.SerializeToString()

    def write_to(handle: Tensor, step: Tensor) -> None:
        value = as_tensor(tensor() if callable(tensor) else tensor)
        raw.WriteSummary(handle, step, value, tag, b"" if metadata is None else metadata, name=name)

    return _recorded(write_to, step)


def write_raw_pb(tensor: Any, step: Any = None, name: str | None = None) -> Tensor:
    """Write serialized Summary messages, such as those of TF1's ops."""
    return _recorded(lambda handle, step: raw.WriteRawProtoSummary(handle, step, tensor, name=name), step)
