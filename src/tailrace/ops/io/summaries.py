"""TF1's summary ops, each of which gives a serialized Summary message."""

import sys
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, repeat, takewhile
from operator import mul

import numpy as np

from tailrace.core import dtypes, protos, shapes
from tailrace.core.attrs import ANY, REAL, Attr, Types
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.protos.events import Summary
from tailrace.core.registry import op
from tailrace.formats.images import png
from tailrace.formats.tensors import encode_tensor
from tailrace.ops.common import operands
from tailrace.ops.common.gradients import no_gradient
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.signal.audio import EncodeWav

_RED = np.array([255, 0, 0, 255], np.uint8)


def _text(tag: bytes) -> str:
    try:
        return tag.decode()
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"the tag {tag!r} is not UTF-8, so no event could be read") from None


def _tag(tag: Array) -> str:
    operands.check_scalar(tag, "the tag")
    return _text(tag.item())


def _numbered(tag: Array, kind: str, items: Array, most: int) -> Iterator[tuple[str, Array]]:
    name = _tag(tag)
    for index, item in enumerate(items[:most]):
        yield f"{name}/{kind}" + f"/{index}" * (most > 1), item


def tensor_summary(tag: Array, x: Array, dtype: DType, metadata: Array) -> Summary:
    summary = Summary()
    value = summary.value.add(tag=_tag(tag), tensor=encode_tensor(x, dtype))
    operands.check_scalar(metadata, "the metadata", any_rank=True)
    protos.parse_into(value.metadata, metadata.item(), "the metadata").SetInParent()
    return summary


class _Summarizes:
    shape = scalar_shape
    grad = no_gradient


@op("tag: string, tensor: T, serialized_summary_metadata: string -> summary: string", T=ANY)
class TensorSummaryV2(_Summarizes):
    @staticmethod
    def compute(tag: Array, x: Array, metadata: Array, *, T: DType) -> bytes:
        return tensor_summary(tag, x, T, metadata).SerializeToString()


@op("tags: string, values: T -> summary: string", T=REAL)
class ScalarSummary(_Summarizes):
    @staticmethod
    def compute(tags: Array, values: Array) -> bytes:
        if tags.shape != values.shape:
            raise InvalidArgumentError(
                f"the tags have shape {shapes.show(tags.shape)}, but the values {shapes.show(values.shape)}",
                fix="reduce the values to one number, or summarize them with a histogram",
            )
        summary = Summary()
        for tag, value in zip(tags.flat, values.astype(np.float32).ravel().tolist(), strict=True):
            summary.value.add(tag=_text(tag), simple_value=value)
        return summary.SerializeToString()


@cache
def _bucket_limits() -> Array:
    """Each is a tenth further from zero than the last."""
    growing = takewhile(lambda limit: limit < 1e20, accumulate(repeat(1.1), mul, initial=1e-12))
    positive = np.array([*growing, sys.float_info.max])
    return np.concatenate([-positive[::-1], [0], positive])


@op("tag: string, values: T -> summary: string", T=REAL.default(dtypes.float32))
class HistogramSummary(_Summarizes):
    @staticmethod
    def compute(tag: Array, values: Array) -> bytes:
        x, limits, summary = values.astype(np.float64).ravel(), _bucket_limits(), Summary()
        if not np.isfinite(x).all():
            raise InvalidArgumentError(f"the histogram {_tag(tag)!r} has a NaN or an infinity")
        counts = np.bincount(limits[:-1].searchsorted(x, "right"), minlength=len(limits))
        is_kept = (counts > 0) | np.append(counts[1:] > 0, True)  # A run of empty buckets becomes one.
        histogram = summary.value.add(tag=_tag(tag)).histo
        histogram.min, histogram.max, histogram.num = (
            x.min(initial=limits[-1]),
            x.max(initial=limits[0]),
            x.size,
        )
        histogram.sum, histogram.sum_squares = (y.cumsum()[-1:].sum() for y in (x, x * x))  # In order.
        histogram.bucket_limit.extend(limits[is_kept])
        histogram.bucket.extend(counts[is_kept].tolist())
        return summary.SerializeToString()


def _as_bytes(image: Array, bad_color: Array) -> Array:
    """Scaled to fill the range. If any value is negative, zero becomes gray."""
    if image.dtype == np.uint8:
        return image
    if bad_color.dtype != np.uint8 or bad_color.ndim != 1 or len(bad_color) < image.shape[-1]:
        raise InvalidArgumentError(f"bad_color must be a uint8 vector of {image.shape[-1]} or more values")
    is_finite = np.isfinite(image).all(-1, keepdims=True)
    low, high = (np.float32(bound(image, where=is_finite, initial=0)) for bound in (np.min, np.max))
    top, offset = (127, 128) if low < 0 else (255, 0)
    scale = image.dtype.type(0 if (extent := max(-low, high)) < 1e-6 else top / extent)
    return np.where(is_finite, image * scale + offset, bad_color[: image.shape[-1]]).astype(np.uint8)


@op(
    "tag: string, tensor: T -> summary: string",
    max_images=Attr("int", 3, minimum=1),
    T=Types(dtypes.uint8, dtypes.float32, dtypes.float16, dtypes.float64).default(dtypes.float32),
    bad_color=Attr("tensor", _RED),
)
class ImageSummary(_Summarizes):
    @staticmethod
    def compute(tag: Array, images: Array, *, max_images: int, bad_color: Array) -> bytes:
        if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or 0 in images.shape[1:]:
            raise InvalidArgumentError(
                f"the images must be [count, height, width, 1, 3 or 4], but are {shapes.show(images.shape)}"
            )
        summary = Summary()
        for name, pixels in _numbered(tag, "image", images, max_images):
            image = summary.value.add(tag=name).image
            image.height, image.width, image.colorspace = pixels.shape
            image.encoded_image_string = png.encode(_as_bytes(pixels, np.asarray(bad_color)), -1)
        return summary.SerializeToString()


@op(
    "tag: string, tensor: float32, sample_rate: float32 -> summary: string",
    max_outputs=Attr("int", 3, minimum=1),
)
class AudioSummaryV2(_Summarizes):
    @staticmethod
    def compute(tag: Array, clips: Array, sample_rate: Array, *, max_outputs: int) -> bytes:
        operands.check_scalar(sample_rate, "sample_rate", any_rank=True)
        if clips.ndim not in (2, 3) or not 0 < (rate := sample_rate.item()) < 2**31:
            raise InvalidArgumentError(
                "the audio must be [count, frames] or [count, frames, channels] at a positive rate, "
                f"but is {shapes.show(clips.shape)} at {sample_rate}"
            )
        summary = Summary()
        for name, clip in _numbered(tag, "audio", np.atleast_3d(clips), max_outputs):
            audio = summary.value.add(tag=name).audio
            audio.sample_rate, audio.content_type = rate, "audio/wav"
            audio.length_frames, audio.num_channels = clip.shape
            audio.encoded_audio_string = EncodeWav.compute(clip, np.array(max(round(rate), 1)))
        return summary.SerializeToString()


@op("inputs: N*string -> summary: string", N=Attr("int", minimum=1))
class MergeSummary(_Summarizes):
    @staticmethod
    def compute(inputs: list[Array]) -> bytes:
        merged, tags = Summary(), set()
        for data in (data for x in inputs for data in x.flat):
            merged.MergeFrom(protos.parse(Summary, data, "a summary"))
        for value in merged.value:
            if value.tag and value.tag in tags:
                raise InvalidArgumentError(f"two of the summaries have the tag {value.tag!r}")
            tags.add(value.tag)
        return merged.SerializeToString()
