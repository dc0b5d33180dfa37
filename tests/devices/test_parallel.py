"""The parallel device, and collectives within one process."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.devices.parallel_programs import PAIR, RECORDING, SCRIPTS, inside, packed
from tests.devices.support import CPU, endless
from tests.support.recordings import assert_same_typed, read_recording, typed

Parallel, errors = tr.eager.ParallelDevice, tr.errors


@pytest.fixture(autouse=True)
def in_a_context(ends_on_the_shortest_path, context, monkeypatch):
    monkeypatch.setenv("TAILRACE_COLLECTIVE_TIMEOUT", "30")
    with context.as_default():
        yield


@pytest.fixture
def pair():
    return Parallel(PAIR)


def values(device, x):
    return [part.numpy().tolist() for part in device.unpack(x)]


def total(x, size=2, instance=0, **attrs):
    return raw.CollectiveReduceV2(x, size, 1, instance, [], merge_op="Add", final_op="Id", **attrs)


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.parametrize("mode", ["never", "always", "async"])
def test_matches_tensorflow(name, mode, monkeypatch):
    """The programs name what they cover: PAR-1 to PAR-8, PAR-10 and PAR-11."""
    monkeypatch.setenv("TAILRACE_JIT", mode.replace("async", "auto"))
    with tr.eager.Executor(mode == "async" and name != "misuse").as_default():
        got = typed(SCRIPTS[name](tr, Parallel))
    assert_same_typed(got, read_recording(RECORDING)[name])


def test_components_run_at_the_same_time():
    """PAR-1."""
    device, barrier = Parallel(["CPU:0", "CPU:0", "CPU:1"]), threading.Barrier(3, timeout=30)
    with device:
        y = tr.function(lambda: tr.numpy_function(lambda: np.int32(barrier.wait()), [], tr.int32))()
    assert sorted(values(device, y)) == [0, 1, 2]


@pytest.mark.parametrize("is_async", [False, True])
def test_ops_pack_and_unpack(pair, is_async):
    """PAR-2."""
    inputs = [tr.constant(1.0), tr.constant(2.0)]
    with tr.eager.Executor(is_async).as_default():
        [x] = tr.eager.Op("TPUReplicatedInput", device=pair.name).add_input_list(inputs).execute()
        unpack = tr.eager.Op("TPUReplicatedOutput", device=pair.name).set_attr("num_replicas", 2)
        parts = unpack.add_input(x).execute()
        product = parts[0] * parts[1]
    assert (x.device, [part.device for part in parts]) == (pair.name, [f"{CPU}0", f"{CPU}1"])
    assert float(product) == 2


def test_only_eager_const_broadcasts(pair):
    """PAR-4."""
    one = tr.constant(1.0)
    with pair, tr.GradientTape() as tape:
        tape.watch(one)
        both = raw._EagerConst(one)
        slope = tape.gradient(both * 3, one)
    assert (values(pair, both), values(pair, slope)) == ([1, 1], [3, 3])
    with pytest.raises(errors.InvalidArgumentError, match="pack a tensor"):
        inside(pair, lambda: tr.identity(one))


def test_constants_serve_as_axes(pair):
    x = packed(tr, pair, [[1, 2]], [[3, 4]])
    assert values(pair, inside(pair, lambda: tr.tensordot(x, x, [[1], [1]]))) == [[[5]], [[25]]]


def test_copies_are_refused(pair):
    """PAR-5."""
    with pytest.raises(errors.UnimplementedError):
        tr.eager.TensorHandle(1.0).copy_to(pair.name)
    with pytest.raises(errors.UnimplementedError):
        tr.eager.TensorHandle(pair.device_ids).copy_to("CPU:0")


def test_components_that_differ(pair):
    """PAR-6."""
    with pytest.raises(errors.InternalError):
        pair.from_components([tr.constant(1.0), tr.constant(1)])
    assert tr.eager.TensorHandle(packed(tr, pair, [[1, 2]], [[1, 2, 3]])).dims == (1, -1)
    x = packed(tr, pair, 1, [1, 2])
    with pytest.raises(errors.UnimplementedError, match="rank"):
        tr.eager.TensorHandle(x).dim(0)
    assert values(pair, inside(pair, lambda: -x)) == [-1, [-1, -2]]
    assert "shape=?" in repr(x)


@pytest.mark.parametrize("is_async", [False, True])
def test_collectives_in_a_loop_and_nested(pair, is_async):
    """PAR-8."""
    outer = Parallel([pair, "CPU:2"])
    x = outer.pack([packed(tr, pair, 1.0, 2.0), tr.constant(4.0)])
    twice = tr.function(
        lambda x: tr.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, total(y, 3)), (0, x))[1]
    )
    with tr.eager.Executor(is_async).as_default(), outer:
        results = [total(x, 3), twice(x)]
    for result, expected in zip(results, (7, 21), strict=True):
        first, second = outer.unpack(result)
        assert [*values(pair, first), float(second)] == [expected] * 3


@pytest.mark.parametrize("failing", [0, 1])
@pytest.mark.parametrize("other_work", [total, lambda x: endless()(x)])
def test_a_failure_cancels_the_rest(pair, failing, other_work):
    """PAR-9."""

    @tr.function
    def work(k):
        tr.debugging.Assert(k != failing, ["the component's own error"])
        return other_work(tr.cast(k, tr.float32))

    ids = pair.device_ids
    with pair:
        with pytest.raises(errors.InvalidArgumentError, match="own error") as caught:
            work(ids)
        after = total(ids + 1)
    assert f"component {failing}" in str(caught.value)
    assert values(pair, after) == [3, 3]


def test_printing_names_tasks_only_if_they_differ(context):
    """PAR-11."""
    far = tr.eager.LoggingDevice().register("/job:far/replica:0/task:0/device:CUSTOM:0")
    assert f'{{"{CPU}0": 0, "{far.name}": 1}}' in str(Parallel(["CPU:0", far]).device_ids)


def test_a_member_that_never_comes(pair):
    with pytest.raises(errors.DeadlineExceededError, match="1 of 2"):
        total(1.0, timeout_seconds=0.05)
    only_first = tr.function(lambda k: tr.cond(k < 1, lambda: total(k), lambda: k))
    ids = pair.device_ids
    with pytest.raises(errors.FailedPreconditionError, match="without joining"):
        inside(pair, lambda: only_first(ids))
    assert values(pair, inside(pair, lambda: total(ids))) == [1, 1]


def test_the_default_timeout_is_finite(monkeypatch):
    monkeypatch.setenv("TAILRACE_COLLECTIVE_TIMEOUT", "0.05")
    with pytest.raises(errors.DeadlineExceededError):
        total(1.0)


def test_bad_collectives(pair):
    uneven, ids = packed(tr, pair, [1.0], [1.0, 2.0]), pair.device_ids
    for message, action in {
        "disagree": lambda: total(uneven),
        "positive": lambda: total(ids, 0),
        "scalar": lambda: total(ids, [2]),
        "2 senders": lambda: raw.CollectiveBcastSendV2(ids, 2, 1, 0),
        "0 senders": lambda: raw.CollectiveBcastRecvV2(2, 1, 0, [1], T=tr.int32),
        "not a shape": lambda: raw.CollectiveBcastRecvV2(2, 1, 0, [-1], T=tr.int32),
        "cannot be gathered": lambda: raw.CollectiveGatherV2(ids, 2, 1, 0, []),
    }.items():
        with pytest.raises(errors.InvalidArgumentError, match=message):
            inside(pair, action)


def test_threads_are_members_in_the_order_of_their_devices(context):
    def gather(k):
        with context.as_default(), tr.device(f"CPU:{k}"):
            return tr.collectives.Group(3).all_gather(tr.constant([k])).numpy().tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(gather, [2, 0, 1])) == [[0, 1, 2]] * 3


def test_threads_that_share_a_device_do_not_mix(pair):
    def sums(k):
        with pair:
            return [values(pair, total(tr.constant(k))) for _ in range(30)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(sums, range(3))) == [[[2 * k] * 2] * 30 for k in range(3)]


def test_aborting_fails_pending_and_later_collectives(context):
    """NET-19, within one process."""
    with tr.eager.Executor().as_default() as executor:
        pending = total(1.0)
        tr.collectives.abort(errors.UnavailableError("the peer is down"))
        with pytest.raises(errors.UnavailableError, match="peer is down"):
            pending.numpy()
        executor.clear_error()
    with pytest.raises(errors.UnavailableError, match="peer is down"):
        total(1.0, size=1)
    with tr.eager.Context().as_default():
        assert float(total(1.0, size=1)) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, tr.function])
def test_training_gives_the_weights_of_the_joint_batch(pair, wrap):
    random = np.random.default_rng(0)
    x, ids = tr.constant(random.normal(size=(8, 3)), tr.float32), tr.constant(random.integers(0, 5, 8))

    def train(x, ids, group):
        variables = [tr.Variable(np.linspace(-1, 1, 15, dtype="f").reshape(5, 3)), tr.Variable(0.5)]
        optimizer = tr.optimizers.Adam(0.1)

        @wrap
        def step():
            with tr.GradientTape() as tape:
                loss = tr.reduce_mean((tr.gather(variables[0], ids) * x + variables[1] - 1) ** 2)
            optimizer.apply(group.all_reduce(tape.gradient(loss, variables), "mean"), variables)

        for _ in range(4):
            step()
        return variables

    shards = pair.pack([(x[:4], ids[:4]), (x[4:], ids[4:])])
    with pair:
        trained = train(*shards, tr.collectives.Group(2))
    for replica in pair.unpack(trained):
        for got, want in zip(replica, train(x, ids, tr.collectives.Group(1)), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)
