"""gs://, through gcsfs. A read names the generation that it expects, which gcsfs's own files do not."""

import base64
import inspect
import io
import os
import traceback
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any
from urllib.parse import quote

import fsspec.config

from tailrace.core import errors
from tailrace.core.process import extras
from tailrace.storage.plugin import Stat
from tailrace.storage.stores import failures, loops
from tailrace.storage.stores.base import BucketStore, nanoseconds

_CHUNK_BYTES = 1 << 24

_uploading: ContextVar[str | None] = ContextVar("uploading", default=None)


class GcsStore(BucketStore):
    can_compose = True
    environment_prefix = "GCS"
    credentials_fix = "set GOOGLE_APPLICATION_CREDENTIALS, or run: gcloud auth application-default login"

    def connect(self, options: dict[str, Any], timeout: float) -> Any:
        # Its telemetry asks for the cloud's metadata server, even when no credentials are wanted.
        os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
        plain, store = extras.require("gcsfs.core", "gs://").GCSFileSystem, self
        # gcsfs would try for half a minute more, and log each error with its URL.
        request_once = inspect.unwrap(plain._request)

        class Client(plain):  # type: ignore[valid-type, misc]
            cachable = False

            async def _request(self, method: str, *arguments: Any, data: Any = None, **keywords: Any) -> Any:
                def call() -> Any:
                    # aiohttp warns of big bytes.
                    body = io.BytesIO(data) if isinstance(data, bytes) else data
                    return request_once(self, method, *arguments, data=body, **keywords)

                if (path := _uploading.get()) is None:
                    return await call()
                if method == "DELETE":  # It cancels a failed upload, whose error is the one to report.
                    with suppress(Exception):
                        return await call()
                    return 499, {}, None, b""
                return await store.send(path, len(data or b""), call)

        limits = extras.require("aiohttp").ClientTimeout(
            sock_connect=self.settings.timeout, sock_read=timeout
        )
        defaults: dict[str, Any] = {"requests_timeout": limits, "consistency": "md5", "loop": loops.ours()}
        if os.environ.get("STORAGE_EMULATOR_HOST", "default") not in ("", "default"):
            defaults["token"] = "anon"  # As in Google's own clients.
        return Client(
            **defaults | fsspec.config.apply_config(Client, options) | {"use_listings_cache": False}
        )

    def explain(self, error: Exception) -> failures.Failure:
        """gcsfs keeps the status of only some answers, and gives the others a class each."""
        names = {cls.__name__ for cls in type(error).__mro__}
        if _is_passing_refresh_failure(error):
            return failures.Failure(errors.UnavailableError, "the access token could not be renewed", True)
        if "HttpError" in names and str(code := getattr(error, "code", "")).isdecimal():
            return failures.of_status(int(code))
        if "ChecksumError" in names:
            return failures.Failure(errors.DataLossError, "it was damaged on its way", True)
        if "TransportError" in names:
            return failures.BROKEN
        frames = traceback.walk_tb(error.__traceback__)
        if names & {"GoogleAuthError", "NonRetryableError"} or any(
            frame.f_globals.get("__name__") == "gcsfs.credentials" for frame, _ in frames
        ):
            return failures.NO_CREDENTIALS
        for status, matches in (
            (400, isinstance(error, ValueError) and str(error).startswith("Bad Request")),
            (403, isinstance(error, OSError) and str(error).startswith("Forbidden")),
            (412, isinstance(error, FileExistsError)),
        ):
            if matches:
                return failures.of_status(status)
        return super().explain(error)

    def _call(self, verb: str, path: str, method: str, route: str = "", **fields: Any) -> Any:
        bucket, _, key = path.partition("/")
        route = f"b/{{}}/o/{{}}{route}"
        return self.request(
            verb,
            path,
            lambda client: client._call(method, route, bucket, key, **fields),
            is_slow=method == "POST",
        )

    def head(self, path: str) -> Stat | None:
        try:
            found = self._call("find", path, "GET", json_out=True)
        except errors.NotFoundError:
            return None
        modified = nanoseconds(datetime.fromisoformat(found["updated"])) if "updated" in found else 0
        checksum = ("crc32c", base64.b64decode(found["crc32c"])) if found.get("crc32c") else None
        return Stat(int(found["size"]), modified, False, str(found["generation"]), checksum)

    def read_range(self, path: str, version: Stat, start: int, end: int) -> tuple[bytes, str | None]:
        asked = {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        headers, data = self.request(
            "read", path, lambda client: client._call("GET", client.url(path, version.version), headers=asked)
        )
        if headers.get("x-goog-stored-content-encoding", "identity") != "identity":
            raise errors.UnimplementedError(
                f"{self.url(path)} is stored compressed, so it cannot be read in ranges",
                fix="upload it without a Content-Encoding",
            )
        return data, headers.get("x-goog-generation")

    def page(
        self, bucket: str, prefix: str, delimiter: str | None, limit: int | None, token: str | None
    ) -> tuple[list[str], str | None]:
        fields = {"prefix": prefix or None, "delimiter": delimiter, "maxResults": limit, "pageToken": token}
        page: Any = self.request(
            "list",
            f"{bucket}/{prefix}",
            lambda client: client._call("GET", "b/{}/o", bucket, json_out=True, **fields),
        )
        keys = [x["name"] for x in page.get("items", ())]
        return keys + page.get("prefixes", []), page.get("nextPageToken")

    async def upload(self, client: Any, local: str, path: str, progress: Any) -> None:
        _uploading.set(path)  # For this task alone.
        await client._put_file(local, path, chunksize=_CHUNK_BYTES, callback=progress)

    def mark(self, path: str) -> None:
        bucket, _, key = f"{path}/".partition("/")
        upload = extras.require("gcsfs.core", "gs://").simple_upload  # Its paths lose a final slash.
        self.request("create", path, lambda client: upload(client, bucket, key, b""))

    def copy(self, source: str, target: str) -> None:
        """Across locations or classes it takes several requests, each of which goes on from the last."""
        bucket, _, key = target.partition("/")
        route = f"/rewriteTo/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}"
        verb = f"make {self.url(target)} a copy of"
        fields = {"json_out": True, "headers": {"Content-Type": "application/json"}}
        while not (answer := self._call(verb, source, "POST", route, **fields))["done"]:
            fields["rewriteToken"] = answer["rewriteToken"]

    def compose(self, path: str, version: Stat, addition: str) -> None:
        sources = [{"name": x.partition("/")[2]} for x in (path, addition)]
        length = version.length + (added.length if (added := self.head(addition)) else 0)
        try:
            body = {"sourceObjects": sources, "destination": {"contentType": "application/octet-stream"}}
            self._call("append to", path, "POST", "/compose", json=body, ifGenerationMatch=version.version)
        except errors.AbortedError:
            # The condition keeps a retry from appending twice, and fails if the first try did succeed.
            if not (now := self.head(path)) or now.length != length:
                raise

    def delete(self, path: str) -> None:
        self._call("remove", path, "DELETE")


def _is_passing_refresh_failure(error: BaseException | None) -> bool:
    """gcsfs makes a 401 of any failure to get a token, even an outage of the server that issues them."""
    while error:
        if getattr(error, "retryable", False) or (
            error.__cause__ and type(error.__cause__).__name__ == "TransportError"
        ):
            return True
        error = error.__cause__
    return False
