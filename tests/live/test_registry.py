"""The declarations of ops and dtypes, and `raw_ops`, agree with TensorFlow's own registry."""

import inspect

import numpy as np
import pytest

import tailrace as tr
import tailrace.ops
from tailrace.core import dtypes, registry
from tailrace.core.attrs import REQUIRED
from tests.support.cases import read_table, table_names
from tests.support.mutations import valid_rows
from tools.oracle import cpu_kernels, op_def, tf

OPS = registry.all_ops()
PUBLIC = [name for name in OPS if not name.startswith(("_", "Xla"))]  # `tf.raw_ops` lacks the others.

HANDLES = {"resource", "variant"}
QUANTIZED = {dtype.name for dtype in dtypes.ALL if dtype.is_quantized}
# The types that we refuse although a CPU kernel is registered for them, or for every type.
REFUSED = {
    ("Conj", "T"): {"variant"},
    ("Fingerprint", "T"): HANDLES,
    ("InplaceUpdate", "T"): HANDLES | QUANTIZED,
    ("MutableDenseHashTable", "value_dtype"): HANDLES,
    ("MutableDenseHashTableV2", "value_dtype"): HANDLES,
    ("MutableHashTable", "value_dtype"): {"variant"},
    ("MutableHashTableV2", "value_dtype"): {"variant"},
    ("ParseTensor", "out_type"): HANDLES,
    ("ResourceScatterNdAdd", "T"): {"bool"},
    ("ResourceScatterNdSub", "T"): {"bool"},
    ("StridedSliceGrad", "T"): HANDLES,
    ("_FusedConv2D", "T"): {"int8", "qint8"},
    ("_FusedConv2D", "TArgs"): {d.name for d in dtypes.ALL if not d.is_floating},
}
FLOAT8 = {"float8_e5m2", "float8_e4m3fn"}  # Only moved and cast; most kernels are registered for any type.


def plain(value):
    """An attribute's value in a form that is the same for both libraries."""
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dtypes.DType | tf.DType):
        return value.name
    if isinstance(value, np.ndarray) or hasattr(value, "tensor_shape"):
        return (value if isinstance(value, np.ndarray) else tf.make_ndarray(value)).tolist()
    return np.float32(value) if isinstance(value, float) else value


def decoded(value, kind):
    if kind.startswith("list("):
        field = {"int": "i", "float": "f", "bool": "b", "string": "s"}.get(kind[5:-1], kind[5:-1])
        return [decoded_item(item, kind[5:-1]) for item in getattr(value.list, field)]
    return decoded_item(getattr(value, value.WhichOneof("value")), kind)


def decoded_item(item, kind):
    if kind == "shape":
        return None if item.unknown_rank else tf.TensorShape(item).as_list()
    return item.decode() if kind == "string" else plain(tf.as_dtype(item) if kind == "type" else item)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_dtype(dtype):
    theirs = tf.as_dtype(dtype.as_datatype_enum)
    for fact in ("name", "is_floating", "is_complex", "is_integer", "is_bool", "is_quantized"):
        assert getattr(dtype, fact) == getattr(theirs, fact), fact
    assert dtype.size == (0 if dtype.name in HANDLES | {"string"} else theirs.size)


@pytest.mark.parametrize("name", OPS)
def test_arguments(name):
    def ours(x):
        return x.name, str(x.type), x.count or "", x.is_reference

    def theirs(x):
        return x.name, x.type_attr or x.type_list_attr or tf.as_dtype(x.type).name, x.number_attr, x.is_ref

    assert [*map(ours, OPS[name].inputs)] == [*map(theirs, op_def(name).input_arg)]
    assert [*map(ours, OPS[name].outputs)] == [*map(theirs, op_def(name).output_arg)]


@pytest.mark.parametrize("name", OPS)
def test_attributes(name):
    def ours(attr):
        choices = set(attr.choices or ()) if "string" in attr.kind else set()
        return (
            attr.kind,
            plain(attr.default),
            attr.minimum or None if "list" in attr.kind else attr.minimum,
            choices,
        )

    def theirs(attr):
        default = decoded(attr.default_value, attr.type) if attr.HasField("default_value") else REQUIRED
        # Every list is at least 0 long.
        minimum = attr.minimum if attr.has_minimum and (attr.minimum or "list" not in attr.type) else None
        return attr.type, default, minimum, {text.decode() for text in attr.allowed_values.list.s}

    expected = {attr.name: theirs(attr) for attr in op_def(name).attr}
    assert {key: ours(attr) for key, attr in OPS[name].attrs.items()} == expected


@pytest.mark.parametrize("name", OPS)
def test_takes_the_types_that_the_cpu_kernels_take(name):
    everything = {dtype.name for dtype in dtypes.ALL}
    for attr in (attr for attr in op_def(name).attr if "type" in attr.type):
        allowed = set(decoded(attr.allowed_values, "list(type)")) or everything
        runs = set()
        for kernel in cpu_kernels(name):
            limits = [limit.allowed_values for limit in kernel.constraint if limit.name == attr.name]
            runs.update(decoded(limits[0], "list(type)") if limits else allowed)
        taken = set(plain(OPS[name].attrs[attr.name].choices or dtypes.ALL))
        assert taken <= allowed, attr.name
        assert (runs & allowed & everything) - taken - FLOAT8 == REFUSED.get((name, attr.name), set()), (
            attr.name
        )


@pytest.mark.parametrize("name", PUBLIC)
def test_raw_op_takes_the_same_keywords(name):
    def keywords(function):
        return {key: plain(x.default) for key, x in inspect.signature(function).parameters.items()}

    ours, inputs = keywords(getattr(tr.raw_ops, name)), OPS[name].inputs
    # Our references are handles, which do not tell their type.
    for type_attr in {x.type for x in inputs if x.is_reference} - {
        x.type for x in inputs if not x.is_reference
    }:
        ours.pop(type_attr, None)
    assert ours == keywords(getattr(tf.raw_ops, name).__wrapped__)


def _row_per_op():
    rows = (read_table(table)[name] for table in table_names() for name in valid_rows(table))
    return {
        case.op: case for case in rows if len(OPS[case.op].outputs) != 1 or OPS[case.op].outputs[0].is_list
    }


@pytest.mark.parametrize("case", _row_per_op().values(), ids=lambda case: case.op)
def test_raw_op_nests_its_outputs_alike(case):
    def layout(library):
        function, inputs = (
            getattr(library.raw_ops, case.op),
            tf.nest.map_structure(library.constant, case.inputs),
        )
        keywords = inspect.signature(getattr(tr.raw_ops, case.op)).parameters
        arguments = dict(zip(keywords, inputs, strict=False)) | {
            k: v for k, v in case.attrs.items() if k in keywords
        }
        result = function(**arguments)
        return getattr(result, "_fields", None), repr(tf.nest.map_structure(lambda x: x is None, result))

    assert layout(tr) == layout(tf)
