"""Train a small classifier on any number of processes, with the result of one process on the whole batch.

    python train.py
    mpiexec -n 2 python train.py

To keep MPI off the network: mpiexec -launcher fork -hosts 127.0.0.1 -iface lo -n 2 python train.py
"""

import argparse

import numpy as np

import tailrace as tr

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--batch", type=int, default=96, help="over all processes")
parser.add_argument("--checkpoint", help="the prefix under which the weights are saved")
parser.add_argument("--eager", action="store_true", help="run op by op, without compiling")
options = parser.parse_args()
tr.config.run_functions_eagerly(options.eager)

world = tr.collectives.join_mpi()


class Classifier(tr.Module):
    def __init__(self, random):
        super().__init__()
        self.hidden = tr.Variable(random.normal(size=(2, 32)), dtype=tr.float32)
        self.bias = tr.Variable(tr.zeros(32))
        self.output = tr.Variable(random.normal(size=(32, 2)) / 6, dtype=tr.float32)

    def __call__(self, points):
        return tr.tanh(points @ self.hidden + self.bias) @ self.output


model = Classifier(np.random.default_rng(world.rank))
world.broadcast_variables(model.variables)  # Every process starts from the first one's weights.
optimizer = tr.optimizers.Adam(0.02)


@tr.function
def step(points, labels):
    with tr.GradientTape() as tape:
        loss = tr.reduce_mean(tr.nn.sparse_softmax_cross_entropy_with_logits(labels, model(points)))
    gradients = tape.gradient(loss, model.trainable_variables)
    loss, gradients = world.all_reduce([loss, gradients], "mean")  # in one message
    optimizer.apply(gradients, model.trainable_variables)
    return loss


batches = np.random.default_rng(7)  # The same in every process, each of which takes its share.
for k in range(options.steps):
    points = batches.normal(size=(options.batch, 2)).astype(np.float32)
    labels = (np.hypot(*points.T) > 1.2).astype(np.int32)
    loss = step(*map(tr.constant, world.shard([points, labels])))
    if world.rank == 0 and (k % 50 == 0 or k == options.steps - 1):
        print(f"step {k}: loss {float(loss):.4f}")

if options.checkpoint and world.rank == 0:
    tr.train.Checkpoint(model=model).write(options.checkpoint)
