"""What the C library promises beyond TensorFlow. Each check is a function of checks/safety.c."""

import pytest

from tailrace.capi import table
from tests.support.c_programs import FOLDER, STRICT, compile_c, run_c

PASSED = "passed\n"


@pytest.fixture(scope="module")
def program(installation, tmp_path_factory):
    output = tmp_path_factory.mktemp("safety") / "safety"
    flags = *STRICT, *installation.cflags, *installation.libs, "-lm"
    return compile_c(FOLDER / "checks/safety.c", output, *flags)


def test_null_released_and_mistaken_handles_are_errors(program, tmp_path):
    """EAGER-3, EAGER-4, EAGER-9, CORE-2, CORE-4."""
    assert run_c(program, tmp_path, "bad_handles") == PASSED


def test_work_that_outlasts_its_graph_or_a_failure(program, tmp_path):
    assert run_c(program, tmp_path, "unfinished_work") == PASSED


LIVE = {
    "TF_Graph*": "graph",
    "TF_Operation*": "x.oper",
    "TF_Output": "x",
    "TF_OperationDescription*": 'TF_NewOperation(graph, "NoOp", "n")',
    "TF_Session*": "new_session(graph)",
    "TF_SessionOptions*": "TF_NewSessionOptions()",
    "TF_ImportGraphDefOptions*": "TF_NewImportGraphDefOptions()",
    "TF_Buffer*": "TF_NewBuffer()",
    "TF_Tensor*": "square()",
    "TFE_Context*": "new_context(0)",
    "TFE_ContextOptions*": "TFE_NewContextOptions()",
    "TFE_Op*": 'new_op(new_context(0), "Neg", NULL, NULL)',
    "TFE_TensorHandle*": "handle_of(square())",
}


def arguments(function, live, number):
    for x in function.parameters:
        kind = x.type.removeprefix("const ")
        if kind == table.STATUS or (live and (kind in LIVE or x.type == "const char*")):
            yield "status" if kind == table.STATUS else LIVE.get(kind, '"T"')
        else:
            yield "NULL" if "(" in kind else str(number) if kind in ("int", "int64_t") else f"({kind}){{0}}"


def test_every_call_survives_null_pointers_and_negative_counts(installation, tmp_path):
    """With null handles and with good ones. None may crash, or fail in a way that nobody foresaw."""
    setup = 'graph = TF_NewGraph(), x = placeholder(graph, "x", TF_FLOAT);'
    shown = 'printf("line %d: %s\\n", __LINE__, TF_Message(status));'
    calls = [
        f"{setup} {x.name}({', '.join(arguments(x, live, number))}); {shown}"
        for x in table.functions().values()
        for live, number in [(False, 0), (True, 0), (True, 1), (True, -1)]
        if x.is_python
    ]
    includes = ["<unistd.h>", '"helpers.h"', *(f'"{header.path}"' for header in table.headers())]
    opening = "int main(void) { TF_Graph* graph; TF_Output x; status = TF_NewStatus(); dup2(1, 2);"
    (source := tmp_path / "calls.c").write_text(
        "\n".join([*(f"#include {name}" for name in includes), opening, *calls, 'puts("passed"); }'])
    )
    output = run_c(compile_c(source, tmp_path / "calls", *installation.cflags, *installation.libs), tmp_path)
    assert output.endswith(PASSED)
    assert [line for line in output.splitlines() if "tailrace raised" in line or "Traceback" in line] == []


def test_repeated_runs_follow_their_inputs_and_variables(program, tmp_path):
    assert run_c(program, tmp_path, "repeated_runs") == PASSED


def test_an_eager_op_behaves_alike_however_often_it_has_run(program, tmp_path):
    assert run_c(program, tmp_path, "repeated_ops") == PASSED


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


def test_one_thread_asked_for_is_one_thread(program, tmp_path):
    assert run_c(program, tmp_path, "one_thread") == PASSED


def test_the_hosts_rounding_mode_changes_no_result_and_is_kept(program, tmp_path):
    assert run_c(program, tmp_path, "rounding_mode") == PASSED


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


def test_retries_wait_for_a_late_worker(program, tmp_path):
    """NET-12."""
    pytest.importorskip("grpc")
    assert run_c(program, tmp_path, "late_worker") == PASSED


def test_a_graph_optimizer_loads_and_other_plugins_say_why_not(program, installation, tmp_path):
    """REG-8, REG-9, REG-10, REG-11."""
    (tmp_path / "cpp.so").write_bytes(b"\x7fELF\0SE_InitPlugin\0TF_InitGraph\0")
    shared = ["-shared", "-fPIC", *STRICT, *installation.cflags]
    compile_c(FOLDER / "checks/optimizer.c", tmp_path / "optimizer.so", *shared)
    assert run_c(program, tmp_path, "plugins") == PASSED
