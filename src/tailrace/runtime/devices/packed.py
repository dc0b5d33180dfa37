"""A tensor that stands for one member on each of several devices. An op sees the member on its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tailrace.core.bound_op import BoundOp
from tailrace.core.device_spec import DeviceSpec, merge_names
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, invalid, listing
from tailrace.core.opdef import Attrs, OpRole
from tailrace.core.static import Static
from tailrace.core.tensor import DEFAULT_DEVICE, Operand, Tensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Function, Node, Output, original, placeholder
from tailrace.runtime.devices.context import route_foreign_ops
from tailrace.runtime.devices.custom import pack_on
from tailrace.runtime.devices.device import ForeignDevice, ForeignTensor, Placer


class PackedTensor(ForeignTensor):
    __slots__ = ()
    payload: Mapping[str, Tensor]  # by device

    @property
    def static(self) -> Static:
        return next(iter(self.payload.values())).static.without_value()

    def __repr__(self) -> str:
        return f"<tr.Tensor: shape={self.shape}, dtype={self.dtype}, packed from {listing(self.payload)}>"

    __str__ = __repr__


def pack_tensors(tensors: Sequence[Any]) -> Tensor:
    """Tensors of one type and shape, each on another device, as one. For variables, pack their handles."""
    if not len(tensors) or not all(isinstance(x, Operand) for x in tensors):
        raise invalid("packing needs a list of at least one tensor")
    members = [x.as_tensor().settled() for x in tensors]
    for x in members:
        if (packed := pack_on(x.owner, members)) is not None:
            return packed
    if any(isinstance(x, PackedTensor) for x in members):
        raise invalid("a packed tensor cannot be packed again")
    # Only a variable's own handle may know what a remote one holds.
    statics = [x.as_tensor().static.without_value() for x in tensors]
    if (
        len({(x.dtype, x.shape) for x in statics}) > 1
        or len({str(x.content) for x in statics if x.content}) > 1
    ):
        cause = f"the members differ in type or shape: {listing(map(str, statics))}"
        raise invalid(cause)
    route_foreign_ops()
    by_device = {x.device: x for x in reversed(members)}  # Of two on one device, the first counts.
    return PackedTensor(_COMPOSITE, dict(reversed(by_device.items())), members[0].dtype, members[0].dims)


class _Composite(ForeignDevice):
    """It replaces packed inputs by their members, and has the op placed again."""

    is_custom = comes_first = True

    def run(
        self, context: Placer, bound: BoundOp, inputs: Sequence[Tensor], name: str | None, requested: str
    ) -> Sequence[Tensor]:
        packs = {k: x.payload for k, x in enumerate(inputs) if isinstance(x, PackedTensor)}
        flat = list(inputs)
        try:
            if bound.op.takes_functions:
                bound = _spread_call(
                    bound, inputs, {k: tuple(x) for k, x in packs.items()}, context, requested
                )
                flat = [x for k, x in enumerate(inputs) if k not in packs]
                flat += [x for members in packs.values() for x in members.values()]
            else:
                for k, members in packs.items():
                    flat[k] = _member(members, requested, context)
        except OpError as error:
            raise error.at(f"op {bound.op.name}") from None
        return context.place(requested, bound, flat).run(context, bound, flat, name, requested)

    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> NoReturn:
        raise UnimplementedError("no op runs on the device of packed tensors")

    def copy_in(self, tensor: Tensor) -> NoReturn:
        raise UnimplementedError("a packed tensor is made only by packing")

    def copy_out(self, tensor: Tensor) -> NoReturn:
        raise InvalidArgumentError(
            "a packed tensor has no one value", fix="use it in an op that is placed on a member's device"
        )

    def close(self) -> None:
        """It is in no context, and holds nothing."""


_COMPOSITE = _Composite(DeviceSpec.from_string(DEFAULT_DEVICE).replace(device_type="COMPOSITE").to_string())


def _member(members: Mapping[str, Any], requested: str, context: Placer) -> Any:
    if not requested and len(members) == 1:
        return next(iter(members.values()))
    if not requested or (device := context.select(requested).name) not in members:
        where = f"runs on {device}" if requested else "is not placed"
        raise InvalidArgumentError(
            f"it takes a packed tensor, but {where}", fix=f"place it on one of {listing(members, most=8)}"
        )
    return members[device]


def _spread_call(
    bound: BoundOp,
    inputs: Sequence[Tensor],
    packs: Mapping[int, tuple[str, ...]],
    context: Placer,
    requested: str,
) -> BoundOp:
    """A call that does the same, and takes the members after the inputs that are not packed."""

    def spread() -> BoundOp:
        params = [placeholder(f"input_{k}", x.dtype) for k, x in enumerate(inputs)]
        node = Node(bound.op.name, bound.op.name, params, bound.attrs)
        whole = (
            bound.attrs["f"]
            if bound.op.role is OpRole.CALL
            else Function(node.name, params, node.outputs, [node])
        )
        return call_op(_Spreader(whole, packs, context, requested).function(loops=False))

    if bound.op.role is not OpRole.CALL:
        return spread()
    derived, key = bound.attrs["f"].derived, (_Spreader, *packs.items(), requested)
    return derived.get(key) or derived.setdefault(key, spread())


class _Spreader:
    """Copies a function, with a parameter for each member in place of each packed one."""

    def __init__(
        self, function: Function, packs: Mapping[int, tuple[str, ...]], context: Placer, device: str
    ) -> None:
        self._source, self._packs, self._context, self._device = function, packs, context, device
        self._members: dict[Output, Mapping[str, Output]] = {}
        for k, devices in packs.items():
            x = function.params[k]
            names = {name: f"{x.node.name}_member_{n}" for n, name in enumerate(devices)}
            self._members[x] = {name: placeholder(names[name], x.dtype, x.static.shape) for name in devices}
        self._params = _rearranged(function.params, packs, lambda k: self._members[function.params[k]])
        self._values: dict[Output, Output] = {x: x for x in function.params}
        self._after: dict[Node, Sequence[Node]] = {}  # What stands for each node as a control input.

    def function(self, loops: bool) -> Function:
        """With `loops`, it is a loop's body, which gives back the members as it takes them."""
        source = self._source
        for node in source.nodes:
            try:
                self._copy(node)
            except OpError as error:
                raise error.at(node.place) from None
        kept = self._packs if loops else {}
        if any(original(source.results[k]) != source.params[k] for k in kept):
            raise UnimplementedError("a loop cannot change a packed tensor", fix="start it from a member")
        results = [x if k in kept else self._value(x, self._device) for k, x in enumerate(source.results)]
        results = _rearranged(results, kept, lambda k: self._members[source.params[k]])
        return Function(f"{source.name}_spread", self._params, results, self._controls(source.targets))

    def _controls(self, nodes: Sequence[Node]) -> list[Node]:
        return list(dict.fromkeys(copy for node in nodes for copy in self._after.get(node, (node,))))

    def _value(self, x: Output, device: str) -> Output:
        return _member(self._members[x], device, self._context) if x in self._members else self._values[x]

    def _copy(self, node: Node) -> None:
        device = merge_names(self._device, node.device) if node.device else self._device
        controls = self._controls(node.control_inputs)
        if node.op_name == "Identity" and not node.device and node.inputs[0] in self._members:
            self._members[node.outputs[0]], self._after[node] = self._members[node.inputs[0]], controls
            return
        # A branch's selector is its own input, and not its functions'.
        first = 1 if node.role in (OpRole.IF, OpRole.CASE) else 0
        passes_on = node.role in (OpRole.CALL, OpRole.IF, OpRole.CASE, OpRole.WHILE)
        packs = {k: self._members[x] for k, x in enumerate(node.inputs) if x in self._members and k >= first}
        packs = packs if passes_on else {}
        given = [x if k in packs else self._value(x, device) for k, x in enumerate(node.inputs)]
        copy = node.copy()
        copy.inputs, copy.control_inputs = _rearranged(given, packs, packs.__getitem__), controls
        copy.device, self._after[node] = node.device, [copy]
        if packs:
            inner = {k - first: tuple(members) for k, members in packs.items()}
            copy.attrs = self._attrs(node, inner, device, copy.inputs[first:])
        kept = packs if node.role is OpRole.WHILE else {}
        self._members |= {node.outputs[k]: members for k, members in kept.items()}
        self._values.update(zip([y for y in node.outputs if y.slot not in kept], copy.outputs, strict=False))

    def _attrs(
        self, node: Node, packs: Mapping[int, tuple[str, ...]], device: str, inputs: Sequence[Output]
    ) -> Attrs:
        def spread(name: str, value: Any) -> Any:
            if isinstance(value, Function):
                return _Spreader(value, packs, self._context, device).function(loops=name == "body")
            return tuple(spread(name, item) for item in value) if name == "branches" else value

        attrs, types = (
            {name: spread(name, x) for name, x in node.attrs.items()},
            tuple(x.dtype for x in inputs),
        )
        return attrs | ({"T": types, "output_shapes": ()} if node.role is OpRole.WHILE else {"Tin": types})


def _rearranged(
    values: Sequence[Output], packed: Mapping[int, Any], members: Callable[[int], Mapping[str, Output]]
) -> list[Output]:
    """Those that are not packed, and then the members of those that are."""
    return [
        *(x for k, x in enumerate(values) if k not in packed),
        *(x for k in packed for x in members(k).values()),
    ]
