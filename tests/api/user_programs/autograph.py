"""Python's control flow on tensors."""

import functools
from collections import namedtuple

import numpy as np

_Pair = namedtuple("_Pair", "first second")


def _converting(jit):
    return functools.partial(jit, autograph=True)


def branches_and_conditional_expressions(tf, jit):
    @_converting(jit)
    def classify(x, scale=None):
        if scale is None:
            scale = 2.0
        if x < 0:
            label, y = "negative", -x
        elif 0 <= x < 1 or not (x < 5 or x > 5):
            label, y = "small", x * scale
        else:
            label, y = "large", tf.sqrt(x)
        both = _Pair(y, {"k": x}) if x > 1 and y > 1.5 else _Pair(x, {"k": y})
        return tf.convert_to_tensor(label), both

    return [classify(tf.constant(x)) for x in (-2.0, 0.5, 2.0, 5.0, 9.0)]


def loops_with_break_continue_and_return(tf, jit):
    @_converting(jit)
    def first_divisor(n):
        if n < 3:
            return n
        found = n
        for k in tf.range(2, n):
            if n % k == 0:
                found = k
                break
        return found

    @_converting(jit)
    def collatz(n):
        steps = tf.constant(0)
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
            if steps >= 20:
                break
        return steps, n

    @_converting(jit)
    def backwards(n, step):
        total = tf.constant(0)
        for k in range(n, 0, step):
            for j in tf.range(k):
                if j % 3 == 1:
                    continue
                total += j * k
        return total

    numbers = [tf.constant(n) for n in (2, 7, 27, 35)]
    return [(first_divisor(n), collatz(n), backwards(n, tf.constant(-3))) for n in numbers]


def a_recurrent_loop_and_its_gradient(tf, jit):
    w = tf.Variable(np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3))

    def run(rows):
        state, states = tf.zeros([2, 3]), tf.TensorArray(tf.float32, size=0, dynamic_size=True)
        for row in rows:
            state = tf.tanh(state @ w + row)
            if tf.reduce_sum(state) > 1:
                state *= 0.5
            states = states.write(states.size(), state)
        return states.stack()

    @_converting(jit)(input_signature=[tf.TensorSpec([None, 2, 3])])
    def with_gradients(rows):
        with tf.GradientTape() as tape:
            tape.watch(rows)
            loss = tf.reduce_sum(run(rows) ** 2)
        return loss, tape.gradient(loss, [w, rows])

    return with_gradients(tf.reshape(tf.sin(tf.range(24.0)), [4, 2, 3]))


def a_training_loop_updates_variables(tf, jit):
    w, b, steps = tf.Variable(0.0), tf.Variable(0.0), tf.Variable(0)
    x = tf.linspace(-1.0, 1.0, 16)

    @_converting(jit)
    def train(most):
        for _ in tf.range(most):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((w * x + b - (3 * x + 2)) ** 2)
            for variable, gradient in zip([w, b], tape.gradient(loss, [w, b]), strict=True):
                variable.assign_sub(0.2 * gradient)
            steps.assign_add(1)
            if loss < 0.05:
                break
        return loss

    return train(tf.constant(5)), train(tf.constant(100)), w, b, steps


def state_in_attributes_items_and_outer_variables(tf, jit):
    class Base:
        def scaled(self, x):
            return x * 2 if x > 0 else x

    class Counter(Base):
        def __init__(self):
            self.total, self.sums = tf.constant(0), {"odd": tf.constant(0), "even": tf.constant(0)}

        def __call__(self, xs):
            for x in xs:
                if x % 2 == 1:
                    self.sums["odd"] += super().scaled(x)
                else:
                    self.sums["even"] += x
                self.total += 1
            return self.total, self.sums

    @_converting(jit)
    def count(xs):
        largest = xs[0]

        def note():
            nonlocal largest
            for x in xs:
                if x > largest:
                    largest = x

        functools.partial(lambda f: f())(note)
        return Counter()(xs), largest

    return count(tf.constant([3, -1, 4, 8, 5]))


def loop_options(tf, jit):
    @_converting(jit)
    def grow(n):
        xs = tf.zeros([0], tf.int32)
        for k in tf.range(n):
            tf.autograph.experimental.set_loop_options(shape_invariants=[(xs, tf.TensorShape([None]))])
            xs = tf.concat([xs, [k * k]], 0)
        return xs

    @_converting(jit)
    def limited(n):
        while n < 10:
            tf.autograph.experimental.set_loop_options(maximum_iterations=3)
            n = tf.add(n, 1)
        return n

    return grow(tf.constant(4)), grow(tf.constant(0)), limited(tf.constant(0))


def builtins_take_tensors(tf, jit):
    @_converting(jit)(input_signature=[tf.TensorSpec([None])])
    def use(x):
        found = (
            len(x),
            int(x[0]),
            float(tf.size(x)),
            abs(x),
            tf.stack(sorted(x)),
            sorted(x, key=lambda y: -int(y * y))[0],
        )
        return [tf.convert_to_tensor(y) for y in found]

    return use(tf.constant([2.5, -3.5, 1.0]))


def rows_of_a_ragged_tensor(tf, jit):
    @_converting(jit)
    def longest(rows):
        best = tf.constant(0)
        for row in rows:
            best = tf.maximum(best, tf.reduce_sum(row) * tf.size(row))
        return best

    return longest(tf.ragged.constant([[1, 2], [], [3, 4, 5], [9]]))


def mapped_functions_are_converted(tf, jit):
    def clipped(x):
        if x > 2:
            return tf.constant(2)
        return x

    return _converting(jit)(lambda xs: tf.map_fn(clipped, xs))(tf.range(5))


def a_condition_with_effects_runs_once_a_turn(tf, jit):
    counter = tf.Variable(0)

    @_converting(jit)
    def run():
        total = tf.constant(0)
        while counter.assign_add(1) < 4:
            total += counter
        return total

    return run(), counter


def mistakes_raise_pythons_errors(tf, jit):
    def one_branch(x):
        if x > 0:
            y = x
        return y

    def one_return(x):
        if x > 0:
            return x
        return None

    def two_dtypes(x):
        return tf.cast(x, tf.float32) if x > 0 else x

    def changing_dtype(x):
        for _ in tf.range(3):
            x = tf.cast(x, tf.float32)
        return x

    def changing_shape(x):
        x = x[None]
        for _ in tf.range(3):
            x = tf.concat([x, x], 0)
        return x

    def number_as_condition(x):
        if x:
            x += 1
        return x

    def vector_as_condition(x):
        if tf.stack([x, x]) > 0:
            x += 1
        return x

    def python_loop_breaks(x):
        for k in [1, 2]:
            if x > k:
                break
        return x

    def never_assigned(x):
        for k in tf.range(x - 1):
            y = k
        return y

    def asserts(x):
        assert x > 0
        return x

    @tf.autograph.experimental.do_not_convert
    def left_alone(x):
        return one_return(x)

    def raises(function, kind):
        try:
            tf.function(function)(tf.constant(1))
        except kind:
            return True
        return False

    expected = {
        ValueError: [one_branch, one_return, changing_shape, number_as_condition, vector_as_condition],
        TypeError: [two_dtypes, changing_dtype, asserts, left_alone],
        NotImplementedError: [python_loop_breaks],
        tf.errors.InvalidArgumentError: [never_assigned],
    }
    return tf.constant(
        [raises(function, kind) for kind, functions in expected.items() for function in functions]
    )


def assertions_can_be_converted(tf, jit):
    @tf.function(experimental_autograph_options=tf.autograph.experimental.Feature.ASSERT_STATEMENTS)
    def positive(x):
        assert x > 0, "it is not positive"
        return x

    try:
        return positive(tf.constant(-1))
    except tf.errors.InvalidArgumentError as error:
        return positive(tf.constant(1)), tf.constant("it is not positive" in str(error))


def loops_over_datasets(tf, jit):
    w = tf.Variable(0.0)
    pairs = tf.data.Dataset.from_tensor_slices((tf.range(7.0), {"y": tf.range(7.0) * 2})).batch(3)

    @_converting(jit)
    def train(dataset):
        loss, seen = 0.0, tf.zeros([0])
        for step, (x, target) in enumerate(dataset):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((w * x - target["y"]) ** 2)
            w.assign_sub(0.01 * tape.gradient(loss, w))
            if step > 0:
                seen = tf.concat([seen, x], 0)
        return loss, seen

    @_converting(jit)
    def total_below(limit):
        total, numbers = tf.constant(0, tf.int64), tf.data.Dataset.range(9)
        for a, b in zip(numbers, map(lambda x: x * x, filter(lambda x: x > 1, numbers))):  # noqa: B905, C417
            if b > limit:
                break
            total += a * b
        return total, tf.cast(len(numbers), tf.int64), tf.convert_to_tensor(any(numbers.map(lambda x: x > 7)))

    return train(pairs), train(pairs), w, total_below(tf.constant(30, tf.int64))


def an_iterator_goes_on_after_a_break(tf, jit):
    @_converting(jit)
    def until_odd(iterator):
        total = tf.constant(0, tf.int64)
        for x in iterator:
            total += x
            if x % 2 == 1:
                break
        return total

    def halved(x):
        return x // 2 if x > 3 else x

    iterator = iter(tf.data.Dataset.range(9).map(halved))
    return until_odd(iterator), next(iterator), [until_odd(iterator) for _ in range(4)]


def a_loop_over_a_distributed_dataset(tf, jit):
    strategy = tf.distribute.OneDeviceStrategy("/cpu:0")
    batches = strategy.experimental_distribute_dataset(tf.data.Dataset.range(6).batch(2))

    def step(x):
        return tf.reduce_sum(x) if x[0] > 0 else tf.constant(100, tf.int64)

    @_converting(jit)
    def epoch(dataset):
        total = tf.constant(0, tf.int64)
        for x in dataset:
            total += strategy.reduce("SUM", strategy.run(step, [x]), axis=None)
        return total

    return epoch(batches), epoch(iter(batches))
