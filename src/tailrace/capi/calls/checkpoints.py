"""The checkpoint reader."""

from tailrace.capi.boundary import Pointer, export_deleter, exported
from tailrace.capi.tensors import new_tensor
from tailrace.capi.values import item_at, write
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError
from tailrace.formats.checkpoint import load_checkpoint


class Reader:
    def __init__(self, prefix: str) -> None:
        self.checkpoint = load_checkpoint(prefix)
        self.names = self.checkpoint.names()


export_deleter("TF_DeleteCheckpointReader", Reader)


@exported
def TF_NewCheckpointReader(prefix: str) -> Reader:
    return Reader(prefix)


@exported
def TF_CheckpointReaderSize(reader: Reader) -> int:
    return len(reader.names)


@exported
def TF_CheckpointReaderGetVariable(reader: Reader, index: int) -> str:
    return item_at(reader.names, index, "tensor")


@exported
def TF_CheckpointReaderHasTensor(reader: Reader, name: str) -> bool:
    return reader.checkpoint.has_tensor(name)


@exported
def TF_CheckpointReaderGetVariableDataType(reader: Reader, name: str) -> DType:
    return reader.checkpoint.dtype(name)


@exported
def TF_CheckpointReaderGetVariableNumDims(reader: Reader, name: str) -> int:
    return len(reader.checkpoint.shape(name))


@exported
def TF_CheckpointReaderGetVariableShape(reader: Reader, name: str, dims: Pointer, rank: int) -> None:
    if len(shape := reader.checkpoint.shape(name)) != rank:
        raise InvalidArgumentError(f"tensor {name!r} has rank {len(shape)}, not {rank}")
    write(dims, shape)


@exported
def TF_CheckpointReaderGetTensor(reader: Reader, name: str) -> Pointer:
    return new_tensor(reader.checkpoint.read(name), reader.checkpoint.dtype(name), is_fresh=True)
