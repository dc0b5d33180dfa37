"""`tr.plugins`: your own ops, kernels, shape functions, gradients and graph optimizers.

tr.plugins.register_op("Cube", ["x: T"], ["y: T"], ["T: {float, double}"], shape=lambda x: x)
tr.plugins.register_kernel("Cube")(lambda x: x**3)
tr.RegisterGradient("Cube")(lambda op, dy: 3 * op.inputs[0] ** 2 * dy)
"""

from tailrace.api.plugins.gradients import lookup_gradient
from tailrace.api.plugins.inference import InputSpec, infer_shapes
from tailrace.api.plugins.kernels import ComputeContext, Kernel, KernelDef, NodeInfo
from tailrace.api.plugins.ops import kernels, op_def, op_list, register_kernel, register_op
from tailrace.api.plugins.optimizers import register_optimizer, unregister_optimizer
from tailrace.core import expr
from tailrace.core.protos import GraphDef
from tailrace.runtime.optimizing import GraphItem

__all__ = [
    "ComputeContext",
    "GraphDef",
    "GraphItem",
    "InputSpec",
    "Kernel",
    "KernelDef",
    "NodeInfo",
    "expr",
    "infer_shapes",
    "kernels",
    "lookup_gradient",
    "op_def",
    "op_list",
    "register_kernel",
    "register_op",
    "register_optimizer",
    "unregister_optimizer",
]
