"""The rules that excuse a difference from TensorFlow excuse nothing else.

Our own kernels stand in for TensorFlow here, and the wrong outcomes are their results, damaged.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.ops.test_tables import outcome_or_refusal
from tests.support.cases import (
    bools,
    c64,
    case,
    f16,
    f32,
    f64,
    i32,
    i64,
    noise,
    read_table,
    recorded_outcome,
    strings,
    table_names,
)
from tests.support.excuses import excuse, expectations
from tests.support.expectations import Trial, is_inexact
from tests.support.mutations import valid_rows
from tests.support.value_rules import VALUE_RULES
from tests.support.worker import Refusal

nan, inf = np.nan, np.inf
REFUSALS = [
    Refusal("InvalidArgumentError", "must be a scalar, and must be 1 for the batch and the channels"),
    Refusal("InternalError", "the kernel failed"),
]
NO_KERNEL = Refusal("NotFoundError", "Could not find device for node")
DIAGONAL, RANK_ONE = f32([[4, 0], [0, 9]]), f32([[1, 2], [2, 4], [3, 6]])
IMAGES, ONE = noise(2, 4, 4, 1), f32([1])
BOXES = f32([[0, 0, 1, 1], [0, 0, 1, 1.1], [0, nan, 1, 1]])
SPARSE = i64([[0], [1]]), f32([1, 2]), i64([2])


def ending_in(value, x):
    x = x.copy()
    x.flat[-1] = value
    return x


def single_record():
    batch = read_table("parsing")["ragged"]
    return replace(batch, inputs=(batch.inputs[0][0, ...], *batch.inputs[1:]))


# A case that each rule covers. The first element of each output is well defined.
COVERED = {
    "halves_in_float32": case("ListDiff", f16([1, -0.0, 2]), f16([0])),
    "halves_without_a_kernel": case("Cholesky", f16(DIAGONAL)),
    "single_precision_inside": case("ResizeBilinearGrad", IMAGES, f64(IMAGES)),
    "cancelling_terms": case("FusedBatchNormGrad", IMAGES[::-1], IMAGES, ONE, ONE, ONE),
    "constant_channels": case("FusedBatchNorm", np.ones_like(IMAGES), ONE, ONE, ONE, ONE),
    "tiny_complex": case("Log1p", np.array([1e-9j, 1j])),
    "complex_infinities": case("Reciprocal", c64([2j, inf, 0])),
    "reach_of_nan": case("LRN", ending_in(inf, IMAGES)),
    "nan_times_padding": case(
        "Conv3DBackpropFilterV2",
        IMAGES[None],
        i32([1, 1, 2, 1, 2]),
        ending_in(nan, noise(1, 2, 4, 4, 2)),
        strides=[1] * 5,
        padding="SAME",
    ),
    "nan_among_entries": case("SparseReduceMax", SPARSE[0], f32([nan, 1]), i64([2]), i32([0])),
    "endless_parameter": case("Betainc", f32(2), f32([1, inf]), f32(0.3)),
    "no_colour": case("RGBToHSV", ending_in(nan, noise(2, 3))),
    "nan_spreads_onward": case("CumulativeLogsumexp", f32([1, nan, 2]), i32(0)),
    "pooled_nan": case(
        "MaxPool3D", ending_in(nan, IMAGES[None]), ksize=[1, 2, 2, 2, 1], strides=[1] * 5, padding="VALID"
    ),
    "box_with_nan": case("NonMaxSuppressionV2", BOXES, f32([3, 2, 1]), i32(3), f32(0.5)),
    "threshold_of_nan": case(
        "NonMaxSuppressionWithOverlaps", DIAGONAL, f32([1, 2]), i32(2), f32(nan), f32(0)
    ),
    "endless_transform": case(
        "ImageProjectiveTransformV2",
        IMAGES,
        ending_in(inf, noise(2, 8)),
        i32([2, 2]),
        interpolation="NEAREST",
    ),
    "endless_range": case("QuantizeV2", DIAGONAL, f32([0, 0]), f32([9, inf]), T="quint8", axis=0),
    "endless_fake_range": case("FakeQuantWithMinMaxVarsPerChannel", DIAGONAL, f32([0, 0]), f32([9, inf])),
    "erf_of_infinity": case("Erf", f64([inf, 1])),
    "mean_of_no_complex_numbers": case("Mean", c64([]), i32(0)),
    "cast_out_of_range": case("Cast", f32([1, 1e20]), DstT="int32"),
    "failed_factor": case("Cholesky", f32([DIAGONAL, -DIAGONAL])),
    "singular_matrix": case("LogMatrixDeterminant", f32([DIAGONAL, RANK_ONE[:2]])),
    "dependent_columns": case("Qr", RANK_ONE),
    "choice_of_vectors": case("Svd", RANK_ONE),
    "unsorted_top": case("TopKV2", noise(5), i32(3), sorted=False),
    "repeated_indices": case("SparseReorder", i64([[1], [0], [0]]), f32([1, 2, 3]), i64([2])),
    "ties_among_paths": case(
        "CTCBeamSearchDecoder", ending_in(nan, noise(4, 2, 9)), i32([4, 4]), beam_width=2, top_paths=1
    ),
    "tied_classes": case(
        "CombinedNonMaxSuppression",
        BOXES[None, :2, None],
        f32([[[2, 2], [1, 1]]]),
        i32(2),
        i32(2),
        f32(0.5),
        f32(0),
    ),
    "unsorted_row": case("LowerBound", f32([[1, 2], [2, 1]]), f32([[2], [2]])),
    "unordered_indices": case("SparseAddGrad", f32([1, 2]), i64([[1], [0], [0]]), i64([[1]]), SPARSE[0]),
    "unordered_sets": case(
        "SetSize", i64([[0, 0], [1, 0], [0, 1]]), i64([1, 2, 3]), i64([2, 2]), validate_indices=False
    ),
    "negative_indices": case("SparseReshape", i64([[3], [-1]]), i64([4]), i64([2, 2])),
    "unset_memory": case("Empty", i32([2]), dtype="float32"),
    "fingerprint_of_nothing": case("Fingerprint", noise(2, 0), strings(b"farmhash64")),
    "unset_reserves": case("FusedBatchNorm", IMAGES, ONE, ONE, ONE, ONE, is_training=False, compared=3),
    "steps_not_taken": case(
        "BlockLSTM", i64(1), noise(2, 1, 1), *[noise(1, 1)] * 2, noise(2, 4), ONE, ONE, ONE, noise(4)
    ),
    "scalar_record": single_record(),
    "narrow_axis": case("ArgMax", DIAGONAL, np.array(-1, np.int16)),
    "truncated_to_complex": case("Cast", f64([1.1]), DstT="complex64", Truncate=True),
    "dilated_gradient": case(
        "DepthwiseConv2dNativeBackpropFilter",
        IMAGES,
        i32([2, 2, 1, 1]),
        IMAGES,
        strides=[1] * 4,
        padding="SAME",
        dilations=[1, 2, 2, 1],
    ),
    "vector_of_rows": case("ScatterNdNonAliasingAdd", DIAGONAL, i32([1, 0]), DIAGONAL),
    "range_of_one_slice": case("QuantizeV2", DIAGONAL[:1], -ONE, ONE, T="quint8", axis=0),
    "formatted_complex": case("StringFormat", [c64([1j] * 7)]),
    "order_of_eigenvalues": case("Eig", DIAGONAL, Tout="complex64", compared=1),
    "ways_of_pivoting": case("TridiagonalSolve", noise(3, 2), noise(2, 1), partial_pivoting=False),
    "no_equations": case("BandedTriangularSolve", noise(1, 0), noise(0, 2)),
    "pole_in_single_precision": case("BesselY1", f32([0, 1])),
    "far_in_a_tail": case("RandomGammaGrad", ONE, ONE),
    "divided_among_threads": case(
        "StatelessParameterizedTruncatedNormal", i32([60]), i32([1, 2]), *map(f32, (0, 1, -1, 1))
    ),
    "no_booleans_shown": case("StringFormat", [bools([True])], summarize=0),
    "threshold_of_another_type": case("SparseAdd", *SPARSE, *SPARSE, i32(3)),
    "empty_volume": case(
        "FusedBatchNormGradV3", *[noise(0, 1, 1, 1, 1)] * 2, ONE, ONE, ONE, ONE, data_format="NDHWC"
    ),
}


def damaged(x):
    yield x[None]
    yield np.zeros(x.shape, np.int16)
    if x.size:
        first = x.flat[0]
        for wrong in (
            [first + b"!"] if x.dtype == object else [77, nan, inf] if is_inexact(x) else [first ^ 2]
        ):
            if not (is_inexact(x) and np.isnan(first) and np.isnan(wrong)):
                changed = x.copy()
                changed.flat[0] = wrong
                yield changed


def wrong_outcomes(right):
    yield from REFUSALS
    yield right[:-1]
    for k, x in enumerate(right):
        yield from ([*right[:k], wrong, *right[k + 1 :]] for wrong in damaged(x))


@pytest.mark.parametrize("name", [rule.__name__ for *_, rule in VALUE_RULES])
@np.errstate(all="ignore")
def test_a_rule_admits_the_right_outcome_and_no_wrong_one(name):
    right = outcome_or_refusal(COVERED[name])
    trial = Trial(
        COVERED[name], NO_KERNEL if name == "halves_without_a_kernel" else right, outcome_or_refusal
    )
    assert {rule.__name__: expected for rule, expected in expectations(trial)}[name].admits(right)
    for wrong in wrong_outcomes(right):
        assert excuse(trial, wrong) is None, wrong


@pytest.mark.parametrize("table", table_names())
def test_refusing_a_valid_row_is_never_excused(table):
    for name in valid_rows(table):
        trial = Trial(read_table(table)[name], recorded_outcome(table, name), outcome_or_refusal)
        assert [excuse(trial, refusal) for refusal in REFUSALS] == [None, None], name
