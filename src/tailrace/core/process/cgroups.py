"""The limits that Linux's control groups put on this process: the tightest of its group and the parents."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")


@cache
def processors() -> int | None:
    """How many the quota of processor time can keep busy."""
    quotas = [*_numbers("cpu", "cpu.max"), *_numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((math.ceil(quota / period) for quota, period in quotas), default=None)


def memory_bytes() -> int | None:
    limits = [*_numbers("memory", "memory.max"), *_numbers("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=None)


def _numbers(controller: str, *names: str) -> Iterator[list[int]]:
    """What these files hold in each group that sets a limit. The others say "max" or -1, or lack them."""
    for folder in _groups(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """The folders of the process's group and its parents, in versions 1 and 2, as far as they are mounted."""
    # A line is "number:controllers:group", and names no controller in version 2.
    fields = [line.split(":", 2) for line in _lines("cgroup")]
    groups = {name: PurePosixPath(group) for _, names, group in fields for name in names.split(",")}
    for line in _lines("mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            root, folder = map(_unescaped, mount.split(" ")[3:5])
            group = groups.get("" if kind == "cgroup2" else controller)
            if group and group.is_relative_to(root) and ".." not in (below := group.relative_to(root)).parts:
                yield from (Path(folder, part) for part in (below, *below.parents))


def _lines(name: str) -> list[str]:
    try:
        return (_PROCESS / name).read_text(errors="surrogateescape").split("\n")[:-1]
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
