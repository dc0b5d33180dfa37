"""`tr.train`: checkpoints."""

import importlib
from typing import TYPE_CHECKING, Any

from tailrace.formats.checkpoint import CheckpointReader, load_checkpoint, until_unchanged
from tailrace.formats.checkpoint.state import get_checkpoint_state, latest_checkpoint
from tailrace.formats.files import PathLike

if TYPE_CHECKING:
    from tailrace.saving.checkpoint.checkpoint import Checkpoint
    from tailrace.saving.checkpoint.manager import CheckpointManager

__all__ = [
    "Checkpoint",
    "CheckpointManager",
    "CheckpointReader",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
]

# Reading a checkpoint's tensors needs none of what these import.
_ON_FIRST_USE = {"Checkpoint": "checkpoint.checkpoint", "CheckpointManager": "checkpoint.manager"}
_MESSAGES = (
    *("BytesList", "Example", "Feature", "FeatureList", "FeatureLists", "Features", "FloatList"),
    *("Int64List", "SequenceExample"),
)


def __getattr__(name: str) -> Any:
    if name == "ClusterSpec":  # TensorFlow has it here, but it belongs to a layer above.
        return importlib.import_module("tailrace.cluster.spec").ClusterSpec
    if name in _MESSAGES:
        return importlib.import_module("tailrace.core.protos").message_class(name)
    if name == "ExponentialMovingAverage":
        return importlib.import_module("tailrace.api.training.moving_average").ExponentialMovingAverage
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'tailrace.train' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tailrace.saving.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_MESSAGES, "ClusterSpec", "ExponentialMovingAverage"])


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> object:
    return until_unchanged(lambda: load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0")))
