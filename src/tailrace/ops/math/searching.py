"""Find where values fall: among sorted boundaries, or in a shape."""

import math
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import INDEX, REAL, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import declare, op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.ops.common.elementwise import FULL_FLOATS, HALVES
from tailrace.ops.common.grouping import check_range, check_sorted
from tailrace.ops.common.numpy_extras import search_rows
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_functions import same_shape

_FEW_BOUNDARIES = 64  # Comparing with each of these beats a search, whose branches are unpredictable.


@op("input: T -> output: int32", T=FULL_FLOATS | INDEX, boundaries=Attr("list(float)"))
class Bucketize:
    """How many boundaries each value has reached. Integers are compared as float32, and NaN is last."""

    shape = same_shape

    @staticmethod
    def kernel(T: DType, boundaries: tuple[float, ...]) -> Kernel:
        compared = np.float64 if T is dtypes.float64 else np.float32
        edges = np.array(boundaries, np.float32).astype(compared)
        check_sorted(edges, "boundaries")

        def bucketize(x: Array) -> Array:
            x = x.astype(compared, copy=False)
            if len(edges) > _FEW_BOUNDARIES or x.size < 4096:
                return edges.searchsorted(x, "right").astype(np.int32)
            buckets = np.full(x.shape, len(edges), np.uint8)
            for edge in edges:
                buckets -= (x < edge).view(np.uint8)
            return buckets.astype(np.int32)

        return bucketize


def _bounds_shape(haystack: Array | Static, needles: Array | Static) -> Shape:
    rows, _ = shapes.with_rank(haystack.shape, 2, "sorted_inputs")
    batch, count = shapes.with_rank(needles.shape, 2, "values")
    return shapes.merge_dim(rows, batch, "the numbers of rows in sorted_inputs and values"), count


def _declare_bound(name: str, *, upper: bool) -> None:
    def compute(haystack: Array, needles: Array, *, T: DType, out_type: DType) -> Array:
        _bounds_shape(haystack, needles)
        if T in HALVES.members:
            haystack, needles = haystack.astype(np.float32), needles.astype(np.float32)
        if not needles.size or len(needles) > 8 or needles.size > 1024:
            return search_rows(haystack, needles, upper).astype(out_type.numpy)
        pairs = zip(haystack, needles, strict=True)
        found = np.array([row.searchsorted(x, "right" if upper else "left") for row, x in pairs])
        if T.is_floating and not upper:
            found[np.isnan(needles)] = 0  # Nothing is below NaN, though NumPy sorts it last.
        return found.astype(out_type.numpy)

    signature = "sorted_inputs: T, values: T -> output: out_type"
    declare(name, signature, {"T": REAL, "out_type": INDEX_32}, compute=compute, shape=_bounds_shape)


_declare_bound("LowerBound", upper=False)
_declare_bound("UpperBound", upper=True)


@op("indices: Tidx, dims: Tidx -> output: Tidx", Tidx=INDEX_32)
class UnravelIndex:
    """The coordinates of flat positions, with a row for each axis."""

    @staticmethod
    def shape(indices: Array | Static, dims: Array | Static) -> Any:
        positions = shapes.with_rank_at_most(indices.shape, 1, "indices")
        return shapes.concatenate(shapes.with_rank(dims.shape, 1, "dims"), positions)

    @staticmethod
    def kernel(Tidx: DType) -> Kernel:
        limit = np.iinfo(Tidx.numpy).max

        def unravel(indices: Array, dims: Array) -> Array:
            result = np.empty(UnravelIndex.shape(indices, dims), indices.dtype)
            lengths = shapes.from_sizes(dims.tolist())
            if not indices.size:
                raise InvalidArgumentError("indices cannot be empty")
            if not shapes.is_known(lengths) or not 0 < math.prod(lengths) <= limit:
                raise InvalidArgumentError(
                    f"dims must be positive, with a product that fits in {Tidx}, but is {dims.tolist()}"
                )
            check_range(indices, math.prod(lengths), "indices")
            for axis in reversed(range(len(lengths))):
                outer = indices // lengths[axis]
                result[axis], indices = indices - outer * lengths[axis], outer
            return result

        return unravel
