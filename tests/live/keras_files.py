"""One side of an exchange of Keras models' files, on whatever `tensorflow` is installed.

Run as a script, it reads its first folder and writes into the second.
"""

import sys

import keras
import numpy as np
import tensorflow as tf
from keras import layers

X = {
    "text": tf.constant(["a b", "b c a", "d", ""]),
    "image": np.linspace(0, 1, 64, dtype="f4").reshape(4, 4, 4),
}
Y = np.float32([0, 1, 1, 0])


def new_model(seed):
    keras.utils.set_random_seed(seed)
    inputs = {
        "text": keras.Input((), dtype="string", name="text"),
        "image": keras.Input((4, 4), name="image"),
    }
    words = layers.TextVectorization(vocabulary=["a", "b", "c"], output_sequence_length=3)(inputs["text"])
    text = layers.LSTM(3)(layers.Embedding(5, 2)(words))
    image = layers.Flatten()(layers.BatchNormalization()(layers.Conv1D(2, 3)(inputs["image"])))
    model = keras.Model(inputs, layers.Dense(1)(layers.concatenate([text, image])))
    model.compile(keras.optimizers.SGD(0.1, momentum=0.9), "mse")
    return model


def write(folder):
    (model := new_model(1)).train_on_batch(X, Y)
    tf.train.Checkpoint(model=model).write(f"{folder}/checkpoint")
    model.export(f"{folder}/exported", verbose=False)
    tf.saved_model.save(model, f"{folder}/saved")
    now = model.predict_on_batch(X)
    model.train_on_batch(X, Y)
    np.savez(f"{folder}/answers", now=now, after_a_step=model.predict_on_batch(X))


def read(folder):
    answers, x = np.load(f"{folder}/answers.npz"), tf.nest.map_structure(tf.convert_to_tensor, X)
    exported, saved = (tf.saved_model.load(f"{folder}/{name}") for name in ("exported", "saved"))
    (model := new_model(2)).optimizer.build(model.trainable_variables)
    tf.train.Checkpoint(model=model).read(f"{folder}/checkpoint").assert_existing_objects_matched()
    served = exported.signatures["serving_default"](**x)["output_0"]
    by_position = saved.signatures["serving_default"](inputs=x["image"], inputs_1=x["text"])["output_0"]
    for found in exported.serve(x), served, by_position, model.predict_on_batch(X):
        np.testing.assert_allclose(found, answers["now"], rtol=1e-5, atol=1e-6)
    model.train_on_batch(X, Y)
    np.testing.assert_allclose(model.predict_on_batch(X), answers["after_a_step"], rtol=1e-5, atol=1e-6)


if __name__ == "__main__":
    assert tf.version.GIT_VERSION == "tailrace"
    read(sys.argv[1])
    write(sys.argv[2])
