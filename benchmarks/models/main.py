"""The nine models behind the headline figures. They have guided tuning.

MiniLM has its published weights, and needs transformers 4.51.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from exporting import (
    Built,
    export_set,
    from_keras,
    image_classifier,
    keras,
    layers,
    normal,
)


def transformer(name: str, batch: int, length: int) -> Built:
    from transformers import TFAutoModel

    model = TFAutoModel.from_pretrained(name, use_safetensors=True)
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, length), dtype=np.int32)

    def call(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> tf.Tensor:
        return model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    return model, call, {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def mlp() -> Built:
    hidden = [layers.Dense(width, activation="relu") for width in (128, 128, 64)]
    return from_keras(keras.Sequential([*hidden, layers.Dense(10, "softmax")]), normal(1, 64))


def lstm() -> Built:
    stack = [layers.LSTM(128, return_sequences=True), layers.LSTM(128), layers.Dense(10)]
    return from_keras(keras.Sequential(stack), normal(1, 100, 40))


def unet() -> Built:
    def block(x: tf.Tensor, width: int) -> tf.Tensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    image = x = keras.Input((128, 128, 3))
    skips = []
    for width in (32, 64, 128):
        skips.append(block(x, width))
        x = layers.MaxPool2D()(skips[-1])
    x = block(x, 256)
    for skip in reversed(skips):
        up = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = block(layers.Concatenate()([up, skip]), skip.shape[-1])
    return from_keras(keras.Model(image, layers.Conv2D(2, 1)(x)), normal(1, 128, 128, 3))


def pairwise_energy() -> Built:
    """A soft Lennard-Jones sum: elementwise work and reductions, no matrix products."""

    def call(x: tf.Tensor) -> tf.Tensor:
        r2 = tf.reduce_sum(tf.square(x[:, :, None] - x[:, None]), -1) + 0.5
        inverse6 = 1 / (r2 * r2 * r2)
        return tf.reduce_sum((inverse6 * inverse6 - inverse6) * tf.exp(-0.1 * r2), -1)

    return tf.Module(), call, {"x": 3 * normal(1, 1024, 3)}


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MODELS: dict[str, Callable[[], Built]] = {
    "mlp": mlp,
    "lstm": lstm,
    "pairwise_energy": pairwise_energy,
    "mobilenet_v2": lambda: image_classifier(keras.applications.MobileNetV2),
    "efficientnet_b0": lambda: image_classifier(keras.applications.EfficientNetB0),
    "resnet50": lambda: image_classifier(keras.applications.ResNet50),
    "unet": unet,
    "minilm_1x16": lambda: transformer(MINILM, 1, 16),
    "minilm_8x128": lambda: transformer(MINILM, 8, 128),
}

if __name__ == "__main__":
    export_set(MODELS)
