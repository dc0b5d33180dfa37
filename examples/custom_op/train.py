"""Run and train a model that has an op of its own: python examples/custom_op/train.py"""

from pathlib import Path

import numpy as np
import tailrace as tr

import mish_plugin  # noqa: F401  (Not needed once it is installed.)

model = tr.load(Path(__file__).with_name("model"))
x = np.random.default_rng(0).normal(size=(256, 2)).astype(np.float32)
target = x[:, :1] * x[:, 1:]
optimizer = tr.optimizers.Adam(0.05)


@tr.function
def step():
    with tr.GradientTape() as tape:
        loss = tr.reduce_mean((model(x) - target) ** 2)
    variables = model.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
    return loss


for count in range(201):
    loss = step()
    if count % 50 == 0:
        print(f"step {count:3}  loss {loss:.4f}")
