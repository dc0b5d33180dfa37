"""Shape inference where lengths depend on data.

A length that a node needs, and that is not known, is measured when the program runs and is a Size from
then on. Shape functions compare Sizes by their form, so they may refuse lengths that a valid call has equal.
Then whatever makes the node valid is assumed, and guarded.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tailrace.compiler.lowering.measures import ASSUME_SHAPE, MEASURE
from tailrace.compiler.lowering.rules import RULES, is_settled, length_inputs, rule_for
from tailrace.compiler.passes.deduced_lengths import is_fed, with_deduced_lengths
from tailrace.core import dtypes
from tailrace.core.errors import OpError
from tailrace.core.expr import NATIVE_TYPES
from tailrace.core.sizes import (
    USUAL_LENGTH,
    Doubt,
    Size,
    Space,
    Trial,
    Unknown,
    assume,
    assume_equal,
    measured_in,
)
from tailrace.core.static import Static
from tailrace.graph.inference import infer_outputs
from tailrace.graph.nodes import Node, Output, placeholder_like
from tailrace.graph.passes.driver import Pass, RuleSet

# Their operands are measured instead of their results, which keeps related lengths related.
_ARITHMETIC = ("Add", "AddV2", "Sub", "Mul", "Neg", "Cast", "Pack", "ConcatV2", "Reshape", "Transpose", "Pad")
_RESHAPED = NATIVE_TYPES | {dtypes.string}
_DEEPEST_ARITHMETIC = 8
_SHORT = 2  # a sample
_MOST_ASSUMPTIONS, _DOUBTS_TRIED = 64, 4


def lengths_in(static: Static) -> list[Any]:
    held = lengths_in(static.content) if static.content else []
    return [*(static.shape or ()), *(static.partial or ()), static.length, *held]


def _is_measurable(x: Output) -> bool:
    return x.dtype.is_integer and x.static.entries() is not None


class MeasuringPass(Pass):
    """A subclass's `add` asks `infer` for each node's statics, and then calls `note_measurer`."""

    def __init__(self, rules: RuleSet, space: Space) -> None:
        super().__init__(rules)
        self.space = space
        self.measurers: dict[Unknown, Node] = {}  # in order
        self._first_serial = len(space.unknowns)  # Earlier ones are measured outside the function.
        self._settled: dict[tuple[Output, bool], Output] = {}  # by whether it may be negative

    def settle_lengths(self, node: Node) -> None:
        """Have the inputs that decide its shapes measured, unless they are known."""
        wanted = [x for x in length_inputs(node) if not x.static.is_settled]
        if wanted and all(map(_is_measurable, wanted)):
            guess = USUAL_LENGTH if self._accepts(node, wanted, USUAL_LENGTH) else _SHORT
            node.inputs = [self._settle_input(node, x, guess) if x in wanted else x for x in node.inputs]

    def _settle_input(self, node: Node, x: Output, guess: int) -> Output:
        if (x, False) not in self._settled and is_fed(x) and (deduced := with_deduced_lengths(node, x)):
            (values,) = self._adopt([deduced], placeholder_like("", x.static).node)
            return self._measure(values, x, guess, is_signed=False)
        return self._settle(x, guess, RULES[node.op_name].is_signed, 0)

    def _accepts(self, node: Node, wanted: Sequence[Output], guess: int) -> bool:
        def guessed(x: Static) -> Static:
            entries = tuple(guess if n is None else n for n in x.entries() or ())
            return Static.of_entries(x.dtype, x.shape, entries)  # type: ignore[arg-type]

        with suppress(OpError), self.space.withdrawing_guards(bool):
            node.op.infer(node.attrs, [guessed(x.static) if x in wanted else x.static for x in node.inputs])
            return True
        return False

    def _settle(self, x: Output, guess: int, is_signed: bool, depth: int) -> Output:
        if x.static.is_settled:
            return x
        if known := self._settled.get((x, False)) or self._settled.get((x, is_signed)):
            return known
        source, found = x.node, x
        if (
            source.op_name in _ARITHMETIC
            and depth < _DEEPEST_ARITHMETIC
            and all(map(_is_measurable, source.inputs))
        ):
            operands = [self._settle(y, guess, is_signed, depth + 1) for y in source.inputs]
            (found,) = self.rewritten(source.copy(operands))
        if not found.static.is_settled:
            found = self._measure(x, x, guess, is_signed)
        self._settled[x, is_signed] = found
        return found

    def _measure(self, values: Output, x: Output, guess: int, is_signed: bool) -> Output:
        """x, with each entry that is not known measured from the values."""
        entries = [
            self.space.measured(guess, is_signed) if n is None else n for n in x.static.entries() or ()
        ]
        return self._add_own(MEASURE, values, Static.of_entries(x.dtype, x.static.shape, tuple(entries)))  # type: ignore[arg-type]

    def _add_own(self, op_name: str, x: Output, static: Static) -> Output:
        node = Node("", op_name, [x], {"T": x.dtype})
        node.statics = [static]
        return self.add(node)[0]

    def infer(self, node: Node) -> Sequence[Static]:
        """No error is deferred, since native code trusts the shape functions."""
        if node.op_name in (MEASURE, ASSUME_SHAPE):
            return node.statics
        if not self.space.unknowns:
            statics = infer_outputs(node.op, node.attrs, [x.static for x in node.inputs])
        else:
            statics = self._infer_assuming(node)
        if (rule := rule_for(node)) and rule.measures and not all(map(is_settled, statics)):
            node.statics = statics
            found = rule.measures(node, self.space.measured)
            return [
                x if isinstance(x, Static) else replace(old, shape=x)
                for old, x in zip(statics, found, strict=True)
            ]
        return statics

    def _attempt(self, node: Node, trial: Trial) -> list[Static]:
        with self.space.trying(trial):
            return infer_outputs(node.op, node.attrs, [x.static for x in node.inputs])

    def _infer_assuming(self, node: Node) -> list[Static]:
        assumed: list[Doubt] = []
        errors = []
        for _ in range(_MOST_ASSUMPTIONS):
            try:
                return self._attempt(node, trial := Trial(assumed))
            except OpError as error:
                errors.append(error)
            if (doubt := self._remedy(node, assumed, trial.doubts[::-1])) is None:
                break
            assumed.append(doubt)
            if isinstance(doubt, Size):
                assume(doubt)
            else:
                assume_equal(*doubt)
                self._replace_length(node, *sorted(doubt, key=_simplicity))
        raise errors[0]

    def _remedy(self, node: Node, assumed: list[Doubt], doubts: Sequence[Doubt]) -> Doubt | None:
        """The latest doubt that is enough to make the node valid, or else the latest plausible one."""
        for doubt in doubts[:_DOUBTS_TRIED]:
            with suppress(OpError, ZeroDivisionError), self.space.withdrawing_guards(bool):
                if isinstance(doubt, Size):
                    assume(doubt)
                self._attempt(node, Trial([*assumed, doubt]))
                return doubt
        return next((x for x in doubts if isinstance(x, Size) or x[1] not in (-1, 0, 1)), None)

    def _replace_length(self, node: Node, new: Any, old: Any) -> None:
        """Rules compare lengths by their form too."""

        def reshaped(x: Output) -> Output:
            if x.dtype not in _RESHAPED or old not in (shape := x.static.shape or ()):
                return x
            return self._add_own(
                ASSUME_SHAPE, x, Static(x.dtype, tuple(new if n == old else n for n in shape))
            )

        node.inputs = list(map(reshaped, node.inputs))

    def note_measurer(self, node: Node) -> None:
        """It measures whichever of its results' lengths are new."""
        for unknown in measured_in(*(n for static in node.statics for n in lengths_in(static))):
            if unknown.serial >= self._first_serial:
                self.measurers.setdefault(unknown, node)


def _simplicity(length: Any) -> tuple[int, int]:
    if not isinstance(length, Size):
        return -2, 0
    youngest = max((unknown.serial for unknown in measured_in(length)), default=-1)
    return youngest, max(unknown.serial for monomial in length.terms for unknown in monomial)
