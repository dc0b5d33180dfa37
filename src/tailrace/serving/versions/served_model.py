"""One model of a server: which of its versions serve, and which to load next.

Each `poll` goes through the versions that the policy allows, newest first, and takes those that serve or that
load, until it has enough. Only then does it retire the others, and never the last. So a version that is
broken, half copied or out of reach displaces nothing.

Only one thread polls a model. What other threads read, it replaces whole, under the manager's lock.
"""

import logging
import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

from tailrace.core import errors
from tailrace.core.errors import OpError
from tailrace.core.paths import urls
from tailrace.core.process.locks import Condition
from tailrace.core.protos.serving import ModelVersionStatus
from tailrace.formats import files, versions
from tailrace.formats.models import contains_saved_model
from tailrace.formats.versions import Snapshot
from tailrace.serving.servables.servable import Servable
from tailrace.serving.settings import Polling
from tailrace.serving.versions import unfinished_copies
from tailrace.serving.versions.model_config import ModelChoice, Source
from tailrace.serving.versions.unfinished_copies import Doubt, Ending
from tailrace.serving.versions.unloading import Unloader

_log = logging.getLogger("tailrace.serving")

_MOST_ENDED = 32  # versions whose status is remembered
_SETTLE_PERIODS_IF_SOLE = 5  # How long a doubt holds up the only version that could serve.
# A bucket charges for each request, so files there are checked less often the longer they stay unchanged.
_SHARE_OF_UNCHANGED_TIME, _MOST_SECONDS_UNCHECKED = 0.1, 60.0
_LEAST_RETRY_SECONDS = 0.1
_TRANSIENT = (errors.UnavailableError, errors.DeadlineExceededError, errors.AbortedError)


@dataclass(frozen=True)
class Shared:
    """What all the models of a server have in common."""

    polling: Polling
    load: Callable[[str, int, str], Servable]
    clock: Callable[[], float]
    changed: Condition = field(default_factory=Condition)
    unloader: Unloader = field(default_factory=Unloader)


@dataclass
class _Candidate:
    """A version's files in one state. When they change, another takes its place."""

    path: str
    snapshot: Snapshot
    seen_at: float
    checked_at: float
    age: float  # of its newest file, when it was first seen
    has_changed: bool  # It was seen in another state before.
    failures: int = 0
    error: OpError | None = None
    retry_at: float = -math.inf
    doubts: list[Doubt] | None = None
    endings: Mapping[str, Ending] = field(default_factory=dict)
    last_note: str = ""

    def unchanged_for(self, now: float) -> float:
        return self.age + now - self.seen_at


@dataclass(frozen=True)
class _Serving:
    servable: Servable
    loaded_from: _Candidate


class _Outcome(Enum):
    SERVES = auto()
    SETTLES = auto()  # It is likely to serve in a moment, so no older version takes its place.
    IS_PASSED_OVER = auto()


class ServedModel:
    def __init__(self, name: str, choice: ModelChoice, shared: Shared) -> None:
        self.name, self.choice, self._shared, self._polling = name, choice, shared, shared.polling
        self.routes: Mapping[int | str | None, Servable] = {}  # By version and label. None is the latest.
        self.statuses: Mapping[int, Any] = {}
        self.has_started = False  # Its first loads are over, and it serves.
        self.failure: OpError | None = None  # Why it is no use waiting for that.
        self.is_removed = False
        self._serving: Mapping[int, _Serving] = {}
        self._candidates: dict[int, _Candidate] = {}
        self._listed: tuple[Source, dict[int, str]] | None = None
        self._has_seen_arrivals = False  # Files are coming, so a failure may pass.
        self._last_warning = ""
        self._due = math.inf

    # These three are called with the lock held.

    def choose(self, choice: ModelChoice) -> None:
        if choice.source != self.choice.source:
            self.failure = None
        self.choice = choice
        self._publish(self._serving)

    def remove(self) -> None:
        self.is_removed = True
        self._retire_all_but([])
        self._end_all_but([])

    def _publish(self, serving: Mapping[int, _Serving]) -> None:
        routes: dict[int | str | None, Servable] = {version: x.servable for version, x in serving.items()}
        routes |= {
            label: routes[version] for label, version in self.choice.labels.items() if version in routes
        }
        if serving:
            routes[None] = routes[max(serving)]
        self._serving, self.routes = serving, routes
        self._shared.changed.notify_all()

    def poll(self) -> float:
        """Look at the files, load and retire. Gives the seconds after which it has more to do, if any."""
        source, self._due = self.choice.source, math.inf
        try:
            found = self._list(source)
        except OpError as error:
            self._warn(f"cannot list its versions: {_one_line(error)}")
            if not isinstance(error, _TRANSIENT) or self._polling.seconds <= 0:
                self._give_up(error)
            return math.inf
        most, settling = source.most or len(found), 0
        visited: list[int] = []
        taken: list[int] = []
        for version in found:
            if len(taken) == most or self._is_superseded(source):
                break
            # One that is on its way already goes on, or a stream of new versions would let none through.
            if len(taken) + settling < most or version in self._candidates:
                visited.append(version)
                outcome = self._consider(version, found, source)
                taken += [version] * (outcome is _Outcome.SERVES)
                settling += outcome is _Outcome.SETTLES
        self._candidates = {x: self._candidates[x] for x in visited if x in self._candidates}
        with self._shared.changed:
            if self._is_superseded(source):
                return 0.0
            self._end_all_but(visited)
            if taken and (len(taken) == most or not settling):
                self._retire_all_but(taken)
                self.has_started, self.failure = True, None
                self._shared.changed.notify_all()
        if visited and not taken and not self.has_started:
            self._give_up_if_hopeless(visited)
        return max(self._due - self._shared.clock(), 0.0)

    def _is_superseded(self, source: Source) -> bool:
        return self.is_removed or self.choice.source != source

    def _wake_at(self, moment: float) -> None:
        self._due = min(self._due, moment)

    # Finding versions

    def _list(self, source: Source) -> dict[int, str]:
        if self._polling.seconds <= 0 and self._listed and self._listed[0] == source:
            return self._listed[1]
        found = versions_at(source.base_path)
        found = {x: path for x, path in found.items() if source.only is None or x in source.only}
        if self._listed and self._listed[0] == source and found.keys() - self._listed[1].keys():
            self._has_seen_arrivals = True
        self._listed = source, found
        missing = sorted((source.only or set()) - found.keys())
        if found and not missing:
            self._warn("")
            return found
        lack = f"Version {errors.listing(missing)} of servable {self.name} not" if missing else None
        absence = errors.NotFoundError(
            f"{lack or f'No versions of servable {self.name}'} found under base path {source.base_path}",
            fix="put each SavedModel in a folder there whose name is its version number",
        )
        self._warn(_one_line(absence))
        if not found and self._polling.seconds <= 0:
            self._give_up(absence)
        return found

    def _warn(self, warning: str) -> None:
        if warning and warning != self._last_warning:
            _log.warning("model %s: %s%s", self.name, warning, self._meanwhile())
        self._last_warning = warning

    def _meanwhile(self) -> str:
        return f" (still serving version {errors.listing(sorted(self._serving))})" if self._serving else ""

    def _look_at(self, version: int, path: str) -> _Candidate:
        now, known = self._shared.clock(), self._candidates.get(version)
        if known and known.path == path and urls.is_remote(path) and self._is_at_rest(version, known, now):
            rest = min((now - known.seen_at) * _SHARE_OF_UNCHANGED_TIME, _MOST_SECONDS_UNCHECKED)
            if now < known.checked_at + rest:
                return known
        snapshot = versions.snapshot(path)
        now = self._shared.clock()
        if known and (known.path, known.snapshot) == (path, snapshot):
            known.checked_at = now
            return known
        self._has_seen_arrivals |= bool(known and known.path == path)
        age = max(time.time() - max((x.touched for x in snapshot.values()), default=math.inf), 0.0)
        found = self._candidates[version] = _Candidate(
            path, snapshot, now, now, 0 if known else age, bool(known)
        )
        return found

    def _is_at_rest(self, version: int, candidate: _Candidate, now: float) -> bool:
        return self._is_loaded(version, candidate) or now < candidate.retry_at

    def _is_loaded(self, version: int, candidate: _Candidate) -> bool:
        loaded = (serving := self._serving.get(version)) and serving.loaded_from
        return bool(loaded and (loaded.path, loaded.snapshot) == (candidate.path, candidate.snapshot))

    # Deciding on one version

    def _consider(self, version: int, found: Mapping[int, str], source: Source) -> _Outcome:
        outcome = _Outcome.IS_PASSED_OVER
        try:
            candidate = self._look_at(version, found[version])
            if self._is_loaded(version, candidate):
                return _Outcome.SERVES
            if self._shared.clock() < candidate.retry_at:
                self._wake_at(candidate.retry_at)
            elif not self._has_settled(candidate):
                self._set_status(version, ModelVersionStatus.START)
                outcome = outcome if candidate.has_changed else _Outcome.SETTLES
            elif not self._is_doubtful(version, candidate, found):
                self._load(version, candidate, source)
        except OpError as error:  # Its files cannot be looked at.
            known = self._candidates.get(version)
            if not known or known.snapshot:
                now = self._shared.clock()
                known = self._candidates[version] = _Candidate(found[version], {}, now, now, 0, bool(known))
            known.error = _bare(error)
            self._note(version, known, logging.WARNING, f"cannot be read: {_one_line(error)}")
            self._set_status(version, ModelVersionStatus.START, error)
            self._wake_at(self._shared.clock() + max(self._polling.seconds, self._polling.settle_seconds))
        return _Outcome.SERVES if version in self._serving else outcome

    def _has_settled(self, candidate: _Candidate) -> bool:
        now = self._shared.clock()
        if self.has_started:  # The store's clock may differ from ours, so only what we have seen counts.
            left = candidate.seen_at + self._polling.settle_seconds - now
        elif candidate.has_changed or unfinished_copies.assets_in(candidate.snapshot):
            left = self._polling.settle_seconds - candidate.unchanged_for(now)
        else:  # It displaces nothing, and fails to load unless it is whole.
            left = 0.0
        if left > 0:
            self._wake_at(now + left)
        return left <= 0

    def _is_doubtful(self, version: int, candidate: _Candidate, found: Mapping[int, str]) -> bool:
        now, polling = self._shared.clock(), self._polling
        if name := unfinished_copies.open_file_in(candidate.path, candidate.snapshot):
            self._hold(version, candidate, f"{name} is still open for writing", "until it is closed")
            self._wake_at(now + max(polling.seconds, polling.settle_seconds))
            return True
        if candidate.doubts is None:
            candidate.doubts = self._doubts(version, candidate, found)
        if not candidate.doubts:
            return False
        cause, is_certain = max(candidate.doubts, key=lambda doubt: doubt.is_certain)
        if is_certain:
            self._hold(version, candidate, cause, "until it changes")
            return True
        seconds = polling.doubt_seconds
        if not self._serving and len(found) == 1:
            seconds = min(seconds, _SETTLE_PERIODS_IF_SOLE * polling.settle_seconds)
        if (left := seconds - candidate.unchanged_for(now)) > 0:
            self._hold(version, candidate, cause, f"until its files have been unchanged for {seconds:g} s")
            self._wake_at(now + left)
        return left > 0

    def _doubts(self, version: int, candidate: _Candidate, found: Mapping[int, str]) -> list[Doubt]:
        path, snapshot = candidate.path, candidate.snapshot
        candidate.endings = unfinished_copies.endings_of(path, snapshot)
        compared_with = partial(unfinished_copies.doubts_about_assets, snapshot, candidate.endings)
        if not self._serving:
            return list(compared_with(next((found[x] for x in found if x < version), None), {}))
        namesake = version if version in self._serving else max(self._serving)
        served = self._serving[namesake].loaded_from
        if served.path == path:
            overwrite = unfinished_copies.doubts_about_overwrite(served.snapshot, snapshot)
            return [*overwrite, *compared_with(None, served.endings)]
        # An older vocabulary is often shorter, and a rollback must not wait because of that.
        return [x for x in compared_with(served.path, served.endings) if x.is_certain or version >= namesake]

    def _hold(self, version: int, candidate: _Candidate, cause: str, until: str) -> None:
        reason = f"seems to be half copied, and waits {until}: {cause}"
        self._note(version, candidate, logging.WARNING, reason)
        self._set_status(version, ModelVersionStatus.START, errors.UnavailableError(f"it {reason}"))

    def _note(self, version: int, candidate: _Candidate, level: int, note: str) -> None:
        if note != candidate.last_note:
            _log.log(level, "model %s: version %d %s%s", self.name, version, note, self._meanwhile())
        candidate.last_note = note

    # Loading and retiring

    def _load(self, version: int, candidate: _Candidate, source: Source) -> None:
        self._set_status(version, ModelVersionStatus.LOADING, candidate.error)
        started = self._shared.clock()
        loaded: Servable | OpError
        try:
            loaded = self._shared.load(self.name, version, candidate.path)
        except Exception as error:
            loaded = _bare(error)
            if isinstance(loaded, errors.InternalError) and not candidate.failures:
                _log.exception("model %s: loading version %d met a fault in the server", self.name, version)
        candidate.checked_at = -math.inf
        is_served = False
        try:
            if self.is_removed or self._look_at(version, candidate.path) is not candidate:
                self._wake_at(self._shared.clock())  # What was read may be a mixture.
            elif isinstance(loaded, OpError):
                self._fail(version, candidate, loaded)
            else:
                is_served = self._serve(version, _Serving(loaded, candidate), source, started)
        finally:
            if not is_served:
                self._shared.unloader.request()

    def _fail(self, version: int, candidate: _Candidate, error: OpError) -> None:
        polling = self._polling
        candidate.failures, candidate.error = candidate.failures + 1, error
        # An outage says nothing about the version, so it never uses up the retries.
        may_retry = not 0 <= polling.max_load_retries < candidate.failures or isinstance(error, files.OUTAGES)
        pause = max(polling.load_retry_seconds, _LEAST_RETRY_SECONDS) if may_retry else math.inf
        candidate.retry_at = self._shared.clock() + pause
        self._wake_at(candidate.retry_at)
        self._note(version, candidate, logging.ERROR, f"failed to load: {_one_line(error)}")
        self._set_status(version, ModelVersionStatus.LOADING if may_retry else ModelVersionStatus.END, error)

    def _serve(self, version: int, new: _Serving, source: Source, started: float) -> bool:
        with self._shared.changed:
            if self._is_superseded(source):
                return False
            old, new.loaded_from.error = self._serving.get(version), None
            self._publish({**self._serving, version: new})
            self._put_status(version, ModelVersionStatus.AVAILABLE)
            if old:
                self._shared.unloader.retire(old.servable)
        verb = "has changed, and was loaded again" if old else "is serving, loaded"
        place, seconds = errors.redact(new.loaded_from.path), self._shared.clock() - started
        _log.info("model %s: version %d %s from %s in %.2f s", self.name, version, verb, place, seconds)
        return True

    def _retire_all_but(self, kept: list[int]) -> None:
        if not (retired := {x: serving for x, serving in self._serving.items() if x not in kept}):
            return
        self._publish({x: serving for x, serving in self._serving.items() if x in kept})
        for version, serving in retired.items():
            self._put_status(version, ModelVersionStatus.END)
            self._shared.unloader.retire(serving.servable)
            _log.info("model %s: version %d is unloaded", self.name, version)
        for label, version in self.choice.labels.items():
            if version in retired and not self.is_removed:
                _log.warning(
                    "model %s: the label %s names the unloaded version %d", self.name, label, version
                )

    # Start-up

    def _give_up_if_hopeless(self, visited: list[int]) -> None:
        """Files that were there from the start, stay unchanged and do not load are not a copy in progress."""
        now, causes = self._shared.clock(), []
        for version in visited:
            candidate = self._candidates[version]
            certain = [errors.DataLossError(x.cause) for x in candidate.doubts or () if x.is_certain]
            if not (cause := candidate.error or next(iter(certain), None)):
                return
            is_transient = self._has_seen_arrivals or isinstance(cause, _TRANSIENT)
            if is_transient and candidate.retry_at < math.inf and self._polling.seconds > 0:
                return
            if (left := self._polling.settle_seconds - candidate.unchanged_for(now)) > 0:
                self._wake_at(now + left)
                return
            causes.append(errors.fresh(cause).at(f"version {version}"))
        self._give_up(causes[0])

    def _give_up(self, error: OpError) -> None:
        with self._shared.changed:
            if not self.has_started:
                self.failure = _bare(error).at(f"servable {self.name!r}")
                self._shared.changed.notify_all()

    # Status

    def _set_status(self, version: int, state: int, error: OpError | None = None) -> None:
        """A version that serves stays available, whatever becomes of its files."""
        with self._shared.changed:
            if version not in self._serving and not self.is_removed:
                self._put_status(version, state, error)

    def _put_status(self, version: int, state: int, error: OpError | None = None) -> None:
        health = {"error_code": error.error_code, "error_message": _encodable(error.message)} if error else {}
        statuses = {x: status for x, status in self.statuses.items() if x != version}
        statuses[version] = ModelVersionStatus(version=version, state=state, status=health)
        ended = [x for x, status in statuses.items() if status.state == ModelVersionStatus.END]
        for x in ended[:-_MOST_ENDED]:
            del statuses[x]
        self.statuses = statuses

    def _end_all_but(self, kept: list[int]) -> None:
        """Those that were on their way, and are wanted no more."""
        for version, status in self.statuses.items():
            if status.state in (ModelVersionStatus.START, ModelVersionStatus.LOADING) and version not in kept:
                ended = ModelVersionStatus(
                    version=version, state=ModelVersionStatus.END, status=status.status
                )
                self.statuses = {**self.statuses, version: ended}


def versions_at(base_path: str) -> dict[int, str]:
    """A base path that is itself a model has that as its version 1."""
    base = files.as_path(base_path)

    def numbered() -> dict[int, str]:
        try:
            return {x: os.fspath(path) for x, path in versions.versions_in(base).items()}
        except (errors.NotFoundError, errors.FailedPreconditionError):  # It is missing, or a file.
            return {}
        except errors.UnimplementedError:
            if isinstance(base, urls.Url) and base.is_web:
                return {1: base_path}
            raise

    def itself() -> dict[int, str]:
        return {1: base_path} if files.is_file(base) or contains_saved_model(base) else {}

    return files.first_found(numbered, itself) or {}


def _bare(error: Exception) -> OpError:
    """Without the frames that it passed through, which may hold a whole model."""
    if isinstance(error, MemoryError):
        return errors.ResourceExhaustedError("there is not enough memory to load it")
    if not isinstance(error, OpError):
        return errors.InternalError(f"{type(error).__name__}: {error}")
    copy = errors.fresh(error)
    copy.__cause__ = None
    return copy


def _one_line(error: OpError) -> str:
    return "; ".join(" ".join(line.split()) for line in error.message.splitlines())


def _encodable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()
