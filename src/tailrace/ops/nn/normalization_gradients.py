"""The first and second derivatives of fused batch normalization, written in ops."""

from collections.abc import Callable, Sequence

from tailrace.core import dtypes
from tailrace.core.dispatch import converted, raw
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, integers, or_zeros, zero_gradient
from tailrace.ops.nn import windows


def of_batch_norm(backward_op: str) -> Callable[..., Grads]:
    """As in TensorFlow, only y passes a gradient back, and the estimates get none."""

    def grad(
        dys: Sequence[Tensor | None],
        x: Tensor,
        scale: Tensor,
        offset: Tensor,
        *estimates: Tensor,
        result: Sequence[Tensor],
        epsilon: float,
        data_format: str,
        is_training: bool,
    ) -> Grads:
        def backward(dy: Tensor, x: Tensor, data_format: str) -> tuple[Tensor, ...]:
            reserves = result[3:] if is_training else (*estimates, *result[5:])
            return getattr(raw, backward_op)(
                dy, x, scale, *reserves, epsilon=epsilon, data_format=data_format, is_training=is_training
            )[:3]

        dy = zero_gradient(x) if dys[0] is None else dys[0]
        if is_training or not windows.channels_first(data_format):
            return backward(dy, x, data_format)
        # Outside training, TensorFlow's kernel runs an exported graph only with the channels last.
        rank = x.ndim or len(data_format)
        order = integers([0, *range(2, rank), 1])
        dx, *others = backward(raw.Transpose(dy, order), raw.Transpose(x, order), f"N{data_format[2:]}C")
        return lambda: raw.Transpose(dx, integers([0, rank - 1, *range(1, rank - 1)])), *others

    return grad


def of_batch_norm_gradient(
    upstream: Sequence[Tensor | None],
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    *reserves: Tensor,
    result: Sequence[Tensor],
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> Grads:
    """The backward op gives `gain * project(dy)`, and the sums of `dy * normal` and of `dy`."""
    rank, dtype = x.ndim or len(data_format), x.dtype
    channel_axis = 1 if windows.channels_first(data_format) else rank - 1
    axes = integers([axis for axis in range(rank) if axis != channel_axis])
    per_channel = integers([-1 if axis == channel_axis else 1 for axis in range(rank)])
    of_dx, *vectors = or_zeros(upstream[:3], result[:3])
    of_dx, dy, x = (converted(image, dtypes.float32) for image in (of_dx, dy, x))
    of_dscale, of_doffset, scale = (raw.Reshape(vector, per_channel) for vector in (*vectors, scale))

    def mean(image: Tensor) -> Tensor:
        return raw.Mean(image, axes, keep_dims=True)

    if is_training:  # The moments are computed again, so that a third derivative sees them.
        centered = x - mean(x)
        variance = mean(raw.Square(centered))
    else:
        centered, variance = x - raw.Reshape(reserves[0], per_channel), raw.Reshape(reserves[1], per_channel)
    inverse = raw.Rsqrt(variance + epsilon)
    normal, gain = centered * inverse, scale * inverse

    def project(image: Tensor) -> Tensor:
        """Take away what the batch's moments absorb. This map is its own transpose."""
        return image - mean(image) - normal * mean(image * normal) if is_training else image

    projected_dy, projected_of_dx = project(dy), project(of_dx)

    def by_x() -> Tensor:
        total = of_dscale * projected_dy
        if is_training:
            total -= gain * (
                mean(of_dx * normal) * projected_dy
                + mean(dy * normal) * projected_of_dx
                + mean(of_dx * projected_dy) * normal
            )
        return converted(total * inverse, dtype)

    return (
        lambda: converted(gain * projected_of_dx + of_dscale * normal + of_doffset, dtype),
        by_x,
        lambda: raw.Sum(of_dx * projected_dy * inverse, axes),
    )
