"""The quickest event loop that this system has."""

import sys

if sys.platform == "win32":
    from asyncio import SelectorEventLoop as new_event_loop  # The default one cannot watch a socket.
else:
    from uvloop import new_event_loop

__all__ = ["new_event_loop"]
