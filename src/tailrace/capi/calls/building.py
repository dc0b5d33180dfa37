"""Add nodes, loops and gradients to a graph."""

from tailrace.api.graphs import NodeBuilder, WhileBuilder, add_gradients
from tailrace.capi.boundary import Calls, Pointer, Unfinished, drop, exported, ffi, lookup, new_handle, text
from tailrace.capi.held_graphs import Endpoint, HeldGraph, endpoint_at, endpoints, output_of
from tailrace.capi.values import checked, items, write
from tailrace.core.errors import InvalidArgumentError
from tailrace.graph.build.symbolic import Operation


class Description(NodeBuilder, Unfinished):
    def __init__(self, held: HeldGraph, op_type: str, name: str) -> None:
        super().__init__(held.graph, op_type, name)
        self.held, self.place = held, f"node {name!r} (op {op_type})"


descriptions = Calls(Description)
descriptions.constructor("TF_NewOperation", HeldGraph, str, str)
descriptions.method("TF_SetDevice", "set_device", str)
descriptions.method("TF_AddInput", "add_input", Endpoint)
descriptions.method("TF_AddControlInput", "add_control_input", Operation)
descriptions.method("TF_ColocateWith", "colocate_with", Operation)


@exported
def TF_AddInputList(description: Description, tensors: Pointer, count: int) -> None:
    description.add_input_list(endpoints(tensors, count))


@exported
def TF_FinishOperation(handle: Pointer) -> Pointer:
    description = lookup(Description, handle)
    drop(handle, Description)
    if description.error:
        raise description.error.at(description.place)
    with description.held.lock:
        description.held.check_live()
        return description.held.handle(description.finish())


class _Loop:
    """It owns what its TF_WhileParams point to."""

    def __init__(self, held: HeldGraph, inputs: Pointer, count: int) -> None:
        self.held = held
        self.builder = builder = WhileBuilder(held.graph, endpoints(inputs, count))
        self.graphs = [new_handle(HeldGraph(graph)) for graph in (builder.cond_graph, builder.body_graph)]
        self.fields = {
            "ninputs": count,
            "cond_graph": self.graphs[0],
            "cond_inputs": ffi.new("TF_Output[]", list(map(output_of, builder.cond_inputs))),
            "body_graph": self.graphs[1],
            "body_inputs": ffi.new("TF_Output[]", list(map(output_of, builder.body_inputs))),
            "body_outputs": ffi.new("TF_Output[]", count),
        }


_loops: dict[Pointer, _Loop] = {}  # by the handle of the condition's graph


@exported
def TF_NewWhile(held: HeldGraph, inputs: Pointer, count: int) -> Pointer:
    with held.lock:
        loop = _Loop(held, inputs, count)
    _loops[loop.graphs[0]] = loop
    return ffi.new("TF_WhileParams*", loop.fields)[0]


@exported
def TF_FinishWhile(params: Pointer, outputs: Pointer) -> None:
    if (loop := _loops.get(checked(params).cond_graph)) is None:
        raise InvalidArgumentError("the loop was not begun, or is finished or aborted already")
    try:
        builder = loop.builder
        given = [params.cond_output, *items(params.body_outputs, len(builder.body_inputs))]
        builder.cond_output, *builder.body_outputs = (endpoint_at(x) if x.oper else None for x in given)
        builder.name = text(params.name) if params.name else None
        checked(outputs)
        with loop.held.lock:
            loop.held.check_live()
            write(outputs, list(map(output_of, builder.finish())))
    finally:
        TF_AbortWhile(params)


@exported
def TF_AbortWhile(params: Pointer) -> None:
    if params and (loop := _loops.pop(params.cond_graph, None)):
        for handle in loop.graphs:
            if held := drop(handle, HeldGraph):
                held.release()


@exported
def TF_AddGradients(
    held: HeldGraph, ys: Pointer, y_count: int, xs: Pointer, x_count: int, dys: Pointer, dxs: Pointer
) -> None:
    TF_AddGradientsWithPrefix(held, None, ys, y_count, xs, x_count, dys, dxs)


@exported
def TF_AddGradientsWithPrefix(
    held: HeldGraph,
    prefix: str | None,
    ys: Pointer,
    y_count: int,
    xs: Pointer,
    x_count: int,
    dys: Pointer,
    dxs: Pointer,
) -> None:
    seeds = endpoints(dys, y_count) if dys else None
    checked(dxs, x_count)
    with held.lock:
        found = add_gradients(held.graph, endpoints(ys, y_count), endpoints(xs, x_count), seeds, prefix)
    write(dxs, list(map(output_of, found)))
