"""Compile a model's signatures before it takes requests, by calling each with a sample."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tailrace.api.functions.warm_up import warm_up
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, OpError
from tailrace.core.opdef import Effect
from tailrace.core.paths.file_policy import strings_are_callers
from tailrace.core.process.with_blocks import call_with
from tailrace.formats.warm_up_requests import warm_up_requests
from tailrace.graph.nodes import Function, Node
from tailrace.graph.passes.reachability import reachable
from tailrace.saving.load.loaded_graph import LoadedGraph
from tailrace.saving.load.made_up_inputs import guesses
from tailrace.saving.load.signatures import Signature


def warm_up_model(
    loaded: LoadedGraph, default: Callable[[], Signature], /, *requests: Any, signature: str | None = None
) -> list[str]:
    """Compile the model's signatures, or the one named, now. Gives the names of those that are ready.

    Each request is a dict of inputs, or the only input, of the named or the default signature. Without any,
    it uses the model's own warm-up requests, as TF Serving does. A signature that has none gets made-up
    inputs, unless a call changes its variables or other state.
    """
    run = WarmUp(loaded, default)
    if requests:
        run.with_requests(run.signature(signature), requests)
        return list(run.sources)
    fix = "pass a real request, as in model.warm_up({{'x': x}}, signature={!r})".format
    for cold in run.with_saved_requests(signature):
        if not changes_state(cold):
            run.with_made_up_inputs(cold, fix(cold.name))
        elif signature:
            raise InvalidArgumentError(
                f"signature {signature!r} changes the model's state, so its inputs cannot be made up",
                fix=fix(signature),
            )
    return list(run.sources)


class WarmUp:
    """Each method adds to `sources`, which says of each signature that is warm what it was called with."""

    def __init__(self, loaded: LoadedGraph, default: Callable[[], Signature]) -> None:
        self._loaded, self._default = loaded, default
        self.sources: dict[str, str] = {}

    def signature(self, name: str | None) -> Signature:
        return self._loaded.signature(name) if name else self._default()

    def with_requests(self, signature: Signature, requests: Sequence[Any]) -> None:
        for request in requests:
            if isinstance(request, Mapping):
                warm_up(signature, **request)
            else:
                warm_up(signature, request)
            self.sources[signature.name] = "the given inputs"

    def with_saved_requests(self, only: str | None) -> list[Signature]:
        """For one signature, or for all. Gives those that the model has no request for."""
        wanted = [self._loaded.signature(name) for name in ([only] if only else self._loaded.signatures)]
        for request in warm_up_requests(self._loaded.file):
            try:
                signature = self.signature(request.signature)
                if signature in wanted:
                    call_with(strings_are_callers, False, partial(warm_up, signature, **request.inputs))
                    self.sources[signature.name] = "the model's warm-up requests"
            except OpError as error:
                raise error.at(request.place) from None
        return [signature for signature in wanted if signature.name not in self.sources]

    def with_made_up_inputs(self, signature: Signature, fix: str) -> None:
        try:
            _call_with_guesses(signature)
        except (InvalidArgumentError, FailedPreconditionError) as error:
            cause = f"signature {signature.name!r} cannot be warmed up with made-up inputs: {error.cause}"
            raise InvalidArgumentError(cause, fix=fix) from None
        self.sources[signature.name] = "made-up inputs"


def _call_with_guesses(signature: Signature) -> None:
    specs = {key: spec for key, spec in signature.inputs.items() if key not in signature.defaults}
    failures = []
    for inputs in guesses(specs):
        try:
            warm_up(signature, **inputs)
            return
        except InvalidArgumentError as error:
            if signature.executable(specs).is_one_program:  # It refuses these values, but it is compiled.
                return
            failures.append(error)
    raise failures[0]


def changes_state(signature: Signature) -> bool:
    return leaves_a_trace(signature.executable(signature.inputs).function)


def leaves_a_trace(function: Function) -> bool:
    """Whether a call may: in a variable, a table, a file or a seeded random stream."""
    return any(map(_leaves_a_trace, reachable(function.roots, {})))


def _leaves_a_trace(node: Node) -> bool:
    if node.op.effect is Effect.READS:
        return bool(node.attrs.get("seed") or node.attrs.get("seed2"))
    return node.op.effect is Effect.WRITES and not node.op.is_transient
