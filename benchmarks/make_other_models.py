"""Export models of other families than the main nine, to show whether the compiler's speed is general.

Usage: make_other_models.py OUT_DIR [NAME ...], or MAKE_MODELS=this file for setup.sh.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from make_models import Built, from_keras, image_classifier, keras, layers, main, normal


def stack(x: np.ndarray, *parts: layers.Layer) -> Built:
    return from_keras(keras.Sequential(parts), x)


def functional(x: np.ndarray, body: Callable[[tf.Tensor], tf.Tensor]) -> Built:
    given = keras.Input(x.shape[1:])
    return from_keras(keras.Model(given, body(given)), x)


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
}

if __name__ == "__main__":
    main(MODELS)
