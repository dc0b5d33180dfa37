"""Do something before each of a save's calls to the filesystem."""

import builtins

from tailrace.formats import files


class InterruptedStream:
    """Each write reaches the file in two halves."""

    def __init__(self, stream, action):
        self._stream, self._action = stream, action

    def write(self, data):
        for half in (data[: len(data) // 2], data[len(data) // 2 :]):
            self._action()
            self._stream.write(half)
            self._stream.flush()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()

    def __getattr__(self, name):
        return getattr(self._stream, name)


def interrupt(patch, action, calls):
    """`calls` maps each (owner, name) to the function that runs after the action."""
    busy = []

    def act():
        if not busy:  # The action may use the filesystem itself.
            busy.append(True)
            try:
                action()
            finally:
                busy.clear()

    def opened(*args, **options):
        act()
        return InterruptedStream(builtins.open(*args, **options), act)

    for (owner, name), real in calls.items():
        patch.setattr(owner, name, lambda *args, real=real, **options: (act(), real(*args, **options))[1])
    patch.setattr(files, "open", opened, raising=False)
