"""`tr.config.optimizer`. Its settings are hints for TensorFlow, which are kept but change nothing."""

from collections.abc import Mapping
from typing import Any

_jit = ""
_options: dict[str, Any] = {"disable_model_pruning": False, "disable_meta_optimizer": False}


def get_jit() -> str:
    return _jit


def set_jit(enabled: bool | str) -> None:
    global _jit
    _jit = "autoclustering" if enabled in (True, "autoclustering") else ""


def get_experimental_options() -> dict[str, Any]:
    return dict(_options)


def set_experimental_options(options: Mapping[str, Any]) -> None:
    _options.update(options)
