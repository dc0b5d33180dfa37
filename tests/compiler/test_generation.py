"""Decoding loops in one program: ranking, sampling, caches changed in place, and state that loops change."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.support.cases import i32, noise
from tests.support.graphs import Runner, assert_compiles, run_natively
from tests.support.tiers import interpreted_nodes


def assert_same_bits(body, *inputs):
    for got, want in zip(run_natively(body, *inputs)[0], Runner(body, inputs, "never")(*inputs), strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


def awkward_rows(length, dtype):
    """Random, rising, falling, tied, masked, and with every special value."""
    rng, is_float = np.random.default_rng(0), np.dtype(dtype).kind == "f"
    x = rng.integers(0, 256, (7, length * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    x = rng.standard_normal(x.shape).astype(dtype) if is_float else x
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    x[1], x[2], x[3] = np.sort(x[1]), np.sort(x[2])[::-1], rng.integers(3, size=length)
    x[4, rng.random(length) < 0.99] = -np.inf if is_float else limits.min
    x[5] = rng.choice(
        np.array([limits.min, limits.max, 0, *[np.nan, np.inf, -np.inf, -0.0] * is_float], dtype), length
    )
    x[6, 5:] = np.nan if is_float else limits.max
    return x


def ranked(x, k):
    return np.argsort(-x if x.dtype.kind == "f" else ~x, kind="stable")[:, :k]


def check_ranking(dtype):
    x, counts = awkward_rows(4613, dtype), (129, 2000, 4613)

    def body(x):
        return [raw.TopKV2(x, k)[1] for k in counts]

    for results in (
        run_natively(body, x)[0],
        Runner(body, [x], "never")(x),
        Runner(body, [x], "never")(x[:3]),
    ):
        for k, got in zip(counts, results, strict=True):
            np.testing.assert_array_equal(got, ranked(x, k)[: len(got)])


def test_many_are_ranked_stably(machine):
    check_ranking("float32")


@pytest.mark.parametrize(
    "dtype", ["float64", "float16", "int8", "uint16", "int32", "uint32", "int64", "uint64"]
)
def test_every_type_is_ranked(dtype):
    check_ranking(dtype)


def test_short_rows_are_sorted(machine):
    x = np.round(noise(9, 150) * 3)
    assert_same_bits(lambda x: [tr.sort(x), tr.argsort(x, direction="DESCENDING"), tr.sort(x * 0)], x)


@pytest.mark.parametrize("shape", [(3, 1000), (40, 1), (2, 7)])
def test_categorical_draws_are_the_interpreters(shape):
    logits = noise(*shape) * 3
    logits[0, ::2], logits[1, 0] = -np.inf, np.nan
    assert_same_bits(
        lambda x, seed: [raw.StatelessMultinomial(x, n, seed) for n in (1, 37)], logits, i32([1, 2])
    )


def calls_of(make, specs, calls, mode, monkeypatch):
    """What each call gives or raises, the variables' values after it, and whether it was interpreted."""
    monkeypatch.setenv("TAILRACE_JIT", mode)
    body, variables = make()
    function, outcomes = tr.function(body, input_signature=specs), []
    for arguments in calls:
        with interpreted_nodes() as nodes:
            try:
                results = tr.nest.flatten(function(*arguments))
            except tr.errors.OpError as error:
                results = [np.array(len(str(error)))]
        outcomes.append(([np.array(x) for x in (*results, *variables)], bool(nodes)))
    return outcomes


def assert_tiers_agree(monkeypatch, make, specs, calls, failing=()):
    both = (calls_of(make, specs, calls, mode, monkeypatch) for mode in ("always", "never"))
    for number, ((got, was_interpreted), (want, _)) in enumerate(zip(*both, strict=True)):
        assert was_interpreted == (number in failing)
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(a, b, rtol=0, atol=2e-5 * (b.dtype.kind == "f"), strict=True)


COUNT = [tr.TensorSpec([], tr.int32)]
SEEDS = {"seed": 3, "seed2": -5}
DRAWS = {
    "uniform": lambda: raw.RandomUniform([3, 7], dtype=tr.float32, **SEEDS),
    "wide": lambda: raw.RandomUniform([5], dtype=tr.float64, **SEEDS),
    "half": lambda: raw.RandomUniform([9], dtype=tr.float16, **SEEDS),
    "normal": lambda: raw.RandomStandardNormal([11], dtype=tr.float32, **SEEDS),
    "truncated": lambda: raw.TruncatedNormal([301], dtype=tr.float32, **SEEDS),
    "integers": lambda: raw.RandomUniformInt([13], -(2**31), 2**31 - 5, **SEEDS),
    "wide_integers": lambda: raw.RandomUniformInt([3], np.int64(-7), np.int64(2**40), **SEEDS),
    "classes": lambda: raw.Multinomial(noise(3, 50), 5, **SEEDS),
}


@pytest.mark.parametrize("name", DRAWS)
def test_streams_advance_as_in_the_interpreter(name, monkeypatch):
    """In a loop and a branch, for two copies of one node, and after a call that native code gave up."""

    def make():
        draw = tr.function(DRAWS[name])

        def body(n):
            def turn(i, total):
                tr.debugging.Assert(i < 4, [i])
                return i + 1, tr.cond(i > 0, DRAWS[name], lambda: total)

            return draw(), draw(), tr.while_loop(lambda i, _: i < n, turn, [0, DRAWS[name]()])

        return body, []

    assert_tiers_agree(monkeypatch, make, COUNT, [[3], [0], [9], [2]], failing=[2])


def test_a_stream_advances_though_its_numbers_go_unused(monkeypatch):
    def body(x):
        numbers = DRAWS["uniform"]() + 1
        return tr.cond(tr.size(x) > 1, lambda: numbers * x[0], lambda: tr.zeros([3, 7]) + x[0])

    assert_tiers_agree(monkeypatch, lambda: (body, []), [tr.TensorSpec([None])], [[noise(1)], [noise(2)]])


def test_seeding_again_restarts_a_native_stream(monkeypatch):
    monkeypatch.setenv("TAILRACE_JIT", "always")
    draw = tr.function(DRAWS["uniform"])
    first, second = draw(), draw()
    tr.random.set_seed(None)
    assert np.array_equal(draw(), first) and not np.array_equal(first, second)


def test_numbers_without_a_seed_never_repeat():
    def body(n):
        def turn(i, rows):
            return i + 1, rows.write(i, [raw.RandomUniform([4], dtype=tr.float64) for _ in range(2)])

        return tr.while_loop(lambda i, _: i < n, turn, [0, tr.TensorArray(tr.float64, 3)])[1].stack()

    runner = Runner(body, [i32(3)], "always")
    assert len(np.unique([runner(i32(3))[0] for _ in range(4)])) == 4 * 3 * 2 * 4
    assert not runner.profile(i32(3)).interpreted


def test_loops_and_branches_change_variables(monkeypatch):
    def make():
        w, tests, other = tr.Variable(noise(4, 4)), tr.Variable(0), tr.Variable(noise(4, 4, seed=1))
        generator = tr.random.Generator.from_seed(7)

        def swap():
            old = w.read_value()
            w.assign(other)
            return other.assign(old) * 2

        def turn(i, total):
            before = w.read_value()
            tr.while_loop(lambda j: j < i, lambda j: [w.assign(tr.tanh(w @ other)), j + 1][1:], [0])
            total += tr.cond(i % 2 > 0, swap, lambda: w + generator.uniform([4, 4])) - before
            tr.debugging.Assert(i < 5, [i])
            return i + 1, total

        def body(n):
            first = w.read_value()
            _, total = tr.while_loop(lambda i, _: i < n + 0 * tests.assign_add(1), turn, [0, first])
            return first, total, w.assign_add(other / 4)

        return body, [w, tests, other, generator.state]

    assert_tiers_agree(monkeypatch, make, COUNT, [[3], [0], [7], [4]], failing=[2])


@pytest.mark.parametrize(("rows", "is_interpreted"), [(50, False), (50_000, True)])
def test_a_loop_updates_rows_natively_only_in_a_small_table(rows, is_interpreted, monkeypatch):
    def make():
        table = tr.Variable(noise(rows, 4))

        def turn(i):
            raw.ResourceScatterAdd(
                table.handle, tr.stack([i, 2 * i, i]), tr.gather(table, i + i32([1, 2, 3]))
            )
            return [i + 1]

        return lambda n: tr.while_loop(lambda i: i < n, turn, [0]), [table]

    assert_tiers_agree(monkeypatch, make, COUNT, [[5]], failing=[0] * is_interpreted)


HEADS, PLACES, WIDTH = 3, 50, 32


def attend(query, keys, values):
    return tr.nn.softmax(tr.einsum("hqd,hkd->hqk", query, keys)) @ values


def joined_and_cut(i, x, cache):
    """As Hugging Face's `generate` does."""
    keys, values = (tr.concat([old, x * k], 1) for k, old in enumerate(tr.unstack(cache, 2), 1))
    both = tr.stack([keys, values])
    x = attend(x, keys, values) + tr.nn.softmax(tr.matmul(x, keys, transpose_b=True))[..., :1]
    return x, raw.XlaDynamicUpdateSlice(both[:, :, :-1], both[:, :, -1:], i * i32([0, 0, 1, 0]))


def written_then_read(i, x, cache):
    """As Keras does, layer by layer."""
    for layer in range(2):
        cache = raw.XlaDynamicUpdateSlice(cache, x[None], tr.stack([layer, 0, i, 0]))
        x = attend(x, cache[layer], cache[layer])
    return x, cache


def scattered_from_itself(i, x, cache):
    places = [[0, head, i] for head in range(HEADS)]
    new = tr.tensor_scatter_nd_update(cache, places, cache[0, :, i - 1] + x[:, 0])
    return attend(x, cache[0], cache[1]), new


def old_and_new_together(i, x, cache):
    new = raw.XlaDynamicUpdateSlice(cache, x[None], tr.stack([0, 0, i, 0]))
    return x + tr.reduce_sum(new[0] - cache[0], 1, keepdims=True), new


def changed_and_dropped(i, x, cache):
    new = raw.XlaDynamicUpdateSlice(cache, x[None], tr.stack([0, 0, i, 0]))
    return attend(x, new[0], new[1]), tr.cond(i > 1, lambda: cache, lambda: cache * 2)


def decoding(step):
    def body(n, x, cache):
        return tr.while_loop(lambda i, *_: i < n, lambda i, *state: (i + 1, *step(i, *state)), [0, x, cache])

    return body, i32(4), noise(HEADS, 1, WIDTH), noise(2, HEADS, PLACES, WIDTH, seed=1) / 2


@pytest.mark.parametrize("step", [joined_and_cut, written_then_read, scattered_from_itself])
def test_no_turn_copies_the_cache(step):
    in_loop = [kernel.step for kernel in assert_compiles(*decoding(step)).kernels if kernel.runs > 1]
    assert all(step.traffic < 2 * 4 * HEADS * PLACES * WIDTH for step in in_loop)


@pytest.mark.parametrize("step", [old_and_new_together, changed_and_dropped])
def test_a_cache_that_is_still_needed_is_not_changed(step):
    assert_compiles(*decoding(step))


def test_a_prompt_and_the_tokens_after_it_share_packed_weights():
    def body(n, prompt):
        weights = tr.constant(noise(384, 384) / 20)
        first = tr.reduce_sum(prompt @ weights, 0, keepdims=True)
        return tr.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, tr.tanh(x @ weights)), [0, first])

    (code,) = assert_compiles(body, i32(2), noise(21, 384) / 5).programs
    assert code.program.packed_bytes == 4 * 384 * 384


def test_a_scatter_checks_lengths_that_it_measures(monkeypatch):
    def body(n):
        places = tr.stack([tr.range(n), tr.fill([n], 2)], 1)
        return tr.tensor_scatter_nd_update(noise(4, 5), places, noise(3))

    assert_tiers_agree(monkeypatch, lambda: (body, []), COUNT, [[3], [4], [3]], failing=[1])
