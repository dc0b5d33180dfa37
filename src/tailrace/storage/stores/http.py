"""http:// and https://, read-only, through the session of fsspec's HTTP filesystem. Paths stay whole URLs."""

import asyncio
import os
import re
import weakref
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import Any

import fsspec

from tailrace.core import errors
from tailrace.core.paths.urls import Url
from tailrace.core.process import extras
from tailrace.storage.local import Spool
from tailrace.storage.plugin import Stat
from tailrace.storage.settings import StoreSettings
from tailrace.storage.stores import failures, loops
from tailrace.storage.stores.base import Store, nanoseconds

_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
_MOST_COPIES = 8

# The origin that a task asks, and the Authorization header that is for that origin alone.
_authorization: ContextVar[tuple[Any, str] | None] = ContextVar("authorization", default=None)


class _Refused(Exception):
    """An answer with this status, and this Retry-After header."""


class _Copy:
    """A whole file, fetched once, from a server that sends no ranges."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.spool = Spool()
        self.version: str | None = None
        weakref.finalize(self, self.spool.close)

    async def fill(self, answer: Any) -> int:
        self.version, stream = None, self.spool.stream
        stream.seek(0)
        async for data in answer.content.iter_any():
            stream.write(data)
        self.version = _version(answer)
        return stream.truncate()


class HttpStore(Store):
    can_list = False
    credentials_fix = "put USER:PASSWORD@ in the URL, or give headers to storage.configure"

    def configure(self, settings: StoreSettings, options: dict[str, Any]) -> None:
        super().configure(settings, options)
        self._copies: dict[str, _Copy] = {}  # Only the client's loop touches it.

    def connect(self, options: dict[str, Any], timeout: float) -> Any:
        aiohttp = extras.require("aiohttp", f"{self.scheme}://")

        class Request(aiohttp.ClientRequest):  # type: ignore[name-defined, misc]
            """The header is added last, since aiohttp refuses it when a netrc file knows the host."""

            def __init__(self, *arguments: Any, **keywords: Any) -> None:
                super().__init__(*arguments, **keywords)
                if (given := _authorization.get()) and self.method == "GET" and self.url.origin() == given[0]:
                    self.headers["Authorization"] = given[1]

        limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
        session = {"timeout": limits, "trust_env": True, "request_class": Request}
        session |= options.pop("client_kwargs", {})
        options["headers"] = {**session.pop("headers", {}), **options.get("headers", {})}
        options.setdefault("loop", loops.ours())
        self._copies = {}
        return fsspec.filesystem(
            self.scheme, client_kwargs=session, encoded=True, skip_instance_cache=True, **options
        )

    def translate_name(self, url: str) -> str:
        if not (parsed := Url.parse(url)).host:
            raise errors.InvalidArgumentError(f"{url} names no host")
        return os.fspath(parsed)

    def url(self, path: str) -> str:
        return str(Url.parse(path))

    def require_writable(self, path: str) -> None:
        raise errors.UnimplementedError(
            f"cannot change {self.url(path)}: {self.scheme}:// is read-only",
            fix="use s3://, gs:// or a folder",
        )

    def explain(self, error: Exception) -> failures.Failure:
        if isinstance(error, _Refused):
            return failures.with_retry_after(failures.of_status(error.args[0]), error.args[1])
        return super().explain(error)

    @asynccontextmanager
    async def _get(self, client: Any, path: str, start: int, end: int) -> AsyncIterator[Any]:
        options = dict(client.kwargs)
        headers = options.pop("headers", {}) | {
            "Range": f"bytes={start}-{end - 1}",
            "Accept-Encoding": "identity",
        }
        session, url = await client.set_session(), client.encode_url(path)
        for name in [name for name in headers if name.lower() == "authorization"]:
            value = headers.pop(name)
            _authorization.set(None if url.user else (url.origin(), value))
        async with session.get(url, headers=headers, **options) as answer:
            if answer.status not in (200, 206):
                raise _Refused(answer.status, answer.headers.get("Retry-After"))
            yield answer

    def _copy_of(self, path: str) -> _Copy:
        self._copies[path] = copy = self._copies.pop(path, None) or _Copy()
        if len(self._copies) > _MOST_COPIES:
            del self._copies[next(iter(self._copies))]
        return copy

    def head(self, path: str) -> Stat | None:
        """By GET, which is all that a signed URL allows."""

        async def describe(client: Any) -> Stat:
            async with self._get(client, path, 0, 1) as answer:
                if answer.url.path.endswith("/"):
                    return Stat(0, is_directory=True)
                length = _length(answer)
                if answer.status == 200:
                    async with (copy := self._copy_of(path)).lock:
                        copy.version = None  # A date, to the second, is too coarse to vouch for it.
                        length = await copy.fill(answer) if length is None else length
                else:
                    self._copies.pop(path, None)
                if length is None:
                    raise errors.UnimplementedError(f"the server of {self.url(path)} does not give its size")
                modified = 0
                with suppress(ValueError):
                    modified = nanoseconds(parsedate_to_datetime(answer.headers.get("Last-Modified", "")))
                return Stat(length, modified, version=_version(answer))

        try:
            return self.request("find", path, describe)
        except errors.OutOfRangeError:  # It has not even one byte.
            return Stat(0)
        except errors.NotFoundError:
            return None

    def get(self, path: str, version: Stat, start: int, end: int) -> bytes:
        """A server may send less of a range than was asked for."""
        parts = []
        while start < end and (part := super().get(path, version, start, end)):
            parts.append(part)
            start += len(part)
        return b"".join(parts)

    def read_range(self, path: str, version: Stat, start: int, end: int) -> tuple[bytes, str | None]:
        async def read(client: Any) -> tuple[bytes, str | None]:
            if path not in self._copies:
                async with self._get(client, path, start, end) as answer:
                    if answer.status == 206:
                        sent = _RANGE.match(answer.headers.get("Content-Range", ""))
                        if not sent or int(sent[1]) != start:
                            raise errors.InternalError(f"the server of {self.url(path)} sent the wrong range")
                        return await answer.read(), _version(answer)
            async with (copy := self._copy_of(path)).lock:
                if copy.version is None:
                    async with self._get(client, path, 0, version.length) as answer:
                        await copy.fill(answer)
                copy.spool.stream.seek(start)
                return copy.spool.stream.read(end - start), copy.version

        return self.request("read", path, read)

    def names(self, path: str, *, limit: int | None = None, deep: bool = False) -> list[str]:
        raise errors.UnimplementedError(f"cannot list {self.url(path)}: {self.scheme}:// has no listings")


def _length(answer: Any) -> int | None:
    if answer.status == 206:
        return int(sent[2]) if (sent := _RANGE.match(answer.headers.get("Content-Range", ""))) else None
    return answer.content_length if answer.headers.get("Content-Encoding", "identity") == "identity" else None


def _version(answer: Any) -> str:
    return f"{answer.headers.get('ETag') or answer.headers.get('Last-Modified')} {_length(answer)}"
