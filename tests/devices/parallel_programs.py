"""Programs for TensorFlow and tailrace alike. Each takes the module, and the class of parallel devices."""

from pathlib import Path

import numpy as np

from tests.autodiff.programs import raised

RECORDING = Path(__file__).with_name("parallel_recorded.json")
SCRIPTS = {}
PAIR = ["CPU:0", "CPU:1"]


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def packed(tf, device, *values, dtype=None):
    return device.pack([tf.constant(value, dtype) for value in values])


def code(action):
    return raised(action).error_code


def inside(device, action):
    with device:
        return action()


@script
def ops_run_on_each_component(tf, parallel):
    """PAR-1 and PAR-2."""
    device = parallel(["CPU:1", "CPU:0", "CPU:1"])
    x = packed(tf, device, [1.0, 2.0], [3.0, 4.0], [5.0, 6.0])
    with device:
        y = tf.reduce_sum(x * x + 1.0)
        top = tf.math.top_k(x)
    parts = device.unpack(y)
    return [device.components, parts, [part.device for part in parts], device.unpack(list(top))]


@script
def structures(tf, parallel):
    device = parallel(PAIR)
    x = device.pack([{"a": tf.constant(k), "b": [tf.Variable(k + 0.5)]} for k in range(2)])
    return [[part["a"], part["b"]] for part in device.unpack(x)]


@script
def misuse(tf, parallel):
    """PAR-3, PAR-4 and PAR-5."""
    device, one = parallel(PAIR), tf.constant(1.0)
    x = device.pack([one, one])
    return [
        raised(lambda: parallel([])),
        raised(lambda: device.pack([one])),
        raised(lambda: device.pack([1.0, 2.0])),
        raised(lambda: device.unpack(1.0)),
        raised(tf.function(lambda: inside(device, lambda: one), autograph=False)),
        code(lambda: device.pack([x, x])),
        code(lambda: device.pack([one, tf.constant(1)])),
        code(lambda: device.unpack(one)),
        code(lambda: inside(device, lambda: tf.raw_ops.TPUReplicatedInput(inputs=[one] * 3))),
        code(lambda: inside(device, lambda: tf.raw_ops.TPUReplicatedOutput(input=x, num_replicas=3))),
        code(lambda: inside(device, lambda: x * one)),
        code(lambda: x * x),
        code(lambda: inside(tf.device("CPU:0"), lambda: tf.identity(x))),
        code(x.numpy),
        code(lambda: tf.raw_ops.TPUReplicatedInput(inputs=[one])),
    ]


@script
def one_component_copies_out(tf, parallel):
    """PAR-5."""
    x = packed(tf, parallel(["CPU:1"]), [1, 2])
    return inside(tf.device("CPU:0"), lambda: x + 1)


@script
def differing_shapes(tf, parallel):
    """PAR-6."""
    device = parallel(PAIR)
    x = packed(tf, device, [[1.0, 2.0]], [[3.0, 4.0, 5.0]])
    total = tf.function(lambda x: tf.reduce_sum(x, 1))
    with device:
        results = [tf.shape(x), total(x)]
    return [x.shape.as_list(), device.unpack(results)]


@script
def variables(tf, parallel):
    """PAR-7."""
    device = parallel(PAIR)
    x = packed(tf, device, 3.0, -2.0)
    with device:
        v = tf.Variable(7.0)
        first = v.read_value()
        v.assign(x)
        second = v.read_value()
        v.assign_add(v * v)
    return [device.unpack(value) for value in (first, second, v)]


@script
def tapes_and_functions(tf, parallel):
    device = parallel(PAIR)
    x = packed(tf, device, [[1.0, 2.0]], [[3.0, -4.0]])
    with device:
        w = tf.Variable([[0.5], [0.25]])

        def loss(x):
            y = tf.tanh(x @ w) + tf.gather(w, 1)
            y = tf.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, y * y), (0, y))[1]
            return tf.reduce_mean(tf.cond(y[0, 0] > 1, lambda: y * 2, lambda: y * 3))

        results = []
        for run in (lambda x: tf.reduce_mean(tf.tanh(x @ w) ** 2), tf.function(loss, autograph=False)):
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = run(x)
            results += [y, *map(tf.convert_to_tensor, tape.gradient(y, [x, w]))]
    return device.unpack(results)


@script
def function_makes_a_variable(tf, parallel):
    device, made = parallel(PAIR), []

    @tf.function(autograph=False)
    def count(x):
        if not made:
            made.append(tf.Variable(10))
        return made[0].assign_add(x)

    ids = device.device_ids
    with device:
        results = [count(ids), count(ids)]
    return device.unpack(results)


@script
def nested(tf, parallel):
    """PAR-10."""
    inner = parallel(PAIR)
    outer = parallel([inner.device_ids.device, "CPU:2"])
    x = outer.pack([packed(tf, inner, 1.0, 2.0), tf.constant(3.0)])
    three = outer.pack([packed(tf, inner, 3.0, 3.0), tf.constant(3.0)])
    first, second = outer.unpack(inside(outer, lambda: x * three))
    return [inner.unpack(first), second]


@script
def ids_and_printing(tf, parallel):
    """PAR-11."""
    device = parallel(["CPU:2", "CPU:1"])
    text = str(device.device_ids)
    return [device.unpack(device.device_ids), text[text.index("{") : text.index("}") + 1]]


@script
def reductions(tf, parallel):
    """PAR-8."""
    device, results = parallel(["CPU:0", "CPU:1", "CPU:2"]), []
    for dtype in ("float32", "float16", "float64", "int32", "int64"):
        x = packed(tf, device, [1, -7, 0], [2, -1, 4], [4, -3, 1], dtype=dtype)
        for merge, final in [("Add", "Id"), ("Add", "Div"), ("Mul", "Id"), ("Min", "Id"), ("Max", "Div")]:
            keys = {"group_size": 3, "group_key": 1, "instance_key": 100 + len(results)}
            with device:
                results.append(
                    tf.raw_ops.CollectiveReduceV2(
                        input=x, **keys, ordering_token=[], merge_op=merge, final_op=final
                    )
                )
    return device.unpack(results)


@script
def gathers_and_first_versions(tf, parallel):
    device = parallel(["CPU:1", "CPU:0"])
    x, ops = packed(tf, device, [[1.0, 2.0]], [[3.0, 4.0]]), tf.raw_ops

    def run(x, first):
        keys = [{"group_size": 2, "group_key": 2, "instance_key": first + k} for k in range(3)]
        return [
            ops.CollectiveGatherV2(input=x, **keys[0], ordering_token=[]),
            ops.CollectiveGather(input=x, **keys[1], shape=[2, 2]),
            ops.CollectiveReduce(input=x, **keys[2], merge_op="Add", final_op="Div", subdiv_offsets=[0]),
        ]

    with device:
        results = [run(x, 200), tf.function(lambda x: run(x, 210)[0], autograph=False)(x)]
    return device.unpack(results)


@script
def broadcasts(tf, parallel):
    device, ops = parallel(PAIR), tf.raw_ops
    x, ids = packed(tf, device, [1, 2], [3, 4]), device.device_ids
    first, second = ({"group_size": 2, "group_key": 3, "instance_key": k} for k in (300, 301))
    old = tf.function(
        lambda x, k: tf.cond(
            k > 0,
            lambda: ops.CollectiveBcastSend(input=x, **first, shape=[2]),
            lambda: ops.CollectiveBcastRecv(T=x.dtype, **first, shape=[2]),
        ),
        autograph=False,
    )
    new = tf.function(
        lambda x, k: tf.cond(
            k < 1,
            lambda: ops.CollectiveBcastSendV2(input=x, **second),
            lambda: ops.CollectiveBcastRecvV2(T=x.dtype, **second, shape=[2]),
        ),
        autograph=False,
    )
    with device:
        results = [old(x, ids), new(x, ids)]
    return device.unpack(results)


@script
def collectives_have_no_gradient(tf, parallel):
    x, keys = tf.constant(np.float32([1, 2])), {"group_size": 1, "group_key": 4, "instance_key": 400}
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.raw_ops.CollectiveReduceV2(input=x, **keys, ordering_token=[], merge_op="Add", final_op="Id")
    return [y, raised(lambda: tape.gradient(y, x))]
