"""Which precision each interface compiles with. `tests/compiler` checks what a precision computes."""

import pickle

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tailrace.cli.bench_precision import _error
from tailrace.runtime.jit import compilation_unit
from tests.cli.test_commands import cli  # noqa: F401

# ruff: noqa: F811

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)


@pytest.fixture
def used(monkeypatch):
    """Gives the precisions of the programs that were loaded since it was last asked."""
    monkeypatch.setenv("TAILRACE_JIT", "always")
    seen, load = [], compilation_unit.CompilationUnit._loaded

    def noting(unit, *arguments):
        seen.append(unit._options.precision)
        return load(unit, *arguments)

    def take():
        found = set(seen)
        seen.clear()
        return found

    monkeypatch.setattr(compilation_unit.CompilationUnit, "_loaded", noting)
    return take


def save(path, precision):
    model = tr.Module()
    model.w = tr.Variable(np.ones((4, 3), np.float32))
    model.f = tr.function(
        lambda x: tr.tanh(x @ model.w), [tr.TensorSpec([2, 4], name="x")], precision=precision
    )
    tr.saved_model.save(model, path, signatures=model.f)
    return path


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Its function was fast, which the files must not tell."""
    return save(tmp_path_factory.mktemp("saved"), "fast")


def gradient(function):
    with tr.GradientTape() as tape:
        tape.watch(x := tr.constant(X))
        y = function(x)
    return tape.gradient(y, x)


def by_names(model):
    signature = model.default_signature
    return model.run(signature.outputs["output_0"].name, {signature.inputs["x"].name: X})


CALLS = {
    "signature": lambda model: model(x=X),
    "function": lambda model: model.f(X),
    "run": by_names,
    "pickled": lambda model: pickle.loads(pickle.dumps(model)).f(X),
    "under_a_tape": lambda model: gradient(model.f),
    "signature_under_a_tape": lambda model: gradient(lambda x: model(x=x)["output_0"]),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_models_precision_is_its_own(name, saved, used):
    fast, plain = tr.load(saved, precision="fast"), tr.load(saved)
    CALLS[name](fast)
    assert used() == {"fast"}
    CALLS[name](plain)
    assert used() == {"float32"}


def test_an_argument_overrides_the_variable(saved, used, monkeypatch):
    monkeypatch.setenv("TAILRACE_PRECISION", "fast")
    for given, wanted in ((None, "fast"), ("float32", "float32")):
        tr.saved_model.load(saved, precision=given)(x=X)
        tr.function(tr.exp, precision=given)(X)
        assert used() == {wanted}


def test_the_outermost_function_decides(used):
    inner = tr.function(tr.exp, precision="fast")
    inner(X)
    assert used() == {"fast"}
    tr.function(lambda x: inner(x) + 1)(X)
    assert used() == {"float32"}


def test_a_precision_that_does_not_exist_is_refused(saved, monkeypatch):
    with pytest.raises(ValueError, match="no precision 'half'"):
        tr.load(saved, precision="half")
    with pytest.raises(ValueError, match="no precision ''"):
        tr.function(precision="")
    monkeypatch.setenv("TAILRACE_PRECISION", "quick")
    with pytest.raises(errors.InvalidArgumentError, match="TAILRACE_PRECISION is 'quick'"):
        tr.load(saved)


def test_the_commands_take_a_precision(cli, saved, used, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "auto")
    cli("run", saved, "--input", f"x={X.tolist()}", "--precision", "fast")
    assert used() == {"fast"}
    assert cli("compile", saved, "--precision", "fast", "--json")["precision"] == "fast"
    assert used() == {"fast"}
    report = cli("bench", saved, "--precision", "fast", "--seconds", "0.01", "--json")["against_float32"]
    assert used() == {"fast", "float32"}
    assert "in float32" in report["why_no_gain"] and report["outputs"]["output_0"]["relative_error"] == 0


def test_bench_gives_an_error_only_where_it_means_something():
    def error(*arrays):
        return _error(*([np.array(x)] for x in arrays))

    usual = [3.0, 4.0, np.nan]
    assert error([3.0, 4.5, np.nan], usual, usual)["relative_error"] == pytest.approx(0.1)
    assert error([1, 2], [1, 3], [1, 3])["share_changed"] == 0.5
    assert "NaN" in error([3.0, 4.0, 5.0], usual, usual)["why_unknown"]
    assert "shape" in error([3.0], usual, usual)["why_unknown"]
    assert "call to call" in error([1.0], [2.0], [3.0])["why_unknown"]
