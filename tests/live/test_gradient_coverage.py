"""The ops that have a gradient are TensorFlow's, and `tr.test.compute_gradient` gives its Jacobians."""

import importlib

import numpy as np
import pytest

import tailrace as tr
import tailrace.ops
from tailrace.core import dtypes, registry
from tailrace.core.bound_op import is_differentiable
from tailrace.ops.catalog import FAMILIES
from tailrace.ops.common.gradients import no_gradient
from tests.support.cases import assert_close, f32, noise
from tests.support.gradient_cases import complex_noise
from tools.oracle import tf

THEIRS = importlib.import_module("tensorflow.python.framework.ops")._gradient_registry
OPS = registry.all_ops()

# TensorFlow registers something for these, and we declare nothing.
UNDECLARED = {
    "autodiff differentiates their functions": "Case If While StatelessCase StatelessIf StatelessWhile",
    "TensorFlow's function only raises": "SparseDenseCwiseAdd SparseSparseMaximum SparseSparseMinimum",
    "they become While, If, handles and lists first; see test_first_version_gradients.py": """
        Enter Exit Merge NextIteration Switch RefEnter RefExit RefMerge RefNextIteration RefSwitch
        RefIdentity TensorArrayConcatV3 TensorArrayGatherV3 TensorArrayReadV3
        TensorArrayScatterV3 TensorArraySplitV3 TensorArrayWriteV3
    """,
}
# We have a gradient for these, and TensorFlow has none.
EXTRA = {
    "they pass their input on": "GuaranteeConst Snapshot",
    "it has a derivative": "HSVToRGB",
    "they make a second derivative work": """
        MaxPoolGradGradV2 MaxPoolGradWithArgmax RaggedFillEmptyRowsGrad SparseFillEmptyRowsGrad
        ResizeBicubicGrad ResizeBilinearGrad ResizeNearestNeighborGrad ScaleAndTranslateGrad
        SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2
        SparseSegmentSumGrad SparseSegmentSumGradV2
    """,
}
# We mark these as having no gradient, and TensorFlow does not.
MARKED = {
    "its function gives only None": "Ceil Floor FloorDiv Rint Round TruncateDiv",
    "it marks their older forms": "DrawBoundingBoxesV2 ExtractGlimpseV2 StatelessSampleDistortedBoundingBox",
}


def listed(by_reason):
    return {name for names in by_reason.values() for name in names.split()}


def can_carry_a_gradient(op, arguments):
    def types(argument):
        if isinstance(argument.type, dtypes.DType):
            return [argument.type]
        return op.attrs[argument.type].choices or dtypes.ALL

    return any(a.is_reference or any(map(is_differentiable, types(a))) for a in arguments)


def relevant():
    """No gradient passes through a dataset. TensorFlow says so of only some of their ops."""
    pipelines = {n for family, names in FAMILIES.items() if family.startswith("data.") for n in names.split()}
    return {
        n: op
        for n, op in OPS.items()
        if n not in pipelines and all(can_carry_a_gradient(op, x) for x in (op.inputs, op.outputs))
    }


def test_what_tensorflow_registers_has_a_gradient_or_is_marked():
    undeclared = {name for name, op in relevant().items() if op.grad is None}
    assert undeclared & set(THEIRS.list()) == listed(UNDECLARED)


def test_nothing_else_has_a_gradient():
    ours = {name for name, op in relevant().items() if op.grad not in (None, no_gradient)}
    assert ours - {name for name in THEIRS.list() if THEIRS.lookup(name)} == listed(EXTRA)


def test_what_is_marked_has_no_gradient_in_tensorflow():
    marked = {name for name, op in relevant().items() if op.grad is no_gradient}
    assert {name for name in marked if name not in THEIRS.list() or THEIRS.lookup(name)} == listed(MARKED)


PROGRAMS = {
    "two_arguments": (
        lambda m: lambda a, b: a @ b,
        [noise(2, 3, dtype="float64"), noise(3, 2, dtype="float64")],
    ),
    "complex": (lambda m: lambda z: z * z, [complex_noise(2)]),
    "complex_to_real": (lambda m: abs, [complex_noise(2)]),
    "python_scalar": (lambda m: lambda x: x * x, [1.0]),
    "unused_argument": (lambda m: lambda x, y: x + x, [f32([1, 2]), f32(3)]),
    "sparse": (
        lambda m: lambda x: m.raw_ops.GatherV2(params=x, indices=[1, 1], axis=0),
        [f32([[1, 2], [3, 4]])],
    ),
    "empty": (lambda m: lambda x: x * x, [noise(0, 2)]),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_compute_gradient(name):
    make, x = PROGRAMS[name]
    for ours, theirs in zip(*(m.test.compute_gradient(make(m), x) for m in (tr, tf)), strict=True):
        for got, want in zip(ours, theirs, strict=True):
            assert_close(got, want, 1e-9 if want.dtype == np.float64 else None)
