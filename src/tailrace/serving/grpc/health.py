"""gRPC's standard health service, grpc.health.v1.Health."""

import asyncio
from typing import Any

from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from tailrace.core.errors import NotFoundError, ResourceExhaustedError, listing
from tailrace.serving.failures import shutting_down
from tailrace.serving.grpc.codec import check_name_size, parse

# On the wire, its request is a StringValue and its response an Int32Value.
_SERVING, _NOT_SERVING, _SERVICE_UNKNOWN = (Int32Value(value=x).SerializeToString() for x in (1, 2, 3))
_SERVICES = (
    "",  # the server as a whole
    "ModelService",
    "PredictionService",
    "tensorflow.serving.ModelService",
    "tensorflow.serving.PredictionService",
)


class Health:
    """Only for the thread of the server's event loop."""

    def __init__(self, most_watches: int) -> None:
        self._state, self._has_ended = _NOT_SERVING, False
        self._most_watches = most_watches
        self._watches: set[asyncio.Event] = set()

    async def set_serving(self, is_serving: bool) -> None:
        self._state = _SERVING if is_serving else _NOT_SERVING
        self._wake_watches()

    def end_watches(self) -> None:
        self._has_ended = True
        self._wake_watches()

    def _wake_watches(self) -> None:
        for changed in self._watches:
            changed.set()

    async def check(self, request: bytes, context: Any) -> bytes:
        if not _is_known(request):
            raise NotFoundError("service name unknown", fix=f"ask about one of {listing(_SERVICES)}")
        return self._state

    async def watch(self, request: bytes, context: Any) -> None:
        """A client that reads slowly is told only the latest state."""
        if len(self._watches) >= self._most_watches:
            raise ResourceExhaustedError(
                f"{self._most_watches} calls already watch the server's health", fix="call Check instead"
            )
        is_known, told = _is_known(request), None
        self._watches.add(changed := asyncio.Event())
        try:
            while True:
                if told != (state := self._state if is_known else _SERVICE_UNKNOWN):
                    await context.write(told := state)
                elif self._has_ended:
                    raise shutting_down()
                else:
                    changed.clear()
                    await changed.wait()
        finally:
            self._watches.remove(changed)


def _is_known(request: bytes) -> bool:
    check_name_size(len(request))
    return parse(StringValue, request).value in _SERVICES
