"""Three models with their published weights, on which precision.py measures the error of fast precision.

Seeded weights will not do for that: trained ones have outliers, and are less sensitive to small changes.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
import transformers
from streaming import Built, export_streams, picture, sentence
from streams import language


def resnet() -> Built:
    name = "microsoft/resnet-50"
    model = transformers.TFResNetForImageClassification.from_pretrained(name, use_safetensors=True)
    mean, deviation = transformers.utils.IMAGENET_DEFAULT_MEAN, transformers.utils.IMAGENET_DEFAULT_STD
    pictures = (picture(224, 224).numpy()[None] / 255 for _ in range(8))
    return (
        model.variables,
        lambda x: model(tf.transpose(x, [0, 3, 1, 2])).logits,
        {"x": tf.TensorSpec([None, 224, 224, 3])},
        [{"x": np.float32((x - mean) / deviation)} for x in pictures],
    )


def distilbert() -> Built:
    name, texts = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", _texts()
    return language(transformers.TFAutoModel, name, lambda m, x: m(**x).last_hidden_state, texts)


def distilgpt2() -> Built:
    kind, name = transformers.TFAutoModelForCausalLM, "distilbert/distilgpt2"
    return language(kind, name, lambda m, x: tf.nn.softmax(m(**x).logits), _texts())


def _texts() -> list[list[str]]:
    return [[sentence(24, 40)] for _ in range(8)]


STREAMS: dict[str, Callable[[], Built]] = {
    "resnet50": resnet,
    "distilbert": distilbert,
    "distilgpt2": distilgpt2,
}

if __name__ == "__main__":
    export_streams(STREAMS)
