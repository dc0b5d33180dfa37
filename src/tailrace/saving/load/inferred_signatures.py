"""Signatures for graphs that were saved without one."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, registry
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.static import Static
from tailrace.graph.nodes import Node, Output, dependencies, in_order
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import needed
from tailrace.runtime.jit.executable import declared_shape
from tailrace.saving.load.loaded_graph import LoadedGraph
from tailrace.saving.load.signatures import Signature

_TRAINING_SCOPES = ("gradients", "gradient_tape", "save")
_TRAINING_PREFIXES = (
    "Apply",
    "ResourceApply",
    "SparseApply",
    "ResourceSparseApply",
    "Assign",
    "Save",
    "Restore",
)


def _is_housekeeping(node: Node) -> bool:
    """Training, saving and summaries, which would otherwise pass for the model's outputs."""
    if any(scope.rstrip("_0123456789") in _TRAINING_SCOPES for scope in node.name.split("/")[:-1]):
        return True
    return node.op_name.startswith(_TRAINING_PREFIXES) or node.op_name.endswith("Summary")


def _read_by(nodes: Iterable[Node]) -> set[Node]:
    """What they read or wait for, also by way of constants and NoOps. A NoOp alone only names a target."""
    direct = (other for node in nodes if node.inputs for other in dependencies(node))
    return set(in_order(direct, lambda node: () if node.inputs else node.control_inputs, allow_cycles=True))


def inferred_signature(name: str, loaded: LoadedGraph) -> Signature:
    """The outputs are the tensors that depend on a placeholder and that nothing reads."""
    session = loaded.session
    dropped: set[Node] = set()
    live = {node for node in session.graph if node.role is OpRole.PLACEHOLDER}
    for node in in_order(session.graph, lambda node: [x.node for x in node.inputs], allow_cycles=True):
        sources = [x.node for x in node.inputs]
        if _is_housekeeping(node) or not dropped.isdisjoint(sources):
            dropped.add(node)
        elif not live.isdisjoint(sources):
            live.add(node)
    kept = [node for node in session.graph if node not in dropped]
    read = _read_by(kept)
    ends = [
        node
        for node in kept
        if node not in read and node.role is not OpRole.PLACEHOLDER and node.op_name not in ("Switch", "Exit")
    ]
    ends = [node for node in ends if node in live] or ends
    if any(node.is_stub for node in ends):
        registry.discover()
    ends = [node for node in ends if node.is_stub or node.op.effect is not Effect.WRITES]
    fetches = [x.name for node in ends for x in ([Output(node, 0)] if node.is_stub else node.outputs)]
    signature = signature_between(name, loaded, [], [fetch.removesuffix(":0") for fetch in fetches])
    for node in ends:
        if node.is_stub:
            registry.is_missing(node.op_name, signature, _infer_again)
    return signature


def _infer_again(signature: Signature) -> None:
    """In place, since its user may hold it. Only now is it known what a former stub gives."""
    with suppress(OpError):  # A call reports it.
        signature.__dict__ = vars(inferred_signature(signature.name, signature.loaded)).copy()


def signature_between(
    name: str, loaded: LoadedGraph, feeds: Sequence[str], fetches: Sequence[str]
) -> Signature:
    """Its keys are the given names. Any other placeholder that the fetches need is an input too."""
    session = loaded.session
    fed, fetched = ({key: session.graph.tensor(key) for key in keys} for keys in (feeds, fetches))
    given = dict.fromkeys(fed.values())
    if any(x.node.is_stub and x not in given for x in fetched.values()):
        registry.discover()
    nodes = needed([x.node for x in fetched.values() if x not in given], given, allow_cycles=True)
    fed |= {node.name: Output(node, 0) for node in nodes if node.role is OpRole.PLACEHOLDER}
    inputs = {x: Static(session.feed_type(x), declared_shape(x)) for x in fed.values()}
    outputs = [
        inputs.get(x) or Static(dtypes.variant if x.node.is_stub else session.feed_type(x))
        for x in fetched.values()
    ]
    with suppress(OpError):  # Shapes are a courtesy here; a call reports what is wrong.
        types = {x: static.dtype for x, static in inputs.items()}
        outputs = prepare(name, types, list(fetched.values())).infer(list(inputs.values()))
    return Signature(
        name, loaded, _specs(fed, map(inputs.__getitem__, fed.values())), _specs(fetched, outputs)
    )


def _specs(tensors: dict[str, Output], statics: Iterable[Static]) -> dict[str, TensorSpec]:
    return {
        key: TensorSpec(s.shape, s.dtype, x.name)
        for (key, x), s in zip(tensors.items(), statics, strict=True)
    }
