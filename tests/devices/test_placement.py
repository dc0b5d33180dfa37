"""Devices, their names and their configuration."""

import json
import threading

import pytest

import tailrace as tr
from tailrace.core import errors
from tailrace.runtime.devices.device import CpuDevice
from tests.autodiff.programs import raised
from tests.devices.programs import RECORDING, SCRIPTS
from tests.devices.support import CPU, MATRIX, SQUARED, run_python
from tests.support.recordings import assert_same_typed, read_recording, typed


@pytest.mark.parametrize("name", SCRIPTS)
def test_as_tensorflow_does(name, context):
    """EAGER-2, EAGER-9, EAGER-10, EAGER-27, EAGER-28, EAGER-31, ASYNC-1, DLP-2 and DLP-4."""
    context.soft_placement = True
    with context.as_default():
        assert_same_typed(typed(SCRIPTS[name](tr)), read_recording(RECORDING)[name])


def test_configuration():
    """EAGER-1. Also, the pool has as many threads as were asked for, and then that is fixed."""
    lines = run_python("""
        import json, os, threading
        import tailrace as tr
        from tests.autodiff.programs import raised
        from tests.devices.programs import configure
        from tests.support.recordings import typed

        print(json.dumps(typed(configure(tr))))
        os.environ["TAILRACE_JIT"], os.environ["TAILRACE_THREADS"] = "always", "1"
        tr.function(lambda x: x @ x)(tr.ones([256, 256]))
        print(threading.active_count())
        late = raised(lambda: tr.config.threading.set_intra_op_parallelism_threads(2))
        print(isinstance(late, RuntimeError))
    """).stdout.splitlines()
    assert_same_typed(json.loads(lines[0]), read_recording(RECORDING)["configure"])
    assert lines[1:] == ["3", "True"]


def test_a_context_lists_its_devices(context):
    """EAGER-1"""
    devices, other = context.devices, tr.eager.Context()
    assert [(device.name, device.device_type) for device in devices] == [
        (f"{CPU}{k}", "CPU") for k in range(3)
    ]
    assert all(device.memory_bytes > 0 for device in devices)
    assert len({device.incarnation for device in devices + other.devices}) == 4
    with pytest.raises(errors.InvalidArgumentError):
        tr.eager.Context(0)


def test_contexts_share_no_resources(context):
    """EAGER-27"""

    def handle():
        return tr.raw_ops.VarHandleOp(dtype=tr.float32, shape=[], shared_name="per_context")

    with context.as_default():
        tr.raw_ops.AssignVariableOp(resource=handle(), value=1.0)
        assert tr.raw_ops.VarIsInitializedOp(resource=handle())
    assert not tr.raw_ops.VarIsInitializedOp(resource=handle())
    context.close()
    with pytest.raises(errors.FailedPreconditionError, match="closed"), context.as_default():
        handle()


def test_a_thread_overrides_the_policy():
    """EAGER-10"""
    context = tr.eager.Context(2, device_policy="explicit")
    x, seen = tr.eager.TensorHandle(1.0).copy_to("CPU:1", context), []

    def negate():
        return tr.eager.Op("Neg", context).add_input(x).execute()[0].numpy()

    def elsewhere():
        seen.append(raised(negate))

    with tr.eager.device_policy("warn"), pytest.warns(RuntimeWarning, match="CPU:1"):
        assert negate() == -1
    with tr.eager.device_policy("silent"):
        (thread := threading.Thread(target=elsewhere)).start()
        thread.join()
        assert negate() == -1
    assert isinstance(seen[0], errors.InvalidArgumentError)


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("index", [0, 1])
def test_smoke(index, is_async, mode, monkeypatch):
    """EAGER-31"""
    monkeypatch.setenv("TAILRACE_JIT", mode)
    with tr.eager.Context(2, is_async=is_async).as_default(), tr.device(f"CPU:{index}"):
        x = tr.constant(MATRIX)
        stepwise = tr.eager.Op("MatMul").add_input(x).add_input(x).execute()
        for y in (x @ x, tr.function(tr.matmul)(x, x), *stepwise):
            assert (y.numpy().tolist(), y.device) == (SQUARED, f"{CPU}{index}")


def test_blocks_and_tapes_may_end_in_any_order(context):
    with context.as_default():
        v, block = tr.Variable(3.0), tr.device("CPU:1")
        with tr.GradientTape() as tape:
            with block, block:
                gradient = tape.gradient(v * v, v)
            assert (v * v).device == f"{CPU}0"
    assert (gradient.numpy(), gradient.device) == (6, f"{CPU}1")


def test_execution_cannot_change_while_tracing():
    with pytest.raises(RuntimeError, match="outside"):
        tr.function(lambda: tr.config.experimental.set_synchronous_execution(False))()


def test_a_tensor_moves_by_its_devices_copies(context, monkeypatch):
    calls = []

    def logged(name):
        original = getattr(CpuDevice, name)
        monkeypatch.setattr(
            CpuDevice, name, lambda self, *rest: calls.append((name, self.name[-1])) or original(self, *rest)
        )

    x = tr.eager.TensorHandle(1.0).copy_to("CPU:1", context)
    for name in ("copy_in", "copy_out", "execute"):
        logged(name)
    tr.eager.Op("Neg", context).add_input(x).execute()
    assert calls == [("copy_out", "1"), ("copy_in", "0"), ("execute", "0")]
