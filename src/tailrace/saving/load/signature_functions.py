"""A signature as a function whose captures are the model's variables, tables and assets.

In that form a tape can differentiate it, and a trace can take it in.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function as TracedFunction
from tailrace.api.values.composite import Spec, as_parts
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, nest, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import OpRole
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.tracing import Closure
from tailrace.graph.nodes import Output, placeholder
from tailrace.graph.passes.copying import rewire
from tailrace.graph.passes.prepare import prepare
from tailrace.graph.passes.reachability import needed
from tailrace.runtime.jit.executable import ArgumentSpec
from tailrace.saving.load.loaded_graph import LoadedGraph
from tailrace.saving.load.resources import makes_table, modernized


def closure_of(loaded: LoadedGraph, name: str, fed: Sequence[str], outputs: Mapping[str, Spec]) -> Closure:
    """Its parameters are the fed tensors, and it gives a dict like `outputs`."""
    graph, session = loaded.graph, loaded.session
    types = {x: session.feed_type(x) for x in map(graph.tensor, fed)}
    leaves, structure = nest.flatten({key: as_parts(spec) for key, spec in outputs.items()})
    fetches = [graph.tensor(leaf.name) for leaf in leaves]
    objects = _objects_among(loaded, fetches, types)
    function = prepare(name, types | {x: y.dtype for x, y in objects.items()}, fetches, for_replay=True)
    # A TF1 variable or table is a reference, which `prepare` must see to know where it is read.
    handles = {
        Output(node, 0): loaded.reviver.variable(loaded.state_of(node)).handle
        if node.role is OpRole.VARIABLE
        else loaded.reviver.handle(Output(node, 0))
        for node in function.nodes
        if node.role is OpRole.VARIABLE or makes_table(node)
    }
    captures = {id(handle): handle for handle in handles.values()}
    params = {key: placeholder(f"resource_{k}", dtypes.resource) for k, key in enumerate(captures)}
    function = rewire(function, {x: params[id(handle)] for x, handle in handles.items()}, {})
    function.params = [*function.params, *params.values()]
    closure = Closure(
        modernized(function), [*objects.values(), *captures.values()], structure, [True] * len(leaves)
    )
    closure.is_called_by_user, closure.function.precision = True, loaded.precision
    return closure


def _objects_among(
    loaded: LoadedGraph, fetches: Sequence[Output], fed: Mapping[Output, Any]
) -> dict[Output, Tensor]:
    """The tensors that the fetches need and that are saved objects or assets, with their values."""
    graph = loaded.graph
    nodes = needed([x.node for x in fetches if x not in fed], fed, allow_cycles=True)
    used = {*fetches, *(x for node in nodes for x in node.inputs)} - fed.keys()
    assets = {graph.tensor(name): filename for name, filename in loaded.assets.items()}
    found = {x: loaded.reviver.tensor(number) for x, number in loaded.passed.items() if x in used}
    return found | {
        x: loaded.reviver.asset(filename).as_tensor() for x, filename in assets.items() if x in used
    }


def argument(spec: ArgumentSpec, value: Any) -> Tensor:
    """The value as a plain call would take it, but a tensor stays one that a tape or a trace can follow."""
    if not any(isinstance(leaf, Operand) for leaf in nest.flatten(value)[0]):
        return convert_to_tensor(spec.accept(value), spec.dtype)
    try:
        x = convert_to_tensor(value)
        if x.dtype is not spec.dtype:
            if x.dtype.is_floating and spec.dtype.is_floating:
                x = raw.Cast(x, DstT=spec.dtype)
            elif x.static.value is not None:
                x = convert_to_tensor(spec.accept(x.static.value), spec.dtype)
        if x.dtype is not spec.dtype or not shapes.compatible(spec.shape, x.dims):
            raise InvalidArgumentError(
                f"it is {x.dtype}{shapes.show(x.dims)}, but must be {spec.dtype}{shapes.show(spec.shape)}"
            )
    except OpError as error:
        raise (error if error.places else error.at(f"input {spec.label!r}")) from None
    return x


def concrete_function_of(signature: Any) -> ConcreteFunction:
    """The signature traced with all its inputs, which it takes by keyword."""

    def call(**inputs: Any) -> Any:
        return signature(**inputs)

    call.__name__ = signature.name
    return TracedFunction(call, precision=signature.loaded.precision).get_concrete_function(
        **{key: _named(key, x) for key, x in signature.inputs.items()}
    )


def _named(key: str, spec: Spec) -> Any:
    """After the key, rather than after the tensors of the graph."""
    if isinstance(spec, TensorSpec):
        return TensorSpec(spec.shape, spec.dtype, key)
    named = copy.copy(spec)
    parts = zip(spec.component_names, spec.components, strict=True)
    vars(named)["components"] = tuple(_named(f"{key}_{name}", part) for name, part in parts)
    return named
