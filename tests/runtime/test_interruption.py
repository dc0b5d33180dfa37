"""Ctrl-C, a fork or another thread at every moment of a change to variables and tables."""

import contextvars
import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.core import registry
from tailrace.core.paths import file_policy
from tailrace.core.process import locks, signals
from tailrace.runtime.devices.context import dispatching
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tests.support.moments import interrupted, on_another_thread, run_with

pytestmark = [
    pytest.mark.stress,
    pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning"),
]


class Counters:
    """Each part goes up by one in a step, so a torn step shows as a disagreement."""

    def __init__(self):
        self.plain = [tr.Variable(np.zeros(4, "f4")) for _ in range(3)]
        self.rows = tr.Variable(np.zeros((8, 512), "f4"))  # So wide that each row is changed by itself.
        self.table = tr.lookup.experimental.MutableHashTable(tr.int64, tr.int64, 0)
        self.table.insert(np.arange(10, 20), np.arange(10))
        self.one, self.ones = tr.constant(1.0), tr.ones(4)
        self.two_rows = tr.IndexedSlices(tr.ones([2, 512]), tr.constant([1, 5]))

    def add(self):
        for variable in self.plain:
            variable.assign_add(self.ones)

    def scatter(self):
        self.rows.scatter_add(self.two_rows)

    def everything(self):
        self.scatter()
        self.add()
        keys = tr.constant([1, 2], tr.int64)
        counts = self.table.lookup(keys) + 1
        self.table.remove(keys)
        self.table.insert(keys, counts)

    def of_plain(self):
        return {float(x) for variable in self.plain for x in variable.numpy()}

    def of_rows(self):
        return set(np.unique(self.rows.numpy()[[1, 5]]).tolist())

    def of_everything(self):
        counts = self.table.lookup(tr.constant([1, 2], tr.int64)).numpy().tolist()
        return self.of_plain() | self.of_rows() | set(counts)


def free_locks():
    return all(locks.holding([lock], bool, 1, wait=False) for ref in list(locks._locks) if (lock := ref()))


def assert_whole(run, counts, step=1):
    for moment in interrupted(run, step):
        before = counts()
        assert len(before) == 1, f"torn at moment {moment}"
        assert on_another_thread(free_locks), f"a lock is held after moment {moment}"
        on_another_thread(run)  # It also mends what would give the next call other moments.
        assert counts() == {before.pop() + 1}


def test_an_interrupted_scatter_changes_all_its_rows_or_none():
    counters = Counters()
    counters.scatter()
    assert_whole(counters.scatter, counters.of_rows)


def test_a_scatter_in_a_step_still_writes_in_place(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    counters = Counters()
    step = tr.function(counters.everything)
    step()
    address = counters.rows.state.value.ctypes.data
    step()
    assert counters.rows.state.value.ctypes.data == address


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize(("work", "counts"), [("add", "of_plain"), ("everything", "of_everything")])
def test_an_interrupted_step_is_stored_whole_or_not_at_all(monkeypatch, mode, work, counts):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    counters = Counters()
    step = tr.function(getattr(counters, work))
    step()
    assert_whole(step, getattr(counters, counts))


def test_a_long_interpreted_loop_is_undone_whole(monkeypatch):
    """It changes more rows and keys than there are, so the patches give way to copies."""
    monkeypatch.setenv("TAILRACE_JIT", "never")
    counters = Counters()
    loop = tr.function(
        lambda: tr.while_loop(lambda n: n < 9, lambda n: [counters.everything() or n + 1], [0])
    )
    loop()
    for _ in interrupted(loop, step=53):
        [count] = counters.of_everything()
        assert count % 9 == 0


def test_an_interrupted_optimizer_op_changes_the_variable_with_its_slot():
    counters = Counters()
    variable, slot, _ = counters.plain
    minus_one, zero = tr.constant(-1.0), tr.constant(0.0)

    def run():  # The slot becomes the gradient, and the variable gains that.
        tr.raw_ops.ResourceApplyMomentum(
            var=variable.handle, accum=slot.handle, lr=minus_one, grad=counters.ones, momentum=zero
        )

    for _ in interrupted(run):
        assert variable.numpy()[0] == slot.numpy()[0]
        variable.assign(np.zeros(4, "f4")), slot.assign(np.zeros(4, "f4"))
        assert on_another_thread(free_locks)


def test_an_interrupted_eager_optimizer_updates_every_variable_or_none():
    counters, optimizer = Counters(), tr.optimizers.SGD(1.0)
    gradients = [-counters.ones] * 3

    def run():
        optimizer.apply(gradients, counters.plain)

    run()
    assert_whole(run, lambda: counters.of_plain() | {int(optimizer.iterations)}, step=3)


def test_an_optimizers_step_is_undone_under_a_queue_too():
    def interrupt(_):
        raise KeyboardInterrupt

    variable, optimizer = tr.Variable(0.0, constraint=interrupt), tr.optimizers.SGD(1.0)
    with tr.eager.Executor().as_default():
        variable.assign_add(5.0)
        with pytest.raises(KeyboardInterrupt):
            optimizer.apply([1.0], [variable])
        assert (float(variable), int(optimizer.iterations)) == (5, 0)


def failing_step(counters, action):
    def step():
        counters.add()
        tr.numpy_function(action, [], [])

    return tr.function(step)


def test_an_error_keeps_the_effects_before_it_as_in_tensorflow():
    counters = Counters()
    with pytest.raises(tr.errors.OpError):
        failing_step(counters, lambda: 1 / 0)()
    assert counters.of_plain() == {1}


def test_undoing_spares_what_another_thread_has_assigned_since():
    counters = Counters()

    def assign_and_interrupt():
        on_another_thread(lambda: counters.plain[0].assign(np.full(4, 7, "f4")))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        failing_step(counters, assign_and_interrupt)()
    assert [variable.numpy()[0] for variable in counters.plain] == [7, 0, 0]


def test_a_cancelled_step_is_undone(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    counters, manager = Counters(), tr.eager.CancellationManager()

    def turn(n):
        counters.add()
        tr.numpy_function(manager.start_cancel, [], [])
        return [n]

    with pytest.raises(tr.errors.CancelledError), manager.as_default():
        tr.function(lambda: tr.while_loop(lambda n: n < 1, turn, [0]))()
    assert counters.of_plain() == {0}


@pytest.fixture
def weighted(monkeypatch):
    """A compiled function that gives its weight, which stays a weight however often it changes."""
    monkeypatch.setenv("TAILRACE_JIT", "always")
    monkeypatch.setattr("tailrace.runtime.jit.compiled_region._CHANGES_TOLERATED", np.inf)
    weight, x = tr.Variable(np.zeros((8, 8), "f4")), tr.eye(8)
    product = tr.function(lambda x: x @ weight)
    product(x)
    return lambda n: weight.assign(np.full((8, 8), n, "f4")), lambda: product(x).numpy()[0, 0], weight


def test_compiled_code_sees_an_assignment_whatever_ran_in_the_middle_of_it(weighted):
    assign, call, _ = weighted
    other = tr.Variable(0)
    for moment in itertools.count():
        lasted = run_with(
            lambda: on_another_thread(lambda: (other.assign_add(1), call())),
            moment,
            lambda: assign(moment + 1),  # noqa: B023
        )
        assert call() == moment + 1
        if not lasted:
            break


def test_compiled_code_sees_an_assignment_made_in_the_middle_of_a_call(weighted):
    assign, call, _ = weighted
    for moment in itertools.count():
        assign(-1)
        if not run_with(lambda: on_another_thread(lambda: assign(moment)), moment, call):  # noqa: B023
            break
        assert call() == moment


def test_compiled_code_agrees_with_an_interrupted_assignment(weighted):
    assign, call, weight = weighted
    numbers = itertools.count(1)
    for _ in interrupted(lambda: assign(next(numbers))):
        assert call() == weight.numpy()[0, 0]


def test_writing_to_a_variable_costs_other_functions_nothing(weighted):
    _, call, _ = weighted
    other = tr.Variable(0)
    with mock.patch.object(CompiledRegion, "_refresh") as refresh:
        other.assign_add(1)
        assert call() == 0 and not refresh.called


def test_ops_run_eagerly_after_an_interrupted_trace():
    x = tr.ones(2)
    tr.function(tr.negative).get_concrete_function(x)
    for _ in interrupted(lambda: tr.function(tr.negative).get_concrete_function(x)):
        assert tr.executing_eagerly()


def test_ctrl_c_while_compiling_leaves_the_compiler_to_other_threads(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    monkeypatch.setenv("TAILRACE_CACHE_DIR", os.devnull)
    x = tr.ones(3)

    def traced():
        function = tr.function(lambda x: x + x)
        function.get_concrete_function(x)
        return function

    fresh = [traced()]
    fresh[0](x)
    fresh[0] = traced()
    for _ in interrupted(lambda: fresh[0](x), step=401):
        assert on_another_thread(lambda: fresh[0](x)).numpy().tolist() == [2, 2, 2]
        fresh[0] = traced()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_gets_whole_steps_of_another_thread(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "never")
    counters = Counters()
    step = tr.function(counters.everything)
    step()

    def fork():
        if not (child := os.fork()):
            status = 1
            try:
                [before] = counters.of_everything()
                on_another_thread(step)
                status = counters.of_everything() != {before + 1}
            finally:
                os._exit(status)
        statuses.append(os.waitpid(child, 0)[1])

    statuses = []
    for moment in itertools.count(0, 23):
        if not run_with(lambda: on_another_thread(fork), moment, step):
            break
    assert set(statuses) == {0}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_hears_ctrl_c_though_its_parent_was_putting_it_off():
    handler = signal.getsignal(signal.SIGINT)

    def fork():
        if not (child := os.fork()):
            os._exit(signal.getsignal(signal.SIGINT) != handler)
        return os.waitpid(child, 0)[1]

    assert signals.uninterrupted(on_another_thread)(fork) == 0


def test_an_op_interrupted_as_it_is_queued_runs_at_most_once():
    counters, executors = Counters(), []

    def queue():
        with dispatching(chosen_executor=executors[-1]):
            counters.plain[0].assign_add(counters.ones)

    executors.append(tr.eager.Executor())
    for _ in interrupted(lambda: contextvars.copy_context().run(queue)):
        assert on_another_thread(lambda: (queue(), executors[-1].wait()))
        assert counters.plain[0].numpy()[0] in (1, 2)
        counters.plain[0].assign(np.zeros(4, "f4"))
        executors.append(tr.eager.Executor())


def run_python(code):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "TAILRACE_CACHE_DIR": os.devnull}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_child_works_while_another_thread_imports_traces_and_compiles():
    code = """
        import os, signal, sys, threading, time, numpy as np, tailrace as tr
        os.environ["TAILRACE_JIT"] = "always"
        x, has_arrived = tr.ones([4, 4]), threading.Semaphore(0)
        function = tr.function(lambda x: tr.nn.softmax(x @ x))
        places = {"declare", "_run_python", "_captures_of", "fuse", "LLVM", "_refresh"}

        def linger(frame, event, _):
            is_in_llvm = frame.f_code.co_name == "__enter__" and "llvmlite" in frame.f_code.co_filename
            place = "LLVM" if is_in_llvm else frame.f_code.co_name
            if event == "return" and place in places:
                places.remove(place)
                has_arrived.release()
                time.sleep(0.1)

        threading.setprofile(linger)
        thread = threading.Thread(target=function, args=[x])
        thread.start()
        threading.setprofile(None)
        children = []
        for _ in range(6):
            has_arrived.acquire()
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not np.allclose(function(x), 0.25))
            children.append(child)
        print({os.waitpid(child, 0)[1] for child in children})
    """
    assert run_python(code) == "{0}\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_fork_waits_for_an_import_that_gets_a_logger(tmp_path):
    (tmp_path / "client.py").write_text(
        "import __main__, logging, time; __main__.has_begun.set(); time.sleep(0.2); logging.getLogger('a')"
    )
    code = f"""
        import os, sys, threading, tailrace, logging
        from tailrace.core.paths import file_policy
        from tailrace.core.process import extras
        sys.path.append({str(tmp_path)!r})
        has_begun = threading.Event()
        threading.Thread(target=extras.import_module, args=["client"]).start()
        has_begun.wait()
        if not (child := os.fork()):
            os._exit(sys.modules["client"].__spec__._initializing)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code) == "0\n"


def test_an_interrupted_restore_assigns_every_value_or_none(tmp_path):
    counters = Counters()
    checkpoint = tr.train.Checkpoint(plain=counters.plain, rows=counters.rows, table=counters.table)
    counters.everything()
    checkpoint.read(prefix := checkpoint.write(tmp_path / "early"))
    counters.everything()
    for moment in interrupted(lambda: checkpoint.read(prefix), step=23):
        assert len(counters.of_everything()) == 1, f"torn at moment {moment}"
        counters.everything()


def test_a_family_whose_import_was_cut_short_is_declared_again():
    code = """
        import sys, tailrace as tr
        from tailrace.core import registry
        from tailrace.core.paths import file_policy
        variable, rows = tr.Variable([0.0, 0.0]), tr.IndexedSlices([1.0], [1])

        def interrupt(frame, event, result):
            if frame.f_code.co_name == "declare" and getattr(result, "name", "") == "ResourceScatterAdd":
                registry.find(result.name)
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            import tailrace.ops.array.scattering
        except KeyboardInterrupt:
            print(variable.scatter_add(rows).numpy(), variable.scatter_sub(rows).numpy())
    """
    assert run_python(code) == "[0. 1.] [0. 0.]\n"


def test_a_family_cannot_declare_an_op_twice(tmp_path, monkeypatch):
    declaration = "declare('Twice', 'x: int32 -> y: int32', {}, kernel=lambda: abs)\n"
    source = "from tailrace.core.registry import declare\n" + declaration * 2
    (tmp_path / "careless_family.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_declared", {})
    monkeypatch.setattr(registry, "_homes", {"Twice": "careless_family"})
    with pytest.raises(tr.errors.AlreadyExistsError):
        registry.find("Twice")


@pytest.mark.skipif(os.name != "posix", reason="it calls the C library")
def test_a_handler_that_c_code_has_set_stays():
    code = """
        import ctypes, signal
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGINT, libc.getpid)
        import tailrace as tr
        tr.constant(1.0) + 1
        signal.raise_signal(signal.SIGINT)
    """
    run_python(code)


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("tailrace.compiler.lowering.gathering", "tr.function(lambda x: x * x)(tr.ones(2))"),
        ("asyncio.queues", "tr.io.gfile.exists('memory://a')"),
    ],
)
def test_a_first_use_works_after_ctrl_c_in_its_imports(module, call):
    code = f"""
        import os, signal, sys, tailrace as tr
        os.environ["TAILRACE_JIT"] = "always"
        signal.signal(signal.SIGINT, signal.default_int_handler)
        once = [{module!r}]

        def interrupt(event, details):
            if event == "import" and details[0] in once:
                once.clear()
                signal.raise_signal(signal.SIGINT)

        sys.addaudithook(interrupt)
        try:
            {call}
        except KeyboardInterrupt:
            {call}
            print("done")
    """
    assert run_python(code) == "done\n"


def test_a_fed_path_is_forgotten_after_an_interrupted_call():
    fed = [np.array(b"path", object)]
    for _ in interrupted(lambda: file_policy.with_fed_strings(id, fed, [0])):
        assert b"path" not in file_policy.fed_strings.get()


def test_ctrl_c_while_waiting_for_a_condition_is_raised_as_itself():
    def wait():
        with condition:
            condition.wait(0)

    condition = locks.Condition()
    for _ in interrupted(wait):
        assert on_another_thread(free_locks)


def test_the_source_keeps_no_lock_that_a_child_would_not_free():
    kept_lock = re.compile(r"^(_?\w+ =| +self\.\w+).*threading\.(R?Lock|Condition)\(", re.MULTILINE)
    assert not [x.name for x in Path(tr.__file__).parent.rglob("*.py") if kept_lock.search(x.read_text())]
