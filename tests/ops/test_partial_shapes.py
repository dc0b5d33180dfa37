"""Shape functions of the array and image ops: what they refuse, and what they tell from little."""

import numpy as np
import pytest

import tailrace.ops  # noqa: F401
from tailrace.core import dispatch, dtypes, registry, scope
from tailrace.core.errors import OpError
from tailrace.core.static import Static
from tests.support.cases import read_table, recorded_outcome

TABLES = "shaping filling slicing joining gathering blocks convolution pooling normalization resizing"
ROWS = [pytest.param(t, name, id=f"{t}-{name}") for t in TABLES.split() for name in read_table(t)]


@pytest.mark.parametrize(("table", "name"), ROWS)
def test_known_inputs_give_the_exact_shape_or_the_error(table, name):
    """Compiled code makes no checks of its own on shapes and constant operands."""
    case, expected = read_table(table)[name], recorded_outcome(table, name)

    def infer(bound, inputs, _):
        return bound.op.infer(bound.attrs, [Static.of(np.asarray(x), x.dtype) for x in inputs])

    try:
        with scope.intercept(infer):
            outcome = [x.shape for x in dispatch.execute(registry.lookup(case.op), case.inputs, case.attrs)]
        outcome = outcome[: case.compared]
    except OpError as error:
        outcome = type(error).__name__
    assert outcome == (expected if isinstance(expected, str) else [x.shape for x in expected])


def tensor(*dims):
    return Static(dtypes.float32, dims)


def ints(*entries):
    return Static.of_entries(dtypes.int32, (len(entries),), entries)


UNKNOWN, ZERO = Static(dtypes.float32), Static.of(np.array(0, np.int32))
SAME = {"strides": (1, 2, 2, 1), "padding": "SAME"}

# Each gives the op, its inputs and attributes, and what must be known of its first output.
PARTIAL = {
    "reshape_by_constant": ("Reshape", [UNKNOWN, ints(1, 6)], {}, (1, 6)),
    "reshape_deduces_the_unknown": ("Reshape", [tensor(2, 6), ints(None, 4)], {}, (3, 4)),
    "reshape_two_open": ("Reshape", [tensor(2, 6), ints(None, -1, 2)], {}, (None, None, 2)),
    "fill": ("Fill", [ints(None, 1, 6), UNKNOWN], {}, (None, 1, 6)),
    "transpose_gives_rank": ("Transpose", [UNKNOWN, ints(1, 0)], {}, (None, None)),
    "broadcast_from_input": ("BroadcastTo", [tensor(1, 3), ints(2, None, None)], {}, (2, None, 3)),
    "slice": ("Slice", [tensor(None, 5, 5), ints(None, 1, None), ints(2, -1, -1)], {}, (2, 4, None)),
    "masked_bounds_do_not_matter": (
        "StridedSlice",
        [tensor(4, 5, 6), ints(None, None, 0), ints(None, None, None), ints(2, 1, 1)],
        {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2},
        (2, None),
    ),
    "concat_merges": ("ConcatV2", [tensor(2, None), tensor(3, 4), ZERO], {"N": 2}, (5, 4)),
    "tile_zero_times": ("Tile", [tensor(None, 2), ints(0, None)], {}, (0, None)),
    "same_needs_no_filter": ("Conv2D", [tensor(None, 9, None, 3), UNKNOWN], SAME, (None, 5, None, None)),
    "backprop_batch": (
        "Conv2DBackpropInput",
        [ints(None, 8, None, 3), UNKNOWN, tensor(2, 4, 4, 5)],
        SAME,
        (2, 8, None, 3),
    ),
    "resize": ("ResizeBilinear", [UNKNOWN, ints(4, None)], {}, (None, 4, None, None)),
}


@pytest.mark.parametrize("name", PARTIAL)
def test_partial_knowledge_is_kept(name):
    op_name, inputs, attrs, expected = PARTIAL[name]
    op = registry.lookup(op_name)
    groups = op.group({"T": dtypes.float32, "Tidx": dtypes.int32} | attrs, [x.dtype for x in inputs])
    assert op.infer(op.bind(op.attrs_from_inputs(groups) | attrs), inputs)[0].shape == expected
