"""Kernels of one form share their code, so every difference that matters must show in the form."""

import numpy as np

from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var, position
from tailrace.compiler.ir.kernel_forms import form_of
from tailrace.compiler.ir.kernels import Block, Buffer, Kernel, Role
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tests.support.cases import noise
from tests.support.graphs import assert_compiles

CHANGES = {
    "nothing": {},
    "extent": {"rows": 5},
    "offset": {"offset": 1},
    "constant": {"factor": -0.0},
    "divisor": {"divisor": 4},
    "reduction": {"reduction": "max"},
    "terms": {"terms": 9},
    "limit_of_a_gather": {"limit": 7},
    "type_of_its_ids": {"ids": dtypes.int64},
    "one_operand_twice": {"reads": "xx"},
    "its_own_result": {"reads": "xo"},
    "order_of_loops": {"order": -1},
    "combiner": {"combiner": "add"},
}
USUAL = {"rows": 6, "offset": 0, "factor": 0.0, "divisor": 3, "reduction": "add", "terms": 8, "limit": 8}
USUAL |= {"ids": dtypes.int32, "reads": "xy", "order": 1, "combiner": None}


def form(rows, offset, factor, divisor, reduction, terms, limit, ids, reads, order, combiner):
    floats = {name: Buffer(name, dtypes.float32, 99, Role.STATE, Block(1)) for name in "oxy"}
    (x, y), i, j = map(floats.get, reads), Var(rows), Var(6)
    at = scalar.clamped(scalar.load(Buffer("ids", ids, 99, Role.STATE, Block(1)), i.index), limit)
    total = scalar.reduce(reduction, dtypes.float32, terms, lambda k: scalar.load(y, k + at))
    value = scalar.load(x, j.index // divisor + offset) * factor + total
    return form_of(floats["o"], Kernel((i, j)[::order], position([i, j]), value, (), None, combiner))[0]


def test_each_change_gives_another_form():
    forms = [form(**USUAL | change) for change in CHANGES.values()]
    assert forms[0] == form(**USUAL) and len(set(forms)) == len(CHANGES)


def test_layers_that_share_code_keep_their_own_operands():
    def layers(x, y):
        pairs = [(x, y), (y, x), (x, x), (x, np.abs(noise(4, 9))), (x, np.abs(noise(4, 9, seed=5)))]
        return [raw.Softmax(raw.Sub(a, raw.Square(b))) for a, b in pairs]

    assert_compiles(layers, noise(4, 9, seed=1), noise(4, 9, seed=2))
