"""One module with everything that a SavedModel can hold, and uses of it once it is loaded.

Each takes `tf`, which is TensorFlow or tailrace. `tools.record saved_objects` records TensorFlow's side.
"""

from collections import namedtuple
from pathlib import Path

import numpy as np

from tests.support.recordings import assert_same_plain, plain, read_recording

RECORDED = Path(__file__).parent / "recorded" / "saved_objects"
Pair = namedtuple("Pair", ["left", "right"])
X = np.array([[1, -2], [0.5, 3]], np.float32)
USES = {}


def build(tf, folder):
    (folder / "words.txt").write_text("red\ngreen\n")
    matrix = tf.TensorSpec([None, 2], name="x")

    class Layer(tf.Module):
        def __init__(self, name, scale):
            self.kernel = tf.Variable([[scale, 1.0], [-1.0, 0.5]], name=name)

        @tf.function(input_signature=[matrix], autograph=False)
        def __call__(self, x):
            return tf.tanh(tf.matmul(x, self.kernel))

    class Everything(tf.Module):
        def __init__(self):
            self.layers = [Layer("first", 0.25), Layer("second", -0.5)]
            self.named = {"a.b/c": tf.Variable(2.0, name="gain"), "gap": [None, tf.Variable([1.0, 2.0])]}
            self.steps = tf.Variable(0, trainable=False, name="steps")
            self.embedding = tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]], name="embedding")
            self.words = tf.saved_model.Asset(str(folder / "words.txt"))
            index = tf.lookup.TextFileIndex
            self.ids = tf.lookup.StaticHashTable(
                tf.lookup.TextFileInitializer(
                    self.words, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
                ),
                -1,
            )
            self.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
            self.counts.insert(["red"], tf.constant([7], tf.int64))

        @tf.function(autograph=False)
        def __call__(self, x, training=False):
            if training:
                self.steps.assign_add(1)
            return self.layers[1](self.layers[0](x)) * self.named["a.b/c"] + (offset if training else 0.0)

    root, offset = Everything(), tf.constant([10.0, 20.0])

    def function(*specs):
        def define(body):
            setattr(root, body.__name__, tf.function(body, input_signature=specs or None, autograph=False))
            return getattr(root, body.__name__)

        return define

    @function()
    def nested(z, a, *more, scale=2, **named):
        return {"sum": Pair(z["p"] - a[0] * scale, None), "rest": [*more, *(named[k] for k in sorted(named))]}

    @function()
    def double(x):
        return x + x

    @function()
    def bump(variable, by):
        return variable.assign_add(by) + 0

    @function(tf.RaggedTensorSpec([None, None], tf.int32), tf.SparseTensorSpec([None, 3]))
    def composite(rows, sparse):
        rows = tf.RaggedTensor.from_row_splits(rows.flat_values * 2, rows.row_splits)
        return rows, tf.SparseTensor(sparse.indices, -sparse.values, sparse.dense_shape)

    @function(tf.TensorSpec([None], tf.string, "words"))
    def look_up(words):
        root.counts.insert(words, root.counts.lookup(words) + 1)
        ids = root.ids.lookup(words)
        text = tf.raw_ops.ReadFile(filename=root.words.asset_path)
        return {"ids": ids, "counts": root.counts.lookup(words), "text": text}

    @function(tf.TensorSpec([None], tf.int32, "ids"))
    def recur(ids):
        def step(k, state):
            row, bias = tf.gather(root.embedding, ids[k]), root.named["gap"][1] + 0
            return k + 1, tf.cond(k > 0, lambda: state * row, lambda: row + bias)

        return tf.while_loop(lambda k, _: k < tf.size(ids), step, [0, tf.zeros([2])])[1]

    @tf.custom_gradient
    def odd(x):
        y, unused_by_the_result = x * root.named["gap"][1], tf.exp(x)
        return y, lambda dy, variables=None: (dy * unused_by_the_result, [tf.reduce_sum(dy * y, 0)])

    @function(matrix)
    def custom(x):
        return odd(x * 0.5) + tf.nn.silu(x)

    root(X), root(X, training=True), double(tf.constant(1)), double(X), double(tf.constant("a"))
    nested({"p": tf.constant(1.0)}, [tf.constant(2.0)])
    nested({"p": tf.constant(1.0)}, [tf.constant(2.0)], tf.constant(3), scale=3, k=tf.constant(4), j=X)
    bump.get_concrete_function(root.steps, tf.TensorSpec([], tf.int32))
    root.halve = tf.function(lambda y, x: y / 2 - x, autograph=False).get_concrete_function(
        *[tf.TensorSpec([])] * 2
    )
    serve = root.__call__.get_concrete_function(matrix)
    return root, {"serving_default": serve, "look_up": look_up, "recur": recur, "custom": custom}


def use(program):
    USES[program.__name__] = program
    return program


def gradients(tf, compute, sources):
    with tf.GradientTape() as tape:
        tape.watch(sources)
        y = compute()
    return y, [g if g is None else tf.convert_to_tensor(g) for g in tape.gradient(y, sources)]


@use
def attributes(tf, m):
    variables = [m.layers[1].kernel, m.named["a.b/c"], m.named["gap"][1], m.steps]
    return [[v, v.name, v.trainable] for v in variables], m.named["gap"][0], len(m.layers)


@use
def python_arguments(tf, m):
    return m(X), m(X, True), m(x=X, training=True), m(X, training=False), m.steps, m.layers[0](X[:1])


@use
def traces(tf, m):
    return m.double(tf.constant(2)), m.double(X), m.double(tf.constant("ab")), m.double(3)


@use
def structures(tf, m):
    first = m.nested({"p": 5.0}, [1.0])
    return first, first["sum"].left, m.nested({"p": 5.0}, [1.0], 6, scale=3, k=7, j=X)


@use
def concrete_functions(tf, m):
    narrow = m.layers[0].__call__.get_concrete_function()
    five, one = tf.constant(5.0), tf.constant(1.0)
    integers = m.double.get_concrete_function(tf.TensorSpec([], tf.int32))
    return narrow(X), m.halve(five, one), m.halve(x=five, y=one), integers(tf.constant(4))


@use
def variables_as_arguments(tf, m):
    return m.bump(tf.Variable(40, trainable=False), tf.constant(2)), m.steps


@use
def composites(tf, m):
    rows = tf.RaggedTensor.from_row_splits(tf.constant([1, 2, 3]), tf.constant([0, 2, 2, 3], tf.int64))
    rows, sparse = m.composite(rows, tf.SparseTensor([[0, 1]], [2.0], [2, 3]))
    return rows.to_list(), sparse.indices, sparse.values


@use
def tables_are_shared_with_signatures(tf, m):
    words = tf.constant(["red", "blue"])
    return m.look_up(words), m.signatures["look_up"](words=words), m.look_up(words)


@use
def variables_are_shared_with_signatures(tf, m):
    m.layers[0].kernel.assign(X)
    return m(X), m.signatures["serving_default"](x=tf.constant(X))


@use
def taped(tf, m):
    x = tf.constant(X)
    sources = [x, m.layers[0].kernel, m.named["a.b/c"], m.embedding]
    serve = m.signatures["serving_default"]
    return [gradients(tf, compute, sources) for compute in (lambda: m(x), lambda: serve(x=x)["output_0"])]


@use
def taped_loop(tf, m):
    return gradients(tf, lambda: m.recur([0, 2, 1]), [m.embedding, m.named["gap"][1]])


@use
def custom_gradients(tf, m):
    x = tf.constant(X)

    def both(x):
        sources = [x, m.named["gap"][1]]
        calls = lambda: m.custom(x), lambda: m.signatures["custom"](x=x)["output_0"]
        return [gradients(tf, compute, sources) for compute in calls]

    return both(x), tf.function(both, autograph=False)(x)


@use
def training(tf, m):
    variables = [layer.kernel for layer in m.layers]

    @tf.function(autograph=False)
    def step(x):
        loss, found = gradients(tf, lambda: tf.reduce_sum(m(x, training=True) ** 2), variables)
        for variable, gradient in zip(variables, found, strict=True):
            variable.assign_sub(0.001 * gradient)
        return loss

    return [step(X) for _ in range(3)], variables, m.steps


def assert_as_recorded(name, result):
    assert_same_plain(plain(result), read_recording(RECORDED / "answers.json")[name], rtol=2e-5)


def written_by(tr, folder):
    """Save the module in each of the WAYS."""
    root, signatures = build(tr, folder)
    tr.saved_model.save(root, folder / "new", signatures)
    (folder / "words.txt").unlink()
    for name, source in (("ours", folder / "new"), ("theirs", RECORDED / "model")):
        loaded = tr.saved_model.load(source)
        tr.saved_model.save(loaded, folder / f"{name}_unchanged")
        loaded.head = tr.Variable(1.0)
        tr.saved_model.save(loaded, folder / f"{name}_extended")
    tr.saved_model.save(
        wrapping(tr, tr.load(RECORDED / "model"), tr.load(RECORDED / "model")), folder / "wrapped"
    )


def wrapping(tr, base, twin):
    """The twin's table has the same name, and other entries."""
    wrapper = tr.Module()
    wrapper.twin, wrapper.base = twin, base
    twin.look_up(["blue"])
    return wrapper


WAYS = ["new", "ours_unchanged", "ours_extended", "theirs_unchanged", "theirs_extended", "wrapped"]


def load_written(tf, folder, way):
    loaded = tf.saved_model.load(str(folder / way))
    return loaded.base if way == "wrapped" else loaded
