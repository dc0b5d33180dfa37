"""Libraries know TensorFlow's objects by the names and modules of their classes, and by how they print."""

from tailrace.core import printing
from tailrace_standin import lookup

# Each is a private path that `lookup` finds, so that the classes can still be pickled.
_PATHS = (
    "python.framework.tensor.Tensor",
    "python.framework.sparse_tensor.SparseTensor",
    "python.ops.ragged.ragged_tensor.RaggedTensor",
    "python.data.ops.dataset_ops.DatasetV2",
    "python.types.distribute.DistributedDataset",
    "python.trackable.data_structures._DictWrapper",
)


def rename() -> None:
    printing.prefix = "tf"
    for path in _PATHS:
        kind = lookup.find(path)
        kind.__module__, _, kind.__name__ = f"tensorflow.{path}".rpartition(".")
        kind.__qualname__ = kind.__name__
