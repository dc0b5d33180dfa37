"""The native code that a region has, and the inline cache through which most calls reach it."""

from collections.abc import Hashable, Iterator, MutableMapping, Sequence
from typing import Any, Protocol

from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import Array
from tailrace.core.process import memory_budget
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.shape_patterns import CallShapes

_MOST_EXACT_PROGRAMS = 64
_MOST_GENERAL_PROGRAMS = 8
_MOST_GUARDS_CACHED = 1024
_CALLS_BETWEEN_TIMINGS = 64


class _Runnable(Protocol):
    def run(
        self, arguments: Sequence[Array], times: None, lengths: tuple[int, ...], /
    ) -> list[Array] | None: ...


class InterimCall:
    """What answers a guard that lacks exact code. It declines after some calls, so that one is timed."""

    __slots__ = ("_code", "_lengths", "_most", "calls")

    def __init__(
        self, code: _Runnable, lengths: tuple[int, ...] = (), most: int = _CALLS_BETWEEN_TIMINGS
    ) -> None:
        self._code, self._lengths, self._most, self.calls = code, lengths, most, 0

    def run(self, arguments: Sequence[Array]) -> list[Array] | None:
        if self.calls >= self._most:
            return None
        self.calls += 1
        return self._code.run(arguments, None, self._lengths)


class _Charge:
    """An exact program's place in the memory budget."""

    def __init__(self, key: Hashable, tables: Sequence[MutableMapping[Hashable, Any]]) -> None:
        self._key, self._tables = key, tables

    def release(self) -> None:
        for table in self._tables:
            table.pop(self._key, None)


class CodeTable:
    """Any thread may read it, while one at a time adds to it."""

    def __init__(self, earned: MutableMapping[Hashable, float]) -> None:
        """A guard whose code is evicted loses its entry in `earned`, and so must earn that code again."""
        self.inline_cache = BoundedCache[Hashable, CompiledRegion | InterimCall](_MOST_GUARDS_CACHED)
        self._exact: dict[Hashable, CompiledRegion] = {}
        self._general: list[tuple[Hashable, CompiledRegion]] = []  # with their forms, the oldest first
        self._charges: dict[Hashable, _Charge] = {}
        self._earned = earned

    @property
    def is_empty(self) -> bool:
        return not (self._exact or self._general)

    def candidates(self, key: Hashable, call: CallShapes) -> Iterator[tuple[CompiledRegion, tuple[int, ...]]]:
        """The code that may serve a call, each with the lengths to give it, which are none for exact code."""
        if exact := self._exact.get(key):
            yield exact, ()
        for form, code in self._general:
            if form == call.form:
                yield code, call.numbers

    def serves(self, key: Hashable, call: CallShapes) -> bool:
        return any(code.loaded.serves(lengths) for code, lengths in self.candidates(key, call))

    def has_general(self, form: Hashable) -> bool:
        return any(form == own for own, _ in self._general)

    def remember(self, key: Hashable, code: CompiledRegion, lengths: tuple[int, ...]) -> None:
        self.inline_cache.put(key, InterimCall(code, lengths) if lengths else code)

    def add_general(self, form: Hashable, code: CompiledRegion) -> None:
        self._general = [*self._general, (form, code)][-_MOST_GENERAL_PROGRAMS:]
        self.inline_cache.clear()

    def add_exact(self, key: Hashable, code: CompiledRegion, nbytes: int) -> None:
        """A region's first program is outside the budget, like its weights. The newest always stays."""
        charge = _Charge(key, [self._exact, self.inline_cache, self._earned])
        fits = self.is_empty or memory_budget.charge(charge, nbytes)
        held = [old for old in self._charges if old in self._exact]
        while len(held) >= (_MOST_EXACT_PROGRAMS if fits else 1):
            self._charges[held.pop(0)].release()
        self._charges = {old: self._charges[old] for old in held} | {key: charge}
        self._exact[key] = code
        self.inline_cache.pop(key, None)

    def discard(self, key: Hashable, code: CompiledRegion) -> None:
        self._general = [entry for entry in self._general if entry[1] is not code]
        if self._exact.get(key) is code:
            self._exact.pop(key, None)
        self.inline_cache.clear()
