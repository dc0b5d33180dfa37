"""`tr.train`: checkpoints, and what else TensorFlow keeps under this name."""

from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names
from tailrace.core.protos import message_class
from tailrace.formats.checkpoint import CheckpointReader, load_checkpoint, until_unchanged
from tailrace.formats.checkpoint.state import get_checkpoint_state, latest_checkpoint
from tailrace.formats.files import PathLike

if TYPE_CHECKING:  # Reading a checkpoint's tensors needs none of what these import.
    from tailrace.api.training.moving_average import ExponentialMovingAverage as ExponentialMovingAverage
    from tailrace.cluster.spec import ClusterSpec as ClusterSpec
    from tailrace.saving.checkpoint.checkpoint import Checkpoint as Checkpoint
    from tailrace.saving.checkpoint.manager import CheckpointManager as CheckpointManager
    from tailrace.saving.objects import TrackableView as TrackableView
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)

_MESSAGES = (
    *("BytesList", "Example", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList"),
    *("Int64List", "SequenceExample"),
)
globals().update((name, message_class(name)) for name in _MESSAGES)

__all__ = [
    "CheckpointReader",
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
