"""Why an outcome may differ from TensorFlow's. docs/differences.md tells users the same."""

import re

import numpy as np

from tests.support.expectations import is_finite
from tests.support.malformed import is_malformed
from tests.support.value_rules import VALUE_RULES, is_regular
from tests.support.worker import CRASH, Refusal

# What TensorFlow's CPU kernels lack, by op and by their complaint. We run it, or find another fault, and
# there is nothing to compare with unless a value rule finds something.
LACKING = [
    (".*", "Could not find device for node|No OpKernel was registered"),
    ("DecodeProtoV2", "must contain at least one value"),
    ("ToBool", "cannot be converted to a boolean"),
    (".*(Conv|Pool).*", "only support(s|ed)? (the |for )?ND?HWC|not (yet )?support dilat"),
    ("Conv2DBackpropInput", "grouped convolutions are not supported"),
    ("Conv2DBackpropFilter", "does not have enough elements, requested 0"),
    ("FusedBatchNormGrad.*", "only support NHWC"),
    ("Conv3D.*", "only supports dilated rates of 1|must have the same number of channels"),
    ("MaxPool3DGradGrad", "received empty tensor"),
    ("LSTMBlockCell", "is empty"),
    ("Fused(ResizeAnd)?PadConv2D", "can't be empty"),
    ("QuantizeAndDequantizeV[24]", "input_min must be a scalar"),  # even with an axis
    ("SparseDenseCwise.*", "ranks between 1 and 5"),
    ("SparseSliceGrad", "aren't all propagated"),  # for indices out of order
    ("Tile", "data type is not supported"),
    ("Where", "No WhereOp available"),
    ("StatelessRandomUniformFullInt", "Invalid seed type"),
]

# Bad input that both refuse, but with different classes, by op and by our complaint.
OTHER_CLASS = [
    (".*(Conv|Pool).*", "must be 1 for the batch and the channels|(dilations|ksize) must be positive"),
    (".*Conv.*", "the filter needs taps|channels must be a multiple of"),
    ("Extract(Image|Volume)Patches", "(ksizes|strides|dilations) must be positive"),
    ("MaxPool.*", "cannot pool channels|NCHW_VECT_C"),
    ("QuantizeV2|Dequantize", "MIN_FIRST cannot"),
    ("UnsortedSegmentJoin", "the shape of segment_ids and the start"),
    ("Einsum", "must be equal, but are 0 and"),
    ("Range", "array is too big"),
    ("EncodeJpeg(VariableQuality)?", "sides are 1 to"),
    ("EditDistance|SetSize|SparseReduce.*", "which is outside shape"),
    ("EditDistance", "must be sorted"),
    ("SparseSliceGrad", "are not in the input"),
    ("ComplexAbs|Real|Imag|Angle", "the parts of complex"),
]


def _is_listed(complaints, op, outcome):
    return isinstance(outcome, Refusal) and any(
        re.fullmatch(ops, op) and re.search(words, outcome.message) for ops, words in complaints
    )


def expectations(t):
    """The rules that cover a trial, each with what it expects."""
    for ops, or_refusal, rule in VALUE_RULES:
        if (
            re.fullmatch(ops, t.case.op)
            and (or_refusal or isinstance(t.theirs, list))
            and (expected := rule(t))
        ):
            yield rule, expected


@np.errstate(all="ignore")
def excuse(t, ours):
    """Why our outcome may differ from TensorFlow's, or None."""
    op, is_refused = t.case.op, isinstance(ours, Refusal)
    if is_refused and "the kernel failed" in ours.message:
        return None
    covering = dict(expectations(t))
    for rule, expected in covering.items():
        if expected.admits(ours):
            return rule.__doc__
    if t.theirs == CRASH:
        return "TensorFlow aborts or hangs."
    if _is_listed(LACKING, op, t.theirs) and not any(isinstance(x.outcome, list) for x in covering.values()):
        return "TensorFlow's CPU kernel lacks it."
    if isinstance(t.theirs, Refusal) and _is_listed(OTHER_CLASS, op, ours):
        return "Both refuse the input."
    if is_refused and ours.error in ("InvalidArgumentError", "UnimplementedError") and is_malformed(t):
        return "The input is malformed, and TensorFlow does not check."
    if _asks_for_the_accurate_dct(t.case) and _is_listed([(op, "accurate DCT is not supported")], op, ours):
        return "Pillow lacks it."
    if _is_listed([("DecodeCompressed", "is truncated")], op, ours):
        return "TensorFlow gives what it can of a stream that is cut short."
    if (
        not is_refused
        and t.case.attrs.get("input_encoding") == "UTF-16"
        and any(x[:2] == b"\xff\xfe" for x in t.case.inputs[0].flat)
    ):
        return "TensorFlow keeps the byte order of the last string that it has read."
    complaints = " ".join(x.message for x in (ours, t.theirs) if isinstance(x, Refusal))
    if "not invertible" in complaints and not is_regular(t.case.inputs[0]).all():
        return "Whether a matrix is found singular depends on rounding, and on how NaN is pivoted."
    if "no eigenvalues" in complaints and not is_finite(t.case.inputs[0]).all():
        return "TensorFlow refuses only some matrices that are not finite."
    return None


def _asks_for_the_accurate_dct(case):
    return case.attrs.get("dct_method") == "INTEGER_ACCURATE" and case.attrs.get("fancy_upscaling") is False
