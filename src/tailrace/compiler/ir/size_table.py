"""The arithmetic on a program's lengths, as data: straight-line instructions over a file of 64-bit words.

Every length, offset and count that depends on the call is one of the words. A back end runs the
instructions before the steps that read them. They refuse the call if a guard fails or a result overflows.

The instructions are in sections. The first runs before the call, and each other one when a step has measured
a length or entered a block. An instruction is in the first section at which its operands are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from tailrace.core.sizes import Monomial, Size, Space, Unknown, measured_in

_MOST_SLACK = 1 << 62


class Opcode(IntEnum):
    """An instruction is an opcode and three words: its result, and the operands a and b."""

    ADD = 0
    MULTIPLY = 1
    FLOOR = 2  # a // max(b, 1)
    MAX = 3
    MIN = 4
    AT_LEAST = 5  # a, which refuses unless a >= b
    END = 6


@dataclass(frozen=True)
class Word:
    """In a finished program, this stands where a Size was."""

    number: int


@dataclass
class SizeTable:
    given: int = 0  # The first so many words are the lengths that a call gives.
    words: list[int] = field(default_factory=list)  # as they are at first, with the constants among them
    instructions: list[int] = field(default_factory=list)  # four numbers for each
    sections: list[int] = field(default_factory=list)  # where among those numbers each starts


class SizeTableBuilder:
    """Nothing is computed twice, or unless it is asked for."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._table = SizeTable(space.count, [0] * space.count)
        self._known: dict[Any, int] = {}  # the word of each constant, Size, instruction and run
        self._sections: list[list[int]] = [[]]
        self._section_of: dict[int, int] = {}  # for each word that is not known in the first

    def open_section(self, measured: Size | None) -> int:
        """For a step that measures this length, or that enters a block with guards of its own."""
        self._sections.append([])
        section = len(self._sections) - 1
        for unknown in measured_in(measured):
            self._known[unknown] = word = self._fresh()
            self._section_of[word] = section
            if unknown.least is not None:
                self._emit(Opcode.AT_LEAST, word, self.word(unknown.least))
        return section

    def check(self, guards: Sequence[Size], section: int = 0) -> None:
        """In this section, unless what they need is measured later."""
        for guard in guards:
            # A guard against overflow would itself overflow, so it is made stricter.
            excess = max(guard.terms.get((), 0) - _MOST_SLACK, 0)
            self._emit(Opcode.AT_LEAST, self.word(guard - excess), self.word(0), section)

    def word(self, size: Any) -> int:
        if size not in self._known:
            self._known[size] = self._polynomial(size) if type(size) is Size else self._fresh(size)
        return self._known[size]

    def reference(self, size: Any) -> Any:
        return Word(self.word(size)) if type(size) is Size else size

    def run(self, sizes: Sequence[Any]) -> int:
        """The first of consecutive words that hold the sizes."""
        if (key := ("run", *sizes)) not in self._known:
            sources = [*map(self.word, sizes)]
            self._known[key] = len(self._table.words)
            for source in sources:
                self._sections[self._section_of.get(source, 0)] += Opcode.MAX, self._fresh(), source, source
        return self._known[key]

    def finish(self) -> SizeTable:
        """After this, a new guard would go unchecked."""
        for position, length in self._space.lengths.items():
            self._emit(Opcode.AT_LEAST, self.word(length), position)
            self._emit(Opcode.AT_LEAST, position, self.word(length))
        for unknown in self._space.unknowns.values():
            if unknown.operation == "given":
                self._emit(Opcode.AT_LEAST, self._unknown(unknown), self.word(unknown.least))
        self.check(list(self._space.guards))
        for section in self._sections:
            self._table.sections.append(len(self._table.instructions))
            self._table.instructions += *section, Opcode.END, 0, 0, 0
        return self._table

    def _fresh(self, value: int = 0) -> int:
        self._table.words.append(int(value))
        return len(self._table.words) - 1

    def _emit(self, opcode: Opcode, a: int, b: int, earliest: int = 0) -> int:
        section = max(earliest, self._section_of.get(a, 0), self._section_of.get(b, 0))
        if (key := (opcode, a, b, section)) not in self._known:
            self._known[key] = word = self._fresh()
            self._section_of[word] = section
            self._sections[section] += opcode, word, a, b
        return self._known[key]

    def _polynomial(self, size: Size) -> int:
        first, *others = (self._term(monomial, k) for monomial, k in size.terms.items())
        for term in others:
            first = self._emit(Opcode.ADD, first, term)
        return first

    def _term(self, monomial: Monomial, k: int) -> int:
        first, *others = [*map(self._unknown, monomial), *([self.word(k)] if k != 1 or not monomial else [])]
        for factor in others:
            first = self._emit(Opcode.MULTIPLY, first, factor)
        return first

    def _unknown(self, unknown: Unknown) -> int:
        if unknown.operation == "given":
            return unknown.operands[0]
        if unknown not in self._known:
            self._known[unknown] = self._emit(
                Opcode[unknown.operation.upper()], *map(self.word, unknown.operands)
            )
        return self._known[unknown]
