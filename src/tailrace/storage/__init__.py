"""Filesystems by URL scheme.

    storage.configure("s3", endpoint_url="http://127.0.0.1:9000")
    storage.register(storage.Scheme("zip", Archive(), reader=Member))
    storage.filesystem_for(url).stat(url)

`plugin` says what a filesystem provides, and `mount` fills in what it leaves out. `objects` gives
directories, caches and pinned reads to the flat stores in `stores`, which adapt fsspec's clients.
Neither fsspec nor any client is imported before its scheme is used.
"""

from tailrace.storage.plugin import FileSystem, Reader, Region, Scheme, Stat, Writer
from tailrace.storage.registry import (
    configure,
    filesystem_for,
    from_fsspec,
    register,
    schemes,
    unregister,
)
from tailrace.storage.transfers import watching

__all__ = [
    "FileSystem",
    "Reader",
    "Region",
    "Scheme",
    "Stat",
    "Writer",
    "configure",
    "filesystem_for",
    "from_fsspec",
    "register",
    "schemes",
    "unregister",
    "watching",
]
