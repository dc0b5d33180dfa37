"""An op's whole contract: signature, attributes, shape function, kernel and effects.

    @op("features: T -> activations: T", T=FLOATS, alpha=0.2)
    class LeakyRelu:
        @staticmethod
        def shape(features: Static) -> Shape: ...
        @staticmethod
        def kernel(T: DType, alpha: float) -> Kernel: ...
        @staticmethod
        def expr(x: Expr, *, alpha: float) -> Expr: ...

An argument's type is a dtype, a type attribute, `N*T` (a list of N), a list(type) attribute, or
`Ref(T)` (a TF1 reference, which kernels see as a variable's handle).

`kernel` runs when a node is readied, which may happen more than once. It names the attributes that
it wants, and `context` if it needs resources, files or functions. State belongs in the context,
under a key that may include `node`, which identifies the graph node (None for an eager op). A loaded
model's nodes keep its context, and so its sandbox, wherever they are copied to: it is their `_context`.
What it returns runs per call, on NumPy arrays. It never writes to its inputs, and may return them
or views of them; if it keeps one beyond the call, it keeps a copy.

A string tensor is an object array of `bytes`, unless the op sets `takes_packed`. Then each string input is a
`Strings`, and so must each string result be. Ops that only pass strings on or move them need not say so.

An op that has nothing to ready may give `compute` in place of `kernel`: the function that runs per call.

`compute`, `shape` and `expr` take the inputs by position and the attributes that they want by keyword.
In every part a list argument is a list, and several results are a tuple. A shape function gives a
shape, or a Static if it knows more.

Any of these parts may name `attrs` to get all the attributes. One that serves several versions of an
op gives a default to each attribute that some version lacks.

`grad` is written in other ops, on tensors that may be eager or symbolic: see `ops.common.gradients`.

An eager op may be compiled if an input is large. `large_from` replaces the usual number of elements for that.
`is_brief` takes all the attributes and then large inputs, and says that native code gains nothing on them.

Other facts, such as `effect` and `role`, are plain attributes of the class. Passes ask for those, and
keep no lists of ops.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import partial
from itertools import accumulate, pairwise
from operator import itemgetter
from types import FunctionType, MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from tailrace.core import dtypes
from tailrace.core.attrs import REQUIRED, Attr, as_attr
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError, UnimplementedError, listing
from tailrace.core.static import Static
from tailrace.core.strings import Strings, concatenate, unpacked

Attrs: TypeAlias = Mapping[str, Any]
Kernel: TypeAlias = Callable[..., Any]

MAX_LIST_LENGTH = 1 << 20
LABEL = "_kernel"  # The attribute by which a node asks for one of a plugin's labelled kernels.

_ARGUMENT = re.compile(r"(\w+): (Ref\()?(?:(\w+) ?\* ?)?(\w+)(?(2)\))")
_NUMPY_VALUES = (np.ndarray, np.generic)
_FIXED_TYPES = {dtype.name for dtype in dtypes.ALL}


class Effect(IntEnum):
    """What an op does besides computing outputs from inputs. A call has its functions' effects too."""

    NONE = 0
    READS = 1  # It sees state: never folded, and kept in order with writes.
    WRITES = 2  # It changes state or is there to raise: never dropped or reordered.


class OpRole(Enum):
    """The part that an op plays in a graph, where passes must treat it specially. Most ops have none."""

    PLACEHOLDER = auto()  # It stands for a value that a caller feeds.
    IDENTITY = auto()  # Its outputs are its inputs.
    SHAPE = auto()  # It reads only its inputs' shapes.
    VARIABLE = auto()  # It has no inputs, and gives the same variable's handle on every call.
    TABLE = auto()  # It gives a lookup table's handle.
    STEP_RESOURCE = auto()  # It makes a resource that lives for one run of a graph, such as a TensorArray.
    ASSIGNMENT = auto()  # It sets, adds to or subtracts from a whole variable.
    FUSED = auto()  # It stands for several ops, into which preparing a graph turns it.
    CALL = auto()
    IF = auto()
    CASE = auto()
    WHILE = auto()
    V1_CONTROL = auto()  # Switch, Merge and the ops of frames, which deal in dead tensors.
    COLLECTIVE = auto()  # It waits for its peers on other devices.


@dataclass(frozen=True)
class Argument:
    name: str
    type: DType | str  # fixed, or the name of a type or list(type) attribute
    count: str | None  # the attribute that holds a uniform list's length
    is_list: bool
    is_reference: bool

    def dtypes(self, attrs: Attrs) -> tuple[DType, ...]:
        dtype = attrs[self.type] if isinstance(self.type, str) else self.type
        if isinstance(dtype, tuple):
            return dtype
        count = attrs[self.count] if self.count else 1
        if count > MAX_LIST_LENGTH:
            raise InvalidArgumentError(
                f"{self.name!r} has {count} tensors, but the limit is {MAX_LIST_LENGTH}"
            )
        return (dtype,) * count


class OpDef:
    is_plugin = False  # Users' code runs it, so it is never run ahead of its turn.

    def __init__(
        self,
        name: str,
        signature: str,
        attrs: Mapping[str, Any],
        *,
        kernel: Callable[..., Kernel],
        shape: Callable[..., Any] | None = None,
        expr: Callable[..., Any] | None = None,
        grad: Callable[..., Any] | None = None,
        large_from: int | None = None,
        is_brief: Callable[..., bool] | None = None,
        effect: Effect = Effect.NONE,
        is_transient: bool = False,
        role: OpRole | None = None,
        moves: Sequence[str] = (),
        takes_packed: bool = False,
        is_listed: bool = True,
        copies_across_devices: bool = False,
        flags: Mapping[str, Any] = MappingProxyType({}),
    ) -> None:
        self.name = name
        self.attrs: dict[str, Attr] = {key: as_attr(value) for key, value in attrs.items()}
        inputs, arrow, outputs = signature.partition("->")
        if not arrow:
            raise InvalidArgumentError(f"the signature of op {name} lacks '->': {signature!r}")
        self.inputs = self._parse(inputs)
        self.outputs = self._parse(outputs)
        self.kernel, self.shape, self.expr, self.grad = kernel, shape, expr, grad
        self.kernel_wants = kernel.__code__.co_varnames[: kernel.__code__.co_argcount]
        self.large_from, self.is_brief = large_from, is_brief
        self.effect, self.role = effect, role
        self.is_transient = is_transient  # Its effect ends with the run, as a check's does.
        self.is_listed = is_listed  # It is not if only tailrace makes nodes of it, or none can run.
        self.copies_across_devices = copies_across_devices  # Under any device policy.
        self.flags = flags  # Further fields of its OpDef message.
        # Inputs whose elements are only rearranged, so that a partly known shape vector can pass through.
        self.moves = tuple(moves)
        has_references = any(argument.is_reference for argument in self.inputs)
        self.takes_packed = takes_packed or (role in (OpRole.IDENTITY, OpRole.SHAPE) and not has_references)
        self.takes_lists = any(argument.is_list for argument in self.inputs)
        self.gives_lists = any(argument.is_list for argument in self.outputs)
        self.takes_functions = any("func" in attr.kind for attr in self.attrs.values())
        self.has_one_output = len(self.outputs) == 1 and not self.outputs[0].is_list

    def _parse(self, text: str) -> tuple[Argument, ...]:
        arguments = []
        for part in filter(None, map(str.strip, text.split(","))):
            match = _ARGUMENT.fullmatch(part)
            if not match or not (match[4] in self.attrs or match[4] in _FIXED_TYPES):
                raise InvalidArgumentError(f"op {self.name} has a malformed argument: {part!r}")
            name, reference, count, type_name = match.groups()
            attr = self.attrs.get(type_name)
            is_list = bool(count) or (attr is not None and attr.kind == "list(type)")
            dtype = type_name if attr else dtypes.as_dtype(type_name)
            arguments.append(Argument(name, dtype, count, is_list, bool(reference)))
        return tuple(arguments)

    def bind(self, given: Attrs) -> dict[str, Any]:
        """Check a node's attributes and add the defaults. Names that start with _ are only hints."""
        if unknown := [name for name in given if name not in self.attrs and not name.startswith("_")]:
            raise UnimplementedError(
                f"op {self.name} has no attribute {listing(unknown)}",
                fix="it may come from a newer TensorFlow; export the model again without that option",
            )
        bound = {}
        for name, attr in self.attrs.items():
            if name in given:
                bound[name] = attr.check(name, given[name])
            elif attr.default is REQUIRED:
                raise NotFoundError(f"op {self.name} needs the attribute {name!r}")
            else:
                bound[name] = attr.default
        return bound

    def attrs_from_inputs(self, inputs: Sequence[DType | Sequence[DType]]) -> dict[str, Any]:
        """The type and length attributes that these input types imply, one entry per argument."""
        if len(inputs) != len(self.inputs):
            raise InvalidArgumentError(f"op {self.name} takes {len(self.inputs)} inputs, not {len(inputs)}")
        attrs: dict[str, Any] = {}
        for argument, given in zip(self.inputs, inputs, strict=True):
            types = (given,) if isinstance(given, DType) else tuple(given)
            if argument.count:
                attrs.setdefault(argument.count, len(types))
            if isinstance(argument.type, str) and not argument.is_reference:
                if argument.is_list and not argument.count:
                    attrs.setdefault(argument.type, types)
                elif types:
                    attrs.setdefault(argument.type, types[0])
        return attrs

    def input_arguments(self, attrs: Attrs, count: int) -> list[tuple[Argument, DType]]:
        """The argument and dtype of each of a node's inputs, with lists flattened."""
        flat = [(argument, dtype) for argument in self.inputs for dtype in argument.dtypes(attrs)]
        if len(flat) != count:
            raise InvalidArgumentError(f"op {self.name} takes {len(flat)} inputs here, not {count}")
        return flat

    def output_dtypes(self, attrs: Attrs) -> tuple[DType, ...]:
        return tuple(
            dtypes.resource if argument.is_reference else dtype
            for argument in self.outputs
            for dtype in argument.dtypes(attrs)
        )

    def check_inputs(self, attrs: Attrs, given: Sequence[DType]) -> None:
        expected = self.input_arguments(attrs, len(given))
        for (argument, dtype), actual in zip(expected, given, strict=True):
            if actual is not (dtypes.resource if argument.is_reference else dtype):
                wanted = "a variable" if argument.is_reference else dtype
                raise InvalidArgumentError(f"input {argument.name!r} is {actual}, but must be {wanted}")

    def group(self, attrs: Attrs, flat: Sequence[Any]) -> Sequence[Any]:
        """Flat inputs as one entry per argument."""
        return picker(self._parts(attrs))(list(flat)) if self.takes_lists else flat

    def _parts(self, attrs: Attrs) -> list[Any]:
        """The position of each argument among the flat inputs, or the slice for a list."""
        ends = accumulate((len(argument.dtypes(attrs)) for argument in self.inputs), initial=0)
        return [
            slice(*bounds) if a.is_list else bounds[0]
            for a, bounds in zip(self.inputs, pairwise(ends), strict=True)
        ]

    def flatten(self, result: Any) -> list[Any]:
        """What a kernel or shape function returned, as one entry per output."""
        if len(self.outputs) < 2:
            return [result] if self.has_one_output else list(result) if self.outputs else []
        flat: list[Any] = []
        for argument, part in zip(self.outputs, result, strict=True):
            flat += part if argument.is_list else [part]
        return flat

    def instantiate(self, attrs: Attrs, context: Any = None) -> Kernel:
        """A function of flat inputs. It gives the result if `has_one_output`, else a flat sequence."""
        kernel = self._flat_kernel(attrs, context)
        if not (self.takes_packed and self.runs_packed(attrs)):
            return kernel
        kernel = converting(kernel, self._string_inputs(attrs), Strings.of)
        if self.has_one_output:
            return lambda *flat: unpacked(kernel(*flat))
        return lambda *flat: [*map(unpacked, kernel(*flat))]

    def runs_packed(self, attrs: Attrs) -> bool:
        """Whether such a node has strings, and `instantiate_packed` can run it."""
        if self.takes_packed:
            return bool(self._string_inputs(attrs)) or dtypes.string in self.output_dtypes(attrs)
        return bool(self.moves) and attrs.get(self._moved_type) is dtypes.string

    def instantiate_packed(self, attrs: Attrs, context: Any = None) -> Kernel:
        """Like `instantiate`, but every string input and result is a `Strings`."""
        if self.takes_packed:
            return self._flat_kernel(attrs, context)
        on_objects = self._flat_kernel(attrs, context)
        on_positions = self._flat_kernel({**attrs, self._moved_type: dtypes.int64}, context)
        return partial(
            _move_strings, on_objects, on_positions, self._string_inputs(attrs), self.has_one_output
        )

    @property
    def _moved_type(self) -> str:
        """The attribute that is the type of what the op moves, and of all its results."""
        types = {x.type for x in self.inputs if x.name in self.moves} | {x.type for x in self.outputs}
        return str(types.pop()) if len(types) == 1 else ""

    def _string_inputs(self, attrs: Attrs) -> list[int]:
        types = (dtypes.resource if x.is_reference else t for x in self.inputs for t in x.dtypes(attrs))
        return [k for k, dtype in enumerate(types) if dtype is dtypes.string]

    def _flat_kernel(self, attrs: Attrs, context: Any) -> Kernel:
        given = {
            **attrs,
            "attrs": attrs,
            "context": attrs.get("_context", context),
            "node": attrs.get("_node"),
        }
        kernel = self.kernel(**{name: given[name] for name in self.kernel_wants if name in given})
        if self.takes_lists:
            kernel = partial(_call_regrouped, kernel, picker(self._parts(attrs)))
        is_flat = self.has_one_output or (len(self.outputs) > 1 and not self.gives_lists)
        return kernel if is_flat else lambda *flat: self.flatten(kernel(*flat))

    def infer(self, attrs: Attrs, inputs: Sequence[Static]) -> list[Static]:
        """What is known about each output, without running the kernel."""
        types = self.output_dtypes(attrs)
        if self.shape is None:
            return [Static(dtype) for dtype in types]
        results = self.flatten(call_with_attrs(self.shape, self.group(attrs, inputs), attrs))
        return [
            result if isinstance(result, Static) else Static(dtype, result)
            for dtype, result in zip(types, results, strict=True)
        ]

    def check_kernel(self, device_type: str, types: Mapping[str, tuple[DType, ...]]) -> None:
        """Raises NotFoundError unless such a device can run it with these values of type attributes."""
        if device_type != "CPU":
            raise NotFoundError(f"op {self.name} has no kernel for {device_type!r} devices", fix="use 'CPU'")
        for name, given in types.items():
            allowed = self.attrs[name].choices if name in self.attrs else None
            if refused := [str(dtype) for dtype in given if allowed and dtype not in allowed]:
                raise NotFoundError(f"op {self.name} has no kernel for {name} = {listing(refused)}")

    def saved_hints(self, attrs: Attrs) -> Mapping[str, str]:
        """Those of a node's attributes that start with _ and that a file must keep. Raises if it cannot."""
        return {}

    def code_key(self, attrs: Attrs) -> str:
        """What a node's compiled code depends on, besides its attributes and tailrace's own source."""
        return ""

    def __repr__(self) -> str:
        return f"<op {self.name}>"


def picker(places: Sequence[Any]) -> Callable[[list[Any]], Sequence[Any]]:
    """The quickest way to take these positions or slices of a list, again and again."""
    if len(places) > 1:
        return itemgetter(*places)
    if places and isinstance(places[0], slice):
        return lambda values: (values[places[0]],)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def reordered(
    call: Callable[[Collection[Any]], Any], positions: Sequence[int], count: int
) -> Callable[[Collection[Any]], Any]:
    """`call`, for a caller that has `count` values, of which it takes those at these positions."""
    if list(positions) == list(range(count)):
        return call
    pick = picker(positions)
    return lambda values: call(pick([*values]))


def converting(kernel: Kernel, positions: Sequence[int], convert: Callable[[Any], Any]) -> Kernel:
    """The kernel, with the inputs at these positions converted first."""

    def run(*flat: Any) -> Any:
        inputs = list(flat)
        for k in positions:
            inputs[k] = convert(inputs[k])
        return kernel(*inputs)

    return run if positions else kernel


def _move_strings(
    on_objects: Kernel, on_positions: Kernel, moved: Sequence[int], has_one_output: bool, *flat: Any
) -> Any:
    """An op that moves elements is run on their positions, and the strings are then taken from those."""
    inputs, sources = list(flat), [flat[k] for k in moved]
    finish: Callable[[Array], Strings]
    if all(x.has_objects for x in sources):
        result, finish = on_objects(*map(unpacked, flat)), Strings.of
    else:
        first = 0
        for k, x in zip(moved, sources, strict=True):
            inputs[k] = x.positions() + first if first else x.positions()
            first += x.size
        result, finish = on_positions(*inputs), concatenate(sources).take
    return finish(as_array(result)) if has_one_output else [finish(as_array(x)) for x in result]


def _call_regrouped(kernel: Kernel, regroup: Callable[[list[Any]], Sequence[Any]], *flat: Any) -> Any:
    return kernel(*regroup(list(flat)))


def _wanted(function: Callable[..., Any], attrs: Attrs) -> dict[str, Any]:
    """Those attributes that the function names as keyword-only."""
    code = function.__code__
    names = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    named = {name: attrs[name] for name in names if name in attrs}
    return named | {"attrs": attrs} if "attrs" in names else named


def call_with_attrs(function: Callable[..., Any], inputs: Sequence[Any], attrs: Attrs) -> Any:
    return function(*inputs, **_wanted(function, attrs))


def kernel_from(compute: Any) -> Callable[..., Kernel]:
    """The `kernel` of an op that declares `compute`."""

    def kernel(attrs: Attrs) -> Kernel:
        # A copy whose defaults are the attributes runs as quickly as a closure, which a partial would not.
        copy = FunctionType(
            compute.__code__, compute.__globals__, None, compute.__defaults__, compute.__closure__
        )
        copy.__kwdefaults__ = (compute.__kwdefaults__ or {}) | _wanted(compute, attrs)
        return copy

    takes_attrs = isinstance(compute, FunctionType) and compute.__code__.co_kwonlyargcount
    return kernel if takes_attrs else lambda: compute


def as_array(result: Any) -> Array:
    """A kernel's result as an array: NumPy gives a bare element where a rank-0 array is meant."""
    if type(result) is np.ndarray:
        return result
    if isinstance(result, _NUMPY_VALUES):
        return np.asarray(result)
    box = np.empty((), object)
    box[()] = result
    return box


def as_value(result: Any) -> Array | Strings:
    """`as_array`, for a kernel that may give packed strings."""
    return result if type(result) is Strings else as_array(result)
