"""What would fail in a branch or a loop's body is an error only once that runs."""

import pytest

import tailrace as tr

# Each fails for a matrix with no rows.
FAILING = {
    "empty_gather": lambda x: tr.gather(x, 0),
    "constant_gather": lambda x: tr.gather([1.0, 2.0], 5),
    "constant_division": lambda x: tr.constant(1) // 0,
    "constant_text": lambda x: tr.strings.to_number("many"),
    "division_by_a_length": lambda x: 3 % tr.shape(x)[0],
    "empty_argmax": lambda x: tr.argmax(x, 0),
    "slice": lambda x: tr.slice(x, [0, 0], [1, 1]),
    "negative_tile": lambda x: tr.tile(x, [tr.shape(x)[0] - 1, 1]),
    "mirror_pad": lambda x: tr.pad(x, [[1, 1], [0, 0]], "REFLECT"),
    "product": lambda x: x @ x,
    "split": lambda x: tr.split(x, [1, -1])[0],
    "ensured_shape": lambda x: tr.ensure_shape(x, [1, 3]),
    "assertion": lambda x: tr.debugging.assert_positive(tr.shape(x)[0]) or x,
}
GUARDS = {
    "cond": lambda count, body: tr.cond(count > 0, body, lambda: 7.0),
    "case": lambda count, body: tr.switch_case(count, [lambda: 7.0, body]),
    "loop": lambda count, body: tr.while_loop(lambda k, _: k < count, lambda k, _: (k + 1, body()), (0, 7.0))[
        1
    ],
}


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("name", FAILING)
def test_it_fails_only_if_it_runs(name, guard, mode, monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", mode)

    def guarded(x, count):
        return GUARDS[guard](count, lambda: tr.reduce_sum(tr.cast(FAILING[name](x), tr.float32)))

    general = tr.function(guarded, [tr.TensorSpec([None, 3]), tr.TensorSpec([], tr.int32)])

    @tr.function
    def differentiated(x, count):
        with tr.GradientTape() as tape:
            tape.watch(x)
            y = general(x, count) + tr.reduce_sum(x)
        return y + tr.reduce_sum(tape.gradient(y, x))

    for function in (tr.function(guarded), general, differentiated):
        assert function(tr.zeros([0, 3]), tr.constant(0)) == 7
        with pytest.raises(tr.errors.InvalidArgumentError):
            function(tr.zeros([0, 3]), tr.constant(1))


def test_shapes_that_can_never_fit_are_reported_while_tracing():
    mistaken = tr.function(lambda x, holds: tr.cond(holds, lambda: x @ x, lambda: x))
    with pytest.raises(ValueError, match="MatMul"):
        mistaken.get_concrete_function(tr.ones([2, 3]), tr.constant(False))
