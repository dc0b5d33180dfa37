"""What all the clients of one worker share: its limits, its devices' identities and its named resources."""

import secrets
from collections.abc import Hashable
from typing import Any

from tailrace.cluster import spec
from tailrace.cluster.limits import MemoryLimit, WorkerFiles
from tailrace.cluster.rendezvous import Rendezvous
from tailrace.cluster.rpc import Dialing
from tailrace.core.process import thread_limit
from tailrace.core.protos import cluster as messages


class Worker:
    def __init__(
        self,
        server_def: messages.ServerDef,
        dialing: Dialing,
        memory: MemoryLimit,
        files: WorkerFiles,
        *,
        is_open: bool,
        allow_plugins: bool,
    ) -> None:
        """Unless it `is_open`, it calls no address but loopback, whatever cluster a client describes."""
        self.name, self.dialing, self.memory, self.files = spec.own_task(server_def), dialing, memory, files
        self.is_open, self.allow_plugins = is_open, allow_plugins
        count = max(server_def.default_session_config.device_count.get("CPU", 1), 1)
        self.incarnations = [secrets.randbits(64) | 1 for _ in range(count)]
        self.shared: list[dict[Hashable, Any]] = [{} for _ in range(count)]  # Each CPU's named resources.
        self.rendezvous = Rendezvous()
        thread_limit.request_if_open(server_def.default_session_config.intra_op_parallelism_threads)
