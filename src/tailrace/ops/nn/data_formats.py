"""Ops that translate axes and per-axis values from one layout of images to another."""

from typing import Any

import numpy as np

from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import show
from tailrace.ops.common.operands import INDEX_32
from tailrace.ops.common.shape_functions import same_shape

_FORMATS: dict[str, Any] = {"T": INDEX_32, "src_format": "NHWC", "dst_format": "NCHW"}


def _check_formats(source: str, target: str) -> None:
    if len(source) not in (4, 5) or sorted(source) != sorted(target) or len(set(source)) < len(source):
        raise InvalidArgumentError(f"{source!r} and {target!r} must be orders of the same 4 or 5 letters")


@op("x: T -> y: T", **_FORMATS)
class DataFormatDimMap:
    """Where axes of one layout lie in another."""

    shape = same_shape

    @staticmethod
    def kernel(T: DType, src_format: str, dst_format: str) -> Kernel:
        _check_formats(src_format, dst_format)
        places = np.array([dst_format.index(letter) for letter in src_format], T.numpy)
        return lambda x: places.take(x % len(places))


@op("x: T -> y: T", **_FORMATS)
class DataFormatVecPermute:
    """Reorder a value, or a pair, for each axis or for each spatial axis."""

    shape = same_shape

    @staticmethod
    def kernel(src_format: str, dst_format: str) -> Kernel:
        _check_formats(src_format, dst_format)
        spatial = "HW" if len(src_format) == 4 else "DHW"
        orders = {}
        for kept in (src_format, spatial):
            source = [letter for letter in src_format if letter in kept]
            if len(source) == len(kept):
                orders[len(kept)] = [source.index(letter) for letter in dst_format if letter in kept]

        def permute(x: Array) -> Array:
            if not x.ndim or x.shape[1:] not in ((), (2,)) or len(x) not in orders:
                raise InvalidArgumentError(
                    f"shape {show(x.shape)} does not hold a value or a pair for each axis of {src_format!r}, "
                    "or for each spatial one"
                )
            return x[orders[len(x)]]

        return permute
