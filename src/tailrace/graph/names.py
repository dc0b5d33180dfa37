"""The names that TensorFlow allows, and how to keep them apart."""

import re
from collections.abc import Iterable

from tailrace.core.errors import InvalidArgumentError

_NODE = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")


def check_node_name(name: str) -> str:
    if not _NODE.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} is not a valid name for a node",
            fix="start with a letter, a digit or a dot, and go on with those or _ - / >",
        ).also(ValueError)
    return name


def as_node_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_./>-]", "_", text).lstrip("_/>-") or "node"


def as_argument_name(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "_", text.lower()).lstrip("_0123456789") or "unknown"


class Names:
    """Gives out each name once. A clash gets a suffix, such as _0 and then _1."""

    def __init__(self, taken: Iterable[str] = (), first_suffix: int = 0) -> None:
        self._first_suffix = first_suffix
        self._next_suffix = dict.fromkeys(taken, first_suffix)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            name = f"{wanted}_{self._next_suffix[wanted]}"
            self._next_suffix[wanted] += 1
        self._next_suffix[name] = self._first_suffix
        return name
