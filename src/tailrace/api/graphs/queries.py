"""Questions about a graph's operations and tensors, with the answers in the forms that C has."""

from typing import Any, NamedTuple

from tailrace.core import dispatch, dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, OutOfRangeError, listing
from tailrace.core.opdef import Effect
from tailrace.core.scope import PLAIN, entered
from tailrace.core.tensor import Tensor
from tailrace.formats.tensors import decode_shape, decode_tensor
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation, SymbolicTensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.runtime.eager.op_attrs import FIELD_KINDS

_KINDS = FIELD_KINDS | {"placeholder": "placeholder"}


def endpoint(graph: Graph, tensor: Any) -> Output:
    """The tensor may also be given by its name, or as an operation and the number of its output."""
    if not (isinstance(tensor, tuple) and len(tensor) == 2):
        return graph.as_graph_element(tensor, allow_operation=False).output
    node, slot = graph.as_graph_element(tensor[0], allow_tensor=False).node, tensor[1]
    if slot not in range(len(node.dtypes)):
        raise OutOfRangeError(f"{node.place} has {len(node.dtypes)} outputs, so none has the number {slot!r}")
    return Output(node, slot)


class AttrMetadata(NamedTuple):
    kind: str  # string, int, float, bool, type, shape, tensor, func or placeholder
    is_list: bool
    list_size: int  # -1 unless it is a list
    total_size: int  # The bytes of strings, or the ranks of shapes. Otherwise -1, as for an unknown rank.


def _items(operation: Operation, name: str) -> tuple[str, bool, list[Any]]:
    value = operation.attr_value(name)
    if (field := value.WhichOneof("value")) not in ("list", None):
        return _KINDS[field], False, [getattr(value, field)]
    for held, items in value.list.ListFields():
        return _KINDS[held.name], True, list(items)
    declared = None if operation.node.is_stub else operation.node.op.attrs.get(name)
    return (declared.kind[5:-1] if declared else "int"), True, []


def attr_metadata(operation: Operation, name: str) -> AttrMetadata:
    kind, is_list, items = _items(operation, name)
    total = -1
    if kind == "string":
        total = sum(map(len, items))
    elif kind == "shape" and (is_list or not items[0].unknown_rank):
        total = sum(len(shape.dim) for shape in items)
    return AttrMetadata(kind, is_list, len(items) if is_list else -1, total)


def read_attr(operation: Operation, name: str, kind: str) -> Any:
    """`kind` is like "list(shape)". Text is bytes, a shape a tuple, and a function a name."""
    held, is_list, items = _items(operation, name)
    actual = f"list({held})" if is_list else held
    if kind != actual and not (is_list and not items and kind.startswith("list(")):
        raise InvalidArgumentError(f"attribute {name!r} is {actual}, not {kind}").at(operation.node.place)
    decoders = {"type": dtypes.from_enum, "shape": decode_shape, "tensor": decode_tensor, "func": _name}
    items = list(map(decoders[held], items)) if held in decoders else items
    return items if is_list else items[0]


def _name(reference: Any) -> str:
    return reference.name


def input_length(operation: Operation, name: str) -> int:
    """How many tensors the named argument stands for."""
    return _length(operation, operation.op_def.input_arg, name)


def output_length(operation: Operation, name: str) -> int:
    return _length(operation, operation.op_def.output_arg, name)


def _length(operation: Operation, arguments: Any, name: str) -> int:
    for argument in arguments:
        if argument.name == name:
            if argument.number_attr:
                return operation.get_attr(argument.number_attr)
            return len(operation.get_attr(argument.type_list_attr)) if argument.type_list_attr else 1
    raise InvalidArgumentError(
        f"it has no such argument as {name!r}", fix=f"it has {listing(x.name for x in arguments)}"
    ).at(operation.node.place)


def rank(tensor: SymbolicTensor) -> int:
    """-1 if it is unknown."""
    return -1 if tensor.dims is None else len(tensor.dims)


def dimensions(tensor: SymbolicTensor, expected_rank: int) -> list[int]:
    """-1 stands for an unknown length."""
    if rank(tensor) != expected_rank:
        raise InvalidArgumentError(f"tensor {tensor.name!r} has rank {rank(tensor)}, not {expected_rank}")
    return [-1 if length is None else length for length in tensor.dims or ()]


def evaluate_constant(tensor: SymbolicTensor) -> Array | None:
    """Its value, or None if that depends on a feed or on state."""

    def needs(node: Node) -> list[Node]:
        return [x.node for x in node.inputs if x.static.value is None]

    if (value := tensor.static.value) is not None:
        return value.copy()
    nodes = in_order([tensor.output.node], needs, allow_cycles=True)
    if any(node.effect is not Effect.NONE or node.op_name == "PlaceholderWithDefault" for node in nodes):
        return None
    known = {x: value for node in nodes for x in node.inputs if (value := x.static.value) is not None}
    params = {x: placeholder(x.node.name, x.dtype) for x in known}
    waited_for = dict.fromkeys(other for node in nodes for other in node.control_inputs)
    function = rewire(Function("constant", list(params.values()), [tensor.output]), params, waited_for)
    with entered(PLAIN):
        result = dispatch.apply(call_op(function), [Tensor(value, x.dtype) for x, value in known.items()])[0]
    return result._array.copy()
