"""One loaded version of a model, as requests see it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tailrace.core.dtypes import Array
from tailrace.saving.load.model import load
from tailrace.serving.settings import Loading


class Endpoint:
    """Computes some tensors of a graph from others. Requests with the same endpoint may share a batch."""

    def __init__(self, run: Callable[[Sequence[Array]], list[Array]]) -> None:
        self.run = run


class Servable:
    """It is loaded and warm. A request keeps it alive just by holding it."""

    def __init__(self, name: str, version: int, path: str, loading: Loading) -> None:
        self.name, self.version = name, version
        self._model = load(path, loading.tags, allow_read=loading.allow_read, allow_write=loading.allow_write)
        self.signature_defs: Mapping[str, Any] = self._model.file.meta_graph.signature_def

    def endpoint(self, feeds: tuple[str, ...], fetches: tuple[str, ...]) -> Endpoint:
        return Endpoint(self._model.session.prepare(list(feeds), list(fetches)).call)
