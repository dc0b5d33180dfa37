"""Hashing strings into buckets, and fingerprinting tensors."""

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.routines import Routine
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings
from tailrace.ops.common.shape_functions import same_shape
from tailrace.ops.text.hash_functions import farm_all, hashed, murmur_all, rows_as_strings, sip_all
from tailrace.ops.text.string_arrays import quote, scalar_text

HASHES: dict[str, Routine[..., None]] = {
    "StringToHashBucket": murmur_all,
    "StringToHashBucketFast": farm_all,
    "StringToHashBucketStrong": sip_all,
}


def _declare_buckets(name: str, input_name: str, **attrs: Attr) -> None:
    hash_all = HASHES[name]

    def kernel(num_buckets: int, key: tuple[int, ...] = ()) -> Kernel:
        if hash_all is sip_all and len(key) != 2:
            raise InvalidArgumentError(f"the key must have 2 elements, but has {len(key)}")
        return lambda x: hashed(hash_all, x, num_buckets, *key)

    signature, attrs = (
        f"{input_name}: string -> output: int64",
        {"num_buckets": Attr("int", minimum=1), **attrs},
    )
    declare(name, signature, attrs, kernel=kernel, shape=same_shape, takes_packed=True)


_declare_buckets("StringToHashBucket", "string_tensor")
_declare_buckets("StringToHashBucketFast", "input")
_declare_buckets("StringToHashBucketStrong", "input", key=Attr("list(int)"))


@op("data: T, method: string -> fingerprint: uint8", T=ANY - dtypes.resource - dtypes.variant)
class Fingerprint:
    takes_packed = True

    @staticmethod
    def shape(data: Static, method: Static) -> Shape:
        shape = shapes.with_rank_at_least(data.shape, 1, "data")
        return shape[0] if shape else None, 8

    @staticmethod
    def compute(data: Array | Strings, method: Strings) -> Array:
        if (name := scalar_text(method, "method")) != b"farmhash64":
            raise InvalidArgumentError(f"the only method is 'farmhash64', not {quote(name)}")
        shapes.with_rank_at_least(data.shape, 1, "data")
        if isinstance(data, Strings):
            data = hashed(farm_all, data, 0)
            if data.size == len(data):
                return data.ravel().view(np.uint8).reshape(-1, 8)
        return hashed(farm_all, rows_as_strings(data), 0).view(np.uint8).reshape(-1, 8)
