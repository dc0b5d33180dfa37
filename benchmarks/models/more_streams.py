"""Six streams of other kinds, chosen without running tailrace and timed before any tuning for them.

All have seeded weights.
"""

from collections.abc import Callable
from string import ascii_lowercase

import numpy as np
import tensorflow as tf
from exporting import calibrate, keras, layers
from streaming import Built, Request, export_streams, normal, picture, rng


def long_tailed(median: int, least: int, most: int) -> int:
    return int(np.clip(rng.lognormal(np.log(median), 0.7), least, most))


def popular(choices: int, count: int) -> np.ndarray:
    """Indices by Zipf's law, as words and products have them."""
    return (choices ** rng.random(count)).astype(np.int64) - 1


def embedding(rows: int, width: int, mask_zero: bool = False) -> layers.Layer:
    """As large as a trained one: Keras's initial values would hardly reach the output."""
    return layers.Embedding(rows, width, keras.initializers.RandomNormal(stddev=0.5), mask_zero=mask_zero)


def normalized(x: tf.Tensor) -> tf.Tensor:
    return layers.ReLU()(layers.BatchNormalization()(x))


def audio_events() -> Built:
    """YAMNet: a 16 kHz waveform, its log-mel patches, and the scores of 521 sounds in each."""
    given = keras.Input((96, 64, 1))
    x = normalized(layers.Conv2D(32, 3, 2, "same", use_bias=False)(given))
    widths = [64, 128, 128, 256, 256, *[512] * 6, 1024, 1024]
    for k, width in enumerate(widths):
        x = normalized(layers.DepthwiseConv2D(3, 2 if k in (1, 3, 5, 11) else 1, "same", use_bias=False)(x))
        x = normalized(layers.Conv2D(width, 1, use_bias=False)(x))
    network = keras.Model(given, layers.Dense(521, "sigmoid")(layers.GlobalAveragePooling2D()(x)))

    def patches(waveform: tf.Tensor) -> tf.Tensor:
        shortest, hop = 15_600, 7680  # samples in a patch, and between two
        length = tf.shape(waveform)[0]
        hops = tf.cast(tf.math.ceil(tf.maximum(length - shortest, 0) / hop), tf.int32)
        padded = tf.pad(waveform, [[0, shortest + hops * hop - length]])
        magnitudes = tf.abs(tf.signal.stft(padded, 400, 160, 512))
        mel = magnitudes @ tf.signal.linear_to_mel_weight_matrix(64, 257, 16_000, 125.0, 7500.0)
        return tf.signal.frame(tf.math.log(mel + 0.001), 96, 48, axis=0)[..., None]

    def clip() -> np.ndarray:
        seconds = np.arange(long_tailed(48_000, 8000, 160_000)) / 16_000
        pitches, beats = rng.uniform(100, 4000, (6, 1)), rng.uniform(0.3, 6, (6, 1))
        tones = np.sin(2 * np.pi * pitches * seconds) * np.sin(np.pi * beats * seconds) ** 2
        return (0.1 * tones.sum(0) + rng.uniform(0.005, 0.05) * normal(len(seconds))).astype(np.float32)

    calibrate(network, np.concatenate([patches(clip())[:2] for _ in range(16)]))
    requests = [{"waveform": clip()} for _ in range(240)]
    return (
        [network],
        lambda waveform: network(patches(waveform)),
        {"waveform": tf.TensorSpec([None])},
        requests,
    )


def text_bilstm() -> Built:
    """Raw strings in, through a vocabulary and two masked bidirectional LSTMs, to 20 topics."""
    letters = list(ascii_lowercase)
    words = list(dict.fromkeys("".join(rng.choice(letters, rng.integers(2, 11))) for _ in range(30_000)))
    vectorize = layers.TextVectorization(vocabulary=words[:20_000])
    network = keras.Sequential(
        [
            keras.Input((), dtype=tf.string),
            vectorize,
            embedding(vectorize.vocabulary_size(), 128, mask_zero=True),
            layers.Bidirectional(layers.LSTM(128, return_sequences=True)),
            layers.Bidirectional(layers.LSTM(64)),
            layers.Dense(64, "relu"),
            layers.Dense(20, "softmax", kernel_initializer=keras.initializers.RandomNormal(stddev=1)),
        ]
    )

    def text() -> bytes:
        chosen = popular(len(words), long_tailed(35, 3, 250))
        marks = rng.choice(["", ",", ".", "!"], len(chosen), p=[0.86, 0.07, 0.06, 0.01])
        return " ".join(words[k] + mark for k, mark in zip(chosen, marks, strict=True)).capitalize().encode()

    batches = ([text() for _ in range(rng.choice([1, 1, 1, 2, 4, 8]))] for _ in range(450))
    requests = [{"texts": np.array(texts, object)} for texts in batches]
    return [network], lambda texts: network(texts), {"texts": tf.TensorSpec([None], tf.string)}, requests


def tabular_csv() -> Built:
    """A fraud score from CSV lines with gaps: scaled, bucketed and one-hot columns, then a small network."""
    amounts, choices = 24, [3, 4, 7, 12, 24, 50, 60, 200]
    columns = [keras.Input((1,)) for _ in range(amounts)]
    labels = [keras.Input((1,), dtype=tf.string) for _ in choices]
    merchant = keras.Input((), dtype=tf.int64)
    logarithms = tf.math.log1p(layers.Concatenate()(columns))
    parts = [layers.Normalization(mean=[3.0] * amounts, variance=[1.0] * amounts)(logarithms)]
    parts += [
        layers.Discretization([5.0, 10.0, 20.0, 40.0, 80.0], output_mode="one_hot")(column)
        for column in columns[:6]
    ]
    parts += [
        layers.StringLookup(vocabulary=[f"kind {j}" for j in range(count)], output_mode="one_hot")(label)
        for label, count in zip(labels, choices, strict=True)
    ]
    parts.append(embedding(5001, 16)(layers.IntegerLookup(vocabulary=np.arange(5000) + 10_000)(merchant)))
    x = layers.Concatenate()(parts)
    for width in (256, 128, 64):
        x = layers.Dropout(0.1)(normalized(layers.Dense(width)(x)))
    network = keras.Model([*columns, *labels, merchant], layers.Dense(1, "sigmoid")(x))
    defaults = [0.0] * amounts + ["unknown"] * len(choices) + [np.int64(0)]

    def parse(lines: tf.Tensor) -> list[tf.Tensor]:
        *fields, identifier = tf.io.decode_csv(lines, defaults)
        return [*(field[:, None] for field in fields), identifier]

    def line() -> bytes:
        fields = [f"{amount:.2f}" for amount in rng.lognormal(3, 1, amounts)]
        fields += [f"kind {rng.integers(count + 1)}" for count in choices]
        fields.append(str(10_000 + popular(6000, 1)[0]))
        return ",".join(field if rng.random() > 0.03 else "" for field in fields).encode()

    pool = np.array([line() for _ in range(5000)], object)
    calibrate(network, parse(pool[:256]))
    requests = [{"lines": rng.choice(pool, long_tailed(64, 1, 512))} for _ in range(1400)]
    return (
        [network],
        lambda lines: network(parse(lines)),
        {"lines": tf.TensorSpec([None], tf.string)},
        requests,
    )


def segmenter() -> Built:
    """A U-Net that gives a foreground mask at the size of each picture."""

    def block(x: tf.Tensor, width: int) -> tf.Tensor:
        for _ in range(2):
            x = normalized(layers.Conv2D(width, 3, padding="same", use_bias=False)(x))
        return x

    given = keras.Input((None, None, 3))
    x, skips = layers.Rescaling(1 / 255)(given), []
    for width in (16, 32, 64, 128):
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 256)
    for skip in reversed(skips):
        width = skip.shape[-1]
        x = block(layers.Concatenate()([layers.Conv2DTranspose(width, 2, 2)(x), skip]), width)
    network = keras.Model(given, layers.Conv2D(1, 1, activation="sigmoid")(x))
    calibrate(network, np.stack([picture(128, 128) for _ in range(4)]).astype(np.float32))

    def call(image: tf.Tensor) -> tf.Tensor:
        height, width = tf.shape(image)[1], tf.shape(image)[2]
        margins = [[0, 0], [0, -height % 16], [0, -width % 16], [0, 0]]
        return network(tf.pad(tf.cast(image, tf.float32), margins, "REFLECT"))[:, :height, :width]

    requests = [{"image": picture(*rng.integers(160, 449, 2)).numpy()[None]} for _ in range(90)]
    return [network], call, {"image": tf.TensorSpec([None, None, None, 3], tf.uint8)}, requests


def molecular_graphs() -> Built:
    """SchNet: the energy of each molecule of a batch, from its atoms and their neighbour list."""
    width, cutoff = 128, 5.0
    centres = np.linspace(0, cutoff, 50, dtype=np.float32)

    def shifted_softplus(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.softplus(x) - np.log(2)

    def two_layers(hidden: int, last: int) -> keras.Model:
        return keras.Sequential([layers.Dense(hidden, shifted_softplus), layers.Dense(last)])

    elements, readout = embedding(100, width), two_layers(width // 2, 1)
    interactions = [
        (layers.Dense(width, use_bias=False), two_layers(width, width), two_layers(width, width))
        for _ in range(6)
    ]

    def call(numbers: tf.Tensor, positions: tf.Tensor, edges: tf.Tensor, molecule: tf.Tensor) -> tf.Tensor:
        receivers, senders = edges[:, 0], edges[:, 1]
        offsets = tf.gather(positions, receivers) - tf.gather(positions, senders)
        distances = tf.norm(offsets, axis=-1, keepdims=True)
        basis = tf.exp(-10 * tf.square(distances - centres))
        envelope = 0.5 * (tf.cos(distances * (np.pi / cutoff)) + 1)
        x = elements(numbers)
        for project, filters, update in interactions:
            messages = tf.gather(project(x), senders) * filters(basis) * envelope
            x += update(tf.math.unsorted_segment_sum(messages, receivers, tf.shape(x)[0]))
        return tf.math.segment_sum(readout(x), molecule)

    def request() -> Request:
        sizes = rng.integers(9, 61, rng.choice([1, 1, 2, 4, 8]))
        molecule = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        bonds = normal(len(molecule), 3)
        positions = np.cumsum(1.5 * bonds / np.linalg.norm(bonds, axis=1, keepdims=True), 0)
        distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
        near = (distances > 0) & (distances < cutoff) & (molecule[:, None] == molecule)
        numbers = rng.choice([1, 6, 7, 8, 16], len(molecule), p=[0.45, 0.38, 0.07, 0.08, 0.02])
        return {
            "numbers": numbers.astype(np.int32),
            "positions": positions,
            "edges": np.argwhere(near).astype(np.int32),
            "molecule": molecule,
        }

    call(**request())
    specs = {
        "numbers": tf.TensorSpec([None], tf.int32),
        "positions": tf.TensorSpec([None, 3]),
        "edges": tf.TensorSpec([None, 2], tf.int32),
        "molecule": tf.TensorSpec([None], tf.int32),
    }
    return [elements, readout, *interactions], call, specs, [request() for _ in range(400)]


def session_recommender() -> Built:
    """SASRec: causal attention over each user's ragged history, which then scores their candidates."""
    catalogue, width, longest = 200_000, 64, 100
    items, places = embedding(catalogue + 1, width, mask_zero=True), embedding(longest, width)
    history = keras.Input((None,), dtype=tf.int64)
    x = layers.Add()([items(history), places(tf.range(tf.shape(history)[1]))[None]])
    for _ in range(2):
        attended = layers.MultiHeadAttention(2, width // 2)(x, x, use_causal_mask=True)
        x = layers.LayerNormalization()(layers.Add()([x, attended]))
        changed = layers.Dense(width)(layers.Dense(4 * width, "gelu")(x))
        x = layers.LayerNormalization()(layers.Add()([x, changed]))
    encoder = keras.Model(history, x)

    def call(clicks: tf.Tensor, lengths: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        recent = tf.RaggedTensor.from_row_lengths(clicks, lengths)[:, -longest:]
        users = tf.gather(encoder(recent.to_tensor()), recent.row_lengths() - 1, batch_dims=1)
        return tf.einsum("ud,ucd->uc", users, items(candidates))

    def request() -> Request:
        lengths = np.array([long_tailed(20, 1, 200) for _ in range(rng.choice([1, 1, 1, 2, 4, 8, 16]))])
        return {
            "clicks": 1 + popular(catalogue, lengths.sum()),
            "lengths": lengths,
            "candidates": rng.integers(1, catalogue + 1, (len(lengths), rng.integers(50, 501))),
        }

    specs = {
        "clicks": tf.TensorSpec([None], tf.int64),
        "lengths": tf.TensorSpec([None], tf.int64),
        "candidates": tf.TensorSpec([None, None], tf.int64),
    }
    return [encoder], call, specs, [request() for _ in range(750)]


STREAMS: dict[str, Callable[[], Built]] = {
    "audio_events": audio_events,
    "text_bilstm": text_bilstm,
    "tabular_csv": tabular_csv,
    "segmenter": segmenter,
    "molecular_graphs": molecular_graphs,
    "session_recommender": session_recommender,
}


if __name__ == "__main__":
    export_streams(STREAMS)
