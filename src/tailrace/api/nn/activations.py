"""Activations, and other functions of a layer's values."""

import math
import re
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

from tailrace.api.random.seeds import seed_pair
from tailrace.api.random.stateful import uniform
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_tensor, elementwise, from_op, length_of, refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import shape_of

relu, relu6, elu, selu = (from_op(name, "features") for name in ("Relu", "Relu6", "Elu", "Selu"))
space_to_depth, depth_to_space = (
    from_op(name, "input", "block_size, data_format='NHWC'") for name in ("SpaceToDepth", "DepthToSpace")
)


@elementwise(1)
def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    x = as_tensor(features)
    return raw.LeakyRelu(
        converted(x, dtypes.float32) if x.dtype.is_integer else x, alpha=float(alpha), name=name
    )


def crelu(features: Any, axis: int = -1, name: str | None = None) -> Tensor:
    """The positive part and the negative part, side by side."""
    x = as_tensor(features)
    return relu(raw.ConcatV2([x, -x], axis), name)


@elementwise(1)
def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    x = as_tensor(features)
    if not x.dtype.is_floating:
        raise invalid(f"gelu takes floats, not {x.dtype}", "cast them")
    if approximate:
        return raw.Mul(
            0.5 * x, 1.0 + raw.Tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))), name=name
        )
    return raw.Mul(0.5 * x, raw.Erfc(-x * math.sqrt(0.5)), name=name)


@elementwise(1)
def silu(features: Any, beta: Any = 1.0) -> Tensor:
    x = as_tensor(features)
    is_plain = isinstance(beta, float) and beta == 1
    return x * raw.Sigmoid(x if is_plain else converted(as_tensor(beta), x.dtype) * x)


def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Along the last axis, or for a format like "NCHW" along the second."""
    if data_format and not re.fullmatch("NC.*|N.*C", data_format):
        raise invalid(f"data_format must be like 'NHWC' or 'NCHW', but is {data_format!r}")
    layout = "NCHW" if data_format and data_format.startswith("NC") else "NHWC"
    return raw.BiasAdd(value, bias, data_format=layout, name=name)


def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Any:
    """Zero elements with probability `rate`, and scale the rest up. In `noise_shape`, None is x's length."""
    if isinstance(rate, Real) and rate == 0:
        seed_pair(seed)  # So that later random ops get the seeds that they get at any other rate.
    return dropout_by(partial(uniform, seed=seed), x, rate, noise_shape, name)


def dropout_by(draw: Callable[..., Tensor], x: Any, rate: Any, noise_shape: Any, name: str | None) -> Any:
    if isinstance(x, RaggedTensor):
        refuse(noise_shape=noise_shape)
        return x.with_flat_values(dropout_by(draw, x.flat_values, rate, None, name))
    x = as_tensor(x)
    if not x.dtype.is_floating:
        raise invalid(f"dropout takes floats, not {x.dtype}", "cast them")
    if not isinstance(rate, Real):
        rate = convert_to_tensor(rate, x.dtype)
        rate.set_shape(())
        kept = x / (1 - rate)
    elif not 0 <= (rate := float(rate)) < 1:
        raise invalid(f"the rate of dropout must be in [0, 1), but is {rate}")
    elif rate == 0:
        return x
    else:
        kept = x * (1 / (1 - rate))
    if noise_shape is None:
        noise_shape = shape_of(x)
    elif isinstance(noise_shape, list | tuple):
        noise_shape = [
            length_of(x, k - len(noise_shape)) if n is None else n for k, n in enumerate(noise_shape)
        ]
    return raw.SelectV2(draw(noise_shape, dtype=x.dtype) >= rate, kept, 0, name=name)


name_functions(__name__)
