"""The table of lowering rules, which also decides what the compiler can take.

An op has a rule here or declares a scalar expression. A rule gets the builder, the node and a view
of each input, and returns a view of each output. It never fails: `obstacle` has vetted the node.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, TypeVar

from tailrace.compiler.lowering import halves
from tailrace.compiler.lowering.builder import Builder
from tailrace.compiler.lowering.string_views import StringView
from tailrace.compiler.lowering.views import View
from tailrace.core import dtypes, shapes
from tailrace.core.errors import InternalError
from tailrace.core.expr import NATIVE_TYPES, Expr
from tailrace.core.opdef import OpRole, call_with_attrs
from tailrace.core.sizes import assume, assume_equal, is_symbolic, measured_in, sample, typical
from tailrace.core.static import Static
from tailrace.graph.nodes import Function, Node, Output

OWN_GUARDS = "guards"  # In a function's `derived`: those on measured lengths that its nodes need.
_MOST_LAYERS = 12
_MOST_ELEMENTS = 1 << 36

_Lower = TypeVar("_Lower", bound=Callable[..., Any])


class Gain(IntEnum):
    """When an op's native code is quicker than its NumPy kernel."""

    WHEN_FUSED = 0  # With its neighbours. Most ops that only move elements are views in NumPy too.
    WHEN_LARGE = 1  # Alone too, on large tensors.
    ALWAYS = 2  # It does enough work to be worth a native call of its own.


class StringUse(IntEnum):
    """What a rule can do with string tensors, which are `StringView`s."""

    NONE = 0
    MOVES = 1
    READS = 2  # Or makes.


@dataclass(frozen=True)
class Rule:
    lower: Callable[..., Any]
    constants: tuple[str, ...] = ()  # Inputs whose values must be known when compiling.
    # Inputs that must be known too, but may be known as Sizes: lengths and positions.
    lengths: tuple[str, ...] | Callable[[Node], tuple[str, ...]] = ()
    is_signed: bool = False  # Its `lengths` are positions, which may be negative.
    ignores: tuple[str, ...] = ()  # Inputs that it only hands on or never reads, so any dtype will do.
    when: Callable[[Node], bool] | None = None  # A condition on attributes and dtypes.
    fits: Callable[[Node], bool] | None = None  # A condition that needs the shapes.
    writes: int = 0  # The first so many inputs are variables, and it returns their new values first.
    draws: bool = False  # It advances a random stream of its own.
    gain: Gain = Gain.WHEN_FUSED
    # Where the data decides some lengths: each output's shape, given a source of new Sizes to `measure`.
    measures: Callable[[Node, Callable[..., Any]], Sequence[shapes.Shape | Static]] | None = None
    takes_empty: bool = (
        False  # It is right if a Size turns out to be zero. Otherwise that is guarded against.
    )
    keeps_halves: bool = False  # Their bits matter, or TensorFlow rounds each step. See `halves`.
    strings: StringUse = StringUse.NONE
    # It makes no elements of the type that it moves, though the op declares no `moves`. See `string_moves`.
    moves: bool = False


RULES: dict[str, Rule] = {}
RULES_FOR_STRINGS: dict[str, Rule] = {}  # of the ops that have another rule for numbers
RULES_ON_POSITIONS: dict[str, Rule] = {}  # what each of RULES becomes if it moves strings


def lowers(*op_names: str, **conditions: Any) -> Callable[[_Lower], _Lower]:
    table = conditions.pop("table", RULES)

    def register(lower: _Lower) -> _Lower:
        table.update(dict.fromkeys(op_names, Rule(lower, **conditions)))
        return lower

    return register


def rule_for(node: Node) -> Rule | None:
    name = node.op_name
    if name in RULES_FOR_STRINGS and _takes_strings(node):
        return RULES_FOR_STRINGS[name]
    if name not in RULES:
        if not node.op.expr:
            return None
        name = "elementwise"
    moves_strings = (RULES[name].moves or node.op.moves) and _takes_strings(node)
    return RULES_ON_POSITIONS.get(name) if moves_strings else RULES[name]


def _takes_strings(node: Node) -> bool:
    return any(x.dtype is dtypes.string for x in node.inputs)


def written_by(node: Node) -> Sequence[Output]:
    """The handles of the variables that the node changes, if it has a native form."""
    handles = [*node.inputs[: rule.writes]] if (rule := RULES.get(node.op_name)) else []
    for function in node.functions:
        changed, arguments = written_in(function), node.inputs[len(node.inputs) - len(function.params) :]
        handles += [x for x, param in zip(arguments, function.params, strict=False) if param in changed]
    return list(dict.fromkeys(handles)) if node.functions else handles


def written_in(function: Function) -> Collection[Output]:
    """The parameters and sources whose variables the function, compiled, may change."""
    if (found := function.derived.get(written_in)) is None:
        found = {first_handle(x) for node in function.nodes for x in written_by(node)}
    return function.derived.setdefault(written_in, found)


def first_handle(x: Output) -> Output:
    """A loop gives back the handles that it was given."""
    while x.dtype is dtypes.resource and x.node.role is OpRole.WHILE:
        x = x.node.inputs[x.slot]
    return x


def draws_in(nodes: Sequence[Node]) -> Iterator[Node]:
    """The stateful random ops among the nodes and in their functions."""
    for node in nodes:
        if (rule := RULES.get(node.op_name)) and rule.draws:
            yield node
        for function in node.functions:
            yield from draws_in(function.nodes)


def stream_owner(node: Node) -> object:
    """The same for all copies of a random op, since they share its stream."""
    return node.shared_attrs["_node"]


def strings_read_by(node: Node) -> list[Output]:
    """Those of its inputs whose bytes native code would need. An assertion's message is not one."""
    if node.functions:
        wanted = {x for f in node.functions for x in strings_read_in(f)}
        pairs = (
            pair for f in node.functions for pair in zip(node.inputs[::-1], f.params[::-1], strict=False)
        )
        return [x for x, param in pairs if param in wanted]
    strings = [x for x in node.inputs if x.dtype is dtypes.string]
    return strings if strings and (rule := rule_for(node)) and rule.strings else []


def strings_read_in(function: Function) -> set[Output]:
    returned = {x for x in function.results if x.dtype is dtypes.string}
    return returned.union(*map(strings_read_by, function.nodes))


def gives_plain_tensors(node: Node) -> bool:
    """Not handles or lists, whose views have other shapes than the tensors."""
    return all(dtype in NATIVE_TYPES for dtype in node.dtypes)


def has_elements(node: Node) -> bool:
    return 0 not in result_shape(node)


def reads_elements(node: Node) -> bool:
    """Whether neither of the first two inputs is empty."""
    return all(0 not in (x.static.shape or ()) for x in node.inputs[:2])


def element_of(node: Node, operands: Sequence[Expr]) -> Expr | None:
    """The op's own expression for one element."""
    declared = node.op.expr
    return declared and call_with_attrs(declared, node.op.group(node.attrs, operands), node.attrs)


def inputs_named(node: Node, names: Sequence[str]) -> list[Output]:
    arguments = node.op.input_arguments(node.attrs, len(node.inputs)) if names else []
    return [x for x, (argument, _) in zip(node.inputs, arguments, strict=False) if argument.name in names]


def _length_names(node: Node) -> tuple[str, ...]:
    names = rule.lengths if (rule := RULES.get(node.op_name)) else ()
    return names(node) if callable(names) else names


def length_inputs(node: Node) -> list[Output]:
    """Those of `constant_inputs` that may be known as Sizes."""
    return inputs_named(node, _length_names(node))


def constant_inputs(node: Node) -> list[Output]:
    """Those whose values must be known when compiling."""
    rule = RULES.get(node.op_name)
    return inputs_named(node, (*rule.constants, *_length_names(node))) if rule else []


def gain_of(node: Node) -> Gain:
    return rule.gain if (rule := rule_for(node)) else Gain.WHEN_FUSED


def obstacle(node: Node) -> str | None:
    """Why the node has no native form, whatever its shapes."""
    rule = rule_for(node)
    if rule is None:
        return "the op has no native form"
    ignored = inputs_named(node, rule.ignores)
    for x in (*node.inputs, *node.outputs):
        holder = x.dtype in (dtypes.resource, dtypes.variant) and rule is not RULES["elementwise"]
        is_text = x.dtype is dtypes.string and rule.strings
        if x.dtype not in NATIVE_TYPES and x not in ignored and not (holder or is_text):
            return f"{x.dtype} has no native form"
    if rule.when and not rule.when(node):
        return "the op has no native form for these attributes and types"
    return None


def shape_obstacle(node: Node) -> str | None:
    """Why a node whose shapes have been inferred has no native form."""
    if reason := obstacle(node):
        return reason
    rule = rule_for(node) or RULES["elementwise"]
    if not all(x.static.is_settled for x in constant_inputs(node)):
        return "its shape depends on the data"
    for x in node.outputs:
        held = x.static.content
        if held and held.dtype not in NATIVE_TYPES:
            return f"{held.dtype} has no native form"
        if not is_settled(x.static):
            return "its shape depends on the data"
        if math.prod(typical(n) or 1 for n in held_shape(x.static) or ()) > _MOST_ELEMENTS:
            return "it is too large"
    for x in () if rule.takes_empty else (*node.inputs, *node.outputs):
        for length in filter(is_symbolic, held_shape(x.static) or ()):
            if measured_in(length):
                assume(length - 1)
            elif length < 1:
                return "a length that varies is zero"
    return None if rule.fits is None or rule.fits(node) else "the op has no native form for these shapes"


def is_settled(static: Static) -> bool:
    """Whether the tensor's size is known, or is not needed yet: a list in which nothing is set."""
    if static.dtype is dtypes.variant and static.blank:
        return static.length is not None
    return held_shape(static) is not None


def held_shape(static: Static) -> tuple[int, ...] | None:
    """The shape in memory. A variable is held as its value, and a list as its elements stacked."""
    shape = static.shape
    if static.dtype in (dtypes.resource, dtypes.variant):
        shape = static.content.shape if static.content else None
        shape = shapes.concatenate((static.length,), shape) if static.dtype is dtypes.variant else shape
    return shape if shapes.is_known(shape) else None


def result_shape(node: Node, slot: int = 0) -> tuple[int, ...]:
    return held_shape(node.statics[slot]) or ()


def new_lengths(node: Node, new: Callable[[], Any]) -> list[Any]:
    """For `measures`: each length that is not known is measured by itself."""
    return [x.shape and tuple(new() if n is None else n for n in x.shape) for x in node.statics]


def held_type(static: Static) -> dtypes.DType:
    return (static.content or static).dtype


def integers(node: Node, position: int) -> list[int]:
    """The values of an input that the rule declared constant."""
    return list(node.inputs[position].static.entries() or ())  # type: ignore[arg-type]


def pairs(node: Node, position: int) -> list[tuple[int, int]]:
    """The rows of such an input that holds paddings."""
    values = integers(node, position)
    return list(zip(values[::2], values[1::2], strict=True))


def _with_shape(view: View, inferred: tuple[int, ...] | None) -> View:
    """A rule may fix a length that varies, as a resize does. Later rules still know it as a Size."""
    if inferred is None or view.shape == inferred:
        return view
    if [*map(sample, view.shape)] != [*map(sample, inferred)] and not measured_in(*view.shape, *inferred):
        raise InternalError(f"a rule gave the shape {shapes.show(view.shape)} for {shapes.show(inferred)}")
    for own, length in zip(view.shape, inferred, strict=True):
        assume_equal(own, length)
    if isinstance(view, StringView):
        return replace(view, shape=inferred, buffer=None)
    return View(view.dtype, inferred, view.at, None, view.layers)


def lower_function(
    b: Builder, function: Function, arguments: Sequence[View], handles: Sequence[int] = ()
) -> list[View]:
    """Its results, and then the last values of the variables at these positions among its parameters.

    Halves come back as float32: see `halves`.
    """
    with b.guarded(function.derived.get(OWN_GUARDS, ())):
        views = _lower_nodes(b, function, arguments)
    return [views[x] for x in (*function.results, *(function.params[k] for k in handles))]


def _lower_nodes(b: Builder, function: Function, arguments: Sequence[View]) -> dict[Output, View]:
    views = dict(zip(function.params, map(halves.widened_view, arguments), strict=True))
    for param, view in views.items():
        halves.note_carried(view, held_type(param.static))
    outer_label = b.label
    for node in function.nodes:
        b.label = f"{node.op_name} {node.name}"
        rule = rule_for(node) or RULES["elementwise"]
        if rule.keeps_halves:
            inputs = (halves.narrowed_view(views[x], held_type(x.static)) for x in node.inputs)
            lowered = rule.lower(b, node, *inputs)
        else:
            lowered = rule.lower(b, halves.widened(node), *(views[x] for x in node.inputs))
        defined = [*written_by(node), *(x for x in node.outputs if not (rule.writes and x.is_reference))]
        for output, view in zip(
            defined, [lowered] if isinstance(lowered, View) else lowered or (), strict=True
        ):
            if output.dtype in NATIVE_TYPES or output.dtype is dtypes.string:
                view = _with_shape(view, held_shape(output.static))
            if node.functions:
                halves.note_carried(view, held_type(output.static))
            view = halves.rounded(b, view, held_type(output.static))
            # Each reader goes through every layer, so a long chain of views is cut short.
            views[output] = b.stored(view) if view.layers > _MOST_LAYERS else view
    b.label = outer_label
    return views
