"""Give the memory of a retired version back to the system, once its last request has ended.

A loaded model is full of reference cycles, and an idle or steady server seldom sets off a full collection.
"""

import threading
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue

from tailrace.core.process.memory import release_unused_in_all_threads

_FIRST_PAUSE = 0.25  # Seconds in which requests end, and versions that retire together gather.
_LONGEST_PAUSE = 600.0


class Unloader:
    def __init__(self) -> None:
        self._retired: set[weakref.ref[object]] = set()
        self._news: SimpleQueue[object] = SimpleQueue()  # A weak reference's callback may put to it.
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tailrace-unloader", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def retire(self, servable: object) -> None:
        self._retired.add(weakref.ref(servable, self._news.put))
        self.request()

    def request(self) -> None:
        """Something else has left garbage, such as a load that failed."""
        self._news.put(None)

    def stop(self) -> None:
        self._stopped.set()
        self.request()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        pause = _FIRST_PAUSE
        while not self._stopped.is_set():
            try:
                # Only a collection shows that a servable in a cycle has lost its last request.
                self._news.get(timeout=pause if self._retired else None)
                pause = _FIRST_PAUSE
            except Empty:
                pause = min(4 * pause, _LONGEST_PAUSE)
            if not self._stopped.wait(_FIRST_PAUSE):
                self._collect()

    def _collect(self) -> None:
        with suppress(Empty):
            while True:
                self._news.get_nowait()
        release_unused_in_all_threads()
        self._retired.difference_update([ref for ref in list(self._retired) if ref() is None])
