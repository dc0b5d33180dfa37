"""Typed values in the code of a routine, the conversions between them, and the checks that end a call."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tailrace.compiler.llvm.builder import BIT, I64, PTR, Code, Int, Module, Type, Value
from tailrace.compiler.routines.failures import OVERFLOW, Failure
from tailrace.compiler.routines.kinds import (
    BOOL,
    FLOAT,
    INT,
    NOTHING,
    UNSIGNED,
    ArrayOf,
    Kind,
    ListOf,
    OutsideSubset,
    Scalar,
    TupleOf,
    word_count,
)

DOUBLE = Type("double")

_CALL = re.compile(r"call i1 @(function\d+)")
_SHORT, _MOST_REPEATED = 120, 500  # lines of IR


def types_of(kind: Kind) -> list[Type]:
    if isinstance(kind, TupleOf):
        return [type for field in kind.fields for type in types_of(field)]
    if isinstance(kind, Scalar):
        return [{BOOL: BIT, FLOAT: DOUBLE}.get(kind, I64)]
    return [PTR, I64, I64][: word_count(kind)]


class Typed(NamedTuple):
    kind: Kind
    words: Sequence[Value]

    @property
    def value(self) -> Value:
        """Of a scalar."""
        if not isinstance(self.kind, Scalar):
            raise OutsideSubset(f"{self.kind} as a number")
        return self.words[0]

    @property
    def length(self) -> Value:
        if not isinstance(self.kind, ArrayOf | ListOf):
            raise OutsideSubset(f"{self.kind} as a sequence")
        return self.words[1]

    @property
    def literal(self) -> int | None:
        """The integer, if it is a constant."""
        is_known = self.kind in (INT, UNSIGNED) and not self.value.ref.startswith("%")
        return int(self.value.ref) if is_known else None

    @property
    def fields(self) -> list["Typed"]:
        if not isinstance(self.kind, TupleOf):
            raise OutsideSubset(f"{self.kind} as a tuple")
        return split(self.kind.fields, self.words)


def scalar(kind: Kind, value: Value) -> Typed:
    return Typed(kind, [value])


def joined(fields: Sequence[Typed]) -> Typed:
    return Typed(TupleOf(tuple(x.kind for x in fields)), [word for x in fields for word in x.words])


def split(kinds: Sequence[Kind], words: Sequence[Value]) -> list[Typed]:
    rest = iter(words)
    return [Typed(kind, [next(rest) for _ in range(word_count(kind))]) for kind in kinds]


def common_kind(a: Kind, b: Kind) -> Kind:
    if isinstance(a, TupleOf) and isinstance(b, TupleOf) and len(a.fields) == len(b.fields):
        return TupleOf(tuple(map(common_kind, a.fields, b.fields)), a.named)
    return max(a, b, key=list(Scalar).index) if isinstance(a, Scalar) and isinstance(b, Scalar) else a


def write_words(code: Code, words: Sequence[Value], address: Value) -> None:
    for k, word in enumerate(words):
        wide = code.convert("zext", word, "i64") if word.type == BIT else word
        code.store(wide, code.offset(address, I64, k))


class RoutineModule(Module):
    def __init__(self, records_failures: bool) -> None:
        super().__init__()
        self.records_failures = records_failures
        self.failures: dict[Failure, int] = {}
        self._tables: dict[bytes, str] = {}
        self._is_inlined: dict[str, bool | None] = {}  # where the source says

    @property
    def record_words(self) -> int:
        """Enough for any failure so far."""
        return 1 + max((sum(word_count(kind) for _, kind in x.locals) for x in self.failures), default=0)

    def table(self, data: bytes) -> str:
        return self._tables.setdefault(data, f"@table{len(self._tables)}")

    def define_internal(self, code: Code, is_inlined: bool | None = None) -> str:
        name = f"function{len(self.functions)}"
        self._is_inlined[name] = is_inlined
        self.functions[name] = f"define internal {code.returns} @{name}{code.text()}"
        return name

    def export(self, name: str, symbol: str) -> None:
        """Let other modules call the function, which none in this one does, by the symbol."""
        text = self.functions[name].replace("define internal", "define", 1)
        self.functions[name] = text.replace(f"@{name}", f"@{symbol}", 1)

    def _with_inlining(self) -> Iterator[str]:
        """A function is inlined unless that would make much more code. Callees come before their callers."""
        calls = {name: _CALL.findall(text) for name, text in self.functions.items()}
        uses = Counter(callee for callees in calls.values() for callee in callees)
        inlined: dict[str, int] = {}  # the lines of each, with those that are inlined into it
        for name, text in self.functions.items():
            lines = text.count("\n") + sum(inlined.get(callee, 0) for callee in calls[name])
            is_cheap = lines <= _SHORT or (uses[name] - 1) * lines <= _MOST_REPEATED
            if (stated := self._is_inlined.get(name)) is False:
                text = text.replace("#0", "cold #0", 1)
            elif uses[name] and (stated or is_cheap):
                inlined[name], text = lines, text.replace("#0", "alwaysinline #0", 1)
            yield text

    def text(self) -> str:
        tables = [
            f'{name} = private constant [{len(data)} x i8] c"' + "".join(f"\\{x:02x}" for x in data) + '"'
            for data, name in self._tables.items()
        ]
        declared = (text for name, text in self.declarations.items() if name not in self.functions)
        notes = "attributes #0 = { nounwind }", '!0 = !{!"branch_weights", i32 2000, i32 1}'
        return "\n".join([*tables, *self._with_inlining(), *declared, *notes])


class TypedCode(Code):
    def zero(self, type: Type) -> Value:
        return Value(self, PTR, "null") if type == PTR else self.constant(type, 0)

    def below(self, a: Value, b: Int) -> Value:
        """Taking both as unsigned."""
        return self.compare("icmp ult", a, b)

    def negation(self, condition: Value) -> Value:
        return self.binary("xor", condition, 1)

    def jump_unless(self, likely: Value, label: str) -> None:
        following = self.label()
        self.do(f"br {likely}, label %{following}, label %{label}, !prof !0")
        self.start(following)

    def goto(self, label: str) -> None:
        """What follows is reached only if it has a label."""
        self.do(f"br label %{label}")
        self.start(self.label())

    def start(self, label: str) -> None:
        """Start a block, after one that has ended."""
        self._lines.append(f"{label}:")

    def read_words(self, kind: Kind, address: Value) -> Typed:
        words = []
        for k, type in enumerate(types_of(kind)):
            word = self.load(I64 if type == BIT else type, self.offset(address, I64, k))
            words.append(word.differs(0) if type == BIT else word)
        return Typed(kind, words)


class RoutineCode(TypedCode):
    """A function that takes places for a failure's record and for its result, and says if it succeeded."""

    module: RoutineModule

    def __init__(self, module: RoutineModule, params: Sequence[Kind]) -> None:
        super().__init__(module, BIT, [PTR, PTR, *types_of(TupleOf(tuple(params)))])
        self.record, self.result, *words = self.params
        self.arguments = split(params, words)
        self.succeeded, self.failed = self.label(), self.label()
        self._failing: dict[Failure, str] = {}

    def require(self, condition: Value, failure: Failure) -> None:
        is_recorded = self.module.records_failures
        self.jump_unless(
            condition, self._failing.setdefault(failure, self.label()) if is_recorded else self.failed
        )

    def fail(self, failure: Failure, words: Sequence[Value] = ()) -> None:
        if self.module.records_failures:
            number = self.module.failures.setdefault(failure, len(self.module.failures))
            write_words(self, [self.integer(number), *words], self.record)
        self.goto(self.failed)

    def close(self) -> None:
        self.goto(self.succeeded)
        for failure, label in self._failing.items():
            self.place(label)
            self.fail(failure)
        exit, outcome = self.label(), self.stack(BIT)
        for label, has_succeeded in ((self.failed, 0), (self.succeeded, 1)):
            self.place(label)
            self.store(self.constant(BIT, has_succeeded), outcome)
            self.goto(exit)
        self.place(exit)
        self.finish(self.load(BIT, outcome))

    def literal(self, value: Any) -> Typed:
        if value is None:
            return Typed(NOTHING, [])
        if isinstance(value, tuple):
            fields = joined([self.literal(field) for field in value])
            named = None if type(value) is tuple else type(value)
            return Typed(TupleOf(tuple(x.kind for x in fields.fields), named), fields.words)
        if isinstance(value, bytes | memoryview):
            return self.table(np.asarray(memoryview(value)))
        if isinstance(value, bool):
            return scalar(BOOL, self.constant(BIT, value))
        if isinstance(value, float):
            return scalar(FLOAT, self.constant(DOUBLE, value))
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            return scalar(INT if value < 2**63 else UNSIGNED, self.integer(value))
        raise OutsideSubset(f"the constant {value!r}")

    def table(self, values: np.ndarray[Any, Any]) -> Typed:
        address = Value(self, PTR, self.module.table(values.tobytes()))
        return Typed(ArrayOf(values.dtype), [address, self.integer(values.size), self.integer(0)])

    def truth(self, x: Typed) -> Value:
        if x.kind is BOOL:
            return x.value
        return (x.value if isinstance(x.kind, Scalar) else x.length).differs(0)

    def coerce(self, x: Typed, kind: Kind) -> Typed:
        """The same value as another kind."""
        if x.kind == kind:
            return x
        if isinstance(kind, TupleOf) and len(kind.fields) == len(x.fields):
            return Typed(kind, joined(list(map(self.coerce, x.fields, kind.fields))).words)
        if x.kind is BOOL and kind in (INT, UNSIGNED, FLOAT):
            return scalar(kind, self.convert("uitofp" if kind is FLOAT else "zext", x.value, _element(kind)))
        if x.kind in (INT, UNSIGNED) and kind is FLOAT:
            return scalar(kind, self.convert("sitofp" if x.kind is INT else "uitofp", x.value, "double"))
        if {x.kind, kind} == {INT, UNSIGNED}:
            if x.literal is None or not 0 <= x.literal < 2**63:
                self.require(x.value >= 0, OVERFLOW)
            return scalar(kind, x.value)
        raise OutsideSubset(f"{x.kind} as {kind}")

    def signed(self, x: Typed) -> Value:
        return self.coerce(x, INT).value

    def real(self, x: Typed) -> Value:
        return self.coerce(x, FLOAT).value

    def bits(self, x: Typed) -> Value:
        """An integer modulo 2**64."""
        return x.value if x.kind is UNSIGNED else self.signed(x)


def _element(kind: Kind) -> str:
    return types_of(kind)[0].element
