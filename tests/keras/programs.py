"""Keras programs, which run on whatever `tensorflow` is installed. Each gives the arrays to compare."""

import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from keras.src.legacy.saving import json_utils

RECORDING = Path(__file__).with_name("recorded.json.gz")
PROGRAMS = {}
LOSS = "sparse_categorical_crossentropy"


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def outcome(name, folder):
    keras.backend.clear_session()
    keras.utils.set_random_seed(1)
    with warnings.catch_warnings(action="ignore"):
        return [np.asarray(x) for x in tf.nest.flatten(PROGRAMS[name](Path(folder)))]


def rows(*shape, count=22):
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, *shape), "float32"), rng.integers(3, size=count)


def tokens():
    """Zeros pad the rows."""
    rng = np.random.default_rng(0)
    return rng.integers(1, 20, (22, 6)) * (np.arange(6) < rng.integers(1, 7, (22, 1))), rows()[1]


def classifier(x, *stack, optimizer="sgd", **options):
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack, layers.Dense(3, "softmax", dtype="float32")])
    model.compile(optimizer, LOSS, metrics=["accuracy"], **options)
    return model


def single(figures):
    """Keras gives float32 results as Python's floats."""
    return tf.nest.map_structure(np.float32, figures)


def trained(model, x, y, **options):
    """The last batch is short. The weights are joined, since a few hold only rounding error."""
    history = model.fit(x, y, batch_size=8, epochs=3, verbose=0, **options).history
    scores = model.evaluate(x, y, batch_size=8, verbose=0)
    weights = np.concatenate([weight.ravel() for weight in model.get_weights()])
    return single([history, scores]), model.predict(x, verbose=0), weights


@program
def shuffled_with_dropout_and_class_weights(folder):
    x, y = rows(5)
    model = classifier(
        x, layers.Dense(8, "relu", kernel_regularizer="l2"), layers.Dropout(0.3), optimizer="adam"
    )
    return trained(model, x, y, class_weight={0: 1, 1: 2, 2: 0.5}, validation_split=0.2)


@program
def convolutions_with_several_steps_per_execution(folder):
    x, y = rows(8, 8, 2)
    stack = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.MaxPooling2D(), layers.Flatten()
    return trained(classifier(x, *stack, steps_per_execution=2), x, y)


@program
def masked_recurrent_layers(folder):
    x, y = tokens()
    both_ways = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    return trained(classifier(x, layers.Embedding(20, 4, mask_zero=True), both_ways, layers.GRU(3)), x, y)


@program
def attention_with_clipping_and_averaging(folder):
    x, y = tokens()
    inputs = keras.Input((6,), dtype="int32")
    h = layers.Embedding(20, 8)(inputs)
    h = layers.LayerNormalization()(h + layers.MultiHeadAttention(2, 4)(h, h, use_causal_mask=True))
    model = keras.Model(inputs, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(h)))
    model.compile(keras.optimizers.SGD(0.1, 0.9, global_clipnorm=0.5, use_ema=True, weight_decay=0.01), LOSS)
    return trained(model, x, y)


@program
def mixed_precision(folder):
    x, y = rows(5)
    optimizer = keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(), initial_scale=2.0**18)
    model = classifier(x, layers.Dense(4, dtype="mixed_float16"), optimizer=optimizer)
    losses = model.fit(x, y, batch_size=8, epochs=3, verbose=0).history["loss"]
    return np.float16(losses), optimizer.dynamic_scale, model.layers[0](x)


@program
def callbacks_on_a_dataset(folder):
    x, y = rows(5)
    data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(22, seed=2).batch(8).prefetch(2)
    model = classifier(x, layers.Dense(4))
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        keras.callbacks.ModelCheckpoint(folder / "best.weights.h5", "loss", save_weights_only=True),
        keras.callbacks.EarlyStopping("loss", min_delta=10, patience=2),
    ]
    history = model.fit(data, epochs=9, callbacks=callbacks, verbose=0).history
    (copy := classifier(x, layers.Dense(4))).load_weights(folder / "best.weights.h5")
    return single(history), copy(x)


@program
def training_resumes_from_each_kind_of_file(folder):
    x, y = rows(5)
    model = classifier(x, layers.Dense(4), optimizer="adam")
    model.train_on_batch(x, y)
    copies = []
    for name in ("model.keras", "model.h5"):
        model.save(folder / name)
        copies.append(keras.saving.load_model(folder / name))
    path = tf.train.Checkpoint(model=model).save(str(folder / "checkpoint"))
    restored = classifier(x, layers.Dense(4), optimizer="adam")
    restored.optimizer.build(restored.trainable_variables)
    tf.train.Checkpoint(model=restored).restore(path).expect_partial()
    for resumed in (copies[0], restored):
        resumed.train_on_batch(x, y)
    return [copy(x) for copy in (*copies, restored)]


@program
def preprocessing_is_exported(folder):
    texts = tf.constant(["The cat sat.", "A dog, a CAT!", "sat on the mat", ""])
    numbers = rows(2, count=4)[0]
    words, scale = layers.TextVectorization(8, ngrams=2, output_mode="tf_idf"), layers.Normalization()
    words.adapt(texts)
    scale.adapt(numbers)
    inputs = [keras.Input((), dtype="string"), keras.Input((2,))]
    hashed = layers.Embedding(4, 2)(layers.Hashing(4)(inputs[0]))
    model = keras.Model(
        inputs, layers.Dense(2)(layers.concatenate([words(inputs[0]), hashed, scale(inputs[1])]))
    )
    model.export(folder / "exported", verbose=False)
    loaded = tf.saved_model.load(str(folder / "exported"))
    return model.predict([texts, numbers], verbose=0), loaded.serve([texts, numbers])


@program
def a_model_of_several_arguments_is_saved_without_a_signature(folder):
    class Sum(keras.Model):
        def build(self, *shapes):
            pass

        @tf.function
        def call(self, *inputs):
            return sum(inputs)

    (model := Sum())(x := tf.ones(2), x)
    tf.saved_model.save(model, str(folder))
    loaded = tf.saved_model.load(str(folder))
    return loaded.call(x, x), len(loaded.signatures)


@program
def objects_print_as_tensorflows(folder):
    x, matrix = tf.constant(0.1), tf.constant([[1, 0], [0, 2]])
    values = [
        *(x, matrix, tf.constant("a"), tf.float32, tf.TensorSpec([None, 2]), tf.SparseTensorSpec([2])),
        *(tf.Variable(matrix, name="v"), tf.Variable([1.0], shape=tf.TensorShape(None))),
        *(tf.ragged.constant([[2.1, 3.0], []]), tf.ragged.constant([["a"], ["b"]])),
        *(tf.ragged.range([40, 1]), tf.sparse.from_dense(matrix)),
    ]
    texts = [show(value) for value in values for show in (str, repr, format)]
    trace = tf.function(lambda x, y: texts.extend([str(x), repr(x), str(y)]), autograph=False)
    trace.get_concrete_function(tf.TensorSpec([None, 2]), tf.TensorSpec(None))
    return tf.constant([*texts, str(tf.IndexedSlices(x[None], matrix[0, 1:]))])


@program
def specs_are_written_in_legacy_files(folder):
    specs = [tf.TensorSpec([None, 2]), tf.SparseTensorSpec([2]), tf.RaggedTensorSpec([2, None], tf.int32)]
    text = json_utils.Encoder().encode(specs)
    return tf.constant(text), json_utils.decode(text) == specs


@program
def a_loop_of_ones_own(folder):
    x, y = rows(5)
    model, optimizer = classifier(x, layers.Dense(4, "tanh")), keras.optimizers.RMSprop()

    @tf.function
    def epoch(data):
        total = 0.0
        for features, labels in data:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(keras.losses.get(LOSS)(labels, model(features, training=True)))
            if loss < 10:
                total += loss
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return total

    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(8)
    totals = [epoch(data) for _ in range(3)]
    tf.saved_model.save(model, str(folder / "saved"))
    loaded = tf.saved_model.load(str(folder / "saved"))
    return totals, loaded.signatures["serving_default"](tf.constant(x))


@program
def on_two_replicas(folder):
    """The last batch is split unevenly."""
    x, y = tokens()
    strategy, results = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), []
    for run_eagerly in (False, True):
        with strategy.scope():
            stack = layers.Embedding(20, 2), layers.BatchNormalization(), layers.Flatten()
            model = classifier(x, *stack, optimizer=keras.optimizers.SGD(0.01, 0.9), run_eagerly=run_eagerly)
        results.append(trained(model, x[:15], y[:15], shuffle=False))
    return results
