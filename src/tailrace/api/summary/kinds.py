"""The summaries that TensorBoard's own dashboards show, each a tensor in the form that its plugin reads.

Each function says whether it wrote, and does its work only if it does.
"""

from collections.abc import Callable
from typing import Any

from tailrace.api.control.mapping import map_fn
from tailrace.api.image.color import convert_image_dtype
from tailrace.api.summary.recording import summary_scope, write
from tailrace.api.wrapping import as_index, as_tensor, as_value_error, check_choice, length_of, reshaped
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.protos.events import SummaryMetadata
from tailrace.core.tensor import Tensor

_BUCKETS = 30
_WAV_ENCODING = b"\x10\x0b"  # The audio plugin's message, with its field `encoding` set.


def metadata_for(plugin: str, description: str | None = None, content: bytes = b"") -> SummaryMetadata:
    plugin_data = SummaryMetadata.PluginData(plugin_name=plugin, content=content)
    return SummaryMetadata(plugin_data=plugin_data, summary_description=description)


def _write(name: str, value: Callable[[], Tensor], step: Any, metadata: SummaryMetadata) -> Tensor:
    with summary_scope(name) as (tag, _):
        return write(tag, value, step, metadata)


def _of_rank(data: Any, rank: int, what: str) -> Tensor:
    with as_value_error(what):
        shapes.with_rank((x := as_tensor(data)).dims, rank, "the data")
    return x if x.dims is not None else raw.EnsureShape(x, shape=shapes.unknown(rank))


def _first(x: Tensor, max_outputs: Any) -> Tensor:
    if isinstance(max_outputs, int) and max_outputs < 0:
        raise invalid(f"max_outputs is {max_outputs}, but must not be negative")
    return x[:max_outputs]


def scalar(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """One number, stored as float32."""
    x = _of_rank(data, 0, f"scalar summary {name!r}")
    return _write(name, lambda: converted(x, dtypes.float32), step, metadata_for("scalars", description))


def text(name: str, data: Any, step: Any = None, description: str | None = None) -> Tensor:
    """Markdown. TensorBoard shows a vector or a matrix of strings as a table."""
    if (x := as_tensor(data)).dtype is not dtypes.string:
        raise invalid(f"text summary {name!r} needs strings, but was given {x.dtype}", also=TypeError)
    return _write(name, lambda: x, step, metadata_for("text", description))


def _buckets(data: Any, count: Any) -> Tensor:
    """A row for each bucket: its two edges and its count. If all values are equal, the last has them."""
    x = reshaped(converted(as_tensor(data), dtypes.float64), [-1])
    count = raw.Maximum(converted(as_tensor(count), dtypes.int32), 0)
    zero, steps = convert_to_tensor(0, dtypes.float64), converted(count, dtypes.float64)
    low, high = (raw.SelectV2(raw.Size(x) > 0, bound(x, 0), zero) for bound in (raw.Min, raw.Max))
    width = (high - low) / steps
    places = raw.SelectV2(raw.Equal(high, low), steps, raw.Floor((x - low) / width))
    places = raw.SelectV2(raw.IsNan(places), zero - 1, raw.Minimum(places, steps - 1))
    counts = raw.UnsortedSegmentSum(raw.OnesLike(x), converted(places, dtypes.int32), count)
    edges = raw.ConcatV2([low + width * raw.Range(zero, steps, zero + 1), high[None]], 0)
    return raw.Pack([edges[:-1], edges[1:], counts], axis=1)


def histogram(
    name: str, data: Any, step: Any = None, buckets: Any = None, description: str | None = None
) -> Tensor:
    """Counts in buckets of equal width, 30 by default."""
    count = _BUCKETS if buckets is None else buckets
    return _write(name, lambda: _buckets(data, count), step, metadata_for("histograms", description))


def image(
    name: str, data: Any, step: Any = None, max_outputs: Any = 3, description: str | None = None
) -> Tensor:
    """The first images of [count, height, width, channels]. Floats are clipped to between 0 and 1."""

    def encoded() -> Tensor:
        images = _first(_of_rank(data, 4, f"image summary {name!r}"), max_outputs)
        sides = raw.AsString(as_index([length_of(images, 2), length_of(images, 1)]))
        return raw.ConcatV2([sides, raw.EncodePng(convert_image_dtype(images, dtypes.uint8, True))], 0)

    return _write(name, encoded, step, metadata_for("images", description))


def audio(
    name: str,
    data: Any,
    sample_rate: Any,
    step: Any = None,
    max_outputs: Any = 3,
    encoding: str | None = None,
    description: str | None = None,
) -> Tensor:
    """The first clips of [count, frames, channels], with values between -1 and 1."""
    check_choice("encoding", encoding, (None, "wav"))

    def encoded() -> Tensor:
        clips = _first(_of_rank(data, 3, f"audio summary {name!r}"), max_outputs)
        waves = map_fn(
            lambda clip: raw.EncodeWav(clip, sample_rate), clips, fn_output_signature=dtypes.string
        )
        return raw.Pack([waves, raw.Fill(raw.Shape(waves), "")], axis=1)  # Each has an empty label.

    return _write(name, encoded, step, metadata_for("audio", description, _WAV_ENCODING))
