"""Programs that build and run graphs under TensorFlow's Python names. Each takes `tf` or `tr`."""

from pathlib import Path

import numpy as np

from tests.support.recordings import plain

RECORDING = Path(__file__).parents[1] / "graph/recorded/programs.json"
FIRST_VERSION_GRAPH = RECORDING.with_name("first_version.pb")
PROGRAMS = {}


def program(function):
    """It runs with a new graph as the default."""

    def in_graph(tf):
        with tf.Graph().as_default() as graph:
            return function(tf, tf.compat.v1, graph)

    PROGRAMS[function.__name__] = in_graph


def eager_program(function):
    PROGRAMS[function.__name__] = lambda tf: function(tf, tf.compat.v1)


class Failure:
    def __init__(self, error):
        self.classes = [cls.__name__ for cls in type(error).__mro__]


def failure(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return Failure(error)
    return "no error"


def describe(value):
    """What counts of one result. Whether a session gives an array or a NumPy scalar is part of it."""
    if isinstance(value, Failure):
        return {"raises": value.classes}
    if isinstance(value, np.ndarray | np.generic):
        rounded = np.round(value.astype(float), 4) if value.dtype.kind == "f" else value
        return [type(value).__name__, str(value.dtype), plain(rounded.tolist(), describe)]
    return repr(value) if isinstance(value, bytes) else value


def names(items):
    return [item.name for item in items]


@program
def composite_fetches(tf, v1, graph):
    ragged = tf.ragged.constant([[[1, 2], []], [[3]]]) * 2
    sparse, slices = tf.sparse.from_dense([0, 5]), tf.IndexedSlices(tf.ones([1, 2]), tf.constant([3]))
    with v1.Session() as session:
        rows, rest = session.run([ragged, {"sparse": sparse, "slices": slices}])
        described = rows.to_list(), rows.shape, rows.ragged_rank, str(rows.dtype), rows.values.to_list()
        kinds = [type(x).__name__ for x in (rows, *rest.values())]
        return described, kinds, rows.flat_values, rows.nested_row_splits, rest


@program
def composite_feeds(tf, v1, graph):
    ragged, sparse = (
        v1.ragged.placeholder(tf.int32, 1, [], "r"),
        v1.sparse_placeholder(tf.float32, [None, 2], "s"),
    )
    slices = tf.IndexedSlices(v1.placeholder(tf.float32, [None]), v1.placeholder(tf.int32, [None]))
    sums, dense = tf.reduce_sum(ragged, 1), tf.sparse.to_dense(sparse)
    rows, entries = v1.ragged.constant_value([[1, 2], [], [3]]), ([[1, 0]], [7.0], [2, 2])
    with v1.Session() as session:
        return [
            rows.values,
            names([ragged.flat_values, ragged.row_splits, sparse.indices, sparse.values, sparse.dense_shape]),
            session.run(sums, {ragged: rows}),
            session.run(sums, {ragged: session.run(ragged + 1, {ragged: rows})}),
            [session.run(dense, {sparse: x}) for x in (entries, v1.SparseTensorValue(*entries))],
            session.make_callable(dense, [sparse])(entries),
            session.run(slices.values * 2, {slices: ([1.5], [4], None)}),
            failure(session.run, dense, {sparse: 1.0}),
        ]


@program
def errors_wait_for_a_fetch(tf, v1, graph):
    quotient, other = tf.constant(1) // 0, tf.constant(2)
    with v1.Session() as session:
        return session.run(other), failure(session.run, quotient)


@program
def seeded_random_numbers(tf, v1, graph):
    v1.set_random_seed(3)
    first, own = tf.random.uniform([2]), tf.random.normal([2], seed=5)
    branch = tf.cond(first[0] < 2, lambda: tf.random.uniform([2]), lambda: first)
    graph.seed += 1
    drawn = [first, own, branch, tf.random.truncated_normal([2]), tf.random.shuffle(tf.range(5))]
    with v1.Session() as session, v1.Session() as other:
        return graph.seed, session.run(drawn), session.run([first, own]), other.run(first)


@eager_program
def a_graph_has_a_seed_of_its_own(tf, v1):
    def reseeded():
        tf.random.set_seed(8)
        return tf.random.uniform([2])

    tf.random.set_seed(7)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        unseeded = graph.seed, session.run(tf.random.uniform([2], seed=1))
        tf.random.set_seed(9)
    found = unseeded, tf.function(reseeded, autograph=False)().numpy(), tf.random.uniform([2]).numpy()
    tf.random.set_seed(None)
    return found


@eager_program
def shapes_and_versions_as_files_have_them(tf, v1):
    protos = [tf.TensorShape(dims).as_proto() for dims in (None, [], [None, 0, 2])]
    version, producer = tf.version, tf.Graph().as_graph_def().versions.producer
    return (
        [(proto.SerializeToString(), str(tf.TensorShape(proto))) for proto in protos],
        [tf.__version__ == version.VERSION, producer == version.GRAPH_DEF_VERSION],
        [version.GRAPH_DEF_VERSION_MIN_CONSUMER, version.GRAPH_DEF_VERSION_MIN_PRODUCER],
    )


def dims(tensor):
    return None if tensor.shape.rank is None else tensor.shape.as_list()


def dense_layer(tf, v1):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        with tf.device("/cpu:0"):
            product = tf.matmul(x, tf.constant([[1.0, 2, 3], [4, 5, 6]], name="w"), name="product")
        tf.nn.relu(product, name="y")
    return graph.as_graph_def()


@program
def scopes_prefix_names(tf, v1, graph):
    made = [tf.constant(1, name="c"), tf.constant(1, name="c")]
    with tf.name_scope("a") as first:
        made.append(tf.constant(1, name="c"))
        with tf.name_scope("b") as inner:
            made += [tf.constant(1), tf.identity(made[0], name=inner)]
            scope = graph.get_name_scope(), tf.get_current_name_scope()
        with graph.name_scope(None):
            made.append(tf.constant(1, name="top"))
    with tf.name_scope("a") as second, tf.name_scope(first):
        made.append(tf.constant(1, name="c"))
    made.append(tf.constant(1, name="a"))
    return names(made), first, second, scope, failure(tf.constant, 1, name="no spaces")


@eager_program
def scopes_prefix_variables(tf, v1):
    made = []
    for _ in range(2):
        with tf.name_scope("a") as outer, tf.name_scope("b"):
            made += [tf.Variable(1.0), tf.Variable(1.0, name="w")]
    with tf.name_scope("c"), tf.name_scope(outer):
        made.append(tf.Variable(1.0, name="w"))
    return names(made), outer, tf.group(made), tf.no_op(), failure(v1.placeholder, tf.float32)


@program
def operations_describe_themselves(tf, v1, graph):
    x = v1.placeholder(tf.float32, [None, 4], "x")
    first = tf.no_op("first")
    with tf.control_dependencies([first]), tf.device("/job:a"), graph.device("CPU:0"):
        y = tf.matmul(x, x, transpose_b=True, name="y")
    op = graph.get_operation_by_name("y")
    return [
        [op.name, op.type, op.device, names(op.inputs), names(op.outputs), names(op.control_inputs)],
        [op is y.op, y.graph is graph, graph.get_tensor_by_name("y:0") is y, y.value_index, dims(y)],
        [op.get_attr("transpose_b"), op.get_attr("T").name, len(x.op.get_attr("shape").dim)],
        [list(op.node_def.input), sorted(op.node_def.attr), op.op_def.name, names(x.consumers())],
        [names(graph.get_operations()), failure(op.get_attr, "absent")],
        [failure(graph.get_tensor_by_name, name) for name in ("absent:0", "y:1", "y", "y:a")],
        [failure(graph.get_operation_by_name, name) for name in ("absent", "y:0", 3)],
    ]


@program
def tensors_compare_by_identity(tf, v1, graph):
    a, b, v = tf.constant(1.0), tf.constant(1.0), tf.Variable(1.0)
    return a == a, a == b, a != b, a == 1, len({a, b, a, v, v}), b in [a], failure(bool, a)


@program
def colocation(tf, v1, graph):
    with tf.device("/cpu:0"):
        b = tf.constant(1, name="b")
    a = tf.constant(1, name="a")
    with graph.colocate_with(b), v1.colocate_with(a.op):
        c = tf.constant(1, name="c")
    with graph.colocate_with(c):
        d = tf.constant(1, name="d")
    return [(x.op.colocation_groups(), x.device) for x in (a, c, d)], c.op.get_attr("_class")


@program
def collections_and_finalize(tf, v1, graph):
    with tf.name_scope("layer"):
        tf.Variable(1.0, name="w"), tf.Variable(1.0, name="w"), tf.Variable(0, trainable=False)
    local = v1.Variable(1.0, trainable=False, collections=[v1.GraphKeys.LOCAL_VARIABLES], name="local")
    v1.add_to_collection("losses", local)
    graph.finalize()
    return [
        *map(names, (v1.global_variables(), v1.trainable_variables("layer/w_"), v1.local_variables())),
        [names(graph.get_collection("losses")), graph.finalized, isinstance(local, tf.Variable)],
        [failure(tf.constant, 1), failure(graph.add_to_collection, "losses", 1)],
    ]


@program
def fetch_structures(tf, v1, graph):
    x = v1.placeholder(tf.float32, [None], "x")
    scale = v1.placeholder_with_default(2.0, [], "scale")
    y, text = tf.multiply(x, scale, name="y"), tf.constant("a")
    with v1.Session() as session:
        return [
            session.run({"a": [y, "y:0"], "b": (tf.no_op(), scale, text), "c": []}, {x: [1, 2]}),
            session.run(y, {"x:0": np.array([1.5]), scale: 3}),
            session.run([y, "y"], {x: [1], scale: 5}),
            [y.eval({x: [4]}), session.make_callable(y, [x])([5]), session.run([])],
            session.run(tf.cast(x, tf.int32) + 1, {x: [1]}),
        ]


@program
def bad_runs(tf, v1, graph):
    x, count = v1.placeholder(tf.float32, [2], "x"), v1.placeholder(tf.int32)
    y = -x
    with tf.Graph().as_default():
        stranger = tf.constant(1)
    session = v1.Session()
    found = [
        *(failure(session.run, y, feeds) for feeds in ({}, {x: [1, 2, 3]}, {"x": [1, 2]}, {x: y}, {y: 1})),
        *(failure(session.run, fetch) for fetch in (None, stranger, 3)),
        failure(y.eval),
        session.run(count, {count: np.array([1.5])}),
    ]
    session.close()
    session.close()
    return found, failure(session.run, y, {x: [1, 2]})


@program
def variables_live_in_sessions(tf, v1, graph):
    v = tf.Variable([1.0, 2.0], name="v")
    twice = tf.Variable(v.initial_value * 2)
    add, reset = v.assign_add([1.0, 1.0]), v.assign([0.0, 0.0], read_value=False)
    with tf.control_dependencies([add]):
        after = v * 10
    with v1.Session() as session, v1.Session().as_default() as other:
        found = [failure(session.run, v), session.run(v1.is_variable_initialized(v))]
        session.run(v1.global_variables_initializer())
        found += [session.run(x) for x in (add, v, after, twice, reset, v)]
        v.initializer.run()
        return found, v.eval(other), v.name, v.op.name, session.run(v1.assign_sub(twice, [1.0, 1.0]))


@program
def training_reads_before_it_updates(tf, v1, graph):
    a, b = tf.Variable(2.0), tf.Variable(3.0)
    loss = a * b
    gradients = tf.gradients(loss, [a, b])
    with tf.control_dependencies([loss]):
        step = tf.group([v.assign_sub(0.1 * g) for v, g in zip((a, b), gradients, strict=True)])
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        return [session.run([step, loss]) for _ in range(3)], session.run([a, b])


@program
def tapes_watch_variables(tf, v1, graph):
    a, frozen = tf.Variable(2.0), tf.Variable(5.0, trainable=False)
    with tf.GradientTape() as tape:
        b = tf.Variable(3.0)
        y = tf.function(lambda: a * a)() * b * frozen
    *gradients, none = tape.gradient(y, [a, b, frozen])
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        return session.run(gradients), none


@program
def assertions_can_be_waited_for(tf, v1, graph):
    x = v1.placeholder(tf.float32, [])
    checks = [v1.assert_positive(x), tf.raw_ops.Assert(condition=x < 5, data=[x])]
    with tf.control_dependencies(checks):
        y = tf.identity(x)
    with v1.Session() as session:
        return [session.run(y, {x: 1}), *(failure(session.run, y, {x: value}) for value in (-1, 6))]


@program
def gradient_names_and_kinds(tf, v1, graph):
    x, unused = v1.placeholder(tf.float32, [3]), tf.constant(1.0)
    table = tf.Variable(np.ones((4, 2), np.float32))
    y = tf.reduce_sum(x * x * x)
    first, none = tf.gradients(y, [x, unused])
    (second,) = tf.gradients([first, y], x, grad_ys=[tf.constant([1.0, 0, 2]), None])
    (rows,) = tf.gradients(tf.gather(table, [3, 1]) * 2, table)
    with v1.Session() as session:
        session.run(table.initializer)
        found = session.run([first, second, rows], {x: [1, 2, 3]})
    return [g.name.split("/")[0] for g in (first, second)], none, found[:2], found[2].values, found[2].indices


@program
def control_flow(tf, v1, graph):
    x, v = v1.placeholder(tf.float32, []), tf.Variable(2.0)
    _, power = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, 1.0))
    y = tf.cond(x > 0, lambda: power * v, lambda: tf.function(lambda t: t * t)(x))
    count = v1.while_loop(lambda i: i < 4, lambda i: i + 1, [0])
    fetches = [y, count, *tf.gradients(y, [x, v])]
    with v1.Session() as session:
        session.run(v.initializer)
        return [session.run(fetches, {x: value}) for value in (2, -3)]


@program
def partial_runs(tf, v1, graph):
    a, b = v1.placeholder(tf.float32, []), v1.placeholder(tf.float32, [])
    noise = tf.random.uniform([])
    first = a + noise
    second = first * b - noise * b
    with v1.Session() as session:
        handle = session.partial_run_setup([first, second], [a, b])
        session.partial_run(handle, first, {a: 2})
        found = session.partial_run(handle, second, {b: 3})
        early = session.partial_run_setup([second], [a, b])
        return found, failure(session.partial_run, handle, first), failure(session.partial_run, early, second)


@program
def devices(tf, v1, graph):
    with tf.device("/cpu:1"):
        y = v1.placeholder_with_default(1.0, []) + 1

    def run(**config):
        with v1.Session(config=v1.ConfigProto(**config)) as session:
            return session.run(y), names(session.list_devices())

    return failure(run), run(allow_soft_placement=True), run(device_count={"CPU": 2})


@program
def importing(tf, v1, graph):
    graph_def = v1.GraphDef()
    graph_def.ParseFromString(dense_layer(tf, v1).SerializeToString())
    nothing = tf.import_graph_def(graph_def, name="")
    given = tf.constant([[1.0, -1.0]], name="given")
    mapped = tf.graph_util.import_graph_def(graph_def, {"x:0": given}, ["y:0", "product", "x:0"])
    with tf.name_scope("outer"):
        again = [tf.import_graph_def(graph_def, return_elements=["y"], name=n)[0] for n in (None, None, "")]
    clash = tf.import_graph_def(graph_def, return_elements=["y:0"], name="")
    graph_def.Clear()
    y = graph.get_tensor_by_name("y:0")
    with v1.Session() as session:
        values = session.run(
            ["y:0", mapped[0], tf.gradients(y, graph.get_tensor_by_name("x:0"))], {"x:0": [[1, 1]]}
        )
    return nothing, names(mapped + again + clash), dims(y), dims(mapped[0]), mapped[1].device, values


@program
def bad_imports(tf, v1, graph):
    good = dense_layer(tf, v1)

    def changed(**fields):
        graph_def = v1.GraphDef.FromString(good.SerializeToString())
        graph_def.node.add(**fields)
        return failure(tf.import_graph_def, graph_def)

    return [
        failure(tf.import_graph_def, good, return_elements=["absent:0"]),
        failure(tf.import_graph_def, good, return_elements=["y:3"]),
        failure(tf.import_graph_def, good, {"absent:0": tf.constant(1.0)}),
        failure(tf.import_graph_def, good, {"x:0": tf.constant([[1, 2]])}),
        failure(tf.import_graph_def, "text"),
        changed(name="z", op="Frobnicate"),
        changed(name="x", op="NoOp"),
        changed(name="z", op="NoOp", input=["^absent"]),
        changed(name="z", op="NoOp", input=["^z"]),
    ]


@program
def freezing(tf, v1, graph):
    ids = v1.placeholder(tf.int32, [None], "ids")
    table, scale = tf.Variable([[1.0, 2], [3, 4]]), tf.Variable(2.0)
    tf.multiply(tf.gather(table, ids), scale, name="y")
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        session.run(scale.assign(5.0))
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["y"])
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(frozen, name="")
        return session.run("y:0", {"ids:0": [1]}), any("Var" in node.op for node in frozen.node)


@eager_program
def wrapping_a_frozen_graph(tf, v1):
    graph_def = dense_layer(tf, v1)
    wrapped = v1.wrap_function(lambda: v1.import_graph_def(graph_def, name=""), [])
    layer = wrapped.prune(wrapped.graph.as_graph_element("x:0"), {"y": "y:0"})
    x = tf.constant([[1.0, -0.3]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)["y"]
    inside = tf.function(lambda x: tf.import_graph_def(graph_def, {"x": x}, ["y:0"])[0] + layer(x=x)["y"])
    doubled = v1.wrap_function(lambda x, k: x * k, [tf.TensorSpec([None, 2]), 2.0])
    results = y, tape.gradient(y, x), inside(x), doubled(x), wrapped.prune("product:0", "y:0")(-y)
    return [result.numpy() for result in results], names(layer.inputs), dims(layer.outputs[0])


@eager_program
def graphs_of_functions(tf, v1):
    v = tf.Variable(1.0)

    @tf.function
    def step(x):
        with tf.name_scope("block"), tf.control_dependencies([v.assign_add(x), x]):
            tf.multiply(x, v, name="product")
        tf.group(v.assign_add(x))

    graph = step.get_concrete_function(tf.TensorSpec([])).graph
    found = (
        graph.get_operation_by_name("block/product").type,
        "block/product" in names(graph.as_graph_def().node),
    )
    return found, step(tf.constant(2.0)), v.numpy()


@eager_program
def without_eager_execution(tf, v1):
    v1.disable_eager_execution()
    try:
        v1.reset_default_graph()
        graph, x = v1.get_default_graph(), v1.placeholder(tf.float32, name="x")
        with tf.device("/cpu:0"):
            session = v1.InteractiveSession()
        found = [tf.executing_eagerly(), x.graph is graph, (x * 2).eval({x: 2})]
        session.close()
        with tf.Graph().as_default():
            found.append(failure(v1.reset_default_graph))
        v1.reset_default_graph()
        return found, v1.get_default_graph() is graph, tf.constant(1, name="x").name
    finally:
        if tf.__name__ == "tailrace":  # TensorFlow cannot go back, so this program is recorded last.
            v1.enable_eager_execution()


@eager_program
def first_version_parameters(tf, v1):
    x = tf.constant([[1.0, 2], [4, 3]])
    results = [
        v1.reduce_sum(x, reduction_indices=1, keep_dims=True),
        v1.argmax(x, 1, None, None, tf.int32),
        v1.where([True, False], x, -x),
        v1.log(x),
        v1.nn.dropout(x, 1.0),
        v1.nn.softmax(x, dim=0),
        v1.nn.conv2d(x[None, :, :, None], filter=tf.ones([1, 1, 1, 1]), strides=[1] * 4, padding="SAME"),
        v1.gather(x, [1], None, None, 1),
        v1.ones_like(tensor=x),
        v1.matmul(x, x),
    ]
    return [result.numpy() for result in results], v1.float32.name, failure(v1.reduce_sum, x, axes=1)
