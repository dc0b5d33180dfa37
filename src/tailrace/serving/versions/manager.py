"""Keep the right versions of each model loaded, and find one for a request.

    manager = ModelManager(Loading(), Polling())
    manager.configure(config_for("ranker", "/models/ranker"))
    manager.start()
    manager.find("ranker")

Each model has a thread that polls it, so a slow load or a slow store holds up no other model for long.
Requests take no lock: they read dictionaries that are replaced whole.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tailrace.core import errors
from tailrace.core.errors import InvalidArgumentError, NotFoundError, listing
from tailrace.core.process.locks import Condition
from tailrace.core.protos.serving import GetModelStatusResponse
from tailrace.saving.load.loaded_graph import INTERNAL_SIGNATURES
from tailrace.serving import metrics
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import Loading, Polling
from tailrace.serving.versions.model_config import ModelChoice, choices_in
from tailrace.serving.versions.model_config import config_for as config_for
from tailrace.serving.versions.served_model import ServedModel, Shared

_log = logging.getLogger("tailrace.serving")

_MOST_REMOVED = 64  # models whose status is remembered
_LOADS_AT_ONCE, _SLOW_LOAD_SECONDS = 2, 5.0
_LONGEST_WAIT = 0.5  # A signal's handler may close the manager just before its own thread waits.
_SECONDS_TO_STOP = 2.0  # A load cannot be interrupted, and must not hold up the exit.


class _LoadSlots:
    """Loads take memory, and the GIL from requests, so few run at once. One that is slow stops counting."""

    def __init__(self) -> None:
        self._changed = Condition()
        self._slow_from: dict[object, float] = {}

    @contextmanager
    def take(self) -> Iterator[None]:
        with self._changed:
            while True:
                left = [x for end in self._slow_from.values() if (x := end - time.monotonic()) > 0]
                if len(left) < _LOADS_AT_ONCE:
                    break
                self._changed.wait(min(left))
            self._slow_from[slot := object()] = time.monotonic() + _SLOW_LOAD_SECONDS
        try:
            yield
        finally:
            with self._changed:
                del self._slow_from[slot]
                self._changed.notify_all()


class ModelManager:
    def __init__(
        self,
        loading: Loading,
        polling: Polling,
        load: Callable[[str, int, str, Loading], Servable] = Servable,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._loading, self._polling, self._load = loading, polling, load
        self._shared = Shared(polling, self._load_in_a_slot, clock)
        self._slots = _LoadSlots()
        self._models: Mapping[str, ServedModel] = {}
        self._added: list[str] = []  # by the last change of configuration
        self._removed: dict[str, Mapping[int, Any]] = {}  # The statuses of their versions.
        self._threads: list[threading.Thread] = []
        self._wakeups: dict[str, threading.Event] = {}  # Each has its model polled at once.
        self._is_running = self._has_started = self._is_closed = False

    # For requests

    def find(self, name: str, version: int | None = None, label: str | None = None) -> Servable:
        """The latest, unless a version or a label is given. It stays usable for as long as it is held."""
        try:
            return self._models[name].routes[version if label is None else label]
        except KeyError:
            pass
        if not name:
            raise InvalidArgumentError("ModelSpec has no name specified.", fix=self._what_serves(name))
        if label is not None:
            version = self._labelled(name, label)
            if found := (model := self._models.get(name)) and model.routes.get(version):
                return found  # The label was given a moment ago.
        request = f"Latest({name})" if version is None else f"Specific({name}, {version})"
        raise NotFoundError(f"Servable not found for request: {request}", fix=self._what_serves(name))

    def _labelled(self, name: str, label: str) -> int:
        labels = model.choice.labels if (model := self._models.get(name)) else {}
        if label not in labels:
            fix = f"use one of the model's labels: {listing(sorted(labels))}" if labels else None
            raise InvalidArgumentError(f"Unrecognized servable version label: {label}", fix=fix)
        return labels[label]

    def _what_serves(self, name: str) -> str | None:
        if not (model := self._models.get(name)):
            return f"use one of the server's models: {listing(self._models)}" if self._models else None
        if serving := sorted(x for x in model.routes if isinstance(x, int)):
            return f"use one of the versions that are available: {listing(serving)}"
        return "no version has loaded yet; the model's status and the server's log say why"

    def status(self, name: str, version: int | None = None, label: str | None = None) -> Any:
        """A GetModelStatusResponse, with the newest version first."""
        statuses = model.statuses if (model := self._models.get(name)) else self._removed.get(name, {})
        version = version if label is None else self._labelled(name, label)
        if version is not None and version not in statuses:
            raise NotFoundError(f"Could not find version {version} of model {name}")
        if not statuses:
            raise NotFoundError(f"Could not find any versions of model {name}")
        shown = sorted(statuses, reverse=True) if version is None else [version]
        return GetModelStatusResponse(model_version_status=[statuses[x] for x in shown])

    def servables(self) -> list[Servable]:
        """Those that serve, with each model's newest first."""
        every = (model.routes for model in self._models.values())
        return [x[key] for x in every for key in sorted((k for k in x if isinstance(k, int)), reverse=True)]

    # For the operator

    def configure(self, config: Any) -> None:
        """Take a ModelServerConfig whole, or raise and change nothing. Loads follow in the background."""
        choices = choices_in(config)
        with self._shared.changed:
            self._require_open()
            before = self._models
            if choices == {name: model.choice for name, model in before.items()}:
                return
            for name, choice in choices.items():
                # At start-up no version serves yet, so `start` checks the labels once they have loaded.
                if self._has_started or (name in before and before[name].has_started):
                    self._check_labels(name, choice)
            self._added = [name for name in choices if name not in before]
            self._models = {name: self._model_for(name, choice) for name, choice in choices.items()}
            for name in before.keys() - choices.keys():
                self._remove(before[name])
            if self._is_running:
                self._start_polling(self._added)

    def _check_labels(self, name: str, choice: ModelChoice) -> None:
        model = self._models.get(name)
        for label, version in choice.labels.items():
            if model and version in model.routes:
                continue
            is_moved = model is not None and model.choice.labels.get(label, version) != version
            if is_moved or not self._polling.allows_labels_for_unavailable:
                flag = "" if is_moved else ", or pass --allow_version_labels_for_unavailable_models"
                raise errors.FailedPreconditionError(
                    f"Request to assign label to version {version} of model {name}, "
                    "which is not currently available for inference",
                    fix=f"serve the version first and give it the label {label!r} afterwards{flag}",
                )

    def _model_for(self, name: str, choice: ModelChoice) -> ServedModel:
        model = self._models.get(name)
        if choice.asks_for_request_logs and not (model and model.choice.asks_for_request_logs):
            _log.warning("model %s: logging_config has no effect, since requests are not logged", name)
        if not model:
            metrics.declare_model(name)
            self._removed.pop(name, None)
            return ServedModel(name, choice, self._shared)
        if choice.labels != model.choice.labels:
            labels = (f"{label} is version {version}" for label, version in sorted(choice.labels.items()))
            _log.info("model %s: %s", name, ", ".join(labels) or "it has no labels now")
        model.choose(choice)
        if wakeup := self._wakeups.get(name):
            wakeup.set()
        return model

    def _remove(self, model: ServedModel) -> None:
        model.remove()
        self._removed[model.name] = model.statuses
        if len(self._removed) > _MOST_REMOVED:
            del self._removed[next(iter(self._removed))]
        if wakeup := self._wakeups.pop(model.name, None):
            wakeup.set()

    def start(self) -> None:
        """Start polling, and wait until every model serves. If nothing of one loads, raise the cause."""
        with self._shared.changed:
            self._require_open()
            if not self._is_running:
                self._is_running = True
                self._shared.unloader.start()
                self._start_polling(self._models)
            self._wait_for(lambda: self._models, None)
            for name, model in self._models.items():
                self._check_labels(name, model.choice)
            self._has_started = True

    def wait_until_available(self, seconds: float | None = None) -> None:
        """As `start` waits, for the models that the last configuration added."""
        added = self._added
        self._wait_for(lambda: added, seconds)

    def _wait_for(self, names: Callable[[], Iterable[str]], seconds: float | None) -> None:
        end = time.monotonic() + (math.inf if seconds is None else seconds)
        with self._shared.changed:
            while True:
                self._require_open()
                awaited = [x for name in names() if (x := self._models.get(name)) and not x.has_started]
                if not awaited:
                    return
                for model in awaited:
                    if model.failure:
                        raise errors.fresh(model.failure)
                if (left := end - time.monotonic()) <= 0:
                    late = listing(model.name for model in awaited)
                    raise errors.DeadlineExceededError(
                        f"{len(awaited)} model(s) did not become available: {late}",
                        fix="the server goes on trying; ask for their status",
                    )
                self._shared.changed.wait(min(left, _LONGEST_WAIT))

    def poll(self) -> None:
        """Instead of `start`: look at each model once, and load and retire its versions, on this thread."""
        for model in self._models.values():
            model.poll()

    def close(self) -> None:
        with self._shared.changed:
            self._is_closed, models, self._models = True, self._models, {}
            for model in models.values():
                self._remove(model)
            self._shared.changed.notify_all()
        self._shared.unloader.stop()
        end = time.monotonic() + _SECONDS_TO_STOP
        for thread in self._threads:
            thread.join(max(end - time.monotonic(), 0))

    def _require_open(self) -> None:
        if self._is_closed:
            raise errors.CancelledError("the server is shutting down")

    # On the models' threads

    def _start_polling(self, names: Iterable[str]) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        for name in names:
            wakeup = self._wakeups[name] = threading.Event()
            arguments = self._models[name], wakeup
            thread = threading.Thread(None, self._keep_polling, "tailrace-versions", arguments, daemon=True)
            thread.start()
            self._threads.append(thread)

    def _keep_polling(self, model: ServedModel, wakeup: threading.Event) -> None:
        period = self._polling.seconds if self._polling.seconds > 0 else math.inf
        while not model.is_removed:
            try:
                seconds = min(model.poll(), period)
            except Exception:  # Such as a lack of memory. It must not end the model's updates.
                _log.exception("model %s: a look at its versions failed", model.name)
                seconds = max(self._polling.load_retry_seconds, 1.0)
            if wakeup.wait(min(seconds, threading.TIMEOUT_MAX)):
                wakeup.clear()

    def _load_in_a_slot(self, name: str, version: int, path: str) -> Servable:
        with self._slots.take():
            self._require_open()
            started, has_succeeded = time.monotonic(), False
            try:
                servable = self._load(name, version, path, self._loading)
                if not servable.signature_defs.keys() - INTERNAL_SIGNATURES:
                    raise errors.FailedPreconditionError(
                        f"{path} has no signatures, so it can answer no request", fix="save it with one"
                    )
                has_succeeded = True
            finally:
                metrics.record_load(errors.redact(path), has_succeeded, time.monotonic() - started)
        return servable
