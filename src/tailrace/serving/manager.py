"""Keep the right versions of each model loaded, and find one for a request."""

import os
from collections.abc import Callable
from typing import Any

from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.core.protos.serving import GetModelStatusResponse, ModelServerConfig, ModelVersionStatus
from tailrace.formats import files
from tailrace.formats.versions import numbered
from tailrace.serving.servable import Servable
from tailrace.serving.settings import Loading, Polling


def config_for(name: str, path: str) -> Any:
    """The ModelServerConfig that serves the latest version of one model."""
    model = {"name": name, "base_path": os.fspath(files.as_path(path)), "model_platform": "tensorflow"}
    return ModelServerConfig(model_config_list={"config": [model]})


class ModelManager:
    def __init__(
        self,
        loading: Loading,
        polling: Polling,
        load: Callable[[str, int, str, Loading], Servable] = Servable,
    ) -> None:
        self._loading, self._polling, self._load = loading, polling, load
        self._configs: dict[str, Any] = {}
        self._serving: dict[str, Servable] = {}

    def configure(self, config: Any) -> None:
        self._configs = {model.name: model for model in config.model_config_list.config}

    def start(self) -> None:
        self.wait_until_available()

    def wait_until_available(self, seconds: float | None = None) -> None:
        for name, model in self._configs.items():
            if name not in self._serving:
                base = files.as_path(model.base_path)
                version, folder = next(iter(numbered(files.names_in(base)).items()), (1, ""))
                self._serving[name] = self._load(name, version, os.fspath(base / folder), self._loading)

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        if label is not None:
            raise InvalidArgumentError(f"Unrecognized servable version label: {label}")
        if (found := self._serving.get(name)) and version in (None, found.version):
            return found
        request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise NotFoundError(f"Servable not found for request: {request}")

    def servables(self) -> list[Servable]:
        return list(self._serving.values())

    @property
    def is_ready(self) -> bool:
        return self._configs.keys() <= self._serving.keys()

    def status(self, name: str, version: int | None = None, label: str | None = None) -> Any:
        if not (found := self._serving.get(name)):
            raise NotFoundError(f"Could not find any versions of model {name}")
        if version not in (None, found.version):
            raise NotFoundError(f"Could not find version {version} of model {name}")
        state = {"version": found.version, "state": ModelVersionStatus.AVAILABLE, "status": {}}
        return GetModelStatusResponse(model_version_status=[state])

    def close(self) -> None:
        self._serving = {}
