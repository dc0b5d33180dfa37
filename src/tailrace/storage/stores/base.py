"""The few requests that `objects` needs, made through any fsspec filesystem, with bounded retries."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from datetime import datetime
from typing import Any, ClassVar, TypeVar

import fsspec

from tailrace.core import errors
from tailrace.core.errors import NotFoundError, OpError
from tailrace.core.paths.urls import Url
from tailrace.core.process.locks import new_lock
from tailrace.storage import transfers
from tailrace.storage.plugin import Stat, changed
from tailrace.storage.settings import StoreSettings
from tailrace.storage.stores import failures, loops

_Result = TypeVar("_Result")

_BYTES_PER_TIMEOUT = 1 << 20  # An upload that is slower than this has stalled.
_PATIENCE = 12  # Times the timeout, for a request that a store answers only once it has moved the data.


class Store:
    """Its paths have no scheme, and a marker's ends in a slash."""

    can_list: ClassVar[bool] = True
    can_compose: ClassVar[bool] = False
    environment_prefix: ClassVar[str] = ""
    credentials_fix: ClassVar[str] = "check the credentials of its client"

    def __init__(self, scheme: str) -> None:
        self.scheme = scheme
        self._lock = new_lock()
        self.configure(StoreSettings(), {})

    def default_settings(self) -> dict[str, Any]:
        return {}

    def configure(self, settings: StoreSettings, options: dict[str, Any]) -> None:
        with self._lock:
            self.settings, self._options = settings, options
            # By process, since a client does not survive a fork, and by timeout.
            self._clients: dict[tuple[int, float], Any] = {}

    def _client(self, timeout: float) -> Any:
        with self._lock:
            if (key := (os.getpid(), timeout)) not in self._clients:
                self._clients[key] = self.connect(dict(self._options), timeout)
            return self._clients[key]

    def connect(self, options: dict[str, Any], timeout: float) -> Any:
        raise NotImplementedError

    # Names

    def translate_name(self, url: str) -> str:
        return os.fspath(Url.parse(url)).partition("://")[2]

    def url(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def is_root(self, path: str) -> bool:
        return not path

    def require_writable(self, path: str) -> None:
        """Raises if the store takes no writes at all."""

    # Retries

    def explain(self, error: Exception) -> failures.Failure:
        if isinstance(error, TypeError) and self._options:
            reason = f"its client does not take one of the settings {errors.listing(self._options)}"
            return failures.Failure(errors.InvalidArgumentError, reason)
        return failures.of_exception(error)

    def _attempts(self, verb: str, path: str) -> failures.Attempts:
        return failures.Attempts(f"{verb} {self.url(path)}", self.settings.retries, self.credentials_fix)

    def request(self, verb: str, path: str, action: Callable[[Any], Any], *, is_slow: bool = False) -> Any:
        """Call `action` with the client. A coroutine that it gives is run on the client's loop.

        A request `is_slow` if the store makes an object from data that it has, before it answers.
        """
        attempts = self._attempts(verb, path)
        while True:
            if is_slow and (permit := transfers.permit.get()):
                permit()
            try:
                result = action(client := self._client(self.settings.timeout * (_PATIENCE if is_slow else 1)))
                if asyncio.iscoroutine(result):
                    return loops.run(result, client.loop)
                return result
            except OpError as error:
                error.__cause__ = error.__context__ = None  # A client may have been handling its own.
                raise
            except Exception as error:
                failure = self.explain(error)
            time.sleep(attempts.pause_after(failure))

    async def send(self, path: str, size: int, action: Callable[[], Awaitable[_Result]]) -> _Result:
        """One request of an upload, tried again by itself. No client notices a server that stops reading."""
        attempts = self._attempts("write", path)
        while True:
            if permit := transfers.permit.get():
                await asyncio.to_thread(Context().run, permit)  # Its own requests are no part of the upload.
            try:
                return await asyncio.wait_for(
                    action(), self.settings.timeout * (2 + size / _BYTES_PER_TIMEOUT)
                )
            except Exception as error:
                failure = self.explain(error)
            await asyncio.sleep(attempts.pause_after(failure))

    # Requests

    def head(self, path: str) -> Stat | None:
        def describe(client: Any) -> Stat | None:
            if (info := client.info(path))["type"] == "directory":
                return None
            modified = next((info[key] for key in ("mtime", "last_modified", "created") if key in info), 0)
            return Stat(info["size"], nanoseconds(modified), version=str(client.ukey(path)))

        with suppress(NotFoundError):
            return self.request("find", path, describe)
        return None

    def get(self, path: str, version: Stat, start: int, end: int) -> bytes:
        """Raises AbortedError if the object is no longer that version."""
        with suppress(NotFoundError, errors.AbortedError, errors.OutOfRangeError):
            data, seen = self.read_range(path, version, start, end)
            if seen is None:  # The answer does not say, but no version returns once it is replaced.
                seen = now.version if (now := self.head(path)) else None
            if seen == version.version:
                return data
        raise changed(self.url(path))

    def read_range(self, path: str, version: Stat, start: int, end: int) -> tuple[bytes, str | None]:
        """The bytes, and the version that they are from."""
        return self.request("read", path, lambda client: client.cat_file(path, start=start, end=end)), None

    def names(self, path: str, *, limit: int | None = None, deep: bool = False) -> list[str]:
        """Relative to a directory, whose own marker is "". With a `limit`, more may be left out."""

        def listed(client: Any) -> list[str]:
            if path and not client.isdir(path):
                return []
            top = client._strip_protocol(path).strip("/")
            entries = (
                client.find(path, withdirs=True, detail=True).values() if deep else client.ls(path, True)
            )
            names = {x["name"].strip("/")[len(top) :].lstrip("/"): x["type"] == "directory" for x in entries}
            return ["", *(name + "/" * is_folder for name, is_folder in names.items() if name)]

        return self.request("list", path, listed)

    def put(self, local: str, path: str) -> None:
        progress = _Progress(self.url(path), os.path.getsize(local))
        self.request("write", path, lambda client: self.upload(client, local, path, progress))
        progress.absolute_update(progress.size)

    def upload(self, client: Any, local: str, path: str, progress: Any) -> Any:
        """In one step, which on a filesystem of unknown habits takes a rename."""
        folder = path[: path.rfind("/") + 1]
        scratch = f"{folder}.{os.urandom(8).hex()}.tmp"
        client.makedirs(folder, exist_ok=True)
        try:
            client.put_file(local, scratch, callback=progress)
            client.mv(scratch, path)
        except Exception:
            with suppress(Exception):
                client.rm_file(scratch)
            raise

    def mark(self, path: str) -> None:
        self.request("create", path, lambda client: client.makedirs(path, exist_ok=True))

    def copy(self, source: str, target: str) -> None:
        self.mark(target[: target.rfind("/") + 1])
        self.request(f"copy {self.url(source)} to", target, lambda client: client.cp_file(source, target))

    def compose(self, path: str, version: Stat, addition: str) -> None:
        """Append one object to that version of another."""
        raise NotImplementedError

    def delete(self, path: str) -> None:
        self.request(
            "remove", path, lambda client: (client.rmdir if path[-1] == "/" else client.rm_file)(path)
        )


class BucketStore(Store):
    """Its paths are BUCKET/OBJECT."""

    def translate_name(self, url: str) -> str:
        bucket, _, key = (path := super().translate_name(url)).partition("/")
        if ":" in bucket or "@" in bucket:  # Not shown, since a secret key may hold any character.
            raise errors.InvalidArgumentError(
                f"a {self.scheme}:// URL takes a bucket, but no port or credentials", fix=self.credentials_fix
            )
        if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
            raise errors.InvalidArgumentError(
                f"{url} names no bucket", fix=f"write {self.url('BUCKET/NAME')}"
            )
        if re.search(r"[\ud800-\udfff]|\?versionId=", key):
            raise errors.InvalidArgumentError(f"{url!r} is not the name of an object")
        return path

    def is_root(self, path: str) -> bool:
        return "/" not in path

    def names(self, path: str, *, limit: int | None = None, deep: bool = False) -> list[str]:
        bucket, _, prefix = f"{path}/".partition("/")
        found: list[str] = []
        tokens: list[str | None] = [None]
        while True:
            keys, token = self.page(bucket, prefix, None if deep else "/", limit, tokens[-1])
            found += [key[len(prefix) :] for key in keys]
            if not token or (limit and len(found) >= limit):
                return found
            if token in tokens[-16:]:
                raise errors.InternalError(f"the listing of {self.url(path)} goes round in a circle")
            tokens.append(token)

    def page(
        self, bucket: str, prefix: str, delimiter: str | None, limit: int | None, token: str | None
    ) -> tuple[list[str], str | None]:
        """Keys and common prefixes, and the token of the next page."""
        raise NotImplementedError


class GivenStore(Store):
    def __init__(self, scheme: str, client: Any) -> None:
        super().__init__(scheme)
        self._given = client

    def connect(self, options: dict[str, Any], timeout: float) -> Any:
        if options:
            raise errors.InvalidArgumentError(f"{self.scheme}:// has no setting {errors.listing(options)}")
        return self._given


class MemoryStore(GivenStore):
    """The one that fsspec shares across the process."""

    def __init__(self, scheme: str) -> None:
        super().__init__(scheme, fsspec.filesystem("memory"))

    def default_settings(self) -> dict[str, Any]:
        return {"stat_cache_max_age": 0}

    def request(self, verb: str, path: str, action: Callable[[Any], Any], *, is_slow: bool = False) -> Any:
        with self._lock:  # A listing fails if another thread adds a file meanwhile.
            return super().request(verb, path, action)

    def upload(self, client: Any, local: str, path: str, progress: Any) -> None:
        with open(local, "rb") as stream:
            client.pipe_file(path, stream.read())


class _Progress(fsspec.Callback):  # type: ignore[misc]
    """Reports each byte once, however often it is sent."""

    def __init__(self, url: str, size: int) -> None:
        super().__init__(size)
        self._report, self._reported = transfers.reporter(url, size), 0

    def set_size(self, size: int) -> None:
        self.value = 0  # An attempt begins.

    def call(self, *_: Any, **__: Any) -> None:
        if self.value > self._reported:
            self._report(self.value - self._reported)
            self._reported = self.value


def nanoseconds(moment: object) -> int:
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return round(seconds * 1e6) * 1000 if isinstance(seconds, int | float) else 0
