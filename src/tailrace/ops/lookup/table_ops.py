"""Lookup tables. TF1's forms name a table by a string reference, which is a handle here too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import ANY, INDEX, Attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, OutOfRangeError
from tailrace.core.opdef import Attrs, Effect, Kernel, OpRole, as_array
from tailrace.core.registry import declare
from tailrace.core.resources import KernelContext
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.strings import Strings
from tailrace.formats import files
from tailrace.ops.common.gradients import (
    no_gradient,
)
from tailrace.ops.common.shape_functions import scalar_shape
from tailrace.ops.lookup.tables import DenseTable, StaticTable, Table
from tailrace.ops.text import string_arrays
from tailrace.ops.text.numerals import parse_numbers

_WHOLE_LINE, _LINE_NUMBER = -2, -1
_TABLE: dict[str, Any] = {
    "container": "",
    "shared_name": "",
    "use_node_name_sharing": False,  # The importer names every table after its node either way.
    "key_dtype": INDEX | dtypes.string,
    "value_dtype": INDEX | dtypes.string | dtypes.float32 | dtypes.float64 | dtypes.bool_,
}
_SHAPED = {**_TABLE, "value_shape": Attr("shape", ())}
_DENSE = {**_SHAPED, "initial_num_buckets": 131072, "max_load_factor": 0.8}


def _declare_both(name: str, signature: str, attrs: dict[str, Any], **parts: Any) -> None:
    declare(name, signature.format("table_handle: Ref(string)"), attrs, **parts)
    declare(f"{name}V2", signature.format("table_handle: resource"), attrs, **parts)


def _open(create: Callable[..., Table], attrs: Attrs, context: KernelContext, node: Any) -> Array:
    """A table belongs to its shared name or, lacking one, to its node. An eager op may have neither."""
    owner, types = attrs["shared_name"] or node, (attrs["key_dtype"], attrs["value_dtype"])
    create = partial(create, attrs["shared_name"] or (node.name if node else ""), *types)
    table = context.resource((Table, attrs["container"], owner), create) if owner else create()
    table.check_dtypes(*types)
    return as_array(table)


def _value_shape(shape: Shape, ranks: tuple[int, ...]) -> tuple[int, ...]:
    if not shapes.is_known(shape) or len(shape) not in ranks:
        raise InvalidArgumentError(
            f"value_shape must be known and have a rank in {list(ranks)}, but is {shapes.show(shape)}"
        )
    return shape


def _table_kernel(kind: type[Table]) -> Callable[..., Kernel]:
    def kernel(attrs: Attrs, context: KernelContext, node: Any) -> Kernel:
        shape = _value_shape(attrs["value_shape"], (1,)) if "value_shape" in attrs else ()
        handle = _open(partial(kind, value_shape=shape), attrs, context, node)
        return lambda: handle

    return kernel


def _dense_table_kernel(max_load_factor: float, attrs: Attrs, context: KernelContext, node: Any) -> Kernel:
    if not 0 < max_load_factor < 1:
        raise InvalidArgumentError(f"max_load_factor must be between 0 and 1, but is {max_load_factor}")
    shape = _value_shape(attrs["value_shape"], (0, 1))

    def open_table(empty_key: Array, deleted_key: Array | None = None) -> Array:
        def create(name: str, key_dtype: DType, value_dtype: DType) -> Table:
            table = DenseTable(name, key_dtype, value_dtype, shape)
            table.configure(empty_key, deleted_key, attrs["initial_num_buckets"], max_load_factor)
            return table

        return _open(create, attrs, context, node)

    return open_table


def _handle_of_scalars(*, value_dtype: DType) -> Static:
    return Static(dtypes.resource, (), content=Static(value_dtype, ()))


_OPENS: dict[str, Any] = {
    "role": OpRole.TABLE,
    "effect": Effect.READS,
    "shape": scalar_shape,
    "grad": no_gradient,
}
for _op_name, _kind in (("HashTable", StaticTable), ("MutableHashTable", Table)):
    _declare_both(
        _op_name, "-> {}", _TABLE, kernel=_table_kernel(_kind), **_OPENS | {"shape": _handle_of_scalars}
    )
_declare_both("MutableHashTableOfTensors", "-> {}", _SHAPED, kernel=_table_kernel(Table), **_OPENS)
for _op_name, _signature in {
    "MutableDenseHashTable": "empty_key: key_dtype -> table_handle: Ref(string)",
    "MutableDenseHashTableV2": "empty_key: key_dtype, deleted_key: key_dtype -> table_handle: resource",
}.items():
    declare(_op_name, _signature, _DENSE, kernel=_dense_table_kernel, **_OPENS)


def _table_of(handle: Array) -> Table:
    table = handle.item() if handle.size == 1 else None
    if not isinstance(table, Table):
        raise InvalidArgumentError("the input is not a table's handle")
    return table


def _static(table: Table) -> StaticTable:
    if not isinstance(table, StaticTable):
        raise InvalidArgumentError(f"table {table.name!r} is mutable, so it takes no initializer")
    return table


def _method(name: str, *types: DType) -> Kernel:
    def call(handle: Array, *arguments: Array) -> Any:
        table = _table_of(handle)
        table.check_dtypes(*types)
        with table.lock:
            return getattr(table, name)(*arguments)

    return call


def _found_shape(handle: Static, keys: Static, default: Static) -> Shape:
    """Only the handles of tables from scalars to scalars say what they hold."""
    return keys.shape if handle.content else None


def _initializer(Tkey: DType, Tval: DType) -> Kernel:
    load = _method("load", Tkey, Tval)

    def initialize(handle: Array, keys: Array, values: Array) -> None:
        _static(_table_of(handle))
        shapes.with_rank(keys.shape, 1, "the keys")
        load(handle, keys, values)

    return initialize


_declare_both(
    "LookupTableFind",
    "{}, keys: Tin, default_value: Tout -> values: Tout",
    {"Tin": ANY, "Tout": ANY},
    kernel=lambda Tin, Tout: _method("find", Tin, Tout),
    shape=_found_shape,
    takes_packed=True,
    grad=no_gradient,
    effect=Effect.READS,
)
_declare_both(
    "LookupTableSize",
    "{} -> size: int64",
    {},
    compute=lambda handle: np.array(len(_table_of(handle).entries), np.int64),
    shape=scalar_shape,
    effect=Effect.READS,
)
_declare_both(
    "LookupTableExport",
    "{} -> keys: Tkeys, values: Tvalues",
    {"Tkeys": ANY, "Tvalues": ANY},
    kernel=lambda Tkeys, Tvalues: _method("export", Tkeys, Tvalues),
    shape=lambda handle: ((None,), (None,)) if handle.content else (None, None),
    effect=Effect.READS,
)
for _op_name, _method_name in {"LookupTableImport": "load", "LookupTableInsert": "insert"}.items():
    _declare_both(
        _op_name,
        "{}, keys: Tin, values: Tout ->",
        {"Tin": ANY, "Tout": ANY},
        kernel=lambda Tin, Tout, name=_method_name: _method(name, Tin, Tout),
        takes_packed=True,
        effect=Effect.WRITES,
    )
declare(
    "LookupTableRemoveV2",
    "table_handle: resource, keys: Tin ->",
    {"Tin": ANY},
    kernel=lambda Tin: _method("remove", Tin),
    takes_packed=True,
    effect=Effect.WRITES,
)
_declare_both(
    "InitializeTable",
    "{}, keys: Tkey, values: Tval ->",
    {"Tkey": ANY, "Tval": ANY},
    kernel=_initializer,
    effect=Effect.WRITES,
)


def _read_lines(path: str, count: int) -> list[bytes]:
    lines = files.read_bytes(files.as_path(path)).replace(b"\r\n", b"\n").removesuffix(b"\r").split(b"\n")
    if not lines[-1]:
        lines.pop()
    if not lines or not count:
        raise OutOfRangeError("there are no lines to read")
    if len(lines) < count:
        raise InvalidArgumentError(f"vocab_size is {count}, but there are only {len(lines)} lines")
    lines = lines[: count if count > 0 else None]
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} is empty")
    return lines


def _read_column(lines: list[bytes], index: int, delimiter: bytes, dtype: DType, offset: int) -> Array:
    allowed = {_LINE_NUMBER: dtype is dtypes.int64, _WHOLE_LINE: dtype.is_integer or dtype is dtypes.string}
    if not allowed.get(index, not dtype.is_bool):
        what = {_LINE_NUMBER: "line numbers", _WHOLE_LINE: "whole lines"}.get(index, "a column")
        raise InvalidArgumentError(f"{what} cannot be read as {dtype}")
    if index == _LINE_NUMBER:
        return np.arange(len(lines)) + offset
    try:
        fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
    except IndexError:
        number = next(i for i, line in enumerate(lines, 1) if line.count(delimiter) < index)
        raise InvalidArgumentError(f"line {number} has no column {index}") from None
    if dtype is dtypes.string:
        return string_arrays.vector_of(fields)
    numbers = parse_numbers(Strings.of(string_arrays.vector_of(fields)), dtype)
    return numbers + offset if dtype is dtypes.int32 else numbers  # TensorFlow shifts no other type.


def _file_initializer(
    key_index: int, value_index: int, vocab_size: int, delimiter: str, offset: int, context: KernelContext
) -> Kernel:
    if len(mark := string_arrays.attr_bytes(delimiter)) != 1:
        raise InvalidArgumentError(f"the delimiter must be one byte, but is {delimiter!r}")

    def initialize(handle: Array, filename: Array) -> None:
        table = _static(_table_of(handle))
        path = context.files.for_reading(string_arrays.scalar_text(filename, "filename"))
        try:
            lines = _read_lines(path, vocab_size)
            keys = _read_column(lines, key_index, mark, table.key_dtype, offset)
            values = _read_column(lines, value_index, mark, table.value_dtype, offset)
            with table.lock:
                if not table.entries:
                    table.load(keys, values)
        except OpError as error:
            raise error.at(f"vocabulary file {path!r}") from None

    return initialize


_declare_both(
    "InitializeTableFromTextFile",
    "{}, filename: string ->",
    {
        "key_index": Attr("int", minimum=_WHOLE_LINE),
        "value_index": Attr("int", minimum=_WHOLE_LINE),
        "vocab_size": Attr("int", -1, minimum=-1),
        "delimiter": "\t",
        "offset": 0,
    },
    kernel=_file_initializer,
    effect=Effect.WRITES,
)
