"""Kernels: which is chosen, how long it lives, and what a careless one cannot do."""

import gc

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors, plugins
from tailrace.compiler import pipeline
from tailrace.runtime import interpreter

v1, expr = tr.compat.v1, plugins.expr


def unary(name, kernel=None, attrs=(), expr=None, **options):
    function = plugins.register_op(name, "x: T", "y: T", ["T: type", *attrs], **options)
    if kernel:
        plugins.register_kernel(name, expr=expr)(kernel)
    return function


@pytest.fixture(params=["eager", "never", "always"])
def stage(request, monkeypatch):
    if request.param == "eager":
        return lambda f: f
    monkeypatch.setenv("TAILRACE_JIT", request.param)
    return tr.function


def test_the_kernel_is_chosen_by_type_priority_and_label(stage):
    """REG-5"""
    which = unary("Which")

    def add(number, device_type="CPU", **options):
        plugins.register_kernel("Which", device_type, **options)(lambda x: np.full_like(x, number))

    add(1, constraints={"T": [tr.float32, tr.int32]})
    add(2, constraints={"T": tr.int32}, priority=1)
    add(3, label="other")
    add(4, "GPU", priority=9)
    run = stage(lambda x, **label: which(x, **label))
    real, whole = tr.constant(0.0), tr.constant(0)
    assert [int(run(real)), int(run(whole)), int(run(real, _kernel="other"))] == [1, 2, 3]
    for x, label in [(tr.constant(True), ""), (real, "absent")]:
        with pytest.raises(errors.NotFoundError, match="no kernel"):
            run(x, _kernel=label)
    add(5, priority=2)  # After the others have run.
    assert [int(run(real)), int(run(tr.constant(True)))] == [5, 1]
    listed = [(kernel.device_type, kernel.priority, kernel.label) for kernel in plugins.kernels("Which")]
    assert listed == [("GPU", 9, ""), ("CPU", 2, ""), ("CPU", 1, ""), ("CPU", 0, ""), ("CPU", 0, "other")]
    assert {"Which", "MatMul"} <= {kernel.op for kernel in plugins.kernels()}


def test_a_device_can_be_asked_for_a_kernel():
    """REG-5"""
    unary("Placed")
    plugins.register_kernel("Placed", "FAKE", constraints={"T": tr.int32})(lambda x: x)
    tr.eager.AttrBuilder("Placed").set_type("T", tr.int32).check_can_run_on("FAKE")
    for device_type, dtype in [("CPU", tr.int32), ("FAKE", tr.bool)]:
        with pytest.raises(errors.NotFoundError):
            tr.eager.AttrBuilder("Placed").set_type("T", dtype).check_can_run_on(device_type)


def test_a_label_survives_a_file():
    """REG-5"""
    labelled = unary("Labelled", lambda x: x)
    plugins.register_kernel("Labelled", label="minus")(np.negative)
    with tr.Graph().as_default() as graph:
        labelled(1.0, _kernel="minus", name="y")
    with tr.Graph().as_default(), v1.Session() as session:
        tr.import_graph_def(graph.as_graph_def(), name="")
        assert session.run("y:0") == -1


def test_kernels_that_could_not_be_used_are_refused():
    """REG-5"""
    unary("Taken", lambda x: x)
    for error, name, options, kernel in [
        (errors.UnimplementedError, "Relu", {"priority": 1}, lambda x: x),
        (errors.NotFoundError, "Undeclared", {}, lambda x: x),
        (errors.AlreadyExistsError, "Taken", {"constraints": {"T": tr.int32}}, lambda x: x),
        (errors.InvalidArgumentError, "Taken", {"constraints": {"U": tr.int32}}, lambda x: x),
        (errors.InvalidArgumentError, "Taken", {"device_type": "cpu"}, lambda x: x),
        (errors.InvalidArgumentError, "Taken", {"priority": 1}, lambda x, alpha: x),
        (errors.InvalidArgumentError, "Taken", {"priority": 1}, plugins.Kernel),
    ]:
        with pytest.raises(error):
            plugins.register_kernel(name, **options)(kernel)


def test_create_compute_and_delete():
    """REG-6"""
    events = []
    counter = plugins.register_op("Counter", [], "n: int64", "step: int = 1", is_stateful=True)

    @plugins.register_kernel("Counter")
    class Counter(plugins.Kernel):
        def __init__(self, node):
            self.step, self.total = node.get_attr("step"), 0
            events.append(("create", node.name, node.op))

        def compute(self, context):
            self.total += self.step
            context.set_output(0, self.total)

        def delete(self):
            events.append(("delete", self.total))

    with tr.Graph().as_default():
        n = counter(step=2, name="mine")
        with v1.Session() as first, v1.Session() as second:
            assert [first.run(n) for _ in range(4)] + [first.run(n + 0), second.run(n)] == [2, 4, 6, 8, 10, 2]
    gc.collect()
    assert sorted(events) == [("create", "mine", "Counter")] * 2 + [("delete", 2), ("delete", 10)]
    traced = tr.function(lambda: [counter(), counter(step=3)][0])
    assert [int(traced()) for _ in range(3)] + [int(counter()), int(counter())] == [1, 2, 3, 1, 2]
    del traced
    gc.collect()
    gc.collect()
    assert sorted(events[-2:]) == [("delete", 3), ("delete", 9)]


def test_the_compute_context(stage):
    """REG-7"""
    steps = []
    mixed = plugins.register_op(
        "Mixed", ["xs: N * float"], ["total: T", "tag: string"], ["N: int", "T: type"]
    )

    @plugins.register_kernel("Mixed")
    class Mixed(plugins.Kernel):
        def compute(self, context):
            steps.append(context.step_id)
            assert (context.num_inputs, context.num_outputs) == (2, 2)
            assert context.expected_output_dtype(0) is tr.float64
            context.allocate_output(0, [2])[:] = context.input(0) + context.input(1)
            context.set_output(1, "é")
            for index in (-1, 2):
                for use in (context.input, context.expected_output_dtype):
                    with pytest.raises(errors.OutOfRangeError):
                        use(index)
                for use in (context.set_output, context.allocate_output):
                    with pytest.raises(errors.OutOfRangeError):
                        use(index, [1])

    def twice(x):
        return mixed([x, x], T=tr.float64), mixed([x, -x], T=tr.float64)

    run = stage(twice)
    for _ in range(3):
        (total, tag), _ = run(tr.constant([1.0, 2.0]))
        assert (total.numpy().tolist(), total.dtype, tag.numpy()) == ([2, 4], tr.float64, "é".encode())
    assert len(set(steps)) == (6 if run is twice else 3) and (run is twice or steps[0] == steps[1])


@pytest.mark.parametrize("method", ["__init__", "compute"])
@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (errors.DataLossError, errors.DataLossError),
        (ValueError, errors.InvalidArgumentError),
        (KeyError, errors.UnknownError),
    ],
)
def test_failures_reach_the_caller(stage, method, raised, seen):
    """REG-8"""

    def fail(self, _):
        raise raised("my own words")

    failing = unary("Failing", type("Failing", (plugins.Kernel,), {"compute": lambda *_: None, method: fail}))
    with pytest.raises(seen, match=r"(?s)op Failing.*my own words"):
        stage(failing)(tr.constant(1.0))


CARELESS = {
    "dtype": lambda x: x.astype(np.float64),
    "byte_order": lambda x: x.astype(">f4"),
    "shape": lambda x: x[:1],
    "count": lambda x: (x, x),
    "nothing": lambda x: None,
    "text": lambda x: "abc",
    "unset": type("Unset", (plugins.Kernel,), {"compute": lambda *_: None}),
}


@pytest.mark.parametrize("fault", CARELESS)
def test_wrong_outputs_are_refused(stage, fault):
    careless = unary("Careless", CARELESS[fault], shape=lambda x: x)
    with pytest.raises(errors.InvalidArgumentError, match="op Careless"):
        stage(lambda x: tr.exp(careless(x + 1) * 2) + x)(tr.ones([64]))


def test_the_count_of_outputs_is_checked(stage):
    pair = plugins.register_op("Pair", "x: float", ["a: float", "rest: N * float"], "N: int")
    plugins.register_kernel("Pair")(lambda x, N: x if N == 1 else (x, [x, x]))
    assert len(stage(lambda x: pair(x, N=2).rest)(tr.ones([2]))) == 2
    for count in (1, 3):
        with pytest.raises(errors.InvalidArgumentError, match="tuple or list"):
            stage(lambda x, n: pair(x, N=n).rest)(tr.ones([2]), count)


def test_writes_and_kept_buffers_harm_no_tensor(stage):
    kept = np.zeros(3, np.float32)

    def kernel(x):
        x *= 2
        kept[:] = x
        return kept

    def shape(x):
        if x.value is not None:
            x.value.fill(9)
        return x

    scribble, v = unary("Scribble", kernel, shape=shape), tr.Variable([1.0, 2.0, 3.0])
    run, x = stage(lambda x: (scribble(x), scribble(v))), tr.constant([4.0, 5.0, 6.0])
    results = [run(x) for _ in range(3)]
    kept[:] = -1
    assert np.array(results).tolist() == [[[8, 10, 12], [2, 4, 6]]] * 3
    assert (x.numpy().tolist(), v.numpy().tolist()) == ([4, 5, 6], [1, 2, 3])


def test_attributes_strings_and_resources(stage):
    new = plugins.register_op("NewWords", [], "words: resource", ["name: string", "table: tensor"])
    find = plugins.register_op("FindWords", ["words: resource", "keys: string"], "ids: int64")
    plugins.register_kernel("NewWords")(lambda name, table: [name.encode(), *table])
    plugins.register_kernel("FindWords")(lambda words, keys: [words.item().index(key) for key in keys])
    run = stage(lambda keys: find(new(name_="a", table=np.array([b"b", b"c"], object)), keys))
    assert [run(tr.constant(["c", "a"])).numpy().tolist() for _ in range(2)] == [[2, 0]] * 2


def test_an_op_runs_between_compiled_regions_and_in_loops(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    calls = []
    ordered = unary("Ordered", lambda x: calls.append(1) or np.sort(x)[::-1], shape=lambda x: x)

    def f(x):
        y = tr.tanh(ordered(tr.exp(x * 2 + 1)) * 3 - 1) + ordered(tr.range(4.0))
        y = tr.reshape(y, ordered(tr.shape(x)))
        return tr.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, ordered(-y)), (0, y))[1]

    x, traced = tr.constant([0.1, -2.0, -1.0, -3.0]), tr.function(f)
    np.testing.assert_allclose([traced(x), traced(x)], [f(x)] * 2, rtol=1e-6)
    assert len(calls) == 3 * 5


@pytest.fixture
def compiled(monkeypatch):
    """Counts compilations, and lets nothing be interpreted."""
    count, compile_function = [], pipeline.compile_function
    monkeypatch.setenv("TAILRACE_JIT", "always")
    monkeypatch.setattr(pipeline, "compile_function", lambda *a: count.append(1) or compile_function(*a))
    monkeypatch.setattr(interpreter.Interpreter, "__call__", None)
    return count


def test_an_expr_fuses_and_is_part_of_the_caches_key(compiled):
    x = tr.constant([-1.0, 2.0])
    leak = unary("Leak", attrs=["slope: float = 0.5"])
    factor = [1]

    def formula(x, slope):
        return expr.select(x > 0, x, x * slope * factor[0])

    plugins.register_kernel("Leak", expr=formula)(lambda x, slope: np.where(x > 0, x, x * slope))
    for factor[0], expected, count in [(1, [0, 5], 1), (1, [0, 5], 1), (4, [-3, 5], 2)]:
        assert tr.function(lambda x: leak(x * 2) + 1)(x).numpy().tolist() == expected
        assert len(compiled) == count
    with pytest.raises(errors.FailedPreconditionError, match="compiled"):
        plugins.register_kernel("Leak", priority=1)(lambda x: x)


def test_a_kernel_without_an_expr_is_not_bypassed(stage):
    shift = unary("Shift", lambda x: x + 1, expr=lambda x: x + 1)
    plugins.register_kernel("Shift", label="more")(lambda x: x + 2)
    x = tr.zeros([5000])
    assert set(stage(lambda x: shift(shift(x * 2), _kernel="more") * 2)(x).numpy()) == {6}


@pytest.mark.parametrize(
    "options",
    [
        {"expr": lambda x: x, "shape": lambda x: [1000]},
        {"expr": lambda x: x > 0},
        {"expr": lambda x: 1.0},
        {"expr": lambda x: x & x},
        {"expr": lambda x: expr.select(x, x, 0)},
        {"expr": lambda x: x if x > 0 else -x},
    ],
)
def test_a_wrong_expr_never_becomes_code(monkeypatch, options):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    wrong = unary("Wrong", lambda x: x, **options)
    with pytest.raises(errors.InvalidArgumentError, match="op Wrong"):
        tr.function(lambda x: wrong(x) + 1, input_signature=[tr.TensorSpec([None])])(tr.ones([4]))
