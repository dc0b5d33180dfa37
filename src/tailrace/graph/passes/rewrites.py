"""The rules by which a graph is prepared, for the interpreter and the compiler alike."""

from collections.abc import Sequence

from tailrace.core import dtypes
from tailrace.core.opdef import OpRole
from tailrace.graph.nodes import Node, Output
from tailrace.graph.passes import complex_parts
from tailrace.graph.passes.driver import Inlined, RuleSet, draft

rewrite = RuleSet()
rewrite_for_replay = RuleSet()  # These keep all that matters to a gradient.


@rewrite(OpRole.IDENTITY, "PlaceholderWithDefault", "NoOp")
def bypass(node: Node) -> Sequence[Output]:
    return node.inputs


@rewrite_for_replay("Identity", "RefIdentity", "Snapshot", "GuaranteeConst", "PlaceholderWithDefault", "NoOp")
def bypass_unless_custom_gradient(node: Node) -> Sequence[Output] | None:
    return None if "_gradient" in node.attrs and node.inputs else node.inputs


@rewrite(OpRole.CALL)
def inline_call(node: Node) -> Inlined:
    return Inlined(node.attrs["f"], node.inputs)


@rewrite("Div", "RealDiv")
def multiply_by_reciprocal(node: Node) -> Output | None:
    """TensorFlow does so if the divisor is constant. The last bit matters to a floor, as in a resize."""
    (x, y), dtype = node.inputs, node.attrs["T"]
    if dtype.is_floating and y.node.is_constant and not x.node.is_constant:
        return draft("Mul", x, draft("Reciprocal", y, T=dtype), T=dtype)
    return None


@rewrite("BatchNormWithGlobalNormalization")
def upgrade_batch_norm(node: Node) -> Output | None:
    """The compiler takes the newer op."""
    (x, mean, variance, beta, gamma), attrs = node.inputs, node.attrs
    if attrs["T"] is not dtypes.float32:
        return None
    gamma = gamma if attrs["scale_after_normalization"] else draft("OnesLike", gamma, T=attrs["T"])
    options = {"T": attrs["T"], "epsilon": attrs["variance_epsilon"], "is_training": False}
    return draft("FusedBatchNorm", x, gamma, beta, mean, variance, **options)


@rewrite("DecodeAndCropJpeg")
def decode_in_two_halves(node: Node) -> Output | None:
    """The second half compiles. Other settings than the usual ones are left as they are."""
    attrs = node.attrs
    is_usual = (
        attrs["ratio"] == 1 and attrs["fancy_upscaling"] and attrs["dct_method"] in ("", "INTEGER_FAST")
    )
    if attrs["channels"] != 3 or not is_usual:
        return None
    options = {"recover": attrs["try_recover_truncated"], "in_part": attrs["acceptable_fraction"] < 1}
    samples = draft("_DecodeSamples", *node.inputs, named=node.name, _stands_for=node.op_name, **options)
    words, repeat, begin, size = samples.node.outputs
    return draft(
        "Slice", draft("_JpegColors", words, repeat), begin, size, T=dtypes.uint8, Index=dtypes.int32
    )


rewrite(*complex_parts.TRANSFORMS)(complex_parts.transform)
rewrite(*complex_parts.ARITHMETIC)(complex_parts.arithmetic)
rewrite(*complex_parts.REAL_VALUED)(complex_parts.real_valued)
rewrite(*complex_parts.LINEAR)(complex_parts.linear)


@rewrite(OpRole.FUSED)
def unfuse(node: Node) -> Output | None:
    from tailrace.graph.passes.unfusing import unfused  # Few graphs have these ops.

    return unfused(node)
