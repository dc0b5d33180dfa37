"""Ops that only TensorFlow's graphs have: stages that tune or fuse others."""

from typing import Any

from tailrace.core.attrs import Attr
from tailrace.core.dtypes import Array
from tailrace.ops.data.batching import BatchDataset
from tailrace.ops.data.datasets import (
    CAPTURES,
    FUNCTION,
    NAMED,
    TYPED,
    Body,
    Dataset,
    Transparent,
    dataset_op,
)
from tailrace.ops.data.interleaving import InterleaveDataset
from tailrace.ops.data.mapping import CALLING, MapDataset

_INPUT = "input_dataset: variant"
_FUNCTION: dict[str, Any] = {"f": FUNCTION, "Targuments": CAPTURES, **NAMED}
_CYCLING = f"{CALLING}, cycle_length: int64, block_length: int64"
_BUFFERS = "buffer_output_elements: int64, prefetch_input_elements: int64"


@dataset_op(f"{_INPUT}, max_intra_op_parallelism: int64", name="MaxIntraOpParallelismDataset", **TYPED)
@dataset_op(f"{_INPUT}, num_threads: int64", name="PrivateThreadPoolDataset", **TYPED)
@dataset_op(f"{_INPUT}, rewrite_name: string", name="RewriteDataset", **TYPED)
@dataset_op(_INPUT, name="FinalizeDataset", has_captured_ref=False, **TYPED)
@dataset_op(
    f"{_INPUT}, optimizations: string",
    name="OptimizeDataset",
    **TYPED,
    optimization_configs=Attr("list(string)", ()),
)
@dataset_op(_INPUT, algorithm=0, cpu_budget=0, ram_budget=0, **TYPED)
class ModelDataset(Transparent):
    """Hints about speed."""

    input_dataset: Dataset


@dataset_op(
    f"{CALLING}, batch_size: int64, num_parallel_calls: int64, drop_remainder: bool",
    **_FUNCTION,
    preserve_cardinality=False,
)
class MapAndBatchDataset(Transparent):
    input_dataset: Dataset
    other_arguments: list[Array]
    f: Body
    batch_size: int
    num_parallel_calls: int
    drop_remainder: bool
    preserve_cardinality: bool

    def __post_init__(self) -> None:
        mapped = MapDataset(
            input_dataset=self.input_dataset,
            other_arguments=self.other_arguments,
            f=self.f,
            preserve_cardinality=self.preserve_cardinality,
            num_parallel_calls=self.num_parallel_calls,
        )
        self.input_dataset = BatchDataset(
            input_dataset=mapped, batch_size=self.batch_size, drop_remainder=self.drop_remainder
        )


@dataset_op(f"{_CYCLING}, sloppy: bool, {_BUFFERS}", name="ParallelInterleaveDataset", **_FUNCTION)
@dataset_op(f"{_CYCLING}, {_BUFFERS}", **_FUNCTION, deterministic="default")
class LegacyParallelInterleaveDatasetV2(InterleaveDataset):
    def __post_init__(self) -> None:
        self.num_parallel_calls = self.cycle_length
        super().__post_init__()
