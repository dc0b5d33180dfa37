"""TensorFlow's client optimizes a function before it sends the parts, with ops that exist only in it.

Most are a plain op or two under another name, and are put back. The rest stay, and fail when called.

These edit the FunctionDef, and are not rules of a pass. An op that tailrace lacks has no attributes or named
outputs as a node, and a part with `_Send` and `_Recv` runs as it is, with its cycles and its control edges.
"""

import re
from typing import Any

from tailrace.core import dtypes, registry

ONEDNN_ADVICE = "set TF_ENABLE_ONEDNN_OPTS=0 for TensorFlow's client, which put these in the function"
_ONEDNN = re.compile("_Mkl(?:Native)?")


def is_onednn_op(name: str) -> bool:
    return bool(_ONEDNN.match(name))


def restore_plain_ops(definition: Any) -> None:
    """Change a FunctionDef."""
    moved: dict[str, str] = {}
    for node in list(definition.node_def):
        if node.op == "_UnaryOpsComposition":
            moved |= _split_composition(node, definition)
        elif is_onednn_op(node.op):
            moved |= _without_onednn(node, definition)
    for node in definition.node_def if moved else ():
        node.input[:] = [moved.get(name, name) for name in node.input]
    for output, name in list(definition.ret.items()):
        definition.ret[output] = moved.get(name, name)


def _add_after(node: Any, definition: Any, op_name: str, source: str, suffix: object) -> Any:
    added = definition.node_def.add(name=f"{node.name}/_{suffix}", op=op_name, device=node.device)
    added.input[:], added.attr["T"].type = [source, f"^{node.name}"], node.attr["T"].type
    return added


def _split_composition(node: Any, definition: Any) -> dict[str, str]:
    """The node becomes an Identity at the start of the chain. Its readers move to the end."""
    last = f"{node.name}:output:0"
    for k, name in enumerate(node.attr["op_names"].list.s):
        op = registry.lookup(name.decode(errors="replace"))
        last = f"{_add_after(node, definition, op.name, last, k).name}:{op.outputs[0].name}:0"
    node.op = "Identity"
    del node.attr["op_names"]
    return {f"{node.name}:y:0": last}


def _without_onednn(node: Any, definition: Any) -> dict[str, str]:
    stem, moved = _ONEDNN.sub("", node.op, count=1), {}
    if stem == "Conv2DWithBias":
        stem, node.attr["num_args"].i = "FusedConv2D", 1
        node.attr["fused_ops"].list.s.append(b"BiasAdd")
    elif stem == "Conv2DBackpropFilterWithBias":
        stem, bias = (
            "Conv2DBackpropFilter",
            _add_after(node, definition, "BiasAddGrad", node.input[2], "bias"),
        )
        if "data_format" in node.attr:
            bias.attr["data_format"].CopyFrom(node.attr["data_format"])
        moved[f"{node.name}:bias_grad:0"] = f"{bias.name}:output:0"
    elif stem in ("MaxPoolGrad", "MaxPool3DGrad") and node.input[3:] and node.input[3][:1] != "^":
        node.input[3] = "^" + node.input[3].partition(":")[0]  # It was the pool's workspace.
    if not stem.startswith("Quantize") and (op := registry.find(stem) or registry.find(f"_{stem}")):
        node.op = op.name
        if "T" in op.attrs and "T" not in node.attr:  # Some of them have it as a default.
            node.attr["T"].type = dtypes.float32.as_datatype_enum
        if "TArgs" in op.attrs and "TArgs" not in node.attr:
            node.attr["TArgs"].list.type.extend(
                [node.attr["T"].type] * min(node.attr["num_args"].i, len(node.input))
            )
        for name in ("is_filter_const", "is_weight_const", "workspace_enabled"):
            node.attr.pop(name, None)
    return moved
