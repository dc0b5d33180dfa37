"""The settings of an object store that are tailrace's own, as opposed to its client's."""

import math
import os
from dataclasses import dataclass, fields
from typing import Any

from tailrace.core.errors import InvalidArgumentError

_EVERY_STORE = ("timeout", "retries")


@dataclass(frozen=True)
class StoreSettings:
    timeout: float = 10.0  # Seconds of silence after which a request has stalled.
    retries: int = 5
    read_cache_block_size_mb: int = 64
    read_cache_max_size_mb: int = 0
    read_cache_max_staleness: float = 0.0
    stat_cache_max_age: float = 5.0
    stat_cache_max_entries: int = 1024
    append_mode: str = ""


NAMES = tuple(field.name for field in fields(StoreSettings))


def settings_from(given: dict[str, Any], environment_prefix: str, defaults: dict[str, Any]) -> StoreSettings:
    """What is not given comes from the environment, as in GCS_STAT_CACHE_MAX_AGE, or has its default."""
    values = dict(defaults)
    for name in NAMES:
        prefix = "TAILRACE_STORAGE" if name in _EVERY_STORE else environment_prefix
        variable = f"{prefix}_{name.upper()}"
        if name in given:
            values[name] = _checked(name, given[name], name)
        elif prefix and os.environ.get(variable):
            values[name] = _checked(name, os.environ[variable], variable)
    return StoreSettings(**values)


def _checked(name: str, given: Any, source: str) -> Any:
    kind = type(getattr(StoreSettings, name))
    text = given.decode(errors="replace") if isinstance(given, bytes) else str(given)
    if kind is str:
        if text not in ("", "compose"):
            raise InvalidArgumentError(f"{source} is {text!r}", fix="set it to compose, or leave it empty")
        return text
    try:
        value = kind(text)
    except ValueError:
        value = -1
    if not 0 <= value < math.inf or (name == "timeout" and not value):
        wanted = (
            "a positive number" if name == "timeout" else f"a {'whole ' * (kind is int)}number, 0 or more"
        )
        raise InvalidArgumentError(f"{source} is {text!r}", fix=f"set it to {wanted}")
    return value
