"""Turn a function of one element into a function of a block of them, stacked along a new first axis.

A tensor that depends on the element gains that axis, and is a *block*. Any other is computed once. A rule
gets the node, whose inputs are already rewritten, and gives its outputs, or None if it cannot.

Where the new function succeeds, each row of its results is what the old one gives for that row. It may fail
where the old one would not, as for byte strings of unequal lengths, so its caller must then try that.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tailrace.core import dtypes, shapes
from tailrace.core.errors import OpError
from tailrace.core.static import Static
from tailrace.graph.inference import infer_outputs
from tailrace.graph.nodes import Function, Node, Output, constant, new_node, placeholder
from tailrace.graph.passes.driver import Pass
from tailrace.graph.passes.prepare import prepare


class _Operand(NamedTuple):
    tensor: Output
    is_block: bool
    static: Static  # of one row, if it is a block

    @property
    def rank(self) -> int:
        return len(self.static.shape or ())


_Rule: TypeAlias = Callable[..., Output | Sequence[Output] | None]
_rules: dict[str, _Rule] = {}


class _NoRuleError(Exception):
    pass


def _rule(*op_names: str) -> Callable[[_Rule], _Rule]:
    def add(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(op_names, rule))
        return rule

    return add


def _new(op_name: str, *inputs: Output, **attrs: Any) -> Output:
    return Output(new_node(op_name, op_name, inputs, **attrs), 0)


def _again(node: Node, *inputs: Output, **changes: Any) -> list[Output]:
    """The node's op on other inputs, with some other attributes."""
    return Node(node.name, node.op_name, inputs or node.inputs, {**node.attrs, **changes}).outputs


def _shape(x: Output, start: int, count: int, dtype: dtypes.DType = dtypes.int32) -> Output:
    bounds = constant("start", [start]), constant("count", [count])
    return _new("Slice", _new("Shape", x, T=x.dtype, out_type=dtype), *bounds, T=dtype, Index=dtypes.int32)


def _after(first: Output, rest: Output) -> Output:
    return _new("ConcatV2", first, rest, constant("axis", 0), N=2, T=rest.dtype)


def _as_block(x: _Operand, like: Output) -> Output:
    if x.is_block:
        return x.tensor
    shape = _after(_shape(like, 0, 1), _shape(x.tensor, 0, x.rank))
    return _new("BroadcastTo", x.tensor, shape, T=x.tensor.dtype)


def _as_blocks(operands: Sequence[_Operand]) -> list[Output]:
    like = next(x.tensor for x in operands if x.is_block)
    return [_as_block(x, like) for x in operands]


def _shifted(axis: Any) -> Any:
    return axis + (axis >= 0)


def _constant(x: _Operand, change: Callable[[Any], Any]) -> Output:
    if x.is_block or x.static.value is None:
        raise _NoRuleError
    return constant(x.tensor.node.name, change(x.static.value), x.tensor.dtype)


@_rule("Equal", "NotEqual", "SelectV2")
def _broadcasting(node: Node, *operands: _Operand) -> list[Output]:
    """Also for any op with a formula. A block of lower rank gains axes after its first."""
    rank, inputs = max(x.rank for x in operands), []
    for x, is_block, static in operands:
        for _ in range(rank - len(static.shape or ()) if is_block else 0):
            x = _new("ExpandDims", x, constant("axis", 1), T=x.dtype)
        inputs.append(x)
    return _again(node, *inputs)


@_rule(
    *(
        "AsString",
        "Bucketize",
        "DecodeBase64",
        "DecodeCSV",
        "DecodeCompressed",
        "DecodePaddedRaw",
        "DecodeRaw",
    ),
    *("OnesLike", "RegexFullMatch", "RegexReplace", "StaticRegexFullMatch", "StaticRegexReplace"),
    *("StringLength", "StringLower", "StringStrip", "StringToHashBucket", "StringToHashBucketFast"),
    *("StringToHashBucketStrong", "StringToNumber", "StringUpper", "ZerosLike"),
)
def _of_any_rank(node: Node, _: _Operand, *settings: _Operand) -> list[Output] | None:
    return None if any(x.is_block for x in settings) else node.outputs


@_rule("ParseExampleV2")
def _parse(node: Node, record: _Operand, *settings: _Operand) -> list[Output] | None:
    """Only features of fixed shapes, since a batch would pad the others."""
    attrs = node.attrs
    is_fixed = all(map(shapes.is_known, attrs["dense_shapes"])) and len(node.dtypes) == len(attrs["Tdense"])
    return node.outputs if is_fixed and not record.rank and not any(x.is_block for x in settings) else None


@_rule("Assert")
def _check(node: Node, condition: _Operand, *_: _Operand) -> list[Output]:
    """The message does not matter, since the caller tries again row by row."""
    holds = _new("All", condition.tensor, constant("axes", range(condition.rank + condition.is_block)))
    node.inputs = [holds, holds]
    node.set_attrs({**node.attrs, "T": (dtypes.bool_,)})
    return []


@_rule("EnsureShape")
def _ensure_shape(node: Node, _: _Operand) -> list[Output]:
    return _again(node, shape=shapes.concatenate((None,), node.attrs["shape"]))


@_rule("Reshape")
def _reshape(node: Node, x: _Operand, shape: _Operand) -> list[Output] | None:
    if shape.is_block or shape.rank != 1:
        return None
    return _again(node, x.tensor, _after(_shape(x.tensor, 0, 1, shape.tensor.dtype), shape.tensor))


@_rule(
    *("All", "Any", "ArgMax", "ArgMin", "Cumprod", "Cumsum", "ExpandDims", "Max", "Mean", "Min", "Prod"),
    *("ReverseV2", "Sum"),
)
def _along_axes(node: Node, x: _Operand, axes: _Operand) -> list[Output]:
    return _again(node, x.tensor, _constant(axes, _shifted))


@_rule("ConcatV2")
def _concatenate(node: Node, *operands: _Operand) -> list[Output]:
    axis = _constant(operands[-1], _shifted)
    return _again(node, *_as_blocks(operands[:-1]), axis)


@_rule("Pack", "Unpack")
def _stack(node: Node, *operands: _Operand) -> list[Output]:
    return _again(node, *_as_blocks(operands), axis=_shifted(node.attrs["axis"]))


@_rule("OneHot")
def _one_hot(node: Node, _: _Operand, *settings: _Operand) -> list[Output] | None:
    return None if any(x.is_block for x in settings) else _again(node, axis=_shifted(node.attrs["axis"]))


@_rule("Squeeze")
def _squeeze(node: Node, x: _Operand) -> list[Output] | None:
    axes = node.attrs["squeeze_dims"] or [k for k, length in enumerate(x.static.shape or ()) if length == 1]
    return _again(node, squeeze_dims=tuple(map(_shifted, axes))) if axes else None


@_rule("Transpose")
def _transpose(node: Node, x: _Operand, order: _Operand) -> list[Output]:
    return _again(node, x.tensor, _constant(order, lambda axes: [0, *_shifted(axes)]))


@_rule("Pad")
def _pad(node: Node, x: _Operand, amounts: _Operand) -> list[Output]:
    return _again(node, x.tensor, _constant(amounts, lambda pairs: [(0, 0), *pairs]))


@_rule("StridedSlice")
def _slice(node: Node, x: _Operand, *bounds: _Operand) -> list[Output] | None:
    if any(bound.is_block for bound in bounds):
        return None
    masks = {name: mask << 1 for name, mask in node.attrs.items() if name.endswith("_mask")}
    masks |= {name: masks[name] | 1 for name in ("begin_mask", "end_mask")}
    longer = (_after(constant("all", [1], bound.tensor.dtype), bound.tensor) for bound in bounds)
    return _again(node, x.tensor, *longer, **masks)


@_rule("GatherV2")
def _gather(node: Node, table: _Operand, indices: _Operand, axis: _Operand) -> list[Output] | None:
    if node.attrs["batch_dims"] or table.is_block == indices.is_block:
        return None
    if table.is_block:
        return _again(node, table.tensor, indices.tensor, _constant(axis, _shifted))
    return node.outputs if axis.static.integer() == 0 else None


class _Vectorizer(Pass):
    def __init__(self, operands: dict[Output, _Operand]) -> None:
        super().__init__()
        self.operands = operands  # for each of the old function's tensors

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        operands = [self.operands[x] for x in original.inputs]
        statics = infer_outputs(node.op, node.attrs, [x.static for x in operands])
        if (node.effect and node.op_name != "Assert") or any(x.shape is None for x in statics):
            raise _NoRuleError
        is_block = any(x.is_block for x in operands)
        outputs: Any = node.outputs
        if is_block and node.op_name == "Shape":  # All rows have the same.
            outputs, is_block = [_shape(node.inputs[0], 1, operands[0].rank, node.attrs["out_type"])], False
        elif is_block:
            rule = _rules.get(node.op_name, _broadcasting if node.op.expr else None)
            if rule is None or (outputs := rule(node, *operands)) is None:
                raise _NoRuleError
        if node.effect:
            self.add(node)
        for old, new, static in zip(original.outputs, outputs, statics, strict=True):
            self.operands[old] = _Operand(new, is_block, static.without_value() if is_block else static)
        return outputs


def _prepared(function: Function) -> Function:
    return prepare(function.name, {x: x.dtype for x in function.params}, function.results, function.targets)


def vectorized(
    function: Function, rows: Sequence[shapes.Shape], others: Sequence[shapes.Shape]
) -> Function | None:
    """The first parameters, whose shapes are `rows`, become blocks. None if some op has no rule."""
    if None in rows:
        return None
    try:
        function = _prepared(function)
        statics = [Static(x.dtype, shape) for x, shape in zip(function.params, [*rows, *others], strict=True)]
        params = [placeholder(x.node.name, x.dtype) for x in function.params]
        operands = {x: _Operand(params[k], k < len(rows), statics[k]) for k, x in enumerate(function.params)}
        result = _Vectorizer(operands).run(function, params)
        result.results = [_as_block(operands[x], params[0]) for x in function.results]
        return _prepared(result)
    except (_NoRuleError, OpError):
        return None
