"""Functions that reduce some axes, or accumulate along one."""

from collections.abc import Callable
from typing import Any

from tailrace.api.math.elementwise import conj, real
from tailrace.api.values import ragged_functions
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import as_index, as_tensor, from_op, plain_index
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import converted, function_for, raw
from tailrace.core.errors import invalid
from tailrace.core.naming import name_functions
from tailrace.core.tensor import Tensor

_EVERY_AXIS = [plain_index(tuple(range(rank))) for rank in range(8)]
_ONE_AXIS = {axis: plain_index(axis) for axis in range(-8, 8)}


def reduced_axes(x: Tensor, axis: Any) -> Tensor:
    """None means all."""
    if axis is not None:
        return as_index(axis)
    return raw.Range(0, raw.Rank(x), 1) if x.ndim is None else as_index(range(x.ndim))


def _reduction(op_name: str) -> Callable[..., Tensor]:
    run = function_for(op_name)

    def reduce(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        """Reduce along an axis or a list of axes, or by default along all."""
        if type(input_tensor) is Tensor and name is None and not keepdims:
            if axis is None:
                if (rank := input_tensor._array.ndim) < 8:
                    return run(input_tensor, _EVERY_AXIS[rank])
            elif type(axis) is int and axis in _ONE_AXIS:
                return run(input_tensor, _ONE_AXIS[axis])
        if isinstance(input_tensor, RaggedTensor):
            return ragged_functions.get()["reduce"](op_name, input_tensor, axis, keepdims)
        x = as_tensor(input_tensor)
        return run(x, reduced_axes(x, axis), keep_dims=bool(keepdims), name=name)

    return reduce


reduce_sum, reduce_mean, reduce_prod, reduce_max, reduce_min, reduce_all, reduce_any = (
    _reduction(name) for name in ("Sum", "Mean", "Prod", "Max", "Min", "All", "Any")
)
reduce_euclidean_norm = _reduction("EuclideanNorm")
cumsum, cumprod, cumulative_logsumexp = (
    from_op(name, "x, axis=0", "exclusive=False, reverse=False")
    for name in ("Cumsum", "Cumprod", "CumulativeLogsumexp")
)


def _position(op_name: str) -> Callable[..., Tensor]:
    run = function_for(op_name)

    def position(
        input: Any, axis: Any = None, output_type: Any = dtypes.int64, name: str | None = None
    ) -> Tensor:
        """The first position of the extreme value along an axis, by default axis 0."""
        return run(input, as_index(0 if axis is None else axis), output_type=output_type, name=name)

    return position


argmax, argmin = map(_position, ("ArgMax", "ArgMin"))


def reduce_variance(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    x: Any = input_tensor if isinstance(input_tensor, RaggedTensor) else as_tensor(input_tensor)
    if x.dtype.is_integer:
        raise invalid(f"a variance needs real or complex numbers, not {x.dtype}", "cast them", TypeError)
    deviations = x - reduce_mean(x, axis, True)
    squares = real(conj(deviations) * deviations) if x.dtype.is_complex else raw.Square(deviations)
    return reduce_mean(squares, axis, keepdims, name)


def reduce_std(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    return raw.Sqrt(reduce_variance(input_tensor, axis, keepdims), name=name)


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = as_tensor(input_tensor)
    peak = reduce_max(raw.StopGradient(x), axis, True)
    peak = raw.SelectV2(raw.IsFinite(peak), peak, 0)
    total = raw.Log(reduce_sum(raw.Exp(x - peak), axis, keepdims))
    return raw.AddV2(total, peak if keepdims else reduce_sum(peak, axis), name=name)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: bool | None = None,
    dtype: Any = dtypes.int64,
    name: str | None = None,
) -> Tensor:
    """The empty string counts as zero."""
    x = as_tensor(input)
    is_set = x if x.dtype.is_bool else raw.NotEqual(x, "" if x.dtype is dtypes.string else 0)
    return converted(
        reduce_sum(converted(is_set, dtypes.int64), axis, keepdims, name), dtypes.as_dtype(dtype)
    )


def zero_fraction(value: Any, name: str | None = None) -> Tensor:
    x = as_tensor(value)
    size = raw.Size(x, out_type=dtypes.int64)
    zeros, count = (converted(n, dtypes.float32) for n in (size - count_nonzero(x), size))
    return raw.RealDiv(zeros, count, name=name)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None
) -> Tensor:
    """x / sqrt(max(sum(x**2), epsilon)). `dim` is an old name for `axis`."""
    if axis is not None and dim is not None:
        raise invalid("give axis or dim, not both")
    x = as_tensor(x)
    squares = real(conj(x) * x) if x.dtype.is_complex else raw.Square(x)
    scale = raw.Rsqrt(raw.Maximum(reduce_sum(squares, axis if dim is None else dim, True), epsilon))
    return raw.Mul(x, converted(scale, x.dtype), name=name)


def _monotonic(op_name: str) -> Callable[..., Tensor]:
    def holds(x: Any, name: str | None = None) -> Tensor:
        """Whether each element, in row-major order, stands so to the next."""
        flat = raw.Reshape(x, [-1])
        return reduce_all(getattr(raw, op_name)(flat[:-1], flat[1:]), name=name)

    return holds


is_non_decreasing, is_strictly_increasing = map(_monotonic, ("LessEqual", "Less"))


def _along_axis(op_name: str) -> Callable[..., Tensor]:
    run = function_for(op_name)

    def normalized(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
        """Along an axis, by default the last."""
        x: Any = logits
        if isinstance(x, RaggedTensor):
            axis = -1 if axis is None else axis
        else:
            x = as_tensor(x)
            if axis is None or (isinstance(axis, int) and axis in (-1, (x.ndim or 0) - 1)):
                return run(x, name=name)
            if isinstance(axis, int) and x.ndim is not None:
                shapes.normalize_axis(axis, x.ndim)
        shifted = x - reduce_max(raw.StopGradient(x), axis, True)
        total = reduce_sum(exponentials := raw.Exp(shifted), axis, True)
        if op_name == "Softmax":
            return raw.RealDiv(exponentials, total, name=name)
        return raw.Sub(shifted, raw.Log(total), name=name)

    return normalized


softmax, log_softmax = map(_along_axis, ("Softmax", "LogSoftmax"))


name_functions(__name__)
