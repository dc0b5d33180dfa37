"""Divide a function among devices, which are only names here.

A node that takes a resource goes where that is. Any other goes where it asks to, or else to the caller's
device. The result is a sequence of steps, each an ordinary function for one device, which wait only for
earlier steps. So each can be compiled whole, and no two can wait for each other. A branch or loop that
itself spans devices is a step with no device: whoever runs the plan runs its functions as plans in turn.

Effects keep their order on each device. Those that take no resource, such as assertions, keep their order
with all others.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tailrace.core import dtypes
from tailrace.core.device_spec import merge_names
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, listing
from tailrace.core.opdef import Effect, OpRole
from tailrace.graph.build.tracing import function_name
from tailrace.graph.effects import EffectOrder
from tailrace.graph.nodes import Function, Node, Output, dependencies, in_order, original, placeholder
from tailrace.graph.passes.copying import CutOut, cut_out, is_plain_constant
from tailrace.graph.passes.driver import Pass, RuleSet
from tailrace.graph.passes.prepare import check_inlinable, check_signatures, without_v1
from tailrace.graph.passes.reachability import reachable
from tailrace.graph.passes.rewrites import inline_call
from tailrace.graph.proto.importer import ImportedNode

ANYWHERE = ""  # The home of a value, which can be copied.

_inlining = RuleSet()
_inlining(OpRole.CALL)(inline_call)


class DeviceChoices(NamedTuple):
    default: str  # The caller's device.
    host: str  # Where what belongs to this process stays, such as a call of Python code.
    resolve: Callable[[str, str], str]  # The whole name for a requested one, given the default.


class DeviceStep(NamedTuple):
    device: str  # For a branch or loop that spans devices, the default of its functions.
    part: CutOut
    after: frozenset[int]  # The steps that it waits for.
    control: Node | None  # That branch or loop.


class DevicePlan(NamedTuple):
    params: Sequence[Output]
    steps: list[DeviceStep]
    results: Sequence[Output]


def requested_device(node: Node) -> str:
    """The devices that a loaded model was saved with mean nothing here."""
    if isinstance(node, ImportedNode) and not node.device and node.library.context is None:
        return str(node.definition.device)
    return node.device


def requested_devices(function: Function) -> frozenset[str]:
    """The names that its nodes ask for, in called functions too."""
    if requested_devices not in function.derived:
        nodes = reachable(function.roots, dict.fromkeys(function.params))
        function.derived[requested_devices] = frozenset(filter(None, map(requested_device, nodes)))
    return function.derived[requested_devices]


def divide(function: Function, homes: Sequence[str], choices: DeviceChoices) -> DevicePlan:
    """`homes` has the device of each argument that is a resource, and ANYWHERE for the others."""
    check_inlinable(function)
    flat = _DeviceAssignment(function, homes, choices)
    device_of, spanning = flat.device_of, flat.spanning
    nodes = set(in_order([*flat.writes, *(x.node for x in flat.results)]))
    # A node's depth counts the crossings before it, so the nodes of one device and depth can run as one.
    groups: defaultdict[Any, list[Node]] = defaultdict(list)
    group_of: dict[Node, tuple[int, Any]] = {}
    returned = {x.node for x in flat.results}
    for node, device in device_of.items():
        if node in nodes and (node in returned or not is_plain_constant(node)):
            where = node if node in spanning else device
            before = [group_of[other] for other in dependencies(node) if other in group_of]
            depth = max((depth + (other != where) for depth, other in before), default=0)
            group_of[node] = depth, where
            groups[depth, where].append(node)
    wanted = {x for node, key in group_of.items() for x in node.inputs if group_of.get(x.node) != key}
    wanted.update(flat.results)
    numbers = {key: number for number, key in enumerate(sorted(groups, key=lambda key: key[0]))}
    steps = []
    for key, number in numbers.items():
        members = groups[key]
        after = {numbers[group_of[x]] for node in members for x in dependencies(node) if x in group_of}
        control = members[0] if members[0] in spanning else None
        outputs = [x for node in members for x in node.outputs if control or x in wanted]
        part = cut_out(function_name(function.name), members, outputs)
        steps.append(DeviceStep(device_of[members[0]], part, frozenset(after - {number}), control))
    return DevicePlan(flat.params, steps, flat.results)


def _belongs_to_host(node: Node) -> bool:
    """Python code, and a loaded model's tables and sandbox, exist only in this process."""
    is_held = node.op_name == "Const" and node.attrs["dtype"] in (dtypes.resource, dtypes.variant)
    return is_held or "_callback" in node.attrs or "_context" in node.attrs


class _DeviceAssignment(Pass):
    """A copy with calls inlined, a device for each node, and only the control edges that order effects."""

    def __init__(self, function: Function, homes: Sequence[str], choices: DeviceChoices) -> None:
        super().__init__(_inlining)
        self._choices = choices
        self._asked = ""  # The device that the present node, and the calls around it, ask for.
        self.params = [placeholder(x.node.name, x.dtype) for x in function.params]
        self.homes = {x: home for x, home in zip(self.params, homes, strict=True) if home}
        self.device_of: dict[Node, str] = {}  # In order.
        self.spanning: set[Node] = set()
        self.writes: list[Node] = []
        self._orders: defaultdict[str, EffectOrder] = defaultdict(EffectOrder)
        self._barrier: list[Node] = []
        self._since_barrier: list[Node] = []
        self.results = self.walk(function, self.params, "")

    def walk(self, function: Function, arguments: Sequence[Output], scope: str) -> list[Output]:
        return super().walk(without_v1(function), arguments, scope)

    def visit(self, original: Node, node: Node) -> Sequence[Output]:
        node.op.check_inputs(node.attrs, [x.dtype for x in node.inputs])
        check_signatures(node)
        own, outer = requested_device(original), self._asked
        is_forwarded = node.op_name in ("Identity", "IdentityN", "NoOp")
        if is_forwarded and not (own and all(x.dtype is not dtypes.resource for x in node.inputs)):
            return node.inputs
        self._asked = merge_names(outer, own) if own else outer
        outputs = self.rewritten(node)
        self._asked = outer
        return outputs

    def nested(self, node: Node, function: Function) -> Function:
        return function  # It is divided when it runs.

    def add(self, node: Node) -> list[Output]:
        choices, outputs = self._choices, node.outputs
        default = choices.resolve(self._asked, choices.default) if self._asked else choices.default
        device = self.device_of[node] = self._choose(node, default)
        self._order(node, device)
        if node.role is OpRole.WHILE:  # A resource that a loop leaves alone is the same one afterwards.
            body = node.attrs["body"]
            for k, x in enumerate(node.inputs):
                if x.dtype is dtypes.resource and original(body.results[k]) == body.params[k]:
                    outputs[k] = x
        self.homes.update((x, device) for x in outputs if x.dtype is dtypes.resource and x.node is node)
        return outputs

    def _choose(self, node: Node, default: str) -> str:
        homes = [self.homes.get(x, ANYWHERE) for x in node.inputs]
        found = set(filter(None, homes))
        if not node.functions:
            if len(found) > 1:
                raise InvalidArgumentError(
                    f"its resources are on different devices: {listing(sorted(found))}",
                    fix="make them on one device, as a variable and its optimizer's slots must be",
                )
            return found.pop() if found else self._choices.host if _belongs_to_host(node) else default
        for function in node.functions:
            passed = homes[len(homes) - len(function.params) :]
            passed = passed if len(passed) == len(function.params) else [ANYWHERE, *homes[3:]]
            inner = _DeviceAssignment(function, passed, self._choices._replace(default=default))
            found.update(device for x, device in inner.device_of.items() if not is_plain_constant(x))
            if inner.spanning:
                self.spanning.add(node)
        if len(found) < 2 and node not in self.spanning:
            return found.pop() if found else default
        if node.role not in (OpRole.IF, OpRole.CASE, OpRole.WHILE):
            raise UnimplementedError(f"its functions span devices: {listing(sorted(found))}")
        self.spanning.add(node)
        return default

    def _order(self, node: Node, device: str) -> None:
        if node.effect is Effect.NONE:
            return
        if node.effect is Effect.WRITES:
            self.writes.append(node)
        # The members of a collective wait for each other, so they must not be put in order.
        is_confined = node.role is OpRole.COLLECTIVE or any(x.dtype is dtypes.resource for x in node.inputs)
        if node in self.spanning or (node.effect is Effect.WRITES and not is_confined):
            node.control_inputs = [*self._barrier, *self._since_barrier]
            self._barrier, self._since_barrier = [node], []
            self._orders.clear()
        else:
            node.control_inputs = self._barrier
            self._orders[device].append(node)
            self._since_barrier.append(node)
