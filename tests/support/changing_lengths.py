"""Seeded programs whose every length changes from call to call."""

import math
import random

import numpy as np

import tailrace as tr

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 33, 48, 64, 70]
MOST_ELEMENTS, CALLS = 100_000, 12
SIGNATURE = [tr.TensorSpec([None] * 4)] * 2
TOLERANCE = 2e-4  # of the largest element
raw = tr.raw_ops


def _length(x, axis):
    return tr.shape(x)[axis]


def _mean_of(total, count):
    return total * tr.math.rsqrt(tr.cast(count, tr.float32))


def _back(y, w):
    """From the filters' outputs to the image's channels, which every step keeps."""
    return _mean_of(tr.tensordot(y, w[0, 0], [[3], [1]]), _length(w, 3))


def convolve(rng, x, w):
    stride, dilation = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
    y = tr.nn.conv2d(x, w, stride, "SAME", dilations=dilation)
    return _back(_mean_of(y, tr.size(w[..., 0])), w)


def convolve_by_weights(rng, x, w):
    size, channels = rng.choice([1, 3, 3, 5]), rng.choice([3, 16, 40])
    weights = np.random.default_rng(0).standard_normal((size, size, channels, channels), np.float32)
    y = tr.gather(x, tr.range(channels) % _length(x, 3), axis=3)
    y = tr.nn.conv2d(y, weights / (size * math.sqrt(channels)), rng.choice([1, 1, 2, 3]), "SAME")
    return tr.gather(y, tr.range(_length(x, 3)) % channels, axis=3)


def transpose_convolve(rng, x, w):
    stride = rng.choice([1, 2])
    shape = tr.shape(x) * [1, stride, stride, 0] + tr.shape(w) * [0, 0, 0, 1]
    y = tr.nn.conv2d_transpose(x, tr.transpose(w, [0, 1, 3, 2]), shape, stride)
    return _back(_mean_of(y, tr.size(w[..., 0])), w)[:, ::stride, ::stride]


def depthwise(rng, x, w):
    return tr.nn.depthwise_conv2d(x, w[..., :1], [1, *[rng.choice([1, 2])] * 2, 1], "SAME") / 3


def dense(rng, x, w):
    rows = tr.reshape(x, [-1, _length(x, 3)])
    hidden = tr.tanh(tr.nn.bias_add(_mean_of(rows @ w[0, 0], _length(x, 3)), w[0, 0, 0]))
    return tr.reshape(_mean_of(tr.matmul(hidden, w[0, 0], transpose_b=True), _length(w, 3)), tr.shape(x))


def attend(rng, x, w):
    if rng.random() < 0.5:
        scores = _mean_of(tr.matmul(x, tr.tanh(x), transpose_b=True), _length(x, 3))
        return tr.nn.softmax(scores * tr.linalg.band_part(tr.ones_like(scores), -1, 0)) @ x
    scores = _mean_of(tr.einsum("bqhc,bkhc->bhqk", x, tr.sin(x)), _length(x, 3))
    return tr.einsum("bhqk,bkhc->bqhc", tr.nn.softmax(scores), x)


def resize(rng, x, w):
    size = rng.choice([tr.shape(x)[1:3] + 3, (tr.shape(x)[1:3] + 1) // 2, tr.shape(x)[1:3] * [2, 1], [9, 6]])
    return tr.image.resize(x, size, rng.choice(["nearest", "bilinear", "bicubic"]))


def dilate(rng, x, w):
    """As TensorFlow's layers do it, by way of the batch."""
    block = [rng.choice([2, 3]), 2]
    pads, crops = tr.required_space_to_batch_paddings(tr.shape(x)[1:3], block, [[block[0]] * 2, [2, 2]])
    return tr.batch_to_space(tr.nn.avg_pool2d(tr.space_to_batch(x, block, pads), 3, 1, "VALID"), block, crops)


def average_pool(rng, x, w):
    return tr.nn.avg_pool2d(x, rng.choice([2, 3]), rng.choice([1, 2]), "SAME")


def normalize(rng, x, w):
    axes = rng.sample(range(4), rng.randint(1, 3))
    mean, variance = tr.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tr.math.rsqrt(variance + 0.5)


def batch_norm(rng, x, w):
    vector, options = w[0, 0, :, 0], {"epsilon": 0.5, "is_training": rng.random() < 0.5}
    return raw.FusedBatchNormV3(x=x, scale=vector, offset=vector, mean=vector, variance=vector**2, **options)[
        0
    ]


def activate(rng, x, w):
    return rng.choice([tr.tanh, tr.nn.gelu, tr.nn.softplus, tr.nn.log_softmax, tr.cos, tr.sigmoid])(x)


def rearrange(rng, x, w):
    axis = rng.choice([0, 1, 2])
    return rng.choice(
        [
            lambda: tr.transpose(x, [*rng.sample(range(3), 3), 3]),
            lambda: tr.reshape(x, tr.gather(tr.shape(x), [*rng.sample(range(3), 3), 3])),
            lambda: tr.concat([x, tr.reduce_mean(x, axis, keepdims=True), x[::-1]][: 2 + (axis == 0)], axis),
            lambda: tr.pad(x, [[0, 0], [1, 0], [1, 1], [0, 0]], rng.choice(["CONSTANT", "SYMMETRIC"])),
            lambda: tr.roll(x, rng.choice([1, -2]), rng.randrange(4)),
            lambda: tr.reverse(x, [rng.randrange(4)]),
            lambda: tr.tile(x[:, ::2], [1, 2, 1, 1]),
            lambda: x[:, _length(x, 1) // 3 :, : _length(x, 2) // 2 + 1],
            lambda: tr.reduce_mean(tr.stack([x, tr.broadcast_to(x[:1, :, -1:], tr.shape(x))], axis), axis),
            lambda: x + tr.one_hot(tr.range(_length(x, 2)), _length(x, 3)),
        ]
    )()


def accumulate(rng, x, w):
    axis = rng.randrange(4)
    return _mean_of(tr.cumsum(x, axis, reverse=rng.random() < 0.5), _length(x, axis))


def sum_segments(rng, x, w):
    count = _length(x, 0) // 2 + 1
    return tr.math.unsorted_segment_sum(x, tr.range(_length(x, 0)) // 2, count) / 2


def recur(rng, x, w):
    def turn(state, row):
        return tr.tanh(state / 2 + row)

    return tr.transpose(tr.scan(turn, tr.transpose(x, [1, 0, 2, 3])), [1, 0, 2, 3])


def branch(rng, x, w):
    return tr.cond(_length(x, 1) > _length(x, 2), lambda: tr.sin(x), lambda: x / 2)


def take_extremes(rng, x, w):
    return rng.choice(
        [
            lambda: tr.nn.max_pool2d(x, rng.choice([2, 3]), 2, "SAME"),
            lambda: tr.nn.relu(x) - tr.reduce_max(x, rng.randrange(4), keepdims=True),
            lambda: x - tr.math.top_k(x, 1).values,
            lambda: tr.sort(x),
            lambda: tr.nn.local_response_normalization(x, 2),
        ]
    )()


SMOOTH = [convolve, convolve, convolve_by_weights, transpose_convolve, depthwise, dense, attend, resize]
SMOOTH += [average_pool, normalize, batch_norm, activate, rearrange, rearrange, accumulate, sum_segments]
SMOOTH += [recur, branch, dilate]


def program(seed):
    def run(x, w):
        rng = random.Random(seed)
        is_trained = rng.random() < 0.4  # Rounding may change which value is the extreme, and its gradient.
        steps = rng.choices(SMOOTH + [take_extremes] * 2 * (not is_trained), k=rng.randint(1, 4))
        with tr.GradientTape() as tape:
            tape.watch([x, w] * is_trained)
            y = x
            for step in steps:
                y = step(rng, y, w)
            loss = tr.reduce_sum(tr.sin(y))
        return [y, *(tape.gradient(loss, [x, w], unconnected_gradients="zero") if is_trained else [])]

    return run


def calls(seed):
    """Some lengths stay, some follow another, and the rest change freely. Some calls come again."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)

    def draw():
        return [rng.choice(LENGTHS[:6]), *rng.choices(LENGTHS, k=4), *rng.choices([1, 2, 3, 3, 3, 5], k=2)]

    fixed = [n if rng.random() < (0.3 if k < 5 else 0.8) else None for k, n in enumerate(draw())]
    is_square, shapes = rng.random() < 0.3, []
    while len(shapes) < CALLS:
        batch, height, width, channels, outputs, *size = (
            n or new for n, new in zip(fixed, draw(), strict=True)
        )
        shape = batch, height, height if is_square else width, channels
        if math.prod(shape) > MOST_ELEMENTS:
            fixed[rng.randrange(4)] = None
        else:
            shapes += [
                rng.choice(shapes) if shapes and rng.random() < 0.2 else (shape, (*size, channels, outputs))
            ]
    return [[tr.constant(numbers.standard_normal(shape, np.float32)) for shape in pair] for pair in shapes]
