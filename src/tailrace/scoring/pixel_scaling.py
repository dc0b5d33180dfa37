"""Tell from a model's first ops that it takes pixels in the range 0..255, as Keras' Rescaling layer shows."""

import numpy as np

from tailrace.graph.nodes import Function, Node, Output

# Ops that leave the range of their first input as it is, besides those that only move its values.
_CARRIERS = ("Identity", "EnsureShape", "Cast", "ReverseV2", "Transpose")
_RESIZERS = ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor", "ResizeArea")
_DIVISORS, _MEANS = (127, 256), (64, 192)


def takes_byte_range(function: Function, param: Output) -> bool:
    """Whether the first arithmetic on it divides by 255 or 127.5, or subtracts a mean such as ImageNet's."""
    pixels, varying = {param}, set(function.params)
    for node in function.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        if pixels.isdisjoint(node.inputs):
            continue
        if node.op.moves or node.op_name in _CARRIERS + _RESIZERS:
            pixels.update(node.outputs if node.inputs[0] in pixels else ())
        elif node.outputs and node.outputs[0].dtype.is_floating:
            constants = [x for x in node.inputs if x not in varying]
            return len(node.inputs) == 2 and len(constants) == 1 and _normalizes(node, constants[0])
    return False


def _normalizes(node: Node, operand: Output) -> bool:
    if (constant := Function("constant", [], [operand]).infer([])[0].value) is None or not constant.size:
        return False
    value, is_second = np.asarray(constant, np.float64), operand == node.inputs[1]
    match node.op_name:
        case "Mul" if value.all():
            found, (least, most) = 1 / value, _DIVISORS
        case "RealDiv" | "Div" if is_second:
            found, (least, most) = value, _DIVISORS
        case "Sub" if is_second:
            found, (least, most) = value, _MEANS
        case "Add" | "AddV2" | "BiasAdd":
            found, (least, most) = -value, _MEANS
        case _:
            return False
    return bool(((least <= found) & (found <= most)).all())
