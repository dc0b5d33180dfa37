"""What `tf.test.TestCase` accepts and rejects, and the arguments that variable creators get."""

import collections
import sys

import numpy as np

Pair = collections.namedtuple("Pair", "a b")


def _verdict(check, *args, **kwargs):
    try:
        check(*args, **kwargs)
    except AssertionError:
        return "fails"
    except (TypeError, ValueError):
        return "refuses"
    return "passes"


def assertions_about_pairs(tf, jit):
    case, nan, one = tf.test.TestCase(), float("nan"), tf.constant(1.0)
    pairs = [
        (tf.constant([1.0, nan]), [1.0, nan]),
        (tf.Variable([1.0, 2.0]), np.array([1, 2])),
        ([one, one], [1.0, 1.0000005]),
        ([1.0], [1.00001]),
        ([1.0], 1.0),
        ([1.0, 1.0], [[1.0, 1.0]]),
        (np.inf, np.inf),
        (np.inf, -np.inf),
        (np.zeros((0, 2)), np.zeros((0, 3))),
        (tf.constant([1.0], tf.bfloat16), [1.005]),
        (tf.constant([1.0], tf.float16), [1.0005]),
        (tf.constant([1 + 2j]), [1 + 2.1j]),
        (tf.TensorShape([2, 3]), [2, 3]),
    ]
    checks = ["AllEqual", "NotAllEqual", "AllClose", "NotAllClose", "AllCloseAccordingToType"]
    return [_verdict(getattr(case, f"assert{name}"), *pair) for name in checks for pair in pairs]


def assertions_about_structures(tf, jit):
    case, one, ragged = tf.test.TestCase(), tf.constant(1.0), tf.ragged.constant([[1.0], [2.0, 3.0]])
    close = [
        ({"a": one, "b": [1, 2]}, {"b": [1, 2], "a": 1}),
        ({"a": one}, {"a": 2}),
        ({"a": one}, {"b": 1}),
        ({"a": one}, [1]),
        (Pair(one, [2, 3]), {"a": 1, "b": [2, 3]}),
        ([one, tf.ones(2)], [1, [1, 1]]),
        ([one, tf.ones(2)], [1, [1, 2]]),
        (ragged, ragged + 1e-7),
        (ragged, ragged * 2),
    ]
    equal = [
        (ragged, [[1], [2, 3]]),
        (ragged, [[1, 2], [3]]),
        (tf.constant(["a", "b"]), [b"a", b"b"]),
        (tf.constant(["a", "b"]), [b"a", b"c"]),
    ]
    return (
        [_verdict(case.assertAllClose, *pair) for pair in close],
        [_verdict(case.assertAllEqual, *pair) for pair in equal],
        [_verdict(case.assertDictEqual, {"a": np.ones(2)}, {"a": x}) for x in (np.ones(2), np.zeros(2))],
    )


def assertions_about_bounds(tf, jit):
    case, x = tf.test.TestCase(), tf.constant([1.0, 2.0])
    bounded = [getattr(case, f"assertAll{name}") for name in ("Greater", "GreaterEqual", "Less", "LessEqual")]
    return (
        [_verdict(check, x, bound) for check in bounded for bound in (0, 1, 2, 3)],
        [_verdict(case.assertAllInRange, x, 1, 2, *ends) for ends in ((), (True,), (False, True))],
        _verdict(case.assertAllInRange, [float("nan")], 0, 1),
        [_verdict(case.assertAllInSet, x, allowed) for allowed in ([1, 2, 3], [1])],
        [_verdict(case.assertNear, 1.0, other, 0.1) for other in (1.05, 1.2, float("nan"))],
        [_verdict(case.assertArrayNear, [1, 2], other, 0.1) for other in ([1, 2.05], [1, 3], [1])],
        [_verdict(case.assertShapeEqual, other, x) for other in (np.ones(2), np.ones(3), [1, 2])],
        [_verdict(case.assertDTypeEqual, x, dtype) for dtype in (np.float32, np.float64)],
        [_verdict(case.assertDeviceEqual, "/cpu:0", other) for other in ("/device:CPU:0", "/cpu:1")],
    )


def assertions_about_errors(tf, jit):
    case = tf.test.TestCase()

    def raising(manager, work):
        with manager:
            work()

    def mismatch():
        return tf.ones(2) + tf.ones(3)

    return (
        _verdict(raising, case.assertRaisesIncompatibleShapesError(), mismatch),
        _verdict(raising, case.assertRaisesOpError("no such words"), mismatch),
        _verdict(raising, case.assertRaisesOpError(lambda error: True), mismatch),
        _verdict(raising, case.assertRaisesOpError(""), list),
    )


def a_test_has_seeds_sessions_and_a_folder(tf, jit):
    found = []

    class Case(tf.test.TestCase):
        def runTest(self):
            found.extend(
                [tf.random.uniform([2]), np.random.rand(), self.get_temp_dir() == self.get_temp_dir()]
            )
            found.append(self.evaluate({"v": tf.Variable(2), "s": tf.sparse.from_dense([0, 3])}))
            with self.captureWritesToStream(sys.__stderr__) as captured:
                print("written", file=sys.__stderr__)
            found.append(captured.contents())
            with tf.Graph().as_default():
                v = tf.Variable(3.0)
                with self.cached_session():
                    self.evaluate(v.initializer)
                    self.assertAllClose(v * 2, 6)
                with self.cached_session() as session:
                    found.append(session.run(v))

    case = Case()
    case.setUp()
    try:
        case.runTest()
    finally:
        case.doCleanups()
    return found


def creators_are_asked_from_the_inside_out(tf, jit):
    seen = []

    def doubling(next_creator, **arguments):
        seen.append(sorted(arguments))
        return next_creator(**arguments | {"initial_value": arguments["initial_value"] * 2})

    def adding(next_creator, initial_value, **arguments):
        return next_creator(initial_value=initial_value + 1, **arguments | {"trainable": False})

    class Own(tf.Variable):
        def __init__(self, mark):
            self.mark = mark

    with tf.variable_creator_scope(doubling), tf.variable_creator_scope(adding):
        v, own = tf.Variable(1.0, name="v"), Own(7)
        with tf.variable_creator_scope(lambda _, **arguments: arguments["name"]):
            replaced = tf.Variable(1.0, None, True, None, "fifth")
    rows = tf.Variable([[1, 2], [3, 4]])
    rows.batch_scatter_update(tf.IndexedSlices(tf.constant([[9], [8]]), tf.constant([[1], [0]])))
    return v, v.trainable, v.name, own.mark, replaced, seen, tf.Variable(1.0), rows


def a_benchmark_runs_its_op(tf, jit):
    with tf.Graph().as_default(), tf.compat.v1.Session(config=tf.test.benchmark_config()) as session:
        count = tf.Variable(0)
        session.run(count.initializer)
        found = tf.test.Benchmark().run_op_benchmark(
            session, count.assign_add(1), min_iters=3, store_memory_usage=False, name="count"
        )
        return session.run(count), found["iters"], found["name"]
