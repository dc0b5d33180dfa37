"""The numbered versions of a model: the folders inside one base folder, as TF Serving lays them out."""

import re
from collections.abc import Iterable

_NUMBER = re.compile(r"0*([0-9]{1,19})")
_MOST = 2**63 - 1


def numbered(names: Iterable[str]) -> dict[int, str]:
    """The names that are version numbers, newest first. Of `7` and `007`, the shorter counts."""
    found = {
        int(match[1]): name
        for name in sorted(names, key=len, reverse=True)
        if (match := _NUMBER.fullmatch(name)) and int(match[1]) <= _MOST
    }
    return dict(sorted(found.items(), reverse=True))
