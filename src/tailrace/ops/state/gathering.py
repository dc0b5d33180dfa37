"""Ops that read chosen parts of a variable."""

from tailrace.core.attrs import ANY, INDEX
from tailrace.core.dtypes import Array, DType
from tailrace.core.opdef import Effect, Kernel
from tailrace.core.registry import op
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.ops.array.gather_gradients import gather_gradient, gather_nd_gradient
from tailrace.ops.array.gathering import GatherNd, gather, gather_shape
from tailrace.ops.common.gradients import Grads, shape_of
from tailrace.ops.state.variables import ReadVariableOp, variable_of


@op(
    "resource: resource, indices: Tindices -> output: dtype",
    batch_dims=0,
    validate_indices=True,  # TensorFlow's CPU kernel checks them either way.
    dtype=ANY,
    Tindices=INDEX,
)
class ResourceGather:
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, indices: Static, *, batch_dims: int, dtype: DType) -> Shape:
        table = ReadVariableOp.shape(handle, dtype=dtype)
        if batch_dims < 0 and indices.rank is None:
            return None
        axis = batch_dims + (indices.rank or 0 if batch_dims < 0 else 0)
        return gather_shape(table, indices.shape, axis, axis)

    @staticmethod
    def grad(dy: Tensor, handle: Tensor, indices: Tensor, *, batch_dims: int) -> Grads:
        axis = batch_dims + (len(indices.shape) if batch_dims < 0 else 0)
        return gather_gradient(dy, shape_of(handle), indices, axis, axis)

    @staticmethod
    def compute(handle: Array, indices: Array, *, batch_dims: int, dtype: DType) -> Array:
        axis = batch_dims + (indices.ndim if batch_dims < 0 else 0)
        return gather(variable_of(handle, dtype).read(), indices, axis, axis)


@op("resource: resource, indices: Tindices -> output: dtype", dtype=ANY, Tindices=INDEX)
class ResourceGatherNd:
    effect = Effect.READS

    @staticmethod
    def shape(handle: Static, indices: Static, *, dtype: DType) -> Shape:
        table = Static(dtype, ReadVariableOp.shape(handle, dtype=dtype))
        return GatherNd.shape(table, indices, bad_indices_policy="")

    @staticmethod
    def grad(dy: Tensor, handle: Tensor, indices: Tensor) -> Grads:
        return gather_nd_gradient(dy, shape_of(handle), indices)

    @staticmethod
    def kernel(dtype: DType) -> Kernel:
        select = GatherNd.kernel(bad_indices_policy="")
        return lambda handle, indices: select(variable_of(handle, dtype).read(), indices)
