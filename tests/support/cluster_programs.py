"""Programs for a client of two workers. Each takes the module, `tf` or `tr`.

python -m tests.support.cluster_programs CLIENT:WORKERS...   runs them for each pair, inside a namespace
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np

from tests.support.clusters import ROOT, Worker
from tests.support.recordings import assert_same_plain, plain

RECORDING = ROOT / "tests/cluster/recorded.json"
A, B = "/job:worker/task:0", "/job:worker/task:1"
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def grid(rows, columns):
    return np.sin(np.arange(rows * columns, dtype=np.float32)).reshape(rows, columns)


def two_variables(tf, first=1.0, second=2.0):
    with tf.device(A):
        a = tf.Variable(first)
    with tf.device(B):
        return a, tf.Variable(second)


@program
def ops(tf):
    with tf.device(B):
        product = tf.matmul(grid(3, 50), grid(50, 40))
        values, indices = tf.math.top_k(product, 2)
    return values, indices, product.device, list(product.shape), (product + 1).device


@program
def dtypes(tf):
    results = []
    for value in ([b"a\0b", b""], [True, False], np.float16([1.5]), np.zeros((0, 3)), np.uint64([2**63]), 7):
        with tf.device(A):
            there = tf.identity(value)
        with tf.device(B):
            results.append(tf.identity(there))
    return results


@program
def variables(tf):
    a, b = two_variables(tf, [1.0, 2.0], grid(4, 2))
    a.assign_add([1.0, 1.0])
    b.assign(b * a)
    b.scatter_update(tf.IndexedSlices(tf.constant([[9.0, 9.0]]), tf.constant([1])))
    return a, b, tf.gather(b, [1, 3]), a.device, b.device


@program
def copies_between_workers(tf):
    with tf.device(A):
        x = tf.tile(grid(2, 3), [300, 200]) * 2
        words = tf.fill([3000], "word")
    with tf.device(B):
        y, lengths = x + 1, tf.strings.length(words)
    with tf.device(A):
        return tf.reduce_max(y - x), y[599, 597:], y.device, tf.reduce_sum(lengths)


@program
def function_on_one_worker(tf):
    layer = tf.function(lambda x, w: tf.nn.relu(tf.matmul(x, w) + 1))
    with tf.device(B):
        results = [layer(tf.constant(grid(2, 3) * k), tf.constant(grid(3, 2))) for k in range(4)]
    return results, results[0].device


@program
def function_that_spans_both(tf):
    a, b = two_variables(tf)

    @tf.function
    def step(x):
        with tf.device(A):
            y = a.assign_add(x) * 2
        with tf.device(B):
            z = b.assign_add(y) + 1
        with tf.device(A):
            return y, z, z - a

    results = [step(tf.constant(float(k))) for k in range(4)]
    return results, [x.device for x in results[0]], a, b


@program
def function_placed_on_one_with_a_variable_on_the_other(tf):
    a, b = two_variables(tf, grid(60, 60), grid(60, 60))
    step = tf.function(lambda x: tf.reduce_sum(a.assign_add(x * b), 0)[:3])
    with tf.device(B):
        return [step(tf.constant(float(k))) for k in range(3)], step(tf.constant(0.0)).device


@program
def function_with_a_local_variable(tf):
    (a, _), local = two_variables(tf), tf.Variable(10.0)

    @tf.function
    def step():
        with tf.device(B):
            return local.assign_add(a * 2) + a

    return step(), step(), local


@program
def dense_layers_across_workers(tf):
    w, v = two_variables(tf, grid(8, 16), grid(16, 4))
    bias, kernel = two_variables(tf, grid(1, 16)[0], grid(4, 2).reshape(2, 2, 1, 2))

    @tf.function
    def forward(x):
        with tf.device(A):
            hidden = tf.nn.relu(tf.nn.bias_add(tf.matmul(x, w), bias))
        with tf.device(B):
            image = tf.nn.conv2d(tf.reshape(hidden, [2, 4, 4, 1]), kernel, 1, "SAME")
            pooled = tf.nn.max_pool2d(tf.nn.relu(image), 2, 2, "VALID")
            return tf.nn.softmax(tf.matmul(hidden, v)), tf.tanh(tf.abs(tf.sin(pooled)))

    return [forward(tf.constant(grid(2, 8))) for _ in range(3)][-1]


@program
def gradients_of_a_convolutional_network(tf):
    kernel, gain = two_variables(tf, grid(9, 2).reshape(3, 3, 1, 2), [0.5, 1.5])

    @tf.function
    def gradients(x):
        with tf.device(B), tf.GradientTape() as tape:
            y = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), gain)
            y = tf.nn.avg_pool2d(tf.nn.max_pool2d(tf.nn.relu(y), 2, 2, "VALID"), 2, 1, "SAME")
            y = tf.matmul(y, tf.transpose(y, [0, 1, 3, 2]))
            loss = tf.reduce_mean(tf.nn.softmax(y) * tf.nn.gelu(y))
        with tf.device(B):
            return loss, tape.gradient(loss, [kernel, gain])

    return gradients(tf.constant(grid(8, 4).reshape(2, 4, 4, 1)))


@program
def loop_that_spans_both(tf):
    a, b = two_variables(tf)

    @tf.function
    def count(n):
        def turn(k, total):
            with tf.device(B):
                more = b.assign_add(1.0)
            with tf.device(A):
                inner = tf.while_loop(lambda x: x < more, lambda x: [x + a], [0.0])[0]
                return k + 1, total + inner

        return tf.while_loop(lambda k, _: k < n, turn, [0, 0.0])[1]

    return count(tf.constant(3)), count(tf.constant(0)), b


@program
def branch_that_spans_both(tf):
    a, b = two_variables(tf)

    @tf.function
    def choose(x):
        with tf.device(A):
            return tf.cond(x > a, lambda: b.assign_add(x) + a, lambda: a.assign_sub(x) * 1)

    return choose(tf.constant(5.0)), choose(tf.constant(-5.0)), a, b


@program
def eager_gradients(tf):
    a, b = two_variables(tf, grid(40, 40), grid(40, 2))
    with tf.GradientTape() as tape:
        with tf.device(A):
            hidden = tf.tanh(tf.matmul(grid(30, 40), a))
        with tf.device(B):
            loss = tf.reduce_mean(tf.matmul(hidden, b) ** 2)
    return loss, [x[:2, :2] for x in tape.gradient(loss, [a, b])]


@program
def gradient_of_a_remote_loop(tf):
    a, _ = two_variables(tf, 1.5)
    power = tf.function(lambda x: tf.while_loop(lambda k, _: k < 3, lambda k, y: (k + 1, y * a), [0, x])[1])
    with tf.GradientTape() as tape, tf.device(A):
        y = power(tf.constant(2.0))
    return y, tape.gradient(y, a)


@program
def training_step_on_a_parameter_server(tf):
    with tf.device(A):
        w, bias = tf.Variable(grid(50, 30)), tf.Variable(np.zeros(30, np.float32))

    @tf.function
    def step(x):
        with tf.device(B):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((tf.matmul(x, w) + bias - 1) ** 2)
            for variable, gradient in zip([w, bias], tape.gradient(loss, [w, bias]), strict=True):
                variable.assign_sub(0.1 * gradient)
        return loss

    return [step(tf.constant(grid(8, 50))) for _ in range(5)], bias[:3]


@program
def lookup_tables(tf):
    with tf.device(A):
        tables = [
            tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], values), -1)
            for values in ([1, 2], [3, 4])
        ]
    return [table.lookup(tf.constant(["b", "c"])) for table in tables]


@program
def failure_of_an_op(tf):
    with tf.device(B):
        return tf.gather(tf.constant([1.0]), [5]) + 1


@program
def failure_in_one_part(tf):
    @tf.function
    def step(x):
        with tf.device(A):
            y = tf.debugging.check_numerics(x / x, "bad")
        with tf.device(B):
            return y + 1

    return step(tf.constant(0.0))


@program
def works_after_failures(tf):
    with tf.device(B):
        return tf.constant(1) + 1


def outcome(tf, name):
    try:
        return plain(PROGRAMS[name](tf))
    except tf.errors.OpError as error:
        if name.startswith("failure"):
            return type(error).__name__
        return f"{type(error).__name__}: {error.message}"


def assert_same(actual, expected):
    assert_same_plain(actual, expected, rtol=1e-4)


def _be_the_client(kind, addresses):
    if kind == "tensorflow":
        import tensorflow as tf  # With its defaults, since they decide which ops it sends.
    else:
        import tailrace as tf
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"worker": addresses}))
    outcomes = {}
    for name in PROGRAMS:
        outcomes[name] = outcome(tf, name)
        if kind == "tensorflow" and name.startswith("failure"):
            from tensorflow.python.eager import context

            context.async_clear_error()
    print(json.dumps(outcomes))


def _run_pairs(pairs):
    start = {
        "tailrace": lambda k: Worker("--task", k),
        "tensorflow": lambda k: Worker.of_tensorflow(k, 7000 + k),
    }
    kinds = {pair: pair.split(":")[1].split("+") for pair in pairs}
    wanted = {(names[k % len(names)], k) for names in kinds.values() for k in (0, 1)}
    outcomes = {}
    with ExitStack() as stack:
        workers = {(kind, k): stack.enter_context(start[kind](k)) for kind, k in wanted}
        for pair, names in kinds.items():
            addresses = [workers[names[k % len(names)], k].address for k in (0, 1)]
            command = [sys.executable, "-m", __spec__.name, "--client", pair.split(":")[0], *addresses]
            env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"}
            outcomes[pair] = json.loads(subprocess.check_output(command, env=env, timeout=120))
    print(json.dumps(outcomes))


if __name__ == "__main__":
    _be_the_client(sys.argv[2], sys.argv[3:]) if sys.argv[1] == "--client" else _run_pairs(sys.argv[1:])
