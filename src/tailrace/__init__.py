"""Run, fine-tune and save TensorFlow models without TensorFlow.

    import tailrace as tr

    model = tr.load("path/to/saved_model")
    outputs = model.signatures["serving_default"](x=array)

The public names are those of `__init__.pyi`. Each is imported on first use.
"""

import os
from importlib import import_module as _import_module

from tailrace.core.lazy_names import lazy_names as _lazy_names
from tailrace.core.process import locks as _locks  # noqa: F401  (From here on, a fork waits for our imports.)

__version__ = "0.2.0"

if os.environ.get("TAILRACE_THREADS"):
    from tailrace.core.process import thread_limit as _thread_limit

    _thread_limit.load_numpy()


def _connect_layers() -> None:
    from tailrace.api.values.spec_codec import spec_codec

    spec_codec.provide(lambda: _import_module("tailrace.saving.structures"))


__getattr__, __dir__ = _lazy_names(
    globals(), os.path.join(os.path.dirname(__file__), "__init__.pyi"), _connect_layers
)
