"""What each process of a test's MPI job runs: `python jobs.py NAME`. A job passes by printing "done"."""

import os
import signal
import sys

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.runtime.devices import mpi

errors = tr.errors


def listed(values):
    return tr.nest.map_structure(lambda x: x if x is None else x.numpy().tolist(), values)


def two_clients(world):
    def total(x):
        keys = {"group_size": 2, "group_key": 123, "instance_key": 1}
        return tr.raw_ops.CollectiveReduce(x, **keys, merge_op="Add", final_op="Id", subdiv_offsets=[0])

    x = tr.constant([1.0, 2.0, 3.0, 4.0])
    with tr.eager.Executor().as_default():
        queued = total(x)
    assert listed([total(x), tr.function(total)(x), queued]) == [[2, 4, 6, 8]] * 3


def every_collective(world):
    mpi._MOST_BYTES = 16  # so that these small tensors travel in several pieces
    ranks = np.arange(world.size)

    def mine(rank, dtype):
        return (np.arange(6).reshape(2, 3).T + rank).astype(dtype.numpy)

    numpy = {"sum": np.sum, "mean": np.mean, "min": np.min, "max": np.max, "product": np.prod}
    for dtype in (tr.float16, tr.bfloat16, tr.float32, tr.float64, tr.int32, tr.int64):
        for name, reduce in numpy.items():
            want = reduce([mine(k, tr.float64) for k in ranks], axis=0).astype(dtype.numpy)
            np.testing.assert_array_equal(world.all_reduce(mine(world.rank, dtype), name), want, strict=True)
    for dtype in (tr.bool, tr.uint8, tr.uint64, tr.bfloat16, tr.float32, tr.complex128):
        x, everyone = mine(world.rank, dtype), [mine(k, dtype) for k in ranks]
        np.testing.assert_array_equal(world.broadcast([x, x], root=1)[1], everyone[1], strict=True)
        np.testing.assert_array_equal(world.all_gather(x), np.concatenate(everyone), strict=True)
    assert np.isnan(world.all_reduce(np.nan if world.rank == 1 else 0.0, "max"))
    assert world.all_gather(tr.zeros([0, 2])).shape == world.all_reduce(tr.zeros([0, 2])).shape == (0, 2)

    def mixed(x):
        rows = tr.IndexedSlices(x[:1], tr.constant([world.rank]), tr.constant([world.size]))
        return [world.all_reduce({"a": x, "b": None, "c": 1, "d": rows}), world.broadcast([x, x[0]])]

    x, n = tr.constant([1.0, 2.0]), world.size
    for run in (mixed, tr.function(mixed), tr.function(mixed, [tr.TensorSpec([None])])):
        assert listed(run(x)) == [{"a": [n, 2 * n], "b": None, "c": n, "d": [1] * n}, [[1, 2], 1]]
    world.barrier()


def with_a_parallel_device(world):
    device = tr.eager.ParallelDevice(["CPU:0", "CPU:0"])
    ids = device.device_ids
    with device:
        x = tr.reshape(ids + 2 * world.rank, [1])
        local, everyone = tr.collectives.Group(2), tr.collectives.Group(4, key=2)
        results = [local.all_reduce(x), everyone.all_reduce(x), everyone.all_gather(x)]
    assert listed(device.unpack(results)) == [[[1 + 4 * world.rank], [6], [0, 1, 2, 3]]] * 2


def disagreements(world):
    for action in (
        lambda: world.all_reduce(tr.zeros(1 + world.rank)),
        lambda: world.all_reduce(1.0, ["sum", "max"][world.rank]),
        lambda: world.all_reduce([None, 1.0][:: 1 - 2 * world.rank]),
        lambda: world.broadcast(1.0, root=world.rank),
        lambda: raw.CollectiveGatherV2([1], 2, 1, world.rank, []),
        lambda: world.shard(np.zeros(3)),
    ):
        with pytest.raises(errors.InvalidArgumentError):
            action()
    with pytest.raises(errors.UnimplementedError):
        tr.collectives.Group(3).barrier()
    assert int(world.all_reduce(1)) == 2


def aborting(world):
    world.barrier()
    if world.rank == 1:
        tr.collectives.abort(errors.DataLossError("the disk is gone"))
    for _ in range(2):
        with pytest.raises(errors.DataLossError, match="disk is gone"):
            world.all_reduce(1.0)


def one_leaves(world):
    world.barrier()
    if world.rank == 0:
        with pytest.raises(errors.UnavailableError, match="process 1"):
            world.barrier()


def one_raises(world):
    world.all_reduce(1 // world.rank)


def one_freezes(world):
    world.barrier()
    if world.rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    tr.collectives.join_mpi(timeout=0.3).barrier()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name](tr.collectives.join_mpi(timeout=60))
    os.write(1, b"done\n")
