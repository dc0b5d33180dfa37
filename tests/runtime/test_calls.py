"""Every way of calling a function reaches the same inline cache, and the cache never changes an answer."""

import gc
import itertools
import random
import weakref
from unittest import mock

import numpy as np
import pytest

import tailrace as tr
from tailrace.compiler import pipeline
from tailrace.compiler.backend import CompileOptions
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.executable import Executable
from tests.support.cases import noise
from tests.support.graphs import Runner

A, B = noise(2, 3, seed=1), noise(2, 3, seed=2)
SPECS = [tr.TensorSpec([None, 3])] * 2


def difference(b, a):
    """Its parameters are not in sorted order, and it does not commute."""
    return b - 2 * a


def loaded(folder):
    module = tr.Module()
    module.f = tr.function(difference, input_signature=SPECS)
    tr.saved_model.save(module, folder, signatures=module.f)
    return tr.load(folder)


def in_session(_):
    with tr.Graph().as_default() as graph:
        b, a = (tr.compat.v1.placeholder(tr.float32, [None, 3], name) for name in "ba")
        result = difference(b, a)
    session = tr.compat.v1.Session(graph=graph)
    return lambda **given: session.run(result, {{"a": a, "b": "b:0"}[key]: x for key, x in given.items()})


def by_tensor_names(folder):
    model = loaded(folder)
    signature = model.signatures["serving_default"]
    fetch = signature.outputs["output_0"].name
    return lambda **given: model.run(fetch, {signature.inputs[key].name: x for key, x in given.items()})


BY_POSITION_TOO = {
    "function": lambda _: tr.function(difference),
    "input_signature": lambda _: tr.function(difference, input_signature=SPECS),
    "concrete": lambda _: tr.function(difference).get_concrete_function(*SPECS),
    "loaded": lambda folder: loaded(folder).f,
}
CALLABLES = BY_POSITION_TOO | {
    "signature": lambda folder: loaded(folder).signatures["serving_default"],
    "model.run": by_tensor_names,
    "Session.run": in_session,
}


def spellings(name, b, a):
    for wrap_b, wrap_a in itertools.product((np.asarray, tr.constant), repeat=2):
        y, x = wrap_b(b), wrap_a(a)
        yield from [((), {"a": x, "b": y}), ((), {"b": y, "a": x})]
        yield from [((y, x), {}), ((y,), {"a": x})] if name in BY_POSITION_TOO else []


def value(result):
    return np.asarray(tr.nest.flatten(result)[0])


@pytest.mark.parametrize("name", CALLABLES)
def test_each_spelling_of_a_warm_call_hits_the_inline_cache(name, tmp_path):
    call = CALLABLES[name](tmp_path)
    for args, kwargs in list(spellings(name, B, A)) * 3:
        call(*args, **kwargs)
    with (
        mock.patch.object(Executable, "_check_and_run", side_effect=AssertionError("a miss")),
        mock.patch("inspect.Signature._bind", side_effect=AssertionError("it was matched again")),
    ):
        for args, kwargs in spellings(name, A, B):
            np.testing.assert_allclose(value(call(*args, **kwargs)), difference(A, B), 1e-6)


@pytest.mark.parametrize("name", CALLABLES)
def test_calls_in_any_order_give_their_own_answers(name, tmp_path):
    call, rng = CALLABLES[name](tmp_path), random.Random(0)
    for seed in range(150):
        rows = rng.choice([1, 2, 2, 3])
        b = noise(rows, 3, seed=seed)
        a = rng.choice([b, np.asfortranarray(noise(rows, 3, seed=seed + 1)), noise(rows, 6)[:, ::2]])
        args, kwargs = rng.choice(list(spellings(name, b, a)))
        np.testing.assert_allclose(value(call(*args, **kwargs)), difference(b, a), 1e-6, 1e-6)


@pytest.mark.parametrize("name", list(CALLABLES)[1:])
def test_a_warm_call_still_refuses_a_wrong_shape(name, tmp_path):
    call = CALLABLES[name](tmp_path)
    for _ in range(4):
        call(b=B, a=A)
    with pytest.raises(tr.errors.InvalidArgumentError, match="must be"):
        call(b=B[:, :1], a=A[:, :1])


def test_one_tensor_passed_twice_does_not_tie_the_parameters():
    traced, x = tr.function(difference), tr.constant(A)
    for _ in range(4):
        traced(x, x)
    np.testing.assert_allclose(traced(tr.constant(B), x), difference(B, A), 1e-6)


def test_python_values_that_are_equal_keep_their_own_traces():
    traced = tr.function(lambda x, mark=None: (x + 1, repr(mark)))
    for mark in [1, True, 1.0, 0.0, -0.0, "1", None] * 3:
        assert traced(A, mark=mark)[1].numpy().decode() == repr(mark)


def test_nested_arguments_reach_the_inline_cache_in_any_order():
    traced = tr.function(lambda d, pair, scale: (d["b"] - 2 * d["a"] + pair[1][0]) * scale - pair[0])
    x, y, half = tr.constant(A), tr.constant(B), np.float32(0.5)
    calls = [
        (({"a": x, "b": B}, (half, [x]), 3.0), (B - A) * 3 - 0.5),
        (({"b": x, "a": B}, (half, [y]), 3.0), (A - B) * 3 - 0.5),
        (({"b": x, "a": y}, (half, [A]), -1.0), (B - A) * 2 - 0.5),
    ]
    for arguments, _ in calls * 3:
        traced(*arguments)
    with mock.patch("inspect.Signature._bind", side_effect=AssertionError("it was matched again")):
        for arguments, want in calls:
            np.testing.assert_allclose(traced(*arguments), want, 1e-5, 1e-6)


def test_a_list_that_holds_itself_is_refused():
    loop = [tr.constant(A)]
    loop.append(loop)
    with pytest.raises(tr.errors.InvalidArgumentError, match="contains itself"):
        tr.function(lambda x: x[0])(loop)


def test_a_change_to_a_default_is_seen_by_every_spelling():
    options = {"scale": 1.0}
    traced = tr.function(lambda x, options=options: x * options["scale"])
    for options["scale"] in (1.0, 1.0, 1.0, 5.0):
        for result in (traced(A), traced(tr.constant(A)), traced(x=A)):
            np.testing.assert_array_equal(result, A * options["scale"])


def test_traced_code_that_reorders_the_callers_dict_does_not_swap_later_arguments():
    first = {"b": tr.constant(B), "a": tr.constant(A)}

    @tr.function
    def traced(given):
        first["b"] = first.pop("b")
        return difference(**given)

    for given in [first] + [dict(first)] * 4:
        np.testing.assert_allclose(traced(given), difference(B, A), 1e-6)


def test_an_array_of_objects_chooses_a_loaded_trace_by_what_it_holds(tmp_path):
    module = tr.Module()
    module.f = tr.function(lambda x: x + x)
    for dtype in (tr.float32, tr.string):
        module.f.get_concrete_function(tr.TensorSpec([None], dtype))
    tr.saved_model.save(module, tmp_path, signatures={})
    double = tr.load(tmp_path).f
    for _ in range(3):
        assert double(np.array(["a", "b"], object)).numpy().tolist() == [b"aa", b"bb"]
        assert double(np.array([1, 2], object)).numpy().tolist() == [2, 4]


def test_arrays_that_need_converting_are_matched_once_for_each_call():
    traced, wide = tr.function(difference, input_signature=SPECS), A.astype(np.float64)
    for _ in range(2):
        traced(wide, wide)
    with mock.patch.object(traced, "_resolve", wraps=traced._resolve) as resolve:
        np.testing.assert_allclose(traced(wide, wide), -A, 1e-6)
    assert resolve.call_count == 1


def test_an_error_in_traced_code_keeps_its_cause():
    def fails(x):
        raise TypeError("outer") from KeyError("inner")

    with pytest.raises(TypeError) as caught:
        tr.function(fails)(A)
    assert isinstance(caught.value.__cause__, KeyError)


def test_a_concrete_function_refuses_a_spec_for_a_value():
    with pytest.raises(TypeError, match="needs a value"):
        tr.function(difference).get_concrete_function(*SPECS)(A, SPECS[0])


def test_a_session_closed_while_it_prepares_a_run_refuses_the_next():
    with tr.Graph().as_default():
        y, session = tr.constant(1) + 1, tr.compat.v1.Session()
    plan = session._plan
    with mock.patch.object(session, "_plan", lambda *given: (plan(*given), session.close())[0]):
        assert session.run(y) == 2
    with pytest.raises(RuntimeError, match="closed"):
        session.run(y)


def test_a_contexts_compile_options_reach_the_compiler():
    runner = Runner(lambda x: x + x, [A], "always")
    options = runner.session.context.options = CompileOptions(threads=16)
    with mock.patch.object(pipeline, "compile_function", wraps=pipeline.compile_function) as compile:
        np.testing.assert_array_equal(runner(A)[0], A + A)
    assert compile.call_args.args[2] == options


@pytest.mark.parametrize("mode", ["auto", "never"])
def test_a_result_never_shares_memory_with_the_callers_array(mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)
    traced = tr.function(lambda x: tr.reshape(x, [-1]))
    for _ in range(4):
        result = traced(array := A.copy())
        array[...] = 0
        np.testing.assert_array_equal(result, A.ravel())


def test_a_warm_call_with_arrays_is_still_seen_by_a_tape():
    weight = tr.Variable(3.0)
    traced = tr.function(lambda x: tr.reduce_sum(x * weight))
    for _ in range(4):
        traced(A)
    with tr.GradientTape() as tape:
        total = traced(A)
    np.testing.assert_allclose(tape.gradient(total, weight), A.sum(), 1e-5)


def test_a_closed_session_refuses_a_run_that_it_has_cached():
    with tr.Graph().as_default(), tr.compat.v1.Session() as session:
        x = tr.compat.v1.placeholder(tr.float32)
        y = x + x
        for _ in range(4):
            session.run(y, {x: A})
    with pytest.raises(RuntimeError, match="closed"):
        session.run(y, {x: A})


def test_a_write_costs_nothing_to_a_function_that_reads_other_weights(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    first, second = tr.Variable(noise(3, 3)), tr.Variable(noise(3, 3))
    reads_first, reads_second = tr.function(lambda x: x @ first), tr.function(lambda x: x @ second)
    before = reads_first(A), reads_second(A)
    first.assign(-first)
    with mock.patch.object(CompiledRegion, "_refresh", side_effect=AssertionError("it looked again")):
        np.testing.assert_array_equal(reads_second(A), before[1])
    np.testing.assert_allclose(reads_first(A), -before[0], 1e-6)


def test_a_variable_does_not_keep_the_code_that_watches_it(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    weight = tr.Variable(noise(3, 3))
    concrete = tr.function(lambda x: x @ weight).get_concrete_function(A)
    concrete(A)
    (code,) = map(weakref.ref, concrete.closure.executable.inline_cache.values())
    del concrete
    gc.collect()
    assert code() is None and not weight.handle._array.item()._watches
