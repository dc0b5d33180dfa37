"""Short training runs. Each takes `tf` or `tr`, whose `optimizers` are Keras's and ours."""

import numpy as np

OPTIMIZERS = {
    "sgd": lambda o: o.SGD(0.1),
    "momentum": lambda o: o.SGD(0.1, momentum=0.9),
    "nesterov": lambda o: o.SGD(0.1, 0.5, True, weight_decay=0.1),
    "adam": lambda o: o.Adam(0.1),
    "amsgrad": lambda o: o.Adam(0.1, 0.5, 0.6, 1e-3, amsgrad=True),
    "adamw": lambda o: o.AdamW(0.1, weight_decay=0.2),
    "clipnorm": lambda o: o.SGD(0.1, clipnorm=2.0),
    "clipvalue": lambda o: o.SGD(0.1, clipvalue=0.5),
    "global_clipnorm": lambda o: o.Adam(0.1, global_clipnorm=2.0),
    "loss_scale": lambda o: o.SGD(0.1, loss_scale_factor=8.0),
    "schedule": lambda o: o.AdamW(o.schedules.ExponentialDecay(0.1, 2, 0.5), weight_decay=0.2),
    "rate_without_step": lambda o: o.SGD(lambda: 0.25),
}

SCHEDULES = {
    "exponential": lambda s: s.ExponentialDecay(0.1, 3, 0.5),
    "staircase": lambda s: s.ExponentialDecay(0.1, 3, 0.5, staircase=True),
    "inverse_time": lambda s: s.InverseTimeDecay(0.1, 3, 2.0),
    "inverse_staircase": lambda s: s.InverseTimeDecay(0.1, 3, 2.0, True),
    "polynomial": lambda s: s.PolynomialDecay(0.1, 4, 0.01, power=2.0),
    "cycle": lambda s: s.PolynomialDecay(0.1, 4, cycle=True),
    "cosine": lambda s: s.CosineDecay(0.1, 6, alpha=0.1),
    "warmup": lambda s: s.CosineDecay(0.0, 4, alpha=0.1, warmup_target=0.2, warmup_steps=3),
    "piecewise": lambda s: s.PiecewiseConstantDecay([2, 5], [1.0, 0.5, 0.1]),
}


def rates(tf, name):
    schedule = SCHEDULES[name](tf.optimizers.schedules)
    return [float(schedule(tf.constant(step, tf.int64))) for step in range(10)]


def new_variables(tf):
    """One has a constraint, and the table gets sparse gradients."""
    start = np.random.default_rng(0).normal
    return [
        tf.Variable(start(size=(2, 3)).astype(np.float32), name="kernel"),
        tf.Variable(np.float32(1), name="bias", constraint=lambda x: tf.raw_ops.Maximum(x=x, y=0.95)),
        tf.Variable(start(size=(5, 2)).astype(np.float32), name="table"),
    ]


def gradients(tf, step):
    draw = np.random.default_rng(step).normal
    kernel, bias, rows = (tf.constant(draw(size=shape), tf.float32) for shape in ((2, 3), (), (3, 2)))
    return [kernel, bias, tf.IndexedSlices(rows, tf.constant([1, step % 4, 1]), tf.constant([5, 2]))]


def state(optimizer, variables):
    return [np.asarray(x.numpy()).tolist() for x in (*variables, *optimizer.variables)]


def train(tf, name, wrap=lambda step: step):
    optimizer, variables = OPTIMIZERS[name](tf.optimizers), new_variables(tf)
    optimizer.exclude_from_weight_decay(var_names=["^bi"])

    @wrap
    def step(kernel, bias, rows, indices):
        table = tf.IndexedSlices(rows, indices, tf.constant([5, 2]))
        if name == "loss_scale":  # Keras cannot divide slices.
            table = tf.convert_to_tensor(table)
        optimizer.apply_gradients(zip([kernel, bias, table], variables, strict=True))

    for number in range(5):
        if number == 3 and name == "adam":
            optimizer.learning_rate = 0.01
        kernel, bias, table = gradients(tf, number)
        step(kernel, bias, table.values, table.indices)
    return state(optimizer, variables)
