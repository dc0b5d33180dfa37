"""Distributions with tensors of parameters, which broadcast against each other.

For the stateless functions, `shape` must end with the parameters' shape. For the others it leaves that out.
"""

from typing import Any

import numpy as np

from tailrace.api.random.seeds import draw
from tailrace.api.random.stateless import key_of
from tailrace.api.wrapping import as_shape, as_tensor
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of


def _concentration(alpha: Any, beta: Any, dtype: Any) -> Tensor:
    alpha = convert_to_tensor(alpha, dtype)
    if beta is None:
        return alpha
    return raw.BroadcastTo(
        alpha, raw.BroadcastArgs(shape_of(alpha), shape_of(convert_to_tensor(beta, dtype)))
    )


def _at_rate(unit: Tensor, beta: Any, name: str | None) -> Tensor:
    """A variate is never zero, so that its logarithm is finite."""
    scaled = unit if beta is None else unit / convert_to_tensor(beta, unit.dtype)
    return raw.Maximum(np.finfo(unit.dtype.numpy).tiny, scaled, name=name)


def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = dtypes.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Its mean is alpha / beta. It has gradients for both."""
    return _at_rate(
        draw("RandomGamma", as_shape(shape), _concentration(alpha, beta, dtype), seed=seed), beta, name
    )


def stateless_gamma(
    shape: Any, seed: Any, alpha: Any, beta: Any = None, dtype: Any = dtypes.float32, name: str | None = None
) -> Tensor:
    unit = raw.StatelessRandomGammaV3(
        as_shape(shape), *key_of(seed, None), _concentration(alpha, beta, dtype)
    )
    return _at_rate(unit, beta, name)


def poisson(
    shape: Any, lam: Any, dtype: Any = dtypes.float32, seed: int | None = None, name: str | None = None
) -> Tensor:
    return draw("RandomPoissonV2", as_shape(shape), lam, seed=seed, dtype=dtype, name=name)


def stateless_poisson(
    shape: Any, seed: Any, lam: Any, dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    return raw.StatelessRandomPoisson(as_shape(shape), as_tensor(seed), lam, dtype=dtype, name=name)


def stateless_binomial(
    shape: Any, seed: Any, counts: Any, probs: Any, output_dtype: Any = dtypes.int32, name: str | None = None
) -> Tensor:
    probs = convert_to_tensor(probs, dtype_hint=dtypes.float32)
    counts = convert_to_tensor(counts, dtype_hint=probs.dtype)
    return raw.StatelessRandomBinomial(
        as_shape(shape), as_tensor(seed), counts, probs, dtype=output_dtype, name=name
    )


def stateless_parameterized_truncated_normal(
    shape: Any,
    seed: Any,
    means: Any = 0.0,
    stddevs: Any = 1.0,
    minvals: Any = -2.0,
    maxvals: Any = 2.0,
    name: str | None = None,
) -> Tensor:
    return raw.StatelessParameterizedTruncatedNormal(
        as_shape(shape), as_tensor(seed), means, stddevs, minvals, maxvals, name=name
    )
