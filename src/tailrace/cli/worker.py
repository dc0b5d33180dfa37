"""`tailrace worker`: serve one task of a cluster until the process is told to end."""

import json
import os
import signal
import sys
from argparse import Namespace
from typing import Any

from tailrace.cluster import spec
from tailrace.cluster.cluster_resolver import TFConfigClusterResolver
from tailrace.cluster.security import TLS
from tailrace.cluster.server import Server
from tailrace.core.errors import InvalidArgumentError


def main(options: Namespace) -> None:
    server = Server(
        _server_def(options),
        listen=options.listen,
        tls=_tls(options),
        insecure=options.insecure,
        allow_read=options.allow_read,
        allow_write=options.allow_write,
        allow_plugins=options.allow_plugins,
        memory_limit=options.memory_limit,
    )
    with server:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        task = spec.own_task(server.server_def)
        if options.json:
            print(json.dumps({"task": task, "address": server.bound_address, "pid": os.getpid()}), flush=True)
        else:
            print(f"{task} is listening on {server.bound_address}", flush=True)
        server.join()


def _server_def(options: Namespace) -> Any:
    resolver = TFConfigClusterResolver(options.job, options.task)
    job, index = resolver.task_type or "worker", resolver.task_id or 0
    cluster = resolver.cluster_spec() or {job: {index: options.listen or "127.0.0.1:0"}}
    return spec.server_def(cluster, job, index, config={"device_count": {"CPU": options.cpus}})


def _tls(options: Namespace) -> TLS | None:
    paths = options.tls_cert, options.tls_key, options.tls_ca
    if not any((*paths, options.tls_name)):
        return None
    if not all(paths):
        raise InvalidArgumentError("mutual TLS needs all of --tls-cert, --tls-key and --tls-ca")
    return TLS(*paths, options.tls_name)
