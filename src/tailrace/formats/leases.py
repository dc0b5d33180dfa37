"""Tell whether some process has a local file open for writing, as a copy that has only paused does."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

_NETWORK_MOUNT = re.compile(rb"^\d+ \d+ (\d+):(\d+) .* - (?:nfs|cifs|smb)", re.MULTILINE)


def is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. False if it cannot tell, as of another user's file."""
    if sys.platform != "linux":
        return False
    import fcntl

    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            # A writer who comes during the lease sets off a signal. The usual one would end this process.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        except BlockingIOError:
            return os.fstat(descriptor).st_dev not in _network_devices()
        finally:
            os.close(descriptor)
    return False


def _network_devices() -> set[int]:
    """These refuse leases for reasons of their own."""
    mounts = _NETWORK_MOUNT.findall(Path("/proc/self/mountinfo").read_bytes())
    return {os.makedev(int(major), int(minor)) for major, minor in mounts}
