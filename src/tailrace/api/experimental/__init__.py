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
    from tailrace.api.experimental import extension_type as extension_type
    from tailrace.api.experimental import numpy as numpy
    from tailrace.api.extension_types.classes import BatchableExtensionType as BatchableExtensionType
    from tailrace.api.extension_types.classes import ExtensionType as ExtensionType
    from tailrace.api.extension_types.classes import ExtensionTypeBatchEncoder as ExtensionTypeBatchEncoder
    from tailrace.api.extension_types.classes import ExtensionTypeSpec as ExtensionTypeSpec
    from tailrace.api.extension_types.dispatch import dispatch_for_api as dispatch_for_api
    from tailrace.api.extension_types.dispatch import (
        dispatch_for_binary_elementwise_apis as dispatch_for_binary_elementwise_apis,
    )
    from tailrace.api.extension_types.dispatch import (
        dispatch_for_binary_elementwise_assert_apis as dispatch_for_binary_elementwise_assert_apis,
    )
    from tailrace.api.extension_types.dispatch import (
        dispatch_for_unary_elementwise_apis as dispatch_for_unary_elementwise_apis,
    )
    from tailrace.api.extension_types.dispatch import unregister_dispatch_for as unregister_dispatch_for
    from tailrace.api.ragged.dynamic_shape import DynamicRaggedShape as DynamicRaggedShape
    from tailrace.api.ragged.row_partition import RowPartition as RowPartition
    from tailrace.core.dtypes import float8_e4m3fn as float8_e4m3fn
    from tailrace.core.dtypes import float8_e5m2 as float8_e5m2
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
