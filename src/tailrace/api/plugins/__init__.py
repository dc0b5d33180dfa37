"""`tr.plugins`: your own ops, kernels, shape functions, gradients and graph optimizers.

tr.plugins.register_op("Cube", ["x: T"], ["y: T"], ["T: {float, double}"], shape=lambda x: x)
tr.plugins.register_kernel("Cube")(lambda x: x**3)
tr.RegisterGradient("Cube")(lambda op, dy: 3 * op.inputs[0] ** 2 * dy)
"""

from tailrace.api.plugins.gradients import lookup_gradient as lookup_gradient
from tailrace.api.plugins.inference import InputSpec as InputSpec
from tailrace.api.plugins.inference import infer_shapes as infer_shapes
from tailrace.api.plugins.kernels import ComputeContext as ComputeContext
from tailrace.api.plugins.kernels import Kernel as Kernel
from tailrace.api.plugins.kernels import KernelDef as KernelDef
from tailrace.api.plugins.kernels import NodeInfo as NodeInfo
from tailrace.api.plugins.ops import kernels as kernels
from tailrace.api.plugins.ops import op_def as op_def
from tailrace.api.plugins.ops import op_list as op_list
from tailrace.api.plugins.ops import register_kernel as register_kernel
from tailrace.api.plugins.ops import register_op as register_op
from tailrace.api.plugins.optimizers import register_optimizer as register_optimizer
from tailrace.api.plugins.optimizers import unregister_optimizer as unregister_optimizer
from tailrace.core import expr as expr
from tailrace.core.protos import GraphDef as GraphDef
from tailrace.runtime.optimizing import GraphItem as GraphItem
