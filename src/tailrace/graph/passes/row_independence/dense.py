"""Rules for ops on dense tensors. Most only say which axes the op maps over."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from tailrace.core.sizes import is_multiple, surely_below
from tailrace.core.static import Static
from tailrace.graph.passes.row_independence.facts import Fact, Kind, Labels, Rules, Step, require
from tailrace.ops.array.slicing import read_masks, strided_slice_key
from tailrace.ops.common.shape_functions import broadcast_shape

rule = Rules()


def _all_but(x: Fact, axes: Collection[int] = ()) -> list[int | None]:
    return [None if k in axes else k for k in range(x.rank)]


def _from_end(shape: Sequence[Any], broadcasts: bool = True) -> list[int | None]:
    return [None if broadcasts and n == 1 else k for k, n in enumerate(shape, -len(shape))]


def _inserted(labels: Labels, axis: int) -> Labels:
    axis %= len(labels) + 1
    return [*labels[:axis], None, *labels[axis:]]


def is_elementwise(step: Step) -> bool:
    return step.node.op.expr is not None or step.node.op.shape is broadcast_shape


@rule("StringJoin")
def elementwise(step: Step, *inputs: Fact) -> list[Fact]:
    """Where an op demands equal shapes, a uniform length of 1 would suit only a batch of 1."""
    broadcasts = step.node.op.shape is broadcast_shape or step.node.op_name in (
        "Equal",
        "NotEqual",
        "SelectV2",
    )
    axes = range(-max(x.rank for x in inputs), 0)
    if not step.attrs.get("incompatible_shape_error", True):
        lengths = ({x.shape[k] for x in inputs if x.rank >= -k} - {1} for k in axes)
        require(all(len(n) < 2 for n in lengths), "gives one value for the whole batch if shapes differ")
        step.inferred = [Static(step.node.dtypes[0], (None,) * len(axes))]
    return step.mapped([_from_end(x.shape, broadcasts) for x in inputs], axes)


@rule("""
    AsString Bucketize CheckNumerics CheckNumericsV2 DecodeBase64 EncodeBase64 OnesLike RegexFullMatch
    RegexReplace StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip
    StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber StringUpper
    Substr ZerosLike
""")
def _each_element(step: Step, x: Fact, *settings: Fact) -> list[Fact]:
    require(not any(setting.rank for setting in settings))
    return step.mapped([_all_but(x)], _all_but(x))


@rule("DecodePaddedRaw")
def _decode(step: Step, x: Fact, _: Fact) -> list[Fact]:
    return step.mapped([_all_but(x)], [*_all_but(x), None])


@rule("LookupTableFind LookupTableFindV2")
def _look_up(step: Step, table: Fact, keys: Fact, default: Fact) -> list[Fact]:
    """A scalar default means scalar values. Keys that are vectors would lose their axis."""
    require(not default.rank and step.inferred[0].rank == keys.rank, "has keys or values that may be vectors")
    return step.mapped([(), _all_but(keys)], _all_but(keys))


@rule("EnsureShape")
def _ensure_shape(step: Step, x: Fact) -> list[Fact]:
    fixed = [k for k, n in enumerate(step.attrs["shape"] or ()) if n is not None]
    require(x.axis not in fixed, "fixes the batch's length")
    return step.mapped([_all_but(x)], _all_but(x))


@rule("Select")
def _select(step: Step, *inputs: Fact) -> list[Fact]:
    return step.mapped([_all_but(x) for x in inputs], _all_but(inputs[1]))


@rule("BiasAdd BiasAddV1")
def _add_bias(step: Step, x: Fact, _: Fact) -> list[Fact]:
    channels = 1 if step.attrs.get("data_format") == "NCHW" else x.rank - 1
    return step.mapped([_all_but(x), [channels]], _all_but(x))


@rule("""
    AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches FusedBatchNorm
    FusedBatchNormV2 FusedBatchNormV3 LRN MaxPool MaxPool3D ResizeArea ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor SpaceToDepth
""")
def _each_image(step: Step, x: Fact, *_: Fact) -> list[Fact]:
    if step.attrs.get("is_training"):  # Keras's layer normalization puts the rows where the channels go.
        channels = step.attrs["data_format"].index("C")
        require(x.axis == channels, "normalizes by the batch's statistics")
        require(all(average.shape == (0,) for average in step.inputs[3:]), "fixes the batch's length")
        labels = [k if k == channels else None for k in range(x.rank)]
        return step.mapped([labels, [channels], [channels]], labels)
    _check_images(step, x)
    labels = _all_but(x, range(1, x.rank))
    return step.mapped([labels], labels)


def _check_images(step: Step, x: Fact) -> None:
    attrs = step.attrs
    windows = (attrs[name][0] for name in ("ksize", "ksizes", "strides") if name in attrs)
    require(all(n == 1 for n in windows) and not any(attrs.get("explicit_paddings", ())[:2]))
    require(attrs.get("data_format", "N").startswith("N"))
    # Some of these ops refuse to run on no images.
    require(x.kind is not Kind.ROWS or surely_below(0, x.length), "may get no images from a request")


@rule("Conv2DBackpropInput Conv3DBackpropInputV2")
def _transposed_convolution(step: Step, sizes: Fact, _: Fact, x: Fact) -> list[Fact]:
    _check_images(step, x)
    images, *others = step.unknowns.entries(sizes)
    require(images == x.shape[0] and len(others) == x.rank - 1 and not step.unknowns.varies(*others))
    labels = _all_but(x, range(1, x.rank))
    return step.mapped([None, (), labels], labels)


@rule("BatchToSpaceND SpaceToBatchND")
def _dilate(step: Step, x: Fact, block: Fact, margins: Fact) -> list[Fact]:
    """Between the two, each piece of an image counts as a call of its own."""
    step.expect(Kind.ROWS, x)
    step.expect(Kind.UNIFORM, margins)
    require(not x.axis and surely_below(0, x.length))
    if step.node.op_name == "SpaceToBatchND":
        length = step.unknowns.count(least=1)
        step.unknowns.blocks[length] = x.length, block.constants()
    else:
        length, made_with = step.unknowns.blocks.get(x.length, (None, None))
        require(made_with == block.constants())
    return [step.rows((length, *Fact(step.inferred[0]).shape[1:]))]


@rule("CombinedNonMaxSuppression")
def _suppress(step: Step, boxes: Fact, *_: Fact) -> list[Fact]:
    _check_images(step, boxes)
    first = [0, None, None, None]
    return step.mapped([first, first[:3]], first[:3], first[:2], first[:2], first[:1])


@rule("All Any ArgMax ArgMin EuclideanNorm Max Mean Min Prod ReduceJoin Sum")
def _reduce(step: Step, x: Fact, axes: Fact) -> list[Fact]:
    whole = {"All": Kind.ALL, "Max": Kind.MAX, "Min": Kind.MIN}.get(step.node.op_name)
    is_exact = x.static.dtype.is_integer or x.static.dtype.is_bool
    if whole and is_exact and x.kind in (Kind.ROWS, whole) and step.inferred[0].shape == ():
        step.expect(Kind.UNIFORM, axes)
        return [Fact(step.inferred[0], whole)]
    labels = _all_but(x, axes.axes(x.rank))
    return step.mapped([labels], [k for k in labels if k is not None or step.attrs.get("keep_dims")])


@rule("LogicalAnd")
def _both(step: Step, *inputs: Fact) -> list[Fact] | None:
    are_conditions = all(x.kind in (Kind.ALL, Kind.UNIFORM) and not x.rank for x in inputs)
    return [Fact(step.inferred[0], Kind.ALL)] if are_conditions else None


@rule("Greater GreaterEqual Less LessEqual")
def _bound(step: Step, a: Fact, b: Fact) -> list[Fact] | None:
    """A limit that the largest element keeps is one that all keep."""
    low, high = (a, b) if step.node.op_name.startswith("Less") else (b, a)
    is_limit = (low.kind, high.kind) in ((Kind.MAX, Kind.UNIFORM), (Kind.UNIFORM, Kind.MIN))
    return [Fact(step.inferred[0], Kind.ALL)] if is_limit and not (a.rank or b.rank) else None


@rule("Assert")
def _assert(step: Step, condition: Fact, *_: Fact) -> list[Fact]:
    if not condition.is_uniform:
        step.expect(Kind.ALL, condition)
    return []


@rule("Cumprod Cumsum CumulativeLogsumexp ReverseV2")
def _along_axes(step: Step, x: Fact, axes: Fact) -> list[Fact]:
    labels = _all_but(x, axes.axes(x.rank))
    return step.mapped([labels], labels)


@rule("LogSoftmax Softmax TopK TopKV2")
def _along_last_axis(step: Step, x: Fact, *_: Fact) -> list[Fact]:
    labels = _all_but(x, [x.rank - 1])
    return step.mapped([labels], *[labels] * len(step.node.dtypes))


@rule("MatrixBandPart")
def _each_matrix(step: Step, x: Fact, *_: Fact) -> list[Fact]:
    labels = _all_but(x, [x.rank - 2, x.rank - 1])
    return step.mapped([labels], labels)


@rule("ReverseSequence")
def _reverse_sequences(step: Step, x: Fact, _: Fact) -> list[Fact]:
    labels = _all_but(x, [step.attrs["seq_dim"] % x.rank])
    return step.mapped([labels, [step.attrs["batch_dim"] % x.rank]], labels)


@rule("DenseBincount")
def _count_in_rows(step: Step, *_: Fact) -> list[Fact]:
    require(step.inputs[0].rank == 2 and step.inputs[2].shape == (0,))
    return step.mapped([[0, None]], [0, None])


@rule("LowerBound UpperBound")
def _search(step: Step, *_: Fact) -> list[Fact]:
    return step.mapped([[0, None], [0, 1]], [0, 1])


@rule("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul")
def _multiply(step: Step, a: Fact, b: Fact) -> list[Fact]:
    def labels(x: Fact, matrix: Labels, *flags: str) -> Labels:
        stack = _from_end(x.shape[:-2], broadcasts=step.node.op_name != "BatchMatMul")
        return [*stack, *(matrix[::-1] if any(map(step.attrs.get, flags)) else matrix)]

    inputs = labels(a, ["i", None], "transpose_a", "adj_x"), labels(b, [None, "j"], "transpose_b", "adj_y")
    return step.mapped(inputs, [*range(2 - max(a.rank, b.rank), 0), "i", "j"])


@rule("Einsum")
def _einsum(step: Step, *inputs: Fact) -> list[Fact]:
    def labels(term: str, shape: Sequence[Any]) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *_from_end(shape[len(before) : len(shape) - len(after)] if dots else ()), *after]

    terms, result = step.attrs["equation"].replace(" ", "").split("->")
    named = [labels(term, x.shape) for term, x in zip(terms.split(","), inputs, strict=True)]
    return step.mapped(named, labels(result, [None] * (step.inferred[0].rank or 0)))


@rule("Transpose")
def _transpose(step: Step, x: Fact, order: Fact) -> list[Fact]:
    return step.mapped([_all_but(x)], order.axes(x.rank))


@rule("ExpandDims")
def _expand(step: Step, x: Fact, axis: Fact) -> list[Fact]:
    return step.mapped([_all_but(x)], _inserted(_all_but(x), *axis.constants()))


@rule("OneHot")
def _one_hot(step: Step, x: Fact, *_: Fact) -> list[Fact]:
    return step.mapped([_all_but(x)], _inserted(_all_but(x), step.attrs["axis"]))


@rule("Squeeze")
def _squeeze(step: Step, x: Fact) -> list[Fact]:
    dropped = {axis % x.rank for axis in step.attrs["squeeze_dims"]}
    require(dropped, "names no axes, and so would drop that of a batch of 1")
    return step.mapped([_all_but(x)], [k for k in range(x.rank) if k not in dropped])


@rule("Pack")
def _stack(step: Step, *inputs: Fact) -> list[Fact]:
    return step.mapped([_all_but(x) for x in inputs], _inserted(_all_but(inputs[0]), step.attrs["axis"]))


@rule("Unpack")
def _unstack(step: Step, x: Fact) -> list[Fact]:
    kept = [k for k in range(x.rank) if k != step.attrs["axis"] % x.rank]
    return step.mapped([_all_but(x)], *[kept] * len(step.node.dtypes))


@rule("ConcatV2")
def _concatenate(step: Step, *inputs: Fact) -> list[Fact]:
    labels = _all_but(inputs[0], inputs[-1].axes(inputs[0].rank))
    return step.mapped([labels] * (len(inputs) - 1), labels)


@rule("Split")
def _split(step: Step, axis: Fact, x: Fact) -> list[Fact]:
    labels = _all_but(x, axis.axes(x.rank))
    return step.mapped([(), labels], *[labels] * len(step.node.dtypes))


@rule("SplitV")
def _split_unevenly(step: Step, x: Fact, _: Fact, axis: Fact) -> list[Fact]:
    labels = _all_but(x, axis.axes(x.rank))
    return step.mapped([labels], *[labels] * len(step.node.dtypes))


@rule("MirrorPad Pad PadV2")
def _pad(step: Step, x: Fact, amounts: Fact, *_: Fact) -> list[Fact]:
    margins = step.unknowns.entries(amounts)
    labels = _all_but(x, [k // 2 for k, n in enumerate(margins) if n != 0])
    return step.mapped([labels], labels)


@rule("Slice")
def _slice(step: Step, x: Fact, begin: Fact, size: Fact) -> list[Fact]:
    bounds = list(zip(step.unknowns.entries(begin), step.unknowns.entries(size), x.shape, strict=True))
    cut = [k for k, (start, n, whole) in enumerate(bounds) if start != 0 or n not in (-1, whole)]
    require(not any(step.unknowns.varies(*bounds[k][:2]) for k in cut), "cuts by the batch's size")
    return step.mapped([_all_but(x, cut), None, None], _all_but(x, cut))


def slice_key(step: Step) -> tuple[Any, ...]:
    """The NumPy index of a StridedSlice. An unknown bound is some number that makes it take only a part."""
    step.expect(Kind.UNIFORM, *step.inputs[1:])
    begin, end, strides = (
        [n if type(n) is int else 2 for n in step.unknowns.entries(x)] for x in step.inputs[1:]
    )
    return strided_slice_key(begin, end, strides, read_masks(step.attrs))


@rule("StridedSlice")
def _strided_slice(step: Step, x: Fact, *_: Fact) -> list[Fact]:
    key, axes = slice_key(step), iter(range(x.rank))
    labels: list[int | None] = []
    for term in key:
        if term is ...:
            labels += [next(axes) for _ in range(x.rank - len(key) + key.count(None) + 1)]
        elif term is None:
            labels.append(None)
        elif isinstance(term, slice):
            axis = next(axes)
            labels.append(axis if not term.start and term.stop is None and term.step == 1 else None)
        else:
            next(axes)
    return step.mapped([_all_but(x)], labels)


@rule("Gather GatherV2 ResourceGather")
def _gather(step: Step, table: Fact, indices: Fact, axis: Fact | None = None) -> list[Fact]:
    is_variable = step.node.op_name == "ResourceGather"
    rank = Fact(table.static.content or Static(table.static.dtype)).rank if is_variable else table.rank
    shared = step.attrs.get("batch_dims", 0)
    shared += indices.rank if shared < 0 else 0
    require(not (is_variable and shared))
    (at,) = axis.axes(rank) if axis else [0]
    picks = [f"index {k}" for k in range(shared, indices.rank)]
    inputs = [() if is_variable else _all_but(table, [at]), [*range(shared), *picks]]
    return step.mapped(inputs, [*range(at), *picks, *range(at + 1, rank)])


@rule("GatherNd")
def _gather_slices(step: Step, table: Fact, indices: Fact) -> list[Fact]:
    depth, picks = indices.shape[-1], [f"index {k}" for k in range(indices.rank - 1)]
    require(type(depth) is int)
    return step.mapped([_all_but(table, range(depth)), [*picks, None]], [*picks, *range(depth, table.rank)])


@rule("Fill")
def _fill(step: Step, shape: Fact, value: Fact) -> list[Fact]:
    step.expect(Kind.UNIFORM, value)
    return [step.rows(step.unknowns.entries(shape))]


def _repeated(step: Step, x: Fact, before: Sequence[Any], after: Sequence[Any]) -> list[Fact]:
    """Rows stay as they are. A uniform tensor becomes rows where one slice of it is repeated for each."""
    result = step.rows(after)
    if not x.is_uniform:
        step.expect(Kind.ROWS, x)
        require(result.axis - result.rank == x.axis - x.rank)
    require(before[result.axis] == (1 if x.is_uniform else result.length), "repeats the batch")
    return [result]


@rule("BroadcastTo")
def _broadcast(step: Step, x: Fact, shape: Fact) -> list[Fact]:
    after = step.unknowns.entries(shape)
    return _repeated(step, x, (1,) * (len(after) - x.rank) + x.shape, after)


@rule("Tile")
def _tile(step: Step, x: Fact, multiples: Fact) -> list[Fact]:
    times = step.unknowns.entries(multiples)
    return _repeated(step, x, x.shape, [n * k for n, k in zip(x.shape, times, strict=True)])


def reshaped(step: Step, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    """The new lengths. A -1 stays unless it is sure to stand for a whole number."""
    if not all(surely_below(-1, n) for n in new):
        require(
            all(surely_below(0, n) for n in new if step.unknowns.varies(n)), "may deduce a length from none"
        )
    others = math.prod(n for n in new if n != -1)
    is_open = -1 in new and others != 0 and all(n == -1 or surely_below(-1, n) for n in new)
    if is_open and is_multiple(math.prod(old), others):
        return [math.prod(old) // others if n == -1 else n for n in new]
    return list(new)


@rule("Reshape")
def _reshape(step: Step, x: Fact, shape: Fact) -> list[Fact]:
    """Each call's elements stay together if as many slices lie before the rows' axis as did."""
    require(not x.is_uniform, "depends on the batch's size")
    step.expect(Kind.ROWS, x)
    unknowns, new = step.unknowns, reshaped(step, x.shape, step.unknowns.entries(shape))
    require(unknowns.varies(*new), "may move elements between rows")
    result = step.rows(new)
    is_in_place = math.prod(result.shape[: result.axis]) == math.prod(x.shape[: x.axis])
    is_same_count = unknowns.count_in(result.length) == unknowns.count_in(x.length)
    require(is_in_place and is_same_count, "moves elements between rows")
    return [result]
