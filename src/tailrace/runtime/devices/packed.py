"""A tensor that stands for one member on each of several devices. An op sees the member on its own."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from tailrace.core.bound_op import BoundOp
from tailrace.core.device_spec import DeviceSpec, merge_names
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, invalid, listing
from tailrace.core.opdef import OpRole
from tailrace.core.static import Static
from tailrace.core.tensor import DEFAULT_DEVICE, Operand, Tensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Function, Node, Output, original, placeholder
from tailrace.graph.passes.driver import Pass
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
        return self._summary(f"packed from {listing(self.payload)}")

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
        raise invalid(f"the members differ in type or shape: {listing(map(str, statics))}")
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
        return call_op(_Spreader(context, requested).spread(whole, packs))

    if bound.op.role is not OpRole.CALL:
        return spread()
    derived, key = bound.attrs["f"].derived, (_Spreader, *packs.items(), requested)
    return derived.get(key) or derived.setdefault(key, spread())


class _Spreader(Pass):
    """Copies a function, with a parameter for each member in place of each packed one."""

    def __init__(self, context: Placer, device: str) -> None:
        super().__init__()
        self._context, self._device = context, device
        self._members: dict[Output, Mapping[str, Output]] = {}  # of each packed parameter

    def spread(self, source: Function, packs: Mapping[int, Iterable[str]], loops: bool = False) -> Function:
        """With `loops`, it is a loop's body, which gives back the members as it takes them."""
        for k, devices in packs.items():
            x = source.params[k]
            names = {name: f"{x.node.name}_member_{n}" for n, name in enumerate(devices)}
            self._members[x] = {name: placeholder(names[name], x.dtype, x.static.shape) for name in devices}
        copy, kept = self.run(source, source.params), packs if loops else {}
        if any(original(source.results[k]) != source.params[k] for k in kept):
            raise UnimplementedError("a loop cannot change a packed tensor", fix="start it from a member")
        results = [source.params[k] if k in kept else x for k, x in enumerate(copy.results)]
        params, results = self._flat(source.params, packs), self._flat(results, kept, self._device)
        return Function(f"{source.name}_spread", params, results, copy.targets)

    def _flat(self, tensors: Sequence[Output], whole: Collection[int], device: str = "") -> list[Output]:
        """Those at the positions in `whole` come last, as all their members. Any other is the device's."""
        members, others = self._members, [x for k, x in enumerate(tensors) if k not in whole]
        chosen = [_member(members[x], device, self._context) if x in members else x for x in others]
        return [*chosen, *(x for k in whole for x in members[tensors[k]].values())]

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        device, given = merge_names(self._device, node.device) if node.device else self._device, node.inputs
        if node.op_name == "Identity" and not node.device and given[0] in self._members:
            return given
        first = int(node.role in (OpRole.IF, OpRole.CASE))  # A branch's selector is not its functions' input.
        passed = [k for k, x in enumerate(given) if x in self._members and k >= first]
        passed = passed if node.role in (OpRole.CALL, OpRole.IF, OpRole.CASE, OpRole.WHILE) else []
        node.inputs = self._flat(given, passed, device)
        if passed:
            self._spread_functions(node, {k - first: self._members[given[k]] for k in passed}, device)
            types = tuple(x.dtype for x in node.inputs[first:])
            takes = {"T": types, "output_shapes": ()} if node.role is OpRole.WHILE else {"Tin": types}
            node.set_attrs({**node.attrs, **takes})
        outputs, kept = iter(self.add(node)), passed if node.role is OpRole.WHILE else []
        return [given[x.slot] if x.slot in kept else next(outputs) for x in original.outputs]

    def _spread_functions(self, node: Node, packs: Mapping[int, Iterable[str]], device: str) -> None:
        body, inner = node.attrs.get("body"), partial(_Spreader, self._context, device)
        node.replace_functions({x: inner().spread(x, packs, loops=x is body) for x in node.functions})
