"""`ragged[key]`."""

from typing import Any

from tailrace.api.debugging import assert_less
from tailrace.api.ragged.arrays import expand_dims
from tailrace.api.ragged.partitions import count_rows, rank, spans, take, wide
from tailrace.api.values.ragged_tensor import RaggedTensor
from tailrace.api.wrapping import static_value
from tailrace.core.dispatch import converted, raw
from tailrace.core.errors import invalid
from tailrace.core.tensor import Tensor


def __getitem__(x: RaggedTensor, key: Any) -> Any:
    terms = list(key) if isinstance(key, tuple | list) else [key]
    used = sum(term is not None and term is not ... for term in terms)
    gaps = [k for k, term in enumerate(terms) if term is ...]
    if len(gaps) > 1 or used > rank(x):
        raise invalid(f"the index {key!r} does not suit a tensor of rank {rank(x)}", also=IndexError)
    if gaps:
        terms[gaps[0] : gaps[0] + 1] = [slice(None)] * (rank(x) - used)
    return _select(x, terms)


def _is_everything(term: Any) -> bool:
    return isinstance(term, slice) and term.start is term.stop is term.step is None


def _select(x: Any, terms: list[Any]) -> Any:
    if all(map(_is_everything, terms)):
        return x
    if not isinstance(x, RaggedTensor):
        return x[tuple(terms)]
    first, *rest = terms
    if first is None:
        return expand_dims(_select(x, rest), 0)
    if not isinstance(first, slice):
        return _select(_row(x, first), rest)
    return _within_rows(x if _is_everything(first) else take(x, raw.Range(0, count_rows(x), 1)[first]), rest)


def _row(x: RaggedTensor, index: Any) -> Any:
    count = count_rows(x)
    known, most = static_value(index), static_value(count)
    if known is not None and most is not None and not -most <= known < most:
        raise invalid(f"there is no row {known} among {most}", also=IndexError)
    assert_less(raw.Maximum(wide(index), -1 - wide(index)), count, "there is no such row")
    return _select(x.values, [slice(x.row_starts()[index], x.row_limits()[index])])


def _within_rows(x: RaggedTensor, terms: list[Any]) -> Any:
    if all(map(_is_everything, terms)):
        return x
    first, *rest = terms
    width = x.widths[0]
    if first is None:
        return expand_dims(_within_rows(x, rest), 1)
    if not isinstance(first, slice):
        if width is None:
            raise invalid("cannot index into a ragged axis, since a row may be too short", "use a slice")
        column = converted(raw.Range(0, width, 1)[first], x.row_splits.dtype)
        return _select(take(x.values, x.row_starts() + column), [slice(None), *rest])
    if not _is_everything(first):
        splits, positions = _positions(x, first)
        is_plain = all(isinstance(n, int | None) for n in (first.start, first.stop, first.step))
        width = len(range(width)[first]) if width is not None and is_plain else None
        x = RaggedTensor.of_rows(take(x.values, positions), converted(splits, x.row_splits.dtype), width)
    return x.with_values(_select(x.values, [slice(None), *rest]))


def _positions(x: RaggedTensor, part: slice) -> tuple[Tensor, Tensor]:
    """As `slice.indices` would give them for each row."""
    starts, lengths = wide(x.row_starts()), wide(x.row_lengths())
    step = wide(1 if part.step is None else part.step)
    is_backward = step < 0
    low = -wide(is_backward)
    high = lengths + low

    def bound(value: Any, backward: Tensor, forward: Tensor) -> Tensor:
        if value is None:
            return starts + raw.SelectV2(is_backward, backward, forward)
        value = wide(value)
        return starts + raw.Minimum(raw.Maximum(raw.SelectV2(value < 0, value + lengths, value), low), high)

    return spans(bound(part.start, high, low), bound(part.stop, low, high), step)
