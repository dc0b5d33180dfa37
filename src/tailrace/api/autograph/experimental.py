"""`tr.autograph.experimental`."""

from dataclasses import dataclass
from typing import Any

from tailrace.api.autograph.status import Feature, do_not_convert

__all__ = ["Feature", "do_not_convert", "set_loop_options"]


@dataclass(frozen=True)
class LoopOptions:
    maximum_iterations: Any = None
    shape_invariants: tuple[tuple[Any, Any], ...] = ()


def set_loop_options(
    parallel_iterations: Any = None,
    swap_memory: Any = None,
    maximum_iterations: Any = None,
    shape_invariants: Any = None,
) -> LoopOptions:
    """As the first statement of a loop over tensors, this gives it the arguments of `while_loop`.

    `shape_invariants` pairs variables with shapes. Turns run one after another, so `parallel_iterations` and
    `swap_memory` change nothing.
    """
    return LoopOptions(maximum_iterations, tuple(shape_invariants or ()))
