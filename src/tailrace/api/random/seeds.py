"""How the global seed and an op's own become the pair of seeds that starts its stream."""

import operator
import random
import weakref
from typing import Any

from tailrace.api.v1.behavior import control_flow_v2_enabled
from tailrace.core import eager_execution
from tailrace.core.dispatch import raw
from tailrace.core.process import determinism
from tailrace.core.scope import current, wait_for_queue
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Trace
from tailrace.ops.random.streams import forget_streams, restart_streams

_MODULUS = 2**31 - 1
DEFAULT_GLOBAL_SEED = 87654321


class _Seeds:
    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.eager_seeds = random.Random(seed)


_global = _Seeds(None)
_ops_seeded: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()  # in each graph


def set_seed(seed: int | None) -> None:
    """Set the seed of the graph being built, or else the global one, which restarts every seeded stream."""
    global _global
    seed = None if seed is None else operator.index(seed)
    if (graph := current().graph) is not None:
        graph.seed = seed
        return
    wait_for_queue()  # Queued ops draw from the streams as they are now.
    _global = _Seeds(seed)
    restart_streams()


def global_seed() -> int | None:
    return _global.seed


def _seed_in(graph: Any) -> int | None:
    while isinstance(graph, Trace) and "seed" not in vars(graph):
        graph = graph.outer.graph
    return _global.seed if graph is None else graph.seed


def _numbering_graph(graph: Any) -> Any:
    """TF1's branches and loops are part of the graph around them, so their ops get seeds of their own."""
    outer = graph
    while isinstance(outer, Trace) and outer.is_control_flow:
        outer = outer.outer.graph
    return graph if control_flow_v2_enabled() or outer is None or outer.building_function else outer


def _whole(seed: Any) -> int:
    """As in TensorFlow, an op's seed may be a float."""
    return int(seed) if isinstance(seed, float) else operator.index(seed)


def seed_pair(op_seed: int | None) -> tuple[int, int]:
    """Zeros mean fresh bits."""
    seed = _seed_in(graph := current().graph)
    if op_seed is None:
        if seed is None:
            determinism.refuse_fresh_bits()
            return 0, 0
        if graph is None:
            op_seed = _global.eager_seeds.randint(0, _MODULUS)
        else:
            graph = _numbering_graph(graph)
            op_seed = _ops_seeded[graph] = _ops_seeded.get(graph, -1) + 1
    first = DEFAULT_GLOBAL_SEED if seed is None else operator.index(seed)
    pair = first % _MODULUS, _whole(op_seed) % _MODULUS
    return pair if any(pair) else (0, _MODULUS)


def draw(op_name: str, *inputs: Any, seed: int | None, **attrs: Any) -> Tensor:
    """Apply a stateful random op."""
    first, second = seed_pair(seed)
    result = getattr(raw, op_name)(*inputs, seed=first, seed2=second, **attrs)
    if seed is None and (first or second) and current().graph is None:
        forget_streams(eager_execution.default_context, first, second)  # No later call has these seeds.
    return result
