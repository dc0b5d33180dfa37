"""What the C library promises beyond TensorFlow. Each check is a function of checks/safety.c."""

import pytest

from tests.support.c_programs import FOLDER, STRICT, compile_c, run_c

PASSED = "passed\n"


@pytest.fixture(scope="module")
def program(installation, tmp_path_factory):
    output = tmp_path_factory.mktemp("safety") / "safety"
    return compile_c(FOLDER / "checks/safety.c", output, *STRICT, *installation.cflags, *installation.libs)


def test_null_released_and_mistaken_handles_are_errors(program, tmp_path):
    """EAGER-3, EAGER-4, EAGER-9, CORE-2, CORE-4."""
    assert run_c(program, tmp_path, "bad_handles") == PASSED


def test_a_write_in_place_changes_nothing_else(program, tmp_path):
    """ABI-2, RUN-4."""
    assert run_c(program, tmp_path, "writes_in_place") == PASSED


def test_deallocators_run_once_and_when_the_last_user_goes(program, tmp_path):
    """ABI-3, EAGER-30, DLP-1 to DLP-4."""
    assert run_c(program, tmp_path, "deallocators") == PASSED


def test_many_threads_start_build_and_run_at_once(program, tmp_path):
    """RUN-5."""
    assert run_c(program, tmp_path, "threads") == PASSED


def test_a_timeout_stops_an_endless_loop(program, tmp_path):
    assert run_c(program, tmp_path, "deadline") == PASSED


def test_the_config_sets_the_number_of_threads_also_after_a_fork(program, tmp_path):
    assert run_c(program, tmp_path, "thread_options", TAILRACE_THREADS="1") == PASSED


def test_a_loaded_model_writes_only_the_checkpoint_that_it_is_told_to(program, tmp_path):
    assert run_c(program, tmp_path, "sandbox") == PASSED
    assert not list(tmp_path.glob("fixed*")) and not (tmp_path / "plain").exists()


def test_the_environment_can_widen_the_sandbox(program, tmp_path):
    assert run_c(program, tmp_path, "sandbox", TAILRACE_ALLOW_WRITE=str(tmp_path / "plain")) == PASSED
    assert (tmp_path / "plain").read_text() == "x"


def test_an_op_runs_on_a_server_of_this_process(program, tmp_path):
    """NET-1 to NET-4, NET-8, NET-15, DLP-2."""
    pytest.importorskip("grpc")
    assert run_c(program, tmp_path, "cluster") == PASSED


def test_a_graph_optimizer_loads_and_other_plugins_say_why_not(program, installation, tmp_path):
    """REG-8, REG-9, REG-10, REG-11."""
    (tmp_path / "cpp.so").write_bytes(b"\x7fELF\0SE_InitPlugin\0TF_InitGraph\0")
    shared = ["-shared", "-fPIC", *STRICT, *installation.cflags]
    compile_c(FOLDER / "checks/optimizer.c", tmp_path / "optimizer.so", *shared)
    assert run_c(program, tmp_path, "plugins") == PASSED
