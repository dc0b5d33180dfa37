"""The arguments of convolutions and pools, brought into the form that their ops take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailrace.api.wrapping import check_choice, lengths_of, reshaped
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor

_SPATIAL_LETTERS = {1: "W", 2: "HW", 3: "DHW"}


@dataclass(frozen=True, slots=True)
class AxisLayout:
    """Where the axes are. Ops always get channels last, and a window over one axis as one over two."""

    spatial: int
    channels_first: bool

    @classmethod
    def of(cls, spatial: int, data_format: str | None) -> "AxisLayout":
        if spatial not in _SPATIAL_LETTERS:
            raise invalid(f"the input must have 1 to 3 spatial axes, but has {spatial}")
        letters = _SPATIAL_LETTERS[spatial]
        known = [f"N{letters}C", f"NC{letters}", *(("NHWC", "NCHW") if spatial == 1 else ())]
        check_choice("data_format", data_format or known[0], known)
        return cls(spatial, data_format is not None and data_format.startswith("NC"))

    def per_axis(self, value: Any, name: str) -> tuple[int, ...]:
        """From one number, one for each spatial axis, or one for each axis."""
        entries = [1] if value is None else [value] if type(value) is int else np.ravel(value).tolist()
        if len(entries) in (1, self.spatial):
            entries = [1, *entries * (self.spatial // len(entries)), 1]
        elif len(entries) == self.spatial + 2:
            entries = self.ordered(entries)
        else:
            raise invalid(f"{name} must have 1, {self.spatial} or {self.spatial + 2} entries, but is {value}")
        return tuple(self.lifted(entries, 1))

    def ordered(self, entries: list[Any]) -> list[Any]:
        return [entries[0], *entries[2:], entries[1]] if self.channels_first else entries

    def lifted(self, entries: list[Any], neutral: Any) -> list[Any]:
        return [entries[0], neutral, *entries[1:]] if self.spatial == 1 else entries

    def padding(self, padding: Any) -> dict[str, Any]:
        """From "SAME", "VALID", or a pair for each axis."""
        if isinstance(padding, str | bytes):
            return {"padding": padding}
        if np.shape(padding) != (self.spatial + 2, 2):
            raise invalid(f"padding must be 'SAME', 'VALID' or {self.spatial + 2} pairs, but is {padding}")
        pairs = self.lifted(self.ordered(np.asarray(padding).tolist()), [0, 0])
        return {"padding": "EXPLICIT", "explicit_paddings": tuple(np.ravel(pairs).tolist())}

    def filters(self, filters: Any) -> Any:
        return raw.ExpandDims(filters, 0) if self.spatial == 1 else filters

    def apply(self, op: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Any further leading axes count as the batch's."""
        rank = self.spatial + 2
        if (x.ndim or 0) > rank:
            sizes = lengths_of(x, "a convolution")
            y = self.apply(op, reshaped(x, [-1, *sizes[1 - rank :]]))
            return reshaped(y, [*sizes[: 1 - rank], *lengths_of(y, "a convolution")[1:]])
        if self.channels_first:
            x = raw.Transpose(x, self.ordered(list(range(rank))))
        y = raw.Squeeze(op(raw.ExpandDims(x, 1)), squeeze_dims=(1,)) if self.spatial == 1 else op(x)
        return raw.Transpose(y, [0, rank - 1, *range(1, rank - 1)]) if self.channels_first else y
