"""The functions of ragged tensors, for the code below them, which calls them by name.

Some are the methods of `RaggedTensor`. Others take over from a dense function that is given a ragged tensor.
"""

from inspect import getmembers, isfunction

from tailrace.api.ragged import (
    arrays,
    conversions,
    elementwise,
    indexing,
    ops,
    partitions,
    products,
    reductions,
    row_partition,
    selection,
    text,
)
from tailrace.api.values import RaggedFunctions

_MODULES = (
    *(arrays, conversions, elementwise, indexing, ops, partitions),
    *(products, reductions, row_partition, selection, text),
)
FUNCTIONS: RaggedFunctions = {
    name: function
    for module in _MODULES
    for name, function in getmembers(module, isfunction)
    if function.__module__ == module.__name__
}
