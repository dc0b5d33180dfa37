"""Jacobian-vector products: alone, nested, with tapes, and through calls, branches and loops."""

from tests.support.cases import noise


def _jvp(tf, f, x, direction):
    with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
        y = f(x)
    return accumulator.jvp(y, unconnected_gradients=tf.UnconnectedGradients.ZERO)


def _gradient(tf, f, x):
    with tf.autodiff.GradientTape() as tape:
        tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def tangents_through_many_ops(tf, jit):
    image, kernel = (lambda x: tf.reshape(x, [1, 3, 4, 1])), tf.constant(noise(2, 2, 1, 3))
    functions = [
        lambda x: x * x + tf.tanh(x) / (2 + tf.sin(x)),
        lambda x: tf.nn.softmax(tf.matmul(x, x, transpose_b=True)),
        lambda x: (tf.reduce_max(x, 0), tf.reduce_mean(x), tf.reduce_prod(x, 1), tf.cumsum(x)),
        lambda x: (tf.gather(x, [2, 0, 2]), x[1:, ::2], tf.split(x, 2, 1), tf.concat([x, x], 0)),
        lambda x: tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(image(x), kernel, 1, "SAME")), 2, 1, "VALID"),
        lambda x: (tf.stop_gradient(x) * x, tf.cast(x, tf.float64), tf.where(x > 0, x, 0.0), tf.ones(2)),
        lambda x: tf.linalg.inv(x[:, :3] + 4 * tf.eye(3)),
        lambda x: tf.abs(tf.exp(tf.complex(x, 2 * x))),
    ]
    return jit(lambda x, v: [_jvp(tf, f, x, v) for f in functions])(noise(3, 4) * tf.ones([]), noise(4, 3).T)


def tangents_of_variables(tf, jit):
    w, b, unused = tf.Variable(noise(3, 2)), tf.Variable(noise(2), trainable=False), tf.Variable(1.0)

    def layer(x):
        return tf.sin(x @ w + b)

    def run(layer, x):
        with tf.autodiff.ForwardAccumulator({"w": w, "b": b}, {"w": w * 2, "b": tf.ones(2)}) as accumulator:
            results = layer(x), tf.gather(w, [1, 1]), unused * 2
        return accumulator.jvp(results[:2]), accumulator.jvp(results[2]) is None, accumulator.jvp(b)

    x = tf.constant(noise(4, 3))
    return run(jit(layer), x), jit(run)(layer, x)


def _compositions(tf):
    def plain(x):
        return tf.reduce_sum(tf.tanh(x) * tf.exp(x[::-1]))

    def branching(x):
        return tf.cond(x[0] < 100, lambda: plain(x), lambda: x[0])

    def looping(x):
        steps = tf.while_loop(lambda k, _: k < 3, lambda k, y: (k + 1, tf.sin(y * x)), (tf.constant(0), x))
        return tf.reduce_sum(steps[1])

    return plain, *(tf.function(f, autograph=False) for f in (plain, branching, looping))


def second_derivatives_in_every_order(tf, jit):
    def orders(f, x, v):
        return (
            _jvp(tf, f, x, v),
            _jvp(tf, lambda x: _gradient(tf, f, x), x, v),
            _jvp(tf, lambda x: _jvp(tf, f, x, v), x, v),
        )

    x, v, functions = tf.constant([0.3, -0.7, 1.1]), tf.constant([1.0, 2.0, -0.5]), _compositions(tf)
    backward_over_forward = jit(lambda x: _gradient(tf, lambda x: _jvp(tf, functions[0], x, v), x))(x)
    return backward_over_forward, jit(lambda x, v: [orders(f, x, v) for f in functions[:2]])(x, v)


def tangents_through_branches_and_loops(tf, jit):
    x, v, functions = tf.constant([0.3, -0.7, 1.1]), tf.constant([1.0, 2.0, -0.5]), _compositions(tf)
    return jit(lambda x, v: [_jvp(tf, f, x, v) for f in functions[2:]])(x, v)


def tangents_follow_custom_gradients(tf, jit):
    @tf.custom_gradient
    def sloped(x):
        return tf.round(x) + tf.exp(x), lambda dy: 3 * dy * x

    @tf.custom_gradient
    def rounded(x):
        return tf.round(x), lambda dy: 3 * dy * x

    x = tf.constant([0.3, -0.7])
    traced = tf.function(sloped, autograph=False)
    return [_jvp(tf, lambda x, f=f: tf.sin(f(x * 2)), x, tf.ones(2)) for f in (sloped, rounded, traced)]
