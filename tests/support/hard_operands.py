"""Seeded operands that tempt a quick product or convolution into rounding more than a plain sum does."""

import numpy as np


def _base(rng, shape, kind):
    normal = rng.standard_normal(shape)
    return {
        "normal": lambda: normal,
        "rectified": lambda: np.maximum(normal - rng.choice([0, 1, 2]), 0),
        "one sign": lambda: abs(normal) + rng.choice([0, 3]),
        "heavy tails": lambda: normal * np.exp(rng.standard_normal(shape) * rng.choice([1, 3])),
        "constant": lambda: np.full(shape, 0.1),
        "whole": lambda: np.rint(normal * rng.choice([1, 10, 100])),
        "binary": lambda: rng.random(shape) < rng.choice([0.001, 0.03, 0.3, 0.9]),
        "one hot": lambda: normal * (normal == normal.max(-1, keepdims=True)),
    }[kind]().astype(np.float64)


def _region(rng, shape):
    """Along each axis everything, a position or a run."""
    starts = [rng.integers(n) for n in shape]
    return tuple(
        [slice(None), slice(None), slice(k, k + 1), slice(k, None), slice(k + 1)][rng.integers(5)]
        for k in starts
    )


def _spoil(rng, x, decades):
    large = rng.choice([-1, 1]) * 10 ** rng.uniform(0, decades * rng.choice([0.1, 0.2, 1]))
    axis = rng.integers(x.ndim)
    match rng.integers(7):
        case 0:
            x[tuple(rng.integers(n) for n in x.shape)] = large
        case 1:
            x[_region(rng, x.shape)] = large
        case 2:
            x[_region(rng, x.shape)] *= large
        case 3:
            x[_region(rng, x.shape)] = 0
        case 4:
            x[rng.random(x.shape) < rng.choice([0.01, 0.1, 0.5, 0.95])] = 0
        case 5:
            x[_region(rng, x.shape)] *= 10 ** rng.uniform(-4, -1)
        case 6:
            units = 10 ** (rng.uniform(-1, 1, x.shape[axis]) * rng.choice([1, 3]))
            x *= units.reshape([-1] + [1] * (x.ndim - 1 - axis))


def _near_the_limit(rng, x, w, channel_axis):
    """Some outputs give little weight to all that their windows hold, and moderate outliers lie close by."""
    if channel_axis is None:  # Both are images, and are large in the same columns.
        for operand in (x, w):
            operand[:, :, 1::2] *= 10 ** rng.uniform(-5, -1)
        return
    weights = np.moveaxis(w, channel_axis, 0)
    is_slight = rng.random(x.shape[-1]) < rng.choice([0.1, 0.5, 0.9])
    weights[is_slight[: len(weights)], ..., 0] /= 10 ** rng.uniform(0.7, 2.3)
    is_outlier = rng.random((*x.shape[:-1], 1)) < 0.03
    x *= np.where(is_slight, 1, is_outlier * 10 ** rng.uniform(-1, 2))


KINDS = ["normal"] * 4 + ["rectified", "one sign", "heavy tails", "constant", "whole", "binary", "one hot"]


def hard_operands(seed, x_shape, w_shape, channel_axis=-2):
    """`channel_axis` of the second operand meets the last axis of the first, if it is not None."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(["whole", "binary"], 2) if seed % 8 == 7 else rng.choice(KINDS, 2)
    x, w = _base(rng, x_shape, kinds[0]), _base(rng, w_shape, kinds[1])
    if seed % 8 == 6 and channel_axis is not None:  # A large feature that some outputs ignore.
        channel = rng.integers(min(x_shape[-1], w_shape[channel_axis]))
        x[..., channel] = 10 ** rng.uniform(0, rng.choice([4, 30]))
        ignoring = np.moveaxis(w, channel_axis, 0)[channel]
        ignoring[..., rng.integers(ignoring.shape[-1]) :] = 0
    if seed % 8 == 5:
        _near_the_limit(rng, x, w, channel_axis)
    for operand, decades in ((x, 30), (w, rng.choice([6, 30]))):
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            _spoil(rng, operand, decades)
    return [np.clip(operand, -1e30, 1e30).astype(np.float32) for operand in (x, w)]
