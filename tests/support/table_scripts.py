"""Sequences of ops on one lookup table, which run alike on TensorFlow and on tailrace."""

import numpy as np

from tests.support.cases import TABLES, bools, f32, i32, i64, strings

RECORDING = TABLES / "recorded" / "lookup.json"
WORDS = strings([b"a", b"b\0", b""])
QUERY = strings([[b"b", b"b\0"], [b"", b"a"]])
SIZE, EXPORT = ("LookupTableSizeV2", {}), ("LookupTableExportV2", {})


def table(op, key_dtype, value_dtype, **arguments):
    return op, {"key_dtype": key_dtype, "value_dtype": value_dtype, **arguments}


def dense(key_dtype, empty, deleted, **arguments):
    arguments = {"empty_key": empty, "deleted_key": deleted, "initial_num_buckets": 4, **arguments}
    return table("MutableDenseHashTableV2", key_dtype, "float32", **arguments)


def find(keys, default):
    return "LookupTableFindV2", {"keys": keys, "default_value": default}


def remove(keys):
    return "LookupTableRemoveV2", {"keys": keys}


def _writer(op):
    return lambda keys, values: (op, {"keys": keys, "values": values})


initialize, load, insert = map(_writer, ["InitializeTableV2", "LookupTableImportV2", "LookupTableInsertV2"])


def from_file(content, key_index=-2, value_index=-1, **attrs):
    attrs = {"key_index": key_index, "value_index": value_index, **attrs}
    return "InitializeTableFromTextFileV2", {"filename": content, **attrs}


VOCABULARY = table("HashTableV2", "string", "int64")

SCRIPTS = {
    "before_initializing": [VOCABULARY, SIZE, find(QUERY, i64(-1)), EXPORT, load(WORDS[:0], i64([]))],
    "static": [
        VOCABULARY,
        initialize(WORDS, i64([1, 2])),
        initialize(WORDS, i64([1, 2, 3])),
        find(QUERY, i64(-1)),
        find(QUERY, i64([[5, 6], [7, 8]])),
        find(QUERY, i64([5])),
        find(strings(b"a"), i64(0)),
        find(i64([1]), i64(0)),
        find(QUERY, i32(0)),
        load(WORDS, i64([4, 5, 6])),
        load(WORDS[:1], i64([1])),
        insert(WORDS, i64([1, 2, 3])),
        remove(WORDS),
        EXPORT,
    ],
    "same_pair_twice": [VOCABULARY, load(WORDS[[0, 0]], i64([1, 1])), SIZE],
    "key_with_two_values": [VOCABULARY, load(WORDS[[0, 0]], i64([1, 2]))],
    "reverse": [
        table("HashTableV2", "int32", "string"),
        load(i32([3, -1, 0]), WORDS),
        find(i32([-1, 9]), strings(b"?")),
    ],
    "mutable": [
        table("MutableHashTableV2", "string", "bool"),
        EXPORT,
        initialize(WORDS, bools([1, 0, 1])),
        insert(WORDS[[0, 1, 0]], bools([0, 1, 1])),
        find(QUERY, bools([[1, 0], [0, 0]])),
        remove(strings([b"a", b"z"])),
        SIZE,
        load(strings([b"z"]), bools([1])),
        EXPORT,
    ],
    "vectors": [
        table("MutableHashTableOfTensorsV2", "int64", "string", value_shape=[2]),
        EXPORT,
        insert(i64([1, 2]), QUERY),
        insert(i64([1, 2]), QUERY[0]),
        find(i64([[2], [3]]), WORDS[:2]),
        find(i64([7, 1]), QUERY),
        find(i64([]), WORDS[:2]),
        find(i64([1]), strings(b"")),
        EXPORT,
    ],
    "vectors_need_a_shape": [table("MutableHashTableOfTensorsV2", "int64", "float32")],
    "dense_buckets": [
        dense("int64", i64(-1), i64(-2)),
        insert(i64([1, 9, 17, -7, 3]), f32([1, 2, 3, 4, 5])),
        EXPORT,
        insert(i64([-1]), f32([0])),
        find(i64([-2]), f32(0)),
        find(i64([[1, 9]]), f32(0)),
        find(i64([9, 2]), f32([7, 8])),
        remove(i64([9])),
        find(i64([17, 9]), f32(-1)),
        load(i64([[-1], [5], [-2], [7]]), f32([[0], [1], [2], [3]])),
        SIZE,
        find(i64([5, 7, 1]), f32(-1)),
    ],
    "dense_vector_keys": [
        dense("string", strings([b"", b""]), strings([b"", b"-"]), value_shape=[2]),
        insert(QUERY, f32([[1, 2], [3, 4]])),
        find(QUERY[::-1, ::-1], f32([8, 9])),
        find(QUERY, f32([8, 9])),
        EXPORT,
    ],
    "dense_string_keys": [
        dense("string", strings(b"$"), strings(b"-")),
        insert(WORDS, f32([1, 2, 3])),
        EXPORT,
    ],
    "dense_same_reserved_keys": [dense("int64", i64(0), i64(0))],
    "dense_odd_buckets": [dense("int64", i64(0), i64(1), initial_num_buckets=6)],
    "file_lines": [VOCABULARY, from_file(b"a b\r\nc\rd\ne", offset=5), from_file(b"z\n"), EXPORT],
    "file_cut_short": [VOCABULARY, from_file(b"a\n\n", vocab_size=1), EXPORT],
    "file_columns": [
        table("HashTableV2", "int32", "float32"),
        from_file(b"0.5,x,1\n2,, 3\n", 2, 0, delimiter=",", offset=1),
        EXPORT,
    ],
    "file_empty": [VOCABULARY, from_file(b"")],
    "file_blank_line": [VOCABULARY, from_file(b"a\n\nb")],
    "file_too_short": [VOCABULARY, from_file(b"a\n", vocab_size=2)],
    "file_repeats_a_word": [VOCABULARY, from_file(b"a\na\n")],
    "file_lacks_a_column": [VOCABULARY, from_file(b"a\t1\nb\n", 0, 1)],
    "file_line_numbers_as_keys": [VOCABULARY, from_file(b"1\n", -1, -2)],
}


def _describe(x):
    x = np.asarray(x)
    return [x.dtype.name, list(x.shape), repr(x.ravel().tolist())]


def run_script(name, library, folder):
    """Each step's outputs as plain data, or the name of its error."""
    (create, settings), *steps = SCRIPTS[name]
    types = {"Tkeys": settings["key_dtype"], "Tvalues": settings["value_dtype"]}
    outcomes = []
    if "Dense" in create:  # The reserved keys imply it.
        settings = {key: value for key, value in settings.items() if key != "key_dtype"}
    try:
        handle = getattr(library.raw_ops, create)(shared_name=f"{folder}/{name}", **settings)
    except library.errors.OpError as error:
        return [type(error).__name__]
    for op, arguments in steps:
        if "filename" in arguments:
            (path := folder / "vocabulary.txt").write_bytes(arguments["filename"])
            arguments = {**arguments, "filename": str(path)}
        try:
            result = getattr(library.raw_ops, op)(
                table_handle=handle, **(types if op == EXPORT[0] else arguments)
            )
        except library.errors.OpError as error:
            outcomes.append(type(error).__name__)
            continue
        if op == EXPORT[0] and "Dense" not in create:  # Its order is arbitrary.
            order = np.asarray(result[0]).argsort()
            result = tuple(np.asarray(x)[order] for x in result)
        outcomes.append(
            [_describe(x) for x in (result if isinstance(result, tuple) else [result]) if x is not None]
        )
    return outcomes
