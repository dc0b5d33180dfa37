"""What is known about how a tensor of a merged call relates to the same tensor in the separate calls.

Lengths are Sizes in three sorts of unknowns. A *uniform* one is the same in every call. A *count* is, in the
merged call, the sum of those in the separate calls: the batch's length, or a sparse tensor's number of
entries. Of an *erratic* one, such as the longest row, nothing is known.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, TypeAlias

from tailrace.core import dtypes
from tailrace.core.caches import cached_property
from tailrace.core.shapes import Dims
from tailrace.core.sizes import Size, Space, is_multiple, is_symbolic, measured_in, surely_below
from tailrace.core.static import Static
from tailrace.graph.nodes import Node

INDEX_TYPES = (dtypes.int32, dtypes.int64)
_SAMPLE = 3  # Nothing is decided by it, but products of a larger one would seem to overflow.


class UnprovedError(Exception):
    """Its message completes a sentence that starts with a node."""


def require(condition: object, otherwise: str = "may mix rows") -> None:
    if not condition:
        raise UnprovedError(otherwise)


class Kind(Enum):
    """Each value is how a message names such a tensor."""

    UNIFORM = "a value that is the same for every batch"
    ROWS = "the batch"  # The separate tensors, joined along `axis`.
    SIZES = "the batch's size"  # Integers, all in `static.partial`, of which some are not uniform.
    # Like ROWS along axis 0, but each call's are shifted by the lengths `into[0]` of the calls before it.
    # They are within `into`. If that has several lengths, each has a column, and only the first is shifted.
    POSITIONS = "positions in the batch"
    ENDS = "where the rows end"  # among `into[0]` entries
    SPLITS = "where the rows start"  # A zero, and then ENDS.
    ALL = "a condition on the whole batch"  # A scalar that is true if it is in every separate call.
    MAX = "the batch's maximum"  # of integers
    MIN = "the batch's minimum"
    LIST = "a list that depends on the batch"
    OPAQUE = "a result that may mix rows"


@dataclass(frozen=True, slots=True)
class Fact:
    static: Static
    kind: Kind = Kind.UNIFORM
    axis: int = 0  # Its length is a uniform multiple of a count, and all other lengths are uniform.
    into: tuple[Any, ...] = ()  # ROWS have it if they are the lengths of rows that hold this many entries.
    is_full: bool = False  # Whether POSITIONS name every row.
    # Of a list: the shape that it demands of elements, if that is known, and its elements, if it has any.
    declared: tuple[Any, ...] | None = None
    element: "Fact | None" = None

    @property
    def shape(self) -> tuple[Any, ...]:
        if self.static.shape is None:
            raise UnprovedError("has a tensor of unknown rank")
        return self.static.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def length(self) -> Any:
        return self.shape[self.axis]

    @property
    def is_uniform(self) -> bool:
        return self.kind is Kind.UNIFORM

    def constants(self) -> list[Any]:
        if self.static.value is None:
            raise UnprovedError("has axes or bounds that are not constant")
        return self.static.value.ravel().tolist()

    def axes(self, rank: int) -> list[int]:
        return [axis % rank for axis in self.constants()]


def numbers_only(lengths: Sequence[Any]) -> Dims:
    return tuple(None if type(n) is Size else n for n in lengths)


def plain(x: Static) -> Static:
    """Shape functions get no Sizes, since they would take two that may be equal for different."""
    if not is_symbolic(*x.shape or (), *x.partial or (), x.length):
        return x
    shape, partial = x.shape and numbers_only(x.shape), x.partial and numbers_only(x.partial)
    return Static(x.dtype, shape, x.value, partial, x.content, None, x.blank)


class Unknowns:
    def __init__(self) -> None:
        self._space = Space(predicts_outcomes=False)
        self._counts: dict[Hashable, Any] = {}
        self._varying: set[Hashable] = set()
        self.batch = self.count(least=1)
        self.blocks: dict[Any, Any] = {}  # What SpaceToBatchND made each of its counts from.
        self.filled: dict[Any, Any] = {}  # What SparseFillEmptyRows makes of each count of entries.
        self.turn: Any = None  # Inside a loop over the batch, the position of the row whose turn it is.

    def uniform(self, is_signed: bool = False) -> Any:
        return self._space.measured(_SAMPLE, is_signed)

    def erratic(self, is_signed: bool = False) -> Any:
        size = self.uniform(is_signed)
        self._varying |= measured_in(size)
        return size

    def count(self, least: int = 0) -> Any:
        size = self.erratic()
        (unknown,) = measured_in(size)
        unknown.least, self._counts[unknown] = least, size
        return size

    def varies(self, *lengths: Any) -> bool:
        return not self._varying.isdisjoint(measured_in(*lengths))

    def count_in(self, length: Any) -> Any:
        """The count of which it is a uniform multiple, if there is one."""
        for count in filter(None, map(self._counts.get, measured_in(length))):
            if is_multiple(length, count) and not self.varies(length // count) and surely_below(-1, length):
                return count
        return None

    def named(self, x: Static) -> Static:
        """With a new uniform unknown for each length that it leaves open."""
        if x.shape is None or None not in x.shape:
            return x
        return replace(x, shape=tuple(self.uniform() if n is None else n for n in x.shape))

    def entries(self, x: Fact) -> tuple[Any, ...]:
        """Of a short integer tensor, with a new unknown for each that is open."""
        entries = plain(x.static).entries() if x.static.partial is None else x.static.partial
        if entries is None or x.kind not in (Kind.UNIFORM, Kind.SIZES):
            raise UnprovedError("takes a shape from the data")
        return tuple(self.uniform(is_signed=True) if n is None else n for n in entries)

    def of_sizes(self, x: Static) -> Fact:
        return Fact(self.named(x), Kind.SIZES if self.varies(*x.partial or ()) else Kind.UNIFORM)


# A name for each axis of a tensor, as in an einsum: the op does the same, separately, at each position along
# a named axis. None stands for an axis that it looks across or changes.
Labels: TypeAlias = Sequence[Hashable]


class Step:
    """A node with the facts about its inputs, as a rule sees it."""

    def __init__(self, node: Node, inputs: Sequence[Fact], unknowns: Unknowns) -> None:
        self.node, self.attrs, self.inputs, self.unknowns = node, node.attrs, inputs, unknowns

    @cached_property
    def inferred(self) -> list[Static]:
        return self.node.op.infer(self.attrs, [plain(x.static) for x in self.inputs])

    def expect(self, kind: Kind, *facts: Fact) -> None:
        for x in facts:
            require(x.kind is kind, "may mix rows" if x.is_uniform else f"depends on {x.kind.value}")

    def rows(self, shape: Sequence[Any], slot: int = 0, kind: Kind = Kind.ROWS, **more: Any) -> Fact:
        """An output that is joined along the one axis whose length is not uniform."""
        varying = [k for k, n in enumerate(shape) if self.unknowns.varies(n)]
        require(len(varying) == 1, "gives a shape that depends on the other rows")
        require(self.unknowns.count_in(shape[varying[0]]), "gives a shape that depends on the other rows")
        sure = tuple(n if n is not None and surely_below(-1, n) else None for n in shape)
        return Fact(self.unknowns.named(Static(self.node.dtypes[slot], sure)), kind, varying[0], **more)

    def mapped(self, inputs: Sequence[Labels | None], *outputs: Labels) -> list[Fact]:
        """The outputs, if the rows lie along one named axis, and output shapes do not depend on their values.

        Inputs with no labels must be uniform, but the caller has checked any that are listed as None.
        """
        self.expect(Kind.UNIFORM, *self.inputs[len(inputs) :])
        lengths: dict[Hashable, set[Any]] = {}
        joined = set()
        for x, labels in zip(self.inputs, inputs, strict=False):
            if labels is not None and not x.is_uniform:
                self.expect(Kind.ROWS if labels else Kind.UNIFORM, x)
                joined.add(labels[x.axis])
            for label, length in zip(labels, x.shape, strict=True) if labels else ():
                lengths.setdefault(label, set()).add(length)
        require(len(joined) == 1, "pairs each row with the others")
        (along,) = joined
        require(along is not None and all(list(y).count(along) == 1 for y in outputs), "works across rows")
        require(len(lengths[along]) == 1, "matches the batch's length with another")
        agreed = {label: n.pop() for label, n in lengths.items() if label is not None and len(n) == 1}
        results = []
        for slot, labels in enumerate(outputs):
            pairs = zip(labels, Fact(self.inferred[slot]).shape, strict=True)
            shape = [agreed.get(label, n) if n is None or label == along else n for label, n in pairs]
            results.append(self.rows(shape, slot))
        return results


# A rule takes a Step and its inputs, and gives facts about the first outputs, or None if it does not apply.
Rule: TypeAlias = Callable[..., Sequence[Fact] | None]


class Rules(dict[str, Rule]):
    def __call__(self, op_names: str) -> Callable[[Rule], Rule]:
        def add(rule: Rule) -> Rule:
            self.update(dict.fromkeys(op_names.split(), rule))
            return rule

        return add
