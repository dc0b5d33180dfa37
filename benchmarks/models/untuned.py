"""Models that have guided no tuning, which show whether the compiler's speed is general.

Once one has, it belongs in tuned.py.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from exporting import (
    Built,
    export_set,
    from_keras,
    functional,
    keras,
    layers,
    normal,
    stack,
)


def normed(x: tf.Tensor) -> tf.Tensor:
    return layers.ReLU()(layers.BatchNormalization()(x))


def conformer() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = layers.Conv1D(132, 5, 2, "same", activation="relu")(x)
        for _ in range(3):
            x += 0.5 * layers.Dense(132)(layers.Dense(528, "swish")(layers.LayerNormalization()(x)))
            y = layers.LayerNormalization()(x)
            x += layers.MultiHeadAttention(4, 33)(y, y)
            value, gate = tf.split(layers.Conv1D(264, 1)(x), 2, -1)
            x += layers.Conv1D(132, 1)(
                normed(layers.DepthwiseConv1D(31, padding="same")(value * tf.sigmoid(gate)))
            )
        return tf.nn.log_softmax(layers.Dense(29)(x))

    return functional(normal(3, 310, 80), body)


def shufflenet() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        for width in (58, 116, 232):
            x = layers.MaxPool2D(3, 2, "same")(
                normed(layers.SeparableConv2D(2 * width, 3, padding="same")(x))
            )
            for _ in range(3):
                kept, y = tf.split(x, 2, -1)
                y = normed(
                    layers.SeparableConv2D(width, 3, padding="same")(normed(layers.Conv2D(width, 1)(y)))
                )
                x = layers.Reshape(x.shape[1:])(tf.stack([kept, y], -1))
        return layers.Dense(100)(layers.GlobalAveragePooling2D()(x))

    return functional(normal(6, 64, 64, 3), body)


def segmenter() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        for width in (19, 38, 77):
            x = normed(layers.Conv2D(width, 3, 2, "same")(x))
        scales = [normed(layers.Conv2D(50, 3, padding="same", dilation_rate=rate)(x)) for rate in (1, 3, 6)]
        return tf.nn.softmax(tf.image.resize(layers.Conv2D(21, 1)(tf.concat(scales, -1)), (257, 257)))

    return functional(normal(1, 257, 257, 3), body)


def gestures() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = layers.Conv3D(23, (3, 7, 7), (1, 2, 2), "same", activation="relu")(x)
        for width in (45, 90):
            x = normed(layers.Conv3D(width, (1, 3, 3), padding="same")(x))
            x = layers.AveragePooling3D()(normed(layers.Conv3D(width, (3, 1, 1), padding="same")(x)))
        return layers.Dense(27)(layers.Flatten()(x))

    return functional(normal(2, 12, 56, 56, 3), body)


def forecaster() -> Built:
    parts = [
        layers.Conv1D(31, 3, padding="causal", activation="elu"),
        layers.SimpleRNN(67, return_sequences=True),
    ]
    return stack(normal(64, 96, 7), *parts, layers.GRU(43), layers.Dense(24))


def radiance_field() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        angles = layers.Reshape((48, 18))(x[..., None] * 2.0 ** np.arange(6, dtype=np.float32))
        y = tf.concat([x, tf.sin(angles), tf.cos(angles)], -1)
        for _ in range(4):
            y = layers.Dense(110, "relu")(y)
        y = layers.Dense(4)(y)
        opacity = 1 - tf.exp(-tf.nn.softplus(y[..., 3:]) / 8)
        return tf.reduce_sum(
            opacity * tf.math.cumprod(1 - opacity, 1, exclusive=True) * tf.sigmoid(y[..., :3]), 1
        )

    return functional(normal(64, 48, 3), body)


def board_game() -> Built:
    def body(x: tf.Tensor) -> tf.Tensor:
        x = normed(layers.Conv2D(72, 3, padding="same")(x))
        for _ in range(6):
            y = layers.Conv2D(72, 3, padding="same")(normed(layers.Conv2D(72, 3, padding="same")(x)))
            x = tf.nn.relu(x + layers.BatchNormalization()(y))
        return layers.Dense(82, "softmax")(layers.Flatten()(normed(layers.Conv2D(2, 1)(x))))

    return functional(normal(16, 9, 9, 17), body)


def gravity() -> Built:
    def step(k: tf.Tensor, place: tf.Tensor, speed: tf.Tensor) -> tuple[tf.Tensor, ...]:
        apart = place[:, None] - place[:, :, None]
        pull = tf.reduce_sum(apart * (tf.reduce_sum(apart**2, -1, keepdims=True) + 0.3) ** -1.5, 2)
        return k + 1, place + 0.01 * speed, speed + 0.01 * pull

    def call(x: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda k, *_: k < 20, step, (0, x, tf.zeros_like(x)))[1]

    return tf.Module(), call, {"x": normal(2, 190, 3)}


def conjugate_gradients() -> Built:
    def call(x: tf.Tensor) -> tf.Tensor:
        matrix = tf.matmul(x, x, transpose_b=True) / 90 + tf.eye(210)

        def dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(a * b, -1, keepdims=True)

        def step(k: tf.Tensor, y: tf.Tensor, rest: tf.Tensor, way: tf.Tensor) -> tuple[tf.Tensor, ...]:
            moved = tf.linalg.matvec(matrix, way)
            length = dot(rest, rest) / dot(way, moved)
            less = rest - length * moved
            return k + 1, y + length * way, less, less + dot(less, less) / dot(rest, rest) * way

        first = x[..., 0]
        return tf.while_loop(lambda k, *_: k < 12, step, (0, tf.zeros_like(first), first, first))[1]

    return tf.Module(), call, {"x": normal(5, 210, 90)}


MODELS: dict[str, Callable[[], Built]] = {
    "conformer": conformer,
    "shufflenet": shufflenet,
    "segmenter": segmenter,
    "gestures": gestures,
    "forecaster": forecaster,
    "radiance_field": radiance_field,
    "board_game": board_game,
    "gravity": gravity,
    "conjugate_gradients": conjugate_gradients,
    "vgg16": lambda: from_keras(
        keras.applications.VGG16(weights=None, include_top=False, input_shape=(100, 140, 3)),
        normal(1, 100, 140, 3),
    ),
}

if __name__ == "__main__":
    export_set(MODELS)
