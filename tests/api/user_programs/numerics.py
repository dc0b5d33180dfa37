"""Physics, statistics, signals, and what programs ask about tensors and functions."""

import copy
import math

import numpy as np

from tests.support.cases import noise


def physics_informed_network(tf, jit):
    w, v = tf.Variable(noise(2, 4, dtype="float64")), tf.Variable(noise(4, 1, dtype="float64"))

    @jit
    def residual(x, t):
        with tf.GradientTape() as outer:
            with tf.GradientTape(persistent=True) as tape:
                tape.watch([x, t])
                u = tf.tanh(tf.stack([x, t], 1) @ w) @ v
                u_x = tape.gradient(u, x)
            error = tape.gradient(u, t) + u[:, 0] * u_x - 0.01 / np.pi * tape.gradient(u_x, x)
            loss = tf.reduce_mean(tf.square(error))
        return loss, outer.gradient(loss, (w, v))

    x = tf.linspace(tf.constant(-1, tf.float64), 1, 5)
    return residual(x, x**2)


def newton_with_hessians(tf, jit):
    def rosenbrock(x):
        return tf.reduce_sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    @jit
    def step(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                y = rosenbrock(x)
            slope = inner.gradient(y, x)
        return x - tf.squeeze(tf.linalg.solve(outer.jacobian(slope, x), slope[:, None]))

    x = tf.constant([0.5, 0.1, 0.3], tf.float64)
    return step(step(x)), tf.function(lambda x: tf.hessians(rosenbrock(x), x), autograph=False)(x)


def orbits(tf, jit):
    @jit
    def simulate(position, steps):
        def body(k, x, v):
            apart = tf.expand_dims(x, 0) - tf.expand_dims(x, 1)
            v += 0.01 * tf.reduce_sum(apart * (tf.reduce_sum(apart**2, -1, True) + 0.1) ** -1.5, 1)
            return k + 1, x + 0.01 * v, v

        with tf.GradientTape() as tape:
            tape.watch(position)
            _, x, v = tf.while_loop(lambda k, *_: k < steps, body, (0, position, tf.zeros_like(position)))
            spin = tf.linalg.cross(x, v)
        return x, tape.gradient(spin[0], position)

    return simulate(tf.constant(noise(3, 3, dtype="float64")), tf.constant(5))


def spectral_waves(tf, jit):
    @jit
    def evolve(x):
        k = tf.cast(tf.signal.ifftshift(tf.range(-4, 4)), tf.complex128)
        psi = tf.exp(tf.complex(-(x**2), 2 * x))
        psi = tf.signal.ifft(tf.exp(-0.05j * k**2) * tf.signal.fft(psi))
        heat = tf.roll(x, 1, 0) + tf.roll(x, -1, 0) - 2 * x
        return tf.abs(psi) ** 2, tf.math.angle(psi), heat, tf.signal.dct(x, norm="ortho"), tf.signal.idct(x)

    return evolve(tf.cast(tf.linspace(-2.0, 2.0, 8), "float64"))


def mandelbrot(tf, jit):
    @jit
    def count(real, imaginary):
        c = tf.complex(*tf.meshgrid(real, imaginary))
        z, n = c, tf.zeros_like(c, tf.int32)
        for _ in range(4):
            z = z * z + c
            n += tf.cast(tf.abs(z) < 4, n.dtype)
        return n

    return count(tf.range(-2, 1, 0.5), tf.range(-1.0, 1.0, delta=0.5))


def gaussian_process(tf, jit):
    scale = tf.Variable(0.7, dtype=tf.float64)

    @jit
    def evidence(x, y):
        with tf.GradientTape() as tape:
            kernel = tf.exp(-0.5 * tf.math.squared_difference(x, tf.transpose(x)) / tf.nn.softplus(scale))
            factor = tf.linalg.cholesky(kernel + 0.1 * tf.eye(tf.shape(x)[0], dtype=x.dtype))
            fit = tf.tensordot(y, tf.linalg.cholesky_solve(factor, y), 2)
            loss = fit / 2 + tf.reduce_sum(tf.math.log(tf.linalg.diag_part(factor))) + math.log(2 * math.pi)
        s, u, v = tf.linalg.svd(kernel)
        rebuilt = u @ tf.linalg.diag(s) @ tf.linalg.adjoint(v)
        return loss, tape.gradient(loss, scale), rebuilt, tf.linalg.eigvalsh(kernel), tf.linalg.lstsq(x, y)

    return evidence(*(tf.constant(noise(4, 1, dtype="float64", seed=k)) for k in range(2)))


def k_means(tf, jit):
    points = tf.constant(noise(9, 2))
    centres = tf.Variable(tf.slice(tf.random.shuffle(points), [0, 0], [3, -1]))

    @jit
    def step():
        nearest = tf.argmin(tf.reduce_sum(tf.square(points[None] - centres[:, None]), 2), 0)
        means = [tf.reduce_mean(tf.gather(points, tf.where(nearest == k)[:, 0]), 0) for k in range(3)]
        centres.assign(means)
        return tf.unique_with_counts(nearest).count

    return step(), step(), centres


def viterbi(tf, jit):
    @jit
    def decode(emissions, transitions):
        def forward(state, emission):
            scores = state[0][:, None] + transitions
            return emission + tf.reduce_max(scores, 0), tf.argmax(scores, 0, tf.int32)

        scores, pointers = tf.scan(forward, emissions[1:], (emissions[0], tf.zeros([3], tf.int32)))
        last = tf.cast(tf.argmax(scores[-1]), tf.int32)
        path = tf.scan(lambda tag, row: row[tag], tf.reverse(pointers, [0]), last)
        return tf.concat([path[::-1], [last]], 0), tf.foldl(tf.maximum, scores)

    return decode(tf.constant(noise(5, 3)), tf.constant(noise(3, 3)))


def audio_features(tf, jit):
    @jit
    def features(wave):
        wave = tf.squeeze(tf.audio.decode_wav(tf.audio.encode_wav(wave[:, None], 8000)).audio, axis=-1)
        spectrum = tf.signal.stft(wave, frame_length=16, frame_step=4)
        mel = tf.abs(spectrum) @ tf.signal.linear_to_mel_weight_matrix(4, spectrum.shape[-1], 8000)
        back = tf.signal.inverse_stft(spectrum, 16, 4, window_fn=tf.signal.inverse_stft_window_fn(4))
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6))[..., :2], back

    return features(tf.constant(noise(32) / 4))


def tensors_in_python(tf, jit):
    x, v = tf.constant([[1.5, 2], [3, 4]]), tf.Variable([1, 2])
    (a, b), _ = x
    texts = [f"{a:.2f}", str(x.shape), repr(x.shape), x.dtype.name]
    texts += [str(x).partition(".")[2], repr(x).partition(".")[2], repr(v).partition(".")[2]]
    texts += [repr(b).partition(".")[2], str(tf.constant("a")).partition(".")[2]]
    return (
        texts,
        [int(a), round(float(b)), [5, 6, 7][tf.constant(1)], x.shape.rank, x.dtype.size, tf.size(x).numpy()],
        [np.mean(x), np.sqrt(x), np.ones(2, "f") @ x[..., None].numpy(), sum(x), max(x[0]), +x.numpy()],
        [x.dtype == "float32", x.dtype == np.float32, x.shape == (2, 2), 2.0 in x[0], x.dtype.is_floating],
        [copy.deepcopy(v), tf.zeros(x.shape[:1].concatenate([3])), tf.make_ndarray(tf.make_tensor_proto(x))],
        jit(lambda x: [tf.inside_function(), tf.executing_eagerly(), x.shape.is_fully_defined()])(x),
        [tf.type_spec_from_value(x) == tf.TensorSpec([2, 2]), isinstance(tf.TensorSpec([]), tf.TypeSpec)],
    )


def concrete_functions(tf, jit):
    @tf.function(autograph=False)
    @tf.autograph.experimental.do_not_convert
    def power(a, b=2):
        return {"power": tf.pow(a, b, name="result")}

    concrete = power.get_concrete_function(tf.TensorSpec([None], tf.float32, name="a"))
    power(tf.constant(1))
    return (
        concrete(tf.constant([2.0])),
        [node.op for node in concrete.graph.as_graph_def().node[:3]],
        [concrete.output_dtypes["power"].name, str(concrete.output_shapes["power"])],
        power.experimental_get_tracing_count(),
        "power" in power.pretty_printed_concrete_signatures(),
        jit(lambda x: tf.py_function(lambda y: y.numpy() * 2, [x], tf.float32))(tf.constant(2.0)),
    )


def errors_that_programs_catch(tf, jit):
    x, v = tf.ones([2, 3]), tf.Variable([1.0])
    invalid = tf.errors.InvalidArgumentError
    attempts = [
        (lambda: x + tf.ones([2, 3], tf.int32), (invalid, TypeError)),
        (lambda: x @ x, (invalid, ValueError)),
        (lambda: tf.reshape(x, [4]), (invalid, ValueError)),
        (lambda: x[5], (invalid, ValueError)),
        (lambda: x[0.5], TypeError),
        (lambda: v.assign([1.0, 2.0]), ValueError),
        (lambda: tf.constant([[1], [2, 3]]), ValueError),
        (lambda: tf.constant(1.5, tf.int32), TypeError),
        (lambda: tf.constant(1) * 1.5, TypeError),
        (lambda: tf.as_dtype("nothing"), TypeError),
        (lambda: x.shape[3], IndexError),
        (lambda: {x: 1}, TypeError),
        (lambda: tf.debugging.check_numerics(x / 0, "x"), invalid),
        (lambda: tf.io.read_file("no such file"), tf.errors.NotFoundError),
        (lambda: tf.function(lambda y: 1 if y else 0, autograph=False)(v[0]), TypeError),
        (lambda: tf.function(lambda y: y.numpy(), autograph=False)(x), AttributeError),
        (
            lambda: tf.function(lambda y: not y, autograph=False)(v[0]),
            tf.errors.OperatorNotAllowedInGraphError,
        ),
        (lambda: tf.function(lambda y: y, [tf.TensorSpec([1])], False)(x), TypeError),
        (lambda: tf.RaggedTensor.from_row_splits([1, 2], [0, 3]), (invalid, ValueError)),
        (lambda: tf.ragged.constant([[1], []]) + tf.ragged.constant([[], [1]]) * [1, 2, 3], invalid),
        (lambda: tf.ragged.constant([[1], []])[:, 0], ValueError),
    ]
    caught = []
    for attempt, classes in attempts:
        try:
            jit(attempt)()
            caught.append("nothing")
        except Exception as error:
            caught.append(isinstance(error, classes))
    return caught
