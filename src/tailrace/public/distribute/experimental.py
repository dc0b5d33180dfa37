"""`tr.distribute.experimental`."""

from typing import TYPE_CHECKING

from tailrace.core.lazy_names import lazy_names

if TYPE_CHECKING:
    from tailrace.api.distribute.options import CommunicationImplementation as CommunicationImplementation
    from tailrace.api.distribute.options import CommunicationOptions as CommunicationOptions
    from tailrace.api.distribute.options import ValueContext as ValueContext
    from tailrace.api.distribute.unavailable import MultiWorkerMirroredStrategy as MultiWorkerMirroredStrategy
    from tailrace.api.distribute.unavailable import TPUStrategy as TPUStrategy
else:
    __getattr__, __dir__ = lazy_names(globals(), __file__)
