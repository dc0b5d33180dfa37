"""Graphs, and questions about their operations."""

from collections.abc import Sequence

from tailrace.api.graphs import queries
from tailrace.capi.boundary import NULL, Calls, Pointer, drop, exported, ffi
from tailrace.capi.held_graphs import Endpoint, HeldGraph, handle_of, holder, output_of, tensor_at
from tailrace.capi.tensors import new_tensor
from tailrace.capi.values import checked, fill, item_at, shape_at, write
from tailrace.graph.build.graph import Graph
from tailrace.graph.build.symbolic import Operation

_REFERENCE = 100  # is added to the number of a dtype


@exported
def TF_NewGraph() -> HeldGraph:
    return HeldGraph(Graph())


@exported
def TF_DeleteGraph(handle: Pointer) -> None:
    if held := drop(handle, HeldGraph):
        held.release()


@exported
def TF_GraphOperationByName(held: HeldGraph, name: str) -> Pointer:
    with held.lock:  # Or it might find a node of an import that is about to fail.
        return held.handle(operation) if (operation := held.graph.find_operation(name)) else NULL


@exported
def TF_GraphNextOperation(held: HeldGraph, position: Pointer) -> Pointer:
    with held.lock:
        if (operation := held.operation_at(checked(position)[0])) is None:
            return NULL
    position[0] += 1
    return held.handle(operation)


@exported
def TF_GraphToGraphDef(held: HeldGraph, buffer: Pointer) -> None:
    with held.lock:
        fill(buffer, held.graph.as_graph_def())


@exported
def TF_GraphDebugString(held: HeldGraph, length: Pointer) -> Pointer:
    with held.lock:
        data = str(held.graph.as_graph_def()).encode()
    write(length, [len(data)])
    fill(buffer := ffi.new("TF_Buffer*"), data + b"\0")  # That allocates with malloc.
    return ffi.cast("char*", buffer.data)


@exported
def TF_GraphGetOpDef(held: HeldGraph, name: str, buffer: Pointer) -> None:
    fill(buffer, held.graph.op_def(name))


@exported
def TF_GraphVersions(held: HeldGraph, buffer: Pointer) -> None:
    fill(buffer, held.graph.graph_def_versions)


@exported
def TF_GraphSetTensorShape(held: HeldGraph, output: Endpoint, dims: Pointer, rank: int) -> None:
    with held.lock:
        held.tensor(output).set_shape(shape_at(dims, rank))


@exported
def TF_GraphGetTensorNumDims(held: HeldGraph, output: Endpoint) -> int:
    with held.lock:
        return queries.rank(held.tensor(output))


@exported
def TF_GraphGetTensorShape(held: HeldGraph, output: Endpoint, dims: Pointer, rank: int) -> None:
    with held.lock:
        write(dims, queries.dimensions(held.tensor(output), rank))


@exported
def TF_TryEvaluateConstant(held: HeldGraph, output: Endpoint, result: Pointer) -> bool:
    write(result, [NULL])
    with held.lock:
        value = queries.evaluate_constant(tensor := held.tensor(output))
    if value is not None:
        result[0] = new_tensor(value, tensor.dtype)
    return value is not None


operations = Calls(Operation)
operations.getter("TF_OperationName", "name", str)
operations.getter("TF_OperationOpType", "type", str)
operations.getter("TF_OperationDevice", "device", str)


@exported
def TF_OperationNumOutputs(operation: Operation) -> int:
    return len(operation.node.dtypes)


@exported
def TF_OperationOutputType(output: Endpoint) -> int:
    tensor = tensor_at(output)
    return tensor.dtype.as_datatype_enum + _REFERENCE * tensor.output.is_reference


@exported
def TF_OperationOutputListLength(operation: Operation, name: str) -> int:
    return queries.output_length(operation, name)


@exported
def TF_OperationNumInputs(operation: Operation) -> int:
    return len(operation.node.inputs)


@exported
def TF_OperationInputType(endpoint: Endpoint) -> int:
    node, index = endpoint[0].node, endpoint[1]
    source = item_at(node.inputs, index, "input")
    takes_reference = (
        source.is_reference
        and not node.is_stub
        and node.op.input_arguments(node.attrs, len(node.inputs))[index][0].is_reference
    )
    return source.value_dtype.as_datatype_enum + _REFERENCE * takes_reference


@exported
def TF_OperationInputListLength(operation: Operation, name: str) -> int:
    return queries.input_length(operation, name)


@exported
def TF_OperationInput(endpoint: Endpoint) -> Pointer:
    operation, index = endpoint
    return output_of(operation.graph.symbol(item_at(operation.node.inputs, index, "input")))


@exported
def TF_OperationAllInputs(operation: Operation, inputs: Pointer, room: int) -> None:
    write(inputs, list(map(output_of, operation.inputs)), room)


def _consumers(output: Endpoint) -> list[tuple[Pointer, int]]:
    with holder(output[0]).lock:
        readers = dict.fromkeys((tensor := tensor_at(output)).consumers())
    return [
        (handle_of(x), k) for x in readers for k, read in enumerate(x.node.inputs) if read == tensor.output
    ]


@exported
def TF_OperationOutputNumConsumers(output: Endpoint) -> int:
    return len(_consumers(output))


@exported
def TF_OperationOutputConsumers(output: Endpoint, consumers: Pointer, room: int) -> int:
    write(consumers, found := _consumers(output), room)
    return len(found)


def _write_operations(found: Sequence[Operation], handles: Pointer, room: int) -> int:
    write(handles, list(map(handle_of, found)), room)
    return len(found)


@exported
def TF_OperationNumControlInputs(operation: Operation) -> int:
    return len(operation.control_inputs)


@exported
def TF_OperationGetControlInputs(operation: Operation, handles: Pointer, room: int) -> int:
    return _write_operations(operation.control_inputs, handles, room)


@exported
def TF_OperationNumControlOutputs(operation: Operation) -> int:
    return TF_OperationGetControlOutputs(operation, NULL, 0)


@exported
def TF_OperationGetControlOutputs(operation: Operation, handles: Pointer, room: int) -> int:
    with holder(operation).lock:
        return _write_operations(operation.control_outputs, handles, room)


@exported
def TF_OperationToNodeDef(operation: Operation, buffer: Pointer) -> None:
    fill(buffer, operation.node_def)
