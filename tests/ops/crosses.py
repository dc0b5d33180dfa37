from tests.support.cases import bools, case, i32, i64, strings

WORDS = i64([[0, 0], [0, 1], [2, 0], [3, 0]]), strings([b"a", b"bb", b"c", b""]), i64([4, 2])
NUMBERS = i64([[0, 0], [0, 1], [0, 2], [1, 0], [3, 1]]), i64([1, -2, 2**40, 4, 5]), i64([4, 3])
UNSORTED = i64([[1, 0], [0, 0], [2, 0]]), strings([b"a", b"b", b"c"]), i64([4, 1])
DENSE_WORDS, DENSE_NUMBERS = strings([[b"x", b"y"]] * 4), i64([[7], [-8], [9], [2**50]])


def lists(*sparse):
    return [[x[part] for x in sparse] for part in range(3)]


def cross(sparse, dense, out="int64", buckets=0, internal="int64"):
    attrs = {"hashed_output": out == "int64", "num_buckets": buckets, "hash_key": 956888297470}
    return case("SparseCross", *lists(*sparse), dense, out_type=out, internal_type=internal, **attrs)


def hashed(dense, strong):
    return case("SparseCrossHashed", *lists(WORDS, NUMBERS), dense, i64(0), bools(strong), i64([3, -4]))


def ragged(order, out, splits=(0, 2, 2, 3, 3), sparse=WORDS):
    attrs = {"hashed_output": out == "int64", "num_buckets": 1000, "hash_key": 5, "input_order": order}
    inputs = [i64([1, 2, 3])], [i32(splits)], *lists(sparse), [DENSE_WORDS]
    return case("RaggedCross", *inputs, out_values_type=out, out_row_splits_type="int32", **attrs)


CASES = {
    "last_column_fastest": cross([WORDS, NUMBERS], [DENSE_WORDS], "string"),
    "integers_are_not_hashed": cross([WORDS, NUMBERS], [DENSE_NUMBERS]),
    "buckets": cross([], [DENSE_WORDS, DENSE_NUMBERS], buckets=7),
    "unsorted_rows_end_the_column": cross([UNSORTED], [DENSE_WORDS], "string"),
    "integers_as_internal_strings": cross([NUMBERS], [], "string", internal="string"),
    "batches_differ": cross([WORDS], [DENSE_WORDS[:2]]),
    "no_rows": cross([], [DENSE_WORDS[:0]]),
    "separator": case("SparseCrossV2", *lists(NUMBERS), [DENSE_WORDS], strings(b"+")),
    "only_sparse_integers_are_hashed": hashed([DENSE_NUMBERS, DENSE_WORDS], False),
    "strong": hashed([DENSE_WORDS], True),
    "ragged_in_given_order": ragged("DRS", "string"),
    "ragged_hashed": ragged("SDR", "int64"),
    "ragged_keeps_unsorted_rows": ragged("DRS", "string", sparse=UNSORTED),
    "ragged_order_incomplete": ragged("RS", "string"),
    "ragged_splits_overrun": ragged("RSD", "string", (0, 2, 2, 3, 9)),
}
