"""Hashing strings into buckets, and fingerprinting tensors."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.hash_functions import farm, hash_all, hash_rows, murmur, sip_all
from tailrace.ops.text.string_arrays import items, quote, scalar_text

_BUCKETS = {"num_buckets": Attr("int", minimum=1)}


def _bucketer(hashes: Callable[[list[bytes]], Array], num_buckets: int) -> Kernel:
    buckets = np.uint64(num_buckets)
    return lambda x: (hashes(items(x)) % buckets).view(np.int64).reshape(x.shape)


def _keyed_bucketer(key: tuple[int, ...], num_buckets: int) -> Kernel:
    if len(key) != 2:
        raise InvalidArgumentError(f"the key must have 2 elements, but has {len(key)}")
    return _bucketer(partial(sip_all, key), num_buckets)


declare(
    "StringToHashBucket",
    "string_tensor: string -> output: int64",
    _BUCKETS,
    kernel=lambda num_buckets: _bucketer(partial(hash_all, murmur), num_buckets),
    shape=same_shape,
)
declare(
    "StringToHashBucketFast",
    "input: string -> output: int64",
    _BUCKETS,
    kernel=lambda num_buckets: _bucketer(partial(hash_all, farm), num_buckets),
    shape=same_shape,
)
declare(
    "StringToHashBucketStrong",
    "input: string -> output: int64",
    {**_BUCKETS, "key": Attr("list(int)")},
    kernel=_keyed_bucketer,
    shape=same_shape,
)


@op("data: T, method: string -> fingerprint: uint8", T=ANY - dtypes.resource - dtypes.variant)
class Fingerprint:
    @staticmethod
    def shape(data: Static, method: Static) -> Shape:
        shape = shapes.with_rank_at_least(data.shape, 1, "data")
        return shape[0] if shape else None, 8

    @staticmethod
    def compute(data: Array, method: Array, *, T: DType) -> Array:
        if (name := scalar_text(method, "method")) != b"farmhash64":
            raise InvalidArgumentError(f"the only method is 'farmhash64', not {quote(name)}")
        shapes.with_rank_at_least(data.shape, 1, "data")
        if T is dtypes.string:
            data = hash_all(farm, items(data)).reshape(data.shape)
        one_string_each = T is dtypes.string and data.size == len(data)
        return (data.ravel() if one_string_each else hash_rows(farm, data)).view(np.uint8).reshape(-1, 8)
