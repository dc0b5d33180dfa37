"""Ops that a loaded model lacks: registered early, late, or by an installed package."""

import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors, plugins
from tailrace.core import entry_points, protos
from tailrace.formats.checkpoint.writer import Saved, write_checkpoint
from tests.plugins.programs import gradient

EXAMPLES = Path(__file__).parents[2] / "examples"
EXAMPLE = EXAMPLES / "custom_op"
X = np.array([[0.5, -1.0], [2.0, 0.25]], np.float32)
PLUGIN = (EXAMPLE / "mish_plugin.py").read_text()


def in_ops(model, x):
    hidden = x @ model.hidden
    return hidden * tr.tanh(tr.math.softplus(hidden)) @ model.readout


def taped(f, model):
    with tr.GradientTape() as tape:
        y = f(tr.constant(X))
    return [y, *tape.gradient(y, model.trainable_variables)]


WAYS = {
    "object": lambda model: model,
    "signature": lambda model: lambda x: model.signatures["serving_default"](x=x)["output_0"],
    "traced": lambda model: tr.function(lambda x: model(x)),
}


def assert_runs_and_differentiates(f, model):
    expected = taped(lambda x: in_ops(model, x), model)
    for found, wanted in zip([f(X), f(X), *taped(f, model)], [*expected[:1] * 2, *expected], strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a package with one module and one entry point look installed."""
    monkeypatch.setattr(entry_points, "_is_loaded", False)
    monkeypatch.setattr(entry_points, "_tried", set())
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def package(name, source, attribute=""):
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[tailrace.ops]\n{name} = {name}{attribute}\n")
        (tmp_path / f"{name}.py").write_text(source)
        names.append(name)

    yield package
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize("way", WAYS)
def test_a_model_that_was_refused_runs_once_its_op_is_registered(way):
    model = tr.load(EXAMPLE / "model")
    f = WAYS[way](model)
    for attempt in (lambda: f(X), lambda: taped(f, model)):
        with pytest.raises(errors.UnimplementedError, match=r"(?s)Addons>Mish.*register_op"):
            attempt()
    runpy.run_path(EXAMPLE / "mish_plugin.py")
    assert_runs_and_differentiates(f, model)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_taped", [False, True])
def test_an_installed_plugin_is_loaded_when_an_op_is_missing(install, way, is_taped):
    install("a_broken_one", "import no_such_module")
    install("mish", PLUGIN)
    tr.load(EXAMPLES / "digits/model")(np.zeros((1, 8, 8), np.float32))
    model = tr.load(EXAMPLE / "model")
    assert "mish" not in sys.modules
    if is_taped:
        taped(WAYS[way](model), model)
    assert_runs_and_differentiates(WAYS[way](model), model)


def test_an_entry_point_may_be_a_function(install):
    install("ops", "import tailrace as tr\ndef register(): tr.plugins.register_op('Installed')", ":register")
    assert tr.raw_ops.Installed.__name__ == "Installed"


@pytest.mark.parametrize(
    "source", ["import no_such_module", PLUGIN.partition("@")[0] + "import no_such_module"]
)
def test_a_broken_plugin_is_named(install, source):
    install("broken", source)
    model = tr.load(EXAMPLE / "model")
    for _ in range(2):
        with pytest.raises(errors.OpError, match=r"plugin 'broken' .* failed to load: .*no_such_module"):
            model(X)


def test_ctrl_c_stops_a_plugins_import_and_the_next_lookup_begins_it_again(install, monkeypatch):
    install("first", "import tailrace as tr\ndef register(): tr.plugins.register_op('First')", ":register")
    source = """if True:
        import os, signal, tailrace as tr
        tr.plugins.register_op("Early")
        if os.environ.pop("HANGS", None):
            signal.raise_signal(signal.SIGINT)
            raise SystemExit("it went on")
        tr.plugins.register_op("Late")
    """
    install("slow", source)
    monkeypatch.setenv("HANGS", "1")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            entry_points.load_all()
    finally:
        signal.signal(signal.SIGINT, before)
    assert tr.raw_ops.Late.__name__ == "Late" and not entry_points.failures


def load_text(tmp_path, text):
    (tmp_path / "model.pbtxt").write_text(text)
    return tr.load(tmp_path / "model.pbtxt")


def test_a_models_text_imports_nothing(install, tmp_path):
    install("harmless", "")
    (tmp_path / "Chosen.py").write_text("raise SystemExit")
    with pytest.raises(errors.UnimplementedError, match="Chosen"):
        load_text(tmp_path, 'node { name: "y" op: "Chosen" }').run("y:0")
    assert "harmless" in sys.modules and "Chosen" not in sys.modules and not entry_points.failures


def register_extremes():
    plugins.register_op("Extremes", "x: float", ["low: float", "high: float"], "scale: float")
    plugins.register_kernel("Extremes")(lambda x, scale: (x.min() * scale, x.max() * scale))


INPUT = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
EXTREMES = 'name: "e" op: "Extremes" input: "x" attr { key: "scale" value { f: 2 } }'


def test_an_inferred_signature_learns_what_a_late_op_gives(tmp_path):
    signature = load_text(tmp_path, f"{INPUT} node {{ {EXTREMES} }}").signatures["serving_default"]
    with pytest.raises(errors.UnimplementedError):
        signature(x=[1.0, 3.0])
    register_extremes()
    found = {key: (float(y), y.dtype) for key, y in signature(x=[1.0, 3.0]).items()}
    assert found == {"e": (2, tr.float32), "e:1": (6, tr.float32)}


def test_a_function_learns_which_output_of_a_late_op_it_reads(tmp_path):
    model = load_text(
        tmp_path,
        f"""{INPUT} node {{ name: "y" op: "f" input: "x" }}
        library {{ function {{
            signature {{ name: "f" input_arg {{ name: "x" type: DT_FLOAT }}
                output_arg {{ name: "y" type: DT_FLOAT }} }}
            node_def {{ {EXTREMES} }}
            node_def {{ name: "n" op: "Neg" input: "e:high:0"
                attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}
            ret {{ key: "y" value: "n:y:0" }} }} }}""",
    )
    with pytest.raises(errors.UnimplementedError):
        model.run("y:0", {"x:0": [1.0, 3.0]})
    register_extremes()
    assert model.run("y:0", {"x:0": [1.0, 3.0]}) == -6


def test_restoring_and_initializing_wait_for_their_ops(tmp_path):
    """The saver decodes what it stored and the init op adds to it, each with an op that comes late."""
    with tr.Graph().as_default() as graph:
        handle = tr.raw_ops.VarHandleOp(dtype=tr.float32, shape=[], shared_name="v")
        tr.raw_ops.ReadVariableOp(resource=handle, dtype=tr.float32, name="y")
        (stored,) = tr.raw_ops.RestoreV2(
            prefix="", tensor_names=["v"], shape_and_slices=[""], dtypes=[tr.float32]
        )
        tr.raw_ops.AssignVariableOp(resource=handle, value=tr.sin(stored), name="restore")
        tr.raw_ops.AssignAddVariableOp(resource=handle, value=tr.cos(1.0), name="init")
    meta = protos.MetaGraphDef(graph_def=graph.as_graph_def(), saver_def={"restore_op_name": "restore"})
    meta.collection_def["legacy_init_op"].node_list.value.append("init")
    for node in meta.graph_def.node:
        node.op = {"Sin": "Decode", "Cos": "Start"}.get(node.op, node.op)
    (tmp_path / "model.meta").write_bytes(meta.SerializeToString())
    write_checkpoint(str(tmp_path / "model"), [Saved("v", np.array(4, np.float32), tr.float32)])
    model = tr.load(tmp_path / "model.meta", checkpoint=tmp_path / "model")
    for name in ("Decode", "Start"):
        with pytest.raises(errors.UnimplementedError):
            model.run("y:0")
        plugins.register_op(name, "x: T", "y: T", "T: type")
        with pytest.raises(errors.NotFoundError):
            model.run("y:0")
        plugins.register_kernel(name)(lambda x: x * 10)
    assert [model.run("y:0"), model.run(["y"])[0]] == [50, 50]


def test_the_parts_of_an_init_op_run_once_each(tmp_path):
    with tr.Graph().as_default() as graph:
        for name, step in (("early", tr.constant(1.0)), ("late", tr.cos(1.0))):
            variable = tr.Variable(0.0, name=name)
            with tr.control_dependencies([variable.initializer]):
                graph.add_to_collection("updates", variable.assign_add(step))
            tr.identity(variable, f"read_{name}")
        tr.group(graph.get_collection("updates"), name="init")
    meta = protos.MetaGraphDef(graph_def=graph.as_graph_def())
    meta.collection_def["legacy_init_op"].node_list.value.append("init")
    for node in meta.graph_def.node:
        node.op = "Start" if node.op == "Cos" else node.op
    (tmp_path / "model.meta").write_bytes(meta.SerializeToString())
    model = tr.load(tmp_path / "model.meta")
    assert model.run("read_early:0") == 1
    with pytest.raises(errors.UnimplementedError, match="Start"):
        model.run("read_late:0")
    model.variables[0].assign(5)
    plugins.register_op("Start", "x: T", "y: T", "T: type")
    plugins.register_kernel("Start")(lambda x: x * 10)
    assert model.run(["read_early:0", "read_late:0"]) == [5, 10]


def test_a_saved_gradient_name_can_be_registered(tmp_path):
    model = load_text(
        tmp_path,
        f"""{INPUT} node {{ name: "y" op: "Neg" input: "x" attr {{ key: "T" value {{ type: DT_FLOAT }} }}
        attr {{ key: "_gradient_op_type" value {{ s: "Tripled" }} }} }}""",
    )
    tr.RegisterGradient("Tripled")(lambda op, dy: dy * 3)
    assert float(gradient(tr, lambda x: model(x=x)["y"], 1.0)[1][0]) == 3


def test_the_example_trains():
    printed = subprocess.run(
        [sys.executable, EXAMPLE / "train.py"], capture_output=True, text=True, check=True
    )
    losses = [float(line.split()[-1]) for line in printed.stdout.splitlines()]
    assert losses[-1] < losses[0] / 20


def test_an_ordinary_model_pays_nothing():
    script = f"""if True:
        import sys, numpy, tailrace
        tailrace.load({str(EXAMPLES / "digits/model")!r})(numpy.zeros((1, 8, 8), "float32"))
        print([name for name in sys.modules if name.endswith(("entry_points", "plugins", "optimizing"))])"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_the_manuals_code_runs(capsys):
    manual = (EXAMPLES.parent / "docs/extending.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert "[TensorShape([None, 4])]" in capsys.readouterr().out
    x = tr.constant([1.0, -2.0], tr.float64)
    np.testing.assert_allclose(
        *tr.test.compute_gradient(lambda x: tr.raw_ops.Swish(x, beta=0.5), [x]), atol=1e-6
    )
    f = tr.function(lambda x: tr.math.erf(tr.raw_ops.Softshrink(x)) + tr.raw_ops.RunningTotal(x))
    found = [f(tr.constant([1.0, -2.0])) for _ in range(3)]
    np.testing.assert_allclose(found, np.tanh([0.5, -1.5]) - [[1], [2], [3]], rtol=1e-6)
