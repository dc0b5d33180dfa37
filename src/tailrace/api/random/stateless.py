"""Random numbers that depend only on a seed, which is a pair of integers."""

from collections.abc import Callable
from enum import Enum
from typing import Any

from tailrace.api.random.stateful import scaled, stretched
from tailrace.api.wrapping import as_shape, as_tensor, from_op
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import UnimplementedError, invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

Key = tuple[Any, Any, int]  # the key, the counter and the algorithm's number

_THIRD_SEED = 498247692  # What TensorFlow puts before a pair where three are needed.


class Algorithm(Enum):
    PHILOX = 1
    THREEFRY = 2
    AUTO_SELECT = 3


def algorithm_number(alg: Any) -> int:
    for known in Algorithm:
        if alg in (known, known.value, known.name.lower(), known.name.lower().replace("_", "")):
            if known is Algorithm.THREEFRY:
                raise UnimplementedError("the algorithm ThreeFry is not supported", fix="use 'philox'")
            return known.value
    raise invalid(f"{alg!r} is not a random algorithm", "use 'philox' or 'auto_select'")


def key_of(seed: Any, alg: Any) -> Key:
    key, counter = raw.StatelessRandomGetKeyCounter(as_tensor(seed))
    return key, counter, algorithm_number("auto_select" if alg is None else alg)


def keyed_uniform(
    sizes: Tensor, key: Key, minval: Any, maxval: Any, dtype: DType, name: str | None
) -> Tensor:
    """For integers, two bounds of None mean the type's whole range."""
    if not dtype.is_integer:
        return stretched(raw.StatelessRandomUniformV2(sizes, *key, dtype=dtype, name=name), minval, maxval)
    if minval is None and maxval is None:
        return raw.StatelessRandomUniformFullIntV2(sizes, *key, dtype=dtype, name=name)
    if minval is None or maxval is None:
        raise invalid(f"for random numbers of type {dtype}, give both minval and maxval, or None for both")
    bounds = convert_to_tensor(minval, dtype), convert_to_tensor(maxval, dtype)
    return raw.StatelessRandomUniformIntV2(sizes, *key, *bounds, name=name)


def stateless_uniform(
    shape: Any,
    seed: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = dtypes.float32,
    name: str | None = None,
    alg: Any = "auto_select",
) -> Tensor:
    return keyed_uniform(as_shape(shape), key_of(seed, alg), minval, maxval, dtypes.as_dtype(dtype), name)


def _bell(op_name: str) -> Callable[..., Tensor]:
    def sample(
        shape: Any,
        seed: Any,
        mean: Any = 0.0,
        stddev: Any = 1.0,
        dtype: Any = dtypes.float32,
        name: str | None = None,
        alg: Any = "auto_select",
    ) -> Tensor:
        unit = getattr(raw, op_name)(as_shape(shape), *key_of(seed, alg), dtype=dtype, name=name)
        return scaled(unit, mean, stddev)

    return sample


stateless_normal, stateless_truncated_normal = map(
    _bell, ("StatelessRandomNormalV2", "StatelessTruncatedNormalV2")
)


def stateless_categorical(
    logits: Any, num_samples: Any, seed: Any, dtype: Any = dtypes.int64, name: str | None = None
) -> Tensor:
    return raw.StatelessMultinomial(logits, num_samples, as_tensor(seed), output_dtype=dtype, name=name)


def split(seed: Any, num: Any = 2, alg: Any = "auto_select") -> Tensor:
    """So many new seeds, as rows."""
    seed = as_tensor(seed)
    return stateless_uniform([num, 2], seed, None, None, seed.dtype, alg=alg)


def fold_in(seed: Any, data: Any, alg: Any = "auto_select") -> Tensor:
    """A new seed that depends on an integer too."""
    data = as_tensor(data)
    return raw.Pack([stateless_uniform([], seed, None, None, data.dtype, alg=alg), data])


def stateless_shuffle(value: Any, seed: Any, alg: Any = "auto_select", name: str | None = None) -> Tensor:
    """Along the first axis."""
    return raw.StatelessShuffle(value, *key_of(seed, alg), name=name)


def index_shuffle(index: Any, seed: Any, max_index: Any) -> Tensor:
    """Where each index goes in a permutation of 0 to `max_index`, which is never made. Seeds may be rows."""
    seed = as_tensor(seed)
    return random_index_shuffle(
        index, raw.ConcatV2([raw.ZerosLike(seed[..., :1]) + _THIRD_SEED, seed], -1), max_index
    )


random_index_shuffle = from_op("RandomIndexShuffle", "index, seed, max_index", "rounds=4")

name_functions(__name__)
