"""A small object store on loopback that misbehaves on request.

It speaks enough of GCS's JSON API and of S3 for their real clients, and S3's paths serve as plain HTTP.
It has one bucket, named `b`, and its listings come in pages of three.
"""

import base64
import hashlib
import itertools
import json
import socket
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import google_crc32c

PAGE = 3
_OF_OBJECTS = ("head", "read", "copy", "compose", "delete")


@dataclass
class Request:
    # head, read, list, write, copy, compose, delete; of an upload in parts: begin, part, finish or abort
    kind: str
    key: str
    query: dict
    headers: dict
    size: int = 0  # Of the contents that were sent or received.


class FaultServer(ThreadingHTTPServer):
    """`fault(request)` is called before each answer, and may give a status, a (status, S3 code) pair
    with perhaps headers, or "reset", "stall", "cut", "stall midway", "short", "corrupt", "no ranges",
    "not done" or "lose the answer"."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.generations, self.stopping = itertools.count(1), threading.Event()
        self.reset()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def reset(self):
        self.objects, self.requests, self.fault = {}, [], lambda request: None
        self.uploads, self.tags = {}, {}  # The parts of those that are open; ETags that are no MD5.

    def put(self, key, data):
        self.tags.pop(key, None)
        self.objects[key] = (
            data,
            next(self.generations),
            hashlib.md5(data).digest(),
            google_crc32c.value(data),
        )

    def fail(self, kind, *faults, then=None):
        """Give these faults to the next requests of a kind, and `then` to all later ones."""
        left = list(faults)
        self.fault = lambda request: (
            (left.pop(0) if left else then) if kind in (request.kind, "any") else None
        )

    def seen(self, kind):
        return [request for request in self.requests if request.kind == kind]

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on a server like this one."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.query, self.body = (
            dict(parse_qsl(url.query)),
            self.rfile.read(int(self.headers["Content-Length"] or 0)),
        )
        self.is_gcs = "/storage/v1/b/" in url.path
        bucket, kind, key = self._parse_gcs(url.path) if self.is_gcs else self._parse_s3(url.path)
        self.note = Request(kind, key, self.query, dict(self.headers))
        self.server.requests.append(self.note)
        self.fault = self.server.fault(self.note)
        if self.fault == "stall":
            self.server.stopping.wait()
        elif self.fault == "reset":
            self._reset()
        elif isinstance(self.fault, int | tuple):
            self._refuse(*self.fault if isinstance(self.fault, tuple) else [self.fault])
        elif "uploadId" in self.query and self.query["uploadId"] not in self.server.uploads:
            self._refuse(404, "NoSuchUpload")
        elif bucket != "b" or (kind in _OF_OBJECTS and key not in self.server.objects):
            self._refuse(404, "NoSuchKey")
        else:
            getattr(self, f"_{kind}")(key)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _parse_gcs(self, path):
        bucket, _, key, *more = [*map(unquote, path.partition("/v1/b/")[2].split("/")), ""]
        if path.startswith("/upload"):
            boundary = b"\n--" + self.headers.get_boundary().encode()
            described, contents, _ = self.body.split(boundary)
            self.body = contents.partition(b"\n\n")[2]
            return bucket, "write", json.loads(described.partition(b"\n\n")[2])["name"]
        if self.command == "POST":
            self.target = more[-2]
            return bucket, "compose" if more[0] == "compose" else "copy", key
        kind = "read" if path.startswith("/download") else "head" if key else "list"
        return bucket, "delete" if self.command == "DELETE" else kind, key

    def _parse_s3(self, path):
        bucket, _, key = unquote(path[1:]).partition("/")
        if "uploadId" in self.query:
            return bucket, {"PUT": "part", "POST": "finish", "DELETE": "abort"}[self.command], key
        if self.command == "POST":
            return bucket, "begin", key
        if source := self.headers["x-amz-copy-source"]:
            self.target = key
            return bucket, "copy", unquote(source).lstrip("/").partition("/")[2]
        kinds = {"HEAD": "head", "PUT": "write", "DELETE": "delete"}
        return bucket, kinds.get(self.command, "list" if "list-type" in self.query else "read"), key

    def _reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def _answer(self, status, body=b"", headers=()):
        if self.fault == "lose the answer":
            return self._reset()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | dict(headers)).items():
            self.send_header(name, str(value))
        self.end_headers()
        is_cut = self.fault in ("cut", "stall midway")
        self.wfile.write(b"" if self.command == "HEAD" else body[: len(body) // 2] if is_cut else body)
        if self.fault == "stall midway":
            self.server.stopping.wait()
        self.close_connection |= is_cut
        return None

    def _refuse(self, status, code="Refused", headers=()):
        """Like real stores, it repeats the request, secrets and all."""
        echo = f"{self.path} {self.headers}"
        xml = f"<Error><Code>{code}</Code><Message>{escape(echo)}</Message></Error>".encode()
        self._answer(status, {"error": {"code": status, "message": echo}} if self.is_gcs else xml, headers)

    def _described(self, key):
        data, generation, md5, crc = self.server.objects[key]
        sums = {"md5Hash": md5, "crc32c": crc.to_bytes(4, "big")}
        described = {
            "name": key,
            "size": len(data),
            "generation": generation,
            "updated": "2024-01-02T03:04:05Z",
        }
        return described | {name: base64.b64encode(digest).decode() for name, digest in sums.items()}

    def _tag(self, key):
        return self.server.tags.get(key) or f'"{self.server.objects[key][2].hex()}"'

    def _head(self, key):
        if self.is_gcs:
            self._answer(200, self._described(key))
        else:
            self._answer(
                200, headers={"ETag": self._tag(key), "Content-Length": len(self.server.objects[key][0])}
            )

    def _read(self, key):
        data, generation, _, _ = self.server.objects[key]
        headers = {"ETag": self._tag(key), "x-goog-generation": generation}
        if self.query.get("generation", str(generation)) != str(generation):
            return self._refuse(404)
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return self._refuse(412, "PreconditionFailed")
        if self.headers["Range"] and self.fault != "no ranges":
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            if first >= len(data):
                return self._refuse(416, "InvalidRange")
            last = min(last, len(data) - 1) - (self.fault == "short")
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            data = data[first : last + 1]
        self.note.size = len(data)
        data = bytes([data[0] ^ 1]) + data[1:] if self.fault == "corrupt" else data
        return self._answer(206 if "Content-Range" in headers else 200, data, headers)

    def _list(self, _):
        prefix, query = self.query.get("prefix", ""), self.query
        rests = (key[len(prefix) :] for key in list(self.server.objects) if key.startswith(prefix))
        names = sorted(
            {prefix + ("".join(x.partition("/")[:2]) if "delimiter" in query else x) for x in rests}
        )
        last = bytes.fromhex(query.get("pageToken") or query.get("continuation-token") or "").decode()
        start = sum(name <= last for name in names) if last else 0
        end = start + min(PAGE, int(query.get("maxResults") or query.get("max-keys") or PAGE))
        folders = [x for x in names[start:end] if "delimiter" in query and x != prefix and x.endswith("/")]
        keys = [x for x in names[start:end] if x not in folders]
        token = names[end - 1].encode().hex() if end < len(names) else ""
        if self.is_gcs:
            page = {"items": [{"name": key} for key in keys], "prefixes": folders}
            return self._answer(200, page | ({"nextPageToken": token} if token else {}))
        parts = [f"<Contents><Key>{escape(key)}</Key></Contents>" for key in keys]
        parts += [f"<CommonPrefixes><Prefix>{escape(x)}</Prefix></CommonPrefixes>" for x in folders]
        parts += [f"<NextContinuationToken>{token}</NextContinuationToken>"] * bool(token)
        return self._answer(200, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode())

    def _write(self, key):
        self.note.size = len(self.body)
        self.server.put(key, self.body + b"!" * (self.fault == "corrupt"))
        self._answer(200, self._described(key) if self.is_gcs else b"", {"ETag": self._tag(key)})

    def _begin(self, _):
        self.server.uploads[name := str(next(self.server.generations))] = {}
        self._answer(200, f"<Result><UploadId>{name}</UploadId></Result>".encode())

    def _part(self, _):
        data = self.body
        if source := self.headers["x-amz-copy-source"]:
            key = unquote(source).lstrip("/").partition("/")[2]
            if self.headers["x-amz-copy-source-if-match"] not in (None, self._tag(key)):
                return self._refuse(412, "PreconditionFailed")
            first, last = map(int, self.headers["x-amz-copy-source-range"].removeprefix("bytes=").split("-"))
            data = self.server.objects[key][0][first : last + 1]
        self.server.uploads[self.query["uploadId"]][int(self.query["partNumber"])] = data
        tag = f'"{hashlib.md5(data).hexdigest()}"'
        body = f"<CopyPartResult><ETag>{tag}</ETag></CopyPartResult>".encode() if source else b""
        return self._answer(200, body, {"ETag": tag})

    def _finish(self, key):
        parts = [data for _, data in sorted(self.server.uploads.pop(self.query["uploadId"]).items())]
        self.server.put(key, b"".join(parts))
        digests = b"".join(hashlib.md5(data).digest() for data in parts)
        self.server.tags[key] = f'"{hashlib.md5(digests).hexdigest()}-{len(parts)}"'
        self._answer(200, b"<CompleteMultipartUploadResult></CompleteMultipartUploadResult>")

    def _abort(self, _):
        del self.server.uploads[self.query["uploadId"]]
        self._answer(204)

    def _copy(self, key):
        if self.fault == "not done":
            return self._answer(
                200, {"done": False, "rewriteToken": self.query.get("rewriteToken", "") + "x"}
            )
        self.server.put(self.target, self.server.objects[key][0])
        return self._answer(200, {"done": True} if self.is_gcs else b"<CopyObjectResult></CopyObjectResult>")

    def _compose(self, key):
        if int(self.query["ifGenerationMatch"]) != self.server.objects[key][1]:
            return self._refuse(412)
        sources = json.loads(self.body)["sourceObjects"]
        self.server.put(key, b"".join(self.server.objects[x["name"]][0] for x in sources))
        return self._answer(200, self._described(key))

    def _delete(self, key):
        del self.server.objects[key]
        self._answer(204)
