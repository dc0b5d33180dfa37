"""Sequences of ops on lists, optionals and encoded ragged tensors give TensorFlow's outcomes."""

from dataclasses import replace

import numpy as np
import pytest

from tailrace.core import dispatch, dtypes, protos, registry, scope, shapes
from tailrace.core.dispatch import raw
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import as_array
from tailrace.core.static import Static
from tailrace.formats.tensors import decode_tensor
from tailrace.graph.build.graph import Graph
from tailrace.ops.lists.list_value import TensorList
from tests.support.cases import TABLES, assert_same_outcome, f32, i32, i64, noise, recorded_outcome, strings
from tests.support.graphs import session_of
from tests.support.sequences import Sequence, Stored, step
from tests.support.tiers import checked_tier

CONSTANTS = TABLES / "recorded" / "variant_constants.npz"
X, ROW = noise(3, 2), f32([5, 6])


def reserve(length, shape=-1, dtype="float32"):
    return step("TensorListReserve", i32(shape), i32(length), element_dtype=dtype)


def empty(shape=-1, capacity=-1):
    return step("EmptyTensorList", i32(shape), i32(capacity), element_dtype="float32")


def rows(x=X, shape=-1):
    return step("TensorListFromTensor", x, i32(shape))


def put(items, index, item=ROW, **attrs):
    return step("TensorListSetItem", items, i32(index), item, **attrs)


def push(items, item=ROW):
    return step("TensorListPushBack", items, item)


def get(items, index, shape=-1, dtype="float32"):
    return step("TensorListGetItem", items, i32(index), i32(shape), element_dtype=dtype)


def pop(items, shape=-1):
    return step("TensorListPopBack", items, i32(shape), element_dtype="float32")


def stack(items, shape=-1, dtype="float32", **attrs):
    return step("TensorListStack", items, i32(shape), element_dtype=dtype, **attrs)


def gather(items, indices, shape=-1):
    return step("TensorListGather", items, i32(indices), i32(shape), element_dtype="float32")


def scatter(indices, length=-1, shape=-1, x=X):
    return step("TensorListScatterV2", x, i32(indices), i32(shape), i32(length))


def scatter_into(items, indices, x=X):
    return step("TensorListScatterIntoExistingList", items, x, i32(indices))


def split(lengths, shape=-1, x=X):
    return step("TensorListSplit", x, i32(shape), i64(lengths))


def concat(items, shape=-1, leading=()):
    return step("TensorListConcatV2", items, i32(shape), i64(leading), element_dtype="float32")


def concat_v1(items, **attrs):
    return step("TensorListConcat", items, element_dtype="float32", **attrs)


def join(a, b):
    return step("TensorListConcatLists", a, b, element_dtype="float32")


def push_batch(lists, x):
    return step("TensorListPushBackBatch", step("Pack", lists), x)


def pick(variants, index):
    return step("GatherV2", variants, i32(index), i32(0))


def add(*terms):
    return step("AddN", list(terms))


def zeros(x):
    return step("ZerosLike", x)


def whole(items, shape=-1, dtype="float32"):
    declared = step("TensorListElementShape", items, shape_type="int64")
    return step("TensorListLength", items), declared, stack(items, shape, dtype)


def some(*components):
    return step("OptionalFromValue", list(components))


def value_of(optional, types=("float32",), expected=(None,)):
    return step("OptionalGetValue", optional, output_types=list(types), output_shapes=list(expected))


NONE = step("OptionalNone")
UNEVEN = push(push(empty(), X), X[:1])
GAPPED = put(reserve(3), 1)

LISTS = {
    "unset_elements_are_zeros": whole(GAPPED),
    "unset_strings_are_empty": whole(put(reserve(2, [], "string"), 0, strings(b"a")), dtype="string"),
    "blank_takes_shape_from_reader": whole(reserve(2, [-1, 2]), [3, -1]),
    "blank_of_unknown_shape": stack(reserve(2)),
    "negative_length": stack(reserve(-1, [2])),
    "scalar_shape_other_than_unknown": stack(reserve(1, 2)),
    "stack_nothing": whole(empty([2])),
    "stack_uneven": stack(UNEVEN),
    "stack_wrong_count": stack(rows(), num_elements=2),
    "stack_wrong_shape": stack(rows(), [3]),
    "stack_wrong_dtype": stack(rows(), dtype="int32"),
    "rows_keep_declared_shape": whole(rows(shape=[-1])),
    "rows_of_scalar": stack(rows(f32(1))),
    "rows_of_wrong_shape": stack(rows(shape=[3])),
    "get_borrows_shape": get(GAPPED, 0),
    "get_prefers_declared_shape": get(reserve(2), 0, [3]),
    "get_negative": get(rows(), -1),
    "get_past_end": get(rows(), 3),
    "put_leaves_original": (stack(put(rows(), 1)), stack(rows())),
    "put_past_end": stack(put(rows(), 3)),
    "put_grows": whole(put(rows(), 5, resize_if_index_out_of_bounds=True)),
    "put_wrong_shape": get(put(reserve(1, [3]), 0), 0),
    "put_across_chunks": gather(put(put(reserve(600), 256), 599), [255, 256, 599]),
    "push_then_pop": (pop(UNEVEN)[1], *whole(pop(UNEVEN)[0])),
    "push_when_full": stack(push(push(empty(capacity=1)))),
    "pop_nothing": pop(empty([2]))[1],
    "pop_unset": pop(reserve(2), [2])[1],
    "pop_does_not_borrow_shape": pop(GAPPED)[1],
    "gather_repeats": gather(rows(), [2, 0, 2]),
    "gather_nothing": gather(rows(shape=[2]), []),
    "gather_nothing_of_unknown_shape": gather(UNEVEN, []),
    "gather_ignores_other_shapes": gather(UNEVEN, [1, 1]),
    "gather_borrows_only_from_chosen": gather(put(put(reserve(3), 0), 1, X), [2, 0]),
    "gather_negative": gather(rows(), [-1]),
    "resize_both_ways": whole(step("TensorListResize", step("TensorListResize", rows(), i32(1)), i32(3))),
    "list_of_lists": stack(get(put(reserve(2, [], "variant"), 1, rows()), 1, dtype="variant")),
    "stacked_lists": stack(pick(stack(put(reserve(2, [], "variant"), 1, rows()), dtype="variant"), 1)),
    "unset_list_is_no_list": stack(get(reserve(2, [], "variant"), 1, dtype="variant")),
    "scatter_v1_just_long_enough": whole(step("TensorListScatter", X, i32([4, 0, 2]), i64([2]))),
    "scatter_last_repeat_wins": whole(scatter([1, 0, 1], 4)),
    "scatter_nothing": whole(scatter([], 2, x=X[:0]), [5]),
    "scatter_past_end": stack(scatter([0, 1, 3], 3)),
    "scatter_negative": stack(scatter([0, 1, -1])),
    "scatter_too_few_indices": stack(scatter([0, 1])),
    "scatter_negative_length": stack(scatter([0, 1, 2], -2)),
    "scatter_into_grows": whole(scatter_into(GAPPED, [4, 3, 2])),
    "scatter_into_blank": whole(scatter_into(reserve(4), [3, 1, 0])),
    "scatter_nothing_into_blank": whole(scatter_into(reserve(2), [], X[:0]), [3]),
    "scatter_into_past_capacity": stack(scatter_into(empty(capacity=2), [0, 1, 2])),
    "split_uneven": (get(split([1, 0, 2]), 2), concat(split([1, 0, 2]))),
    "split_even": whole(split([1, 1, 1], [-1, 2])),
    "split_leaves_rows": concat(split([1, 1])),
    "split_negative": concat(split([4, -1])),
    "split_into_scalars": concat(split([3], [])),
    "concat_uneven": (concat(UNEVEN), concat_v1(UNEVEN)),
    "concat_unset_like_others": (concat(put(reserve(3), 1, X)), concat_v1(put(reserve(3), 1, X))),
    "concat_leading_dims_win": concat(put(reserve(3, [3, 2]), 1, X), leading=[1, 9]),
    "concat_unset_among_uneven": concat(put(put(reserve(3), 0, X), 1, X[:1])),
    "concat_nothing": concat(empty(), [-1, 2]),
    "concat_nothing_of_unknown_shape": concat(empty()),
    "concat_scalars": concat(rows(ROW)),
    "concat_wrong_first_length": concat(UNEVEN, [3, 2]),
    "concat_v1_ignores_first_length": concat_v1(UNEVEN, element_shape=[7, 2]),
    "join": whole(join(rows(), GAPPED)),
    "join_needs_identical_shapes": stack(join(rows(), rows(shape=[2]))),
    "join_batches": stack(pick(join(*[step("Pack", [rows(), GAPPED])] * 2), 1)),
    "push_batch": tuple(stack(pick(push_batch([rows(), empty(capacity=0)], X[:2]), i)) for i in (0, 1)),
    "push_batch_wrong_count": stack(pick(push_batch([rows()], X), 0)),
    "push_batch_wrong_shape": stack(pick(push_batch([empty([3])], X[:1]), 0)),
    "add_skips_unset": whole(add(GAPPED, reserve(3, [-1]), rows(), GAPPED)),
    "add_blanks": whole(add(reserve(2), reserve(2, [2]))),
    "add_different_lengths": stack(add(rows(), rows(X[:2]))),
    "add_does_not_broadcast": stack(add(rows(), rows(X[:, :1]))),
    "add_only_scalars": stack(pick(add(*[step("Pack", [rows(), GAPPED])] * 2), 1)),
    "zeros_keep_shapes": concat(zeros(UNEVEN)),
    "zeros_forget_capacity": stack(push(zeros(push(empty(capacity=1))))),
    "stored_with_gaps": whole(put(Stored("gaps", put(reserve(3, [-1]), 1)), 2)),
    "stored_shrinks": whole(pop(Stored("rows", rows()))[0]),
    "stored_capacity": stack(push(Stored("full", push(empty(capacity=1))))),
    "stored_added": whole(add(Stored("rows", rows()), zeros(Stored("rows", rows())))),
    "stored_nested": stack(
        get(Stored("nested", put(reserve(1, [], "variant"), 0, rows())), 0, dtype="variant")
    ),
}

OPTIONALS = {
    "has_value": (step("OptionalHasValue", some(X)), step("OptionalHasValue", zeros(NONE))),
    "components": value_of(some(X, strings([b"a"])), ["float32", "string"], [[None, 2], [1]]),
    "value_of_none": value_of(NONE),
    "value_of_wrong_dtype": value_of(some(X), ["int32"]),
    "value_of_wrong_shape": value_of(some(X), expected=[[2]]),
    "value_of_list": value_of(rows()),
    "add_optionals": value_of(add(some(X), some(X), zeros(some(X)))),
    "add_nones": step("OptionalHasValue", add(NONE, NONE)),
    "add_some_to_none": value_of(add(some(X), NONE)),
    "add_optional_to_list": value_of(add(some(X), rows())),
    "optional_list": stack(value_of(add(some(rows()), some(GAPPED)), ["variant"])),
    "stored_optionals": (value_of(Stored("some", some(X))), step("OptionalHasValue", Stored("none", NONE))),
}


def encode(nested, values, batched=True):
    return step("RaggedTensorToVariant", nested, values, batched_input=batched)


def decode(encoded, output_rank, input_rank=-1, dtype="float32"):
    ranks = {"input_ragged_rank": input_rank, "output_ragged_rank": output_rank}
    return step("RaggedTensorFromVariant", encoded, Tvalues=dtype, **ranks)


def encoding_gradient(grads, splits, shape):
    return step("RaggedTensorToVariantGradient", grads, splits, i32(shape), Tvalues="float32")


NESTED, SPLITS = [i64([0, 2, 2, 3]), i64([0, 1, 3, 3])], i64([0, 1, 3])
ENCODED, ENCODED_ROWS = encode(NESTED, X, False), encode(NESTED, X)

RAGGED = {
    "ragged_round_trip": (decode(ENCODED, 2), decode(ENCODED_ROWS, 2, 1)),
    "ragged_rows_start_at_zero": decode(pick(ENCODED_ROWS, 2), 1),
    "ragged_matrix_of_rows": decode(pick(ENCODED_ROWS, [[2, 0], [1, 0]]), 3),
    "ragged_no_rows": decode(encode([i64([0])], X[:0]), 1, 0),
    "ragged_from_dense_rows": (decode(encode([], X), 1), decode(encode([], X), 0)),
    "ragged_strings": decode(encode([SPLITS], strings([b"a", b"b", b""])), 1, dtype="string"),
    "ragged_wrong_rank": decode(ENCODED_ROWS, 3),
    "ragged_wrong_dtype": decode(ENCODED, 2, dtype="int32"),
    "ragged_splits_past_values": decode(encode([i64([0, 4])], X), 1),
    "ragged_through_a_list": decode(stack(rows(ENCODED_ROWS), dtype="variant"), 2),
    "ragged_added": decode(add(ENCODED, zeros(ENCODED), ENCODED), 2),
    "ragged_stored": decode(Stored("ragged", ENCODED_ROWS), 2),
    "ragged_gradient": encoding_gradient(ENCODED, NESTED[0], [3, 2]),
    "ragged_gradient_of_unused_row": encoding_gradient(
        stack(put(reserve(2, [], "variant"), 1, encode([], X[1:], False)), dtype="variant"), SPLITS, [3, 2]
    ),
}

CASES = {
    name: Sequence(*results) if isinstance(results, tuple) else Sequence(results)
    for name, results in (LISTS | OPTIONALS | RAGGED).items()
}


def apply(op, inputs, attrs):
    return dispatch.execute(registry.lookup(op), inputs, attrs)


def stored_value(name):
    with np.load(CONSTANTS) as constants:
        return decode_tensor(protos.parse(protos.TensorProto, constants[name].tobytes(), name))


def constant(x):
    return raw.Const(value=stored_value(x.name), dtype="variant") if isinstance(x, Stored) else x


def eager(sequence):
    return sequence.run(apply, constant)


def in_graph(sequence, mode):
    """Floats are fed, so that there is something left to run."""
    graph, feeds = Graph(), {}

    def leaf(x):
        if isinstance(x, Stored) or x.dtype != np.float32:
            return constant(x)
        placeholder = raw.Placeholder(dtype="float32")
        feeds[placeholder.name] = x
        return placeholder

    with graph.as_default():
        outputs = sequence.run(apply, leaf)
    return session_of(graph, mode).run([x.name for x in outputs], feeds, [])


def interpreted(sequence):
    return in_graph(sequence, "never")


def compiled(sequence):
    return in_graph(sequence, "always")


NOT_NATIVE = {
    "a list holds lists": "list_of_lists stacked_lists stored_nested",
    "the result's shape depends on what is fed": "gather_borrows_only_from_chosen",
    "its elements differ in shape": "gather_ignores_other_shapes",
    "it has a capacity": "zeros_forget_capacity",
}


@pytest.mark.parametrize("run", [eager, interpreted, compiled])
@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, run):
    try:
        with checked_tier(name, NOT_NATIVE, run is compiled):
            outcome = [np.asarray(x) for x in run(CASES[name])]
    except OpError as error:
        outcome = type(error).__name__
    assert_same_outcome(outcome, recorded_outcome("test_variants", name))


def assert_describes(static, value):
    assert shapes.compatible(static.shape, value.shape)
    if static.dtype is not dtypes.variant or value.ndim or not isinstance(items := value.item(), TensorList):
        return
    present = [element for element in items if element is not None]
    assert static.length in (None, len(items))
    assert not (static.blank and present)
    assert all(shapes.compatible(static.content and static.content.shape, x.shape) for x in present)


@pytest.mark.parametrize("known", ["values", "shapes", "dtypes"])
@pytest.mark.parametrize("name", CASES)
def test_what_is_inferred_is_true(name, known):
    if isinstance(recorded_outcome("test_variants", name), str):
        return
    inferred = {}

    def given(x):
        value = np.asarray(x)
        return Static(
            x.dtype, None if known == "dtypes" else value.shape, value if known == "values" else None
        )

    def check(bound, inputs, hint):
        outputs = proceed(bound, inputs, hint)
        statics = bound.op.infer(bound.attrs, [inferred.get(x.ref()) or given(x) for x in inputs])
        for output, static in zip(outputs, statics, strict=True):
            assert_describes(static, np.asarray(output))
            inferred[output.ref()] = static
        return outputs

    with scope.intercept(check) as proceed:
        eager(CASES[name])


@pytest.mark.parametrize("cut", range(1, 4))
def test_damaged_stored_list_is_refused(cut):
    saved = stored_value("gaps").item()
    damaged = raw.Const(value=as_array(replace(saved, metadata=saved.metadata[:cut])), dtype="variant")
    with pytest.raises(InvalidArgumentError, match="damaged"):
        raw.TensorListLength(damaged)
