"""Programs that take TensorFlow or tailrace as `tf`. `tools.record autodiff` records the outcomes."""

import collections
from pathlib import Path

import numpy as np

from tests.support.cases import noise
from tests.support.recordings import read_recording

RECORDING = Path(__file__).parent / "recorded.json"
X, W = 0.5 * noise(3, 4), 0.5 * noise(4, 4, seed=1)
Pair = collections.namedtuple("Pair", "left right")

# Functions of a matrix x like X and a variable w like W, whose derivatives are taken in every way.
FUNCTIONS = {}
# Scripts, whose outcome is what they return.
SCRIPTS = {}


def function(f):
    FUNCTIONS[f.__name__] = f
    return f


def script(f):
    SCRIPTS[f.__name__] = f
    return f


def traced(tf, f, **options):
    return tf.function(f, autograph=False, **options)


def derivatives(tf, f, x, w):
    """The value, and the first and second derivatives."""
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.reduce_sum(tf.sin(f(x)))
        first = [tf.convert_to_tensor(g) for g in inner.gradient(y, [x, w], unconnected_gradients="zero")]
        size = tf.reduce_sum(first[0] * first[0]) + tf.reduce_sum(tf.cos(first[1]))
    second = outer.gradient(size, [x, w], unconnected_gradients="zero")
    return [y, *first, *map(tf.convert_to_tensor, second)]


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    return None


def recorded():
    return read_recording(RECORDING)


def lists(tf, op, **arguments):
    return getattr(tf.raw_ops, f"TensorList{op}")(**arguments)


def as_list(tf, x):
    return lists(tf, "FromTensor", tensor=x, element_shape=[4])


def read(tf, op, items, **arguments):
    return lists(tf, op, input_handle=items, element_shape=[4], element_dtype=tf.float32, **arguments)


@function
def both_branches(tf, x, w):
    def step(y):
        return tf.cond(tf.reduce_sum(y) > 0, lambda: -tf.tanh(y @ w) - 1, lambda: tf.exp(y) * x + 1)

    return step(step(step(x)))


@function
def branch_that_ignores_its_inputs(tf, x, w):
    return tf.cond(x[0, 0] > 9, lambda: x @ w, lambda: tf.ones([3, 4])) * x


@function
def numbered_branches(tf, x, w):
    def step(y, k):
        return tf.switch_case(
            k + tf.cast(y[0, 0] > 99, tf.int32), [lambda: y * y, lambda: y @ w], lambda: y + x
        )

    return step(step(step(x, 0), 1), 7)


@function
def rows_read_in_a_branch(tf, x, w):
    return tf.cond(x[0, 0] < 9, lambda: tf.gather(w, [3, 0, 3]) * x, lambda: x * x)


@function
def counted_loop(tf, x, w):
    return tf.while_loop(lambda k, y: k < 7, lambda k, y: (k + 2, tf.tanh(y @ w + x)), [1, x])[1]


@function
def loop_that_never_runs(tf, x, w):
    return tf.while_loop(lambda k, y: k <= 2, lambda k, y: (k + 1, y @ w), [5, x * x])[1]


@function
def loop_until_small(tf, x, w):
    return (
        tf.while_loop(lambda y: tf.reduce_max(abs(y)) > 0.05, lambda y: [0.4 * tf.tanh(y @ w)], [x])[0] * 20
    )


@function
def loop_cut_short(tf, x, w):
    return tf.while_loop(lambda y: True, lambda y: [tf.sin(y @ w) + x], [x], maximum_iterations=3)[0]


@function
def loop_that_swaps_and_forgets(tf, x, w):
    def body(k, a, b, c):
        return k + 1, b * tf.cos(a), a + tf.gather(w, k), x * 2

    _, a, _, c = tf.while_loop(lambda k, *_: k < 3, body, [0, tf.ones_like(x), x, x * x])
    return a * c


@function
def growing_loop(tf, x, w):
    def body(k, y):
        return k + 1, tf.concat([y, tf.tanh(y @ w)], 0)

    invariants = [tf.TensorShape([]), tf.TensorShape([None, 4])]
    return tf.while_loop(lambda k, y: k < 2, body, [0, x], invariants)[1]


@function
def nested_loops_with_a_branch(tf, x, w):
    def inner(j, y):
        return j + 1, tf.cond(tf.equal(j, 1), lambda: y * x, lambda: tf.tanh(y @ w))

    def outer(k, y):
        return k + 1, x + tf.while_loop(lambda j, _: j <= k, inner, [0, y])[1]

    return tf.while_loop(lambda k, _: k < 3, outer, [0, x])[1]


@function
def recurrence_over_lists(tf, x, w):
    inputs = as_list(tf, x)

    def body(t, state, outputs):
        now, first = (read(tf, "GetItem", inputs, index=k) for k in (t, 0))
        state = tf.tanh(tf.reshape(state[None] @ w, [4]) + now * first)
        return t + 1, state, lists(tf, "SetItem", input_handle=outputs, index=t, item=state)

    empty = lists(tf, "Reserve", element_shape=[4], num_elements=3, element_dtype=tf.float32)
    outputs = tf.while_loop(lambda t, *_: t < tf.shape(x)[0], body, [0, tf.zeros([4]), empty])[2]
    return read(tf, "Stack", outputs)


@function
def list_as_a_stack(tf, x, w):
    items = lists(tf, "PushBack", input_handle=as_list(tf, x * x), tensor=w[1] * x[0])
    items, last = read(tf, "PopBack", items)
    items, _ = read(tf, "PopBack", items)
    items = lists(tf, "SetItem", input_handle=items, index=0, item=last * last)
    return read(tf, "Stack", lists(tf, "Resize", input_handle=items, size=3))


@function
def list_scatters_and_gathers(tf, x, w):
    items = lists(tf, "ScatterV2", tensor=x * x, indices=[3, 0, 1], element_shape=[4], num_elements=4)
    items = lists(tf, "ScatterIntoExistingList", input_handle=items, tensor=w[:2] * x[:2], indices=[2, 0])
    other = lists(tf, "Scatter", tensor=x, indices=[2, 0, 1], element_shape=[4])
    return read(tf, "Gather", items, indices=[3, 2, 0]) * read(tf, "Stack", other)


@function
def list_splits_and_joins(tf, x, w):
    items = lists(tf, "Split", tensor=x @ w, element_shape=[-1, 4], lengths=tf.constant([1, 2], tf.int64))
    arguments = {"input_handle": items, "element_dtype": tf.float32}
    joined = lists(tf, "ConcatV2", element_shape=[-1, 4], leading_dims=tf.zeros([0], tf.int64), **arguments)[
        0
    ]
    return joined * lists(tf, "Concat", **arguments)[0]


@function
def nested_calls(tf, x, w):
    inner = traced(tf, lambda y: {"unused": tf.sqrt(y * y + 1), "same": y, "used": tf.tanh(y @ w)})
    outer = traced(tf, lambda y: inner(inner(y)["used"])["used"] * inner(y)["same"])
    return outer(x) + outer(x * x)


@function
def plumbing(tf, x, w):
    a, b = tf.raw_ops.IdentityN(input=[x * x, w.gather_nd([[0], [0], [2]])])
    checked = tf.raw_ops.CheckNumerics(tensor=tf.raw_ops.EnsureShape(input=a, shape=[None, 4]), message="a")
    return checked * tf.stop_gradient(a) * b + w.gather_nd([[1, 2]])


@function
def ops_that_pass_their_input_on(tf, x, w):
    default = tf.raw_ops.PlaceholderWithDefault(input=x @ w, shape=[None, 4])
    return tf.raw_ops.Identity(input=default * x)


@function
def custom_gradient_in_a_loop(tf, x, w):
    @tf.custom_gradient
    def softened(y):
        slope = tf.cos(y * 0.5)  # Only the gradient needs it.
        return tf.tanh(y), lambda dy: dy * slope

    return tf.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, softened(y @ w)), [0, softened(x)])[1]


def gradient_at(tf, f, value):
    x = tf.constant(value)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


@script
def only_watched_floats_are_recorded(tf):
    """GRAD-1"""
    x, unwatched, frozen = tf.constant(2.0), tf.constant(3.0), tf.Variable(4.0, trainable=False)
    v, w = tf.Variable(5.0), tf.Variable(6.0)
    with tf.GradientTape(persistent=True) as tape, tf.GradientTape(watch_accessed_variables=False) as choosy:
        tape.watch(x)
        choosy.watch(w)
        y = x * unwatched * frozen * v * w
        rounded = tf.cast(tf.cast(x, tf.int32) * 2, tf.float32)
    found = tape.gradient(y, [x, unwatched, frozen, v]), tape.gradient(rounded, x), choosy.gradient(y, [v, w])
    return found, [variable.numpy() for variable in tape.watched_variables()]


@script
def paths_and_targets_add_up(tf):
    """GRAD-2"""
    x, other, v = tf.constant([1.0, 2.0]), tf.constant(1.0), tf.Variable([3.0, 4.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, other])
        y = x * x + x
        z = y * v
    sources = {"b": Pair(x, [other]), "a": y}
    zeros = tape.gradient(y, (other, v), unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return tape.gradient([y, z], sources), tape.gradient(x, x), tape.gradient(v, v), zeros


@script
def upstream_gradients(tf):
    """GRAD-3"""
    x = tf.constant([1.0, 2.0])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ys = [x * x, x * 3]
    return tape.gradient(ys, x, [tf.constant([10.0, 100.0]), tf.ones([2])]), tape.gradient(ys, x)


@script
def a_tape_answers_once(tf):
    """GRAD-4"""
    v = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        y = v * v
    return tape.gradient(y, v), raised(lambda: tape.gradient(y, v))


@script
def third_derivative_through_a_call(tf):
    """GRAD-4"""
    f = traced(tf, lambda x: tf.sin(x) * x * x)
    return gradient_at(tf, lambda x: gradient_at_tensor(tf, lambda x: gradient_at_tensor(tf, f, x), x), 0.7)


def gradient_at_tensor(tf, f, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


@script
def a_persistent_tape_records_its_own_gradient(tf):
    """GRAD-4"""
    x = tf.constant(0.7)
    loop = traced(
        tf, lambda x: tf.while_loop(lambda k, y: k < 2, lambda k, y: (k + 1, tf.sin(y) * x), [0, x])[1]
    )
    results = []
    for f in (lambda x: tf.exp(x * x), traced(tf, lambda x: tf.exp(x * x)), loop):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            first = tape.gradient(f(x), x)
        results.append(tape.gradient(first, x))
    return results


@script
def freed_tensors_are_not_confused_with_new_ones(tf):
    """GRAD-5"""
    x = tf.constant(2.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = x * 0
        for k in range(200):
            x * 3.0
            tape.watch(tf.constant(1.0))
            total += tf.constant(float(k)) * 2.0
    return tape.gradient(total + 1, x), gradient_at(tf, lambda x: x * 5, 1.0)


@script
def pausing_and_resetting(tf):
    x = tf.constant(2.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        forgotten = x * x
        tape.reset()
        tape.watch(x)
        with tape.stop_recording():
            hidden = x * x
        y = hidden * x
    with tape:
        z = y * x
    return tape.gradient(forgotten, x), tape.gradient(y, x), tape.gradient(z, x)


@script
def missing_gradients(tf):
    """GRAD-7"""
    blocked = raised(lambda: gradient_at(tf, lambda x: tf.raw_ops.PreventGradient(input=x), 1.0))
    lacking = raised(lambda: gradient_at(tf, lambda x: tf.raw_ops.Lu(input=x)[0], [[1.0]]))
    return gradient_at(tf, tf.round, 1.2), gradient_at(tf, tf.zeros_like, 1.2), blocked, lacking


@script
def custom_gradients(tf):
    """GRAD-9"""

    @tf.custom_gradient
    def exp(x):
        return tf.exp(x), lambda dy: dy

    @tf.custom_gradient
    def pair(x, y, scale=1.0):
        return Pair(x * y, x + y), lambda da, db: (da * scale + db, None)

    eager_pair = gradient_at(tf, lambda x: pair(x, x * 2, scale=7.0).left, 3.0)
    inside = traced(tf, lambda x: gradient_at_tensor(tf, exp, x))(tf.constant(1.0))
    return gradient_at(tf, exp, 1.0), gradient_at(tf, traced(tf, exp), 1.0), inside, eager_pair


@script
def custom_gradients_of_variables(tf):
    v = tf.Variable(3.0)

    @tf.custom_gradient
    def scaled(x):
        return x * v, lambda dy, variables=None: (dy * 10, [dy * x * 100 for _ in variables])

    results = []
    for f in (scaled, traced(tf, scaled)):
        x = tf.constant(2.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = f(x)
        results.append(tape.gradient(y, [x, v]))
    return results, raised(lambda: tf.custom_gradient(lambda x: (x * v, lambda dy: dy))(tf.constant(1.0)))


@script
def embedding_gradients_stay_sparse(tf):
    table = tf.Variable(noise(5, 2))

    def twice(ids):
        return tf.gather(table, ids) * tf.nn.embedding_lookup(table, ids[:1])

    def in_a_branch(ids):
        return tf.cond(ids[0] > 0, lambda: twice(ids), lambda: tf.zeros([2, 2]))

    found = []
    for f in (twice, traced(tf, twice), traced(tf, in_a_branch), lambda ids: twice(ids) * table[:2]):
        with tf.GradientTape() as tape:
            y = f(tf.constant([4, 1]))
        gradient = tape.gradient(y, table)
        found.append((isinstance(gradient, tf.IndexedSlices), tf.convert_to_tensor(gradient)))
    return found


@script
def the_values_of_composites_can_be_watched(tf):
    """Also if they were given as lists."""

    def both():
        sparse = tf.SparseTensor([[0, 1], [1, 0]], [2.0, 3.0], [2, 2])
        ragged = tf.RaggedTensor.from_nested_row_splits([1.0, 2.0, 3.0], [[0, 2], [0, 1, 3]])
        with tf.GradientTape() as tape:
            tape.watch([sparse.values, ragged.flat_values])
            product = traced(tf, lambda: tf.sparse.sparse_dense_matmul(sparse, [[1.0], [5.0]]))()
            y = tf.reduce_sum(product) * tf.reduce_sum(ragged * ragged)
        return tape.gradient(y, [sparse.values, ragged.values.values])

    return both(), traced(tf, both)()


@script
def complex_values_and_lists_are_recorded(tf):
    """GRAD-1"""

    def through_a_list(x):
        with tf.GradientTape() as tape:
            tape.watch(items := as_list(tf, x))
            y = read(tf, "GetItem", items, index=1) ** 2
        return read(tf, "GetItem", tape.gradient(y, items), index=1)

    slope = gradient_at(tf, lambda z: z * z, np.complex64(1 + 2j))
    return tf.math.real(slope), tf.math.imag(slope), through_a_list(tf.constant(X))


@script
def a_call_under_a_tape_runs_once(tf):
    """The gradient is of the values that the call saw, though it changed the variable afterwards."""
    v, calls = tf.Variable(3.0), tf.Variable(0)

    def f(x):
        def turn(k, y):
            y = y * v * v
            v.assign_add(1.0)
            return k + 1, y

        calls.assign_add(1)
        return tf.while_loop(lambda k, y: k < 2, turn, [0, x])[1]

    with tf.GradientTape() as tape:
        y = traced(tf, f)(tf.constant(2.0))
    v.assign(100.0)
    return y, tape.gradient(y, v), calls.numpy()


@script
def a_random_mask_is_the_same_in_the_gradient(tf):
    f = traced(tf, lambda x: x * tf.random.uniform([50]))
    x = tf.ones([50])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return bool(tf.reduce_all(tape.gradient(y, x) == y))


@script
def a_captured_tensor_has_a_gradient(tf):
    return gradient_at(tf, lambda x: traced(tf, lambda: x * x)(), np.arange(200.0))[:3]


@script
def many_shapes_under_a_tape(tf):
    f = traced(tf, lambda x: x * tf.reduce_sum(x, 0), input_signature=[tf.TensorSpec(None)])
    return [gradient_at(tf, f, noise(*shape)) for shape in [(1, 2), (2, 2), (3, 2), (1, 1), (2,), (1, 2)]]


@script
def jacobians(tf):
    x, v = tf.constant(noise(2, 3)), tf.Variable(noise(3, 2))

    def both(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = tf.tanh(x @ v)
        return tape.jacobian(y, [x, v]), tape.batch_jacobian(y, x)

    return both(x), traced(tf, both)(x)


@script
def tracing_happens_once_for_each_pattern(tf):
    """TRACE-1"""
    f = traced(tf, lambda x, scale=2, *rest, flag=False, **more: x * (0 if flag else scale))
    counts = []
    for args, kwargs in [
        ((tf.constant(1.0),), {}),
        ((tf.constant(5.0), 2), {}),
        ((), {"x": np.float32(3)}),
        ((tf.constant([1.0]),), {}),
        ((tf.constant(1),), {}),
        ((tf.constant(1.0), 3), {}),
        ((tf.constant(1.0),), {"flag": True}),
        ((tf.constant(1.0), 2, "extra"), {"z": None}),
        ((np.ones(1, np.float32),), {}),
    ]:
        counts.append((f(*args, **kwargs), f.experimental_get_tracing_count()))
    return counts


@script
def arguments_in_any_order(tf):
    f, x, y = traced(tf, lambda z, a: z - a), tf.constant(5.0), tf.constant(1.0)
    return [f(x, x), f(x, y), f(y, x), f(a=y, z=x), f(x, y)]


@script
def nested_arguments_and_results(tf):
    """TRACE-9"""

    def f(pair, named):
        return {"z": [pair.left + named["b"][0], None], "a": Pair(named["a"], 3), "text": ("word", 1.5)}

    x = tf.constant([1, 2])
    return traced(tf, f)(Pair(x, None), {"b": [x * 2], "a": x * 3}), traced(tf, lambda: None)()


@script
def input_signatures(tf):
    specs = [tf.TensorSpec([None, 2]), {"k": tf.TensorSpec([], tf.int32)}]
    f = traced(tf, lambda x, named, power=2: x[named["k"]] ** power, input_signature=specs)
    good = f([[1, 2]], {"k": 0}), f(named={"k": tf.constant(1)}, x=np.ones((3, 2), np.float32) * 3)
    bad = [raised(lambda x=x: f(x, {"k": 0})) for x in (tf.ones([2, 3]), tf.ones([1, 2], tf.int32))]
    return good, bad, raised(lambda: f([[1, 2]], {"j": 0})), f.experimental_get_tracing_count()


@script
def concrete_functions(tf):
    f = traced(tf, lambda x, n, y: {"out": x * n + y})
    concrete = f.get_concrete_function(tf.TensorSpec([None]), 3, tf.TensorSpec([], name="offset"))
    x, y = tf.constant([1.0, 2.0]), tf.constant(0.5)
    results = concrete(x, 3, y), concrete(x, n=3, y=y), concrete(x=x, offset=y), f(x, 3, y)
    args, _ = concrete.structured_input_signature
    described = (
        args[0].shape.as_list(),
        args[0].name,
        args[1],
        concrete.structured_outputs["out"].shape.as_list(),
    )
    return results, described, raised(lambda: concrete(x, 4, y)), f.experimental_get_tracing_count()


@script
def reduced_retracing(tf):
    f = traced(tf, lambda x: tf.shape(x), reduce_retracing=True)
    return [f(tf.ones([n, 2])) for n in (1, 2, 3, 4)], f.experimental_get_tracing_count()


@script
def effects_keep_their_order(tf):
    a, b = tf.Variable(1.0), tf.Variable(2.0)

    def f():
        before = a.read_value()
        a.assign(b * 2)
        b.assign_add(a)
        a[...].assign(a + 1)
        return before, a + b

    g = traced(tf, f)
    return [g() for _ in range(3)], a.numpy(), b.numpy()


@script
def variables_made_in_the_first_call(tf):
    class Lazy:
        total = None

        def add(self, x):
            if self.total is None:
                self.total = tf.Variable(tf.zeros_like(x) + 10)
            return self.total.assign_add(x) * 1

        add = traced(tf, add)

    first, second = Lazy(), Lazy()
    sums = [lazy.add(tf.constant([1, 2])) for lazy in (first, first, second)]
    return sums, raised(traced(tf, lambda: tf.Variable(1.0) + 1))


@script
def variables_as_arguments(tf):
    f, v, w = traced(tf, lambda variable: variable.assign_add(1) * 1), tf.Variable(1), tf.Variable(10)
    return [f(v), f(w), f(v)]


@script
def traced_tensors_have_no_value(tf):
    """TRACE-5"""
    kept = []
    traced(tf, lambda x: kept.append(x + 1))(tf.constant(1))
    branching = raised(lambda: traced(tf, lambda x: 1 if x > 0 else 2)(tf.constant(1)))
    mismatch = raised(lambda: traced(tf, lambda x: x @ x)(tf.ones([2, 3])))
    return branching, raised(lambda: kept[0] * 2), mismatch, raised(traced(tf, lambda: object()))


@script
def branches_and_loops_of_structures(tf):
    def f(n):
        state = tf.constant(0), {"sum": Pair(tf.constant(0.0), tf.constant(""))}

        def body(k, named):
            left, right = named["sum"]
            return k + 1, {"sum": Pair(left + tf.cast(k, tf.float32), right + "x")}

        looped = tf.while_loop(lambda k, _: k < n, body, state)
        pairs = [(n < 2, lambda: n * 10), (n < 5, lambda: n * 100)]
        chosen = tf.cond(n > 2, lambda: {"a": n, "b": [n + 1]}, lambda: {"b": [n * 2], "a": -n})
        return (
            looped,
            sorted(chosen.items()),
            tf.case(pairs, lambda: -n),
            tf.cond(n > 0, lambda: [n], lambda: [-n]),
        )

    return [g(tf.constant(n)) for g in (f, traced(tf, f)) for n in (0, 3, 6)]


@script
def misfits_in_branches_and_loops(tf):
    x = tf.constant([1.0])

    def error_of(f):
        return raised(lambda: traced(tf, f)(x))

    return [
        error_of(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: tf.cast(x, tf.int32))),
        error_of(lambda x: tf.cond(x[0] > 0, lambda: (x, x), lambda: x)),
        error_of(lambda x: tf.while_loop(lambda y: y[0] < 3, lambda y: [tf.concat([y, y], 0)], [x])),
        error_of(lambda x: tf.while_loop(lambda y, z: y[0] < 3, lambda y, z: [y], [x, x])),
    ]


@script
def operators(tf):
    def f(x, k, b):
        arithmetic = [x + 1, 2 - x, x * np.float64(3), np.ones(2) / x, x // 2, 7 % x, x**2, 2**x, -x, abs(-x)]
        whole = [k / 2, k // -2, k % -3, k & 6, k | 1, k ^ 3, ~k, tf.cast(k, tf.uint8) / tf.cast(k, tf.uint8)]
        logic = [x < 2, 2 <= x, x == [1.5, 0], x != 1.5, b & ~b, b | False, b ^ True, x == None]  # noqa: E711, SIM300
        return (
            arithmetic,
            whole,
            logic[:-1],
            bool(logic[-1]),
            x[None] @ [[1.0], [2.0]],
            tf.stack([x, [x[1], 0]]),
        )

    inputs = tf.constant([1.5, -4.0]), tf.constant([5, -7]), tf.constant([True, False])
    misfits = (
        raised(lambda: inputs[0] + inputs[1]),
        raised(lambda: inputs[1] + 0.5),
        raised(lambda: {inputs[0]}),
    )
    return f(*inputs), traced(tf, f)(*inputs), misfits


@script
def indexing(tf):
    def f(x, k):
        plainly = [x[1], x[-1, ::-2], x[..., None, 1:], x[1, 2, 0], x[5:], x[()], x[np.int64(1)]]
        return plainly, x[k], x[:k, k:], x[x[:, 0, 0] > 0], x[x > 20], [row[0, 0] for row in tf.unstack(x)]

    x, k = tf.reshape(tf.range(24), [2, 3, 4]), tf.constant(1)
    errors = [raised(lambda key=key: x[key]) for key in (2, (0, 0, 0, 0), 1.5, slice(None, None, 0))]
    return (
        f(x, k),
        traced(tf, f)(x, k),
        errors,
        len(x),
        [int(v) for v in x[0, 0]],
        [10, 20][k],
        f"{x[0, 0, 1]:03d}",
    )


@script
def variable_updates(tf):
    v, rows = (
        tf.Variable(np.ones((3, 2), np.float32), name="v"),
        tf.IndexedSlices(tf.constant([[2.0, 3.0]]), [1]),
    )
    before, seen = v.read_value(), []
    for update in (
        v.scatter_add,
        v.scatter_mul,
        v.scatter_sub,
        v.scatter_div,
        v.scatter_max,
        v.scatter_update,
    ):
        seen.append(update(rows).numpy())
    v.scatter_nd_add([[0, 1]], [5.0])
    v[2, :1].assign([9.0])
    free = tf.Variable([1], shape=tf.TensorShape(None))
    free.assign([[1, 2]])

    def in_place(w=v):
        w += 1

    errors = (
        raised(lambda: v.assign([1.0])),
        raised(lambda: v.assign(tf.ones([3, 2], tf.int32))),
        raised(in_place),
    )
    return before, seen, v.numpy(), v.name, free.numpy(), errors
