"""What recordings cannot show of input pipelines: threads, interruptions, checkpoints and saved models."""

import gc
import itertools
import os
import subprocess
import sys
import threading
import time
import tracemalloc

import numpy as np
import pytest

import tailrace as tr
from tailrace.ops.data import read_ahead
from tests.support import pipelines

Dataset = tr.data.Dataset
PATIENCE = 30  # seconds


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")


@pytest.fixture
def threads(monkeypatch):
    """Every element counts as slow."""
    monkeypatch.setattr(read_ahead, "SECONDS_WORTH_A_THREAD", 0)


def generated(generator):
    return Dataset.from_generator(generator, output_signature=tr.TensorSpec([], tr.int64))


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def first_pass(seed):
    return pipelines.read(tr, iter(pipelines.pipeline(tr, seed)[0]))


@pytest.mark.parametrize("seed", range(30))
def test_threads_change_no_element(seed, monkeypatch):
    monkeypatch.setattr(read_ahead, "SECONDS_WORTH_A_THREAD", np.inf)
    alone = first_pass(seed)
    monkeypatch.setattr(read_ahead, "SECONDS_WORTH_A_THREAD", 0)
    assert first_pass(seed) == alone


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAILRACE_TEST_SEEDS", "50"))))
def test_a_restored_iterator_goes_on_exactly(seed, tmp_path, request):
    if seed % 2:
        request.getfixturevalue("threads")
    whole = first_pass(seed)
    (dataset, stages), (again, _) = (pipelines.pipeline(tr, seed) for _ in range(2))
    iterator, restored = iter(dataset), iter(again)
    before = pipelines.read(tr, iterator, seed * 7 % (len(whole) + 2))
    try:
        path = tr.train.Checkpoint(iterator=iterator).write(str(tmp_path / "a"))
    except tr.errors.UnimplementedError as error:
        assert "Generator" in error.message and any(x.startswith("source 1") for x in stages)
        return
    tr.train.Checkpoint(iterator=restored).read(path).assert_consumed()
    for rest in (restored, iterator):
        assert before + pipelines.read(tr, rest, pipelines.MOST_ELEMENTS - len(before)) == whole, stages


def test_an_unseeded_shuffle_is_restored_with_its_later_epochs():
    def iterator():
        return Dataset.range(20).filter(lambda x: x >= 0).shuffle(8).repeat(3).batch(7).as_numpy_iterator()

    first, second = iterator(), iterator()
    next(first)
    second.restore(first.save())
    assert [x.tolist() for x in second] == [x.tolist() for x in first]


def test_the_position_of_another_pipeline_is_refused_before_anything_is_restored(tmp_path):
    path = tr.train.Checkpoint(a=tr.Variable(1), b=iter(Dataset.range(9).batch(2))).write(str(tmp_path / "a"))
    variable = tr.Variable(2)
    with pytest.raises(tr.errors.FailedPreconditionError, match="stage Batch where this one has Take"):
        tr.train.Checkpoint(a=variable, b=iter(Dataset.range(9).take(2))).read(path)
    assert variable.numpy() == 2


def test_quick_elements_start_no_thread(monkeypatch):
    monkeypatch.setattr(read_ahead, "perf_counter", itertools.count(0, 1e-5).__next__)
    makers = set()
    dataset = generated(lambda: (makers.add(threading.get_ident()) or k for k in range(50)))
    assert len(list(dataset.map(lambda x: x + 1, 4).prefetch(4))) == 50
    assert makers == {threading.get_ident()}


def test_threads_that_slow_the_consumer_get_a_rest(monkeypatch):
    def elements_leased(seconds_with_threads):
        now, leased, pace = 0.0, 0, read_ahead.Pace(2)
        monkeypatch.setattr(read_ahead, "perf_counter", lambda: now)
        for _ in range(1000):
            if pace.lease:
                now, leased, pace.lease = now + seconds_with_threads, leased + 1, pace.lease - 1
            else:
                now += 0.01
                pace.note(now - 0.01, [np.zeros(1)])
        return leased

    assert elements_leased(0.005) > 950
    assert elements_leased(0.02) < 50


def test_prefetch_fills_its_buffer_and_no_more(threads):
    made = []
    iterator = iter(generated(lambda: (made.append(k) or k for k in itertools.count())).prefetch(3))
    next(iterator)
    eventually(lambda: not read_ahead._working)
    assert made == [0, 1, 2, 3]


def meeting(barrier):
    """Each call but the first waits for the others."""

    def meet(x):
        return x if x == 0 else barrier.wait(PATIENCE) * 0 + x

    return lambda x: tr.numpy_function(meet, [x], tr.int64)


def test_the_calls_of_a_parallel_map_overlap(threads):
    dataset = Dataset.range(7).map(meeting(threading.Barrier(3)), num_parallel_calls=3)
    assert list(dataset.as_numpy_iterator()) == list(range(7))


@pytest.mark.parametrize("from_blocks", [False, True])
def test_a_large_batch_keeps_its_memory_while_it_is_held(from_blocks):
    rows = np.random.default_rng(0).random((26, 1 << 16))
    parts = Dataset.from_tensor_slices(rows).batch(3).unbatch()
    source = parts if from_blocks else parts.filter(lambda _: True)
    held = {k: batch[1:] for k, batch in enumerate(source.batch(4)) if k % 2 == 0}
    assert len(held) == 4 and all(np.array_equal(x, rows[4 * k + 1 : 4 * k + 4]) for k, x in held.items())


def test_a_pipelines_threads_leave_the_native_pool_to_others():
    """The pool starts its threads when a step is first shared."""
    script = """if True:
        import threading, tailrace as tr
        from tailrace.compiler.cpu.runtime import pool
        from tailrace.core.process.threads import POOL
        from tailrace.ops.data import read_ahead

        read_ahead.SECONDS_WORTH_A_THREAD = 0
        large, ones, ran = tr.function(tr.tanh), tr.ones([512, 512]), threading.Event()

        def elements():
            yield 0
            assert threading.current_thread() is not threading.main_thread()
            large(ones)
            ran.set()
            yield 1

        dataset = tr.data.Dataset.from_generator(elements, output_signature=tr.TensorSpec([], tr.int64))
        next(iterator := iter(dataset.prefetch(1)))
        assert ran.wait(30) and len(list(iterator)) == 1
        print(pool._pool.threads)
        POOL.submit(large, ones).result()
        print(pool._pool.threads)
    """
    settings = os.environ | {"TAILRACE_JIT": "always", "TAILRACE_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=settings).split() == [b"1", b"2"]


def test_the_datasets_of_a_parallel_interleave_are_read_at_once(threads):
    meet = meeting(threading.Barrier(2))
    dataset = Dataset.range(5).interleave(
        lambda x: Dataset.from_tensors(x).map(meet), 2, num_parallel_calls=2
    )
    assert list(dataset.as_numpy_iterator()) == list(range(5))


def test_a_thread_stops_when_its_iterator_is_dropped(threads):
    iterator = iter(Dataset.counter().filter(lambda x: x == 0).prefetch(1))
    next(iterator)
    assert read_ahead._working
    del iterator
    eventually(lambda: not read_ahead._working)


def test_an_interruption_loses_at_most_the_element_that_was_being_made(tmp_path):
    def interrupt(x):
        if x == 2 and not interruptions:
            interruptions.append(x)
            raise KeyboardInterrupt
        return x

    interruptions = []
    dataset = Dataset.range(4).map(lambda x: tr.numpy_function(interrupt, [x], tr.int64)).cache()
    iterator = dataset.as_numpy_iterator()
    with pytest.raises(KeyboardInterrupt):
        list(iterator)
    assert list(iterator) == [3]
    assert list(dataset.as_numpy_iterator()) == [0, 1, 2, 3]


_FORK_AND_EXIT = """
import os, threading, warnings
import tailrace as tr
from tailrace.ops.data import read_ahead

read_ahead.SECONDS_WORTH_A_THREAD, read_ahead._SECONDS_AT_EXIT = 0, 0.01
is_stuck = threading.Event()

def stuck():
    yield 1
    is_stuck.set()
    threading.Event().wait()

iterator = iter(tr.data.Dataset.from_generator(stuck, tr.int32).prefetch(1))
next(iterator)
is_stuck.wait()
warnings.simplefilter("ignore")
if not os.fork():
    try:
        next(iterator)
    except tr.errors.FailedPreconditionError:
        os._exit(int(sum(tr.data.Dataset.range(4).prefetch(1))))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_stuck_thread_holds_up_neither_a_forked_child_nor_the_exit():
    done = subprocess.run(
        [sys.executable, "-c", _FORK_AND_EXIT], capture_output=True, timeout=PATIENCE, check=True
    )
    assert (done.stdout, done.stderr) == (b"6\n", b"")


@pytest.mark.parametrize("method", ["cache", "snapshot"])
def test_an_abandoned_pass_leaves_no_file(method, tmp_path):
    next(iter(getattr(generated(lambda: range(5)), method)(tmp_path / "a")))
    gc.collect()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_function_reads_a_variable_before_and_after_a_dataset_changes_it(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    counts = tr.Variable(np.zeros(3, np.float32))
    counting = Dataset.range(2).map(lambda _: counts.assign_add([1, 1, 1])[0])

    @tr.function
    def growth():
        before = counts * 2
        return counting.reduce(0.0, tr.add) * 0 + counts * 2 - before

    assert growth().numpy().tolist() == growth().numpy().tolist() == [4, 4, 4]


def test_thousands_of_concatenations_are_read():
    dataset = one = Dataset.range(1)
    for _ in range(1500):
        dataset = dataset.concatenate(one)
    assert len(dataset) == len(list(dataset)) == 1501


def test_a_saved_model_makes_its_dataset_again(tmp_path):
    model = tr.Module()
    model.scale = tr.Variable(2, dtype=tr.int64)
    model.data = Dataset.range(4).map(lambda x: x * model.scale).shuffle(4)
    model.total = tr.function(lambda: model.data.reduce(np.int64(0), tr.add), input_signature=[])
    tr.saved_model.save(model, tmp_path, model.total)
    loaded = tr.saved_model.load(tmp_path)
    loaded.scale.assign(3)
    assert loaded.total() == loaded.signatures["serving_default"]()["output_0"] == 18


@pytest.mark.parametrize(
    "use",
    [
        lambda path: next(iter(Dataset.range(1).cache(path / "new"))),
        lambda path: next(iter(Dataset.range(1).snapshot(path / "new"))),
        lambda path: Dataset.range(1).save(path / "new") or tr.constant(0),
        lambda path: next(iter(Dataset.load(path / "old"))),
    ],
    ids=["cache", "snapshot", "save", "load"],
)
def test_a_loaded_model_stores_no_dataset_outside_its_sandbox(use, tmp_path):
    Dataset.range(1).save(tmp_path / "old")
    model = tr.Module()
    model.use = tr.function(lambda: use(tmp_path), input_signature=[])
    tr.saved_model.save(model, tmp_path / "model", model.use)
    loaded = tr.saved_model.load(tmp_path / "model")
    for call in (loaded.use, tr.function(loaded.use), loaded.signatures["serving_default"]):
        with pytest.raises(tr.errors.PermissionDeniedError):
            call()
    assert tr.saved_model.load(tmp_path / "model", allow_write=tmp_path).use() == 0


def test_a_dataset_that_is_not_as_declared_is_refused():
    lying = tr.data.experimental.from_variant(
        Dataset.range(2)._variant_tensor, tr.TensorSpec([3], tr.float32)
    )
    for read in (lambda: iter(lying).get_next(), lambda: next(iter(lying.map(tr.reduce_sum)))):
        with pytest.raises(tr.errors.InvalidArgumentError, match="takes 'float32'"):
            read()


def test_snapshots_of_different_python_code_are_kept_apart(tmp_path):
    def mapped(function):
        return Dataset.range(2).map(lambda x: tr.numpy_function(function, [x], tr.int64))

    spec = tr.TensorSpec([], tr.int64)
    datasets = [
        *(generated(lambda k=k: [k]) for k in (1, 2)),
        *(Dataset.from_generator(range, output_signature=spec, args=[k]) for k in (2, 3)),
        *map(mapped, (np.negative, np.square)),
    ]
    for dataset in datasets * 2:
        assert list(dataset.snapshot(tmp_path)) == list(dataset)
    assert len(list(tmp_path.iterdir())) == len(datasets)


def test_threads_complete_no_cache_after_an_error(threads):
    def failing():
        yield from range(2)
        raise ValueError

    dataset = generated(failing).cache().prefetch(8)
    for _ in range(2):
        with pytest.raises(tr.errors.OpError):
            list(dataset)
        eventually(lambda: not read_ahead._working)


@pytest.mark.parametrize("method", ["cache", "snapshot"])
def test_a_pass_with_an_error_stores_nothing(method, tmp_path):
    (tmp_path / "lines").write_text("a\n")
    lines = tr.data.TextLineDataset([tmp_path / "lines", tmp_path / "missing"])
    dataset = getattr(lines, method)(tmp_path / "a").map(tr.strings.upper).batch(4)
    for _ in range(2):
        with pytest.raises(tr.errors.NotFoundError):
            list(dataset)


def test_a_failed_save_leaves_the_earlier_dataset(tmp_path):
    Dataset.range(2).save(tmp_path)
    with pytest.raises(tr.errors.InvalidArgumentError):
        Dataset.from_tensors(np.nan).map(lambda x: tr.debugging.check_numerics(x, "")).save(tmp_path)
    assert list(Dataset.load(tmp_path)) == [0, 1]


def test_a_file_that_is_no_cache_is_refused(tmp_path):
    (tmp_path / "a.cache").touch()
    with pytest.raises(tr.errors.DataLossError):
        list(Dataset.range(2).cache(tmp_path / "a"))


def test_a_cache_does_not_hold_what_was_dropped_before_it(tmp_path):
    (tmp_path / "lines").write_text(("x" * 1000 + "\n") * 4000)
    dataset = tr.data.TextLineDataset(tmp_path / "lines").shard(100, 0).cache()
    tracemalloc.start()
    try:
        assert len(list(dataset)) == 40
        assert tracemalloc.get_traced_memory()[0] < 1e6
    finally:
        tracemalloc.stop()


def test_a_loaded_model_follows_no_link_out_of_a_saved_dataset(tmp_path):
    Dataset.range(1).save(folder := tmp_path / "data")
    model = tr.Module()
    model.first = tr.function(lambda: next(iter(Dataset.load(folder))), input_signature=[])
    tr.saved_model.save(model, tmp_path / "model")
    loaded = tr.saved_model.load(tmp_path / "model", allow_read=folder)
    assert loaded.first() == 0
    (shard,) = folder.rglob("*.snapshot")
    shard.symlink_to(shard.rename(tmp_path / "outside"))
    with pytest.raises(tr.errors.PermissionDeniedError):
        loaded.first()
