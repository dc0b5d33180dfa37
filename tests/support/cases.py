"""Rows of the differential tables in tests/ops, and the outcomes recorded for them.

A table is a module with a dict CASES. `python -m tools.record ops/<table>` runs each row in TensorFlow
and stores the outputs, or the error class, in tests/ops/recorded/<table>.npz.
"""

import hashlib
import importlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

TABLES = Path(__file__).parents[1] / "ops"
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}


@dataclass
class Case:
    op: str
    inputs: tuple  # an array, or a list of arrays, per argument
    attrs: dict  # dtypes are given by name
    compared: int | None = None  # how many outputs count, where TensorFlow leaves the rest undefined

    def quantized_type(self, type_attr):
        """Quantized inputs are plain integer arrays, so a row that has one names its type attribute."""
        name = self.attrs.get(type_attr)
        return name if isinstance(name, str) and name.startswith(("qint", "quint")) else None

    def fingerprint(self):
        """Changes when the row does, so that a stale recording is noticed."""
        digest = hashlib.sha256(repr((self.op, sorted(self.attrs.items()))).encode())
        for argument in self.inputs:
            for x in argument if isinstance(argument, list) else [argument]:
                digest.update(repr((x.dtype.name, x.shape, x.tolist())).encode())
        return digest.hexdigest()[:12]


def case(op, /, *inputs, compared=None, **attrs):
    return Case(op, inputs, attrs, compared)


def array(values, dtype):
    if dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    return np.array(values, dtype)


def _typed(dtype):
    return lambda values: array(values, dtype)


f16, bf16, f32, f64, c64 = map(_typed, ["float16", "bfloat16", "float32", "float64", "complex64"])
i8, i32, i64, u8, bools, strings = map(_typed, ["int8", "int32", "int64", "uint8", "bool", "object"])


def noise(*shape, dtype="float32", seed=0):
    """Repeatable values in -2..2 (whole numbers in -20..20 for integer types)."""
    uniform = np.random.RandomState([seed, *shape]).uniform(-2, 2, shape)
    values = np.asarray(uniform * 10).astype(np.int64) if "int" in dtype else np.asarray(uniform)
    return values.astype(array(0, dtype).dtype)


def table_names():
    return sorted(path.stem for path in TABLES.glob("*.py") if not path.stem.startswith("test_"))


def read_table(table):
    return importlib.import_module(f"tests.ops.{table}").CASES


def _encode(x):
    x = np.asarray(x, object if isinstance(x, bytes) else None)
    if x.dtype == object:
        return "object", np.array([item.hex() for item in x.flat], str).reshape(x.shape)
    return x.dtype.name, x.astype(np.float32) if x.dtype.name == "bfloat16" else x


def _decode(dtype, x):
    if dtype == "object":
        return strings([bytes.fromhex(item) for item in x.flat]).reshape(x.shape)
    return x.astype(array(0, dtype).dtype)


def write_outcomes(table, outcomes):
    """An outcome is a list of arrays or the name of an error class."""
    cases, stored = read_table(table), {}
    for name, outcome in outcomes.items():
        encoded = [] if isinstance(outcome, str) else [_encode(x) for x in outcome]
        verdict = outcome if isinstance(outcome, str) else "OK"
        stored[name] = np.array(" ".join([cases[name].fingerprint(), verdict, *(d for d, _ in encoded)]), "S")
        stored.update({f"{name}:{i}": x for i, (_, x) in enumerate(encoded)})
    (TABLES / "recorded").mkdir(exist_ok=True)
    np.savez_compressed(TABLES / "recorded" / f"{table}.npz", **stored)


@cache
def _recording(table):
    with np.load(TABLES / "recorded" / f"{table}.npz") as stored:
        return dict(stored)


def recorded_outcome(table, name):
    stored = _recording(table)
    fingerprint, verdict, *dtypes = stored[name].item().decode().split() if name in stored else ("", "")
    assert fingerprint == read_table(table)[name].fingerprint(), f"run: python -m tools.record ops/{table}"
    return [_decode(d, stored[f"{name}:{i}"]) for i, d in enumerate(dtypes)] if verdict == "OK" else verdict


def assert_close(got, want, tolerance=None):
    """Same dtype and shape; floats agree relative to each value or to the largest below 1."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "iubO":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = tolerance or TOLERANCES.get(want.dtype.name, 1e-11)
    got, want = (x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, want))
    scale = min(1.0, np.abs(want[np.isfinite(want)]).max(initial=0.0))
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale + 1e-37)


def assert_same_outcome(got, want):
    if isinstance(got, str) or isinstance(want, str):
        assert (got if isinstance(got, str) else "OK") == (want if isinstance(want, str) else "OK")
        return
    for x, y in zip(got, want, strict=True):
        assert_close(x, y)
