"""Export a further batch of other families. Like those of make_other_models.py, they have guided tuning.

Usage: make_more_models.py OUT_DIR [NAME ...], or MAKE_MODELS=this file for setup.sh.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from make_models import Built, from_keras, keras, layers, main, normal
from make_other_models import functional, stack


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


MODELS: dict[str, Callable[[], Built]] = {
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
        keras.applications.Xception(weights=None, include_top=False, input_shape=(171, 171, 3)),
        normal(2, 171, 171, 3),
    ),
}

if __name__ == "__main__":
    main(MODELS)
