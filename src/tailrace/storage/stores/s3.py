"""s3://, through s3fs. A read names the ETag that it expects."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import fsspec.config

from tailrace.core import errors
from tailrace.core.process import extras
from tailrace.storage import transfers
from tailrace.storage.plugin import Stat, translating
from tailrace.storage.stores import failures, loops, s3_environment
from tailrace.storage.stores.base import BucketStore, nanoseconds

_PART_BYTES = 1 << 24
_COPIED_PART_BYTES = 1 << 26
_MOST_PARTS = 10_000
_PARALLEL_PARTS = 4
_SENDS = ("put_object", "upload_part")
_SLOW = ("copy_object", "upload_part_copy", "complete_multipart_upload")
_BAD_CREDENTIALS = re.compile(
    "InvalidAccessKeyId|SignatureDoesNotMatch|.*Token.*|AuthorizationHeaderMalformed"
)
_TRANSIENT = re.compile("RequestTimeout|SlowDown|InternalError|BadDigest|XAmzContentSHA256Mismatch")
_NO_CREDENTIALS = re.compile(".*(Credential|Token|SSO|ProfileNotFound).*")


class S3Store(BucketStore):
    environment_prefix = "S3"
    credentials_fix = (
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; "
        "for a public bucket, set FSSPEC_S3_ANON=1"
    )

    def default_settings(self) -> dict[str, Any]:
        return s3_environment.settings()

    def connect(self, options: dict[str, Any], timeout: float) -> Any:
        s3fs, store = extras.require("s3fs", "s3://"), self

        class Client(s3fs.S3FileSystem):  # type: ignore[name-defined, misc]
            cachable = False
            retries = 1
            connect_timeout, read_timeout = self.settings.timeout, timeout

            async def _call_s3(self, method: str, *defaults: Any, **fields: Any) -> Any:
                call = partial(super()._call_s3, method, *defaults, **fields)
                if method not in _SENDS:
                    return await call()
                return await store.send(f"{fields['Bucket']}/{fields['Key']}", len(fields["Body"]), call)

        options = s3_environment.completed(fsspec.config.apply_config(Client, options))
        ours = {"retries": {"total_max_attempts": 1}, "max_pool_connections": transfers.PARALLEL_REQUESTS}
        options["config_kwargs"] = ours | (options.get("config_kwargs") or {})
        return Client(**{"loop": loops.ours()} | options | {"use_listings_cache": False})

    def explain(self, error: Exception) -> failures.Failure:
        answer = getattr(error.__cause__, "response", None) or getattr(error, "response", None)
        if isinstance(answer, dict):
            code = str(answer.get("Error", {}).get("Code", ""))
            http = answer.get("ResponseMetadata", {})
            failure = failures.of_status(http.get("HTTPStatusCode", 0), code)
            if _BAD_CREDENTIALS.fullmatch(code):
                return failures.Failure(errors.UnauthenticatedError, failure.reason)
            if _TRANSIENT.fullmatch(code):
                failure = failures.Failure(errors.UnavailableError, failure.reason, True)
            return failures.with_retry_after(failure, http.get("HTTPHeaders", {}).get("retry-after"))
        names = [cls.__name__ for cls in type(error).__mro__]
        if any(map(_NO_CREDENTIALS.fullmatch, names)):
            return failures.NO_CREDENTIALS
        if "ParamValidationError" in names:
            return failures.Failure(errors.InvalidArgumentError, "S3 does not allow that name")
        failure = super().explain(error)
        is_broken = {"HTTPClientError", "IncompleteReadError", "ResponseParserError"}.intersection(names)
        return failures.BROKEN if is_broken and failure.kind is errors.UnknownError else failure

    def _call(self, verb: str, path: str, method: str, **fields: Any) -> Any:
        bucket, _, key = path.partition("/")
        fields |= {"Bucket": bucket} if "Prefix" in fields else {"Bucket": bucket, "Key": key}

        async def call(client: Any) -> Any:
            answer = await client._call_s3(method, client.req_kw, **fields)
            if body := answer.get("Body"):
                try:
                    answer["Body"] = await body.read()
                finally:
                    body.close()
            return answer

        return self.request(verb, path, call, is_slow=method in _SLOW)

    def head(self, path: str) -> Stat | None:
        try:
            found = self._call("find", path, "head_object")
        except errors.NotFoundError:
            return None
        except (errors.PermissionDeniedError, errors.InvalidArgumentError):
            with suppress(errors.OutOfRangeError):  # The answer to HEAD has no body to give the reason.
                self._call("read", path, "get_object", Range="bytes=0-0")
            raise
        tag = found.get("ETag", "")
        # An ETag is the MD5 only of an object that was sent in one part, and not encrypted with a chosen key.
        is_md5 = (
            re.fullmatch('"[0-9a-f]{32}"', tag)
            and found.get("ServerSideEncryption", "AES256") == "AES256"
            and "SSECustomerAlgorithm" not in found
            and found.get("StorageClass") != "EXPRESS_ONEZONE"
        )
        checksum = ("md5", bytes.fromhex(tag[1:-1])) if is_md5 else None
        return Stat(found["ContentLength"], nanoseconds(found.get("LastModified")), False, tag, checksum)

    def read_range(self, path: str, version: Stat, start: int, end: int) -> tuple[bytes, str | None]:
        answer = self._call(
            "read", path, "get_object", Range=f"bytes={start}-{end - 1}", IfMatch=version.version
        )
        return answer["Body"], answer.get("ETag")

    def page(
        self, bucket: str, prefix: str, delimiter: str | None, limit: int | None, token: str | None
    ) -> tuple[list[str], str | None]:
        asked = {"Delimiter": delimiter, "MaxKeys": limit, "ContinuationToken": token}
        fields = {name: value for name, value in asked.items() if value}
        page = self._call("list", f"{bucket}/{prefix}", "list_objects_v2", Prefix=prefix, **fields)
        keys = [x["Key"] for x in page.get("Contents", ())]
        return keys + [x["Prefix"] for x in page.get("CommonPrefixes", ())], page.get("NextContinuationToken")

    def put(self, local: str, path: str) -> None:
        report = transfers.reporter(self.url(path), size := os.path.getsize(local))

        def send(method: str, start: int, end: int, **fields: Any) -> Any:
            body = translating("read", local, partial(_read, local, start, end))
            answer = self._call("write", path, method, Body=body, **fields)
            report(end - start)
            return answer

        if size < 2 * _PART_BYTES:
            send("put_object", 0, size)
        else:
            self._assemble("write", path, size, _PART_BYTES, partial(send, "upload_part"))

    def copy(self, source: str, target: str) -> None:
        if (version := self.head(source)) is None:
            raise errors.NotFoundError(f"{self.url(source)} does not exist")
        verb, (bucket, _, key) = f"copy {self.url(source)} to", source.partition("/")
        call = partial(self._call, verb, target, CopySource={"Bucket": bucket, "Key": key})

        def copy_part(start: int, end: int, **fields: Any) -> Any:
            fields |= {"CopySourceRange": f"bytes={start}-{end - 1}", "CopySourceIfMatch": version.version}
            return call("upload_part_copy", **fields)["CopyPartResult"]

        if version.length < 2 * _COPIED_PART_BYTES:
            call("copy_object")
        else:
            self._assemble(verb, target, version.length, _COPIED_PART_BYTES, copy_part)

    def _assemble(self, verb: str, path: str, size: int, least: int, make_part: Callable[..., Any]) -> None:
        """A multipart upload, each request of which is tried again by itself."""
        step = max(least, -(-size // _MOST_PARTS))
        upload = self._call(verb, path, "create_multipart_upload")["UploadId"]

        def part(start: int) -> dict[str, Any]:
            number = start // step + 1
            made = make_part(start, min(start + step, size), UploadId=upload, PartNumber=number)
            return {"PartNumber": number, "ETag": made["ETag"]}

        try:
            parts = transfers.in_parallel(part, range(0, size, step), _PARALLEL_PARTS)
            try:
                self._call(
                    verb, path, "complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts}
                )
            except errors.NotFoundError:  # A try whose answer was lost may have completed it.
                if not (now := self.head(path)) or now.version != _tag_of_whole(parts):
                    raise
        except BaseException:
            with suppress(errors.OpError):  # S3 charges for the parts until then.
                self._call(verb, path, "abort_multipart_upload", UploadId=upload)
            raise

    def mark(self, path: str) -> None:
        self._call("create", f"{path}/", "put_object", Body=b"")

    def delete(self, path: str) -> None:
        self._call("remove", path, "delete_object")


def _read(local: str, start: int, end: int) -> bytes:
    with open(local, "rb") as stream:
        stream.seek(start)
        return stream.read(end - start)


def _tag_of_whole(parts: list[dict[str, Any]]) -> str | None:
    with suppress(ValueError):  # Some servers' ETags are no digests.
        digests = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in parts)
        return f'"{hashlib.md5(digests, usedforsecurity=False).hexdigest()}-{len(parts)}"'
    return None
