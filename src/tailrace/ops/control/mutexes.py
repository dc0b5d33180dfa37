"""The lock of a critical section. It is held until its token is consumed, or, after an error, freed."""

import os
import threading
import weakref

from tailrace.core.cancellation import check_cancelled
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, Kernel, as_array
from tailrace.core.process.locks import Condition
from tailrace.core.registry import op
from tailrace.core.resources import KernelContext
from tailrace.ops.common.shape_functions import scalar_shape

_SECONDS_BETWEEN_LOOKS = 0.05


class _Token:
    def __init__(self, changed: Condition) -> None:
        self._changed, self._process, self._thread = changed, os.getpid(), threading.current_thread()
        self._is_consumed = False

    @property
    def keeps_caller_out(self) -> bool:
        """Sections do not nest, so a token of the caller's own is left from a call that failed."""
        is_running = self._process == os.getpid() and self._thread.is_alive()
        return not self._is_consumed and is_running and self._thread is not threading.current_thread()

    def consume(self) -> None:
        with self._changed:
            self._is_consumed = True
            self._changed.notify()


class _Mutex:
    def __init__(self) -> None:
        self._changed = Condition()
        self._holder: weakref.ref[_Token] | None = None

    def lock(self) -> _Token:
        with self._changed:
            while getattr(self._holder and self._holder(), "keeps_caller_out", False):
                check_cancelled()
                self._changed.wait(_SECONDS_BETWEEN_LOOKS)
            self._holder = weakref.ref(token := _Token(self._changed))
            return token


@op("-> resource: resource", container="", shared_name="")
class MutexV2:
    effect = Effect.READS
    shape = scalar_shape

    @staticmethod
    def kernel(container: str, shared_name: str, context: KernelContext) -> Kernel:
        handle = as_array(
            context.resource((_Mutex, container, shared_name), _Mutex) if shared_name else _Mutex()
        )
        return lambda: handle


@op("mutex: resource -> mutex_lock: variant")
class MutexLock:
    effect = Effect.WRITES
    shape = scalar_shape

    @staticmethod
    def compute(mutex: Array) -> Array:
        if mutex.size != 1 or not isinstance(mutex.item(), _Mutex):
            raise InvalidArgumentError("the input is not a mutex's handle")
        return as_array(mutex.item().lock())


@op("mutex_lock: variant ->")
class ConsumeMutexLock:
    effect = Effect.WRITES

    @staticmethod
    def compute(mutex_lock: Array) -> None:
        if mutex_lock.size != 1 or not isinstance(mutex_lock.item(), _Token):
            raise InvalidArgumentError("the input is not what MutexLock gave")
        mutex_lock.item().consume()
