"""A queued op, and the tensors that it will give."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from tailrace.core import shapes
from tailrace.core.bound_op import BoundOp
from tailrace.core.cancellation import check_cancelled, running
from tailrace.core.dtypes import Array
from tailrace.core.errors import FailedPreconditionError, OpError, fresh
from tailrace.core.process.locks import Condition
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor

_SECONDS_BETWEEN_CHECKS = 0.02


class Progress:
    """What the readers of one executor's results wait on."""

    def __init__(self) -> None:
        self.changed = Condition()
        self.worker: threading.Thread | None = None

    def wait_until(self, holds: Callable[[], object]) -> None:
        with self.changed:
            if not holds() and threading.current_thread() is self.worker:
                raise FailedPreconditionError("an op waits for its own executor, which would never end")
            # A worker that waits for another executor can still be cancelled.
            while not self.changed.wait_for(holds, _SECONDS_BETWEEN_CHECKS if running.sources else None):
                check_cancelled()


class PendingTensor(Tensor):
    """Reading it waits for its op, and raises the op's error. Its shape is often known sooner."""

    __slots__ = ("_device", "_expected", "_outcome", "_progress")

    def __init__(self, expected: Static, device: str, progress: Progress) -> None:
        self.dtype, self._expected, self._device, self._progress = expected.dtype, expected, device, progress
        self._outcome: Tensor | OpError | None = None

    @property
    def is_ready(self) -> bool:
        return self._outcome is not None

    def result(self) -> Tensor:
        while (outcome := self._outcome) is None:
            self._progress.wait_until(lambda: self.is_ready)
        if isinstance(outcome, OpError):
            raise fresh(outcome)
        return outcome

    def settled(self) -> Tensor:
        return self.result()

    @property
    def _array(self) -> Array:
        return self.result()._array

    @_array.setter
    def _array(self, array: Array) -> None:
        self.result()._array = array

    @property
    def dims(self) -> Shape:
        expected = self._expected.shape
        return expected if not self.is_ready and shapes.is_known(expected) else self.result().dims

    @property
    def device(self) -> str:
        """Some ops leave their outputs on other devices than the one that runs them."""
        return outcome.device if isinstance(outcome := self._outcome, Tensor) else self._device

    @property
    def is_in_host_memory(self) -> bool:
        return self.result().is_in_host_memory

    def __str__(self) -> str:
        return str(self.result())

    def __repr__(self) -> str:
        return repr(self.result())


class Job:
    def __init__(
        self,
        run: Callable[[], Sequence[Tensor]],
        bound: BoundOp,
        inputs: Sequence[Tensor],
        device: str,
        progress: Progress,
    ) -> None:
        self.run, self.bound = run, bound
        self.outputs = [PendingTensor(static, device, progress) for static in _expected(bound, inputs)]

    def finish(self, outcome: Sequence[Tensor] | OpError) -> None:
        for k, output in enumerate(self.outputs):
            output._outcome = outcome if isinstance(outcome, OpError) else outcome[k]


def _expected(bound: BoundOp, inputs: Sequence[Tensor]) -> list[Static]:
    """Knowing shapes lets the caller go on to queue ops, such as `@`, that depend on them."""
    with suppress(Exception):  # Whatever is wrong, the op reports it when it runs.
        statics = [x._expected if type(x) is PendingTensor else x.static for x in inputs]
        if bound.op.takes_functions:  # A function remembers what it inferred, unless values keep changing.
            statics = [x.without_value() for x in statics]
        return [x.without_value() for x in bound.op.infer(bound.attrs, statics)]
    return [Static(dtype) for dtype in bound.dtypes]
