"""The functions of ragged tensors that the code below them calls by name."""

from tailrace.api.ragged import arrays, conversions, elementwise, indexing, partitions, reductions
from tailrace.api.values import RaggedFunctions

_METHODS = (
    partitions.from_nested_row_lengths,
    partitions.from_nested_row_splits,
    partitions.from_nested_value_rowids,
    partitions.from_row_lengths,
    partitions.from_row_limits,
    partitions.from_row_splits,
    partitions.from_row_starts,
    partitions.from_uniform_row_length,
    partitions.from_value_rowids,
    conversions.bounding_shape,
    conversions.from_sparse,
    conversions.from_tensor,
    conversions.to_sparse,
    conversions.to_tensor,
    arrays.merge_dims,
    elementwise.apply_op,
    elementwise.apply_operator,
    indexing.__getitem__,
)
# Each takes over from a dense function that is given a ragged tensor.
_VERSIONS = (
    arrays.concat,
    arrays.expand_dims,
    arrays.gather,
    arrays.reverse,
    arrays.size,
    arrays.squeeze,
    arrays.stack,
    arrays.tile,
    elementwise.broadcast,
    reductions.reduce,
    reductions.softmax,
)
FUNCTIONS: RaggedFunctions = {function.__name__: function for function in (*_METHODS, *_VERSIONS)}
