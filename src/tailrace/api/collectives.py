"""`tr.collectives`: data-parallel training on a parallel device, or under mpiexec.

    world = tr.collectives.join_mpi()
    world.broadcast_variables(variables)
    optimizer.apply(world.all_reduce(tape.gradient(loss, variables), "mean"), variables)

Everything here is made of TensorFlow's collective ops, so it works inside `tr.function` too.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tailrace.api.state.variable import Variable
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import FailedPreconditionError, OpError, invalid, listing
from tailrace.core.process.locks import new_lock
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of
from tailrace.runtime.devices.context import active

__all__ = ["Group", "World", "abort", "join_mpi"]

_REDUCTIONS = {"sum": "Add", "mean": "Add", "min": "Min", "max": "Max", "product": "Mul"}
_SENDABLE = (dtypes.bool_, dtypes.float16, dtypes.float32, dtypes.float64, dtypes.int32, dtypes.int64)
_joining = new_lock()


class Group:
    """Members that all make the same calls in the same order, such as a parallel device's components."""

    def __init__(self, size: int, key: int = 1, timeout: float = 0) -> None:
        """Groups that are in use at the same time need different keys. A timeout of 0 means the default."""
        if not (isinstance(size, int) and size > 0 and timeout >= 0):
            cause = f"a group needs a positive size and a timeout of 0 or more, not {size!r} and {timeout!r}"
            raise invalid(cause)
        self.size, self.key, self.timeout = size, key, timeout

    def all_reduce(self, values: Any, reduction: str = "sum") -> Any:
        """A tensor, or a structure of them in one message per dtype. None stays, and sparse becomes dense."""
        if reduction not in _REDUCTIONS:
            raise invalid(f"{reduction!r} is not a reduction", fix=f"use one of {listing(_REDUCTIONS)}")
        how = {"merge_op": _REDUCTIONS[reduction], "final_op": "Div" if reduction == "mean" else "Id"}

        def reduce(x: Tensor, instance: int) -> Tensor:
            return raw.CollectiveReduceV2(x, self.size, self.key, instance, [], **how, **self._timed)

        return _fused(reduce, values)

    def all_gather(self, values: Any) -> Any:
        """Each tensor joined with the other members' along its first axis. They must agree in shape."""

        def gather(x: Tensor) -> Tensor:
            return raw.CollectiveGatherV2(x, self.size, self.key, 0, [], **self._timed)

        return nest.map_leaves(lambda x: _carried(gather, convert_to_tensor(x), _SENDABLE[1:]), values, False)

    def barrier(self) -> None:
        """Wait until every member has come this far."""
        self.all_reduce(0)

    @property
    def _timed(self) -> dict[str, float]:
        return {"timeout_seconds": self.timeout}


class World(Group):
    """All the processes of a job, of which this one is number `rank`."""

    def __init__(self, rank: int, size: int, timeout: float = 0) -> None:
        super().__init__(size, 0, timeout)
        self.rank = rank

    def broadcast(self, values: Any, root: int = 0) -> Any:
        """The root's values. The other processes pass some of the same types and shapes."""
        if root not in range(self.size):
            raise invalid(f"there is no process {root!r} among {self.size}")

        def share(x: Tensor, instance: int) -> Tensor:
            keys = self.size, self.key, instance
            if self.rank == root:
                return raw.CollectiveBcastSendV2(x, *keys, **self._timed)
            return raw.CollectiveBcastRecvV2(*keys, shape_of(x, dtypes.int64), T=x.dtype, **self._timed)

        return _fused(lambda x, instance: _carried(lambda y: share(y, instance), x, _SENDABLE), values)

    def broadcast_variables(self, variables: Iterable[Variable], root: int = 0) -> None:
        """Give each the value that it has in the root."""
        variables = list(variables)
        for variable, value in zip(variables, self.broadcast(variables, root), strict=True):
            variable.assign(value)

    def shard(self, batch: Any) -> Any:
        """This process's rows of each array or tensor. Equal shares keep the mean of the means right."""

        def rows(x: Any) -> Any:
            share, rest = divmod(len(x), self.size)
            if rest:
                raise invalid(
                    f"{len(x)} rows cannot be shared equally among {self.size} processes",
                    fix=f"make the batch size a multiple of {self.size}",
                )
            return x[self.rank * share : (self.rank + 1) * share]

        return nest.map_leaves(rows, batch)


def join_mpi(communicator: Any = None, timeout: float = 0) -> World:
    """Let the current context's collectives span the processes that mpiexec started, or a communicator's.

    Every process calls it. Without mpiexec, the world is this process alone.
    """
    from tailrace.runtime.devices.mpi import MpiPeers

    exchange = active().context.collectives
    with _joining:
        if not isinstance(peers := exchange.peers, MpiPeers):
            peers = exchange.peers = MpiPeers(communicator, timeout)
        elif communicator is not None:
            raise FailedPreconditionError("the context has joined a job already", fix="use another context")
    return World(peers.rank, peers.size, timeout)


def abort(error: OpError) -> None:
    """Fail the current context's pending and later collectives with the error, in the other processes too."""
    active().context.collectives.abort(error)


def _carried(send: Callable[[Tensor], Tensor], x: Tensor, sendable: Sequence[DType]) -> Tensor:
    """The ops take few dtypes, but those can hold any number."""
    dtype = x.dtype
    if dtype in sendable or not (dtype.is_floating or dtype.is_integer or dtype.is_complex or dtype.is_bool):
        return send(x)
    if dtype.is_complex:
        return raw.Bitcast(send(raw.Bitcast(x, type=dtype.real_dtype)), type=dtype)
    return raw.Cast(send(raw.Cast(x, DstT=dtypes.float32 if dtype.is_floating else dtypes.int64)), DstT=dtype)


def _fused(send: Callable[[Tensor, int], Tensor], values: Any) -> Any:
    """Apply an elementwise collective, which also takes an instance key, to all the tensors of each dtype."""
    leaves, structure = nest.flatten(values, expand_composites=False)
    by_dtype: defaultdict[DType, dict[int, Tensor]] = defaultdict(dict)
    for k, leaf in enumerate(leaves):
        if leaf is not None:
            tensor = convert_to_tensor(leaf)
            by_dtype[tensor.dtype][k] = tensor
    for tensors in by_dtype.values():
        # Members that lack different gradients then fail to agree, rather than add unrelated ones.
        instance, parts = zlib.crc32(str(list(tensors)).encode()) >> 1, list(tensors.values())
        if len(parts) == 1:
            results = [send(parts[0], instance)]
        else:
            joined = send(raw.ConcatV2([raw.Reshape(x, [-1]) for x in parts], 0), instance)
            pieces = raw.SplitV(joined, list(map(_size, parts)), 0, num_split=len(parts), Tlen=dtypes.int64)
            results = [
                raw.Reshape(piece, shape_of(x, dtypes.int64)) for piece, x in zip(pieces, parts, strict=True)
            ]
        for k, result, like in zip(tensors, results, parts, strict=True):
            result.set_shape(like.dims)
            leaves[k] = result
    return structure.fill(leaves)


def _size(x: Tensor) -> Any:
    return math.prod(dims) if shapes.is_known(dims := x.dims) else raw.Size(x, out_type=dtypes.int64)
