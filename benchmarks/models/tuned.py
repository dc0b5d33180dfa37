"""Thirty-two models of other families than the main nine. They have guided tuning too."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from exporting import (
    Built,
    export_set,
    from_keras,
    functional,
    image_classifier,
    keras,
    layers,
    normal,
    stack,
)


def wavenet() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x, skips = layers.Conv1D(45, 1)(x), []
        for rate in (1, 2, 4, 8, 16, 32, 64, 128):
            value, gate = (
                layers.Conv1D(45, 2, padding="causal", dilation_rate=rate, activation=activation)(x)
                for activation in ("tanh", "sigmoid")
            )
            skips.append(layers.Conv1D(45, 1)(value * gate))
            x += skips[-1]
        return layers.Conv1D(30, 1)(tf.nn.relu(tf.add_n(skips)))

    return functional(normal(2, 2000, 1), body)


def video() -> Built:
    parts = []
    for width in (18, 36, 70):
        parts += [layers.Conv3D(width, 3, padding="same"), layers.BatchNormalization(), layers.ReLU()]
        parts.append(layers.MaxPool3D())
    return stack(normal(2, 16, 40, 40, 3), *parts, layers.GlobalAveragePooling3D(), layers.Dense(11))


def tagger() -> Built:
    both_ways = [layers.Bidirectional(layers.GRU(75, return_sequences=True)) for _ in range(2)]
    return stack(normal(16, 50, 33), *both_ways, layers.Dense(17, "softmax"))


def vision_transformer() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, strides=16)(x))
        for _ in range(6):
            normed = layers.LayerNormalization()(x)
            x += layers.MultiHeadAttention(3, 64)(normed, normed)
            x += layers.Dense(192)(layers.Dense(768, "gelu")(layers.LayerNormalization()(x)))
        return layers.Dense(100)(layers.GlobalAveragePooling1D()(x))

    return functional(normal(2, 224, 224, 3), body)


def generator() -> Built:
    parts = [layers.Dense(4 * 4 * 200), layers.Reshape((4, 4, 200))]
    for width in (100, 50, 25):
        parts += [layers.Conv2DTranspose(width, 5, 2, "same"), layers.BatchNormalization()]
        parts.append(layers.LeakyReLU())
    return stack(normal(8, 100), *parts, layers.Conv2DTranspose(3, 5, 2, "same", activation="tanh"))


def tabular() -> Built:
    parts = []
    for width in (300, 150, 75):
        parts += [layers.Dense(width, "elu"), layers.BatchNormalization()]
    return stack(normal(64, 57), *parts, layers.Dense(1, "sigmoid"))


def heat_equation() -> Built:
    def step(k: tf.Tensor, u: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        p = tf.pad(u, [[0, 0], [1, 1], [1, 1]])
        around = p[:, :-2, 1:-1] + p[:, 2:, 1:-1] + p[:, 1:-1, :-2] + p[:, 1:-1, 2:]
        return k + 1, u + 0.2 * (around - 4 * u)

    def call(x: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda k, _: k < 100, step, (0, x))[1]

    return tf.Module(), call, {"x": normal(1, 150, 150)}


def sinkhorn() -> Built:
    def call(x: tf.Tensor) -> tf.Tensor:
        cost = tf.reduce_sum(tf.square(x[:, :, None] - x[:, None, ::-1] - 0.5), -1)

        def step(k: tf.Tensor, f: tf.Tensor, g: tf.Tensor) -> tuple[tf.Tensor, ...]:
            f = -tf.reduce_logsumexp(g[:, None, :] - cost, 2)
            return k + 1, f, -tf.reduce_logsumexp(f[:, :, None] - cost, 1)

        zeros = tf.zeros_like(x[..., 0])
        return tf.while_loop(lambda k, *_: k < 30, step, (0, zeros, zeros))[1]

    return tf.Module(), call, {"x": normal(3, 130, 5)}


def keyword_spotter() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        spectra = tf.abs(tf.signal.stft(x, 400, 160, 512))
        x = tf.math.log(spectra @ tf.signal.linear_to_mel_weight_matrix(40, 257, 16000) + 1e-3)
        for width, size in ((47, 5), (61, 9), (83, 13)):
            x = layers.SeparableConv1D(width, size, padding="same")(x)
            x = layers.ReLU()(layers.BatchNormalization()(x))
        return layers.Dense(12)(layers.GlobalMaxPool1D()(x))

    return functional(normal(4, 16000), body)


def style_transfer() -> Built:
    def unit(x: tf.Tensor, width: int, size: int, stride: int = 1) -> tf.Tensor:
        x = tf.pad(x, [[0, 0], *[[size // 2] * 2] * 2, [0, 0]], "REFLECT")
        x = layers.Conv2D(width, size, stride)(x)
        mean, variance = tf.nn.moments(x, [1, 2], keepdims=True)
        return tf.nn.relu((x - mean) * tf.math.rsqrt(variance + 1e-5))

    def body(x: tf.Tensor) -> tf.Tensor:
        x = unit(unit(unit(x, 20, 9), 40, 3, 2), 80, 3, 2)
        for _ in range(3):
            x += unit(unit(x, 80, 3), 80, 3)
        x = unit(layers.UpSampling2D()(x), 40, 3)
        x = unit(layers.UpSampling2D(interpolation="bilinear")(x), 20, 3)
        return layers.Conv2D(3, 9, padding="same", activation="tanh")(x)

    return functional(normal(1, 160, 200, 3), body)


def recommender() -> Built:
    tables, weights = tf.Variable(normal(50_000, 24)), tf.Variable(normal(3, 624, 624) / 25)
    tower = keras.Sequential([layers.Dense(211, "relu"), layers.Dense(24)])
    tower.build((None, 624))

    def call(ids: tf.Tensor) -> tf.Tensor:
        x = first = tf.reshape(tf.gather(tables, ids), [-1, 624])
        for k in range(3):
            x = first * tf.tanh(x @ weights[k]) + x
        return tf.math.top_k(tf.matmul(tower(x), tables[:3000], transpose_b=True), 10).values

    module = tf.Module()
    module.parts = tables, weights, tower
    return module, call, {"ids": np.random.default_rng(0).integers(0, 50_000, (32, 26), np.int32)}


def graph_network() -> Built:
    senders, receivers = np.random.default_rng(0).integers(0, 700, (2, 4000))
    module = tf.Module()
    module.rounds = [
        (layers.Dense(37, "swish"), layers.Dense(37), layers.LayerNormalization()) for _ in range(4)
    ]

    def call(x: tf.Tensor) -> tf.Tensor:
        for message, update, norm in module.rounds:
            sent = message(tf.concat([tf.gather(x, senders), tf.gather(x, receivers)], 1))
            x = norm(x + update(tf.math.unsorted_segment_sum(sent, receivers, tf.shape(x)[0])))
        return x

    call(normal(700, 37))
    return module, call, {"x": normal(700, 37)}


def heartbeat() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        for width in (27, 54, 108):
            x = y = layers.Conv1D(width, 15, 2, "same")(x)
            for size in (7, 3):
                y = layers.Conv1D(width, size, padding="same")(layers.ReLU()(layers.BatchNormalization()(y)))
            x = layers.AveragePooling1D()(x + y)
        return layers.Dense(5)(layers.LSTM(50)(x))

    return functional(normal(24, 2500, 12), body)


def brain_scan() -> Built:
    def block(x: tf.Tensor, width: int) -> tf.Tensor:
        return layers.PReLU(shared_axes=[1, 2, 3])(layers.Conv3D(width, 3, padding="same")(x))

    def body(x: tf.Tensor) -> tf.Tensor:
        skip = block(block(x, 13), 13)
        x = block(block(layers.Conv3D(26, 2, 2)(skip), 26), 26)
        x = block(layers.Concatenate()([layers.Conv3DTranspose(13, 2, 2)(x), skip]), 13)
        return layers.Conv3D(4, 1, activation="softmax")(x)

    return functional(normal(1, 40, 48, 40, 2), body)


def decoder() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        def norm(x: tf.Tensor) -> tf.Tensor:
            return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-6)

        for _ in range(3):
            x += layers.MultiHeadAttention(5, 56)(norm(x), norm(x), use_causal_mask=True)
            x += layers.Dense(280)(layers.Dense(750, "swish")(norm(x)) * layers.Dense(750)(norm(x)))
        return layers.Dense(1001)(x[:, -1])

    return functional(normal(1, 600, 280), body)


def pendulums() -> Built:
    def slope(y: tf.Tensor) -> tf.Tensor:
        angle, speed = y[..., 0], y[..., 1]
        return tf.stack([speed, 0.3 * (tf.roll(angle, 1, 1) - angle) - tf.sin(angle) - 0.2 * speed], -1)

    def step(k: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        k1 = slope(y)
        k2 = slope(y + 0.01 * k1)
        k3 = slope(y + 0.01 * k2)
        return k + 1, y + (k1 + 2 * k2 + 2 * k3 + slope(y + 0.02 * k3)) / 300

    def call(x: tf.Tensor) -> tf.Tensor:
        return tf.cumsum(tf.while_loop(lambda k, _: k < 100, step, (0, x))[1], 1)

    return tf.Module(), call, {"x": normal(64, 23, 2)}


def mixer() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = layers.Reshape((81, 150))(layers.Conv2D(150, 8, 8)(x))
        for _ in range(4):
            tokens = layers.Permute((2, 1))(layers.LayerNormalization()(x))
            x += layers.Permute((2, 1))(
                layers.Dense(81)(tf.nn.gelu(layers.Dense(100)(tokens), approximate=True))
            )
            x += layers.Dense(150)(
                tf.nn.gelu(layers.Dense(500)(layers.LayerNormalization()(x)), approximate=True)
            )
        return layers.Dense(10)(layers.GlobalAveragePooling1D()(x))

    return functional(normal(7, 72, 72, 3), body)


def detector() -> Built:
    def unit(x: tf.Tensor, width: int, size: int, stride: int = 1) -> tf.Tensor:
        x = layers.Conv2D(width, size, stride, "same", kernel_initializer="he_normal")(x)
        return x * tf.tanh(tf.nn.softplus(x))

    def body(x: tf.Tensor) -> tf.Tensor:
        for width in (22, 44, 88, 176):
            x = unit(x, width, 3, 2)
            first, second = tf.split(x, 2, -1)
            x = unit(
                tf.concat([first, second + unit(unit(second, width // 2, 1), width // 2, 3)], -1), width, 1
            )
        x = tf.concat([x, *(layers.MaxPool2D(size, 1, "same")(x) for size in (5, 9))], -1)
        return tf.sigmoid(layers.Conv2D(75, 1)(x))

    return functional(normal(1, 288, 352, 3), body)


def super_resolution() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = layers.Conv2D(42, 5, padding="same", activation="tanh")(x)
        for _ in range(3):
            x += 0.1 * layers.Conv2D(42, 3, padding="same")(
                layers.Conv2D(42, 3, padding="same", activation="relu")(x)
            )
        return tf.nn.depth_to_space(layers.Conv2D(27, 3, padding="same")(x), 3)

    return functional(normal(1, 90, 120, 3), body)


def text_classifier() -> Built:
    ids = keras.Input((None,), dtype=tf.int32)
    words = layers.Embedding(20_000, 100)(ids)
    pooled = [
        layers.GlobalMaxPool1D()(layers.Conv1D(100, size, activation="relu")(words)) for size in (3, 4, 5)
    ]
    model = keras.Model(ids, layers.Dense(4, "softmax")(layers.Concatenate()(pooled)))
    return model, model, {"ids": np.random.default_rng(0).integers(0, 20_000, (48, 70), np.int32)}


def point_cloud() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        for width in (35, 70, 333):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv1D(width, 1)(x)))
        return layers.Dense(40)(layers.Dense(129, "relu")(layers.GlobalMaxPool1D()(x)))

    return functional(normal(5, 1000, 3), body)


def nowcaster() -> Built:
    cell = layers.ConvLSTM2D(19, 3, padding="same", return_sequences=True)
    return stack(normal(2, 8, 30, 30, 5), cell, layers.Conv3D(1, 3, padding="same", activation="sigmoid"))


def denoiser() -> Built:
    def block(x: tf.Tensor, width: int) -> tf.Tensor:
        return layers.Conv2D(width, 3, padding="same")(tf.nn.silu(layers.GroupNormalization(8)(x)))

    def body(x: tf.Tensor) -> tf.Tensor:
        skip = block(layers.Conv2D(56, 3, padding="same")(x), 56)
        x = block(layers.AveragePooling2D()(skip), 104)
        flat = layers.Reshape((256, 104))(x)
        x += layers.Reshape((16, 16, 104))(layers.MultiHeadAttention(4, 26)(flat, flat))
        return block(block(tf.concat([layers.UpSampling2D()(x), skip], -1), 56), 4)

    return functional(normal(3, 32, 32, 4), body)


def autoencoder() -> Built:
    down = [layers.Conv1D(width, 9, 4, "same", activation="selu") for width in (15, 30, 61)]
    up = [layers.Conv1DTranspose(width, 9, 4, "same", activation="selu") for width in (30, 15, 2)]
    return stack(normal(64, 1024, 2), *down, *up)


def clustering() -> Built:
    def call(x: tf.Tensor) -> tf.Tensor:
        def step(k: tf.Tensor, centres: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shares = tf.nn.softmax(-tf.reduce_sum((x[:, None] - centres) ** 2, -1) / 4)
            return k + 1, tf.matmul(shares, x, transpose_a=True) / tf.reduce_sum(shares, 0)[:, None]

        return tf.while_loop(lambda k, _: k < 15, step, (0, tf.ensure_shape(x[:23], [23, 11])))[1]

    return tf.Module(), call, {"x": normal(3000, 11)}


applications = keras.applications
MODELS: dict[str, Callable[[], Built]] = {
    "wavenet": wavenet,
    "video": video,
    "tagger": tagger,
    "vision_transformer": vision_transformer,
    "generator": generator,
    "tabular": tabular,
    "heat_equation": heat_equation,
    "sinkhorn": sinkhorn,
    "densenet121": lambda: image_classifier(applications.DenseNet121),
    "inception_v3": lambda: image_classifier(applications.InceptionV3),
    "convnext_tiny": lambda: image_classifier(applications.ConvNeXtTiny),
    "mobilenet_v3": lambda: from_keras(
        applications.MobileNetV3Small((160, 160, 3), weights=None, classifier_activation=None),
        normal(4, 160, 160, 3),
    ),
    "keyword_spotter": keyword_spotter,
    "style_transfer": style_transfer,
    "recommender": recommender,
    "graph_network": graph_network,
    "heartbeat": heartbeat,
    "brain_scan": brain_scan,
    "decoder": decoder,
    "pendulums": pendulums,
    "regnet": lambda: image_classifier(applications.RegNetY004, 2),
    "nasnet": lambda: from_keras(
        applications.NASNetMobile(weights=None, include_top=False, input_shape=(160, 160, 3)),
        normal(1, 160, 160, 3),
    ),
    "mixer": mixer,
    "detector": detector,
    "super_resolution": super_resolution,
    "text_classifier": text_classifier,
    "point_cloud": point_cloud,
    "nowcaster": nowcaster,
    "denoiser": denoiser,
    "autoencoder": autoencoder,
    "clustering": clustering,
    "xception": lambda: from_keras(
        applications.Xception(weights=None, include_top=False, input_shape=(171, 171, 3)),
        normal(2, 171, 171, 3),
    ),
}

if __name__ == "__main__":
    export_set(MODELS)
