"""Names that a namespace offers, but imports only when they are first used.

    if TYPE_CHECKING:
        from tailrace.cluster.server import Server as Server
    else:
        __getattr__, __dir__ = lazy_names(globals(), __file__)

Each is declared once, by an import with `as`, where type checkers and the import contract see it.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from tailrace.core.process.signals import uninterrupted


def lazy_names(
    namespace: dict[str, Any], source: str, prepare: Callable[[], object] = object
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `source` declares the names, and `prepare` precedes imports."""

    @cache
    def declared() -> dict[str, tuple[str, str]]:
        """The module of each name, and its name there."""
        with open(source, encoding="utf-8") as stream:
            found = re.findall(
                r"^ *from (\S+) import \(?\s*(\w+) as ([^\W_]\w*)", stream.read(), re.MULTILINE
            )
        return {public: (module, name) for module, name, public in found}

    def listed() -> list[str]:
        return sorted({*declared(), *namespace.get("__all__", ())})

    @uninterrupted  # Some modules, such as NumPy's, cannot be imported a second time.
    def find(name: str) -> Any:
        if name == "__all__":
            return listed()
        if name not in declared():
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        prepare()
        home, original = declared()[name]
        is_attribute = home != namespace["__name__"] and hasattr(module := import_module(home), original)
        value = getattr(module, original) if is_attribute else import_module(f"{home}.{original}")
        namespace[name] = value
        return value

    return find, listed
