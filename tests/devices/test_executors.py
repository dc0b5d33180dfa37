"""Queued ops, their errors, and cancellation."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tailrace as tr
from tailrace.api.eager import CancellationManager, Executor, TensorHandle
from tailrace.compiler.cpu.runtime import loader
from tailrace.core.errors import CancelledError, FailedPreconditionError, InvalidArgumentError
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.scope import PLAIN, current
from tailrace.ops.control import functional
from tailrace.runtime.devices.device import CpuDevice
from tests.devices.support import MATRIX, SQUARED, endless, run_python
from tests.support.models import path_of


@pytest.fixture
def gate(monkeypatch):
    """No device executes an op while it is clear."""
    gate, execute = threading.Event(), CpuDevice.execute
    monkeypatch.setattr(CpuDevice, "execute", lambda *arguments: gate.wait(60) and execute(*arguments))
    yield gate
    gate.set()


def fail():
    return tr.raw_ops.Reshape(tensor=[1.0, 2.0], shape=[3])


def test_handles_come_at_once_and_ops_run_in_order(gate):
    """ASYNC-1"""
    v, f = tr.Variable(MATRIX), tr.function(lambda x: x @ x)
    with Executor().as_default():
        before = f(v.read_value() @ tr.constant(np.eye(2, dtype=np.float32)))
        v.assign(before[:1] + before)
        after = v - before[0]
        assert after.shape == (2, 2) and not TensorHandle(before).is_ready
        assert "pending" in repr(TensorHandle(after))
        gate.set()
        assert after.numpy().tolist() == before.numpy().tolist() == SQUARED


def test_what_bypasses_ops_waits_for_them(gate, tmp_path):
    v = tr.Variable([1.0], shape=[None])
    checkpoint = tr.train.Checkpoint(v=v)
    with Executor().as_default():
        v.assign([2.0, 3.0])
        threading.Timer(0.05, gate.set).start()
        path = checkpoint.write(str(tmp_path / "queued"))
        v.assign([4.0, 5.0, 6.0])
        assert v.shape == (3,)
    checkpoint.read(path)
    assert v.numpy().tolist() == [2, 3]


def test_a_failure_drops_the_queue_until_it_is_cleared(gate):
    """ASYNC-2 and ASYNC-3."""
    v = tr.Variable(0.0)
    with Executor().as_default() as executor:
        good, bad, dropped = v + 1, fail(), v + 2
        v.assign(5.0)
        gate.set()
        assert good.numpy() == 1
        messages = set()
        for use in (bad.numpy, dropped.numpy, executor.wait, executor.wait, lambda: good + 1):
            with pytest.raises(InvalidArgumentError, match="Reshape") as caught:
                use()
            messages.add(str(caught.value))
            caught.value.at("a caller")
        assert len(messages) == 1
        assert isinstance(executor.clear_error(), InvalidArgumentError)
        assert v.numpy() == 0
        spoilt = bad + 1
        with pytest.raises(InvalidArgumentError, match="Reshape"):
            tr.eager.current_context().wait()
        assert (good + 1).numpy() == 2 and TensorHandle(spoilt).error()


def test_tensorflows_names_for_waiting_and_clearing():
    """ASYNC-3"""
    tr.config.experimental.set_synchronous_execution(False)
    with pytest.raises(InvalidArgumentError), tr.experimental.async_scope():
        fail()
    fail()
    tr.experimental.async_clear_error()
    assert (tr.constant(1) + 1).numpy() == 2
    tr.config.experimental.set_synchronous_execution(True)


def test_executors_are_per_thread():
    """ASYNC-4"""
    with Executor().as_default() as executor, ThreadPoolExecutor() as threads:
        fail()
        assert threads.submit(lambda: current() is PLAIN and (tr.constant(1) + 1).numpy() == 2).result()
        assert executor.finish()


def test_the_in_flight_limit(gate):
    """ASYNC-4"""
    x, queued = tr.constant(1), threading.Semaphore(0)

    def enqueue():
        with Executor(in_flight_limit=2).as_default():
            return [(-x, queued.release())[0] for _ in range(3)]

    with ThreadPoolExecutor() as threads:
        results = threads.submit(enqueue)
        assert queued.acquire() and queued.acquire() and not queued.acquire(timeout=0.05)
        gate.set()
        assert [int(y) for y in results.result()] == [-1] * 3
    with pytest.raises(InvalidArgumentError):
        Executor(in_flight_limit=-1)


def test_a_limit_of_zero_never_blocks(gate):
    """ASYNC-4"""
    x = tr.constant(1)
    with Executor(in_flight_limit=0).as_default():
        queued = [-x for _ in range(1000)]
        assert not TensorHandle(queued[0]).is_ready
        gate.set()
    assert set(map(int, queued)) == {-1}


def test_many_threads_share_an_executor_and_pass_on_its_results():
    v, shared = tr.Variable(0), Executor(in_flight_limit=4)

    def count(_):
        with shared.as_default():
            for _ in range(100):
                v.assign_add(1)
                pending = tr.constant(1) + 1
                with Executor().as_default():
                    doubled = pending * 2
        return int(doubled)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count, range(4))) == [4] * 4
    assert v.numpy() == 400


def test_an_op_cannot_wait_for_itself(monkeypatch):
    executor = Executor()
    monkeypatch.setattr(CpuDevice, "execute", lambda *_: executor.wait())
    with pytest.raises(FailedPreconditionError), executor.as_default():
        tr.constant(1) + 1


def test_an_already_cancelled_manager():
    """ASYNC-5"""
    manager, v = CancellationManager(), tr.Variable(0)
    step = manager.get_cancelable_function(tr.function(lambda: v.assign_add(1)).get_concrete_function())
    assert step().numpy() == 1
    manager.start_cancel()
    with pytest.raises(CancelledError):
        step()
    assert v.numpy() == 1 and not manager.register_callback(print)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("mode", "home"), [("never", functional), ("always", loader)])
def test_cancelling_stops_an_endless_loop(mode, home, is_async, monkeypatch):
    """ASYNC-5"""
    monkeypatch.setenv("TAILRACE_JIT", mode)
    manager, looping, check, calls = CancellationManager(), threading.Event(), home.check_cancelled, []
    monkeypatch.setattr(home, "check_cancelled", lambda: looping.set() or check())
    manager.register_callback(lambda: calls.append("kept"))
    manager.register_callback(calls.clear)
    assert manager.deregister_callback(calls.clear)
    threading.Thread(target=lambda: looping.wait(60) and manager.start_cancel(), daemon=True).start()
    f = endless()
    with pytest.raises(CancelledError), Executor(is_async).as_default(), manager.as_default():
        f(tr.constant(1.0))
    manager.start_cancel()
    assert calls == ["kept"] and f(tr.constant(-1.0)).numpy() == -1


def test_an_interrupt_or_closing_stops_the_queue():
    with pytest.raises(KeyboardInterrupt), Executor().as_default() as executor:
        endless()(tr.constant(1.0))
        raise KeyboardInterrupt
    assert isinstance(executor.finish(), CancelledError)
    with (context := tr.eager.Context(is_async=True)).as_default():
        y = endless()(tr.constant(1.0))
        context.close()
    assert isinstance(TensorHandle(y).error(), CancelledError)


def test_a_loaded_model_is_cancellable_and_reads_fed_paths(tmp_path):
    (tmp_path / "note").write_text("fed")
    model, manager = tr.load(path_of("files_v1")), CancellationManager()
    with Executor().as_default(), manager.as_default():
        assert model.run("read_fed", {"folder": str(tmp_path / "note")}) == b"fed"
        manager.start_cancel()
        with pytest.raises(CancelledError):
            model.run("read_fed", {"folder": str(tmp_path / "note")})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_sandboxed_function_reads_the_path_that_it_is_given(is_async, context, tmp_path):
    (tmp_path / "note").write_text("fed")
    path, context.devices[0].state.files = tr.constant(str(tmp_path / "note")), Sandbox()
    read = tr.function(lambda name: tr.raw_ops.ReadFile(filename=name)).get_concrete_function(path)
    read.closure.is_called_by_user = True
    with context.as_default(), Executor(is_async).as_default():
        assert read(path).numpy() == b"fed"


def test_a_forked_child_does_not_wait_for_its_parents_queue():
    assert (
        run_python("""
        import os, threading
        import tailrace as tr
        from tailrace.runtime.devices.device import CpuDevice

        gate, entered, execute = threading.Event(), threading.Event(), CpuDevice.execute
        CpuDevice.execute = lambda *given: entered.set() or (gate.wait() and execute(*given))
        tr.config.experimental.set_synchronous_execution(False)
        pending = tr.eager.TensorHandle(-tr.constant(1.0))
        entered.wait()
        if not (child := os.fork()):
            CpuDevice.execute = execute
            tr.experimental.async_clear_error()
            print(type(pending.error()).__name__, int(tr.constant(1) + 1), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        gate.set()
    """).stdout
        == "AbortedError 2\n"
    )


def test_exit_finishes_work_with_effects_and_cancels_endless_work(tmp_path):
    finished = run_python(f"""
        import time, tailrace as tr
        from tailrace.runtime.devices import op_queue
        from tests.devices.support import endless

        op_queue._SECONDS_AT_EXIT = 0.1
        tr.config.experimental.set_synchronous_execution(False)
        tr.function(lambda: tr.numpy_function(lambda: time.sleep(0.5), [], []))()
        tr.raw_ops.WriteFile(filename={str(tmp_path / "written")!r}, contents="queued")
        endless()(tr.constant(1.0))
    """)
    assert (tmp_path / "written").read_text() == "queued"
    assert finished.stderr == "tailrace: cancelled the ops that were still queued at exit\n"
