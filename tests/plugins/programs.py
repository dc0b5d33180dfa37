"""Spec strings and small programs whose outcomes `tools.record plugins` takes from TensorFlow."""

from pathlib import Path

import numpy as np

from tests.support.recordings import plain

RECORDING = Path(__file__).with_name("recorded.json")

# The inputs, outputs and attributes of each op.
DECLARATIONS = {
    "SpecPlain": (["x: T", "k: int32"], ["y: T"], ["T: type", "n: int >= 2", 's: string = "a"']),
    "SpecAliases": (["a: float", "b:double", "c : half", "d: float32"], ["e: bool", "f: string"], []),
    "SpecLists": (
        ["xs: N * T", "ys: L"],
        ["zs: M*int64"],
        ["N: int", "T: type", "L: list(type)", "M: int >= 0"],
    ),
    "SpecChoices": (
        [],
        [],
        ["T: {float, int32} = DT_INT32", "p: {'SAME', \"VALID\"} = 'SAME'", "q: {'a,}'}"],
    ),
    "SpecChoiceLists": ([], [], ["T: list({float, half}) >= 2", "p: list({'a', 'b'}) = ['b']"]),
    "SpecFamilies": (
        [],
        [],
        ["A: numbertype", "B: realnumbertype", "C: quantizedtype", "D: {numbertype, bool}"],
    ),
    "SpecDefaults": (
        [],
        [],
        ["i: int >= -3 = -1", "f: float = 1e-3", "b: bool = true", "s: string = 'x=\\n'"],
    ),
    "SpecListDefaults": (
        [],
        [],
        ["i: list(int) >= 1 = [1, 2]", "f: list(float) = []", "t: list(type) = [DT_HALF]"],
    ),
    "SpecShapes": (
        [],
        [],
        ["a: shape = { dim { size: 2 } dim { size: -1 } }", "b: shape = { unknown_rank: true }"],
    ),
    "SpecOthers": ([], [], ["t: tensor", "f: func", "fs: list(func)", "ss: list(shape) = []"]),
    "SpecReference": (["ref: Ref(T)"], ["out: Ref(T)"], ["T: type"]),
    "SpecResource": (["table: resource"], ["size: int64"], []),
    "Spec>Namespaced": (["x: float"], ["y: float"], []),
}

PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def describe(value):
    if value is None or isinstance(value, str | bool):
        return value
    array = np.asarray(value)
    shown = np.round(array.astype(float), 4) if array.dtype.kind == "f" else array
    return f"{array.dtype} {shown.tolist()}"


def outcome(run, tf, is_traced):
    """A program wraps in `stage` what is to be eager or traced."""
    stage = (lambda f: tf.function(f, autograph=False)) if is_traced else lambda f: f
    try:
        return plain(run(tf, stage), describe)
    except tf.errors.OpError as error:
        return type(error).__name__


def gradient(tf, f, *values):
    xs = [tf.constant(value) for value in values]
    with tf.GradientTape() as tape:
        tape.watch([x for x in xs if x.dtype.is_floating])
        y = f(*xs)
    return [y, tape.gradient(y, [x for x in xs if x.dtype.is_floating])]


@program
def numpy_function_results(tf, stage):
    def f(x):
        one = tf.numpy_function(np.sinh, [x], tf.float32)
        listed = tf.numpy_function(np.sinh, [x], [tf.float32])
        two = tf.numpy_function(lambda a, n: (a * 2, np.int64(n)), [x, 3], (tf.float32, tf.int64))
        return one, listed, two

    return stage(f)(tf.constant([0.5, 1.0]))


@program
def numpy_function_strings(tf, stage):
    def f(one, many):
        return tf.numpy_function(lambda a, b: (a + b"!", b[::-1], "é"), [one, many], [tf.string] * 3)

    return stage(f)(tf.constant("a"), tf.constant(["b", "c"]))


@program
def numpy_function_as_decorator(tf, stage):
    @tf.numpy_function(Tout=tf.float32)
    def double(x):
        return x * 2

    return stage(double)(tf.constant([1.0]))


@program
def numpy_function_has_no_gradient(tf, stage):
    return gradient(tf, stage(lambda x: tf.numpy_function(np.sinh, [x], tf.float32) + 2 * x), 1.0)


@program
def numpy_function_of_the_wrong_type(tf, stage):
    return stage(lambda x: tf.numpy_function(np.float64, [x], tf.float32))(tf.constant(1.0))


@program
def numpy_function_of_the_wrong_count(tf, stage):
    return stage(lambda x: tf.numpy_function(lambda a: [a] * 3, [x], [tf.float32] * 2))(tf.constant(1.0))


@program
def numpy_function_of_python_numbers(tf, stage):
    return stage(lambda: tf.numpy_function(lambda: (1.5, 2), [], [tf.float64, tf.int64]))()


@program
def functions_run_for_their_effects(tf, stage):
    seen = []

    def f(x):
        tf.numpy_function(lambda a: seen.append(a + 0), [x], [])
        tf.py_function(lambda a: seen.append(a + 1), [x], [])
        tf.py_function(lambda: seen.append(np.float32(7)), [], [])

    staged = stage(f)
    for value in (1.0, 3.0):
        staged(tf.constant(value))
    return seen


@program
def py_function_results(tf, stage):
    def f(x):
        one = tf.py_function(lambda a: a * 2 if a[0] > 0 else a, [x], tf.float32)
        return one, tf.py_function(lambda a: [1, a.numpy(), "s"], [x], [tf.float32, tf.float32, tf.string])

    return stage(f)(tf.constant([0.5, 1.0]))


@program
def py_function_is_eager(tf, stage):
    return stage(lambda: tf.py_function(tf.executing_eagerly, [], tf.bool))()


@program
def py_function_as_decorator(tf, stage):
    @tf.py_function(Tout=tf.float32)
    def scale(x, by):
        return x * by

    return stage(lambda x: scale(x, x))(tf.constant([3.0]))


@program
def py_function_with_specs(tf, stage):
    return stage(lambda x: tf.py_function(lambda a: a, [x], tf.TensorSpec([1], tf.float32)))(
        tf.constant([3.0])
    )


@program
def py_function_of_the_wrong_type(tf, stage):
    return stage(lambda x: tf.py_function(lambda a: a, [x], tf.int32))(tf.constant(1.0))


@program
def py_function_gradient(tf, stage):
    def body(a, b):
        return [a**2 * b if a > 0 else a - b, a]

    def f(a, b):
        return tf.py_function(body, [a, b], [tf.float32, tf.float32])[0]

    staged = stage(f)
    return [gradient(tf, staged, 3.0, 2.0), gradient(tf, staged, -3.0, 2.0)]


@program
def py_function_gradient_inside(tf, stage):
    return stage(lambda: gradient(tf, lambda x: tf.py_function(tf.sin, [x], tf.float32), [1.0, 2.0]))()


@program
def py_function_gradient_in_a_loop(tf, stage):
    def turn(k, x):
        return k + 1, tf.reshape(tf.py_function(tf.sin, [x], tf.float32), [])

    return gradient(tf, stage(lambda x: tf.while_loop(lambda k, x: k < 1, turn, (0, x))[1]), 1.0)


@program
def py_function_with_a_variable(tf, stage):
    v, x = tf.Variable(2.0), tf.constant(3.0)
    with tf.GradientTape() as tape:
        y = stage(lambda: tf.py_function(lambda a: a * v, [x], tf.float32))()
    return [y, tape.gradient(y, v)]


def failing(kind):
    def run(tf, stage):
        def fail():
            raise kind("no")

        return stage(lambda: tf.py_function(fail, [], tf.float32))()

    return run


for _kind in (ValueError, TypeError, KeyError, StopIteration, MemoryError, NotImplementedError):
    PROGRAMS[f"py_function_raises_{_kind.__name__}"] = failing(_kind)


@program
def grad_pass_through(tf, stage):
    return gradient(tf, stage(lambda x: tf.grad_pass_through(tf.round)(x) * x), [1.4, 2.6])


@program
def grad_pass_through_an_assignment(tf, stage):
    v = tf.Variable(1.0)
    return [gradient(tf, stage(lambda x: tf.grad_pass_through(v.assign)(x**2)), 3.0), v]


@program
def recompute_grad(tf, stage):
    v, x = tf.Variable([2.0, 3.0]), tf.constant([0.5, 1.0])
    block = tf.recompute_grad(lambda a: (tf.tanh(a * v), a * a))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = stage(lambda a: tf.add_n(block(a)))(x)
    return [y, tape.gradient(y, [x, v])]


def seen_by_gradient(tf):
    """Registers a gradient for Lu, which has none."""
    seen = []

    @tf.RegisterGradient("Lu")
    def _(op, d_lu, d_p):
        seen.extend([op.type, str(op.get_attr("output_idx_type").name), *op.inputs, *op.outputs, d_lu])
        return 2 * d_lu

    return [gradient(tf, lambda x: tf.raw_ops.Lu(input=x)[0], [[1.0, 2.0], [4.0, 4.0]]), seen]
