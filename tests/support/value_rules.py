"""Where our results deliberately differ from TensorFlow's, for the differential test.

A rule names its ops and the inputs that it covers, and checks whatever can still be compared.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.support.cases import Case, assert_same_outcome
from tests.support.mutations import each_input, flat_inputs
from tests.support.worker import Refusal


@dataclass
class Trial:
    case: Case
    ours: list | Refusal
    theirs: list | Refusal
    ask: Callable  # runs another case in TensorFlow

    def any_input(self, holds):
        return any(holds(x) for x in flat_inputs(self.case))


def agree(ours, theirs):
    try:
        assert_same_outcome(*(x.error if isinstance(x, Refusal) else x for x in (ours, theirs)))
    except AssertionError:
        return False
    return True


def _is_inexact(x):
    return x.dtype.kind in "fcV"


def _is_half(x):
    return x.dtype.name in ("float16", "bfloat16")


def _has_non_finite(t):
    return t.any_input(lambda x: _is_inexact(x) and not np.isfinite(x).all())


def _same_shapes(t):
    return [(x.dtype, x.shape) for x in t.ours] == [(y.dtype, y.shape) for y in t.theirs]


def _agree_where(t, compared):
    """`compared` takes an output's number and both values, and tells which elements count."""
    if not _same_shapes(t):
        return False
    pairs = list(zip(t.ours, t.theirs, strict=True))
    masks = [np.broadcast_to(compared(k, x, y), x.shape) for k, (x, y) in enumerate(pairs)]
    return agree(*([x[mask] for x, mask in zip(side, masks, strict=True)] for side in (t.ours, t.theirs)))


def _agree_where_finite(t):
    return _agree_where(t, lambda _, x, y: np.isfinite(x) & np.isfinite(y) if _is_inexact(x) else True)


VALUE_RULES = []


def values(ops):
    """Declare a rule for when both give results. Its docstring is the reason."""

    def register(rule):
        VALUE_RULES.append((ops, rule))
        return rule

    return register


@values(".*")
def complex_infinities(t):
    """Which parts of an infinite complex result are NaN depends on the formula."""
    if not t.any_input(np.iscomplexobj) or not _agree_where_finite(t):
        return False
    return _has_non_finite(t) or _agree_where(t, lambda _, x, y: np.isfinite(x) | np.isfinite(y))


@values(
    "AudioSpectrogram|Mfcc|I?R?FFT(.D)?|RGBToHSV|HSVToRGB|Adjust(Hue|Saturation|Contrast)|LRN(Grad)?"
    "|ScaleAndTranslate(Grad)?|ImageProjectiveTransformV.|CTCLoss|CumulativeLogsumexp|Conv3DBackpropFilterV2"
    "|DepthwiseConv2dNativeBackprop.*|Lu|Qr|MatrixSolveLs|(Log)?MatrixDeterminant"
)
def reach_of_nan(t):
    """How far a NaN or an infinity spreads depends on the order of the arithmetic."""
    return _has_non_finite(t) and _agree_where_finite(t)


@values(
    ".*Conv.*|BiasAddGrad|.*LSTM.*|.*MatMul.*|Einsum|.*(Sum|Mean|Prod|SqrtN).*|Cum.*|AvgPool.*|LRN.*|L2Loss"
    "|.*Softmax.*|SeluGrad"
)
def half_sums(t):
    """TensorFlow rounds partial results to half precision. Ours are its float32 results, rounded once."""
    if not t.any_input(_is_half):
        return False
    attrs = {k: "float32" if v in ("float16", "bfloat16") else v for k, v in t.case.attrs.items()}
    wide = t.ask(
        replace(each_input(t.case, lambda x: x.astype(np.float32) if _is_half(x) else x), attrs=attrs)
    )
    return isinstance(wide, list) and agree(
        t.ours, [y.astype(x.dtype) for x, y in zip(t.ours, wide, strict=True)]
    )


@values("CTCLoss|CTCBeamSearchDecoder|Resize(Bicubic|Bilinear)Grad|FusedResizeAndPadConv2D")
def single_precision_inside(t):
    """One side or the other computes parts of these in float32 even for float64."""
    return agree(
        *([x.astype(np.float32) if x.dtype == np.float64 else x for x in xs] for xs in (t.ours, t.theirs))
    )


@values("TopKV2")
def unsorted_top(t):
    """Without `sorted`, any order will do."""
    return not t.case.attrs.get("sorted", True) and agree(
        *([np.sort(x) for x in xs] for xs in (t.ours, t.theirs))
    )


@values("SparseReorder")
def repeated_indices(t):
    """TensorFlow's sort is not stable."""
    indices = t.ours[0]
    is_single = (indices[:, None] == indices).all(2).sum(1) == 1
    return _agree_where(t, lambda k, x, y: k == 0 or is_single)


@values("Empty|I?RFFT(.D)?|Fingerprint|Svd|SelfAdjointEigV2|FusedBatchNorm(V.)?")
def unset_memory(t):
    """TensorFlow returns memory that it never wrote."""
    op, attrs, is_empty = t.case.op, t.case.attrs, not t.case.inputs[0].size
    if op.startswith("FusedBatchNorm"):  # The reserved outputs serve only the gradient in training.
        return (is_empty or attrs.get("is_training") is False) and _agree_where(t, lambda k, x, y: k < 3)
    if op in ("Svd", "SelfAdjointEigV2"):
        return False in (attrs.get("compute_uv"), attrs.get("compute_v")) and _agree_where(
            t, lambda k, x, y: k == 0
        )
    return (not attrs.get("init") if op == "Empty" else is_empty) and _same_shapes(t)


@values("MatrixSolveLs|SparseSegment.*Grad|DepthwiseConv2dNativeBackpropFilter")
def sum_of_nothing(t):
    """It is zero; TensorFlow returns early, with the result unset."""
    return t.any_input(lambda x: not x.size) and not t.ours[0].any() and _same_shapes(t)


@values("BlockLSTM(V2)?")
def steps_not_taken(t):
    """Beyond the last step, TensorFlow sets only the cell states and the outputs."""
    steps = np.arange(len(t.ours[0]))[:, None, None]
    return _agree_where(t, lambda k, x, y: k in (1, 6) or steps < t.case.inputs[0])


@values("Cholesky")
def failed_factor(t):
    """TensorFlow sets only part of the result for a matrix that is not positive definite."""
    return _agree_where(t, lambda _, x, y: ~np.isnan(x).any((-2, -1), keepdims=True))


@values("Parse(Sequence)?ExampleV2")
def scalar_record(t):
    """TensorFlow leaves the ragged splits of a single record unset."""
    pairs = [(x, y) for x, y in zip(t.ours, t.theirs, strict=True) if not x.shape == (2,) != y.shape]
    return not t.case.inputs[0].ndim and all(agree([x], [y]) for x, y in pairs)


def is_singular(x):
    x = x.astype(np.complex128)
    return x.size and (not np.isfinite(x).all() or (np.linalg.cond(x) > 1e5).any())


@values("Cholesky|Qr|Lu|Svd|Matrix(Inverse|Solve|SolveLs)|LogMatrixDeterminant")
def singular_matrix(t):
    """Rounding decides the result for a matrix that is singular, and pivoting for one that is not finite."""
    return is_singular(t.case.inputs[0]) and _same_shapes(t)


@values("Svd|SelfAdjointEigV2")
def signs_of_vectors(t):
    """LAPACK and Eigen choose them differently."""
    return agree(*([xs[0], *map(abs, xs[1:])] for xs in (t.ours, t.theirs)))


@values("FusedBatchNorm(V.)?")
def constant_channel(t):
    """Normalizing a channel that has no variance only magnifies the rounding of its mean."""
    varies = t.ours[2] > 1e-9
    return not varies.any() and _agree_where(t, lambda k, x, y: k in (1, 3))


@values("FusedBatchNormGrad(V.)?")
def cancelling_terms(t):
    """The gradient of a lone scale is a sum that can cancel, so it is measured against the offset's."""
    return t.ours[1].size == 1 and agree(*([xs[0], np.append(*xs[1:3])] for xs in (t.ours, t.theirs)))


@values("MaxPool(V2)?")
def nan_among_channels(t):
    """We skip NaN when pooling channels, which TensorFlow does only when pooling space."""
    return t.ours[0].shape[-1] < t.case.inputs[0].shape[-1] and _has_non_finite(t) and _agree_where_finite(t)


@values("MaxPool3D")
def pooled_extremes(t):
    """We skip NaN, and the padding counts as -inf; in TensorFlow it is the lowest finite number."""
    has_nan = np.isnan(t.case.inputs[0]).any()
    return _agree_where(t, lambda _, x, y: ~(x > y) & ~np.isnan(y) if has_nan else np.isfinite(x))


@values("(Lower|Upper)Bound")
def unsorted_row(t):
    """A search of a row that is out of order, or holds NaN, has no right answer."""
    rows = t.case.inputs[0]
    return _agree_where(t, lambda *_: (np.sort(rows) == rows).all(1, keepdims=True))


@values("SparseAddGrad")
def unordered_indices(t):
    """TensorFlow takes for granted that the indices are in order and distinct."""
    return any(not np.array_equal(np.unique(x, axis=0), x) for x in t.case.inputs[1:])


@values("SparseReshape")
def negative_indices(t):
    """Neither checks them, and C++ divides them differently."""
    return _agree_where(t, lambda k, x, y: k > 0 or (t.case.inputs[0] >= 0).all(1, keepdims=True))


@values("Cast")
def cast_out_of_range(t):
    """C++ leaves undefined the conversion of a float that the integer type cannot hold."""
    x, dtype = t.case.inputs[0], t.ours[0].dtype
    if not _is_inexact(x) or dtype.kind not in "iu":
        return False
    x, limits = x.real.astype(np.float64), np.iinfo(dtype)
    return _agree_where(t, lambda *_: (limits.min - 1 < x) & (x < limits.max + 1))


@values("Cast")
def truncated_to_complex(t):
    """TensorFlow clears the whole fraction of a float64 that it truncates to complex64."""
    x, y = t.case.inputs[0], t.ours[0]
    real = replace(t.case, attrs=t.case.attrs | {"DstT": "float32"})
    return (x.dtype, y.dtype) == (np.float64, np.complex64) and agree([y.real], t.ask(real))


@values("ListDiff|Unique.*")
def zeros_of_both_signs(t):
    """TensorFlow tells half-precision zeros apart, unlike those of other floats."""
    return t.any_input(lambda x: _is_half(x) and np.signbit(x[x == 0]).any())


@values("ImageProjectiveTransformV.")
def endless_transform(t):
    """No pixel lies at an infinite position."""
    return not np.isfinite(t.case.inputs[1]).all() and _same_shapes(t)


@values("QuantizeV2|Dequantize|FakeQuantWithMinMaxVars.*")
def endless_range(t):
    """A range with an end that is not finite has no steps."""
    return not np.isfinite(np.append(*t.case.inputs[-2:])).all() and _same_shapes(t)


@values("NonMaxSuppressionV.|CTCBeamSearchDecoder")
def ranked_by_nan(t):
    """TensorFlow's choice depends on the order in which it happens to compare with NaN."""
    return not np.isfinite(t.case.inputs[0]).all()


@values("CTCBeamSearchDecoder|CombinedNonMaxSuppression")
def tied_classes(t):
    """Classes with the same scores come in either order. The scores that they get must still agree."""
    given, found = (0, -1) if t.case.op.startswith("CTC") else (1, 1)
    scores = t.case.inputs[given]
    return np.unique(scores, axis=-1).shape != scores.shape and agree([t.ours[found]], [t.theirs[found]])


@values("DepthwiseConv2dNativeBackprop.*")
def dilated_gradient(t):
    """TensorFlow's CPU kernel ignores the dilations, and so gives another convolution's gradient."""
    plain = replace(t.case, attrs=t.case.attrs | {"dilations": [1] * 4})
    return max(t.case.attrs.get("dilations", [1])) > 1 and agree(t.theirs, t.ask(plain))


@values("QuantizeV2")
def quantized_nan(t):
    """C++ leaves the conversion of NaN to an integer undefined."""
    return _agree_where(t, lambda k, x, y: k > 0 or ~np.isnan(t.case.inputs[0]))


@values("QuantizeV2")
def range_of_one_slice(t):
    """For an axis of length 1, TensorFlow gives scalar ranges where its shape function promises vectors."""
    return t.ours[1].shape == (1,) and agree([t.ours[0], *(x[0, ...] for x in t.ours[1:])], t.theirs)


@values("Log1p")
def tiny_complex(t):
    """TensorFlow drops the square of a tiny imaginary part, which shows in complex128."""
    is_tiny = abs(t.case.inputs[0].imag) < 1e-7
    is_close = agree(*([x[0].astype(np.complex64)] for x in (t.ours, t.theirs)))
    return t.ours[0].dtype == np.complex128 and is_close and _agree_where(t, lambda *_: ~is_tiny)


@values("RGBToHSV|HSVToRGB|Adjust(Hue|Saturation)")
def no_colour(t):
    """A pixel with a channel that is not finite has no hue."""
    return _agree_where(t, lambda *_: np.isfinite(t.case.inputs[0]).all(-1, keepdims=True))


@values("Erfc?")
def erf_of_infinity(t):
    """TensorFlow's float64 kernel gives NaN for an infinity."""
    return t.ours[0].dtype == np.float64 and _agree_where(t, lambda *_: ~np.isinf(t.case.inputs[0]))


@values("Mean")
def mean_of_no_complex_numbers(t):
    """It is NaN, as for real numbers; TensorFlow gives 0."""
    return np.iscomplexobj(x := t.case.inputs[0]) and not x.size and _agree_where_finite(t)


@values("StringFormat")
def formatted_complex(t):
    """Both show complex numbers as question marks, which TensorFlow lays out unlike other tensors."""
    return t.any_input(np.iscomplexobj)


@values("StringFormat")
def no_booleans_shown(t):
    """TensorFlow leaves out the brackets if it shows none of a bool tensor's elements."""
    return t.any_input(lambda x: x.dtype == bool and (not x.size or t.case.attrs.get("summarize") == 0))


@values("SparseAdd")
def threshold_of_another_type(t):
    """TensorFlow reads the threshold's bytes as if it had the type of the values."""
    return t.case.inputs[1].real.dtype != t.case.inputs[-1].dtype


@values("NonMaxSuppressionV5")
def soft_scores_in_half(t):
    """TensorFlow decays the scores in half precision, so that near ties fall differently."""
    return t.any_input(_is_half) and t.case.inputs[-1] > 0 and _agree_where(t, lambda k, x, y: k > 0)


@values("FusedBatchNormGradV3")
def empty_volume(t):
    """TensorFlow forgets to restore the rank of an empty input."""
    return t.ours[0].ndim == 5 and not t.ours[0].size and agree(t.ours[1:], t.theirs[1:])
