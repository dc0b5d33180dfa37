"""Save, beside this script, a small model that uses Mish from TensorFlow Addons, an op that tailrace lacks.

Usage: uv run --group tensorflow python examples/custom_op/make_model.py

Saving needs only the op's declaration, so that is made through TensorFlow's C API in place of the library.
"""

import ctypes
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import op_def_library


def declare_mish():
    c = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
    c.TF_NewOpDefinitionBuilder.restype = c.TF_NewStatus.restype = ctypes.c_void_p
    builder = ctypes.c_void_p(c.TF_NewOpDefinitionBuilder(b"Addons>Mish"))
    c.TF_OpDefinitionBuilderAddInput(builder, b"features: T")
    c.TF_OpDefinitionBuilderAddOutput(builder, b"activations: T")
    c.TF_OpDefinitionBuilderAddAttr(builder, b"T: {half, float, double}")
    c.TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, c.TF_ShapeInferenceContextSetUnknownShape)
    c.TF_RegisterOpDefinition(builder, ctypes.c_void_p(c.TF_NewStatus()))


class Regressor(tf.Module):
    def __init__(self):
        self.hidden = tf.Variable(tf.random.stateless_normal([2, 16], [1, 2]), name="hidden")
        self.readout = tf.Variable(tf.random.stateless_normal([16, 1], [3, 4], stddev=0.25), name="readout")

    @tf.function(input_signature=[tf.TensorSpec([None, 2], tf.float32)])
    def __call__(self, x):
        return op_def_library.apply_op("Addons>Mish", name="mish", features=x @ self.hidden) @ self.readout


declare_mish()
model = Regressor()
tf.saved_model.save(model, str(Path(__file__).with_name("model")), signatures=model.__call__)
