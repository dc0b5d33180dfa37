"""What each approximated function promises on every float32: its error, its range and its exact points."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

import tailrace.ops  # noqa: F401  (It tells `raw` where each op is.)
from tailrace.core.dispatch import raw

TINY, UNITS = np.finfo(np.float32).tiny, 10


class Promise(NamedTuple):
    op: Callable
    exact: Callable
    low: float = -np.inf
    high: float = np.inf
    levels: tuple = ()  # Like the ends of the range, results may reach these but not cross them.
    is_point: Callable = lambda x, exact, rounded: False  # where else the result is rounded correctly


def _power(base=None, exponent=None):
    def operands(x, constant):
        return (constant(base), x) if exponent is None else (x, constant(exponent))

    def exact(x):  # Given a scalar 0.5, NumPy would take a square root, which differs at -0 and -inf.
        return np.power(*operands(x, lambda value: np.full_like(x, value)))

    return Promise(lambda x: raw.Pow(*operands(x, np.float32)), exact, levels=(1,), is_point=_is_a_float)


def _is_a_float(x, exact, rounded):
    return exact == rounded


def _is_a_peak(x, exact, rounded):
    return 1 - abs(exact) < 2.0**-26


def _is_at_a_power_of_two(x, *_):
    return np.frexp(x)[0] == 0.5


PROMISES = {
    "exp": Promise(raw.Exp, np.exp, 0, levels=(1,)),
    "expm1": Promise(raw.Expm1, np.expm1, -1),
    "log": Promise(raw.Log, np.log, is_point=_is_at_a_power_of_two),
    "log1p": Promise(raw.Log1p, np.log1p),
    "tanh": Promise(raw.Tanh, np.tanh, -1, 1),
    "erf": Promise(raw.Erf, special.erf, -1, 1),
    "erfc": Promise(raw.Erfc, special.erfc, 0, 2, (1,)),
    "sigmoid": Promise(raw.Sigmoid, special.expit, 0, 1, (0.5,)),
    "softplus": Promise(raw.Softplus, lambda x: np.logaddexp(x, 0), 0),
    "tanh of softplus": Promise(
        lambda x: raw.Tanh(raw.Softplus(x)), lambda x: np.tanh(np.logaddexp(x, 0)), 0, 1
    ),
    "sin": Promise(raw.Sin, np.sin, -1, 1, is_point=_is_a_peak),
    "cos": Promise(raw.Cos, np.cos, -1, 1, is_point=_is_a_peak),
    "10 ** x": _power(base=10),
    "2 ** x": _power(base=2),
    "x ** 0.5": _power(exponent=0.5),
    "x ** 5": _power(exponent=5),
    "x ** -1": _power(exponent=-1),
}


def _flushed(x):
    return x * (~(abs(x) < TINY))


@np.errstate(all="ignore")
def broken_promises(name, x, got):
    """For each promise that some results break, the first such argument. Denormal numbers count as zero."""
    promise, x = PROMISES[name], _flushed(x)
    exact = promise.exact(x.astype(np.float64))
    want = exact.astype(np.float32)
    differs = np.flatnonzero(got.view(np.uint32) != want.view(np.uint32))  # The others keep every promise.
    x, got, exact, want = x[differs], _flushed(got[differs]), exact[differs], _flushed(want[differs])
    is_number = ~np.isnan(exact)
    is_limit = (x == 0) | np.isinf(x) | (exact == 0) | (exact == promise.low) | (exact == promise.high)
    wrong = {
        "NaN": np.isnan(got) == is_number,
        "error": is_number & (got != want) & ~(abs(got - exact) <= UNITS * 2.0**-23 * abs(want) + 2 * TINY),
        "range": (got < promise.low) | (got > promise.high),
        "sign": is_number & (np.signbit(got) != np.signbit(exact)),
        "exact point": is_number & (is_limit | promise.is_point(x, exact, want)) & (got != want),
        **{f"side of {level}": (got - level) * (exact - level) < 0 for level in promise.levels},
    }
    return {promise: float(x[places][0]) for promise, places in wrong.items() if places.any()}
