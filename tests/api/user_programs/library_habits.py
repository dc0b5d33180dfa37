"""What libraries such as Keras count on, beyond the documented behaviour."""

import tempfile

import numpy as np


class _ForeignArray:
    def __init__(self, values, dtype):
        self._values = np.array(values, dtype)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._values, dtype)


def _texts(tf, values):
    return tf.constant(list(map(str, values)))


def sparse_tensor_of_another_librarys_arrays(tf, jit):
    x = tf.SparseTensor(_ForeignArray([[0, 1], [1, 0]], "int32"), _ForeignArray([3, 4], "float32"), (2, 2))
    return x.indices, jit(lambda x: tf.sparse.to_dense(x))(x)


def picked_rows_are_ragged(tf, jit):
    x = tf.RaggedTensor.from_tensor(tf.ones([3, 2]))
    picked = tf.gather(x, [0, 1]), tf.gather(x, [[0]]), tf.ragged.boolean_mask(x, [True, False, True]), x[:2]
    return _texts(tf, [y.shape for y in picked])


def only_a_loaded_function_lists_its_traces(tf, jit):
    model = tf.Module()
    model.f = tf.function(lambda x: x + 1, [tf.TensorSpec([])], autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder)
        loaded = tf.saved_model.load(folder)
    return tf.constant([hasattr(x.f, "concrete_functions") for x in (model, loaded)])


def functions_keep_their_aliases(tf, jit):
    model, saved_model = tf.Module(), tf.saved_model
    model.scale = tf.Variable(2.0)
    model.f = tf.function(lambda x: x * model.scale, [tf.TensorSpec([None])], autograph=False)
    options = saved_model.SaveOptions(function_aliases={"scaled": model.f}, extra_tags=["gpu"])
    with tempfile.TemporaryDirectory() as folder:
        saved_model.save(model, folder, options=options)
        options = saved_model.LoadOptions(experimental_load_function_aliases=True)
        loaded = saved_model.load(folder, ["serve", "gpu"], options)
    aliases = loaded.function_aliases
    return _texts(tf, aliases), jit(lambda x: aliases["scaled"](x))(tf.ones(2))


def shapes_show_their_lengths(tf, jit):
    return _texts(tf, [tf.TensorShape(x)._dims for x in (None, [None, 2])])


def signatures_keep_their_order(tf, jit):
    model = tf.Module()
    model.f = tf.function(lambda x: x + 1, [tf.TensorSpec([])], autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(model, folder, dict.fromkeys("bca", model.f))
        return _texts(tf, tf.saved_model.load(folder).signatures)


def a_symbolic_tensor_lacks_numpy(tf, jit):
    return jit(lambda x: tf.constant(hasattr(x, "numpy")))(tf.ones(()))
