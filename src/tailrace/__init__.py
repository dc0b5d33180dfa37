"""Run, fine-tune and save TensorFlow models without TensorFlow.

    import tailrace as tr

    model = tr.load("path/to/saved_model")
    outputs = model.signatures["serving_default"](x=array)

The public names are those of `__init__.pyi`. Each is imported on first use.
"""

import importlib
import os
import re
from functools import cache
from typing import Any

from tailrace.core.process import locks as _locks  # noqa: F401  (From here on, a fork waits for our imports.)
from tailrace.core.process.signals import uninterrupted as _uninterrupted

__version__ = "0.2.0"

if os.environ.get("TAILRACE_THREADS"):
    importlib.import_module("tailrace.core.process.thread_limit").load_numpy()


@cache
def _homes() -> dict[str, tuple[str, str]]:
    """The module of each public name, and its name there."""
    with open(os.path.join(os.path.dirname(__file__), "__init__.pyi"), encoding="utf-8") as stub:
        found = re.findall(r"^from (\S+) import \(?\s*(\w+) as (\w+)", stub.read(), re.MULTILINE)
    return {public: (module, name) for module, name, public in found}


@_uninterrupted  # Some modules, such as NumPy's, cannot be imported a second time.
def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in _homes():
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    home, original = _homes()[name]
    importlib.import_module("tailrace.api")
    module = importlib.import_module(home)
    value = (
        getattr(module, original)
        if home != __name__ and hasattr(module, original)
        else importlib.import_module(f"{home}.{original}")
    )
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(_homes())
