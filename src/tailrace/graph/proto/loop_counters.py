"""TensorFlow differentiates a While only if its first two variables are a count of turns and a limit.

Loops traced here have neither, so they gain both when they are written to a file.
"""

from typing import Any

import numpy as np

from tailrace.core import dtypes, protos
from tailrace.core.opdef import Attrs
from tailrace.formats.tensors import encode_shape
from tailrace.graph.names import Names
from tailrace.graph.nodes import Node, original
from tailrace.graph.proto.messages import new_node_def

STARTS = {"loop_counter": 0, "maximum_iterations": -1}
COUNT = len(STARTS)


def has_counters(loop: Node) -> bool:
    starts = [x.static for x in loop.inputs[:COUNT]]
    if [x.integer() for x in starts if x.dtype is dtypes.int32 and x.shape == ()] != list(STARTS.values()):
        return False
    body = loop.attrs["body"]
    step, limit = map(original, body.results[:COUNT])
    if limit != body.params[1] or step.node.op_name not in ("Add", "AddV2"):
        return False
    return step.node.inputs[0] == body.params[0] and step.node.inputs[1].static.integer() == 1


def counted_attrs(attrs: Attrs) -> Attrs:
    return {
        **attrs,
        "T": (dtypes.int32,) * COUNT + attrs["T"],
        "output_shapes": ((),) * COUNT + attrs["output_shapes"],
    }


def integer_node(name: str, value: int) -> protos.NodeDef:
    return new_node_def("Const", name, dtype=dtypes.int32, value=np.array(value, np.int32))


def add_counters(function: protos.FunctionDef, is_body: bool) -> None:
    """Make a loop's condition or body take the two variables, and the body give their next values."""
    signature = function.signature
    names = Names(x.name for x in (*signature.input_arg, *signature.output_arg, *function.node_def))
    counter, limit = map(names.claim, STARTS)
    _prepend(signature.input_arg, counter, limit)
    for position in sorted(function.arg_attr, reverse=True):
        function.arg_attr[position + COUNT].CopyFrom(function.arg_attr[position])
        del function.arg_attr[position]
    function.ClearField("resource_arg_unique_id")
    for position in range(COUNT):
        function.arg_attr[position].attr["_output_shapes"].list.shape.add()
        if "_input_shapes" in function.attr:
            function.attr["_input_shapes"].list.shape.insert(0, encode_shape(()))
    if is_body:
        one, step, *results = map(names.claim, ("one", "count", "next_counter", "next_limit"))
        function.node_def.append(integer_node(one, 1))
        function.node_def.append(new_node_def("AddV2", step, counter, f"{one}:output:0", T=dtypes.int32))
        _prepend(signature.output_arg, *results)
        function.ret.update({results[0]: f"{step}:z:0", results[1]: limit})


def _prepend(arguments: Any, *names: str) -> None:
    for position, name in enumerate(names):
        arguments.insert(position, protos.OpDef.ArgDef(name=name, type=dtypes.int32.as_datatype_enum))
