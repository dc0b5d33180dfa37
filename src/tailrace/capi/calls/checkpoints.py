"""The checkpoint reader."""

from tailrace.capi.boundary import Calls, Pointer, exported
from tailrace.capi.tensors import new_tensor
from tailrace.capi.values import item_at, write
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.checkpoint import load_checkpoint


class OpenCheckpoint:
    def __init__(self, prefix: str) -> None:
        self.checkpoint = load_checkpoint(prefix)
        self.names = self.checkpoint.names()


readers = Calls(OpenCheckpoint)
readers.constructor("TF_NewCheckpointReader", str)
readers.deleter("TF_DeleteCheckpointReader")


@exported
def TF_CheckpointReaderSize(reader: OpenCheckpoint) -> int:
    return len(reader.names)


@exported
def TF_CheckpointReaderGetVariable(reader: OpenCheckpoint, index: int) -> str:
    return item_at(reader.names, index, "tensor")


@exported
def TF_CheckpointReaderHasTensor(reader: OpenCheckpoint, name: str) -> bool:
    return reader.checkpoint.has_tensor(name)


@exported
def TF_CheckpointReaderGetVariableDataType(reader: OpenCheckpoint, name: str) -> DType:
    return reader.checkpoint.dtype(name)


@exported
def TF_CheckpointReaderGetVariableNumDims(reader: OpenCheckpoint, name: str) -> int:
    return len(reader.checkpoint.shape(name))


@exported
def TF_CheckpointReaderGetVariableShape(reader: OpenCheckpoint, name: str, dims: Pointer, rank: int) -> None:
    if len(shape := reader.checkpoint.shape(name)) != rank:
        raise InvalidArgumentError(f"tensor {name!r} has rank {len(shape)}, not {rank}")
    write(dims, shape)


@exported
def TF_CheckpointReaderGetTensor(reader: OpenCheckpoint, name: str) -> Pointer:
    return new_tensor(reader.checkpoint.read(name), reader.checkpoint.dtype(name), is_fresh=True)
