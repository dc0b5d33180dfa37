"""Reads a request's body and writes its answer, counting their bytes against the server's limit."""

import asyncio
import zlib

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from tailrace.core.errors import CancelledError, InvalidArgumentError
from tailrace.serving.rest.parsing import Body
from tailrace.serving.scheduling.scheduler import Scheduler

PIECE = 1 << 18  # So much is inflated or written before other connections have a turn.
_ENCODINGS = {"identity": False, "": False, "gzip": True, "x-gzip": True}


class Refusal(InvalidArgumentError):
    """A mistake for which HTTP has a status of its own."""

    def __init__(self, status: int, cause: str, fix: str | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.status = status


class Transfer:
    """The bytes that one request holds."""

    __slots__ = ("_held", "_request", "_scheduler")

    def __init__(self, request: web.BaseRequest, scheduler: Scheduler) -> None:
        self._request, self._scheduler, self._held = request, scheduler, 0

    def hold(self, size: int) -> None:
        self._scheduler.reserve(size)
        self._held += size

    def release(self) -> None:
        if self._held:
            self._scheduler.release(self._held)
            self._held = 0

    async def read(self, most: int, seconds: float) -> Body:
        request = self._request
        encoding = request.headers.get("Content-Encoding", "")
        if (is_gzip := _ENCODINGS.get(encoding.lower())) is None:
            raise Refusal(415, f"the body's encoding is {encoding[:64]!r}", "send it plain, or use gzip")
        try:
            if is_gzip or not request.content.is_eof():
                async with asyncio.timeout(seconds):
                    return await self._read_pieces(most, is_gzip)
            body = request.content.read_nowait()
        except TimeoutError:
            raise Refusal(408, f"the body did not arrive within {seconds:g} seconds") from None
        except OSError:
            raise CancelledError("the client has gone") from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise InvalidArgumentError("the body is cut short, or its chunks are malformed") from None
        except zlib.error as error:
            raise InvalidArgumentError(f"the body is not valid gzip: {error}") from None
        if len(body) > most:
            raise _too_large(most)
        self.hold(len(body))
        return body

    async def _read_pieces(self, most: int, is_gzip: bool) -> Body:
        request = self._request
        if (declared := request.content_length or 0) > most:
            raise _too_large(most)
        # Only bytes that have come are held, so that a promise costs other clients nothing.
        self.hold(declared)
        self.release()
        is_waiting = request.headers.get("Expect", "").lower() == "100-continue"
        if is_waiting and request.version >= HttpVersion11 and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body, received = bytearray(), 0
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 16) if is_gzip else None
        while data := await request.content.readany():
            if (received := received + len(data)) > most:
                raise _too_large(most)
            if inflater is None:
                self.hold(len(data))
                body += data
                continue
            while not inflater.eof and (piece := inflater.decompress(data, PIECE)):
                if len(body) + len(piece) > most:
                    raise _too_large(most)
                self.hold(len(piece))
                body += piece
                data = inflater.unconsumed_tail
                await asyncio.sleep(0)
            if inflater.unused_data:
                raise zlib.error("something follows its end")
        if inflater is not None and not inflater.eof:
            raise zlib.error("it is cut short")
        return body

    async def write(self, response: web.StreamResponse, body: bytes) -> None:
        """No faster than the client reads. The response, which an idle connection keeps, holds none of it."""
        response.content_length = len(body)
        try:
            await response.prepare(self._request)
            if self._request.method != "HEAD":
                for start in range(0, len(body), PIECE):
                    await response.write(body[start : start + PIECE])
        except OSError:
            response.force_close()


def _too_large(most: int) -> Refusal:
    return Refusal(
        413, f"the body is larger than the limit of {most} bytes", "send fewer rows in each request"
    )
