"""Sessions: made for a graph or loaded from a SavedModel, and run."""

import itertools
import struct
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

from tailrace.capi import tensors
from tailrace.capi.boundary import NULL, Calls, Pointer, drop, exported, ffi, lib, lookup
from tailrace.capi.calls.settings import DeviceList, parse_config
from tailrace.capi.held_graphs import HeldGraph, endpoints, operations
from tailrace.capi.values import check_empty, checked, contents, fill, items, texts, write
from tailrace.core import dtypes, protos
from tailrace.core.caches import BoundedCache
from tailrace.core.cancellation import run_cancellably
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import (
    CancelledError,
    DeadlineExceededError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
)
from tailrace.core.tensor import FreshArrays
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.runtime.jit.executable import CallingConvention
from tailrace.runtime.sessions.partial_run import PartialRun
from tailrace.runtime.sessions.session import Session

_MOST_PLANS_KEPT = 256
_ENDPOINT_SIZE = ffi.sizeof("TF_Output")
_endpoints = struct.Struct("Pi0P").iter_unpack  # of TF_Outputs, whose padding may hold anything
_numbers = itertools.count(1)


class Options:
    def __init__(self) -> None:
        self.target, self.config = "", protos.ConfigProto()


class HeldSession:
    """A TF_Session: a session, the graph that it keeps alive, and the runs that C has asked of it."""

    def __init__(self, held: HeldGraph, options: Options | None) -> None:
        options = options or Options()
        if options.target.startswith("grpc://"):
            raise UnimplementedError(
                "a session runs only in this process", fix="use an eager context's cluster"
            )
        if options.target:
            raise NotFoundError(f"there is no session target {options.target!r}", fix="leave it empty")
        self.held, self.runtime = held, Session(held.graph, options.config, check_shapes=False)
        self.runtime.convention = CallingConvention(copies_results=False)  # They are copied into TF_Tensors.
        self.runtime.context.files = held.sandbox or self.runtime.context.files
        self.timeout_ms: int = options.config.operation_timeout_in_ms
        # By the handles of what is fed, fetched and run.
        self.plans = BoundedCache[Hashable, _Plan](_MOST_PLANS_KEPT)

    def close(self) -> None:
        self.runtime.close()
        self.plans = BoundedCache(_MOST_PLANS_KEPT)


class _Request:
    """What a run feeds, fetches and targets."""

    def __init__(self, session: HeldSession, *counted: Any) -> None:
        held, (inputs, input_count, outputs, output_count, targets, target_count) = session.held, counted
        self.fed = list(map(held.tensor, endpoints(inputs, input_count)))
        self.fetched = list(map(held.tensor, endpoints(outputs, output_count)))
        self.feeds, self.fetches = [x.name for x in self.fed], [x.name for x in self.fetched]
        self.targets = [held.graph.as_graph_element(x).name for x in operations(targets, target_count)]


class _Plan:
    def __init__(self, session: HeldSession, request: _Request) -> None:
        self.fed, self.types = request.fed, [x.dtype for x in request.fetched]
        with session.held.lock:
            call = session.runtime.prepare(request.feeds, request.fetches, request.targets).call
        self.run: Callable[[list[Array]], list[Array]] = call
        if dtypes.variant in self.types:  # A list would go on looking at the caller's memory.
            self.run = lambda values: call([x.copy() for x in values])
        if sandbox := session.held.sandbox:
            self.run = sandbox.granting(self.run, {x.name: x.dtype for x in self.fed})


def _feed(tensor: Pointer, fed: SymbolicTensor) -> Array:
    if not tensor or tensor.dtype != fed.dtype.as_datatype_enum:
        given = tensors.dtype_of(tensor) if tensor else "null"
        raise InvalidArgumentError(f"the tensor for {fed.name!r} is {given}, but must be {fed.dtype}")
    return tensors.view(tensor, fed.dtype)


def _hand_over(results: list[Array], types: Sequence[DType], outputs: Pointer) -> None:
    is_fresh = type(results) is FreshArrays
    try:
        for k, array in enumerate(results):
            outputs[k] = tensors.new_tensor(array, types[k], is_fresh)
    except BaseException:
        for k in range(len(results)):
            lib.TF_DeleteTensor(outputs[k])
            outputs[k] = NULL
        raise


class _Deadline:
    def __init__(self, milliseconds: int) -> None:
        self._milliseconds, self._end = milliseconds, time.monotonic() + milliseconds / 1000

    @property
    def is_cancelled(self) -> bool:
        return time.monotonic() > self._end

    def run(self, plan: _Plan, values: list[Array]) -> list[Array]:
        try:
            return run_cancellably([self], plan.run, values)
        except CancelledError:
            if not self.is_cancelled:
                raise
            raise DeadlineExceededError(f"the run took more than {self._milliseconds} ms") from None


def _run_options(buffer: Pointer) -> protos.RunOptions:
    return protos.parse(protos.RunOptions, contents(buffer), "the run options")


@exported
def TF_SessionRun(
    handle: Pointer,
    run_options: Pointer,
    inputs: Pointer,
    input_values: Pointer,
    input_count: int,
    outputs: Pointer,
    output_values: Pointer,
    output_count: int,
    targets: Pointer,
    target_count: int,
    run_metadata: Pointer,
) -> None:
    checked(output_values, output_count)
    for k in range(output_count):
        output_values[k] = NULL
    session = lookup(HeldSession, handle)
    key = (
        input_count,
        *_endpoints(ffi.buffer(checked(inputs, input_count), input_count * _ENDPOINT_SIZE)),
        *_endpoints(ffi.buffer(checked(outputs, output_count), output_count * _ENDPOINT_SIZE)),
        *(items(targets, target_count) if target_count else ()),
    )
    if (plan := session.plans.get(key)) is None:
        request = _Request(session, inputs, input_count, outputs, output_count, targets, target_count)
        plan = session.plans.put(key, _Plan(session, request))
    if run_metadata:
        check_empty(run_metadata)
    timeout = (run_options and _run_options(run_options).timeout_in_ms) or session.timeout_ms
    values = list(map(_feed, items(input_values, input_count), plan.fed))
    results = _Deadline(timeout).run(plan, values) if timeout > 0 else plan.run(values)
    _hand_over(results, plan.types, output_values)


_partial_runs: dict[str, tuple[HeldSession, PartialRun, Pointer]] = {}  # by name; the last is that name in C


@exported
def TF_SessionPRunSetup(
    session: HeldSession,
    inputs: Pointer,
    input_count: int,
    outputs: Pointer,
    output_count: int,
    targets: Pointer,
    target_count: int,
    handle: Pointer,
) -> None:
    write(handle, [NULL])
    request = _Request(session, inputs, input_count, outputs, output_count, targets, target_count)
    with session.held.lock:
        run = session.runtime.partial_run(request.feeds, request.fetches, request.targets)
    name = f"partial run {next(_numbers)}"
    _partial_runs[name] = session, run, ffi.new("char[]", name.encode())
    handle[0] = _partial_runs[name][-1]


@exported
def TF_SessionPRun(
    session: HeldSession,
    handle: str,
    inputs: Pointer,
    input_values: Pointer,
    input_count: int,
    outputs: Pointer,
    output_values: Pointer,
    output_count: int,
    targets: Pointer,
    target_count: int,
) -> None:
    write(output_values, [NULL] * output_count)
    owner, run, _ = _partial_runs.get(handle, (None, None, None))
    if run is None or owner is not session:
        raise InvalidArgumentError(f"the session has no {handle!r}", fix="call TF_SessionPRunSetup first")
    request = _Request(session, inputs, input_count, outputs, output_count, targets, target_count)
    feeds = dict(zip(request.feeds, map(_feed, items(input_values, input_count), request.fed), strict=True))
    if len(feeds) < input_count:
        raise InvalidArgumentError("a tensor is fed twice")
    _hand_over(
        run.run(request.fetches, feeds, request.targets), [x.dtype for x in request.fetched], output_values
    )


@exported
def TF_DeletePRunHandle(handle: str | None) -> None:
    _partial_runs.pop(handle or "", None)


Calls(Options).deleter("TF_DeleteSessionOptions")


@exported
def TF_NewSessionOptions() -> Options:
    return Options()


@exported
def TF_SetTarget(options: Options, target: str) -> None:
    options.target = target


@exported
def TF_SetConfig(options: Options, proto: Pointer, length: int) -> None:
    options.config = parse_config(proto, length)


@exported
def TF_NewSession(held: HeldGraph, options: Options | None) -> HeldSession:
    session = HeldSession(held, options)
    held.retain()
    return session


@exported
def TF_LoadSessionFromSavedModel(
    options: Options | None,
    run_options: Pointer,
    folder: str,
    tags: Pointer,
    tag_count: int,
    held: HeldGraph,
    meta_graph_def: Pointer,
) -> HeldSession:
    from tailrace.saving.load.sessions import SaverSandbox, load_into

    if run_options:
        _run_options(run_options)
    if meta_graph_def:
        check_empty(meta_graph_def)
    with held.lock:
        session, held.is_imported = HeldSession(held, options), True
        meta_graph = load_into(session.runtime, folder, texts(tags, tag_count))
        held.sandbox = cast(SaverSandbox, session.runtime.context.files)
    if meta_graph_def:
        fill(meta_graph_def, meta_graph)
    held.retain()
    return session


@exported
def TF_CloseSession(session: HeldSession) -> None:
    session.close()


@exported
def TF_DeleteSession(handle: Pointer) -> None:
    if session := drop(handle, HeldSession):
        session.close()
        held = session.held
        del session  # Or the graph could not be collected yet.
        held.release()


@exported
def TF_SessionListDevices(session: HeldSession) -> DeviceList:
    return DeviceList(session.runtime.devices)
