"""Give a graph's variables their values from a checkpoint.

The graph's own saver says which stored tensor, or slice of one, belongs to which variable. Its
restore ops are not run: they name files, and they fail as a whole, whereas here a variable that
the checkpoint lacks fails only when it is read.
"""

from collections.abc import Container, Sequence

from tailrace.core import dtypes, registry, shapes
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.resources import VariableState
from tailrace.formats.checkpoint import CheckpointReader
from tailrace.graph.nodes import Node, Output, in_order
from tailrace.graph.passes.prepare import prepare
from tailrace.ops.state.variables import variable_named_by
from tailrace.runtime.interpreter import Interpreter
from tailrace.runtime.sessions.session import Session

NOT_STORED = "the checkpoint has no tensor"
_RESTORE_OPS = ("Restore", "RestoreSlice", "RestoreV2")
_ASSIGN_OPS = ("Assign", "AssignVariableOp")


def restore_by_name(states: Sequence[VariableState], reader: CheckpointReader) -> None:
    with reader.reading_ahead(state.name for state in states):
        for state in states:
            _restore(state, reader, state.name, "")


def restore_with_saver(
    session: Session, restore_op: str, reader: CheckpointReader, only: Container[str] | None = None
) -> None:
    """What needs an op that tailrace lacks is restored if that op is ever registered."""
    roots = [session.graph.node(restore_op.removesuffix(":0"))]
    nodes = prepare("restore", {}, [], roots).nodes
    if any(node.is_stub and node.op_name not in _RESTORE_OPS for node in nodes):
        registry.discover()
        nodes = prepare("restore", {}, [], roots).nodes
    lacking, waiting = {node.op_name for node in nodes if node.is_stub} - set(_RESTORE_OPS), set[str]()
    if lacking:
        session.postpone(lacking, lambda: restore_with_saver(session, restore_op, reader, waiting))
    readers = (node for node in nodes if not node.is_stub and (only is None or node.name in only))
    names = (_stored_as(x)[0] for node in readers for x in node.inputs if x.node.op_name in _RESTORE_OPS)
    with reader.reading_ahead(names):
        for node in nodes:
            if node.op_name in lacking or (waiting and any(x.node.name in waiting for x in node.inputs)):
                waiting.add(node.name)
                continue
            if (
                node.is_stub
                or node.effect is not Effect.WRITES
                or (only is not None and node.name not in only)
            ):
                continue
            if node.op_name in _ASSIGN_OPS and node.inputs[0].node.role is OpRole.VARIABLE:
                handle, value = node.inputs[0].node, node.inputs[1]
                state = variable_named_by(handle.op, handle.attrs, session.context)
                if value.node.op_name in _RESTORE_OPS:
                    _restore(state, reader, *_stored_as(value))
                    continue
            _run_on_stored_tensors(node, session, reader)


def _stored_as(value: Output) -> tuple[str, str]:
    """The name in the checkpoint, and the slice, that an output of a restore op stands for."""
    node, texts = value.node, []
    for x in node.inputs[1:3]:
        strings = (
            x.node.attrs["value"].ravel() if x.node.op_name == "Const" and x.dtype is dtypes.string else ()
        )
        if value.slot >= len(strings):
            raise InvalidArgumentError("the saver does not say what to restore").at(node.place)
        texts.append(strings[value.slot].decode(errors="surrogateescape"))
    name, spec, *_ = *texts, "", ""
    return name, spec


def _restore(state: VariableState, reader: CheckpointReader, name: str, spec: str) -> None:
    if not reader.has_tensor(name):
        state.why_empty = f"{NOT_STORED} {name!r}"
        return
    try:
        value = reader.restore(name, spec, state.dtype)
        shapes.merge(state.shape, value.shape, "its shapes in the graph and in the checkpoint")
    except InvalidArgumentError as error:
        error.fix = error.fix or "use the checkpoint that was saved with this model"
        raise error.at(f"variable {state.name!r}") from None
    state.write(value)


def _run_on_stored_tensors(write: Node, session: Session, reader: CheckpointReader) -> None:
    """Some savers convert what they read, or restore something other than a variable."""
    nodes = in_order([write], lambda node: () if node.is_stub else [x.node for x in node.inputs])
    stored = {
        x: _stored_as(x)
        for node in nodes
        if not node.is_stub
        for x in node.inputs
        if x.node.op_name in _RESTORE_OPS
    }
    if not stored or not all(reader.has_tensor(name) for name, _ in stored.values()):
        return
    values = [reader.restore(name, spec, None) for name, spec in stored.values()]
    for node in nodes:
        node.control_inputs = ()  # The writes before it have had their turn.
    feeds = {x: dtypes.from_numpy(value.dtype) for x, value in zip(stored, values, strict=True)}
    Interpreter(prepare("restore", feeds, [], [write]), session.context)(*values)
