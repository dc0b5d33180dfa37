"""The stand-in's modules. Each case has its own process, since importing it renames tailrace's classes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "standin/src"


def run(code, source=SOURCE, before=""):
    path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-c", f"{before}\n{code}"]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_every_way_to_import_gives_tailraces_objects():
    run("""
import sys
import tailrace as tr
import tensorflow as tf
import tensorflow.compat.v1 as v1
import tensorflow.compat.v2 as v2
import tensorflow.experimental.numpy as tnp
from tensorflow.core.framework import graph_pb2
from tensorflow.io import gfile
from tensorflow.python.eager import context
from tensorflow.python.framework import errors_impl, ops
from tensorflow.python.ops import array_ops, gen_math_ops, gen_nn_ops, math_ops

assert tf.__version__ == v1.__version__ == tf.version.VERSION == "2.22.1" != tr.version.VERSION
assert tf.nn.relu is v2.nn.relu is tr.nn.relu and tnp.ones is tr.experimental.numpy.ones
assert v1.Session is tr.compat.v1.Session and gfile.exists is tr.io.gfile.exists
assert graph_pb2.GraphDef is v1.GraphDef and errors_impl.NotFoundError is tr.errors.NotFoundError
assert context.executing_eagerly() and ops.get_default_graph is v1.get_default_graph
assert math_ops.reduce_sum is tf.reduce_sum
assert gen_nn_ops.relu_grad is tf.raw_ops.ReluGrad and gen_math_ops._sum is tf.raw_ops.Sum
assert gen_nn_ops.relu is tf.nn.relu and not hasattr(gen_nn_ops, "rleu")
assert array_ops.where is v1.where is not tf.where is array_ops.where_v2
assert {"nn", "keras", "constant"} <= set(dir(tf)) and "keras" not in sys.modules

names = {}
exec("from tensorflow.math import *", names)
assert names["reduce_sum"] is tr.reduce_sum
tf.nn.relu = None
assert tr.nn.relu is not None
""")


def test_a_name_that_is_left_out_says_so():
    run("""
import pytest
import tensorflow as tf

assert not hasattr(tf, "lite") and "lite" not in dir(tf) and not hasattr(tf.compat.v1, "layers")
assert not hasattr(tf, "load") and not hasattr(tf, "Session")
with pytest.raises(AttributeError, match="tensorflow.lite is left out of tailrace.*LiteRT"):
    tf.lite
import tensorflow.lite as lite
import tensorflow.tpu.experimental
with pytest.raises(AttributeError, match="tensorflow.lite is left out of tailrace.*LiteRT"):
    lite.Interpreter
with pytest.raises(ImportError, match="tensorflow.tpu is left out"):
    from tensorflow.tpu import XLAOptions
with pytest.raises(ImportError, match="private names"):
    import tensorflow.python.pywrap_tfe
with pytest.raises(AttributeError, match="dtensor.Mesh is left out"):
    tf.experimental.dtensor.Mesh
with pytest.raises(AttributeError, match="'tensorflow.nn' has no attribute 'rleu'"):
    tf.nn.rleu
with pytest.raises(ModuleNotFoundError, match="No module named 'tensorflow.constant'"):
    import tensorflow.constant
""")


def test_every_alias_leads_somewhere_and_renamed_classes_pickle():
    run("""
import pickle
import tensorflow as tf
from tailrace_standin import aliases, lookup

for path, target in (aliases.ALIASES | aliases.SAME_AS).items():
    if "keras" not in target:
        lookup.find(path)
for value in tf.ones(2), tf.ragged.constant([[1], []]), tf.sparse.from_dense([1, 0]):
    assert type(value).__module__.startswith("tensorflow.python.")
    assert repr(pickle.loads(pickle.dumps(value))) == repr(value)
assert "DatasetV2" in [kind.__name__ for kind in type(tf.data.Dataset.range(2)).__mro__]
""")


def test_objects_print_as_tensorflows_but_messages_stay_plain():
    run("""
import pytest
import tailrace as tr

assert (str(tr.float32), repr(tr.float32), str(tr.ones(()))[:10]) == ("float32", "tr.float32", "tr.Tensor(")
import tensorflow as tf

assert (f"{tf.float32}", repr(tf.float32)) == ("<dtype: 'float32'>", "tf.float32")
assert str(tf.ones(())) == "tf.Tensor(1.0, shape=(), dtype=float32)"
with pytest.raises(ValueError, match="expected int32, but the tensor is float32"):
    tf.convert_to_tensor(tf.ones(()), tf.int32)
""")


@pytest.mark.parametrize("has_tensorflow", [False, True])
def test_beside_tensorflow_each_stays_whole_and_the_import_warns(tmp_path, has_tensorflow):
    site = shutil.copytree(SOURCE, tmp_path / "site")
    (site / "tensorflow").mkdir()  # Uninstalling TensorFlow may leave its folder behind.
    if has_tensorflow:
        (site / "tensorflow/__init__.py").write_text("__version__ = 'real'")
    startup = f"import site; site.addsitedir({str(site)!r})"
    result = run("import tensorflow; print(tensorflow.__version__)", site, startup)
    assert result.stdout.strip() == ("real" if has_tensorflow else "2.22.1")
    assert ("Both TensorFlow and tailrace's stand-in" in result.stderr) == has_tensorflow
    assert not run("import json", site, startup).stderr
