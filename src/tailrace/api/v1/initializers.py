"""TF1's initializers. Unlike TF2's they have a dtype of their own, and draw from a stream that advances."""

import math
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from tailrace.api.arrays.creation import eye, ones, zeros
from tailrace.api.random import stateful
from tailrace.api.state import initializers
from tailrace.api.v1.constants import constant
from tailrace.api.wrapping import check_choice
from tailrace.core import dtypes
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import invalid
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor

_TRUNCATED_DEVIATION = 0.87962566103423978  # Of a standard normal that is cut off at 2.
_DISTRIBUTIONS = ("normal", "truncated_normal", "untruncated_normal", "uniform")


@dataclass(eq=False)
class Initializer(initializers.Initializer):
    def __call__(self, shape: Any, dtype: Any = None, partition_info: None = None) -> Tensor:
        return self._values(shape, dtypes.as_dtype(vars(self)["dtype"] if dtype is None else dtype))

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        config = {field.name: getattr(self, field.name) for field in fields(self) if field.init}
        return config | {"dtype": dtypes.as_dtype(config["dtype"]).name}


def _lengths(shape: Any) -> list[Any]:
    return TensorShape(shape).as_list()


@dataclass(eq=False)
class Zeros(Initializer):
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return zeros(shape, dtype)


class Ones(Zeros):
    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return ones(shape, dtype)


@dataclass(eq=False)
class Constant(Initializer):
    """If there are too few values, the last is repeated."""

    value: Any = 0
    dtype: Any = dtypes.float32
    verify_shape: bool = False

    def __post_init__(self) -> None:
        if not (np.isscalar(self.value) or isinstance(self.value, list | tuple | np.ndarray)):
            raise invalid(
                f"the value must be a number, a list or an array, not {self.value!r}", also=TypeError
            )

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return constant(np.asarray(self.value), dtype, shape, verify_shape=self.verify_shape)


@dataclass(eq=False)
class RandomUniform(Initializer):
    minval: Any = 0.0
    maxval: Any = None
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return stateful.uniform(shape, self.minval or 0, self.maxval, dtype, self.seed)


@dataclass(eq=False)
class RandomNormal(Initializer):
    mean: Any = 0.0
    stddev: Any = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return stateful.normal(shape, self.mean, self.stddev, dtype, self.seed)


class TruncatedNormal(RandomNormal):
    def _values(self, shape: Any, dtype: DType) -> Tensor:
        return stateful.truncated_normal(shape, self.mean, self.stddev, dtype, self.seed)


@dataclass(eq=False)
class UniformUnitScaling(Initializer):
    factor: float = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        limit = math.sqrt(3 / max(math.prod(_lengths(shape)[:-1]), 1)) * self.factor
        return stateful.uniform(shape, -limit, limit, dtype, self.seed)


@dataclass(eq=False)
class VarianceScaling(Initializer):
    """The variance is `scale` over the number of inputs, of outputs, or their mean."""

    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"
    seed: int | None = None
    dtype: Any = dtypes.float32

    def __post_init__(self) -> None:
        if self.scale <= 0:
            raise invalid(f"scale must be positive, but is {self.scale}")
        check_choice("mode", self.mode, ("fan_in", "fan_out", "fan_avg"))
        self.distribution = self.distribution.lower()
        check_choice("distribution", self.distribution, _DISTRIBUTIONS)

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        lengths = _lengths(shape) or [1]
        *window, inputs, outputs = lengths if len(lengths) > 1 else lengths * 2
        fan = {"fan_in": inputs, "fan_out": outputs, "fan_avg": (inputs + outputs) / 2}[self.mode]
        deviation = math.sqrt(self.scale / max(1, fan * math.prod(window)))
        if self.distribution == "uniform":
            return stateful.uniform(shape, -(limit := math.sqrt(3) * deviation), limit, dtype, self.seed)
        if self.distribution == "untruncated_normal":
            return stateful.normal(shape, 0, deviation, dtype, self.seed)
        return stateful.truncated_normal(shape, 0, deviation / _TRUNCATED_DEVIATION, dtype, self.seed)


class GlorotUniform(VarianceScaling):
    distribution = "uniform"

    def __init__(self, seed: int | None = None, dtype: Any = dtypes.float32) -> None:
        super().__init__(1.0, "fan_avg", self.distribution, seed, dtype)

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed, "dtype": dtypes.as_dtype(self.dtype).name}


class GlorotNormal(GlorotUniform):
    distribution = "truncated_normal"


he_normal, he_uniform, lecun_normal, lecun_uniform = (
    partial(VarianceScaling, scale, "fan_in", distribution)
    for scale in (2.0, 1.0)
    for distribution in ("truncated_normal", "uniform")
)


@dataclass(eq=False)
class Orthogonal(Initializer):
    """Taken as a matrix whose columns are the last axis, it has orthogonal rows or columns."""

    gain: Any = 1.0
    seed: int | None = None
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        if len(lengths := _lengths(shape)) < 2:
            raise invalid(f"an orthogonal initializer needs at least two axes, but the shape is {lengths}")
        rows, columns = math.prod(lengths[:-1]), lengths[-1]
        q, r = raw.Qr(stateful.normal(sorted([rows, columns], reverse=True), dtype=dtype, seed=self.seed))
        q *= raw.Sign(raw.DiagPart(r))  # Without it, not every matrix would be as likely.
        return self.gain * raw.Reshape(raw.Transpose(q, [1, 0]) if rows < columns else q, lengths)


@dataclass(eq=False)
class Identity(Initializer):
    gain: Any = 1.0
    dtype: Any = dtypes.float32

    def _values(self, shape: Any, dtype: DType) -> Tensor:
        if len(lengths := _lengths(shape)) != 2:
            raise invalid(f"an identity initializer makes a matrix, but the shape is {lengths}")
        return self.gain * eye(lengths[0], lengths[1], dtype=dtype)
