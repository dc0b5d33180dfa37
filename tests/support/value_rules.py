"""Where our results deliberately differ from TensorFlow's, for the differential test.

A rule names its ops, and says from the inputs and from TensorFlow's answers what ours must be. It gives an
`Expected`, or something false if it does not cover the case. Its docstring is the reason.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from tailrace.core import registry
from tests.support.expectations import Expected, is_finite, is_inexact
from tests.support.mutations import each_input, flat_inputs
from tests.support.worker import Refusal

VALUE_RULES = []


def values(ops, *, or_refusal=False):
    """Declare a rule for when TensorFlow gives results, or with `or_refusal` for whatever it does."""

    def register(rule):
        VALUE_RULES.append((ops, or_refusal, rule))
        return rule

    return register


def _is_half(x):
    return x.dtype.name in ("float16", "bfloat16")


def _has_non_finite(t):
    return t.any_input(lambda x: not is_finite(x).all())


def _with_input(case, position, value):
    inputs = list(case.inputs)
    inputs[position] = value
    return replace(case, inputs=tuple(inputs))


def _with_attrs(case, **attrs):
    return replace(case, attrs=case.attrs | attrs)


def _replaced(x, where, value):
    return np.where(where, np.array(value).astype(x.dtype), x)


def _made_finite(t):
    """TensorFlow's outcome with an arbitrary number for each NaN and infinity."""
    return t.ask(each_input(t.case, lambda x: _replaced(x, ~is_finite(x), 0.37) if is_inexact(x) else x))


def _leading(mask, outputs):
    """A mask of the first axes, for each output."""
    return [np.reshape(mask, np.shape(mask) + (1,) * (y.ndim - np.ndim(mask))) for y in outputs]


def _rounded_to(dtype, outputs):
    return [x.astype(dtype) if is_inexact(x) else x for x in outputs]


# Precision


@values(
    ".*Conv.*|BiasAddGrad|.*LSTM.*|.*MatMul.*|Einsum|.*(Sum|Mean|Prod|SqrtN).*|AvgPool.*|LRN.*|L2Loss"
    "|.*Softmax.*|SeluGrad|NonMaxSuppressionV5|ListDiff|Unique.*"
)
def halves_in_float32(t):
    """TensorFlow rounds partial results to half precision, and tells its zeros apart. We work in float32."""
    if not t.any_input(_is_half):
        return None
    attrs = {k: "float32" if v in ("float16", "bfloat16") else v for k, v in t.case.attrs.items()}
    wide = t.ask(
        replace(each_input(t.case, lambda x: x.astype(np.float32) if _is_half(x) else x), attrs=attrs)
    )
    arguments = zip(registry.lookup(t.case.op).inputs, t.case.inputs, strict=True)
    typed = flat_inputs(replace(t.case, inputs=[x for argument, x in arguments if argument.type == "T"]))
    dtype = (typed or [*filter(_is_half, flat_inputs(t.case))])[0].dtype
    return Expected(wide if isinstance(wide, Refusal) else _rounded_to(dtype, wide))


@values(".*", or_refusal=True)
def halves_without_a_kernel(t):
    """TensorFlow has no CPU kernel for this half type. Ours gives its float32 results, rounded."""
    return isinstance(t.theirs, Refusal) and t.theirs.error == "NotFoundError" and halves_in_float32(t)


@values("CTCLoss|CTCBeamSearchDecoder|Resize(Bicubic|Bilinear)Grad")
def single_precision_inside(t):
    """TensorFlow computes parts of these in float32 even for float64, or the gradient that comes in is."""
    is_double = t.any_input(lambda x: x.dtype == np.float64)
    return is_double and Expected(t.theirs, view=lambda ys: _rounded_to(np.float32, ys))


@values("FusedBatchNormGrad(V.)?")
def cancelling_terms(t):
    """The gradient of a lone scale is a sum that can cancel, so it is measured against the offset's."""
    return t.theirs[1].size == 1 and Expected(t.theirs, view=lambda ys: [ys[0], np.append(*ys[1:3])])


@values("FusedBatchNorm(V.)?")
def constant_channels(t):
    """They have no variance and become the offset, but for the rounding of the mean, which is magnified."""
    x, offset = t.case.inputs[0], t.case.inputs[2]
    is_covered = x.size and t.case.attrs.get("is_training", True) and x.shape[-1] == len(offset)
    return (
        is_covered
        and (x == x.reshape(-1, len(offset))[0]).all()
        and Expected(t.theirs, view=lambda ys: [ys[0] + 100, ys[1], ys[2] + 1, ys[3], ys[4] + 1])
    )


@values("Log1p")
def tiny_complex(t):
    """TensorFlow drops the square of a tiny imaginary part, which shows in complex128."""
    is_tiny = abs((x := t.case.inputs[0]).imag) < 1e-7
    return x.dtype == np.complex128 and Expected(
        t.theirs, view=lambda ys: [ys[0][~is_tiny], ys[0][is_tiny].astype(np.complex64)]
    )


# NaN and the infinities


@values(".*")
def complex_infinities(t):
    """Formulas differ for a complex element that is not finite, and in the infinities that they give."""
    if not (t.any_input(np.iscomplexobj) and registry.lookup(t.case.op).expr):
        return None
    is_ordinary = np.all(np.broadcast_arrays(*map(is_finite, t.case.inputs)), 0)
    # TensorFlow takes a power through the logarithm, so that its 0 ** 0 is NaN.
    is_one = t.case.op == "Pow" and t.case.inputs[1] == 0
    return Expected(
        t.theirs, [is_ordinary], or_else=[_replaced(np.full_like(t.theirs[0], np.nan), is_one, 1)]
    )


@values(
    "AudioSpectrogram|Mfcc|I?R?FFT(.D)?|LRN(Grad)?|ScaleAndTranslate(Grad)?|ImageProjectiveTransformV.|CTCLoss"
    "|Conv3DBackpropFilterV2|DepthwiseConv2dNativeBackprop.*|Matrix(Triangular)?Solve|.*MatMul.*|Einsum|Prod"
    "|EuclideanNorm"
)
def reach_of_nan(t):
    """Where TensorFlow has NaN or an infinity we may have another, or a number that depends on neither."""
    return (
        _has_non_finite(t)
        and isinstance(finite := _made_finite(t), list)
        and Expected(t.theirs, or_else=finite)
    )


@values("Conv3DBackpropFilterV2")
def nan_times_padding(t):
    """We multiply the gradient by the padding's zeros, as TensorFlow does only in 2-D."""
    return Expected(t.theirs, [is_finite(t.case.inputs[2]).all((0, 1, 2, 3))])


@values("SparseReduceMax(Sparse)?")
def nan_among_entries(t):
    """It is the maximum, as in a dense tensor. In TensorFlow that depends on its place."""
    entries = t.case.inputs[1]
    if not (is_inexact(entries) and np.isnan(entries).any()):
        return None
    marks = t.ask(_with_input(t.case, 1, np.isnan(entries).astype(entries.dtype)))
    return Expected(
        [
            _replaced(y, mark > 0, np.nan) if is_inexact(y) else y
            for y, mark in zip(t.theirs, marks, strict=True)
        ]
    )


@values("Betainc")
def endless_parameter(t):
    """We give the limit where TensorFlow gives NaN."""
    return Expected(t.theirs, [~np.isinf(t.case.inputs[0]) & ~np.isinf(t.case.inputs[1])])


@values("RGBToHSV|HSVToRGB|Adjust(Hue|Saturation|Contrast)")
def no_colour(t):
    """A pixel with a channel that is not finite has no hue, and an amount that is NaN no meaning."""
    images, *amounts = t.case.inputs
    if np.isnan(amounts).any() or (t.case.op != "AdjustContrast" and np.isinf(amounts).any()):
        return Expected(t.theirs, [False])
    return t.case.op != "AdjustContrast" and Expected(t.theirs, [is_finite(images).all(-1, keepdims=True)])


@values("CumulativeLogsumexp")
def nan_spreads_onward(t):
    """TensorFlow's running total forgets a NaN."""
    x, axis = t.case.inputs
    counts = t.ask(replace(t.case, op="Cumsum", inputs=(np.isnan(x).astype(np.int32), axis)))
    return np.isnan(x).any() and Expected([_replaced(t.theirs[0], counts[0] > 0, np.nan)])


@values("MaxPool(V2|3D)?")
def pooled_nan(t):
    """We skip NaN, as TensorFlow does only in 2-D space. Either may give the lowest number for -inf."""
    if not _has_non_finite(t):
        return None
    x = t.case.inputs[0]
    lowest = np.nextafter(*np.array([-np.inf, 0]).astype(x.dtype))
    skipped = t.ask(_with_input(t.case, 0, _replaced(x, np.isnan(x), -np.inf)))
    return Expected(skipped, view=lambda ys: [np.maximum(ys[0], lowest)])


@values("NonMaxSuppressionV.")
def box_with_nan(t):
    """It overlaps nothing. TensorFlow's choice depends on the order in which it compares with NaN."""
    boxes = t.case.inputs[0]
    is_bad = ~is_finite(boxes).all(1, keepdims=True)
    return is_bad.any() and Expected(t.ask(_with_input(t.case, 0, _replaced(boxes, is_bad, 0))))


@values("NonMaxSuppressionWithOverlaps")
def threshold_of_nan(t):
    """No overlap exceeds it. TensorFlow suppresses none either, but loses the order."""
    threshold = t.case.inputs[3]
    return np.isnan(threshold).any() and Expected(
        t.ask(_with_input(t.case, 3, np.full_like(threshold, np.inf)))
    )


@values("ImageProjectiveTransformV.")
def endless_transform(t):
    """No pixel lies at an infinite position."""
    return Expected(t.theirs, _leading(is_finite(t.case.inputs[1]).all(1), t.theirs))


@values("QuantizeV2|Dequantize")
def endless_range(t):
    """A range with an end that is not finite has no steps, and C++ leaves NaN as an integer undefined."""
    (x, low, high), axis = t.case.inputs, t.case.attrs.get("axis", -1)
    has_steps = (is_finite(low) & is_finite(high)).reshape(t.theirs[-1].shape if t.theirs[1:] else -1)
    along = has_steps.reshape([-1 if k == axis else 1 for k in range(x.ndim)])
    return Expected(t.theirs, [along & ~np.isnan(x), has_steps, has_steps])


@values("FakeQuantWithMinMaxVars.*")
def endless_fake_range(t):
    """A range with an end that is not finite has no steps."""
    return Expected(t.theirs, [is_finite(t.case.inputs[-2]) & is_finite(t.case.inputs[-1])] * 3)


@values("Erfc?")
def erf_of_infinity(t):
    """TensorFlow's float64 kernel gives NaN for an infinity, though the limit for any large number."""
    x = t.case.inputs[0]
    return x.dtype == np.float64 and Expected(t.ask(_with_input(t.case, 0, x.clip(-100, 100))))


@values("Mean")
def mean_of_no_complex_numbers(t):
    """It is NaN, as for real numbers; TensorFlow gives 0."""
    x = t.case.inputs[0]
    return np.iscomplexobj(x) and not x.size and Expected([np.full_like(t.theirs[0], np.nan)])


@values("Cast")
def cast_out_of_range(t):
    """C++ leaves undefined the conversion of a float that the integer type cannot hold."""
    x, dtype = t.case.inputs[0], t.theirs[0].dtype
    if not is_inexact(x) or dtype.kind not in "iu":
        return None
    x, limits = x.real.astype(np.float64), np.iinfo(dtype)
    return Expected(t.theirs, [(limits.min - 1 < x) & (x < limits.max + 1)])


# Matrices


def is_regular(matrices):
    """For each of a batch, whether it is finite and far enough from singular for rounding not to decide."""
    finite = is_finite(matrices).all((-2, -1), keepdims=True)
    if not matrices.size:
        return finite[..., 0, 0]
    return np.linalg.cond(np.where(finite, matrices, 0).astype(np.complex128)) < 1e5


def _lower_mirrored(x):
    x = x.astype(np.complex128)
    return np.tril(x, -1) + np.tril(x, -1).conj().mT + x.real * np.eye(x.shape[-1])


@values("Cholesky")
def failed_factor(t):
    """Where a matrix is not positive definite, our lower triangle is NaN. TensorFlow sets only part of it."""
    (factors,), matrices = t.theirs, _lower_mirrored(t.case.inputs[0])
    is_clear, is_lower = is_regular(matrices)[..., None, None], np.tri(factors.shape[-1], dtype=bool)
    has_failed = (np.linalg.eigvalsh(np.where(is_clear, matrices, 0)) < 0).any(-1)[..., None, None]
    return Expected([_replaced(_replaced(factors, has_failed, np.nan), ~is_lower, 0)], [is_clear | ~is_lower])


@values("Lu|Matrix(Inverse|Solve|SolveLs)|(Log)?MatrixDeterminant")
def singular_matrix(t):
    """Rounding decides the result for a matrix that is singular, and pivoting for one that is not finite."""
    matrices = t.case.inputs[0]
    is_clear = is_finite(matrices).all((-2, -1)) if t.case.op == "MatrixDeterminant" else is_regular(matrices)
    return Expected(
        t.theirs,
        _leading(is_clear, t.theirs),
        or_else=[np.full_like(y, np.nan) if is_inexact(y) else y for y in t.theirs],
    )


def _gram(x):
    return x.conj().mT @ x


@values("Qr")
def dependent_columns(t):
    """From the first column that depends on earlier ones, any orthonormal basis will do."""
    matrices = t.case.inputs[0]
    count = t.theirs[0].shape[-1]
    is_fixed = np.stack([is_regular(matrices[..., : k + 1]) for k in range(count)] or [False], -1)

    def view(factors):
        q, r = factors
        fixed = np.where(is_fixed[..., None, :], q, 0), np.where(is_fixed[..., None], r, 0)
        return [*fixed, q @ r, _gram(q), np.tril(r, -1)]

    return matrices.size and Expected(t.theirs, _leading(is_finite(matrices).all((-2, -1)), t.theirs), view)


@values("Svd|SelfAdjointEigV2")
def choice_of_vectors(t):
    """LAPACK and Eigen choose their signs differently. They must be orthonormal and rebuild the matrix."""
    attrs, defined = t.case.attrs, _leading(is_finite(t.case.inputs[0]).all((-2, -1)), t.theirs)
    if len(t.theirs) == 1 or False in (
        attrs.get("compute_uv"),
        attrs.get("compute_v"),
    ):  # TensorFlow leaves them unset.
        return Expected(t.theirs, [defined[0], False, False])

    def view(outputs):
        scales, *bases = outputs
        left, right = (basis[..., : scales.shape[-1]] for basis in (bases[0], bases[-1]))
        return [scales, left * scales[..., None, :] @ right.conj().mT, *map(_gram, bases)]

    return Expected(t.theirs, defined, view)


# Orders


@values("TopKV2")
def unsorted_top(t):
    """Without `sorted`, any order will do."""

    def view(outputs):
        return [np.take_along_axis(y, outputs[1].argsort(), -1) for y in outputs]

    return not t.case.attrs.get("sorted", True) and Expected(t.theirs, view=view)


@values("SparseReorder")
def repeated_indices(t):
    """TensorFlow's sort is not stable. Ours is."""
    indices, entries, _ = t.case.inputs
    return Expected([t.theirs[0], entries[sorted(range(len(indices)), key=indices.tolist().__getitem__)]])


def _first_alike(scores):
    """For each class, the first one that has all the same scores."""
    by_class = np.moveaxis(scores, -1, 0).reshape(scores.shape[-1], -1)
    return ((by_class[:, None] == by_class).all(2) | np.eye(len(by_class), dtype=bool)).argmax(1)


def _renamed(classes, alike):
    return np.where(
        np.isin(classes, range(len(alike))), alike.take(classes.astype(int), mode="clip"), classes
    )


@values("CTCBeamSearchDecoder")
def ties_among_paths(t):
    """Of classes with the same scores, either may be chosen. Scores that are not finite rank no paths."""
    logits, count = t.case.inputs[0], len(t.theirs) // 3
    alike, is_ranked = _first_alike(logits), is_finite(logits).all((0, 2))
    is_blank_tied = alike[-1] != len(alike) - 1  # Paths of different lengths then tie.
    lengths_vary = bool(is_blank_tied or not is_ranked.all())

    def view(outputs):
        found = [outputs[-1][is_ranked].astype(np.float32)]
        for places, labels in zip(outputs[:count], outputs[count:], strict=False):
            kept = is_ranked.take(places[:, 0], mode="clip") & (not is_blank_tied)
            found += [places[kept], _renamed(labels, alike)[kept]]
        return [*found, *(shape[: 2 - lengths_vary] for shape in outputs[2 * count : -1])]

    is_covered = not is_ranked.all() or (alike != np.arange(len(alike))).any()
    return is_covered and Expected(t.theirs, view=view, may_differ_in_shape=lengths_vary)


@values("CombinedNonMaxSuppression")
def tied_classes(t):
    """Classes with the same scores come in either order."""
    alike = _first_alike(t.case.inputs[1])

    def view(outputs):
        boxes, scores, classes, counts = outputs
        order = np.lexsort([*np.moveaxis(boxes, -1, 0), -scores])
        return [
            np.take_along_axis(boxes, order[..., None], 1),
            scores,
            _renamed(classes, alike),
            counts,
        ]

    return (alike != np.arange(len(alike))).any() and Expected(t.theirs, view=view)


@values("(Lower|Upper)Bound")
def unsorted_row(t):
    """A search of a row that is out of order, or holds NaN, has no right answer."""
    rows = t.case.inputs[0]
    return Expected(t.theirs, [(np.sort(rows) == rows).all(1, keepdims=True)])


@values("SparseAddGrad")
def unordered_indices(t):
    """TensorFlow takes for granted that the indices are in order and distinct. Repeats have no gradient."""
    gradient, *indices = t.case.inputs
    found = [np.unique(x, True, True, True, axis=0) for x in indices]
    ordered = t.ask(replace(t.case, inputs=(gradient[found[2][1]], *(distinct for distinct, *_ in found))))
    repeated = np.concatenate([distinct[counts > 1] for distinct, _, _, counts in found])
    return Expected(
        [y[places.ravel()] for y, (_, _, places, _) in zip(ordered, found, strict=False)],
        [~(x[:, None] == repeated).all(2).any(1) for x in indices[:2]],
    )


@values("SetSize")
def unordered_sets(t):
    """Told not to check the order, TensorFlow counts only each set's last run of members."""
    indices, members, shape = t.case.inputs
    order = np.lexsort(indices.T[::-1])
    return Expected(t.ask(replace(t.case, inputs=(indices[order], members[order], shape))))


@values("SparseReshape")
def negative_indices(t):
    """Neither checks them, and C++ divides them differently."""
    return Expected(t.theirs, [(t.case.inputs[0] >= 0).all(1, keepdims=True)])


# Memory that TensorFlow returns without having written it


@values("Empty|I?RFFT(.D)?|MatrixSolveLs|SparseSegment.*Grad|DepthwiseConv2dNativeBackpropFilter")
def unset_memory(t):
    """It holds zeros here, as a sum of nothing should."""
    is_unset = not t.case.attrs.get("init") if t.case.op == "Empty" else t.any_input(lambda x: not x.size)
    return is_unset and Expected([np.full_like(y, b"" if y.dtype == object else 0) for y in t.theirs])


@values("Fingerprint")
def fingerprint_of_nothing(t):
    """TensorFlow sets none for rows without elements. It is that of the empty string."""
    rows = t.case.inputs[0]
    return not rows.size and Expected(t.ask(_with_input(t.case, 0, np.full(len(rows), b"", object))))


@values("FusedBatchNorm(V.)?")
def unset_reserves(t):
    """The reserved outputs serve only the gradient in training."""
    is_unused = not t.case.inputs[0].size or t.case.attrs.get("is_training") is False
    return is_unused and Expected(t.theirs, [True] * 3 + [False] * 3)


@values("BlockLSTM(V2)?")
def steps_not_taken(t):
    """Beyond the last step, TensorFlow sets only the cell states and the outputs."""
    is_taken = np.arange(len(t.theirs[0]))[:, None, None] < t.case.inputs[0]
    return Expected([_replaced(y, ~is_taken, 0) for y in t.theirs])


@values("Parse(Sequence)?ExampleV2")
def scalar_record(t):
    """TensorFlow leaves the ragged splits of a single record unset. They are those of a batch of one."""
    record = t.case.inputs[0]
    if record.ndim or isinstance(batch := t.ask(_with_input(t.case, 0, record[None])), Refusal):
        return None
    pairs = zip(t.theirs, batch, strict=True)
    return Expected([y if x.shape != y.shape == (2,) and y[0] == 0 else x for x, y in pairs])


# Slips in TensorFlow's kernels


@values("ArgMax", or_refusal=True)
def narrow_axis(t):
    """TensorFlow reads four bytes of an int16 axis."""
    axis = t.case.inputs[1]
    return axis.dtype == np.int16 and Expected(t.ask(_with_input(t.case, 1, axis.astype(np.int32))))


@values("Cast")
def truncated_to_complex(t):
    """TensorFlow clears the whole fraction of a float64 that it truncates to complex64."""
    is_covered = (t.case.inputs[0].dtype, t.theirs[0].dtype) == (np.float64, np.complex64)
    return is_covered and Expected(_rounded_to(np.complex64, t.ask(_with_attrs(t.case, DstT="float32"))))


@values("DepthwiseConv2dNativeBackprop.*", or_refusal=True)
def dilated_gradient(t):
    """TensorFlow's CPU kernel ignores the dilations. They amount to zeros between the filter's taps."""
    dilations = t.case.attrs.get("dilations", [1] * 4)
    if (
        t.case.attrs.get("data_format") == "NCHW"
        or len(dilations) != 4
        or min(dilations) < 1
        or max(dilations[1:3]) == 1
    ):
        return None
    given, of_filter = t.case.inputs[1], t.case.op.endswith("Filter")
    shape = np.array(given if of_filter else given.shape, np.int32)
    if shape.shape != (4,) or shape.min() < 1:
        return None
    shape[:2] = (shape[:2] - 1) * dilations[1:3] + 1
    taps, spread = np.s_[:: dilations[1], :: dilations[2]], shape
    if not of_filter:
        spread = np.zeros(shape, given.dtype)
        spread[taps] = given
    plain = t.ask(_with_attrs(_with_input(t.case, 1, spread), dilations=[1] * 4))
    return Expected([plain[0][taps]] if of_filter and isinstance(plain, list) else plain)


@values("ScatterNdNonAliasingAdd")
def vector_of_rows(t):
    """Given a vector of row numbers, TensorFlow applies only the first update."""
    indices = t.case.inputs[1]
    return indices.ndim == 1 and Expected(t.ask(_with_input(t.case, 1, indices[:, None])))


@values("QuantizeV2")
def range_of_one_slice(t):
    """For an axis of length 1, TensorFlow gives scalar ranges where its shape function promises vectors."""
    return t.case.attrs.get("axis", -1) >= 0 and Expected([t.theirs[0], *map(np.atleast_1d, t.theirs[1:])])


@values("StringFormat")
def formatted_complex(t):
    """Both show complex numbers as question marks, which TensorFlow lays out unlike other tensors."""
    if not t.any_input(np.iscomplexobj):
        return None
    (text,) = t.ask(each_input(t.case, lambda x: np.full(x.shape, 987654) if np.iscomplexobj(x) else x))
    return Expected([np.array(text.item().replace(b"987654", b"?"), object)])


@values("StringFormat")
def no_booleans_shown(t):
    """TensorFlow leaves out the brackets if it shows none of a bool tensor's elements, unlike a number's."""
    as_numbers = each_input(t.case, lambda x: x.astype(np.int32) if x.dtype == bool else x)
    return t.any_input(lambda x: x.dtype == bool) and Expected(t.ask(as_numbers))


@values("SparseAdd")
def threshold_of_another_type(t):
    """TensorFlow reads the threshold's bytes as if it had the type of the values."""
    dtype, threshold = t.case.inputs[1].real.dtype, t.case.inputs[-1]
    alike = np.asarray(np.ceil(threshold) if dtype.kind in "iu" else threshold).astype(dtype)
    return dtype != threshold.dtype and Expected(t.ask(_with_input(t.case, -1, alike)))


@values("FusedBatchNormGradV3")
def empty_volume(t):
    """TensorFlow forgets to restore the rank of an empty input."""
    x = t.case.inputs[1]
    return x.ndim == 5 and not x.size and Expected([x, *t.theirs[1:]])


@values("Eig")
def order_of_eigenvalues(t):
    """It is not defined."""
    return Expected(t.theirs, view=lambda outputs: [np.sort(outputs[0].round(4))])


@values("TridiagonalSolve", or_refusal=True)
def ways_of_pivoting(t):
    """We always pivot, and never perturb. TensorFlow gives zeros for a singular matrix if it is complex."""
    if t.case.attrs.get("perturb_singular"):
        return Expected(Refusal("UnimplementedError", ""))
    pivoted = t.ask(replace(t.case, attrs={}))
    if isinstance(pivoted, Refusal):
        return None
    is_singular = (pivoted[0] == 0).all((-2, -1), keepdims=True) & (pivoted[0].dtype.kind == "c")
    return Expected(pivoted, (~is_singular,))


@values("BandedTriangularSolve", or_refusal=True)
def no_equations(t):
    """TensorFlow refuses an empty system."""
    bands, rhs = t.case.inputs
    if not (bands.ndim > 1 < rhs.ndim and bands.shape[-1] == 0 == rhs.shape[-2] and bands.shape[-2]):
        return None
    with suppress(ValueError):
        batch = np.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2])
        return Expected([np.zeros(batch + rhs.shape[-2:], rhs.dtype)])
    return None


@values("BesselY1")
def pole_in_single_precision(t):
    """TensorFlow gives NaN there, but minus infinity in float64."""
    return Expected([np.where(t.case.inputs[0] == 0, -np.inf, t.theirs[0])])


@values("RandomGammaGrad")
def far_in_a_tail(t):
    """TensorFlow's underflows to zero sooner."""
    return Expected(t.theirs, (t.theirs[0] != 0,))


@values("StatelessParameterizedTruncatedNormal")
def divided_among_threads(t):
    """TensorFlow's threads each start elsewhere in the stream. The first variate is the first thread's."""
    (x,) = t.theirs
    return x.size > 50 and Expected(t.theirs, (np.arange(x.size).reshape(x.shape) == 0,))
