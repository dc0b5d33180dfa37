"""Nodes, their outputs, and functions made of them.

A node whose op tailrace lacks is a stub: it can be listed and walked past, and fails only when
something needs to run it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tailrace.core import registry
from tailrace.core.caches import BoundedCache, cached_property
from tailrace.core.dtypes import DType, int32, resource
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.opdef import Attrs, Effect, OpDef, OpRole
from tailrace.core.shapes import Shape
from tailrace.core.static import Static
from tailrace.graph.inference import Deferred, infer_or_defer

_Value = TypeVar("_Value")

SUPPLY_THE_OP = "install a plugin, or register the op with tr.plugins.register_op and register_kernel"


class Output(NamedTuple):
    """One tensor of a graph."""

    node: "Node"
    slot: int

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.slot}"

    @property
    def dtype(self) -> DType:
        return self.node.dtypes[self.slot]

    @property
    def is_reference(self) -> bool:
        """Whether it is a TF1 reference, whose `dtype` is that of a handle."""
        leading = () if self.node.is_stub else self.node.op.outputs[self.slot : self.slot + 1]
        return any(argument.is_reference for argument in leading)

    @property
    def value_dtype(self) -> DType:
        """The dtype that a reader sees."""
        return self.node.op.outputs[self.slot].dtypes(self.node.attrs)[0] if self.is_reference else self.dtype

    @property
    def static(self) -> Static:
        return self.node.statics[self.slot]

    def __repr__(self) -> str:
        return f"<tensor {self.name}>"


class Node:
    device = ""  # as requested
    is_constant = False  # Whether a pass has found that it is computed from constants alone.
    promised_shapes: Mapping[int, Shape] = MappingProxyType({})  # by `set_shape`, for each slot
    hints: Mapping[str, Any] = MappingProxyType({})  # The AttrValues that only files need, such as `_class`.
    origin: tuple[str, int] | None = None  # The file and line of the traced code that made it.
    library: Any = None  # If it was read from a NodeDef, where the names of functions in that are looked up.

    def __init__(
        self,
        name: str,
        op_name: str,
        inputs: Sequence[Output],
        attrs: Attrs,
        control_inputs: Sequence["Node"] = (),
    ) -> None:
        self.name = name
        self.op_name = op_name
        self.inputs = inputs
        self.attrs = attrs
        self.control_inputs = control_inputs

    def copy(self, inputs: Sequence[Output] = ()) -> "Node":
        """A node that does the same to other inputs, and shares any state. It has no control edges yet."""
        copy = Node(self.name, self.op_name, inputs, self.shared_attrs)
        copy.origin = self.origin
        if not (self.is_stub or (op := self.op).takes_functions):  # What is known need not be found again.
            copy.is_stub, copy.op, copy.effect, copy.functions = False, op, op.effect, []
            if "dtypes" in vars(self):
                copy.dtypes = self.dtypes
        return copy

    @property
    def shared_attrs(self) -> Attrs:
        """The attributes of a copy. If its kernel keeps state by node, they name the original."""
        is_keyed = not self.is_stub and "node" in self.op.kernel_wants
        return {"_node": self, **self.attrs} if is_keyed else self.attrs

    def set_attrs(self, attrs: Attrs) -> None:
        self.attrs = attrs
        for name in ("functions", "effect"):
            vars(self).pop(name, None)

    def replace_functions(self, new: Mapping["Function", "Function"]) -> None:
        def replaced(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(replaced, value))
            return new[value] if isinstance(value, Function) else value

        self.set_attrs({name: replaced(value) for name, value in self.attrs.items()})

    def become(self, op_name: str, attrs: Attrs) -> None:
        self.op_name = op_name
        self.set_attrs(attrs)
        for name in ("op", "dtypes", "statics"):
            vars(self).pop(name, None)

    def extend(self, op_name: str, attrs: Attrs, more_inputs: Sequence[Output]) -> None:
        """Become a node that does the same, but has more inputs and outputs after the present ones."""
        before, self.inputs = self.statics, [*self.inputs, *more_inputs]
        self.become(op_name, attrs)
        self.statics = [*before, *self.op.infer(attrs, [x.static for x in self.inputs])[len(before) :]]

    @cached_property
    def is_stub(self) -> bool:
        return registry.find(self.op_name) is None

    @cached_property
    def op(self) -> OpDef:
        if self.is_stub:
            raise UnimplementedError(
                f"op {self.op_name} is not supported{registry.broken_plugins()}", fix=SUPPLY_THE_OP
            )
        return registry.lookup(self.op_name)

    @property
    def role(self) -> OpRole | None:
        return registry.role_of(self.op_name)

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        return self.op.output_dtypes(self.attrs)

    @cached_property
    def statics(self) -> Sequence[Static]:
        """What is known about each output. A builder that infers shapes sets it."""
        return [Static(dtype) for dtype in self.dtypes]

    @property
    def outputs(self) -> list[Output]:
        return [Output(self, slot) for slot in range(len(self.dtypes))]

    @property
    def output_names(self) -> list[str]:
        """The name of the argument that each output belongs to, as far as the last argument's first."""
        *leading, last = self.op.outputs or [None]
        names = [argument.name for argument in leading if argument for _ in argument.dtypes(self.attrs)]
        return [*names, last.name] if last else []

    @property
    def as_saved(self) -> Any:
        """The NodeDef that gave it its op and attributes, if one did."""
        return None

    @property
    def colocation(self) -> list[str]:
        """The names of the nodes whose device it must share."""
        hints = self.hints if self.as_saved is None or "_class" in self.hints else self.as_saved.attr
        listed = hints["_class"].list.s if "_class" in hints else ()
        return [entry[5:].decode(errors="replace") for entry in listed if entry.startswith(b"loc:@")]

    @cached_property
    def functions(self) -> list["Function"]:
        return functions_in(self.attrs)

    @cached_property
    def effect(self) -> Effect:
        if self.is_stub:
            return Effect.WRITES
        return effect_of(self.op, self.attrs)

    @property
    def shown_op(self) -> str:
        """As the model's author knows it, where a rewrite has put an internal op in its place."""
        return str(self.attrs.get("_stands_for", self.op_name))

    @property
    def place(self) -> str:
        return f"node {self.name!r} (op {self.shown_op})"

    def __repr__(self) -> str:
        return f"<{self.place}>"


def new_node(
    name: str, op_name: str, inputs: Sequence[Output], after: Iterable[Node] = (), /, **attrs: Any
) -> Node:
    """Its attributes are checked, and gain their defaults."""
    return Node(name, op_name, inputs, registry.lookup(op_name).bind(attrs), tuple(after))


def constant(name: str, value: Any, dtype: DType = int32, after: Iterable[Node] = ()) -> Output:
    return Output(new_node(name, "Const", (), after, value=np.asarray(value, dtype.numpy), dtype=dtype), 0)


def placeholder(name: str, dtype: DType, shape: Shape = None) -> Output:
    return Output(Node(name, "Placeholder", (), {"dtype": dtype, "shape": shape}), 0)


def placeholder_like(name: str, static: Static) -> Output:
    """One of which all this is known."""
    output = placeholder(name, static.dtype, static.shape)
    output.node.statics = [static]
    return output


def statics_as_read(
    op: OpDef, attrs: Attrs, inputs: Sequence[Output], statics: Sequence[Static]
) -> Sequence[Static]:
    """Where the op takes a value and is given a TF1 reference, it sees what that refers to."""
    if not any(static.dtype is resource for static in statics):
        return statics
    expected = op.input_arguments(attrs, len(inputs))
    return [
        static.content or Static(dtype)
        if x.is_reference and not argument.is_reference and dtype is not resource
        else static
        for x, static, (argument, dtype) in zip(inputs, statics, expected, strict=True)
    ]


def original(x: Output) -> Output:
    while x.node.op_name == "Identity":
        x = x.node.inputs[0]
    return x


def dependencies(node: Node) -> list[Node]:
    return [*node.control_inputs, *(output.node for output in node.inputs)]


def in_order(
    roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]] = dependencies, allow_cycles: bool = False
) -> list[Node]:
    """The roots and all that they need, each after what it needs."""
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in finished:
                finished[node] = False
                stack.append((node, iter(needs(node))))
                break
            if not finished[node] and not allow_cycles:
                raise InvalidArgumentError("it depends on its own output").at(node.place)
        else:
            if done := stack.pop()[0]:
                finished[done] = True
                order.append(done)
    return order


def interpret(
    nodes: Iterable[Node],
    values: MutableMapping[Output, _Value],
    step: Callable[[Node, list[_Value]], Sequence[_Value]],
) -> None:
    """Add the values of each node's outputs, which `step` finds from its inputs'. Those given stay."""
    for node in nodes:
        inputs = [values[x] for x in node.inputs]
        _ = node.attrs  # If these or its inputs cannot be decoded, it names itself.
        try:
            outputs = step(node, inputs)
        except OpError as error:
            raise error.at(node.place) from None
        for slot, value in enumerate(outputs):
            values.setdefault(Output(node, slot), value)


class Function:
    """Parameters, results, and the targets that must run for their effects."""

    graph: Any = None  # that holds its nodes, if one does
    definition: Any = None  # The FunctionDef that it was read from, if it was.
    library: Any = None  # In which the names in that are looked up.
    precision: str | None = None  # of a call from eager code. Within a graph, it has that graph's.

    def __init__(
        self, name: str, params: Sequence[Output], results: Sequence[Output], targets: Sequence[Node] = ()
    ) -> None:
        self.name = name
        self.params = params
        self.results = results
        self.targets = targets

    @property
    def gradient(self) -> "Function | None":
        """The function that its library pairs it with."""
        return (
            None
            if self.library is None
            else self.library.functions.get(self.library.gradients.get(self.name))
        )

    @property
    def roots(self) -> list[Node]:
        return [*self.targets, *(result.node for result in self.results)]  # Assertions speak first.

    @cached_property
    def nodes(self) -> list[Node]:
        """What a call runs, in a valid order, without the parameters."""
        params = {param.node for param in self.params}
        return [node for node in in_order(self.roots) if node not in params]

    @cached_property
    def effect(self) -> Effect:
        nodes = set(in_order(self.roots, allow_cycles=True)) - {param.node for param in self.params}
        return max((node.effect for node in nodes), default=Effect.NONE)

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """What others have made of it, such as its gradient or its code, to live as long as it does."""
        return {}

    @cached_property
    def _inferred(self) -> BoundedCache[Hashable, tuple[Sequence[Static], list[Static]]]:
        return BoundedCache(128)

    def infer(self, arguments: Sequence[Static]) -> list[Static]:
        """What is known about the results, given what is known about the arguments.

        Arguments that do not suit it are no error yet, since a branch or a loop's body may never run.
        """
        key = tuple(argument.key() for argument in arguments)  # Nested loops ask again and again.
        if (entry := self._inferred.get(key)) is None:
            known = dict(zip(self.params, arguments, strict=True))
            interpret(
                self.nodes,
                known,
                lambda x, inputs: infer_or_defer(x.op, x.attrs, inputs, Deferred.BAD_SHAPES),
            )
            # The arguments are kept because a key names large values by identity.
            entry = self._inferred.put(key, (arguments, [known[result] for result in self.results]))
        return entry[1]

    def __repr__(self) -> str:
        return f"<function {self.name}>"


def functions_in(attrs: Attrs) -> list[Function]:
    values = (v for attr in attrs.values() for v in (attr if isinstance(attr, tuple) else (attr,)))
    return [value for value in values if isinstance(value, Function)]


def effect_of(op: OpDef, attrs: Attrs) -> Effect:
    if not op.takes_functions:
        return op.effect
    return max([op.effect, *(function.effect for function in functions_in(attrs))])


def refuse_stubs(nodes: Sequence[Node]) -> None:
    if nodes:
        first = {node.op_name: node.name for node in reversed(nodes)}
        ops = ", ".join(f"{op} (node {name!r})" for op, name in sorted(first.items()))
        raise UnimplementedError(
            f"the model needs ops that tailrace lacks: {ops}{registry.broken_plugins()}",
            fix=f"{SUPPLY_THE_OP}; or feed the tensors that these ops produce",
        )
