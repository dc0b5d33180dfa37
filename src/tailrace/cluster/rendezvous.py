"""Where a tensor that `_Send` has offered waits for its `_Recv`, or the other way round."""

import threading
from collections import deque
from typing import Any, NamedTuple

from tailrace.core.cancellation import check_cancelled
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.process.locks import Condition, new_lock
from tailrace.core.tensor import Tensor

SEND_OPS = ("_Send", "_HostSend")
RECV_OPS = ("_Recv", "_HostRecv")
_SECONDS_BETWEEN_CHECKS = 0.25


class Edge(NamedTuple):
    source: str
    incarnation: int
    destination: str
    name: str

    @classmethod
    def of(cls, attrs: Any) -> "Edge":
        """From the AttrValues of either op."""
        names = ("send_device", "recv_device", "tensor_name")
        if any(name not in attrs for name in names):
            raise InvalidArgumentError(f"_Send and _Recv need the attributes {', '.join(names)}")
        source, destination, name = (attrs[name].s.decode(errors="replace") for name in names)
        return cls(source, attrs["send_device_incarnation"].i % (1 << 64), destination, name)

    def key(self, frame: int = 0, iteration: int = 0) -> str:
        return f"{self.source};{self.incarnation:016x};{self.destination};{self.name};{frame}:{iteration}"


class _Slot:
    def __init__(self, lock: threading.RLock) -> None:
        self.values: deque[Tensor | None] = deque()
        self.waiters = 0
        self.filled = Condition(lock)


class Rendezvous:
    """None stands for a dead tensor, from a branch that was not taken."""

    def __init__(self) -> None:
        self._steps: dict[int, dict[str, _Slot]] = {}
        self._lock = new_lock()

    def _slot(self, step: int, key: str) -> _Slot:
        slots = self._steps.setdefault(step, {})
        return slots.get(key) or slots.setdefault(key, _Slot(self._lock))

    def send(self, step: int, key: str, value: Tensor | None) -> None:
        with self._lock:
            (slot := self._slot(step, key)).values.append(value)
            slot.filled.notify()

    def receive(self, step: int, key: str) -> Tensor | None:
        """It waits until the tensor is sent, or the calling thread is cancelled."""
        with self._lock:
            (slot := self._slot(step, key)).waiters += 1
            try:
                while not slot.values:
                    check_cancelled()
                    slot.filled.wait(_SECONDS_BETWEEN_CHECKS)
                return slot.values.popleft()
            finally:
                slot.waiters -= 1
                self._tidy(step, [key])

    def clear(self, step: int) -> None:
        """Drop what was sent and never received."""
        with self._lock:
            for slot in (slots := self._steps.get(step, {})).values():
                slot.values.clear()
            self._tidy(step, list(slots))

    def _tidy(self, step: int, keys: list[str]) -> None:
        slots = self._steps.get(step, {})
        for key in keys:
            if not (slots[key].values or slots[key].waiters):
                del slots[key]
        if not slots:
            self._steps.pop(step, None)
