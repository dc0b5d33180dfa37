"""A program takes and gives each string tensor as two arrays of numbers, and its callers as objects."""

import numpy as np

from tailrace.compiler.ir.program import Program
from tailrace.core import dtypes
from tailrace.core.convert import to_array
from tailrace.core.dtypes import Array
from tailrace.core.errors import OpError
from tailrace.core.strings import Strings


def pack_arguments(program: Program, inputs: list[Array]) -> bool:
    """False if one is not text. The inline cache checks only dtypes and shapes."""
    data: dict[int, Array] = {}
    for at, k in enumerate(program.inputs):
        if k in data:
            inputs[at] = data[k]
        elif k in program.string_arguments:
            try:
                inputs[at], data[k] = Strings.of(to_array(inputs[at], dtypes.string)).packed()
            except OpError:
                return False
    return True


def unpack_results(program: Program, outputs: list[Array]) -> None:
    for k in program.string_results:
        ends, data = outputs[k], outputs.pop(k + 1)
        outputs[k] = Strings(np.concatenate([[0], ends], axis=None), data, ends.shape).objects()
