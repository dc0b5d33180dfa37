"""A device's name, or any part of one: `/job:worker/task:1/device:CPU:0`, `CPU:1`, `/job:ps`."""

import re
from functools import lru_cache
from typing import Any, Self

from tailrace.core.errors import InvalidArgumentError, invalid

_FIELDS = ("job", "replica", "task", "device_type", "device_index")
_PART = re.compile(
    r"job:(?P<job>[^:]+)|replica:(?P<replica>\d{1,9})|task:(?P<task>\d{1,9})"
    r"|device:(?P<device_type>[^:]+):(?:(?P<device_index>\d{1,9})|\*)"
    r"|(?P<short_type>(?i:cpu|gpu|tpu|epu|custom))(?::(?:(?P<short_index>\d{1,9})|\*))?",
    re.ASCII,
)


class DeviceSpec:
    """Immutable. A field that is None is left open."""

    __slots__ = ("_fields",)

    def __init__(
        self,
        job: str | None = None,
        replica: Any = None,
        task: Any = None,
        device_type: str | None = None,
        device_index: Any = None,
    ) -> None:
        kind = device_type.upper() if device_type in ("cpu", "gpu") else device_type
        job = None if job is None else str(job)
        self._fields = job, _number(replica), _number(task), kind, _number(device_index)

    @property
    def job(self) -> str | None:
        return self._fields[0]

    @property
    def replica(self) -> int | None:
        return self._fields[1]

    @property
    def task(self) -> int | None:
        return self._fields[2]

    @property
    def device_type(self) -> str | None:
        return self._fields[3]

    @property
    def device_index(self) -> int | None:
        return self._fields[4]

    @classmethod
    def from_string(cls, spec: str) -> Self:
        if not isinstance(spec, str):
            raise _malformed(spec, "it is not a string")
        fields: dict[str, Any] = {}
        for part in filter(None, spec.split("/")):
            if not (match := _PART.fullmatch(part)):
                raise _malformed(spec, f"{part!r} is not understood")
            found = {key: value for key, value in match.groupdict().items() if value is not None}
            if "short_type" in found:
                found = {"device_type": found["short_type"].upper(), "device_index": match["short_index"]}
            if "device_type" in found and "device_type" in fields:
                raise _malformed(spec, "it has two device types")
            fields |= found
        return cls(**fields)

    def parse_from_string(self, spec: str) -> Self:
        return self.from_string(spec)

    def to_string(self) -> str:
        *place, kind, index = self._fields
        text = "".join(f"/{key}:{x}" for key, x in zip(_FIELDS, place, strict=False) if x is not None)
        return text if kind is None else f"{text}/device:{kind}:{'*' if index is None else index}"

    def replace(self, **kwargs: Any) -> Self:
        fields: dict[str, Any] = dict(zip(_FIELDS, self._fields, strict=True))
        return type(self)(**fields | kwargs)

    def make_merged_spec(self, dev: "DeviceSpec") -> Self:
        """Where both give a field, that of `dev` wins."""
        pairs = zip(_FIELDS, dev._fields, strict=True)
        return self.replace(**{key: value for key, value in pairs if value is not None})

    def matches(self, full: "DeviceSpec") -> bool:
        """Whether it says nothing that is untrue of the other."""
        wanted = self.replace(device_type=None) if self.device_type == "*" else self
        return full.make_merged_spec(wanted) == full

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceSpec) and self.to_string() == other.to_string()

    def __hash__(self) -> int:
        return hash(self.to_string())

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={value}" for key, value in zip(_FIELDS, self._fields, strict=True))
        return f"<DeviceSpec({fields})>"


def _number(value: Any) -> int | None:
    return None if value is None else int(value)


def _malformed(spec: object, reason: str) -> InvalidArgumentError:
    return invalid(
        f"{spec!r} is not a device name: {reason}",
        fix="write it like 'CPU:1' or '/job:localhost/replica:0/task:0/device:CPU:1'",
    )


@lru_cache(256)
def merge_names(outer: str, inner: str) -> str:
    """The inner name, completed from the outer one, in the standard spelling."""
    return DeviceSpec.from_string(outer).make_merged_spec(DeviceSpec.from_string(inner)).to_string()
