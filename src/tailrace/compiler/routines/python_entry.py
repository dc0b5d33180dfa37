"""Routines as built-in functions of CPython, which read their arguments straight from the objects.

An entry returns NotImplemented for arguments that are not exactly as annotated, before it has done anything.
"""

import pickle
from collections.abc import Sequence
from typing import Any

from tailrace.compiler.llvm import jit
from tailrace.compiler.llvm.builder import BIT, BYTE, I32, I64, PTR, VOID, Int, Module, Type, Value, Variable
from tailrace.compiler.routines.kinds import (
    BOOL,
    BYTES,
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
from tailrace.compiler.routines.loader import IMPORTS, CompiledRoutines, entry_symbol
from tailrace.compiler.routines.translation import Translated, Translator
from tailrace.compiler.routines.values import (
    DOUBLE,
    RoutineModule,
    Typed,
    TypedCode,
    joined,
    scalar,
    write_words,
)
from tailrace.core.routines import Routine

_HEAD = object.__basicsize__ // 8  # The last of these words is an object's type.
_DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 7)  # of an array
_IS_CONTIGUOUS, _IS_WRITABLE = 0x1, 0x400
_FIRST_BYTE = bytes.__basicsize__ - 1
# To take the GIL back can cost milliseconds, so a short call keeps it.
_ELEMENTS_WITHOUT_GIL = 1 << 14

_FROM_OBJECT = {
    BOOL: (I32, "PyObject_IsTrue"),
    INT: (I64, "PyLong_AsLongLong"),
    UNSIGNED: (I64, "PyLong_AsUnsignedLongLong"),
    FLOAT: (DOUBLE, "PyFloat_AsDouble"),
}
_TO_OBJECT = {
    BOOL: "PyBool_FromLong",
    INT: "PyLong_FromLongLong",
    UNSIGNED: "PyLong_FromUnsignedLongLong",
    FLOAT: "PyFloat_FromDouble",
}


def compile_routines(routines: Sequence[Routine[..., Any]], target: jit.Processor, is_draft: bool) -> bytes:
    translator = Translator()
    module, functions = translator.module, [translator.translate(x.function, x.number) for x in routines]
    for k, function in enumerate(functions):
        module.define(_Entry(module, function), entry_symbol(k))
    code = jit.compile_routines(module.text(), target, is_draft)
    return pickle.dumps(CompiledRoutines(code, len(functions), tuple(module.failures)))


class _Entry(TypedCode):
    """entry(imports, arguments, count), where `imports` is an array of the addresses of IMPORTS."""

    def __init__(self, module: RoutineModule, function: Translated) -> None:
        super().__init__(module, PTR, (PTR, PTR, I64))
        imports, objects, count = self.params
        self._imports = self._field(PTR, imports, _DATA)
        self._refused, failed, self._done = self.label(), self.label(), self.label()
        self._outcome = Variable(self.zero(PTR))
        self._blocks = Variable(self.zero(PTR))  # The lists' memory. Each block starts with the one before.
        self._elements = Variable(self.integer(0))
        thread, record = Variable(self.zero(PTR)), self.stack(I64, module.record_words)

        def take_gil() -> None:
            with self.when(self._exists(thread.get())):
                self._cpython(VOID, "PyEval_RestoreThread", thread.get())

        self.jump_unless(count.equals(len(function.params)), self._refused)
        arguments = [self._read(kind, self._field(PTR, objects, k)) for k, kind in enumerate(function.params)]
        with self.when(self._elements.get() >= _ELEMENTS_WITHOUT_GIL):
            thread.set(self._cpython(PTR, "PyEval_SaveThread"))
        result = function.call(self, record, arguments, failed)
        take_gil()
        self._return(self._new_reference("None") if result.kind == NOTHING else self._object(result))

        self.place(failed)
        take_gil()
        address = self._object(scalar(INT, self.convert("ptrtoint", record, "i64")))
        with self.when(self._exists(address)):
            self._cpython(PTR, "PyObject_CallOneArg", self._import("raise_recorded"), address)
            self._cpython(VOID, "Py_DecRef", address)
        self.goto(self._done)

        self.place(self._refused)
        self._cpython(VOID, "PyErr_Clear")
        self._return(self._new_reference("NotImplemented"))

        self.place(self._done)
        with self.forever() as freed:
            self.jump_if(self.negation(self._exists(block := self._blocks.get())), freed)
            self._blocks.set(self.load(PTR, block))
            self.call(VOID, "free", block)
        self.finish(self._outcome.get())

    def _return(self, outcome: Value) -> None:
        self._outcome.set(outcome)
        self.goto(self._done)

    def _field(self, type: Type, address: Value, word: int) -> Value:
        return self.load(type, self.offset(address, I64, word))

    def _import(self, name: str) -> Value:
        return self._field(PTR, self._imports, IMPORTS.index(name))

    def _cpython(self, returns: Type, name: str, *arguments: Int) -> Value:
        return self.call(returns, self._import(name), *arguments)

    def _exists(self, pointer: Value) -> Value:
        return pointer.differs(self.zero(PTR))

    def _new_reference(self, name: str) -> Value:
        self._cpython(VOID, "Py_IncRef", found := self._import(name))
        return found

    def _read(self, kind: Kind, given: Value) -> Typed:
        if isinstance(kind, ArrayOf):
            return self._read_array(kind, given)
        if isinstance(kind, ListOf):
            return self._read_list(kind, given)
        if isinstance(kind, TupleOf):
            self.jump_unless(
                self._cpython(I64, "PyTuple_Size", given).equals(len(kind.fields)), self._refused
            )
            fields = [
                self._read(field, self._cpython(PTR, "PyTuple_GetItem", given, k))
                for k, field in enumerate(kind.fields)
            ]
            return Typed(kind, joined(fields).words)
        value = self._cpython(*_FROM_OBJECT[kind], given)
        with self.when(value.equals(-1)):
            self.jump_if(self._exists(self._cpython(PTR, "PyErr_Occurred")), self._refused)
        return scalar(kind, value.differs(0) if kind is BOOL else value)

    def _read_array(self, kind: ArrayOf, given: Value) -> Typed:
        words = self.stack(I64, word_count(kind))
        dtype = self._import(kind.dtype.name)
        may_be_bytes = self.constant(BIT, kind == BYTES)
        if "read_array" not in self.module.functions:
            self.module.define(_array_reader(self.module), "read_array")
        is_read = self.call(BIT, "read_array", self._imports, given, dtype, may_be_bytes, words)
        self.jump_unless(is_read, self._refused)
        array = self.read_words(kind, words)
        self.call(VOID, "llvm.assume", array.length >= 0)
        self._elements.set(self._elements.get() + array.length)
        return array

    def _read_list(self, kind: ListOf, given: Value) -> Typed:
        length, step = self._cpython(I64, "PyList_Size", given), word_count(kind.item)
        self.jump_unless(length >= 0, self._refused)
        block = self.call(PTR, "malloc", (length * step + 1) * 8)
        self.jump_unless(self._exists(block), self._refused)
        self.store(self._blocks.get(), block)
        self._blocks.set(block)
        items = self.offset(block, I64, 1)
        with self.when(length > 0), self.loop(0, length) as k:
            item = self._read(kind.item, self._cpython(PTR, "PyList_GetItem", given, k))
            write_words(self, item.words, self.offset(items, I64, k * step))
        return Typed(kind, [items, length])

    def _object(self, x: Typed) -> Value:
        """Null if there is no memory for it."""
        if isinstance(x.kind, Scalar):
            value = self.convert("zext", x.value, "i64") if x.kind is BOOL else x.value
            return self._cpython(PTR, _TO_OBJECT[x.kind], value)
        if not isinstance(x.kind, TupleOf) or x.kind.named:
            raise OutsideSubset(f"{x.kind} as the result of a routine")
        made = Variable(self._cpython(PTR, "PyTuple_New", len(x.fields)))
        for k, field in enumerate(x.fields):
            with self.when(self._exists(made.get())):
                self._cpython(I32, "PyTuple_SetItem", made.get(), k, item := self._object(field))
                with self.when(self.negation(self._exists(item))):
                    self._cpython(VOID, "Py_DecRef", made.get())
                    made.set(item)
        return made.get()


def _array_reader(module: Module) -> TypedCode:
    """read_array(imports, object, dtype, may_be_bytes, words) says whether it has filled in the words."""
    code = TypedCode(module, BIT, (PTR, PTR, PTR, BIT, PTR))
    imports, given, dtype, may_be_bytes, words = code.params
    is_read, done = Variable(code.constant(BIT, 0)), code.label()

    def field(type: Type, word: int) -> Value:
        return code.load(type, code.offset(given, I64, word))

    def is_exactly(name: str) -> Value:
        return field(PTR, _HEAD - 1).equals(code.load_at(PTR, imports, IMPORTS.index(name)))

    with code.when(may_be_bytes & is_exactly("bytes")):
        write_words(code, [code.offset(given, BYTE, _FIRST_BYTE), field(I64, _HEAD), code.integer(0)], words)
        is_read.set(code.constant(BIT, 1))
    code.jump_if(code.negation(is_exactly("ndarray")), done)
    flags, rank = field(I32, _FLAGS), code.convert("zext", field(I32, _RANK), "i64")
    size, axis = Variable(code.integer(1)), Variable(rank)
    with code.forever() as counted:
        code.jump_if(axis.get().equals(0), counted)
        axis.set(axis.get() - 1)
        size.set(size.get() * code.load_at(I64, field(PTR, _SHAPE), axis.get()))
    writable = code.select((flags & _IS_WRITABLE).differs(0), size.get(), 0)
    write_words(code, [field(PTR, _DATA), size.get(), writable], words)
    is_read.set(field(PTR, _DTYPE).equals(dtype) & (flags & _IS_CONTIGUOUS).differs(0))
    code.place(done)
    code.finish(is_read.get())
    return code
