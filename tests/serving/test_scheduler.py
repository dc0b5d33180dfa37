"""The scheduler, on models that are Python functions which a test can hold up."""

import gc
import random
import threading
import time
import weakref
from queue import SimpleQueue

import numpy as np
import pytest

from tailrace import errors
from tailrace.core.cancellation import check_cancelled
from tailrace.serving.scheduling import scheduler
from tailrace.serving.servables.endpoint import Endpoint, Prepared
from tailrace.serving.servables.inference import Call
from tailrace.serving.servables.timings import Timings
from tailrace.serving.settings import Batching
from tests.support.scheduled_calls import Client

BAD, HELD, ENDLESS = -1, -2, -3


class Instant(Timings):
    """Whatever the machine's totals, every call counts as short."""

    def expected(self, size):
        return 1e-6


class Doubler:
    """A servable. It notes each call's input and thread, and acts on the three special values."""

    name, batching = "doubler", None

    def __init__(self, is_proved=True, is_predictable=False, changes_state=False, compute=lambda x: 2 * x):
        calls, threads, entered, gate = [], [], SimpleQueue(), threading.Event()
        self.calls, self.threads, self.entered, self.gate = calls, threads, entered, gate

        def run(arguments):
            calls.append((x := arguments[0]).tolist())
            threads.append(threading.current_thread())
            if (x == BAD).any():
                raise errors.InvalidArgumentError(f"a bad row in {x.tolist()}")
            if (x == HELD).any():
                entered.put(None)
                assert gate.wait(120)
            while (x == ENDLESS).any() and not gate.wait(0.001):
                check_cancelled()
            return [compute(x)]

        prepared = Prepared(run, [(None, None)] if is_proved else None, changes_state, lambda: is_predictable)
        self.endpoint = Endpoint(lambda: prepared)
        self.endpoint.prepare()
        self.endpoint.timings = Instant()

    def __call__(self, *rows):
        x = np.array([row if isinstance(row, list) else [row] for row in rows], np.int64)
        return Call(self, "Predict", self.endpoint, [x], lambda outputs: outputs[0].tolist())

    def hold(self, client, seconds=None):
        answer = client.submit(self(HELD), seconds)
        client.turn()
        self.entered.get(timeout=120)
        return answer


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr(scheduler, "_MOST_INLINE_SECONDS", 600)
    monkeypatch.setattr(scheduler, "_SECONDS_BEFORE_SPLITTING", 600)


def test_requests_of_one_iteration_and_one_width_share_a_call():
    with Client() as client:
        model = Doubler()
        results = client.together([model(1), model([2, 3]), model(4, 5)])
    assert results == [[[2]], [[4, 6]], [[8], [10]]]
    assert sorted(model.calls) == [[[1], [4], [5]], [[2, 3]]]


@pytest.mark.parametrize(
    ("facts", "batching"), [({"is_proved": False}, None), ({"changes_state": True}, Batching())]
)
def test_nothing_is_merged_that_could_change_an_answer(facts, batching):
    with Client(batching) as client:
        model = Doubler(**facts)
        client.together([model(1), model(2)])
    assert sorted(model.calls) == [[[1]], [[2]]]


def test_a_shape_that_the_proof_does_not_cover_runs_alone():
    with Client() as client:
        model = Doubler()
        assert client.together([model([[1]]), model([[2]]), model([]), model([])])[1] == [[[4]]]
    assert len(model.calls) == 4


@pytest.mark.parametrize("is_predictable", [False, True])
def test_only_a_predictable_call_runs_on_the_loop(is_predictable):
    with Client() as client:
        client.run((model := Doubler(is_predictable=is_predictable))(1))
    assert (model.threads == [threading.current_thread()]) == is_predictable


def test_a_call_of_a_size_that_was_never_timed_keeps_off_the_loop():
    model = Doubler(is_predictable=True)
    timings = model.endpoint.timings = Timings()
    timings.note(8, 1e-9, False)
    with Client() as client:
        client.run(model(1))
        client.run(model(*range(100)))
    assert [thread is threading.current_thread() for thread in model.threads] == [True, False]


@pytest.mark.parametrize("batching", [None, Batching()])
@pytest.mark.parametrize("is_predictable", [False, True])
def test_bad_requests_fail_alone_and_nothing_runs_more_than_twice(batching, is_predictable):
    with Client(batching) as client:
        model, values = Doubler(is_predictable=is_predictable), [1, BAD, 2, BAD, 3]
        results = client.together(map(model, values))
    assert results[::2] == [[[2]], [[4]], [[6]]]
    assert all(isinstance(x, errors.InvalidArgumentError) for x in results[1::2])
    assert [x.cause for x in results[1::2]] == [f"a bad row in {[[BAD]]}"] * 2  # It quotes no neighbour.
    assert sum(map(len, model.calls)) == 2 * len(values)


def test_an_endless_request_neither_fails_nor_blocks_its_neighbours(monkeypatch):
    monkeypatch.setattr(scheduler, "_SECONDS_BEFORE_SPLITTING", 0.01)
    with Client() as client:
        model = Doubler()
        endless, good = client.submit(model(ENDLESS)), client.submit(model(1))
        assert client.wait(good) == [[2]]
        endless.request.abandon()
        assert isinstance(client.wait(endless), errors.CancelledError)
        assert client.scheduler.drain(120)


def test_a_call_past_its_deadline_is_answered_and_cancelled():
    with Client() as client:
        with pytest.raises(errors.DeadlineExceededError):
            client.run(Doubler(changes_state=True)(ENDLESS), 0.02)
        assert client.scheduler.drain(120)


def test_expired_and_abandoned_requests_are_not_run():
    with Client(Batching(num_batch_threads=1)) as client:
        held = (model := Doubler()).hold(client)
        late, gone = client.submit(model(1), 0.001), client.submit(model(2))
        gone.request.abandon()
        assert isinstance(client.wait(late), errors.DeadlineExceededError)
        assert isinstance(client.wait(gone), errors.CancelledError)
        with pytest.raises(errors.DeadlineExceededError):
            client.submit(model(3), 0)
        model.gate.set()
        assert client.wait(held) == [[2 * HELD]]
        assert client.scheduler.drain(120)
    assert model.calls == [[[HELD]]]


def test_a_slow_model_takes_neither_the_threads_nor_the_queue_of_a_quick_one():
    with Client(waiting_requests=2) as client:
        slow = Doubler(is_proved=False)
        with pytest.raises(errors.ResourceExhaustedError, match="overloaded"):
            [client.submit(slow(HELD)) for _ in range(1000)]
        assert client.run(Doubler()(1)) == [[2]]
        slow.gate.set()
        assert client.scheduler.drain(120)


def test_endpoints_take_turns_on_the_operators_threads():
    order = []
    models = [Doubler(compute=lambda x, k=k: order.append(k) or x) for k in range(2)]
    with Client(Batching(max_batch_size=1, num_batch_threads=1)) as client:
        client.together([models[k](1) for k in (0, 0, 0, 1, 1, 1)])
    assert order == [0, 1] * 3


def test_bytes_are_held_from_reading_to_the_end_of_the_call():
    with Client(held_bytes=100, tensor_bytes=200) as client:
        model, held = Doubler(), client.scheduler
        assert len(client.run(model(*range(20)))) == 20  # Alone, it may be as large as any request.
        with pytest.raises(errors.ResourceExhaustedError, match="inputs take 240 bytes"):
            client.submit(model(*range(30)))
        with pytest.raises(errors.ResourceExhaustedError, match="outputs take 8000000000000 bytes"):
            client.run(Doubler(compute=lambda x: np.broadcast_to(x, (10**6, 10**6)))(1))
        answer = model.hold(client)
        held.reserve(90)
        for refused in (lambda: held.reserve(3), lambda: client.submit(model(1))):
            with pytest.raises(errors.ResourceExhaustedError, match="hold 98 bytes"):
                refused()
        held.release(90)
        model.gate.set()
        client.wait(answer)
        held.reserve(100)


def test_a_huge_request_leaves_room_for_small_ones():
    with Client(held_bytes=800) as client:
        huge = Doubler()
        answer = client.submit(huge(*[HELD] * 500))
        client.turn()
        huge.entered.get(timeout=120)
        assert len(client.run(Doubler()(1))) == 1
        with pytest.raises(errors.ResourceExhaustedError, match="overloaded"):
            client.submit(Doubler()(*range(20)))
        huge.gate.set()
        client.wait(answer)
        client.scheduler.reserve(800)


def test_any_exception_becomes_an_answer(caplog):
    with Client() as client:
        with pytest.raises(errors.ResourceExhaustedError, match="out of memory"):
            client.run(Doubler(compute=lambda x: np.empty(1 << 60, np.uint8))(1))
        with pytest.raises(errors.InternalError, match="ZeroDivisionError"):
            client.run(Doubler(compute=lambda x: 1 // 0)(1))
    assert "ZeroDivisionError" in caplog.text


def test_draining_finishes_what_was_admitted_and_closing_gives_up():
    with Client(Batching(batch_timeout_micros=10**9)) as client:
        model = Doubler()
        waiting, stuck = client.submit(model(1)), client.submit(Doubler()(ENDLESS))
        assert not client.scheduler.drain(0)
        with pytest.raises(errors.UnavailableError):
            client.submit(model(2))
        assert client.wait(waiting) == [[2]]
    assert isinstance(client.wait(stuck), errors.UnavailableError)
    assert client.scheduler.drain(120)


def test_it_keeps_no_servable_alive():
    gc.disable()
    try:
        with Client() as client:
            model = Doubler()
            client.together([model(1), model(BAD), model(2)])
            known, end = weakref.ref(model), time.monotonic() + 120
            del model
            while known() and time.monotonic() < end:
                time.sleep(0.001)
            assert known() is None
    finally:
        gc.enable()


def test_a_batch_waits_until_it_is_full_or_its_time_is_up():
    with Client(Batching(max_batch_size=3, batch_timeout_micros=10**9)) as client:
        first = client.submit((model := Doubler())(1))
        client.turn()
        assert client.run(model(2, 3)) == [[4], [6]]
        assert (client.wait(first), model.calls) == ([[2]], [[[1], [2], [3]]])
    with Client(Batching(batch_timeout_micros=20_000)) as client:
        start = time.monotonic()
        assert client.run(model(1)) == [[2]]
        assert time.monotonic() - start >= 0.02


def test_batches_are_padded_to_an_allowed_size_and_to_one_width():
    batching = Batching(max_batch_size=4, allowed_batch_sizes=(2, 4), pad_variable_length_inputs=True)
    with Client(batching) as client:
        model = Doubler()
        assert client.together([model([1, 2, 3]), model(4, 5)]) == [[[2, 4, 6]], [[8, 8, 8], [10, 8, 8]]]
        assert client.run(model(7)) == [[14]]
        with pytest.raises(errors.FailedPreconditionError, match="has 0 dimensions"):
            client.run(Doubler(compute=np.sum)(1))
    assert model.calls == [[[1, 2, 3], [4, 4, 4], [5, 4, 4], [5, 4, 4]], [[7], [7]]]


def test_a_model_may_have_batching_of_its_own():
    own, plain = Doubler(is_proved=False), Doubler(is_proved=False)
    own.batching = Batching(max_batch_size=4, allowed_batch_sizes=(4,), num_batch_threads=1)
    with Client() as client:
        held = plain.hold(client)  # It does not take the one thread for batches.
        assert client.together([own(1), own(2)]) == [[[2]], [[4]]]
        plain.gate.set()
        client.wait(held)
        assert len(client.run(plain(*range(5)))) == 5
    assert own.calls == [[[1], [2], [2], [2]]]


def test_a_large_request_is_split_or_refused():
    batching = Batching(max_batch_size=5, enable_large_batch_splitting=True, max_execution_batch_size=2)
    with Client(batching) as client:
        model = Doubler()
        assert client.run(model(*range(5))) == [[0], [2], [4], [6], [8]]
        assert list(map(len, model.calls)) == [2, 2, 1]
        with pytest.raises(errors.InvalidArgumentError, match=r"Task size 6 is larger than maximum .* 5"):
            client.submit(model(*range(6)))


def test_the_operators_queue_counts_only_batches_that_have_no_thread():
    with Client(Batching(max_batch_size=2, max_enqueued_batches=1, num_batch_threads=1)) as client:
        model = Doubler()
        answers = [client.submit(model(x)) for x in (HELD, 1, 2, 3)]
        with pytest.raises(errors.ResourceExhaustedError, match=r"queue .* is full"):
            client.submit(model(4))
        model.gate.set()
        assert [client.wait(x) for x in answers[1:]] == [[[2]], [[4]], [[6]]]


@pytest.mark.parametrize("seed", range(6))
def test_every_request_gets_its_own_answer_once(seed):
    rng = random.Random(seed)
    batching = Batching(8, 200, 1000, 2, (2, 8), False, True, 4) if seed % 2 else None
    models, sent = [Doubler(is_predictable=bool(k)) for k in range(2)], []
    with Client(batching, held_bytes=1 << 20) as client:
        for _ in range(200):
            width = rng.randint(1, 2)
            rows = [[rng.randint(BAD, 40) for _ in range(width)] for _ in range(rng.randint(1, 6))]
            seconds, is_abandoned = rng.choice([None] * 5 + [1e-4]), rng.random() < 0.1
            sent.append((rows, seconds or is_abandoned, client.submit(rng.choice(models)(*rows), seconds)))
            if rng.random() < 0.2:
                client.turn()
            if is_abandoned:
                sent[-1][2].request.abandon()
        for rows, may_be_dropped, answer in sent:
            outcome = client.wait(answer)
            if isinstance(outcome, errors.DeadlineExceededError | errors.CancelledError):
                assert may_be_dropped
            elif BAD in np.array(rows):
                assert isinstance(outcome, errors.InvalidArgumentError)
            else:
                assert outcome == (2 * np.array(rows)).tolist()
        assert client.scheduler.drain(120)
        client.turn()
        assert all(len(answer.outcomes) == 1 for *_, answer in sent)
        client.scheduler.reserve(1 << 20)
