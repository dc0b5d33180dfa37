"""Mish, x * tanh(softplus(x)), as TensorFlow Addons declares it. Importing this module registers it."""

import numpy as np
import tailrace as tr

tr.plugins.register_op(
    "Addons>Mish", ["features: T"], ["activations: T"], ["T: {half, float, double}"], shape=lambda x: x
)


@tr.plugins.register_kernel("Addons>Mish")
def mish(x):
    return x * np.tanh(np.log1p(np.exp(x)))


@tr.RegisterGradient("Addons>Mish")
def mish_gradient(op, dy):
    (x,) = op.inputs
    t = tr.tanh(tr.math.softplus(x))
    return dy * (t + x * (1 - t * t) * tr.sigmoid(x))
