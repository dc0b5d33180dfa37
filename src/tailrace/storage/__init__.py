"""Filesystems by URL scheme.

    storage.configure("s3", endpoint_url="http://127.0.0.1:9000")
    storage.register(storage.Scheme("zip", Archive(), reader=Member))
    storage.filesystem_for(url).stat(url)

`plugin` says what a filesystem provides, and `mount` fills in what it leaves out. `objects` gives
directories, caches and pinned reads to the flat stores in `stores`, which adapt fsspec's clients.
Neither fsspec nor any client is imported before its scheme is used.
"""

from tailrace.storage.plugin import FileSystem as FileSystem
from tailrace.storage.plugin import Reader as Reader
from tailrace.storage.plugin import Region as Region
from tailrace.storage.plugin import Scheme as Scheme
from tailrace.storage.plugin import Stat as Stat
from tailrace.storage.plugin import Writer as Writer
from tailrace.storage.registry import configure as configure
from tailrace.storage.registry import filesystem_for as filesystem_for
from tailrace.storage.registry import from_fsspec as from_fsspec
from tailrace.storage.registry import register as register
from tailrace.storage.registry import schemes as schemes
from tailrace.storage.registry import unregister as unregister
from tailrace.storage.transfers import watching as watching
