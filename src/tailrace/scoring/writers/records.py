"""TFRecord files, with a tf.Example for each row."""

import numpy as np

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.strings import Strings
from tailrace.formats import tfrecords
from tailrace.scoring import columns
from tailrace.scoring.blocks import Column
from tailrace.scoring.examples import encode_examples
from tailrace.scoring.writers.writer import Table, Writer, encoded


class RecordWriter(Writer):
    def write(self, table: Table) -> None:
        features = {encoded(name): _as_feature(name, column) for name, column in table.items()}
        examples = encode_examples(features, columns.count_rows(next(iter(table.values()))))
        self._stream.write(b"".join(map(tfrecords.framed, examples.objects().tolist())))


def _as_feature(name: str, column: Column) -> Column:
    if isinstance(values := column.values, Strings):
        return column
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32 if values.dtype.kind == "f" else np.int64, copy=False)
    if narrow is not values and not np.array_equal(narrow, values, equal_nan=True):
        raise InvalidArgumentError(
            f"column {name!r} has {values.dtype} values that a tf.Example's {narrow.dtype} cannot hold",
            fix="write another format, or leave it out with --key or --select",
        )
    return column._replace(values=narrow)
