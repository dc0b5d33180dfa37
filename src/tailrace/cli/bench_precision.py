"""What a precision gains over float32 on one signature, and how far its answers stray."""

import time
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tailrace.cli.bench_inputs import Requests
from tailrace.cli.request import flat_outputs
from tailrace.compiler import backend_for
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.runtime.jit.profile import profile
from tailrace.saving.load.signatures import Signature

_FEWEST_TURNS = 3
_REQUESTS_COMPARED = 8


def against_float32(
    signature: Signature, plain: Signature, requests: Requests, seconds: float
) -> dict[str, Any]:
    """`plain` is the same signature in float32. Both have been warmed up."""
    times: list[list[float]] = []
    series, end = iter(requests), time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < _FEWEST_TURNS:
        request = next(series)
        times.append([_second_call(x, request) for x in (signature, plain)])
    own, usual = map(float, np.median(times, axis=0))
    compared = list(islice(requests, _REQUESTS_COMPARED if requests.vary else 1))
    got, wanted, again = ([flat_outputs(x, r) for r in compared] for x in (signature, plain, plain))
    return {
        "seconds": own,
        "float32_seconds": usual,
        "gain": usual / own,
        "why_no_gain": _why_no_gain(signature, plain, compared[0]),
        "outputs": {
            name: _error(*([np.asarray(x[name]) for x in results] for results in (got, wanted, again)))
            for name in got[0]
        },
    }


def _second_call(signature: Signature, request: Mapping[str, Any]) -> float:
    """The first brings its weights back into the cache."""
    signature(**request)
    start = time.perf_counter()
    signature(**request)
    return time.perf_counter() - start


def _why_no_gain(signature: Signature, plain: Signature, request: Mapping[str, Any]) -> str | None:
    def code_of(x: Signature) -> set[bytes]:
        return {
            native.program.code for native in profile(x.executable(request), lambda: x(**request), 1).programs
        }

    if not (code := code_of(signature)):
        return "nothing is compiled, and the interpreter computes in float32"
    if not backend_for().gains_by_rounding(signature.executable(request).context.compile_options()):
        return "this processor gains nothing from fewer bits, so it computes in float32"
    if code == code_of(plain):
        return "no product or convolution of this model would get faster, so it computes in float32"
    return None


def _error(got: Sequence[Array], wanted: Sequence[Array], again: Sequence[Array]) -> dict[str, Any]:
    """Of one output, over several requests. `again` are float32's results when it is asked twice."""
    found = dict.fromkeys(("relative_error", "largest_difference", "share_changed", "why_unknown"))
    if any(x.shape != y.shape or _differ(x, y).any() for x, y in zip(wanted, again, strict=True)):
        return found | {"why_unknown": "it changes from call to call in float32 too"}
    if any(x.shape != y.shape for x, y in zip(got, wanted, strict=True)):
        return found | {"why_unknown": "its shape is not the same as in float32"}
    x, y = (np.concatenate([array.ravel() for array in arrays]) for arrays in (got, wanted))
    changed = _differ(x, y)
    found["share_changed"] = float(changed.sum() / max(x.size, 1))
    dtype = dtypes.from_numpy(x.dtype)
    if not (dtype.is_floating or dtype.is_complex):
        return found
    x, y = (array.astype(np.complex128 if dtype.is_complex else np.float64) for array in (x, y))
    difference, norm = np.abs(x[changed] - y[changed]), np.linalg.norm(y[np.isfinite(y)])
    if not np.isfinite(difference).all():
        return found | {"why_unknown": "it has NaN or infinities in other places than in float32"}
    return found | {
        "relative_error": float(np.linalg.norm(difference) / (norm or 1)),
        "largest_difference": float(difference.max(initial=0)),
    }


def _differ(x: Array, y: Array) -> Array:
    """Two NaNs do not."""
    return (x != y) & ((x == x) | (y == y))
