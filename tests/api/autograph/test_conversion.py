"""What is converted, what happens when it cannot be, and where errors point."""

import copy
import linecache
import pickle
import runpy
import traceback

import numpy as np
import pytest

import tailrace as tr
from tailrace.saving.save.freezing import convert_variables_to_constants_v2
from tests.support.tiers import interpreted_nodes

ABSOLUTE = "def absolute(x):\n    if x < 0:\n        return -x\n    return x\n"


def sign(x):
    assert x.dtype == tr.int32  # pytest rewrites this line.
    if x < 0:
        return -1
    return 1


def defined(tmp_path, source):
    (path := tmp_path / "module.py").write_text(source)
    return path, runpy.run_path(str(path))


def test_lambdas_on_one_line_are_told_apart():
    low, high = (lambda x: x if x < 3 else 3), (lambda x: x if x > 3 else 3)
    assert [int(tr.function(f)(tr.constant(5))) for f in (low, high)] == [3, 5]


def test_a_function_with_rewritten_assertions_is_converted():
    assert int(tr.function(sign)(tr.constant(-4))) == -1


def test_without_source_python_values_work_and_a_tensor_is_explained():
    exec(ABSOLUTE, names := {})
    absolute = tr.function(names["absolute"])
    assert int(absolute(-2)) == 2
    with pytest.raises(tr.errors.OperatorNotAllowedInGraphError, match=r"'absolute', as its source is not"):
        absolute(tr.constant(-2))


def test_a_changed_file_is_not_believed(tmp_path):
    path, names = defined(tmp_path, ABSOLUTE)
    path.write_text(ABSOLUTE.replace("<", ">"))
    with pytest.raises(TypeError, match="no longer holds the source"):
        tr.function(names["absolute"])(tr.constant(-2))


def test_a_function_that_has_moved_or_was_loaded_again_is_found(tmp_path):
    path, names = defined(tmp_path, ABSOLUTE)
    path.write_text(f"import os\n\n\n{ABSOLUTE}")
    assert int(tr.function(names["absolute"])(tr.constant(-2))) == 2
    _, names = defined(tmp_path, ABSOLUTE.replace("-x", "-x * 10"))
    assert int(tr.function(names["absolute"])(tr.constant(-2))) == 20


def test_a_traceback_shows_the_users_lines():
    @tr.function
    def fails(x):
        for _ in tr.range(3):
            if x > 0:
                x = x @ x
        return x

    with pytest.raises(ValueError) as raised:
        fails(tr.constant(1.0))
    frames = [x for x in traceback.extract_tb(raised.tb) if x.name == "fails"]
    assert [x.line for x in frames] == ["for _ in tr.range(3):", "if x > 0:", "x = x @ x"]


def test_a_failure_at_run_time_names_the_line_that_was_traced():
    inner = tr.function(lambda k: tr.gather([1.0, 2.0], k))

    @tr.function
    def total(n):
        found = 0.0
        for k in tr.range(n):
            found += inner(k)
        return found

    with pytest.raises(tr.errors.InvalidArgumentError) as raised:
        total(tr.constant(3))
    (note,) = raised.value.__notes__
    assert __file__ in note and "tr.gather" in linecache.getline(__file__, int(note.split()[-1]))


def test_pythons_scopes_and_frames_are_as_they_were():
    def program(flag, *, unit: float = 1.0):
        def numbers():
            yield from range(3)

        class Local:
            size = 2
            double = size * 2 if flag else 0

        seen: list = []
        for k in numbers():
            match k:
                case 0:
                    continue
                case int(n) if n < 2 and flag:
                    import math as module

                    seen.append(eval("unit + n") + module.floor(0.5))
                case _:
                    seen += [(y := k * j) for j in range(2)]
        if flag:

            def inner():
                """Its docstring."""

        return seen, y, sorted(locals()), inner.__qualname__, inner.__doc__, Local.__qualname__, Local.double

    with tr.Graph().as_default():
        assert tr.autograph.to_graph(program)(True) == program(True)


def test_a_generator_is_left_alone():
    def signs(xs):
        for x in xs:
            yield 1 if x > 0 else -1

    assert int(tr.function(lambda: sum(signs([1, 2, -3])))()) == 1
    with pytest.raises(TypeError, match="'signs', as it is a generator"):
        tr.function(lambda x: sum(signs([x])))(tr.constant(1))


def test_calls_are_followed_only_if_recursive():
    converted = tr.autograph.to_graph(lambda x: sign(x), recursive=False)
    with pytest.raises(TypeError):
        tr.function(converted)(tr.constant(1))


def test_to_code_gives_python():
    text = tr.autograph.to_code(sign)
    assert "ag__.if_(x < 0" in text
    compile(text, "text", "exec")


def test_a_python_loop_can_become_the_graphs():
    @tr.function
    def root(x):
        guess = x
        while True:
            better = (guess + x / guess) / 2
            if abs(better - guess) < 1e-4:
                return better
            guess = better

    assert float(root(tr.constant(9.0))) == pytest.approx(3.0)


def test_enumerate_and_zip_take_tensors_of_unknown_length():
    def weighted(xs, ys):
        total = 0
        for k, x in enumerate(xs, 1):
            total += k * x
        for x, y in zip(xs, ys):  # noqa: B905
            total += min(x, y)
        return total

    traced = tr.function(weighted, input_signature=[tr.TensorSpec([None], tr.int32)] * 2)
    assert int(traced([4, 5, 6], [7, 1])) == weighted([4, 5, 6], [7, 1])


def test_a_training_loop_runs_natively(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    w, xs = tr.Variable([0.0, 0.0]), tr.reshape(tr.sin(tr.range(16.0)), [8, 2])

    @tr.function
    def train(epochs):
        for _ in tr.range(epochs):
            for x in xs:
                with tr.GradientTape() as tape:
                    loss = tr.reduce_sum((w * x - 2 * x) ** 2)
                if loss < 1e-9:
                    continue
                w.assign_sub(0.4 * tape.gradient(loss, w))
            if loss < 1e-12:
                break

    with interpreted_nodes() as nodes:
        train(tr.constant(50))
    assert not nodes
    np.testing.assert_allclose(w.numpy(), 2, rtol=1e-3)


def test_a_function_is_pickled_and_copied_without_its_traces():
    traced = tr.function(sign, reduce_retracing=True)
    traced(tr.constant(1))
    for other in (pickle.loads(pickle.dumps(traced)), copy.deepcopy(traced)):
        assert not other.experimental_get_tracing_count() and int(other(tr.constant(-1))) == -1


def test_a_frozen_function_keeps_the_values_that_its_variables_had():
    w = tr.Variable(2.0)
    concrete = tr.function(lambda y, x: {"b": y * w if x > 0 else y, "a": x}).get_concrete_function(
        *[tr.TensorSpec([])] * 2
    )
    frozen = convert_variables_to_constants_v2(concrete)
    w.assign(0.0)
    assert [x.name for x in (*frozen.inputs, *frozen.outputs)] == ["y:0", "x:0", "Identity:0", "Identity_1:0"]
    assert [*map(float, frozen(tr.constant(3.0), x=tr.constant(1.0)))] == [1.0, 6.0] and not frozen.variables


def test_private_names_are_mangled():
    class Total:
        def __init__(self):
            self.__sum = 0

        def __call__(self, n):
            __step = 2
            for k in tr.range(n):
                self.__sum += k * __step
                __step += 1
            return self.__sum

    assert int(tr.function(Total())(tr.constant(3))) == Total()(3)


def test_a_branch_does_not_see_what_the_other_changed_in_place():
    def extended(x):
        items, counts = [1], np.zeros(2, np.int32)
        if x > 0:
            items += [2]
            counts += 1
        else:
            items += [3]
        return items, counts

    for x in (1, -1):
        np.testing.assert_array_equal(tr.function(extended)(tr.constant(x)), extended(x))


def test_a_numpy_float_is_not_truncated_to_suit_the_other_branch():
    with pytest.raises(TypeError, match="int32 after one branch, but float32"):
        tr.function(lambda n: n if n > 5 else np.float32(2.5))(tr.constant(3))


def test_a_constant_does_not_escape_from_a_branch_that_is_not_taken():
    @tr.function
    def count(n):
        found = [tr.constant(0)]
        if n > 5:
            found.append(found.pop() + 1)
        return found[0]

    with pytest.raises(tr.errors.InvalidArgumentError, match="has no value outside it"):
        count(tr.constant(3))
