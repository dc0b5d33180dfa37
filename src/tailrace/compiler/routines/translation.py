"""From the syntax tree of a routine, and of the functions that it calls, to LLVM functions."""

import ast
import builtins
import linecache
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from tailrace.compiler.llvm.builder import BIT, Type, Value, Variable
from tailrace.compiler.routines import arithmetic, arrays
from tailrace.compiler.routines.failures import Failure
from tailrace.compiler.routines.intrinsics import INTRINSICS
from tailrace.compiler.routines.kinds import (
    BOOL,
    INT,
    UNSIGNED,
    ArrayOf,
    Kind,
    OutsideSubset,
    TupleOf,
    kind_of,
    word_count,
)
from tailrace.compiler.routines.values import (
    RoutineCode,
    RoutineModule,
    Typed,
    TypedCode,
    common_kind,
    joined,
    scalar,
    types_of,
    write_words,
)
from tailrace.core import routines

_PURE_BUILTINS = ("abs", "float", "int", "len", "max", "min", "ord")


class Translated(NamedTuple):
    symbol: str
    params: tuple[Kind, ...]
    result: Kind

    def call(self, code: TypedCode, record: Value, arguments: Sequence[Typed], failed: str) -> Typed:
        # As one value of an array type, unlike several words, LLVM moves it to registers after inlining.
        result = code.stack(Type(f"[{word_count(self.result)} x i64]"))
        code.jump_unless(code.call(BIT, self.symbol, record, result, *joined(arguments).words), failed)
        return code.read_words(self.result, result)


@lru_cache(8)
def _definitions_in(source: str) -> dict[int, ast.FunctionDef]:
    """By their first lines."""
    return {
        min([node.lineno, *(x.lineno for x in node.decorator_list)]): node
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
    }


class Translator:
    """Adds functions to one module, each once."""

    def __init__(self, records_failures: bool = True) -> None:
        self.module = RoutineModule(records_failures)
        self._translated: dict[Any, Translated | None] = {}

    def translate(self, function: Any, number: np.dtype[Any] | None = None) -> Translated:
        """`number` is what `Numbers` hold."""
        if (key := (function, str(number))) not in self._translated:
            self._translated[key] = None
            self._translated[key] = _Function(self, function, number).translate(self._definition(function))
        if (translated := self._translated[key]) is None:
            raise OutsideSubset(f"the recursion of {function.__name__}")
        return translated

    def _definition(self, function: FunctionType) -> ast.FunctionDef:
        source = "".join(linecache.getlines(function.__code__.co_filename, function.__globals__))
        found = _definitions_in(source).get(function.__code__.co_firstlineno)
        if found is None or found.name != function.__name__:
            raise OutsideSubset(f"{function.__qualname__}, whose source is not at the top level of a module")
        return found


class _Local:
    """It starts as zeros, so that even one that is read too early leads to no stray access."""

    def __init__(self, code: RoutineCode, kind: Kind) -> None:
        self._code, self.kind = code, kind
        with code.at_entry():
            self._words = [Variable(code.zero(type)) for type in types_of(kind)]

    def get(self) -> Typed:
        return Typed(self.kind, [word.get() for word in self._words])

    def set(self, x: Typed) -> None:
        for word, value in zip(self._words, self._code.coerce(x, self.kind).words, strict=True):
            word.set(value)


class _Function:
    def __init__(self, translator: Translator, function: FunctionType, number: np.dtype[Any] | None) -> None:
        self._translator, self._function, self._number = translator, function, number
        self._names = function.__code__.co_varnames + function.__code__.co_cellvars
        self._params = self._names[: function.__code__.co_argcount]
        kinds = [self._kind(function.__annotations__[name]) for name in self._params]
        self._result = self._kind(function.__annotations__["return"])
        self.code = RoutineCode(translator.module, kinds)
        self._locals: dict[str, _Local] = {}
        self._loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def _kind(self, annotation: Any) -> Kind:
        return kind_of(annotation, self._number)

    def translate(self, definition: ast.FunctionDef) -> Translated:
        for name, argument in zip(self._params, self.code.arguments, strict=True):
            self._local(name, argument.kind).set(argument)
        self._block(definition.body)
        self.code.close()
        symbol = self.code.module.define_internal(self.code, vars(self._function).get("is_inlined"))
        return Translated(symbol, tuple(x.kind for x in self.code.arguments), self._result)

    def _local(self, name: str, kind: Kind) -> _Local:
        if name not in self._locals:
            self._locals[name] = _Local(self.code, kind)
        return self._locals[name]

    # Statements

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except OutsideSubset as error:
                error.add_note(f"in {self._function.__code__.co_filename}, line {statement.lineno}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        code = self.code
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                x = self._value(value)
                for target in targets:
                    self._assign(target, x)
            case ast.AnnAssign(ast.Name(name), annotation, value):
                local = self._local(name, self._kind(self._evaluate(annotation)))
                if value:
                    local.set(self._value(value))
            case ast.AugAssign(ast.Name() as target, op, value):
                self._assign(target, self._value(ast.BinOp(target, op, value)))
            case ast.AugAssign(ast.Subscript(base, index), op, value):
                array, at = self._value(base), self._value(index)
                x = arithmetic.binary(code, type(op), arrays.get_item(code, array, at), self._value(value))
                arrays.set_item(code, array, at, x)
            case ast.If(test, body, orelse):
                otherwise, after = code.label(), code.label()
                code.jump_if(code.negation(self._test(test)), otherwise)
                self._block(body)
                code.goto(after)
                code.place(otherwise)
                self._block(orelse)
                code.place(after)
            case ast.While(test, body, orelse):
                with self._loop(lambda: self._test(test), orelse):
                    self._block(body)
            case ast.For():
                self._for(node)
            case ast.Continue() | ast.Break():
                code.goto(self._loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                result = self._value(value) if value else code.literal(None)
                write_words(code, code.coerce(result, self._result).words, code.result)
                code.goto(code.succeeded)
            case ast.Raise(ast.expr() as error, None):
                names = dict.fromkeys(x.id for x in ast.walk(error) if isinstance(x, ast.Name))
                used = {name: self._locals[name].get() for name in names if name in self._locals}
                kinds = tuple((name, x.kind) for name, x in used.items())
                failure = Failure(ast.unparse(error), self._function.__module__, kinds)
                code.fail(failure, joined([*used.values()]).words)
            case _:
                raise OutsideSubset(ast.unparse(node))

    def _assign(self, target: ast.expr, x: Typed) -> None:
        match target:
            case ast.Name("_"):
                pass
            case ast.Name(name):
                self._local(name, x.kind).set(x)
            case ast.Tuple(targets) if len(targets) == len(x.fields):
                for inner, field in zip(targets, x.fields, strict=True):
                    self._assign(inner, field)
            case ast.Subscript(_, ast.Slice()):
                arrays.assign(self.code, self._value(target), x)
            case ast.Subscript(base, index):
                arrays.set_item(self.code, self._value(base), self._value(index), x)
            case _:
                raise OutsideSubset(f"assigning to {ast.unparse(target)}")

    @contextmanager
    def _loop(self, goes_on: Callable[[], Value], orelse: Sequence[ast.stmt]) -> Iterator[None]:
        code = self.code
        top, exhausted, after = code.label(), code.label(), code.label()
        code.place(top)
        code.jump_if(code.negation(goes_on()), exhausted)
        self._loops.append((top, after))
        yield
        self._loops.pop()
        code.goto(top)
        code.place(exhausted)
        self._block(orelse)
        code.place(after)

    def _for(self, node: ast.For) -> None:
        count, item_at = self._items(node.iter)
        turn = Variable(self.code.integer(0))
        with self._loop(lambda: self.code.below(turn.get(), count), node.orelse):
            turn.set((current := turn.get()) + 1)
            self._assign(node.target, item_at(current))
            self._block(node.body)

    def _items(self, node: ast.expr) -> tuple[Value, Callable[[Value], Typed]]:
        """How many there are, and how to get one."""
        code = self.code
        match node:
            case ast.Call(ast.Name("range"), bounds, []):
                return self._range(bounds)
            case ast.Call(ast.Name("enumerate"), [inner], []):
                count, item_at = self._items(inner)
                return count, lambda turn: joined([scalar(INT, turn), item_at(turn)])
        sequence = self._sequence(node)
        return sequence.length, lambda turn: arrays.item_at(code, sequence, turn)

    def _range(self, bounds: Sequence[ast.expr]) -> tuple[Value, Callable[[Value], Typed]]:
        code, given = self.code, [self._value(bound) for bound in bounds]
        start, stop = map(code.signed, given[:2] if given[1:] else [code.literal(0), given[0]])
        if not (step := given[2].literal if given[2:] else 1):
            raise OutsideSubset("a range whose step is not a constant")
        low, high = (start, stop) if step > 0 else (stop, start)
        count = code.select(low < high, (high - low - 1) // abs(step) + 1, 0)
        return count, lambda turn: scalar(INT, start + turn * step)

    # Expressions

    def _is_constant(self, node: ast.expr) -> bool:
        return not any(
            (isinstance(x, ast.Name) and x.id in self._names)
            or (isinstance(x, ast.Call) and getattr(x.func, "id", None) not in _PURE_BUILTINS)
            for x in ast.walk(node)
        )

    def _evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self._function.__globals__.get(node.id, getattr(builtins, node.id, NotImplemented))
        return eval(ast.unparse(node), self._function.__globals__)

    def _sequence(self, node: ast.expr) -> Typed:
        """A constant tuple of numbers becomes a table."""
        if self._is_constant(node) and type(values := self._evaluate(node)) is tuple:
            is_unsigned = all(isinstance(x, int) for x in values) and max(values, default=0) >= 2**63
            table = np.array(values, np.uint64 if is_unsigned else None)
            if table.ndim == 1 and table.dtype.kind in "biuf":
                return self.code.table(table)
        return self._value(node)

    def _value(self, node: ast.expr) -> Typed:
        code = self.code
        if isinstance(node, ast.Name) and node.id in self._locals:
            return self._locals[node.id].get()
        if self._is_constant(node):
            return code.literal(self._evaluate(node))
        match node:
            case ast.Tuple(fields):
                return joined([self._value(field) for field in fields])
            case ast.Attribute(base, name):
                record = self._value(base)
                if isinstance(record.kind, TupleOf) and name in getattr(record.kind.named, "_fields", ()):
                    return record.fields[record.kind.named._fields.index(name)]
            case ast.Subscript(base, ast.Slice(lower, upper, None)):
                sequence = self._sequence(base)
                start, stop = (self._value(bound) if bound else None for bound in (lower, upper))
                return arrays.get_slice(code, sequence, start, stop)
            case ast.Subscript(base, index):
                sequence, at = self._sequence(base), self._value(index)
                if isinstance(sequence.kind, TupleOf) and at.literal is not None:
                    return sequence.fields[at.literal]
                return arrays.get_item(code, sequence, at)
            case ast.BinOp(left, ast.BitAnd(), right) if self._is_mask(right):
                return arithmetic.binary(code, ast.BitAnd, self._modular(left), self._value(right))
            case ast.BinOp(left, op, right):
                return arithmetic.binary(code, type(op), self._value(left), self._value(right))
            case ast.UnaryOp(ast.USub(), operand):
                return arithmetic.negative(code, self._value(operand))
            case ast.UnaryOp(ast.Invert(), operand):
                return scalar(INT, code.binary("xor", code.signed(self._value(operand)), -1))
            case ast.UnaryOp(ast.Not(), operand):
                return scalar(BOOL, code.negation(self._test(operand)))
            case ast.Compare(left, ops, others):
                return scalar(BOOL, self._comparisons(self._value(left), ops, others))
            case ast.BoolOp(op, [first, *rest]):
                x, later = self._value(first), ast.BoolOp(op, rest) if rest[1:] else rest[0]
                decides = code.truth(x) if isinstance(op, ast.Or) else code.negation(code.truth(x))
                return self._choice(decides, lambda: x, lambda: self._value(later))
            case ast.IfExp(test, body, orelse):
                return self._choice(self._test(test), lambda: self._value(body), lambda: self._value(orelse))
            case ast.NamedExpr(target, value):
                self._assign(target, x := self._value(value))
                return x
            case ast.Call(callee, arguments, []) if self._is_constant(callee):
                return self._call(self._evaluate(callee), arguments)
        raise OutsideSubset(ast.unparse(node))

    def _is_mask(self, node: ast.expr) -> bool:
        """Whether it is surely not negative, so that only the low 64 bits of the other operand matter."""
        if isinstance(node, ast.Name) and node.id in self._locals:
            return self._locals[node.id].kind is UNSIGNED
        return self._is_constant(node) and arithmetic.is_natural(self._value(node))

    def _modular(self, node: ast.expr) -> Typed:
        """An integer with the same low 64 bits."""
        code = self.code
        match node:
            case _ if self._is_constant(node):
                return code.literal(routines.u64(self._evaluate(node)))
            case ast.BinOp(left, ast.LShift(), count):
                bits = arithmetic.shift_left(code, code.bits(self._modular(left)), self._value(count))
            case ast.BinOp(left, op, right) if type(op) in arithmetic.MODULAR:
                a, b = (code.bits(self._modular(operand)) for operand in (left, right))
                bits = code.binary(arithmetic.MODULAR[type(op)], a, b)
            case ast.UnaryOp(ast.USub() | ast.Invert() as op, operand):
                bits = code.integer(-isinstance(op, ast.Invert)) - code.bits(self._modular(operand))
            case _:
                return self._value(node)
        return scalar(UNSIGNED, bits)

    def _test(self, node: ast.expr) -> Value:
        if not isinstance(node, ast.BoolOp):
            return self.code.truth(self._value(node))
        tests = [ast.UnaryOp(ast.Not(), ast.UnaryOp(ast.Not(), operand)) for operand in node.values]
        return self._value(ast.BoolOp(node.op, [*tests])).value

    def _choice(self, condition: Value, chosen: Callable[[], Typed], other: Callable[[], Typed]) -> Typed:
        """Each is converted in a block of its own, after both kinds are known."""
        code = self.code
        otherwise, converting, after = code.label(), code.label(), code.label()
        code.jump_if(code.negation(condition), otherwise)
        first = chosen()
        code.goto(converting)
        code.place(otherwise)
        second = other()
        result = _Local(code, common_kind(first.kind, second.kind))
        result.set(second)
        code.do(f"br label %{after}")
        code.start(converting)
        result.set(first)
        code.place(after)
        return result.get()

    def _comparisons(self, a: Typed, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Value:
        code, op = self.code, type(ops[0])
        if op in (ast.In, ast.NotIn) and len(ops) == 1:
            is_in = self._is_in(a, others[0])
            return is_in if op is ast.In else code.negation(is_in)
        holds = self._compare(op, a, b := self._value(others[0]))
        if len(ops) == 1:
            return holds
        return self._choice(
            holds,
            lambda: scalar(BOOL, self._comparisons(b, ops[1:], others[1:])),
            lambda: code.literal(False),
        ).value

    def _compare(self, op: arithmetic.Operator, a: Typed, b: Typed) -> Value:
        if isinstance(a.kind, ArrayOf) and op in (ast.Eq, ast.NotEq):
            are_equal = arrays.are_equal(self.code, a, b)
            return are_equal if op is ast.Eq else self.code.negation(are_equal)
        return arithmetic.comparison(self.code, op, a, b)

    def _is_in(self, x: Typed, node: ast.expr) -> Value:
        if self._is_constant(node):
            members = [self.code.literal(member) for member in sorted(self._evaluate(node))]
        else:
            members = self._value(node).fields
        is_in = self.code.constant(BIT, 0)
        for member in members:
            is_in |= self._compare(ast.Eq, x, member)
        return is_in

    def _call(self, callee: Any, nodes: Sequence[ast.expr]) -> Typed:
        code = self.code
        evaluate = self._modular if callee in (routines.u64, routines.i64) else self._value
        arguments = [evaluate(node) for node in nodes]
        if callee in INTRINSICS:
            return INTRINSICS[callee](code, *arguments)
        if routines.fields_of(callee) is not None:
            return code.coerce(joined(arguments), self._kind(callee))
        function = callee.function if isinstance(callee, routines.Routine) else callee
        if not isinstance(function, FunctionType):
            raise OutsideSubset(f"calling {callee}")
        translated = self._translator.translate(function, self._number)
        missing = len(translated.params) - len(arguments)
        arguments += [code.literal(x) for x in (function.__defaults__ or ())[-missing:]] if missing else []
        converted = code.coerce(joined(arguments), TupleOf(translated.params)).fields
        return translated.call(code, code.record, converted, code.failed)
