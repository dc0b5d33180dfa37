"""Random ops whose distributions have tensors of parameters.

The parameters' shape ends the result's. Variates are drawn for one set of parameters after another.
"""

import math
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import FLOATS, INDEX
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, no_gradient, number, unbroadcast
from tailrace.ops.common.operands import INDEX_32, INDEX_64
from tailrace.ops.math.special_functions import in_full_precision
from tailrace.ops.random import rejection
from tailrace.ops.random.distributions import RESERVE
from tailrace.ops.random.philox import Bits, Philox
from tailrace.ops.random.sampling import requested_shape
from tailrace.ops.random.streams import (
    KEYED,
    SEEDS,
    advance_generator,
    bits_source,
    check_algorithm,
    keyed_bits,
    seeded_bits,
)
from tailrace.ops.random.truncation import truncated_normal

# Takes bits, the result's dtype, and a vector of each parameter with an entry for each variate.
Sampler: TypeAlias = Callable[..., Array]

_REALS = FLOATS - dtypes.bfloat16
_COUNTS = _REALS | INDEX
_BINOMIAL_TYPES = {"T": _COUNTS.default(dtypes.float64), "dtype": _COUNTS.default(dtypes.int64)}


def _split(shape: Array, *parameters: Array) -> tuple[int, int]:
    """How many variates each set of parameters has, and how many sets there are."""
    sizes = requested_shape(shape)
    batch: Any = reduce(shapes.broadcast, [x.shape for x in parameters], shapes.unknown(0))
    if (outer := len(sizes) - len(batch)) < 0 or sizes[outer:] != batch:
        raise InvalidArgumentError(
            f"the shape {shapes.show(sizes)} must end with that of the parameters, {shapes.show(batch)}"
        )
    return math.prod(sizes[:outer]), math.prod(batch)


def _sample(sampler: Sampler, bits: Bits, dtype: DType, shape: Array, *parameters: Array) -> Array:
    run, sets = _split(shape, *parameters)
    variates = sampler(bits, dtype, *(x.ravel().repeat(run) for x in np.broadcast_arrays(*parameters)))
    return variates.reshape(sets, run).T.astype(dtype.numpy, order="C").reshape(shape.tolist())


def _appended_shape(shape: Array | Static, parameter: Array | Static) -> Shape:
    return shapes.concatenate(requested_shape(shape), parameter.shape)


def _declare_stateful(name: str, signature: str, types: Attrs, sampler: Sampler, grad: Any = None) -> None:
    """Their `shape` leaves out the parameter's."""
    result_type = signature.split()[-1]

    def kernel(seed: int, seed2: int, attrs: Attrs, context: KernelContext, node: Hashable) -> Kernel:
        source = bits_source(context, seed, seed2, name, node, **{key: attrs[key] for key in types})

        def sample(shape: Array, parameter: Array) -> Array:
            sizes: Any = _appended_shape(shape, parameter)
            bits = source(math.prod(sizes) * RESERVE)
            return _sample(sampler, bits, attrs[result_type], np.array(sizes, np.int64), parameter)

        return sample

    declare(
        name,
        signature,
        {**SEEDS, **types},
        kernel=kernel,
        shape=_appended_shape,
        grad=grad,
        effect=Effect.READS,
    )


def _gamma_grad(dy: Tensor, *inputs: Tensor, result: Tensor) -> Grads:
    *others, alpha = inputs
    return *[None] * len(others), unbroadcast(dy * in_full_precision("RandomGammaGrad", alpha, result), alpha)


_declare_stateful(
    "RandomGamma", "shape: S, alpha: T -> output: T", {"S": INDEX, "T": _REALS}, rejection.gamma, _gamma_grad
)
_declare_stateful(
    "RandomPoissonV2",
    "shape: S, rate: R -> output: dtype",
    {"S": INDEX, "R": _COUNTS.default(dtypes.float64), "dtype": _COUNTS.default(dtypes.int64)},
    rejection.poisson,
)


@op("shape: T, seed: Tseed, alpha: dtype -> output: dtype", dtype=_REALS, T=INDEX, Tseed=INDEX_64)
class StatelessRandomGammaV2:
    shape = requested_shape
    grad = _gamma_grad

    @staticmethod
    def compute(shape: Array, seed: Array, alpha: Array, *, dtype: DType) -> Array:
        return _sample(rejection.gamma, seeded_bits(seed), dtype, shape, alpha)


@op(f"shape: shape_dtype, {KEYED}, alpha: dtype -> output: dtype", dtype=_REALS, shape_dtype=INDEX_32)
class StatelessRandomGammaV3:
    shape = requested_shape
    grad = _gamma_grad

    @staticmethod
    def compute(shape: Array, key: Array, counter: Array, alg: Array, alpha: Array, *, dtype: DType) -> Array:
        return _sample(rejection.gamma, keyed_bits(key, counter, alg), dtype, shape, alpha)


@op(
    "shape: T, seed: Tseed, lam: Rtype -> output: dtype",
    Rtype=_COUNTS,
    dtype=_COUNTS,
    T=INDEX,
    Tseed=INDEX_64,
)
class StatelessRandomPoisson:
    shape = requested_shape
    grad = no_gradient

    @staticmethod
    def compute(shape: Array, seed: Array, lam: Array, *, dtype: DType) -> Array:
        return _sample(rejection.poisson, seeded_bits(seed), dtype, shape, lam)


@op("shape: S, seed: Tseed, counts: T, probs: T -> output: dtype", S=INDEX, Tseed=INDEX_64, **_BINOMIAL_TYPES)
class StatelessRandomBinomial:
    shape = requested_shape
    grad = no_gradient

    @staticmethod
    def compute(shape: Array, seed: Array, counts: Array, probs: Array, *, dtype: DType) -> Array:
        return _sample(rejection.binomial, seeded_bits(seed), dtype, shape, counts, probs)


@op(
    "resource: resource, algorithm: int64, shape: S, counts: T, probs: T -> output: dtype",
    S=INDEX,
    **_BINOMIAL_TYPES,
)
class StatefulRandomBinomial:
    effect = Effect.WRITES

    @staticmethod
    def shape(handle: Static, algorithm: Static, shape: Static, *_: Static) -> Shape:
        return requested_shape(shape)

    @staticmethod
    def compute(
        handle: Array, algorithm: Array, shape: Array, counts: Array, probs: Array, *, dtype: DType
    ) -> Array:
        check_algorithm(algorithm, InvalidArgumentError)
        run, sets = _split(shape, counts, probs)
        allowance = 50 * sets * (run + 3) * RESERVE  # TensorFlow's.
        low, high, key = advance_generator(handle, allowance).tolist()
        return _sample(rejection.binomial, Philox.of(key, low, high), dtype, shape, counts, probs)


@op(
    "shape: S, seed: Tseed, means: dtype, stddevs: dtype, minvals: dtype, maxvals: dtype -> output: dtype",
    S=INDEX,
    Tseed=INDEX_64,
    dtype=_REALS,
)
class StatelessParameterizedTruncatedNormal:
    shape = requested_shape

    @staticmethod
    def compute(shape: Array, seed: Array, *parameters: Array, dtype: DType) -> Array:
        sampler = partial(truncated_normal, run=_split(shape, *parameters)[0])
        return _sample(sampler, seeded_bits(seed), dtype, shape, *parameters)

    @staticmethod
    def grad(dy: Tensor, shape: Tensor, seed: Tensor, *parameters: Tensor, result: Tensor) -> Grads:
        """As in TensorFlow, the bounds are taken to move with the mean and the deviation."""
        mean, stddev, minval, maxval = parameters
        z, low, high = ((x - mean) / stddev for x in (result, minval, maxval))
        at_z, at_low, at_high = (raw.Erfc(x * number(-math.sqrt(0.5), x)) for x in (z, low, high))
        limits = np.finfo(dy.dtype.numpy)
        quantile = raw.ClipByValue((at_z - at_low) / (at_high - at_low), limits.tiny, 1 - limits.eps)
        to_low, to_high = (
            dy * raw.Exp((z * z - bound * bound) * number(0.5, z) + share)
            for bound, share in ((low, raw.Log1p(-quantile)), (high, raw.Log(quantile)))
        )
        return None, None, *map(unbroadcast, (dy, dy * z, to_low, to_high), parameters)
