"""Run the one-line programs of tests/api/everyday_programs with either module, `tf` or `tr`.

A program is an expression. Its outcome is its values and the gradients of their weighted sum, or an error.
A comment after it narrows what is compared:

    static       it needs known shapes        no gradient  only the values count
    eager        it cannot be traced          any error    the class of the error may differ
"""

import collections
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.support.cases import assert_close, f32, i32, noise, strings
from tests.support.recordings import read_recording

FOLDER = Path(__file__).parents[1] / "api" / "everyday_programs"
SEED = 7

_SQUARE = noise(3, 3, dtype="float64")
INPUTS = {
    "x": noise(3, 4),
    "y": noise(3, 4, seed=1),
    "v": noise(4),
    "p": np.abs(noise(3, 4, seed=2)) / 2.5 + np.float32(0.1),
    "cube": noise(2, 3, 4),
    "kinks": f32([[0, 1, -1, 6], [0, 0, 0, 0], [0.5, -2, 0, 30]]),
    "i": i32([[3, 0, 3, 1], [5, 2, 2, 2], [0, 0, 4, 7]]),
    "ids": i32([2, 0, 1]),
    "b": noise(3, 4, seed=3) > 0,
    "m": _SQUARE,
    "spd": _SQUARE @ _SQUARE.T + np.eye(3),
    "rhs": noise(3, 2, dtype="float64"),
    "image": noise(2, 5, 6, 2),
    "kernel": noise(2, 3, 2, 2),
    "pixels": (noise(4, 5, 3) * 63 + 128).astype(np.uint8),
    "s": strings([b" a b  c", b"", "n\u00e9 b".encode()]),
}
EXAMPLE = b"\n\r\n\x0b\n\x01n\x12\x06\x1a\x04\n\x02\x01\x02"  # The feature "n" is [1, 2].


class Wrapped:
    """It is a tensor only by TensorFlow's protocol."""

    def __init__(self, tensor):
        self._tensor = tensor

    def __tf_tensor__(self, dtype=None, name=None):
        return self._tensor


@dataclass
class Attrs:
    """As the `attrs` package marks its classes."""

    second: object
    first: object
    __attrs_attrs__ = SimpleNamespace(name="second"), SimpleNamespace(name="first")


_ITEMS = {"b": 1, "a": [2]}
COLLECTIONS = [
    *(_ITEMS.keys(), _ITEMS.values(), _ITEMS.items(), range(2), {1}, b"ab", Attrs(1, [2])),
    *(kind(_ITEMS) for kind in (collections.ChainMap, collections.OrderedDict, collections.UserDict)),
    *(kind([1, [2]]) for kind in (collections.deque, collections.UserList)),
]


def programs():
    """Each with the name of its table."""
    return [
        (path.stem, line)
        for path in sorted(FOLDER.glob("*.txt"))
        for line in path.read_text("utf-8").splitlines()
    ]


def recording(table):
    return FOLDER / "recorded" / f"{table}.json.gz"


def note(program):
    return program.partition("  # ")[2]


def tensors_in(tf, value):
    if isinstance(value, tf.SparseTensor):
        value = value.indices, value.values, value.dense_shape
    if isinstance(value, tf.RaggedTensor):
        value = value.flat_values, *value.nested_row_splits
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [x for part in value for x in tensors_in(tf, part)]
    return [] if value is None or type(value).__name__ == "Operation" else [tf.convert_to_tensor(value)]


def outcome(tf, program, mode):
    """`mode` is "eager", "traced", or "open" for a trace with unknown lengths."""
    code = compile(program, "<program>", "eval")
    words = set(re.findall(r"\w+", program))
    names = [name for name in INPUTS if name in words]
    tf.random.set_seed(SEED)
    scope = {"tf": tf, "np": np, "S": tf.TensorShape, "example": EXAMPLE}
    scope |= {"R": tf.RaggedTensor.from_row_lengths, "Wrapped": Wrapped, "COLLECTIONS": COLLECTIONS}
    scope["FLOATS"] = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
    scope["INTEGERS"] = [tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.uint32]
    if "tnp" in words:
        scope["tnp"] = tf.experimental.numpy
    if "generator" in words:
        scope["generator"] = tf.random.Generator.from_seed(SEED)

    def run(*inputs):
        sources = [x for x in inputs if x.dtype.is_floating and note(program) != "no gradient"]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            results = tensors_in(tf, eval(code, scope | dict(zip(names, inputs, strict=True))))
            totals = [
                _weighted_sum(tf, y)
                for y in results
                if sources and (y.dtype.is_floating or y.dtype.is_complex)
            ]
        gradients = tape.gradient(totals, sources) if totals else []
        return results + [
            tf.zeros_like(x) if g is None else tf.convert_to_tensor(g)
            for x, g in zip(sources, gradients, strict=False)
        ]

    inputs = [tf.constant(INPUTS[name]) for name in names]
    if mode != "eager":
        specs = [tf.TensorSpec([None] * len(x.shape) if mode == "open" else x.shape, x.dtype) for x in inputs]
        run = tf.function(run, input_signature=specs, autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "printed")
        scope["printed"] = lambda tf, *values, **options: tf.print(
            *values, output_stream=f"file://{log}", **options
        )
        try:
            values = [np.asarray(y.numpy(), object if y.dtype == tf.string else None) for y in run(*inputs)]
        finally:
            tf.random.set_seed(None)
        return values + ([strings(log.read_bytes())] if log.exists() else [])


def _weighted_sum(tf, y):
    """Unequal weights keep errors from cancelling."""
    y = tf.math.real(y) + 2 * tf.math.imag(y) if y.dtype.is_complex else y
    return tf.reduce_sum(tf.reshape(y, [-1]) * tf.cast(tf.range(tf.size(y)) % 5 + 1, y.dtype) / 4)


def encode(x):
    items = x.ravel()
    if x.dtype == object:
        return "object", x.shape, [item.hex() for item in items]
    return x.dtype.name, x.shape, list(map(str, items)) if x.dtype.kind in "fc" else items.tolist()


def decode(dtype, shape, items):
    read = bytes.fromhex if dtype == "object" else complex if "complex" in dtype else lambda item: item
    return np.array(list(map(read, items)), dtype).reshape(shape)


def recorded(table, program, mode):
    """A list of arrays, or the name of an error's class. Only random programs differ once traced."""
    assert program in read_recording(recording(table)), f"run: python -m tools.record everyday/{table}"
    found = read_recording(recording(table))[program]
    found = found["eager"] if mode == "eager" else found.get("traced", found["eager"])
    return found if isinstance(found, str) else [decode(*x) for x in found]


def assert_same_values(got, want):
    for x, y in zip(got, want, strict=True):
        assert_close(x, y)
