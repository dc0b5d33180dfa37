"""Connectionist temporal classification (Graves et al., 2006): its loss and its two decoders.

Logits have the axes time, batch, class, and the last class is the blank unless an attribute says
otherwise. Label sequences come and go as the parts of a sparse matrix with one row per example.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Container, Sequence
from itertools import chain, count, groupby
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import Attr
from tailrace.core.dispatch import raw
from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from tailrace.core.opdef import Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.common.elementwise import FULL_FLOATS
from tailrace.ops.common.gradients import (
    Grads,
    integers,
    no_gradient,
    or_zeros,
)
from tailrace.ops.nn.activations import LogSoftmax
from tailrace.ops.text.string_arrays import sparse_layout

_TYPE = FULL_FLOATS.default(dtypes.float32)
_NEVER = -math.inf  # The logarithm of probability zero.
_SPARSE_SHAPES = (None, 2), (None,), (2,)


def _logits_shape(logits: Shape, lengths: Shape, mismatch: type[OpError] = InvalidArgumentError) -> Dims:
    steps, batch, classes = shapes.with_rank(logits, 3, "inputs")
    if 0 in (steps, batch, classes):
        raise InvalidArgumentError(f"inputs cannot be empty, but its shape is {shapes.show(logits)}")
    (examples,) = shapes.with_rank(lengths, 1, "sequence_length")
    if None not in (batch, examples) and batch != examples:
        raise mismatch(f"sequence_length has {examples} entries, but the batch size is {batch}")
    return steps, shapes.merge_dim(batch, examples), classes


def _check_lengths(logits: Array, lengths: Array, mismatch: type[OpError]) -> None:
    _logits_shape(logits.shape, lengths.shape, mismatch)
    if (longest := lengths.max(initial=0)) > len(logits):
        raise mismatch(
            f"sequence_length[{lengths.argmax()}] is {longest}, but inputs has {len(logits)} steps"
        )


def _check_label_shapes(indices: Shape, values: Shape) -> None:
    (labels,) = shapes.with_rank(values, 1, "labels_values")
    shapes.merge(indices, (labels, 2), "the shape of labels_indices and that which labels_values calls for")


def _label_rows(indices: Array, values: Array, batch: int) -> Array:
    _check_label_shapes(indices.shape, values.shape)
    rows, columns = indices.T
    wrong = (rows < 0) | (rows >= batch) | (columns < 0)
    wrong[1:] |= (rows[1:] < rows[:-1]) | ((rows[1:] == rows[:-1]) & (columns[1:] <= columns[:-1]))
    if wrong.any():
        at = wrong.argmax()
        raise InvalidArgumentError(
            f"labels_indices[{at}] is {indices[at].tolist()}: out of order, or outside a batch of {batch}"
        )
    return rows


def _states(rows: Array, labels: Array, batch: int, blank: int, collapse: bool) -> tuple[Array, Array]:
    """Each example's labels with a blank around each, and how many states that makes."""
    follows = rows[1:] == rows[:-1]
    kept = labels < blank  # Anything larger pads a row's end.
    if labels.min(initial=0) < 0 or (follows & kept[1:] & ~kept[:-1]).any():
        raise InvalidArgumentError(
            f"labels must lie in 0..{blank - 1}, but they range from {labels.min()} to {labels.max()}",
            fix="give inputs one class more than there are labels, for the blank",
        )
    if collapse:
        kept[1:] &= ~(follows & (labels[1:] == labels[:-1]))
    rows, labels = rows[kept], labels[kept]
    counts = 2 * np.bincount(rows, minlength=batch) + 1
    states = np.full((batch, counts.max()), blank)
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)  # within each row
    states[rows, 2 * places + 1] = labels
    return states, counts


def _arrivals(emissions: Array, states: Array, blank: int, merge_repeated: bool) -> Array:
    """The log probability of all the paths that enter each state at each step, before it emits."""
    is_blank = states == blank
    cannot_skip = is_blank.copy()
    if merge_repeated:
        cannot_skip[:, 2:] |= states[:, 2:] == states[:, :-2]
    stay, skip = np.where(is_blank | merge_repeated, 0, _NEVER), np.where(cannot_skip, _NEVER, 0)
    arrivals = np.full(emissions.shape, _NEVER)
    arrivals[0, :, :2] = 0
    previous = np.full((len(states), 2 + states.shape[1]), _NEVER)
    terms = np.empty((3, *states.shape))
    for t in range(1, len(emissions)):
        terms[0] = np.add(arrivals[t - 1], emissions[t - 1], previous[:, 2:]) + stay
        terms[1] = previous[:, 1:-1]
        np.add(previous[:, :-2], skip, terms[2])
        # Several times faster than logaddexp, which NumPy does not vectorise.
        peak = np.maximum.reduce(terms, initial=-1e300)
        terms -= peak
        np.add(np.log(np.add.reduce(np.exp(terms, terms))), peak, arrivals[t])
    return arrivals


def _loss(logits: Array, states: Array, counts: Array, lengths: Array, merge: bool) -> tuple[Array, Array]:
    """The backward pass is the forward one on every example reversed, in time and in its states."""
    steps, batch, classes = logits.shape
    log_probabilities = LogSoftmax.compute_wide(logits.astype(np.float64))
    time, example, state = np.ogrid[:steps, :batch, : states.shape[1]]
    live = time < lengths[:, None]
    where = (time * batch + example) * classes + states
    emissions = np.where(live & (state < counts[:, None]), log_probabilities.take(where), _NEVER)
    mirrored_time, mirrored_state = (lengths[:, None] - 1 - time) % steps, (counts[:, None] - 1 - state)
    mirrored_state %= states.shape[1]
    mirror = (mirrored_time * batch + example) * states.shape[1] + mirrored_state
    forward, backward = np.split(
        _arrivals(
            np.concatenate((emissions, emissions.take(mirror)), 1),
            np.concatenate((states, states.take(mirror[0] % states.size))),
            classes - 1,
            merge,
        ),
        2,
        1,
    )
    through = forward + emissions + backward.take(mirror)
    likelihood = np.logaddexp.reduce(through[0], -1)
    # With no valid path nothing is occupied, and the gradient is the softmax alone.
    occupancy = np.exp(through - np.where(likelihood == _NEVER, 0, likelihood)[:, None])
    expected = np.bincount(where.ravel(), occupancy.ravel(), logits.size).reshape(logits.shape)
    gradient = np.where(live, np.exp(log_probabilities) - expected, 0)
    return np.where(lengths > 0, -likelihood, 0).astype(logits.dtype), gradient.astype(logits.dtype)


@op(
    "inputs: T, labels_indices: int64, labels_values: int32, sequence_length: int32 -> loss: T, gradient: T",
    preprocess_collapse_repeated=False,
    ctc_merge_repeated=True,
    ignore_longer_outputs_than_inputs=False,
    T=_TYPE,
)
class CTCLoss:
    @staticmethod
    def shape(logits: Static, indices: Static, values: Static, lengths: Static) -> tuple[Shape, Shape]:
        _check_label_shapes(indices.shape, values.shape)
        shape = _logits_shape(logits.shape, lengths.shape)
        return shape[1:2], shape

    @staticmethod
    def compute(
        logits: Array,
        indices: Array,
        values: Array,
        lengths: Array,
        *,
        preprocess_collapse_repeated: bool,
        ctc_merge_repeated: bool,
        ignore_longer_outputs_than_inputs: bool,
    ) -> tuple[Array, Array]:
        _check_lengths(logits, lengths, InvalidArgumentError)
        _, batch, classes = logits.shape
        if lengths.min() < 0:
            raise InvalidArgumentError(f"sequence_length cannot be negative, but holds {lengths.min()}")
        rows = _label_rows(indices, values, batch)
        needed = np.bincount(rows, minlength=batch)
        if not needed.all():
            raise InvalidArgumentError(
                f"example {needed.argmin()} has no labels", fix=f"give it the blank, {classes - 1}, alone"
            )
        if (too_short := needed > lengths).any():
            if not ignore_longer_outputs_than_inputs:
                at = too_short.argmax()
                raise InvalidArgumentError(
                    f"example {at} has {needed[at]} labels, but only {lengths[at]} steps",
                    fix="set ignore_longer_outputs_than_inputs to give such examples no loss",
                )
            lengths = np.where(too_short, 0, lengths)
        states, counts = _states(rows, values, batch, classes - 1, preprocess_collapse_repeated)
        counts[too_short] = 1
        return _loss(logits, states[:, : counts.max()], counts, lengths, ctc_merge_repeated)

    @staticmethod
    def grad(dys: Sequence[Tensor | None], *_: Tensor, result: Sequence[Tensor]) -> Grads:
        (of_loss,) = or_zeros(dys[:1], result[:1])
        slopes = raw.PreventGradient(result[1], message="CTCLoss has no second derivative")
        return raw.ExpandDims(of_loss, integers(-1)) * slopes


def _sparse(counts: Array, labels: Array) -> tuple[Array, Array, Array]:
    indices, shape = sparse_layout(counts)
    return indices, labels.astype(np.int64), shape


def _decoder_signature(prefix: str) -> str:
    parts = ", ".join(f"decoded_{part}: {prefix}int64" for part in ("indices", "values", "shape"))
    return f"inputs: T, sequence_length: int32 -> {parts}, log_probability: T"


@op(_decoder_signature(""), merge_repeated=False, blank_index=-1, T=_TYPE)
class CTCGreedyDecoder:
    """Take each step's best class. The last output is minus the sum of their logits."""

    grad = no_gradient

    @staticmethod
    def shape(logits: Static, lengths: Static) -> tuple[Shape, ...]:
        return *_SPARSE_SHAPES, (_logits_shape(logits.shape, lengths.shape, FailedPreconditionError)[1], 1)

    @staticmethod
    def compute(
        logits: Array, lengths: Array, *, merge_repeated: bool, blank_index: int
    ) -> tuple[Array, ...]:
        _check_lengths(logits, lengths, FailedPreconditionError)
        steps, batch, classes = logits.shape
        if not -classes <= blank_index < classes:
            raise InvalidArgumentError(f"blank_index is {blank_index}, but inputs has {classes} classes")
        best = logits.argmax(-1)
        peaks = logits[np.arange(steps)[:, None], np.arange(batch), best]
        if np.isnan(peaks).any():  # NumPy chooses any NaN, and TensorFlow only one that comes first.
            best = np.where(np.isnan(logits[..., 0]), 0, np.fmax(logits, _NEVER).argmax(-1))
            peaks = np.take_along_axis(logits, best[..., None], -1)[..., 0]
        live = np.arange(steps)[:, None] < lengths
        emitted = live & (best != blank_index % classes)
        if merge_repeated:
            emitted[1:] &= best[1:] != best[:-1]
        cost = np.add.reduce(-peaks, 0, where=live)
        return *_sparse(emitted.sum(0), best.T[emitted.T]), cost[:, None]


def _log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == _NEVER else a + math.log1p(math.exp(b - a))


class _Prefix:
    """A label sequence, and the log probabilities of the paths so far that spell it."""

    __slots__ = ("children", "ends_blank", "ends_label", "label", "parent", "total")

    def __init__(self, parent: "_Prefix | None", label: int) -> None:
        self.parent, self.label = parent, label
        self.children: dict[int, _Prefix] = {}
        self.ends_blank = self.ends_label = self.total = _NEVER  # A total of _NEVER: not in the beam.

    def labels(self) -> list[int]:
        labels, prefix = [], self
        while prefix.parent:
            labels.append(prefix.label)
            prefix = prefix.parent
        return labels[::-1]


def _drop(prefix: _Prefix, beam: Container[_Prefix]) -> None:
    """Take a prefix out of the running. Most never had a step in the beam, and are forgotten at once."""
    prefix.total = _NEVER
    if prefix.parent and not prefix.children and prefix not in beam:
        del prefix.parent.children[prefix.label]


def _advance(beam: list[_Prefix], scores: list[float], ranking: list[int], width: int) -> list[_Prefix]:
    """One step of the search. The beam, and the ranking of the labels by score, are best first."""
    before = {prefix: (prefix.total, prefix.ends_blank) for prefix in beam}
    extended: dict[_Prefix, list[int]] = {}
    for prefix in beam:
        if parent := prefix.parent:
            if parent in before:
                extended.setdefault(parent, []).append(prefix.label)
                # A label can follow itself only across a blank.
                prefix.ends_label = _log_add(prefix.ends_label, before[parent][prefix.label == parent.label])
            prefix.ends_label += scores[prefix.label]
        prefix.ends_blank = prefix.total + scores[-1]
        prefix.total = _log_add(prefix.ends_blank, prefix.ends_label)

    arrival = count(0, -1)  # Of two that tie, the later leaves first.
    heap = [(prefix.total, next(arrival), prefix) for prefix in beam]
    heapq.heapify(heap)
    floor = heap[0][0] if len(heap) == width else _NEVER
    costs = [-scores[label] for label in ranking]
    for prefix in beam:
        total, ends_blank = before[prefix]
        if not total > floor:
            continue
        promising = ranking[: bisect_left(costs, total - floor)]
        for label in sorted({*promising, *extended.get(prefix, ())}):
            child = prefix.children.get(label)
            if child and child.total != _NEVER:
                continue
            score = scores[label] + (ends_blank if label == prefix.label else total)
            if score > floor:
                child = prefix.children[label] = child or _Prefix(prefix, label)
                child.ends_blank, child.ends_label, child.total = _NEVER, score, score
                if len(heap) < width:
                    heapq.heappush(heap, (score, next(arrival), child))
                else:
                    _drop(heapq.heapreplace(heap, (score, next(arrival), child))[2], before)
                floor = heap[0][0] if len(heap) == width else _NEVER
            elif child in before:  # As in TensorFlow, one that was just pushed out grows no further.
                before[child] = _NEVER, _NEVER
    return [prefix for _, _, prefix in sorted(heap, reverse=True)]


def _search(scores: Array, width: int, wanted: int) -> list[_Prefix]:
    beam = [_Prefix(None, -1)]
    beam[0].total = beam[0].ends_blank = 0.0
    for step, ranking in zip(scores, np.argsort(-scores[:, :-1]), strict=True):
        beam = _advance(beam, step.tolist(), ranking.tolist(), width)
    if len(beam) < wanted:
        raise InvalidArgumentError(f"top_paths is {wanted}, but a beam of width {width} found {len(beam)}")
    return beam[:wanted]


@op(
    _decoder_signature("top_paths*"),
    beam_width=Attr("int", minimum=1),
    top_paths=Attr("int", minimum=1),
    merge_repeated=True,
    T=_TYPE,
)
class CTCBeamSearchDecoder:
    """Prefix beam search. `merge_repeated` also merges repeats that a blank kept apart."""

    grad = no_gradient

    @staticmethod
    def shape(logits: Static, lengths: Static, *, top_paths: int) -> tuple[Any, ...]:
        batch = _logits_shape(logits.shape, lengths.shape, FailedPreconditionError)[1]
        return *([shape] * top_paths for shape in _SPARSE_SHAPES), (batch, top_paths)

    @staticmethod
    def kernel(beam_width: int, top_paths: int, merge_repeated: bool) -> Kernel:
        def spell(prefixes: Sequence[_Prefix]) -> tuple[Array, Array, Array]:
            paths = [prefix.labels() for prefix in prefixes]
            if merge_repeated:
                paths = [[label for label, _ in groupby(path)] for path in paths]
            return _sparse(np.array([*map(len, paths)]), np.fromiter(chain(*paths), np.int64))

        def decode(logits: Array, lengths: Array) -> tuple[Any, ...]:
            _check_lengths(logits, lengths, FailedPreconditionError)
            scores = LogSoftmax.compute_wide(logits.astype(np.float64))
            found = [
                _search(scores[: max(length, 0), example], beam_width, top_paths)
                for example, length in enumerate(lengths.tolist())
            ]
            decoded = [spell([beam[rank] for beam in found]) for rank in range(top_paths)]
            totals = np.array([[prefix.total for prefix in beam] for beam in found], logits.dtype)
            return *map(list, zip(*decoded, strict=True)), totals

        return decode
