"""Programs about devices, for TensorFlow and tailrace alike. All but `configure` need three CPUs."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from tests.autodiff.programs import raised

RECORDING = Path(__file__).with_name("recorded.json")
SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def outcome(action):
    try:
        return action()
    except Exception as error:
        return error


def on(tf, *names_and_action):
    *names, action = names_and_action
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(tf.device(name))
        return action()


@contextmanager
def setting(get, change, value):
    before = get()
    change(value)
    try:
        yield
    finally:
        change(before)


def configure(tf):
    """EAGER-1. It must be the first thing that its process does."""
    config, threading = tf.config, tf.config.threading
    [cpu], part = config.list_physical_devices(), config.LogicalDeviceConfiguration
    steps = [
        lambda: [repr(cpu), config.list_physical_devices("GPU"), repr(config.get_visible_devices())],
        lambda: config.get_logical_device_configuration(cpu),
        lambda: config.set_logical_device_configuration(cpu, [part(memory_limit=1)]),
        lambda: config.set_logical_device_configuration("CPU", [part()]),
        lambda: config.set_logical_device_configuration(cpu, [part()] * 3),
        lambda: repr(config.get_logical_device_configuration(cpu)),
        lambda: config.set_visible_devices([], "GPU"),
        lambda: config.set_visible_devices(cpu, "CPU"),
        lambda: config.set_visible_devices(["CPU"]),
        lambda: [threading.get_intra_op_parallelism_threads(), threading.get_inter_op_parallelism_threads()],
        lambda: [
            threading.set_intra_op_parallelism_threads(3),
            threading.set_inter_op_parallelism_threads(2),
        ],
        lambda: [threading.get_intra_op_parallelism_threads(), threading.get_inter_op_parallelism_threads()],
        lambda: [repr(config.list_logical_devices()), config.list_logical_devices("GPU")],
        lambda: config.set_logical_device_configuration(cpu, [part()] * 3),
        lambda: config.set_logical_device_configuration(cpu, [part()] * 2),
        lambda: config.set_visible_devices([], "CPU"),
        lambda: on(tf, config.list_logical_devices()[2], lambda: tf.constant(1.0).device),
        lambda: [config.get_soft_device_placement(), config.functions_run_eagerly()],
        lambda: [config.experimental.get_device_policy(), config.experimental.get_synchronous_execution()],
        lambda: config.experimental.set_device_policy("loud"),
    ]
    return [outcome(step) for step in steps]


NAMES = [
    *("", "cpu", "CPU:0", "/cpu:2", "gpu:1", "/CPU:*", "/device:cpu:1", "/device:CPU", "/job:a/task:1"),
    *("/job:a/replica:x", "/cpu:0/gpu:0", "foo", "/foo:1", "TPU:0", "/device:FOO:1", "/task:*", "CPU:7"),
    *("/job:localhost", "/device:CPU:0:1", "/physical_device:CPU:0", "/task:0/cpu:1/", "/job:a:b"),
    *("CPU:01", "/device:*", "/device:*:1", "/job:localhost/replica:0/task:0/device:CPU:2"),
]


@script
def specs(tf):
    spec = tf.DeviceSpec
    worker = spec(job="worker", task="1", device_type="gpu")
    return [
        [outcome(lambda name=name: spec.from_string(name).to_string()) for name in NAMES],
        [
            repr(worker),
            worker.replace(task=None, device_index=2).to_string(),
            spec(device_index=1).to_string(),
        ],
        worker.make_merged_spec(spec.from_string("/task:3/cpu:1")).to_string(),
        [worker == spec.from_string(worker.to_string()), len({worker, worker.replace()})],
    ]


@script
def placement(tf):
    """EAGER-9, with soft placement and without."""
    x = tf.constant(1.0)

    def places():
        return [outcome(lambda name=name: on(tf, name, lambda: (x + x).device)) for name in NAMES]

    with setting(tf.config.get_soft_device_placement, tf.config.set_soft_device_placement, False):
        strictly = places()
    return [places(), strictly, [raised(lambda bad=bad: on(tf, bad, list)) for bad in (3, lambda op: "")]]


@script
def nesting(tf):
    nests = [("CPU:2", inner) for inner in (None, "", "/job:localhost", "CPU", "GPU:0", "CPU:1")]
    in_graphs = [*nests, ("/job:a", "cpu:1", "/task:2"), ("CPU:1", "GPU"), ("/job:a", None, "CPU:1")]

    def place():
        return (tf.constant(1.0) + 1).device

    eagerly, traced = [on(tf, *names, place) for names in nests], []
    tf.function(
        lambda: traced.extend([tf.executing_eagerly(), *(on(tf, *names, place) for names in in_graphs)]),
        autograph=False,
    ).get_concrete_function()
    with tf.Graph().as_default():
        built = [on(tf, *names, place) for names in in_graphs]
    return [eagerly, traced, built, tf.executing_eagerly()]


@script
def tensors_and_variables(tf):
    """EAGER-2 and EAGER-31."""
    x = on(tf, "CPU:1", lambda: tf.constant([[1.0, 2.0], [3.0, 4.0]]))
    v = on(tf, "CPU:1", lambda: tf.Variable(x))
    made = []

    @tf.function(autograph=False)
    def create():
        if not made:
            made.append(on(tf, "CPU:2", lambda: tf.Variable(1.0)))

    create()
    results = [
        *(x, x @ x, x[0], v + 1, v.read_value()),
        *on(tf, "CPU:2", lambda: [x @ x, v @ v, tf.identity(x), v.read_value(), v.sparse_read([1])]),
    ]
    return [
        [[y, y.device, y.backing_device] for y in results],
        [v.device, v.handle.device, tf.Variable(x).device, made[0].device],
        on(tf, "CPU:2", lambda: tf.function(lambda y: y @ v, autograph=False)(x).device),
    ]


@script
def policies(tf):
    """EAGER-10."""
    here, there = tf.constant([1.0]), on(tf, "CPU:1", lambda: tf.constant([2.0]))
    count = on(tf, "CPU:1", lambda: tf.cast(there, tf.int32))
    v, double = on(tf, "CPU:1", lambda: tf.Variable([3.0])), tf.function(lambda x: x * 2, autograph=False)
    steps = [
        *(lambda: there + there, lambda: count + count, lambda: here + here, lambda: v + 1),
        *(lambda: tf.identity(there), lambda: double(there), lambda: v.assign(here).numpy()),
    ]
    experimental, outcomes = tf.config.experimental, {}
    for policy in ("explicit", "silent_for_int32", "silent"):
        with setting(experimental.get_device_policy, experimental.set_device_policy, policy):
            outcomes[policy] = [
                outcome(lambda step=step, name=name: on(tf, name, step))
                for step in steps
                for name in ("", "CPU:1")
            ]
    return outcomes


@script
def named_variables(tf):
    """EAGER-27 and EAGER-28."""
    ops = tf.raw_ops

    def handle(device="CPU:0", container="a", name="shared"):
        return on(
            tf,
            device,
            lambda: ops.VarHandleOp(dtype=tf.float32, shape=[2], container=container, shared_name=name),
        )

    def read(resource, dtype=tf.float32):
        return outcome(lambda: ops.ReadVariableOp(resource=resource, dtype=dtype))

    def destroy(strictly):
        return raised(lambda: ops.DestroyResourceOp(resource=handle(), ignore_lookup_error=not strictly))

    unassigned = read(handle())
    ops.AssignVariableOp(resource=handle(), value=[1.0, 2.0])
    return [
        [
            unassigned,
            read(handle()),
            read(handle("CPU:1")),
            read(handle(container="b")),
            read(handle(name="c")),
        ],
        read(handle(), tf.int32),
        raised(lambda: ops.AssignAddVariableOp(resource=handle(), value=[1.0, 2.0, 3.0])),
        [destroy(True), read(handle()), destroy(True), destroy(False)],
    ]


def train(tf):
    w, x = tf.Variable([[1.0, 2.0], [3.0, 4.0]]), tf.constant([[0.5, -0.25]])
    loop = tf.function(
        lambda y: tf.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, y @ w), (0, y))[1], autograph=False
    )
    for _ in range(3):
        with tf.GradientTape() as tape:
            hidden = on(tf, "CPU:2", lambda: x @ w)
            loss = tf.reduce_sum(loop(hidden) * w[0])
        w.assign_sub(tape.gradient(loss, w) / 1024)
    return [w.numpy(), loss]


@script
def training(tf):
    """ASYNC-1: tapes, variables and functions, on devices and queued."""
    mode = tf.config.experimental
    with setting(mode.get_synchronous_execution, mode.set_synchronous_execution, False):
        with tf.experimental.async_scope():
            queued = [mode.get_synchronous_execution(), on(tf, "CPU:1", lambda: train(tf))]
    return [train(tf), on(tf, "CPU:1", lambda: train(tf)), queued]


@script
def functions_run_eagerly(tf):
    seen = []
    f = tf.function(lambda: seen.append(tf.executing_eagerly()), autograph=False)
    with setting(tf.config.functions_run_eagerly, tf.config.run_functions_eagerly, True):
        f(), f()
    f(), f()
    return seen


@script
def dlpack(tf):
    """DLP-2 and DLP-4."""
    exchange = tf.experimental.dlpack
    capsule = np.arange(6, dtype=np.int16).reshape(2, 1, 3).__dlpack__()
    return [
        exchange.from_dlpack(capsule),
        raised(lambda: exchange.from_dlpack(capsule)),
        raised(lambda: exchange.from_dlpack(np.ones(2))),
        raised(lambda: exchange.from_dlpack(np.ones((2, 3)).T.__dlpack__())),
        raised(lambda: exchange.to_dlpack(np.ones(2))),
        raised(lambda: exchange.to_dlpack(tf.Variable(1.0))),
        exchange.from_dlpack(exchange.to_dlpack(on(tf, "CPU:1", lambda: tf.constant([True])))).device,
    ]
