"""Stop work from another thread."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

from tailrace.core.process.locks import new_lock
from tailrace.core.process.with_blocks import block
from tailrace.runtime.devices.context import active, dispatching


class CancellationManager:
    """Once cancelled, the ops under it fail with CancelledError, and so do running loops. It stays so."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._lock = new_lock()

    def start_cancel(self) -> None:
        """The first call runs the callbacks, all of them even if one raises. It does not wait for ops."""
        with self._lock:
            self.is_cancelled = True
            callbacks, self._callbacks = self._callbacks, []
        with ExitStack() as stack:
            for callback in reversed(callbacks):
                stack.callback(callback)

    def register_callback(self, callback: Callable[[], object]) -> bool:
        """False means that it is too late: the callback will not be called."""
        with self._lock:
            if not self.is_cancelled:
                self._callbacks.append(callback)
            return not self.is_cancelled

    def deregister_callback(self, callback: Callable[[], object]) -> bool:
        """False means that it is not registered, perhaps because it is being or has been called."""
        with self._lock:
            if is_registered := callback in self._callbacks:
                self._callbacks.remove(callback)
            return is_registered

    @block
    def as_default(self) -> Iterator[Self]:
        """It governs the ops and functions that are started inside this block, as do any outer ones."""
        with dispatching(managers=(*active().managers, self)):
            yield self

    def get_cancelable_function(self, concrete_function: Callable[..., Any]) -> Callable[..., Any]:
        def cancelable(*args: Any, **kwargs: Any) -> Any:
            with self.as_default():
                return concrete_function(*args, **kwargs)

        return cancelable
