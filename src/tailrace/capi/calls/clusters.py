"""Servers, and contexts that join a cluster."""

from tailrace.capi.boundary import Calls, Pointer, drop, encoded, exported
from tailrace.capi.calls.contexts import HeldContext
from tailrace.capi.values import bytes_at, fill
from tailrace.cluster.client import TIMEOUT_MS, Cluster
from tailrace.cluster.server import Server
from tailrace.cluster.spec import parse_server_def
from tailrace.core.errors import exception_type_from_error_code

servers = Calls(Server)
servers.method("TF_ServerStart", "start")
servers.method("TF_ServerStop", "stop")
servers.method("TF_ServerJoin", "join")
servers.getter("TF_ServerTarget", "target", str)


@exported
def TFE_GetServerDef(text: str) -> bytes:
    return parse_server_def(text).SerializeToString()


@exported
def TF_NewServer(proto: Pointer, length: int) -> Server:
    return Server(bytes_at(proto, length), start=False)


@exported
def TF_DeleteServer(handle: Pointer) -> None:
    if server := drop(handle, Server):
        server.stop()


@exported
def TFE_ContextSetServerDef(context: HeldContext, keep_alive: int, proto: Pointer, length: int) -> None:
    Cluster.of(context).set_server_def(bytes_at(proto, length), keep_alive)


@exported
def TFE_ContextSetServerDefWithTimeout(
    context: HeldContext, keep_alive: int, proto: Pointer, length: int, timeout_ms: int, clear: bool
) -> None:
    TFE_ContextSetServerDefWithTimeoutAndRetries(context, keep_alive, proto, length, timeout_ms, 0, clear)


@exported
def TFE_ContextSetServerDefWithTimeoutAndRetries(
    context: HeldContext,
    keep_alive: int,
    proto: Pointer,
    length: int,
    timeout_ms: int,
    retries: int,
    clear: bool,
) -> None:
    Cluster.of(context).set_server_def(
        bytes_at(proto, length),
        keep_alive,
        timeout_ms=timeout_ms,
        retries=retries,
        clear_existing_contexts=clear,
    )


@exported
def TFE_ContextUpdateServerDef(context: HeldContext, keep_alive: int, proto: Pointer, length: int) -> None:
    Cluster.of(context).update_server_def(bytes_at(proto, length), keep_alive)


@exported
def TFE_ContextUpdateServerDefWithTimeout(
    context: HeldContext, keep_alive: int, proto: Pointer, length: int, timeout_ms: int
) -> None:
    Cluster.of(context).update_server_def(bytes_at(proto, length), keep_alive, timeout_ms=timeout_ms)


@exported
def TFE_ContextCheckAlive(context: HeldContext, task: str) -> bool:
    return Cluster.of(context).check_alive(task)


@exported
def TFE_InsertConfigKeyValue(context: HeldContext, key: str, value: str) -> None:
    Cluster.of(context).coordination.insert(key, encoded(value))


@exported
def TFE_GetConfigKeyValue(context: HeldContext, key: str, timeout_ms: int, buffer: Pointer) -> None:
    fill(buffer, Cluster.of(context).coordination.get(key, timeout_ms if timeout_ms > 0 else TIMEOUT_MS))


@exported
def TFE_DeleteConfigKeyValue(context: HeldContext, key: str) -> None:
    Cluster.of(context).coordination.delete(key)


@exported
def TFE_WaitAtBarrier(context: HeldContext, name: str, timeout_ms: int) -> None:
    Cluster.of(context).coordination.barrier(name, timeout_ms if timeout_ms > 0 else TIMEOUT_MS)


@exported
def TFE_ReportErrorToCluster(context: HeldContext, code: int, message: str) -> None:
    Cluster.of(context).coordination.report_error(exception_type_from_error_code(code)(message))
