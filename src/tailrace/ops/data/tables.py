"""Fill a lookup table from a dataset."""

import numpy as np

from tailrace.core.dtypes import Array
from tailrace.core.eager_execution import evaluate
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect
from tailrace.core.registry import lookup, op
from tailrace.ops.data.cursors import pull, stacked
from tailrace.ops.data.datasets import check_types, dataset_in
from tailrace.ops.lookup.tables import Table


@op("table_handle: resource, dataset: variant ->")
class InitializeTableFromDataset:
    effect = Effect.WRITES

    @staticmethod
    def compute(handle: Array, dataset: Array) -> None:
        if not isinstance(table := handle.item(), Table):
            raise InvalidArgumentError("the input is not a table's handle")
        pairs, types = pull(dataset_in(dataset).open(), 2**63), (table.key_dtype, table.value_dtype)
        columns = stacked(pairs) if pairs else [np.empty(0, dtype.numpy) for dtype in types]
        check_types(columns, types, "the table")
        evaluate(lookup("InitializeTableV2"), {"Tkey": types[0], "Tval": types[1]}, [handle, *columns])
