"""TensorFlow's Python names. A module or package with the name of a namespace, such as `nn`, is `tr.nn`.

Importing this package provides the lower layers with what they have declared: see `core.providers`.
"""

import tailrace.ops  # noqa: F401  (Names the op families, and gives tensors their operators.)
from tailrace.api.values import RaggedFunctions, ragged_functions
from tailrace.core.eager_execution import Jit, jit
from tailrace.core.routines import Tiers, tiers
from tailrace.core.strings import Bypass, bypass


def _jit() -> Jit:
    from tailrace.runtime.jit import eager

    return eager


def _tiers() -> Tiers:
    from tailrace.runtime.jit.routines import answer

    return answer


def _bypass() -> Bypass:
    from tailrace.runtime.jit.routines import should_bypass

    return should_bypass


def _ragged_functions() -> RaggedFunctions:
    from tailrace.api.ragged.table import FUNCTIONS

    return FUNCTIONS


jit.provide(_jit)
tiers.provide(_tiers)
bypass.provide(_bypass)
ragged_functions.provide(_ragged_functions)
