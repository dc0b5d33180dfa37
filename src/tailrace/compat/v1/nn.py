"""`tr.compat.v1.nn`."""

from typing import Any

import tailrace as tr
from tailrace.compat import fallback
from tailrace.compat.retired_functions import space_to_batch as space_to_batch
from tailrace.compat.scopes import name_scope
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    if (keep_prob is None) == (rate is None):
        raise invalid("dropout takes either keep_prob or rate")
    return tr.nn.dropout(x, 1 - keep_prob if rate is None else rate, noise_shape, seed, name)


def softmax_cross_entropy_with_logits(
    labels: Any = None, logits: Any = None, dim: int = -1, name: str | None = None, axis: int | None = None
) -> Tensor:
    """No gradient flows into the labels."""
    logits = tr.convert_to_tensor(logits)
    labels = tr.stop_gradient(tr.cast(labels, logits.dtype))
    return tr.nn.softmax_cross_entropy_with_logits(labels, logits, dim if axis is None else axis, name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    return tr.nn.bias_add(tr.matmul(x, weights), biases, name=name or "xw_plus_b")


def relu_layer(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    return tr.nn.relu(xw_plus_b(x, weights, biases), name=name or "relu_layer")


def moments(
    x: Any,
    axes: Any,
    shift: Any = None,
    name: str | None = None,
    keep_dims: bool | None = None,
    keepdims: bool | None = None,
) -> tuple[Tensor, Tensor]:
    """The results have TensorFlow's names, since checkpoints name their moving averages after them."""
    is_kept = bool(keep_dims or keepdims)
    with name_scope(name, "moments"):
        mean, variance = tr.nn.moments(x, axes, shift, is_kept)
        first, second = ("mean", "variance") if is_kept else ("Squeeze", "Squeeze")
        return raw.Identity(mean, name=first), raw.Identity(variance, name=second)


def fused_batch_norm(
    x: Any,
    scale: Any,
    offset: Any,
    mean: Any = None,
    variance: Any = None,
    epsilon: float = 0.001,
    data_format: str = "NHWC",
    is_training: bool = True,
    name: str | None = None,
    exponential_avg_factor: float = 1.0,
) -> tuple[Tensor, ...]:
    """The result, and the running mean and variance."""
    if (not is_training or exponential_avg_factor != 1) and (mean is None or variance is None):
        raise invalid("mean and variance are needed, unless it is training and exponential_avg_factor is 1")
    statistics = [tr.constant([]) if given is None else given for given in (mean, variance)]
    return raw.FusedBatchNormV3(
        x,
        scale,
        offset,
        *statistics,
        epsilon=epsilon,
        exponential_avg_factor=exponential_avg_factor,
        data_format=data_format,
        is_training=is_training,
        name=name,
    )[:3]


def ctc_loss(
    labels: Any,
    inputs: Any = None,
    sequence_length: Any = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: Any = None,
) -> Tensor:
    """The labels are sparse, and the last class is the blank."""
    if not isinstance(labels, tr.SparseTensor):
        raise invalid(f"labels must be a SparseTensor, not a {type(labels).__name__}", also=TypeError)
    scores = inputs if logits is None else logits
    return raw.CTCLoss(
        scores if time_major else tr.transpose(scores, [1, 0, 2]),
        labels.indices,
        labels.values,
        sequence_length,
        preprocess_collapse_repeated=preprocess_collapse_repeated,
        ctc_merge_repeated=ctc_merge_repeated,
        ignore_longer_outputs_than_inputs=ignore_longer_outputs_than_inputs,
    )[0]


def ctc_beam_search_decoder(
    inputs: Any, sequence_length: Any, beam_width: int = 100, top_paths: int = 1, merge_repeated: bool = True
) -> tuple[list[Any], Tensor]:
    *parts, log_probabilities = tr.raw_ops.CTCBeamSearchDecoder(
        inputs=inputs,
        sequence_length=sequence_length,
        beam_width=beam_width,
        top_paths=top_paths,
        merge_repeated=merge_repeated,
    )
    return list(map(tr.SparseTensor, *parts)), log_probabilities


def conv2d_backprop_input(
    input_sizes: Any,
    filter: Any = None,
    out_backprop: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    kernel = filter if filters is None else filters
    return tr.nn.conv2d_transpose(
        out_backprop, kernel, input_sizes, strides, padding, data_format, list(dilations), name
    )


def depthwise_conv2d_native(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str = "NHWC",
    dilations: Any = (1, 1, 1, 1),
    name: str | None = None,
) -> Tensor:
    rates = dilations[1:3] if data_format == "NHWC" else dilations[2:]
    return tr.nn.depthwise_conv2d(input, filter, strides, padding, data_format, list(rates), name)


ctc_beam_search_decoder_v2, ctc_loss_v2 = tr.nn.ctc_beam_search_decoder, tr.nn.ctc_loss

__getattr__, __dir__ = fallback.names(globals())
