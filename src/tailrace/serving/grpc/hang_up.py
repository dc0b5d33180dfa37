"""Ends a gRPC server's connections from outside, so that clients see UNAVAILABLE, which they retry.

When gRPC stops, it answers CANCELLED to each call that has reached it but not yet us. Few clients retry that.
"""

import os
import socket
import stat
from contextlib import suppress


def hang_up(port: int | None, socket_path: str | None) -> None:
    """What has been written is still delivered. It does nothing where descriptors cannot be listed."""
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # It may have been closed meanwhile, or be the listener.
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    _hang_up_if_ours(descriptor, port, socket_path)


def _hang_up_if_ours(descriptor: int, port: int | None, socket_path: str | None) -> None:
    copy = os.dup(descriptor)
    try:
        connection = socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
    with connection:
        connection.getpeername()
        local = connection.getsockname()
        if local[1] == port if isinstance(local, tuple) else local == socket_path:
            connection.shutdown(socket.SHUT_WR)
