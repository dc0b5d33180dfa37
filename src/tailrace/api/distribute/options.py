"""The small records that strategies take and hand out."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

from tailrace.core.errors import invalid


@dataclass(frozen=True)
class InputContext:
    """What a function that makes a dataset is told."""

    num_input_pipelines: int = 1
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1

    def get_per_replica_batch_size(self, global_batch_size: int) -> int:
        share, rest = divmod(global_batch_size, self.num_replicas_in_sync)
        if rest:
            raise invalid(
                f"a batch of {global_batch_size} cannot be shared among {self.num_replicas_in_sync} replicas",
                fix=f"make it a multiple of {self.num_replicas_in_sync}",
            )
        return share


@dataclass(frozen=True)
class ValueContext:
    """What a function that makes one replica's value is told."""

    replica_id_in_sync_group: int = 0
    num_replicas_in_sync: int = 1


class InputReplicationMode(Enum):
    PER_WORKER = "PER_WORKER"
    PER_REPLICA = "PER_REPLICA"


class InputOptions(NamedTuple):
    """All but the mode are hints about moving data between devices, and have no effect."""

    experimental_fetch_to_device: bool | None = None
    experimental_replication_mode: InputReplicationMode = InputReplicationMode.PER_WORKER
    experimental_place_dataset_on_device: bool = False
    experimental_per_replica_buffer_size: int = 1


class RunOptions(NamedTuple):
    """Hints for TPUs, which have no effect."""

    experimental_enable_dynamic_batch_size: bool = True
    experimental_bucketizing_dynamic_shape: bool = False
    experimental_xla_options: Any = None


class CommunicationImplementation(Enum):
    AUTO = "AUTO"
    RING = "RING"
    NCCL = "NCCL"


@dataclass(frozen=True)
class CommunicationOptions:
    """Hints for sending values between devices, which have no effect."""

    bytes_per_pack: int = 0
    timeout_seconds: float | None = None
    implementation: CommunicationImplementation = CommunicationImplementation.AUTO
