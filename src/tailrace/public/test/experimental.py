"""`tr.test.experimental`."""

from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.public.test.platform import sync_devices as sync_devices
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)
