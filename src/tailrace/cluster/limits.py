"""What a worker lets its clients do: how much memory they may take, and which files and code they reach."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tailrace.core.errors import PermissionDeniedError, ResourceExhaustedError, invalid
from tailrace.core.paths.file_policy import Sandbox
from tailrace.core.process.memory import release_unused, resident_bytes
from tailrace.core.process.memory_budget import machine_memory
from tailrace.graph.nodes import Node

_BYTES_BETWEEN_LOOKS = 4 << 20
_BYTES_PER_REQUEST = 4096  # Even the smallest may leave something behind.
_SHARE_OF_MACHINE = 0.8
_CALLBACK_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


class MemoryLimit:
    """It watches the whole process, so it covers tensors, variables, functions and their code alike."""

    def __init__(self, limit: int | None) -> None:
        if limit is not None and (not isinstance(limit, int) or limit <= 0):
            raise invalid(f"memory_limit must be a number of bytes, not {limit!r}")
        self.limit = limit or int(machine_memory() * _SHARE_OF_MACHINE)
        self._unseen = self._last_size = 0
        self._receiving: set[Any] = set()  # The calls that wait for a message.

    def arriving(self, messages: Iterator[bytes], call: Any) -> Iterator[bytes]:
        """A message takes memory before it is whole, so meanwhile its call may be cut off."""
        try:
            self._receiving.add(call)
            for message in messages:
                self._receiving.discard(call)
                yield message
                self._receiving.add(call)
        finally:
            self._receiving.discard(call)

    def cut_off_excess(self) -> None:
        """Call this often. It acts only on growth beyond what one message on top of the limit explains."""
        before, self._last_size = self._last_size, resident_bytes() if self._receiving else 0
        if self._last_size > max(self.limit + self.largest_message, before):
            for call in list(self._receiving):
                call.cancel()

    @property
    def largest_message(self) -> int:
        return self.limit // 8

    def admit(self, size: int = 0) -> None:
        """Raises unless there is room for this many more bytes."""
        self._unseen += size + _BYTES_PER_REQUEST
        if self._unseen < _BYTES_BETWEEN_LOOKS:
            return
        if size + resident_bytes() > self.limit and size + (used := _after_tidying()) > self.limit:
            self._unseen = _BYTES_BETWEEN_LOOKS
            raise ResourceExhaustedError(
                f"the worker uses {used >> 20} MiB and is asked for {size >> 20} more, "
                f"but its limit is {self.limit >> 20} MiB",
                fix="drop tensors or variables that it holds, or start it with a higher memory limit",
            )
        self._unseen = 0

    def note(self, size: int) -> None:
        """This many bytes have been taken without asking."""
        self._unseen += size


def _after_tidying() -> int:
    release_unused()
    return resident_bytes()


class WorkerFiles(Sandbox):
    def for_reading(self, path: bytes) -> str:
        return _granted(super().for_reading, path, "read")

    def for_writing(self, path: bytes) -> str:
        return _granted(super().for_writing, path, "write")

    def for_reading_checkpoint(self, prefix: bytes) -> str:
        return _granted(super().for_reading_checkpoint, prefix, "read")


def _granted(ask: Callable[[bytes], str], path: bytes, verb: str) -> str:
    try:
        return ask(path)
    except PermissionDeniedError:
        raise PermissionDeniedError(
            f"the worker may not {verb} {os.fsdecode(path)!r}",
            fix=f"start it with --allow-{verb} FOLDER, or allow_{verb}=[FOLDER] in Python",
        ) from None


def refuse_callbacks(nodes: Iterable[Node], allow_plugins: bool) -> None:
    for node in nodes:
        if node.op_name in _CALLBACK_OPS:
            raise PermissionDeniedError(
                "a worker never calls Python functions for a client", fix="place the op on the client"
            ).at(node.place)
        if not (allow_plugins or node.is_stub) and node.op.is_plugin:
            raise PermissionDeniedError(
                "the worker may not run a plugin's Python code",
                fix="start it with --allow-plugins, or allow_plugins=True in Python",
            ).at(node.place)
