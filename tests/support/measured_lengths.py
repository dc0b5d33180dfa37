"""Seeded programs whose lengths depend on the data, and are often zero.

Every value is a small whole number, so no rounding can change a length.
"""

import random

import numpy as np

import tailrace as tr

CALLS, SIGNATURE, TOLERANCE = 12, [tr.TensorSpec([None, None])], 0


def _length(x, axis):
    return tr.shape(x)[axis]


def _wrapped(x):
    return tr.math.floormod(x, 7.0) - 3


def _mask(rng, x, axis):
    return tr.reduce_sum(x, 1 - axis) > rng.choice([-2, 0, 3])


def _count(rng, x, axis):
    """At most the length of the axis."""
    return tr.reduce_sum(tr.cast(_mask(rng, x, axis), tr.int32))


def keep_some(rng, x, axis):
    return tr.boolean_mask(x, _mask(rng, x, axis), axis=axis)


def keep_some_twice(rng, x, axis):
    mask = _mask(rng, x, axis)
    return _wrapped(tr.boolean_mask(x, mask, axis=axis) * tr.boolean_mask(x + 1, mask, axis=axis))


def list_places(rng, x, axis):
    return _wrapped(tr.cast(tr.where(x[:9, :9] > rng.choice([0, 2])), tr.float32))


def cut(rng, x, axis):
    n = _count(rng, x, axis)
    bounds = [None, None, 1, 2, 6, -1, -6, n, n // 2, n + 1, -n - 1]
    key = slice(rng.choice(bounds), rng.choice(bounds), rng.choice([1, 1, 1, 2]))
    return x[:, key] if axis else x[key]


def join(rng, x, axis):
    return tr.concat([keep_some(rng, x, axis), cut(rng, x, axis), x][: rng.choice([2, 3])], axis)


def pad(rng, x, axis):
    return tr.pad(x, [[_count(rng, x, 0) % 3, 0], [1, _count(rng, x, 1) % 2]], constant_values=2.0)


def repeat(rng, x, axis):
    return tr.tile(x[:9, :9], [_count(rng, x, 0) % 3, 1][:: 1 - 2 * axis])


def rearrange(rng, x, axis):
    shape = tr.shape(x)[::-1]
    return rng.choice(
        [lambda: tr.transpose(x), lambda: tr.reshape(x, shape), lambda: tr.reverse(x, [axis])]
    )()


def number(rng, x, axis):
    x = x[:99, :99]
    lengths = tr.reduce_sum(tr.cast(x > 0, tr.int32), 1)
    width = rng.choice([tr.reduce_max(tr.concat([lengths, [0]], 0)), _count(rng, x, 1)])
    return tr.cast(tr.sequence_mask(lengths, width), tr.float32) * 3 - tr.cast(
        tr.range(width) % 3, tr.float32
    )


def place(rng, x, axis):
    """Positions, counted forwards in floats or backwards, within a band."""
    length = _length(x, axis)
    ways = [
        lambda: tr.range(tr.cast(length, x.dtype)),
        lambda: tr.cast(tr.range(length - 1, -1, -1), x.dtype),
    ]
    ways += [lambda: tr.range(tr.cast(2 * length, x.dtype) - 0.5, 0.0, -2.0) + 0.5]
    y = _wrapped(x + tr.expand_dims(rng.choice(ways)(), 1 - axis))
    return tr.linalg.band_part(y, tr.minimum(_length(x, 0), 2), rng.choice([-1, _count(rng, x, 1)]))


def calculate(rng, x, axis):
    """Arithmetic on lengths, which may wrap around, gives values, a slice and a padding."""
    dtype = rng.choice([tr.int32, tr.int64])
    numbers = [
        *tr.unstack(tr.shape(x, dtype)),
        tr.size(x, dtype),
        *tr.constant([1, 2, -3, 7, dtype.max], dtype),
    ]
    ways = [tr.add, tr.subtract, tr.subtract, tr.multiply, tr.maximum, tr.minimum]
    ways += [lambda a, _: a // 3, lambda a, _: -a % 4, lambda a, b: a % tr.maximum(b, 1), lambda a, _: abs(a)]
    ways += [lambda a, b: tr.where(a < b, a, 2 * b), lambda a, b: tr.reduce_prod(tr.stack([a, b, a]))]
    for _ in range(5):
        numbers.insert(0, rng.choice(ways)(rng.choice(numbers[:3]), rng.choice(numbers)))
    x = _wrapped(x + tr.cast(tr.reduce_sum(tr.stack(numbers[:5]) % 5), x.dtype))
    start, stop = (rng.choice([None, *numbers[:5], numbers[-1]]) for _ in range(2))
    return tr.pad(x[start : stop : rng.choice([1, 1, -1])], [[0, 0], [0, numbers[0] % 3]])


def summarize(rng, x, axis):
    peak = tr.maximum(tr.reduce_max(x, axis, keepdims=True), -3)
    return _wrapped(tr.cumsum(x, axis) + tr.reduce_sum(x, 1 - axis, keepdims=True) - peak)


def multiply(rng, x, axis):
    return _wrapped(tr.matmul(x, keep_some(rng, x[:40], 0), transpose_b=True))


def rank(rng, x, axis):
    return tr.math.top_k(x, rng.choice([_count(rng, x, 1), tr.minimum(_length(x, 1), 3)])).values


def sum_segments(rng, x, axis):
    ids = tr.cast(tr.reduce_sum(x, 1), tr.int32) % 5
    return _wrapped(tr.math.unsorted_segment_sum(x, ids, tr.reduce_max(tr.concat([ids + 1, [0]], 0))))


def deal(rng, x, axis):
    ids = tr.cast(_mask(rng, x, 0), tr.int32)
    first, second = tr.dynamic_partition(x, ids, 2)
    return tr.dynamic_stitch(tr.dynamic_partition(tr.range(_length(x, 0)), ids, 2), [-first, second[::-1]])


def scatter(rng, x, axis):
    places = tr.where(x > 1)
    return tr.tensor_scatter_nd_update(x, places, -tr.gather_nd(x, places))


def sort(rng, x, axis):
    direction = rng.choice(["ASCENDING", "DESCENDING"])
    if rng.random() < 0.5:
        return tr.sort(x, axis, direction)
    return tr.gather(x, tr.argsort(tr.reduce_sum(x, 1 - axis), direction=direction, stable=True), axis=axis)


def find_distinct(rng, x, axis):
    values, numbers, counts = tr.unique_with_counts(tr.reduce_sum(x, 1 - axis))
    if rng.random() < 0.5:
        return _wrapped(
            x + tr.expand_dims(tr.gather(values * tr.cast(counts % 3, x.dtype), numbers), 1 - axis)
        )
    return _wrapped(tr.math.unsorted_segment_sum(tr.transpose(x) if axis else x, numbers, tr.size(values)))


def sum_runs(rng, x, axis):
    ids = tr.cumsum(tr.cast(_mask(rng, x, 0), tr.int32) * rng.choice([1, 2]))
    rows = tr.range(_length(x, 0)) // 2
    ways = [
        lambda: tr.math.segment_sum(x, ids),
        lambda: rng.choice([tr.math.segment_max, tr.math.segment_min])(x, ids),
        lambda: tr.sparse.segment_sum(x, rows, ids),
        lambda: tr.sparse.segment_sum(x, rows, ids, num_segments=2 * _length(x, 0) + 1),
        lambda: tr.math.bincount(ids, tr.reduce_sum(x, 1))[:, None],
    ]
    return _wrapped(rng.choice(ways)())


def make_sparse(rng, x, axis):
    entries = tr.sparse.from_dense(tr.nn.relu(x))
    ways = [
        lambda: tr.sparse.to_dense(tr.sparse.fill_empty_rows(entries, 2.0)[0], -1.0),
        lambda: tr.sparse.to_dense(tr.sparse.reshape(entries, tr.shape(x, tr.int64)[::-1])),
        lambda: tr.sparse.to_dense(tr.sparse.retain(entries, entries.values > 1)),
        lambda: _wrapped(tr.sparse.sparse_dense_matmul(entries, x[:5], adjoint_b=True)),
    ]
    return rng.choice(ways)()


def make_ragged(rng, x, axis):
    lengths = tr.reduce_sum(tr.cast(x > 0, tr.int64), 1)
    rows = tr.RaggedTensor.from_row_lengths(tr.boolean_mask(x, x > 0), lengths)
    ways = [
        lambda: rows.to_tensor(-1.0),
        lambda: rows.to_tensor(shape=[None, 3]),
        lambda: tr.gather(rows, tr.where(_mask(rng, x, 0))[::-1, 0]).to_tensor(),
        lambda: rows[:, 1:3].to_tensor(),
        lambda: _wrapped(tr.reduce_sum(rows, 1))[:, None],
        lambda: _wrapped(tr.cast(tr.ragged.range(lengths).to_tensor(), x.dtype)),
        lambda: tr.repeat(x[:99, :99], lengths[:99] % 3, 0),
    ]
    return rng.choice(ways)()


def suppress(rng, x, axis):
    corners = tr.stack([tr.reduce_sum(x[:, 0::2], 1), tr.reduce_sum(x[:, 1::2], 1)], 1)
    boxes, most = tr.concat([corners, corners + 4], 1), rng.choice([5, _count(rng, x, 1) % 9])
    return tr.gather(x, tr.image.non_max_suppression(boxes, tr.reduce_sum(x, 1), most, 0.3, -2.5))


def search(rng, x, axis):
    return _wrapped(
        tr.cast(tr.searchsorted(tr.sort(x), cut(rng, x, 1), rng.choice(["left", "right"])), x.dtype)
    )


def halve(rng, x, axis):
    half, mask = tr.cast(x, rng.choice([tr.float16, tr.bfloat16])), _mask(rng, x, axis)
    kept = tr.concat([tr.boolean_mask(half * 2, mask, axis=axis), half], axis)
    return _wrapped(
        tr.cast(rng.choice([tr.sort, tr.abs, lambda y: y[:, :9] @ tr.transpose(y[:9, :9])])(kept), x.dtype)
    )


def broadcast(rng, x, axis):
    """The lengths are equal, or one of them is 1, or the call fails."""
    others = [
        lambda: keep_some(rng, x, axis),
        lambda: tr.transpose(x[:99, :99]),
        lambda: x[: rng.choice([1, 2, _count(rng, x, 0) % 2 * _length(x, 0) + 1])],
    ]
    other = rng.choice(others)()
    return _wrapped(rng.choice([tr.add, lambda a, b: tr.where(b > 0, a, b)])(x, other))


def frame(rng, x, axis):
    frames = tr.signal.frame(x, rng.choice([2, 4, 5]), rng.choice([1, 2, 3]), rng.random() < 0.5, axis=axis)
    return _wrapped(tr.reduce_sum(frames, axis + 1))


def slide(rng, x, axis):
    image, stride, padding = x[None, :, :, None], rng.choice([1, 2]), rng.choice(["SAME", "SAME", "VALID"])
    ways = [
        lambda: tr.nn.conv2d(image, np.float32([[1, 0], [-1, 2]])[..., None, None], stride, padding),
        lambda: tr.nn.max_pool2d(image, 2, stride, padding),
    ]
    return _wrapped(rng.choice(ways)()[0, :, :, 0])


def differentiate(rng, x, axis):
    with tr.GradientTape() as tape:
        tape.watch(x)
        y = rng.choice([keep_some, cut, join, pad, repeat, rearrange, deal, multiply])(rng, x[:99, :99], axis)
        loss = tr.reduce_sum(tr.reduce_sum(y * y, axis))
    return _wrapped(tr.convert_to_tensor(tape.gradient(loss, x)))


def branch(rng, x, axis):
    first, second = (rng.choice(PLAIN) for _ in range(2))
    return tr.cond(_count(rng, x, axis) > 1, lambda: first(rng, x, axis), lambda: second(rng, x, axis))


def loop(rng, x, axis):
    step, turns = rng.choice(PLAIN), _count(rng, x, axis) % 4

    def turn(i, y):
        return i + 1, step(rng, y, axis)[:20, :20]

    invariants = [tr.TensorShape([]), tr.TensorShape([None, None])]
    return tr.while_loop(lambda i, _: i < turns, turn, (0, x), invariants)[1]


def grow(rng, x, axis):
    """Two caches that gain a row or column in each turn."""

    def turn(i, keys, values):
        new = _wrapped(tr.reduce_sum(keys * values, axis, keepdims=True) + tr.cast(i, x.dtype))
        return i + 1, tr.concat([keys, new], axis), tr.concat([values, -new], axis)

    start = rng.choice([x, keep_some(rng, x, axis), x[:, :0] if axis else x[:0]])
    turns, anything = _count(rng, x, axis) % 11, tr.TensorShape([None, None])
    _, keys, values = tr.while_loop(
        lambda i, *_: i < turns, turn, (0, start, -start), [tr.TensorShape([]), anything, anything]
    )
    return _wrapped(keys - 2 * values)


def _juggled(rng, values, depth):
    """As many tensors of the same shape. Updates, loops and branches share their operands."""
    values, count = list(values), len(values)

    def update(a, b):
        row = tr.cast(abs(tr.reduce_sum(b)), tr.int32)[None, None] % _length(a, 0)
        return rng.choice([tr.tensor_scatter_nd_update, tr.tensor_scatter_nd_add])(a, row, b[-1:])

    def turn(i, *state):
        return i + 1, *_juggled(rng, [*state, rng.choice(values)], depth - 1)[: len(state)]

    def step(a, b, c):
        ways = [lambda: [update(a, b)], lambda: [update(a, b), update(a, c)], lambda: [_wrapped(a * b + c)]]
        ways += [lambda: [a[::-1]], lambda: [_wrapped(tr.cumsum(a) + b)]]
        ways += [
            lambda: tr.while_loop(lambda i, *_: i < _count(rng, c, 0) % 4, turn, (0, a, a, b))[1:],
            lambda: tr.cond(tr.reduce_sum(c) > 0, *[lambda: _juggled(rng, [a, b], depth - 1)] * 2),
        ] * (2 * bool(depth))
        return rng.choice(ways)()

    for _ in range(rng.randint(1, 4)):
        values += step(*rng.choices(values, k=3))
    return rng.choices(values[count - 1 :], k=count)


def juggle(rng, x, axis):
    x = tr.pad(x[:99, :99], [[0, 1], [0, 1]])
    a, b, c = _juggled(rng, [x, -x, _wrapped(tr.cumsum(x, axis))], 2)
    return _wrapped(a + 2 * b + 3 * c)


def collect(rng, x, axis):
    rows, turns = tr.TensorArray(tr.float32, 0, dynamic_size=True), _count(rng, x, 0) % 40
    _, rows = tr.while_loop(
        lambda i, _: i < turns,
        lambda i, a: (i + 1, a.write(i + 1, x[i])),
        (0, rows.write(0, tr.reduce_sum(x[:1], 0))),
    )
    return rows.stack()


PLAIN = [keep_some, keep_some, keep_some_twice, list_places, cut, cut, join, pad, repeat, rearrange, number]
PLAIN += [summarize, multiply, rank, sum_segments, deal, scatter, sort, find_distinct, sum_runs, make_sparse]
PLAIN += [make_ragged, make_ragged, suppress, halve, broadcast, frame, slide, differentiate, search]
PLAIN += [calculate] * 3 + [place]


def program(seed):
    def run(x):
        rng, results = random.Random(seed), [x]
        for step in rng.choices(
            [*PLAIN, branch, branch, loop, loop, grow, grow, collect, *[juggle] * 4], k=rng.randint(1, 3)
        ):
            results.append(step(rng, results[-1], rng.randrange(2)))
        return results[rng.choice([1, -1]) :]

    return run


def calls(seed):
    """Some have one shape, and some have nothing positive. One is long, and the last may be empty."""
    rng = np.random.default_rng(seed)
    shapes = [rng.choice([1, 2, 3, 8, 17, 33], 2) if k % 3 else (7, 9) for k in range(CALLS - 2)]
    shapes += [rng.permutation([rng.choice([1100, 66_000]), rng.integers(1, 4)]), rng.integers(0, 3, 2)]
    return [[rng.integers(-3, rng.choice([-1, 4, 4, 4]), shape).astype(np.float32)] for shape in shapes]
