"""Decides when and where each call runs."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from typing import Any, TypeVar

from tailrace.core.errors import OpError
from tailrace.serving.inference import Call
from tailrace.serving.settings import Batching, Limits

_Result = TypeVar("_Result")


class Request:
    def abandon(self) -> None:
        pass


class Scheduler:
    def __init__(self, limits: Limits, batching: Batching | None = None) -> None:
        self._limits = limits

    def reserve(self, size: int) -> None:
        pass

    def release(self, size: int) -> None:
        pass

    def run(
        self, call: Call[_Result], seconds: float | None = None, is_wanted: Callable[[], bool] | None = None
    ) -> _Result:
        return call.finish(call.endpoint.run(call.arguments))

    def submit(
        self,
        call: Call[Any],
        loop: AbstractEventLoop,
        done: Callable[[Any, OpError | None], object],
        seconds: float | None = None,
    ) -> Request:
        try:
            loop.call_soon(done, self.run(call), None)
        except OpError as error:
            loop.call_soon(done, None, error)
        return Request()

    def drain(self, seconds: float) -> bool:
        return True

    def close(self) -> None:
        pass
