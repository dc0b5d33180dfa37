"""Ops that draw a few classes to stand for all in a loss, and say how often each is expected to be drawn."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.process.locks import new_lock
from tailrace.core.registry import declare, op
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.formats import files
from tailrace.ops.random.class_distributions import Counted, Distribution, LogUniform, Uniform, Weighted
from tailrace.ops.random.philox import Bits
from tailrace.ops.random.streams import SEEDS, bits_source, restart_count, stream_key
from tailrace.ops.text.string_arrays import attr_bytes

_SIGNATURE = (
    "true_classes: int64 -> "
    "sampled_candidates: int64, true_expected_count: float32, sampled_expected_count: float32"
)
_POSITIVE = Attr("int", minimum=1)
_COUNTS = {"num_true": _POSITIVE, "num_sampled": _POSITIVE, "unique": bool}
_RANGED = {**_COUNTS, "range_max": _POSITIVE}
_RESERVE = 512  # Blocks for each candidate.
_MOST_BLOCKS = 1 << 23
_MOST_LEARNED = 1 << 30


class _History:
    """How often each class has been true, plus one. `set_seed` starts it afresh, as it does streams."""

    def __init__(self, range_max: int) -> None:
        if range_max > _MOST_LEARNED:
            raise InvalidArgumentError(f"range_max is {range_max}, but the limit is {_MOST_LEARNED}").also(
                ValueError
            )
        self._counts, self._restarts, self._lock = np.ones(range_max, np.int32), restart_count(), new_lock()

    def before(self, classes: Array) -> Counted:
        """The distribution so far. Later ones count these classes, until the total would overflow."""
        with self._lock:
            counts = self._counts if self._restarts == restart_count() else np.ones_like(self._counts)
            updated = counts.copy()
            np.add.at(updated, classes.ravel()[: 2**31 - 1 - counts.sum()], 1)
            self._counts, self._restarts = updated, restart_count()
        return Counted(counts)


def _history(attrs: Attrs, context: KernelContext) -> _History:
    """It belongs to the node, or to the eager calls with the same attributes."""
    key = stream_key(
        attrs["seed"], attrs["seed2"], _History, attrs.get("_node"), *(attrs[name] for name in _RANGED)
    )
    return context.resource(key, lambda: _History(attrs["range_max"]))


def _listed_weights(context: KernelContext, vocab_file: str) -> list[float]:
    """The last field of each line."""
    path = files.as_path(context.files.for_reading(attr_bytes(vocab_file)))
    lines = files.read_bytes(path, verbatim=True).splitlines()
    try:
        return [float(line.rpartition(b",")[2]) for line in lines if line]
    except ValueError as error:
        raise InvalidArgumentError(f"each line of {vocab_file!r} must end with a weight: {error}") from None


def _fixed(attrs: Attrs, context: KernelContext) -> Weighted:
    if bool(attrs["vocab_file"]) == bool(attrs["unigrams"]):
        raise InvalidArgumentError("exactly one of vocab_file and unigrams must be given")
    given = np.array(attrs["unigrams"] or _listed_weights(context, attrs["vocab_file"]), np.float32)
    shard, shards = attrs["shard"], attrs["num_shards"]
    # As in TensorFlow, the given classes are numbered on from this shard's reserved ones.
    reserved = len(range(shard, attrs["num_reserved_ids"], shards))
    own = given[(np.arange(len(given)) + reserved) % shards == shard] ** np.float32(attrs["distortion"])
    if (count := reserved + len(own)) != attrs["range_max"]:
        raise InvalidArgumentError(f"range_max is {attrs['range_max']}, but there are {count} weights")
    needed = attrs["num_sampled"] if attrs["unique"] else 1
    if not (np.isfinite(own.sum()) and (own >= 0).all()) or np.count_nonzero(own) < needed:
        raise InvalidArgumentError(f"weights must be finite and not negative, and {needed} of them positive")
    return Weighted(np.pad(own, (reserved, 0)))


def _candidates(distribution: Distribution, bits: Bits, count: int, unique: bool) -> tuple[Array, int]:
    """So many classes, and the number of draws that it took to find them."""
    words, start, stop = np.empty(0, np.uint32), 0, count + 8
    while True:
        words = np.concatenate([words, bits.blocks(np.arange(start, stop, dtype=np.uint64)).ravel()])
        drawn = distribution.draw(words.copy())
        kept = np.sort(np.unique(drawn, return_index=True)[1]) if unique else np.arange(len(drawn))
        if len(kept) >= count:
            return drawn[kept[:count]], int(kept[count - 1]) + 1
        if (start := stop) >= _MOST_BLOCKS:
            raise InvalidArgumentError(
                f"{len(drawn)} draws gave only {len(kept)} of {count} different classes",
                fix="sample fewer, or use unique=False",
            )
        stop *= 2


def _true_shape(true_classes: Array | Static, num_true: int) -> Dims:
    rows, columns = shapes.with_rank(true_classes.shape, 2, "true_classes")
    return rows, shapes.merge_dim(columns, num_true, "the number of columns of true_classes and num_true")


def _shapes(true_classes: Static, *, num_true: int, num_sampled: int) -> tuple[Shape, ...]:
    return (num_sampled,), _true_shape(true_classes, num_true), (num_sampled,)


def _check_classes(true_classes: Array, num_true: int, range_max: int) -> None:
    _true_shape(true_classes, num_true)
    if (outside := true_classes[(true_classes < 0) | (true_classes >= range_max)]).size:
        raise InvalidArgumentError(f"a true class is {outside[0]}, but the classes are 0 to {range_max - 1}")


def _declare(
    name: str, prepare: Callable[[Attrs, KernelContext], Distribution | _History], **more: Any
) -> None:
    def kernel(attrs: Attrs, context: KernelContext, node: Hashable) -> Kernel:
        count, classes = attrs["num_sampled"], attrs["range_max"]
        if attrs["unique"] and count > classes:
            raise InvalidArgumentError(f"there are not {count} different classes: range_max is {classes}")
        own = {key: attrs[key] for key in (*_RANGED, *more)}
        source = bits_source(context, attrs["seed"], attrs["seed2"], name, node, **own)
        prepared = prepare(attrs, context)

        def sample(true_classes: Array) -> tuple[Array, ...]:
            _check_classes(true_classes, attrs["num_true"], classes)
            distribution = prepared.before(true_classes) if isinstance(prepared, _History) else prepared
            sampled, draws = _candidates(distribution, source(count * _RESERVE), count, attrs["unique"])
            chances = (distribution.probabilities(x) for x in (true_classes, sampled))
            return sampled, *(
                p * count if draws == count else -np.expm1(draws * np.log1p(-p)) for p in chances
            )

        return sample

    declare(name, _SIGNATURE, {**_RANGED, **more, **SEEDS}, kernel=kernel, shape=_shapes, effect=Effect.READS)


_declare("UniformCandidateSampler", lambda attrs, _: Uniform(attrs["range_max"]))
_declare("LogUniformCandidateSampler", lambda attrs, _: LogUniform(attrs["range_max"]))
_declare("LearnedUnigramCandidateSampler", _history)
_declare(
    "FixedUnigramCandidateSampler",
    _fixed,
    vocab_file="",
    distortion=1.0,
    num_reserved_ids=0,
    num_shards=Attr("int", 1, minimum=1),
    shard=Attr("int", 0, minimum=0),
    unigrams=Attr("list(float)", ()),
)


@op(_SIGNATURE, **_COUNTS, **SEEDS)
class AllCandidateSampler:
    shape = _shapes
    effect = Effect.READS

    @staticmethod
    def compute(true_classes: Array, *, num_true: int, num_sampled: int) -> tuple[Array, ...]:
        _check_classes(true_classes, num_true, num_sampled)
        return (
            np.arange(num_sampled),
            np.ones(true_classes.shape, np.float32),
            np.ones(num_sampled, np.float32),
        )


@op(
    "true_classes: int64, sampled_candidates: int64 -> indices: int32, ids: int64, weights: float32",
    num_true=int,
    **SEEDS,
)
class ComputeAccidentalHits:
    """For each true class that was sampled: its row, its last place among the candidates, and a penalty."""

    @staticmethod
    def shape(true_classes: Array | Static, sampled: Array | Static, *, num_true: int) -> tuple[Shape, ...]:
        _true_shape(true_classes, num_true)
        shapes.with_rank(sampled.shape, 1, "sampled_candidates")
        return (None,), (None,), (None,)

    @staticmethod
    def compute(true_classes: Array, sampled: Array, *, num_true: int) -> tuple[Array, ...]:
        ComputeAccidentalHits.shape(true_classes, sampled, num_true=num_true)
        is_hit, order = np.isin(true_classes, sampled), sampled.argsort(kind="stable")
        places = order[sampled[order].searchsorted(true_classes[is_hit], "right") - 1]
        return is_hit.nonzero()[0].astype(np.int32), places, np.full(len(places), np.finfo(np.float32).min)
