"""Compare compiled results and TensorFlow's with the same model computed in float64.

Usage: accuracy.py DIR [MODEL ...]
DIR is the folder that setup.sh filled. The reference is the frozen graph with float64 for float32,
interpreted. Errors are relative to the largest result, and each must be within 10 times TensorFlow's.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import Case, open_tailrace
from measuring import print_table

import tailrace as tr

FLOAT, DOUBLE = tr.float32.as_datatype_enum, tr.float64.as_datatype_enum
WIDER = {FLOAT: DOUBLE, tr.complex64.as_datatype_enum: tr.complex128.as_datatype_enum}
# A graph leaves out the types that are the defaults.
DEFAULT_TYPES = {
    "MaxPool": {"T": tr.float32},
    "LeakyRelu": {"T": tr.float32},
    "RFFT": {"Treal": tr.float32, "Tcomplex": tr.complex64},
    "ComplexAbs": {"T": tr.complex64, "Tout": tr.float32},
}
LIMIT = 10


def widen_attr(attr):
    if attr.type in WIDER:
        attr.type = WIDER[attr.type]
    if attr.list.type:
        attr.list.type[:] = [WIDER.get(dtype, dtype) for dtype in attr.list.type]
    if attr.tensor.dtype == FLOAT:
        attr.tensor.CopyFrom(tr.make_tensor_proto(tr.make_ndarray(attr.tensor).astype(np.float64)))


def spell_out_batch_norm(graph, node):
    """The op has no float64 form. In training it normalises by the batch's own statistics."""
    x, scale, offset, mean, variance = node.input[:5]
    is_last = not node.attr["data_format"].s.startswith(b"NC")

    def add(op, *inputs, value=None):
        new = graph.node.add(name=f"{node.name}/{len(graph.node)}", op=op, input=inputs)
        if value is not None:
            new.attr["value"].tensor.CopyFrom(tr.make_tensor_proto(value))
            new.attr["dtype"].type = new.attr["value"].tensor.dtype
        else:
            new.attr["T"].type = DOUBLE
        return new.name

    def spread(vector):
        return add("Reshape", vector, add("Const", value=np.int32([-1] if is_last else [-1, 1, 1])))

    def average(tensor):
        return add("Mean", tensor, add("Const", value=np.int32([0, 1, 2] if is_last else [0, 2, 3])))

    is_training = "is_training" not in node.attr or node.attr["is_training"].b
    epsilon = node.attr["epsilon"].f if "epsilon" in node.attr else 1e-4
    centred = add("Sub", x, spread(average(x) if is_training else mean))
    variance = average(add("Square", centred)) if is_training else variance
    inverse = add("Rsqrt", add("AddV2", variance, add("Const", value=np.float64(epsilon))))
    node.input[:] = add("Mul", centred, spread(add("Mul", inverse, scale))), spread(offset)
    node.op = "AddV2"
    node.attr.clear()
    node.attr["T"].type = DOUBLE


def keep_in_float32(graph, node):
    """For an op that gives no float64. These select or interpolate, so it costs about one rounding."""
    name, node.name, node.attr["T"].type = node.name, f"{node.name}/narrow", FLOAT
    for cast, source, types in (
        (f"{name}/in", node.input[0], (DOUBLE, FLOAT)),
        (name, node.name, (FLOAT, DOUBLE)),
    ):
        new = graph.node.add(name=cast, op="Cast", input=[source])
        new.attr["SrcT"].type, new.attr["DstT"].type = types
    node.input[0] = f"{name}/in"


def reference(case):
    graph = tr.freeze(tr.load(case.path).signatures[case.spec["signature"]])
    for node in list(graph.node):
        if node.op.startswith("FusedBatchNorm"):
            spell_out_batch_norm(graph, node)
    functions = graph.library.function
    for node in (*graph.node, *(node for function in functions for node in function.node_def)):
        for name, dtype in DEFAULT_TYPES.get(node.op, {}).items():
            node.attr[name].type = dtype.as_datatype_enum
        for attr in node.attr.values():
            widen_attr(attr)
    for node in [node for node in graph.node if node.op in ("MaxPool3D", "ResizeBilinear")]:
        keep_in_float32(graph, node)
    for signature in (function.signature for function in functions):
        for argument in (*signature.input_arg, *signature.output_arg):
            argument.type = WIDER.get(argument.type, argument.type)
    inputs = [x.astype(np.float64) if x.dtype == np.float32 else x for x in case.inputs]
    with tempfile.TemporaryDirectory() as folder:
        model = tr.load(tr.io.write_graph(graph, folder, "wide.pb", as_text=False))
    return model.run(["y:0"], {f"{name}:0": x for name, x in zip(case.spec["inputs"], inputs, strict=True)})[
        0
    ]


def main():
    models, rows = Path(sys.argv[1]) / "models", []
    for name in sys.argv[2:] or sorted(path.name for path in models.iterdir()):
        case = Case.read(models / name)
        os.environ["TAILRACE_JIT"] = "never"
        exact = reference(case)
        os.environ["TAILRACE_JIT"] = "always"
        results = open_tailrace(case)(case.inputs)[0], case.expected[0]
        ours, theirs = (abs(y - exact).max() / abs(exact).max() for y in results)
        rows.append([name, float(ours), float(theirs), float(ours / theirs)])
    print_table(["Largest error", "tailrace", "TensorFlow", "Ratio"], rows)
    sys.exit(any(ratio > LIMIT for *_, ratio in rows))


if __name__ == "__main__":
    main()
