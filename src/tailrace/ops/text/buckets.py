"""Hashing strings into buckets, and fingerprinting tensors."""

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
from tailrace.ops.text.hash_functions import Hash, farm, hash_all, hash_rows, murmur, sip_all
from tailrace.ops.text.string_arrays import items, quote, scalar_text


def _declare_buckets(name: str, input_name: str, function: Hash | None, **attrs: Attr) -> None:
    """Without a function it is SipHash, which takes a key."""

    def kernel(num_buckets: int, key: tuple[int, ...] = ()) -> Kernel:
        if function is None and len(key) != 2:
            raise InvalidArgumentError(f"the key must have 2 elements, but has {len(key)}")
        hashes = partial(hash_all, function) if function else partial(sip_all, key)
        buckets = np.uint64(num_buckets)
        return lambda x: (hashes(items(x)) % buckets).view(np.int64).reshape(x.shape)

    attrs = {"num_buckets": Attr("int", minimum=1), **attrs}
    declare(name, f"{input_name}: string -> output: int64", attrs, kernel=kernel, shape=same_shape)


_declare_buckets("StringToHashBucket", "string_tensor", murmur)
_declare_buckets("StringToHashBucketFast", "input", farm)
_declare_buckets("StringToHashBucketStrong", "input", None, key=Attr("list(int)"))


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
