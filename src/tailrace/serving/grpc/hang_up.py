"""Ends a gRPC server's connections from outside, so that clients see UNAVAILABLE, which they retry.

When gRPC stops, it answers CANCELLED to each call that has reached it but not yet us. Few clients retry that.
"""

import os
import socket
import stat
from contextlib import suppress


def hang_up(port: int | None, socket_path: str | None) -> None:
    """What has been written is still delivered. It may do nothing on systems other than Linux."""
    for is_listener in (True, False):  # In this order, or a client would connect again at once.
        with suppress(OSError):
            for descriptor in map(int, os.listdir("/dev/fd")):
                with suppress(OSError), _copy_of(descriptor) as found:  # It may have been closed meanwhile.
                    local = found.getsockname()
                    is_ours = local[1] == port if isinstance(local, tuple) else local == socket_path
                    if is_ours and found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) == is_listener:
                        found.shutdown(socket.SHUT_RDWR if is_listener else socket.SHUT_WR)


def _copy_of(descriptor: int) -> socket.socket:
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):  # Closing a copy of a file would end its locks.
        raise OSError("it is not a socket")
    copy = os.dup(descriptor)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
