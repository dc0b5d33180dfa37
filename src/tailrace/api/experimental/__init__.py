"""`tr.experimental`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tailrace.api.experimental import dlpack
from tailrace.core.lazy_names import lazy_names
from tailrace.runtime.devices.context import active

__all__ = ["async_clear_error", "async_scope", "dlpack"]

if TYPE_CHECKING:
    from tailrace.api.data.optional import Optional as Optional
    from tailrace.api.experimental import numpy as numpy
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)


@contextmanager
def async_scope() -> Iterator[None]:
    """Its end waits for all queued ops, and raises and clears their error. It does not turn queueing on."""
    yield
    active().context.wait()


def async_clear_error() -> None:
    """Wait for all queued ops, and forget their errors so that new ops can run."""
    for executor in active().context.executors:
        executor.finish()
