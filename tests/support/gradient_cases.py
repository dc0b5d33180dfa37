"""Rows of the tables in tests/gradients, the derivatives that are taken of them, and their recordings.

tests/gradients/test_op_gradients.py says how to write a table.
"""

import hashlib
import importlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.cases import Case, array, noise

TABLES = Path(__file__).parents[1] / "gradients"


@dataclass
class Row:
    case: Case
    wrt: tuple | None = None
    outputs: tuple | None = None
    numerical: int = 2
    tensorflow: int = 2
    constants: tuple = ()
    sparse: bool = False

    def flat_inputs(self):
        return [x for group in self.case.inputs for x in (group if isinstance(group, list) else [group])]

    def regrouped(self, flat):
        rest = iter(flat)
        return [[next(rest) for _ in x] if isinstance(x, list) else next(rest) for x in self.case.inputs]

    def watched(self):
        inexact = [k for k, x in enumerate(self.flat_inputs()) if is_inexact(x.dtype)]
        return inexact if self.wrt is None else list(self.wrt)

    def targets(self, outputs):
        inexact = [y for y in outputs[: self.case.compared] if is_inexact(y.dtype)]
        return inexact if self.outputs is None else [outputs[k] for k in self.outputs]

    def fingerprint(self):
        described = repr((self.case.fingerprint(), self.wrt, self.outputs, self.tensorflow))
        return hashlib.sha256(described.encode()).hexdigest()[:12]


def row(case, /, **options):
    return Row(case, **options)


def table_names():
    return sorted(path.stem for path in TABLES.glob("*.py") if not path.stem.startswith("test_"))


@cache
def read_table(table):
    cases = importlib.import_module(f"tests.gradients.{table}").CASES
    return {name: entry if isinstance(entry, Row) else Row(entry) for name, entry in cases.items()}


def is_inexact(dtype):
    return dtype.name.startswith(("float", "bfloat", "complex"))


def seeded_like(tensors, seed):
    """Repeatable arrays of both signs, with no element near 0. They are exact in every float type."""
    rng, arrays = np.random.RandomState(seed), []
    for x in tensors:
        real, imag = rng.randint(16, 96, (2, *x.shape)) * rng.choice([-1, 1], (2, *x.shape)) / 64
        arrays.append(array(real + 1j * imag if "complex" in x.dtype.name else real, x.dtype.name))
    return arrays


def first_derivatives(tf, run, row, inputs, upstream):
    """One for each watched input. `run` applies a case's op to grouped inputs, and gives flat outputs."""
    sources = [inputs[k] for k in row.watched()]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        targets = row.targets(run(row.case, row.regrouped(inputs)))
    return tape.gradient(targets, sources, upstream)


def second_derivatives(tf, run, row, inputs, upstream, weights):
    """Of the weighted first derivatives: one for each watched input, then for each upstream gradient."""
    sources = [*(inputs[k] for k in row.watched()), *upstream]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        pairs = zip(first_derivatives(tf, run, row, inputs, upstream), weights, strict=True)
        found = [(tf.convert_to_tensor(dx), weight) for dx, weight in pairs if dx is not None]
    if not found:
        return [None] * len(sources)
    return tape.gradient([dx for dx, _ in found], sources, [weight for _, weight in found])


def as_arrays(tf, gradients):
    return [None if g is None else np.asarray(tf.convert_to_tensor(g).numpy()) for g in gradients]


def write_derivatives(table, derivatives):
    """Each row has a list for each order. A table is stored as two arrays, since most rows are tiny."""
    index, values = [], [np.zeros(0)]
    for name, orders in derivatives.items():
        layout = ";".join(" ".join(map(_describe, order)) for order in orders)
        index.append(f"{name}|{read_table(table)[name].fingerprint()}|{layout}")
        for g in (g for order in orders for g in order if g is not None):
            values.append(
                g.astype("complex128" if g.dtype.kind == "c" else "float64").ravel().view("float64")
            )
    (TABLES / "recorded").mkdir(exist_ok=True)
    np.savez_compressed(
        TABLES / "recorded" / f"{table}.npz", index=np.array(index, "S"), values=np.concatenate(values)
    )


def _describe(g):
    return "None" if g is None else ",".join([g.dtype.name, *map(str, g.shape)])


@cache
def _recording(table):
    with np.load(TABLES / "recorded" / f"{table}.npz") as stored:
        index, rest = stored["index"], stored["values"]

    def take(description):
        nonlocal rest
        if description == "None":
            return None
        dtype, *dims = description.split(",")
        shape, is_complex = tuple(map(int, dims)), "complex" in dtype
        part, rest = np.split(rest, [np.prod(shape, dtype=int) * (1 + is_complex)])
        return array(part.view("complex128") if is_complex else part, dtype).reshape(shape)

    lines = [line.decode().rsplit("|", 2) for line in index]
    return {
        name: (fingerprint, [[*map(take, order.split())] for order in layout.split(";") if order])
        for name, fingerprint, layout in lines
    }


def recorded_derivatives(table, name):
    """A list for each order that TensorFlow gave."""
    fingerprint, orders = _recording(table).get(name, ("", []))
    is_current = fingerprint == read_table(table)[name].fingerprint()
    assert is_current, f"run: python -m tools.record gradients/{table}"
    return orders


def complex_noise(*shape, seed=0):
    return noise(*shape, dtype="float64", seed=seed) + 1j * noise(*shape, dtype="float64", seed=seed + 100)
