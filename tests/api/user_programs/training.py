"""Models, losses and training loops."""

import collections

import numpy as np

from tests.support.cases import noise


def mlp_with_own_adam(tf, jit):
    class Dense(tf.Module):
        def __init__(self, width, activation=tf.identity, name=None):
            super().__init__(name=name)
            self.width, self.activation, self.built = width, activation, False

        @tf.Module.with_name_scope
        def __call__(self, x):
            if not self.built:
                limit = tf.sqrt(6.0) / tf.sqrt(tf.cast(x.shape[-1] + self.width, tf.float32))
                self.w = tf.Variable(tf.random.uniform((x.shape[-1], self.width), -limit, limit), name="w")
                self.b = tf.Variable(tf.zeros(shape=self.width), name="b")
                self.built = True
            return self.activation(tf.add(tf.matmul(x, self.w), self.b))

    model = tf.Module("mlp")
    model.layers = [Dense(5, tf.nn.gelu, "hidden"), Dense(3)]
    x, labels = tf.constant(noise(8, 4)), tf.constant([0, 1, 2, 1, 0, 2, 2, 1], tf.int64)
    model.layers[1](model.layers[0](x))
    moments = {v.ref(): (tf.Variable(tf.zeros(v.shape)), tf.Variable(v * 0)) for v in model.variables}
    t = tf.Variable(0.0, trainable=False, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

    @jit
    def step(x, labels):
        with tf.GradientTape() as tape:
            logits = model.layers[1](model.layers[0](x))
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            )
            loss += 1e-3 * tf.add_n([tf.nn.l2_loss(v) for v in model.trainable_variables])
        gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, model.trainable_variables), 1.0)
        t.assign_add(1)
        for g, v in zip(gradients, model.trainable_variables, strict=True):
            m, s = moments[v.ref()]
            m.assign(0.9 * m + 0.1 * g)
            s.assign(0.999 * s + 0.001 * tf.square(g))
            v.assign_sub(0.01 * (m / (1 - 0.9**t)) / (tf.sqrt(s / (1 - 0.999**t)) + 1e-7))
        return loss, tf.reduce_mean(tf.cast(tf.argmax(logits, 1) == labels, tf.float32))

    return [step(x, labels) for _ in range(3)], [v.name for v in model.variables], len(model.submodules)


def masked_attention(tf, jit):
    w = tf.Variable(noise(3, 8, 2, 4) / 3)

    @jit(input_signature=[tf.TensorSpec([None, None, 8]), tf.TensorSpec([None], tf.int32)])
    def attend(x, lengths):
        length = tf.shape(x)[1]
        with tf.GradientTape() as tape:
            q, k, v = tf.unstack(tf.einsum("btd,cdhe->cbhte", x, w))
            causal = tf.range(length)[:, None] >= tf.range(length)
            mask = tf.sequence_mask(lengths, length)[:, tf.newaxis, tf.newaxis, :] & causal
            scores = tf.where(mask, q @ tf.linalg.matrix_transpose(k) * q.shape[-1] ** -0.5, x.dtype.min)
            y = tf.reshape(tf.transpose(tf.nn.softmax(scores) @ v, (0, 2, 1, 3)), tf.shape(x))
            mean, variance = tf.nn.moments(y + x, axes=[-1], keepdims=True)
            y = (y + x - mean) * tf.math.rsqrt(variance + 1e-6)
            loss = tf.reduce_mean(y[..., ::2] ** 3)
        return y, tape.gradient(loss, w), str(y.shape[-1:])

    return attend(tf.constant(noise(2, 3, 8)), tf.constant([3, 2]))


def lstm_in_a_loop(tf, jit):
    State = collections.namedtuple("State", "h c")
    kernel, table = tf.Variable(noise(7, 16) / 2), tf.Variable(noise(9, 3))

    @jit(input_signature=[tf.TensorSpec([None, None], tf.int32)])
    def run(ids):
        batch, steps = tf.unstack(tf.shape(ids))
        with tf.GradientTape() as tape:
            inputs = tf.TensorArray(tf.float32, steps).unstack(
                tf.nn.embedding_lookup(table, tf.transpose(ids))
            )

            def body(t, state, outputs):
                i, f, g, o = tf.split(tf.concat([inputs.read(t), state.h], -1) @ kernel, 4, axis=1)
                c = tf.sigmoid(f + 1) * state.c + tf.sigmoid(i) * tf.tanh(g)
                new = State(tf.sigmoid(o) * tf.tanh(c), c)
                state = tf.nest.map_structure(lambda a, b: tf.where(ids[:, t, None] > 0, a, b), new, state)
                return t + 1, state, outputs.write(t, state.h)

            start = (
                0,
                State(*[tf.zeros([batch, 4])] * 2),
                tf.TensorArray(tf.float32, size=0, dynamic_size=True),
            )
            _, state, outputs = tf.while_loop(lambda t, *_: t < steps, body, start)
            loss = tf.reduce_sum(outputs.stack() ** 2)
        return state.c, tape.gradient(loss, {"kernel": kernel, "table": table})

    return run(tf.constant([[1, 4, 2], [8, 1, 0]]))


def beam_search(tf, jit):
    transitions = tf.nn.log_softmax(noise(6, 6) * 2)

    @jit
    def search(first, width=3):
        def body(state):
            scores = state["scores"][..., None] + tf.gather(transitions, state["ids"][:, :, -1])
            best = tf.math.top_k(tf.reshape(scores, [2, -1]), k=width)
            parents = tf.gather(state["ids"], best.indices // 6, batch_dims=1)
            return [{"ids": tf.concat([parents, best.indices[..., None] % 6], 2), "scores": best.values}]

        state = {
            "ids": tf.tile(first[:, None, None], [1, width, 1]),
            "scores": tf.tile([[0.0] + [-float("inf")] * (width - 1)], [2, 1]),
        }
        invariants = {"ids": tf.TensorShape([2, width, None]), "scores": state["scores"].get_shape()}
        unfinished = lambda s: tf.logical_not(tf.reduce_all(tf.equal(s["ids"][..., -1], 0)))  # noqa: E731
        return tf.while_loop(unfinished, body, [state], [invariants], maximum_iterations=4)

    return search(tf.constant([1, 4]))


def nucleus_sampling(tf, jit):
    @jit
    def sample(logits, seed):
        order = tf.argsort(logits, direction="DESCENDING")
        ordered = tf.gather(logits, order, axis=-1, batch_dims=1)
        kept = tf.cumsum(tf.nn.softmax(ordered), axis=-1, exclusive=True) < 0.8
        floor = tf.reduce_min(tf.where(kept, ordered, np.inf), -1, keepdims=True)
        logits = tf.where(logits < floor, tf.fill(logits.shape, -1e9), logits)
        return tf.random.stateless_categorical(logits, 4, tf.random.experimental.stateless_split(seed)[1])

    return sample(tf.constant(noise(3, 7)), tf.constant([1, 2]))


def gradient_penalty(tf, jit):
    filters, head = tf.Variable(noise(3, 3, 1, 2) / 2), tf.Variable(noise(8, 1))

    @jit
    def penalty(real, fake):
        mixed = real + tf.random.stateless_uniform([real.shape[0], 1, 1, 1], [3, 4]) * (fake - real)
        with tf.GradientTape() as outer:
            with tf.GradientTape(watch_accessed_variables=False) as inner:
                inner.watch(mixed)
                features = tf.nn.leaky_relu(tf.nn.conv2d(mixed, filters, 1, "SAME"))
                score = tf.reshape(tf.nn.avg_pool2d(features, 2, 2, "VALID"), [-1, 8]) @ head
            slopes = tf.norm(tf.reshape(inner.gradient(score, [mixed])[0], [2, -1]), axis=1)
            loss = tf.reduce_mean((slopes - 1.0) ** 2)
        return loss, outer.gradient(loss, outer.watched_variables())

    return penalty(tf.constant(noise(2, 4, 4, 1)), tf.constant(noise(2, 4, 4, 1, seed=1)))


def batch_norm_with_averages(tf, jit):
    mean = tf.Variable(tf.zeros(2), False, synchronization=tf.VariableSynchronization.ON_READ)
    scale = tf.Variable(tf.ones_initializer()(shape=[2], dtype=tf.float32))
    average = tf.train.ExponentialMovingAverage(0.9)
    average.apply([scale])

    @jit
    def normalize(x, training):
        def fresh():
            counts, sums, squares, shift = tf.nn.sufficient_statistics(x, [0, 1], shift=mean)
            batch_mean, _ = tf.nn.normalize_moments(counts, sums, squares, shift)
            with tf.control_dependencies([mean.assign_sub((mean - batch_mean) * 0.1)]):
                return tf.identity(batch_mean)

        y = tf.nn.batch_normalization(x, tf.cond(training, fresh, lambda: mean), 1.0, None, scale, 1e-3)
        scale.assign(scale * 2)
        average.apply([scale])
        return y

    results = [normalize(tf.constant(noise(2, 3, 2)), tf.constant(flag)) for flag in (True, False)]
    return results, mean, average.average(scale), mean.synchronization.name


def variational_autoencoder(tf, jit):
    generator = tf.random.Generator.from_seed(3)
    encoder, decoder = tf.Variable(noise(5, 4)), tf.Variable(noise(2, 5))

    @jit
    def bound(x):
        with tf.GradientTape() as tape:
            mean, logvar = tf.split(x @ encoder, num_or_size_splits=2, axis=1)
            z = generator.normal(shape=mean.shape) * tf.exp(logvar * 0.5) + mean
            errors = tf.nn.sigmoid_cross_entropy_with_logits(logits=z @ decoder, labels=x)
            prior = -0.5 * (z**2.0 + tf.math.log(2.0 * np.pi))
            loss = tf.reduce_mean(tf.reduce_sum(errors, 1) - tf.reduce_sum(prior, axis=[1]))
        return loss, tape.gradient(loss, [encoder, decoder])

    return bound(tf.cast(noise(3, 5) > 0, tf.float32))


def policy_gradient(tf, jit):
    @jit
    def update(rewards, done, logits, actions):
        returns = tf.scan(
            lambda total, x: x[0] + 0.9 * total * (1 - x[1]), (rewards, done), 0.0, reverse=True
        )
        advantage = (returns - tf.reduce_mean(returns)) / (
            tf.math.reduce_std(returns) + np.finfo("f").eps.item()
        )
        with tf.GradientTape() as tape:
            tape.watch(logits)
            chosen = tf.gather_nd(tf.nn.log_softmax(logits), tf.stack([tf.range(4), actions], axis=1))
            ratio = tf.exp(chosen - tf.stop_gradient(chosen) * 0.9)
            loss = -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 0.8, 1.2) * advantage)
        return returns, tape.gradient(loss, logits)

    return update(*map(tf.constant, (noise(4), [0.0, 1, 0, 0], noise(4, 3), [2, 0, 1, 1])))


def losses_and_metrics(tf, jit):
    @jit
    def measure(logits, labels):
        smooth, p = tf.one_hot(labels, 3, on_value=0.9, off_value=0.05), tf.nn.softmax(logits)
        focal = -tf.reduce_sum(smooth * tf.pow(1 - p, 2) * tf.math.log(p), -1)
        matrix = tf.math.confusion_matrix(labels, tf.argmax(p, -1), 3, dtype=tf.float32)
        recall = tf.math.divide_no_nan(tf.linalg.diag_part(matrix), tf.reduce_sum(matrix, 1))
        unit = tf.math.l2_normalize(logits, axis=1)
        similar = tf.linalg.set_diag(tf.matmul(unit, unit, transpose_b=True), tf.fill([5], -1e4))
        positives = tf.boolean_mask(similar, labels[:, None] == labels[None] + 1)
        counts = tf.math.bincount(labels, minlength=3)
        return (
            focal,
            recall,
            positives,
            counts,
            tf.math.in_top_k(labels, p, 2),
            tf.reduce_logsumexp(similar, 1),
        )

    return measure(tf.constant(noise(5, 3)), tf.constant([0, 2, 1, 1, 0]))


def quantized_with_custom_gradient(tf, jit):
    codes = tf.Variable(noise(4, 2))

    @tf.custom_gradient
    def clipped(x):
        return tf.identity(x), lambda dy: tf.clip_by_norm(dy, 0.5)

    @jit
    def run(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            nearest = tf.gather(codes, tf.argmin(tf.norm(x[:, None] - codes, axis=-1), 1))
            y = clipped(x + tf.stop_gradient(nearest - x))
            y = tf.quantization.fake_quant_with_min_max_args(y, min=-2, max=2, num_bits=4)
            loss = tf.reduce_sum(y * y) + tf.reduce_mean(tf.math.squared_difference(nearest, x))
        rows = tape.gradient(loss, codes)
        codes.scatter_sub(rows)
        return tape.gradient(loss, x), rows.indices, isinstance(rows, tf.IndexedSlices)

    return run(tf.constant(noise(3, 2, seed=1))), codes


def mixture_of_experts(tf, jit):
    experts = [tf.Variable(noise(3, 3, seed=k)) for k in range(3)]

    @jit
    def route(x):
        with tf.GradientTape() as tape:
            gate = tf.argmax(x, 1, output_type=tf.int32)
            parts, places = (tf.dynamic_partition(y, gate, 3) for y in (x, tf.range(tf.shape(x)[0])))
            y = tf.dynamic_stitch(places, [tf.nn.silu(p @ w) for p, w in zip(parts, experts, strict=True)])
        return y, tape.gradient(y, experts, unconnected_gradients=tf.UnconnectedGradients.ZERO)

    return route(tf.constant(noise(5, 3)))


def graph_convolution(tf, jit):
    edges = tf.SparseTensor(
        indices=[[0, 1], [1, 0], [1, 2], [2, 1]], values=[1.0, 1, 2, 2], dense_shape=[3, 3]
    )

    @jit
    def convolve(edges, x):
        edges = tf.sparse.add(edges, tf.sparse.eye(3))
        edges = edges / tf.sparse.reduce_sum(edges, axis=1, keepdims=True) * 2.0
        attention = tf.sparse.softmax(edges.with_values(tf.nn.leaky_relu(edges.values)))
        pooled = tf.math.unsorted_segment_mean(tf.gather(x, edges.indices[:, 1]), edges.indices[:, 0], 3)
        return tf.sparse.sparse_dense_matmul(attention, x), pooled, tf.sqrt(tf.abs(edges)), edges.dtype.name

    return convolve(edges, tf.constant(noise(3, 2))), edges.shape.as_list(), edges.values.numpy()


def per_example_gradients(tf, jit):
    w = tf.Variable(noise(3, 2))

    def one(pair):
        with tf.GradientTape() as tape:
            loss = tf.nn.l2_loss(tf.linalg.matvec(w, pair[0], transpose_a=True) - pair[1])
        return tf.clip_by_norm(tape.gradient(loss, w), 1.0)

    @jit
    def both(x, y):
        return tf.vectorized_map(one, (x, y)), tf.map_fn(one, (x, y), fn_output_signature=tf.float32)

    return both(tf.constant(noise(4, 3)), tf.constant(noise(4, 2)))


def speech_with_ctc(tf, jit):
    @jit
    def recognize(logits, labels):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = tf.nn.ctc_loss(labels, logits, [2, 1], [5, 4], blank_index=-1)
        (greedy,), _ = tf.nn.ctc_greedy_decoder(logits, [5, 4])
        beams, scores = tf.nn.ctc_beam_search_decoder(logits, [5, 4], beam_width=4)
        distance = tf.edit_distance(tf.cast(greedy, tf.int32), tf.sparse.from_dense(labels))
        return loss, tape.gradient(loss, logits), tf.sparse.to_dense(beams[0]), scores, distance

    return recognize(tf.constant(noise(5, 2, 4)), tf.constant([[1, 2], [2, 0]]))


def replay_buffer(tf, jit):
    store, count = tf.Variable(tf.zeros([4, 2])), tf.Variable(0, dtype=tf.int64)
    seen = tf.Variable([], shape=tf.TensorShape([None]), dtype=tf.float32)

    @jit(experimental_relax_shapes=True)
    def add(row):
        store[count % 4].assign(row)
        store.scatter_nd_add([[0, 0]], [1.0])
        seen.assign(tf.concat([seen, row], 0))
        return count.assign_add(1) + 0

    return [add(tf.constant(row)) for row in noise(5, 2)], store, seen.numpy(), f"{count.numpy():03d}"
