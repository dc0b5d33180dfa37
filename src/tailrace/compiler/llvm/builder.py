"""A small typed builder of LLVM IR text, with structured loops and mutable variables.

No name or text from a model ever reaches it: functions are numbered and values are anonymous.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from typing import NamedTuple, TypeAlias, Union

from tailrace.core.dtypes import DType
from tailrace.core.sizes import Size


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells it."""
        element = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return element if self.lanes == 1 else f"v{self.lanes}{element}"

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def of(self, element: str) -> "Type":
        return Type(element, self.lanes)


VOID, BIT, BYTE, I32, I64, PTR = map(Type, ("void", "i1", "i8", "i32", "i64", "ptr"))


def type_of(dtype: DType, lanes: int = 1) -> Type:
    """In registers. A bool in memory is a byte, and a half is its bits."""
    if dtype.is_floating and dtype.size > 2:
        return Type("float" if dtype.size == 4 else "double", lanes)
    return Type("i1" if dtype.is_bool else f"i{8 * dtype.size}", lanes)


Int: TypeAlias = Union["Value", int]


def _arithmetic(op: str, identity: int | None = None) -> Callable[["Value", "Value | float"], "Value"]:
    def method(self: "Value", other: "Value | float") -> "Value":
        if self.type.is_float:
            return self.code.binary(f"f{op}", self, other)
        return self if other == identity else self.code.binary(op, self, other)

    return method


def _comparison(of_integers: str, of_floats: str) -> Callable[["Value", "Value | float"], "Value"]:
    return lambda self, other: self.code.compare(
        f"fcmp {of_floats}" if self.type.is_float else f"icmp {of_integers}", self, other
    )


class Value:
    """Its operators emit instructions. `//` and `%` are for integers, and take them as not negative."""

    __slots__ = ("code", "ref", "type")

    def __init__(self, code: "Code", type: Type, ref: str) -> None:
        self.code, self.type, self.ref = code, type, ref

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    __add__ = __radd__ = _arithmetic("add", 0)
    __mul__ = __rmul__ = _arithmetic("mul", 1)
    __sub__, __floordiv__, __mod__ = _arithmetic("sub", 0), _arithmetic("udiv", 1), _arithmetic("urem")
    __and__, __or__, __truediv__ = _arithmetic("and"), _arithmetic("or"), _arithmetic("div")
    # As in Python, NaN differs from everything and fails every other comparison.
    __lt__, __le__, __gt__, __ge__ = (_comparison(f"s{p}", f"o{p}") for p in ("lt", "le", "gt", "ge"))
    equals, differs = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __abs__(self) -> "Value":
        return self.code.intrinsic("fabs", self)

    def ceil_div(self, divisor: int) -> "Value":
        return (self + (divisor - 1)) // divisor

    def at_most(self, limit: Int) -> "Value":
        return self.code.intrinsic("smin", self, self.code.like(self, limit))

    def at_least(self, limit: Int) -> "Value":
        return self.code.intrinsic("smax", self, self.code.like(self, limit))


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, initial: Value) -> None:
        self._code, self._type = initial.code, initial.type
        self._slot = self._code.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        return self._code.load(self._type, self._slot)

    def set(self, value: Value) -> None:
        self._code.store(value, self._slot)


class Module:
    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def define(self, code: "Code", name: str | None = None) -> str:
        """Add a function, unless an unnamed one with the same text is there already."""
        text = code.text()
        name = name or self._names.setdefault(text, f"kernel{len(self._names)}")
        self.functions[name] = f"define {code.returns} @{name}{text}"
        return name

    def text(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.functions)
        attributes = (
            'attributes #0 = { nounwind noinline "prefer-vector-width"="512" "min-legal-vector-width"="512" }'
        )
        return "\n".join([*self.functions.values(), *declared, attributes])


class Code:
    """The body of one function."""

    def __init__(self, module: Module, returns: Type, params: Sequence[Type]) -> None:
        self.module, self.returns = module, returns
        self.params = [Value(self, type, f"%p{k}") for k, type in enumerate(params)]
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self.size_of: Callable[[Size], Value] | None = None  # Emits a length that the call gives.

    def text(self) -> str:
        body = "\n".join([*self._entry, *self._lines])
        return f"({', '.join(map(str, self.params))}) #0 {{\n{body}\n}}"

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, type: Type, instruction: str) -> Value:
        value = Value(self, type, self._fresh("%v"))
        self._lines.append(f"  {value.ref} = {instruction}")
        return value

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def interleave(self, parts: Iterable[Callable[[], object]]) -> None:
        """Emit independent code, an instruction of each part in turn unless they branch.

        A processor looks too few instructions ahead to overlap long chains that come one after another.
        """
        lines, streams = self._lines, list[list[str]]()
        for part in parts:
            streams.append([])
            self._lines = streams[-1]
            part()
        self._lines = lines
        branches = any(line.endswith(":") for line in chain(*streams))
        lines += filter(None, chain(*(streams if branches else zip_longest(*streams))))

    def constant(self, type: Type, number: "float | Size") -> Value:
        if isinstance(number, Size):
            assert self.size_of is not None
            return self.splat(self.convert("trunc", self.size_of(number), type.element), type.lanes)
        if type.is_float:
            if type.element == "float":
                (number,) = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex().upper()
        else:
            text = str(int(number))
        return Value(self, type, text if type.lanes == 1 else f"splat ({type.element} {text})")

    def sequence(self, type: Type, numbers: Sequence[int]) -> Value:
        return Value(self, type, f"<{', '.join(f'{type.element} {number}' for number in numbers)}>")

    def integer(self, number: Int) -> Value:
        return number if isinstance(number, Value) else self.constant(I64, number)

    def like(self, model: Value, other: "Value | float") -> Value:
        return other if isinstance(other, Value) else self.constant(model.type, other)

    def binary(self, op: str, a: Value, b: "Value | float") -> Value:
        return self.emit(a.type, f"{op} {a}, {self.like(a, b).ref}")

    def compare(self, op: str, a: Value, b: "Value | float") -> Value:
        return self.emit(a.type.of("i1"), f"{op} {a}, {self.like(a, b).ref}")

    def select(self, condition: Value, a: Value, b: "Value | float") -> Value:
        return self.emit(a.type, f"select {condition}, {a}, {self.like(a, b)}")

    def convert(self, op: str, value: Value, element: str) -> Value:
        type = value.type.of(element)
        return value if type == value.type else self.emit(type, f"{op} {value} to {type}")

    def reinterpret(self, value: Value, type: Type) -> Value:
        """The same bits, perhaps in other lanes."""
        return value if type == value.type else self.emit(type, f"bitcast {value} to {type}")

    def splat(self, value: Value, lanes: int) -> Value:
        if value.type.lanes == lanes:
            return value
        type = Type(value.type.element, lanes)
        if not value.ref.startswith("%"):
            return Value(self, type, f"splat ({value})")
        first = self.emit(type, f"insertelement {type} poison, {value}, i32 0")
        return self.emit(type, f"shufflevector {first}, {type} poison, <{lanes} x i32> zeroinitializer")

    def lanes_of(self, vector: Value, lanes: range) -> Value:
        type = Type(vector.type.element, len(lanes))
        if len(lanes) == 1:
            return self.emit(type, f"extractelement {vector}, i32 {lanes[0]}")
        return self.emit(
            type, f"shufflevector {vector}, {vector.type} poison, {self.sequence(type.of('i32'), lanes)}"
        )

    def shuffled(self, vector: Value, order: Sequence[int], following: Value | None = None) -> Value:
        """A number past its last lane gives one of the following vector's, or else zero."""
        type = Type(vector.type.element, len(order))
        rest, numbers = following or self.constant(vector.type, 0), self.sequence(type.of("i32"), order)
        return self.emit(type, f"shufflevector {vector}, {rest}, {numbers}")

    def sum_of_lanes(self, vector: Value) -> Value:
        while (n := vector.type.lanes) > 1:
            vector = self.binary(
                "fadd", *(self.lanes_of(vector, half) for half in (range(n // 2), range(n // 2, n)))
            )
        return vector

    def sums_of_lanes(
        self, vectors: Sequence[Value], add: Callable[[Value, Value], Value] = Value.__add__
    ) -> Value:
        """Lane k is the sum of vector k's lanes. There may be fewer vectors than lanes."""
        type = vectors[0].type
        for step in (1 << k for k in range(type.lanes.bit_length() - 1)):
            # Two vectors are folded into one, and one bit of a lane's number says which it takes from.
            kept = [k + type.lanes * bool(k & step) for k in range(type.lanes)]
            vectors = [
                add(self.shuffled(a, kept, b), self.shuffled(a, [k ^ step for k in kept], b))
                for a, b in zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
            ]
        (sums,) = vectors
        return sums

    def first_lanes(self, count: Int, lanes: int) -> Value:
        """A mask of the lanes below the count."""
        limit = self.splat(self.convert("trunc", self.integer(count), "i32"), lanes)
        return self.sequence(Type("i32", lanes), range(lanes)) < limit

    def any_lane(self, mask: Value) -> Value:
        return self.call(BIT, f"llvm.vector.reduce.or.{mask.type.suffix}", mask)

    def shifted_in(self, before: Value, vector: Value) -> Value:
        """Each lane's predecessor, the first one's being the last of `before`."""
        type = vector.type
        order = self.sequence(type.of("i32"), range(type.lanes - 1, 2 * type.lanes - 1))
        return self.emit(type, f"shufflevector {before}, {vector}, {order}")

    def transposed(self, rows: Sequence[Value]) -> list[Value]:
        """The columns of a square of vectors. Each round interleaves the two halves of the rows."""
        type, half = rows[0].type, len(rows) // 2
        orders = [
            self.sequence(type.of("i32"), [start + k // 2 + k % 2 * type.lanes for k in range(type.lanes)])
            for start in (0, half)
        ]
        for _ in range(half.bit_length()):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [self.emit(type, f"shufflevector {a}, {b}, {order}") for a, b in pairs for order in orders]
        return list(rows)

    def call(self, returns: Type, function: "str | Value", *args: Int) -> Value:
        values = [self.integer(arg) for arg in args]
        if isinstance(function, str):
            types = ", ".join(str(value.type) for value in values)
            self.module.declarations[function] = f"declare {returns} @{function}({types})"
        callee = f"@{function}" if isinstance(function, str) else function.ref
        instruction = f"call {returns} {callee}({', '.join(map(str, values))})"
        if returns != VOID:
            return self.emit(returns, instruction)
        self.do(instruction)
        return Value(self, VOID, "")

    def call_shared(self, name: str, body: Callable[["Code"], None], *args: Int) -> None:
        """Call a function that a module has once. The first call has `body` emit it, for such arguments."""
        values = [self.integer(arg) for arg in args]
        if name not in self.module.functions:
            body(shared := Code(self.module, VOID, [value.type for value in values]))
            shared.finish()
            self.module.define(shared, name)
        self.call(VOID, name, *values)

    def intrinsic(self, name: str, *args: Value) -> Value:
        """One whose result has the type of its first argument."""
        return self.call(args[0].type, f"llvm.{name}.{args[0].type.suffix}", *args)

    def fma(self, a: Value, b: Value, addend: Value) -> Value:
        """a * b + addend, rounded once if the processor can do that."""
        return self.intrinsic("fmuladd", a, b, addend)

    def stack(self, type: Type, count: int = 1) -> Value:
        with self.at_entry():
            return self.emit(PTR, f"alloca {type}, i32 {count}" + (", align 64" if count > 1 else ""))

    def offset(self, pointer: Value, type: Type, count: Int) -> Value:
        """The address `count` elements on; a vector of counts gives a vector of addresses."""
        if count == 0:
            return pointer
        steps = self.integer(count)
        return self.emit(steps.type.of("ptr"), f"getelementptr {type.element}, {pointer}, {steps}")

    def load(self, type: Type, address: Value, mask: Value | None = None) -> Value:
        """From one address or from one per lane. Lanes that the mask leaves out are zero."""
        if mask is None and address.type == PTR:
            return self.emit(type, f"load {type}, {address}, align 1")
        name = (
            f"llvm.masked.{'load' if address.type == PTR else 'gather'}.{type.suffix}.{address.type.suffix}"
        )
        return self.call(type, name, address, *self._masking(type, mask), self.constant(type, 0))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        if mask is None and address.type == PTR:
            self.do(f"store {value}, {address}, align 1")
            return
        kind = "store" if address.type == PTR else "scatter"
        name = f"llvm.masked.{kind}.{value.type.suffix}.{address.type.suffix}"
        self.call(VOID, name, value, address, *self._masking(value.type, mask))

    def load_at(self, type: Type, array: Value, index: Int, mask: Value | None = None) -> Value:
        """From the element with this index on."""
        return self.load(type, self.offset(array, type, index), mask)

    def store_at(self, value: Value, array: Value, index: Int, mask: Value | None = None) -> None:
        self.store(value, self.offset(array, value.type, index), mask)

    def load_spaced(self, type: Type, address: Value, step: int, mask: Value | None) -> Value:
        """Lanes a few elements apart, by one wide load, which is much quicker than a gather."""
        start, order, wanted = self._spacing(type, address, step, mask)
        return self.shuffled(self.load(wanted.type.of(type.element), start, wanted), order)

    def store_spaced(self, value: Value, address: Value, step: int, mask: Value | None) -> None:
        start, order, wanted = self._spacing(value.type, address, step, mask)
        self.store(self.shuffled(value, _inverse(order, wanted.type.lanes)), start, wanted)

    def _spacing(
        self, type: Type, first: Value, step: int, mask: Value | None
    ) -> tuple[Value, list[int], Value]:
        """Where the lanes' span starts, each one's place in it, and a mask of those places."""
        lowest = min(step, 0) * (type.lanes - 1)
        order = [lane * step - lowest for lane in range(type.lanes)]
        every = mask or self.constant(type.of("i1"), 1)
        return (
            self.offset(first, type, lowest),
            order,
            self.shuffled(every, _inverse(order, abs(step) * type.lanes)),
        )

    def _masking(self, type: Type, mask: Value | None) -> tuple[Value, Value]:
        return self.constant(I32, 1), mask or self.constant(type.of("i1"), 1)

    def keep_alive(self, *vectors: Value) -> None:
        """Up to here, so that the instruction before cannot take their registers for its result."""
        self.do(
            f'call void asm sideeffect "", "{",".join("v" * len(vectors))}"({", ".join(map(str, vectors))})'
        )

    def prefetch(self, address: Value, level: int = 2) -> None:
        """Into the cache of that level. Any address is safe."""
        self.call(VOID, "llvm.prefetch.p0", address, *(self.constant(I32, n) for n in (0, 4 - level, 1)))

    def label(self) -> str:
        return self._fresh("b")

    def place(self, label: str) -> None:
        """Start a block, which the code so far falls into."""
        self.do(f"br label %{label}")
        self._lines.append(f"{label}:")

    def jump_if(self, condition: Value, label: str) -> None:
        following = self.label()
        self.do(f"br {condition}, label %{label}, label %{following}")
        self._lines.append(f"{following}:")

    def jump(self, label: str) -> None:
        self.jump_if(self.constant(BIT, 1), label)

    def finish(self, value: Value | None = None) -> None:
        self.do(f"ret {value or 'void'}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.do(f"br {condition}, label %{inside}, label %{after}")
        self._lines.append(f"{inside}:")
        yield
        self.place(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Yields the label to jump to in order to leave."""
        top, after = self.label(), self.label()
        self.place(top)
        yield after
        self.do(f"br label %{top}")
        self._lines.append(f"{after}:")

    @contextmanager
    def loop(self, start: Int, stop: Int) -> Iterator[Value]:
        """Count from start up to stop, which must be greater: the test is at the bottom."""
        if isinstance(start, int) and stop == start + 1:
            yield self.integer(start)
            return
        counter, top = Variable(self.integer(start)), self.label()
        self.place(top)
        current = counter.get()
        yield current
        counter.set(following := current + 1)
        self.jump_if(following < stop, top)


def _inverse(order: Sequence[int], length: int) -> list[int]:
    return [order.index(place) if place in order else len(order) for place in range(length)]
