"""`tr.train`: checkpoints, and what else TensorFlow keeps under this name."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names
from tailrace.core.protos import message_class
from tailrace.formats.checkpoint import CheckpointReader, load_checkpoint, until_unchanged
from tailrace.formats.checkpoint.state import get_checkpoint_state, latest_checkpoint
from tailrace.formats.files import PathLike

if TYPE_CHECKING:  # Reading a checkpoint's tensors needs none of what these import.
    from tailrace.api.training import experimental as experimental
    from tailrace.api.training.coordinator import Coordinator as Coordinator
    from tailrace.api.training.moving_average import ExponentialMovingAverage as ExponentialMovingAverage
    from tailrace.cluster.spec import ClusterSpec as ClusterSpec
    from tailrace.core.protos.cluster import ClusterDef as ClusterDef
    from tailrace.core.protos.cluster import JobDef as JobDef
    from tailrace.core.protos.cluster import ServerDef as ServerDef
    from tailrace.saving.checkpoint.checkpoint import Checkpoint as Checkpoint
    from tailrace.saving.checkpoint.manager import CheckpointManager as CheckpointManager
    from tailrace.saving.objects import TrackableView as TrackableView
    from tailrace.saving.options import CheckpointOptions as CheckpointOptions
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

_SECONDS_BETWEEN_LOOKS = 1.0
_MESSAGES = (
    *("BytesList", "Example", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList"),
    *("Int64List", "SequenceExample"),
)
globals().update((name, message_class(name)) for name in _MESSAGES)

__all__ = [
    "CheckpointReader",
    "checkpoints_iterator",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
]
__all__ += _MESSAGES


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> object:
    return until_unchanged(lambda: load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0")))


def checkpoints_iterator(
    checkpoint_dir: PathLike,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """The folder's newest checkpoint, each time that there is another.

    It ends when none has come for `timeout` seconds, unless `timeout_fn` then gives False.
    """
    last, waiting_since = None, time.monotonic()
    while True:
        now = time.monotonic()
        if (newest := latest_checkpoint(checkpoint_dir)) is not None and newest != last:
            yield (last := newest)
            time.sleep(max(now + min_interval_secs - time.monotonic(), 0))
            waiting_since = time.monotonic()
        elif timeout is None or now + _SECONDS_BETWEEN_LOOKS <= waiting_since + timeout:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        elif timeout_fn is None or timeout_fn():
            return
        else:
            waiting_since = time.monotonic()
