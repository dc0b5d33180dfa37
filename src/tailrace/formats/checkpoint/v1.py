"""The V1 format: each shard is a table that lists its slices under the empty key, and holds their
values as TensorProtos. The slices of one tensor may lie in several shards.
"""

from collections.abc import Sequence
from functools import partial

from tailrace.core import dtypes, protos
from tailrace.core.dtypes import Array
from tailrace.core.errors import DataLossError, InvalidArgumentError
from tailrace.formats import tensors
from tailrace.formats.checkpoint import slices, snappy
from tailrace.formats.checkpoint.stored import StoredPiece, StoredTensor, check_version, parse_record
from tailrace.formats.checkpoint.table import SortedTable
from tailrace.formats.files import AnyPath


def read_index(shards: Sequence[AnyPath]) -> dict[str, StoredTensor]:
    found: dict[str, StoredTensor] = {}
    for shard in shards:
        table = SortedTable(shard)
        header = parse_record(protos.SavedTensorSlices, table.get(b""), f"the header of {shard}")
        check_version(header.meta.versions)
        for listed in header.meta.tensor:
            shape = tensors.decode_array_shape(listed.shape)
            tensor = found.setdefault(listed.name, StoredTensor(listed.type, shape))
            if (tensor.dtype_number, tensor.shape) != (listed.type, shape):
                raise DataLossError(f"the shards disagree on the dtype or shape of {listed.name!r}")
            for part in listed.slice:
                box = slices.stored_box(part, shape)
                key = slices.stored_key(listed.name.encode(), part)
                least = slices.volume(box) // snappy.MOST_EXPANSION
                read_into = partial(_read_into, table, key, listed.type)
                tensor.add(box, StoredPiece(shard, least, read_into, table.span(key)))
    return found


def _read_into(table: SortedTable, key: bytes, dtype_number: int, array: Array) -> None:
    what = f"its data in {table.path}"
    record = parse_record(protos.SavedTensorSlices, table.get(key), what)
    try:
        values = tensors.listed_values(record.data.data, dtypes.from_enum(dtype_number))
    except InvalidArgumentError as error:
        raise DataLossError(error.cause) from None
    if values.size != array.size:
        raise DataLossError(f"{what} has {values.size} values instead of {array.size}")
    array[...] = values.reshape(array.shape)
