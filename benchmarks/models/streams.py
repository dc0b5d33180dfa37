"""The nine streams behind the traffic figures. They have guided tuning.

Transformers have their published weights, and the others seeded ones.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import transformers
from exporting import calibrate, keras, layers
from streaming import WORDS, Built, export_streams, normal, picture, rng, sentence


def language(
    kind: Any, name: str, call: Callable[..., tf.Tensor], batches: list[list[str]], batch: Any = None
) -> Built:
    model = kind.from_pretrained(name, use_safetensors=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    if tokenizer.pad_token is None:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    specs = {key: tf.TensorSpec([batch, None], tf.int32) for key in ("input_ids", "attention_mask")}
    encoded = (tokenizer(texts, padding=True, return_tensors="np") for texts in batches)
    requests = [{key: tokens[key].astype(np.int32) for key in specs} for tokens in encoded]
    return model.variables, lambda **inputs: call(model, inputs), specs, requests


def sentiment() -> Built:
    batches = [[sentence(3, 60) for _ in range(rng.choice([1, 1, 1, 2, 4]))] for _ in range(300)]
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    return language(
        transformers.TFAutoModelForSequenceClassification, name, lambda m, x: m(**x).logits, batches
    )


def gpt2_sampling() -> Built:
    def sample(model: Any, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        settings = {"do_sample": True, "top_k": 50, "top_p": 0.9, "seed": [1, 2], "pad_token_id": 50256}
        return model.generate(**inputs, max_new_tokens=16, **settings)

    prompts = [[sentence(4, 28)] for _ in range(30)]
    return language(transformers.TFAutoModelForCausalLM, "distilbert/distilgpt2", sample, prompts, batch=1)


def t5_translation() -> Built:
    task = "translate English to German: "
    texts = ([task + sentence(4, 28) for _ in range(rng.choice([1, 1, 2]))] for _ in range(50))
    kind = transformers.TFAutoModelForSeq2SeqLM
    return language(kind, "google-t5/t5-small", lambda m, x: m.generate(**x, max_new_tokens=24), list(texts))


def retrieval() -> Built:
    items = tf.Variable(normal(128, 100_000))
    requests = [{"query": normal(rng.integers(1, 49), 128)} for _ in range(300)]
    return (
        [items],
        lambda query: tf.math.top_k(query @ items, 500).values,
        {"query": tf.TensorSpec([None, 128])},
        requests,
    )


def ranker(smallest: int, largest: int, count: int) -> Built:
    """From tf.Examples: vocabularies, hashes, a cross, an embedding bag and text, then a small network."""
    fields = {
        f"c{k}": keras.Sequential(
            [layers.StringLookup(vocabulary=[f"v{j}" for j in range(2000)]), layers.Embedding(2001, 16)]
        )
        for k in range(8)
    }
    fields |= {
        f"h{k}": keras.Sequential([layers.Hashing(100_000), layers.Embedding(100_000, 16)]) for k in range(6)
    }
    words = layers.TextVectorization(vocabulary=sorted(set(WORDS)), output_sequence_length=12)
    fields["query"] = keras.Sequential([words, layers.Embedding(100, 16), layers.GlobalAveragePooling1D()])
    cross, crossed, seen = (
        layers.HashedCrossing(50_000),
        layers.Embedding(50_000, 16),
        tf.Variable(normal(100_000, 32)),
    )
    network = keras.Sequential(
        [layers.Dense(256, "relu"), layers.Dense(128, "relu"), layers.Dense(1, "sigmoid")]
    )
    features = {key: tf.io.FixedLenFeature([], tf.string, "") for key in fields}
    features |= {
        "numbers": tf.io.FixedLenFeature([13], tf.float32),
        "history": tf.io.VarLenFeature(tf.string),
    }

    def call(examples: tf.Tensor) -> tf.Tensor:
        x = tf.io.parse_example(examples, features)
        history = x["history"].with_values(tf.strings.to_hash_bucket_fast(x["history"].values, 100_000))
        parts = [field(x[key]) for key, field in fields.items()]
        parts += [
            crossed(cross((x["c0"], x["c1"]))),
            tf.nn.safe_embedding_lookup_sparse(seen, history),
            x["numbers"],
        ]
        return network(tf.concat(parts, 1))

    def example() -> bytes:
        texts = {f"c{k}": [f"v{rng.integers(2200)}"] for k in range(8) if rng.random() > 0.05}
        texts |= {f"h{k}": [f"user-{rng.integers(1 << 40):x}"] for k in range(6)}
        texts |= {
            "query": [f"{sentence(1, 9).title()}?"],
            "history": [f"item{j}" for j in rng.integers(1e6, size=rng.integers(50))],
        }
        message = tf.train.Example()
        for key, values in texts.items():
            message.features.feature[key].bytes_list.value.extend(value.encode() for value in values)
        message.features.feature["numbers"].float_list.value.extend(normal(13))
        return message.SerializeToString()

    pool = np.array([example() for _ in range(4000)], object)
    call(tf.constant(pool[:4]))
    requests = [{"examples": rng.choice(pool, rng.integers(smallest, largest + 1))} for _ in range(count)]
    return (
        [*fields.values(), crossed, seen, network],
        call,
        {"examples": tf.TensorSpec([None], tf.string)},
        requests,
    )


def detector() -> Built:
    """JPEG files in, the scores of the boxes that survive suppression out."""
    body = keras.applications.MobileNetV2((320, 320, 3), include_top=False, weights=None)
    head = layers.Conv2D(6 * 94, 1, bias_initializer=keras.initializers.Constant(-3))
    network = keras.Model(
        body.input, layers.Reshape((-1, 94))(head(body.get_layer("block_13_expand_relu").output))
    )
    calibrate(network, np.stack([picture(320, 320) for _ in range(4)]) / np.float32(127.5) - 1)
    centres = rng.random((2400, 2), np.float32)

    def call(files: tf.Tensor) -> tf.Tensor:
        decode = lambda file: tf.image.resize(tf.io.decode_jpeg(file, 3), (320, 320))  # noqa: E731
        y = network(tf.map_fn(decode, files, fn_output_signature=tf.float32) / 127.5 - 1)
        middle, half = centres + 0.01 * y[..., :2], 0.2 * tf.exp(0.2 * y[..., 2:4])
        boxes = tf.concat([middle - half, middle + half], -1)[:, :, None]
        return tf.image.combined_non_max_suppression(
            boxes, tf.sigmoid(y[..., 4:]), 100, 100, 0.5, 0.3
        ).nmsed_scores

    files = [
        tf.io.encode_jpeg(picture(rng.integers(300, 700), rng.integers(400, 900))).numpy() for _ in range(30)
    ]
    requests = [{"files": rng.choice(np.array(files, object), rng.choice([1, 1, 2]))} for _ in range(200)]
    return [network], call, {"files": tf.TensorSpec([None], tf.string)}, requests


def mixed(application: Callable[..., keras.Model], policy: str) -> Built:
    plain = calibrate(application(weights=None, classifier_activation=None), normal(4, 224, 224, 3))
    keras.mixed_precision.set_global_policy(policy)
    model = application(weights=None, classifier_activation=None)
    keras.mixed_precision.set_global_policy("float32")
    model.set_weights(plain.get_weights())
    requests = [{"x": normal(rng.choice([1, 1, 2]), 224, 224, 3)} for _ in range(100)]
    return [model], lambda x: model(x), {"x": tf.TensorSpec([None, 224, 224, 3])}, requests


def int8_network() -> Built:
    """Weights in int8 and rows quantized as they come, as Keras 3's `quantize` exports them."""
    weights = [tf.Variable(rng.integers(-127, 128, (1024, n), np.int8)) for n in (1024, 1024, 10)]

    def call(x: tf.Tensor) -> tf.Tensor:
        for w in weights:
            scale = 127 / (tf.reduce_max(tf.abs(x), -1, keepdims=True) + 1e-7)
            sums = tf.matmul(tf.cast(tf.round(x * scale), tf.int8), w, output_type=tf.int32)
            x = tf.nn.relu(tf.cast(sums, tf.float32) / (scale * 2000))
        return x

    return (
        weights,
        call,
        {"x": tf.TensorSpec([None, 1024])},
        [{"x": normal(rng.integers(1, 65), 1024)} for _ in range(300)],
    )


STREAMS: dict[str, Callable[[], Built]] = {
    "sentiment": sentiment,
    "gpt2_sampling": gpt2_sampling,
    "t5_translation": t5_translation,
    "retrieval": retrieval,
    "ranker_large": lambda: ranker(256, 768, 300),
    "ranker_small": lambda: ranker(1, 32, 1500),
    "detector": detector,
    "mobilenet_float16": lambda: mixed(keras.applications.MobileNetV2, "mixed_float16"),
    "int8_network": int8_network,
}


if __name__ == "__main__":
    export_streams(STREAMS)
