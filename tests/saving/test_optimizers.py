"""The optimizers, beside Keras's results, and their state in checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tests.support import optimizer_programs as training
from tests.support.checkpoint_programs import values

RECORDED = Path(__file__).parent / "recorded"
EXPECTED = json.loads((RECORDED / "training.json").read_text())
SGD, Adam, AdamW = tr.optimizers.SGD, tr.optimizers.Adam, tr.optimizers.AdamW


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def take_steps(optimizer, variables, steps, order=slice(None)):
    for step in steps:
        optimizer.apply(
            list(map(tr.convert_to_tensor, training.gradients(tr, step)))[order], variables[order]
        )


@pytest.mark.parametrize("wrap", [lambda step: step, tr.function], ids=["eager", "traced"])
@pytest.mark.parametrize("name", training.OPTIMIZERS)
def test_matches_keras(name, wrap):
    assert_close(training.train(tr, name, wrap), EXPECTED[f"optimizers/{name}"])


@pytest.mark.parametrize("name", training.SCHEDULES)
def test_schedules_match_keras(name):
    np.testing.assert_allclose(training.rates(tr, name), EXPECTED[f"schedules/{name}"], rtol=1e-6)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)], ids=["same_order", "reversed"])
@pytest.mark.parametrize("is_built", [True, False])
@pytest.mark.parametrize("name", ["keras_adam", "keras_sgd", "legacy_adam", "legacy_sgd"])
def test_resumes_what_keras_began(name, is_built, order):
    optimizer = Adam(5.0, 0.5, 0.75, amsgrad=True) if "adam" in name else SGD(5.0, momentum=0.9)
    variables = training.new_variables(tr)
    if is_built:
        optimizer.build(variables[order])
    status = tr.train.Checkpoint(model=variables, optimizer=optimizer).read(RECORDED / "checkpoints" / name)
    take_steps(optimizer, variables, [2, 3], order)
    assert_close(values(*variables), EXPECTED[f"resumed/{name}"])
    status.assert_existing_objects_matched()


def test_slots_made_while_tracing_are_restored(tmp_path):
    def run(prefix, count):
        variable, optimizer = tr.Variable([1.0, 2.0]), AdamW(0.1)
        checkpoint = tr.train.Checkpoint(v=variable, optimizer=optimizer)
        checkpoint.restore(prefix)
        step = tr.function(lambda: optimizer.apply_gradients([(variable * variable, variable)]))
        for _ in range(count):
            step()
        return checkpoint.save(tmp_path / str(count)), training.state(optimizer, [variable])

    assert_close(run(run(None, 2)[0], 3)[1], run(None, 5)[1])


def test_an_optimizer_alone_holds_its_variables(tmp_path):
    saved, variables, optimizer = Adam(), training.new_variables(tr), Adam()
    take_steps(saved, trained := training.new_variables(tr), [0])
    optimizer.build(variables)
    tr.train.Checkpoint(optimizer).read(tr.train.Checkpoint(saved).write(tmp_path / "c")).assert_consumed()
    assert training.state(optimizer, variables) == training.state(saved, trained)


def test_plain_sgd_touches_only_the_rows_named():
    table = tr.Variable([[1.0], [-0.0], [1.0]])
    SGD(np.inf).apply([tr.IndexedSlices([[1.0], [2.0]], [2, 2])], [table])
    assert values(table) == [[[1], [0], [-np.inf]]]


def test_a_function_of_the_step_is_a_schedule():
    variable, optimizer = tr.Variable(0.0), SGD(lambda step: 10**step)
    for _ in range(3):
        optimizer.apply([-1.0], [variable])
    assert values(variable, optimizer.learning_rate) == [111, 1000]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_dtypes_beside_float32(dtype):
    variables = [tr.Variable([1.0], dtype=dtype), tr.Variable([1.0])]
    Adam(0.25, global_clipnorm=1000.0).apply([tr.constant([100.0], dtype), [100.0]], variables)
    np.testing.assert_allclose([float(x) for x in variables], 0.75, rtol=1e-2)


def test_missing_gradients():
    a, b, optimizer = tr.Variable(1.0), tr.Variable(1.0, name="b"), AdamW(0.5, 0.5)
    with pytest.warns(UserWarning, match="'b:0'"):
        optimizer.apply([1.0, None], [a, b])
    with pytest.raises(ValueError, match="no gradients"):
        optimizer.apply([None, None])
    assert values(b, optimizer.iterations) == [1, 1] and float(a) < 1


MISTAKES = {
    "shape": lambda o, v: o.apply([[1.0, 1.0], 1.0], [v[0], v[1]]),
    "row_shape": lambda o, v: o.apply([[1.0, 1.0], tr.IndexedSlices([[1.0]], [0])]),
    "count": lambda o, v: o.apply([[1.0, 1.0]], v),
    "unknown_variable": lambda o, v: o.apply([[1.0, 1.0], 1.0], [v[0], tr.Variable(1.0)]),
    "tensor_as_variable": lambda o, v: SGD().apply([1.0], [tr.constant(1.0)]),
    "no_pairs": lambda o, v: o.apply_gradients([]),
    "not_built": lambda o, v: SGD().apply([1.0]),
    "late_exclusion": lambda o, v: o.exclude_from_weight_decay(v),
    "two_clips": lambda o, v: SGD(clipnorm=1.0, clipvalue=1.0),
    "momentum": lambda o, v: SGD(momentum=1.5),
    "rate": lambda o, v: SGD("0.1"),
    "no_decay": lambda o, v: AdamW(weight_decay=None),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_changes_nothing(name):
    variables, optimizer = [tr.Variable([1.0, 1.0]), tr.Variable([1.0, 1.0])], AdamW()
    optimizer.build(variables)
    with pytest.raises(ValueError):
        MISTAKES[name](optimizer, variables)
    assert values(*variables, optimizer.iterations) == [[1, 1], [1, 1], 0]


def test_what_is_not_implemented_is_refused():
    with pytest.raises(errors.UnimplementedError):
        Adam(use_ema=True)
