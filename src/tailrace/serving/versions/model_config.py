"""Check a ModelServerConfig as TF Serving does, and turn it into plain values."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.unknown_fields import UnknownFieldSet

from tailrace.core.errors import InvalidArgumentError, UnimplementedError
from tailrace.core.paths import urls
from tailrace.core.protos.serving import ModelConfig, ModelServerConfig
from tailrace.formats import files

_PLATFORM = "tensorflow"
_PLATFORM_FIX = f'write model_platform: "{_PLATFORM}"'


@dataclass(frozen=True)
class Source:
    """Where a model's versions are, and which of them to serve."""

    base_path: str
    most: int | None = 1  # of the newest. None is no limit.
    only: frozenset[int] | None = None


@dataclass(frozen=True)
class ModelChoice:
    source: Source
    labels: Mapping[str, int] = field(default_factory=dict)
    asks_for_request_logs: bool = False


def config_for(name: str, path: str) -> Any:
    """The ModelServerConfig that serves the latest version of one model."""
    model = {"name": name, "base_path": os.fspath(files.as_path(path)), "model_platform": _PLATFORM}
    return ModelServerConfig(model_config_list={"config": [model]})


def choices_in(config: Any) -> dict[str, ModelChoice]:
    if config.HasField("custom_model_config"):
        raise UnimplementedError("custom_model_config is not supported", fix="use model_config_list")
    if not config.HasField("model_config_list"):
        raise InvalidArgumentError(
            "Invalid ServerModelConfig: it is empty",
            fix="list the models in a model_config_list, or give an empty list to serve none",
        )
    _refuse_unknown_fields(config, config.model_config_list)
    choices = {}
    for model in config.model_config_list.config:
        if model.name in choices:
            raise InvalidArgumentError(f"Illegal to list model {model.name} multiple times in config list")
        choices[model.name] = _choice(model)
    return choices


def _choice(model: Any) -> ModelChoice:
    if not model.name:
        raise InvalidArgumentError(f"the model at {model.base_path!r} has no name", fix="give it one")
    if not urls.scheme_of(model.base_path) and not os.path.isabs(model.base_path):
        raise InvalidArgumentError(
            f"Expected model {model.name} to have an absolute path or URI; got base_path()={model.base_path}"
        )
    _check_platform(model)
    base_path, policy = os.fspath(files.as_path(model.base_path)), model.model_version_policy
    _refuse_unknown_fields(model, policy, policy.latest, policy.all, policy.specific)
    if policy.HasField("specific"):
        if not policy.specific.versions:
            raise InvalidArgumentError(
                f"No specific versions requested for servable {model.name}",
                fix="list its versions, or take the model out",
            )
        source = Source(base_path, None, frozenset(policy.specific.versions))
    else:
        source = Source(base_path, None if policy.HasField("all") else max(policy.latest.num_versions, 1))
    return ModelChoice(source, dict(model.version_labels), model.HasField("logging_config"))


def _check_platform(model: Any) -> None:
    fields = "ModelServerConfig::model_type (deprecated) {} ModelServerConfig::model_platform, model name is "
    if model.model_type and model.model_platform:
        cause = f"Illegal setting both {fields.format('and')}{model.name}"
    elif not model.model_type and not model.model_platform:
        cause = f"Illegal setting neither {fields.format('nor')}{model.name}"
    elif model.model_type not in (ModelConfig.MODEL_TYPE_UNSPECIFIED, ModelConfig.TENSORFLOW):
        cause = f"ModelServerConfig::model_type choice {model.model_type} not supported."
    elif model.model_platform not in ("", _PLATFORM):
        cause = f"Illegal platform {model.model_platform}, model name is {model.name}"
    else:
        return
    raise InvalidArgumentError(cause, fix=f"{_PLATFORM_FIX}, and no model_type")


def _refuse_unknown_fields(*messages: Any) -> None:
    """A client may send those of a later TF Serving."""
    for message in messages:
        if unknown := UnknownFieldSet(message):
            field_name = f"field {unknown[0].field_number} of {message.DESCRIPTOR.name}"
            raise UnimplementedError(f"{field_name} is not supported", fix="leave it out")
