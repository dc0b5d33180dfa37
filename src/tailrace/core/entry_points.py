"""Load the plugins that installed packages offer:

    [project.entry-points."tailrace.ops"]
    my_ops = "my_package.ops"

An entry names a module to import, or a function to call. All are loaded together and once, whichever
op was missing, so that nothing in a model chooses what is imported.
"""

from contextvars import Context
from importlib import metadata

from tailrace.core.process.locks import ThreadFlag, new_lock

GROUP = "tailrace.ops"

failures: list[str] = []
_is_loaded = False
_tried: set[tuple[str, str]] = set()  # After Ctrl-C, the next call goes on with the others.
_lock, _loading = new_lock(), ThreadFlag()


def load_all() -> None:
    """A broken plugin is noted in `failures`, and does not keep the others from loading."""
    with _lock:
        if _is_loaded or _loading.is_set:  # A plugin may itself look for an op that is missing.
            return
        try:
            _loading.is_set = True
            _load_each()
        finally:
            _loading.is_set = False


def _load_each() -> None:
    global _is_loaded
    for entry in sorted(metadata.entry_points(group=GROUP), key=lambda entry: entry.name):
        if (entry.name, entry.value) in _tried:
            continue
        try:
            Context().run(_load, entry)  # Outside any trace or tape that met the missing op.
        except (Exception, SystemExit) as error:
            package = f" of package {entry.dist.name!r}" if entry.dist else ""
            failures.append(
                f"plugin {entry.name!r} ({entry.value}){package} failed to load: "
                f"{type(error).__name__}: {error}"
            )
        _tried.add((entry.name, entry.value))
    _is_loaded = True


def _load(entry: metadata.EntryPoint) -> None:
    loaded = entry.load()
    if entry.attr:
        loaded()
