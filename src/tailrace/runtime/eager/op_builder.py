"""An op that is put together step by step and then executed, as TensorFlow's C API has it."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from tailrace.core import dispatch, dtypes, registry
from tailrace.core.attrs import REQUIRED, Attr
from tailrace.core.bound_op import BoundOp
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, listing
from tailrace.core.opdef import OpDef
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import call_op
from tailrace.graph.nodes import Function
from tailrace.runtime.devices.context import Context, active, dispatching
from tailrace.runtime.eager.op_attrs import AttrKind, FunctionName, OpAttrs, decode_attr
from tailrace.runtime.eager.op_drafts import Draft, attr_step, blanks


class Op:
    """A primitive op, or a function that is registered with the context. Tapes and executors see it."""

    def __init__(self, name: str, context: Context | None = None, device: str = "") -> None:
        self.context = context or active().context
        self.reset(name, device)

    def reset(self, name: str, device: str = "") -> Self:
        """Start again as another op, with no inputs or attributes."""
        op = None
        if name not in self.context.functions and (op := registry.find_or_discover(name)) is None:
            raise NotFoundError(
                f"{name!r} is neither an op nor a registered function{registry.broken_plugins()}"
            )
        self._device = "" if device == "" else _full_name(device)
        self.name, self._op = name, op
        self.draft = blanks.get(op or name) or Draft.blank(op, name)
        self._inputs: list[Tensor] = []
        return self

    def discard_inputs(self) -> None:
        self._inputs = []
        self.draft = self.draft.after.get(None) or self.draft.without_inputs()

    @property
    def device(self) -> str:
        """As requested. Empty means that of the enclosing `device` block, if any."""
        return self._device

    @device.setter
    def device(self, name: str) -> None:
        self._device = "" if name == "" else _full_name(name)

    @property
    def inputs(self) -> list[Tensor]:
        """With lists flattened."""
        return list(self._inputs)

    @property
    def input_dtypes(self) -> list[DType]:
        return [x.dtype for x in self._inputs]

    @property
    def input_count(self) -> int:
        return len(self._inputs)

    @property
    def attrs(self) -> OpAttrs:
        """Those that have been set or inferred, without defaults."""
        return self.draft.attrs.copy()

    def add_input(self, value: Any) -> Self:
        """Adding a list's members one by one ends inference: set the remaining type attributes yourself."""
        tensor, draft = value if type(value) is Tensor else self._converted(value), self.draft
        self.draft = draft.after.get(tensor.dtype) or draft.with_input(tensor.dtype)
        self._inputs.append(tensor)
        return self

    def add_input_list(self, values: Iterable[Any]) -> Self:
        draft = self.draft
        if (argument := draft.upcoming) and not argument.is_list:
            raise InvalidArgumentError(f"input {argument.name!r} of op {self.name} is one tensor, not a list")
        tensors = [x if type(x) is Tensor else self._converted(x) for x in values]
        types = tuple([x.dtype for x in tensors])
        self.draft = draft.after.get(types) or draft.with_input_list(types)
        self._inputs += tensors
        return self

    def _converted(self, value: Any) -> Tensor:
        draft, argument = self.draft, self.draft.upcoming
        wanted = argument and argument.type
        if self._op is None and self.name in self.context.functions:
            params = self._function().params[len(self._inputs) :]
            wanted = params[0].dtype if params else None
        if wanted is dtypes.resource or (argument and argument.is_reference):
            value = getattr(value, "handle", value)
        if isinstance(value, Tensor):
            return value
        if isinstance(wanted, str) and self._op:
            is_current = wanted in [earlier.type for earlier in self._op.inputs[: len(draft.types or ())]]
            wanted = draft.attrs.get(wanted) if is_current or wanted not in draft.inferred else None
        is_untyped = isinstance(wanted, DType) and not hasattr(value, "dtype")
        with self._placed():
            return dispatch.convert_to_tensor(value, dtype_hint=wanted if is_untyped else None)

    def set_attr(self, name: str, value: Any, kind: str | None = None) -> Self:
        """The value is copied, and replaces any earlier one. A function may be given by its name.

        `kind`, such as "shape" or "list(int)", must be the declared one. An attribute that the op does not
        declare is kept but ignored, and its kind follows from the value unless it is given.
        """
        draft, step = self.draft, attr_step(name, value, kind)
        self.draft = (draft.after.get(step) if step else None) or draft.with_attr(name, value, kind)
        return self

    def set_attr_proto(self, name: str, serialized: bytes) -> Self:
        """From the bytes of an AttrValue."""
        value, kind = decode_attr(serialized, name)
        return self.set_attr(name, value, kind)

    def add_attrs(self, attrs: Mapping[str, Any]) -> Self:
        """Add those that it lacks."""
        kinds = attrs.kinds if isinstance(attrs, OpAttrs) else {}
        for name, value in attrs.items():
            if name not in self.draft.attrs:
                self.set_attr(name, value, None if name in self._declared() else kinds.get(name))
        return self

    def _declared(self) -> Mapping[str, Attr]:
        return self._op.attrs if self._op else {}

    def attr_kind(self, name: str) -> AttrKind:
        if name not in self._declared():
            raise InvalidArgumentError(
                f"op {self.name} has no attribute {name!r}", fix=f"it has {listing(self._declared())}"
            )
        kind = self._declared()[name].kind
        return AttrKind(kind[5:-1], True) if kind.startswith("list(") else AttrKind(kind, False)

    def input_length(self, name: str) -> int:
        """How many tensors the named argument stands for."""
        return self._length(name, "input")

    def output_length(self, name: str) -> int:
        return self._length(name, "output")

    def _length(self, name: str, side: str) -> int:
        arguments: Any
        if self._op:
            arguments = getattr(self._op, f"{side}s")
        else:
            arguments = getattr(self.context.functions.definition(self.name).signature, f"{side}_arg")
        argument = next((argument for argument in arguments if argument.name == name), None)
        if argument is None:
            names = listing(argument.name for argument in arguments)
            raise InvalidArgumentError(f"op {self.name} has no {side} {name!r}", fix=f"it has {names}")
        if not (self._op and argument.is_list):
            return 1
        sizing = argument.count or argument.type
        if (value := self.draft.attrs.get(sizing, self._op.attrs[sizing].default)) is REQUIRED:
            raise NotFoundError(f"the length of {side} {name!r} is not known before {sizing!r} is set")
        return value if argument.count else len(value)

    def known_binding(self) -> BoundOp | None:
        """That of an earlier op with the same draft and dtypes."""
        known = self.draft.bound
        # While inference lasts, the draft has seen every input's dtype.
        return known[0] if known and (self.draft.types is not None or known[1] == self.input_dtypes) else None

    def execute(self, max_outputs: int | None = None) -> list[Tensor]:
        """Its flat outputs. The inputs are consumed, even if it fails; the attributes stay."""
        inputs, draft, bound = self._inputs, self.draft, self.known_binding()
        self.discard_inputs()
        try:
            if bound is None:
                bound = self._bind(self._op, draft, inputs) if self._op else self._bind_call(inputs)
            if max_outputs is not None and len(bound.dtypes) > max_outputs:
                raise InvalidArgumentError(f"it has {len(bound.dtypes)} outputs, but room for {max_outputs}")
        except OpError as error:
            raise error if error.places else error.at(f"op {self.name}") from None
        scope = current()
        if self._device in ("", scope.device) and getattr(scope.base, "chosen_context", None) is self.context:
            return list(scope.handler(bound, inputs, None))
        with self._placed():
            return list(dispatch.apply(bound, inputs))

    def _placed(self) -> AbstractContextManager[None]:
        device = self.device or None
        if current().graph or self.context is active().context:
            return dispatching(device) if device else nullcontext()
        return dispatching(device, chosen_context=self.context)

    def _bind(self, op: OpDef, draft: Draft, inputs: list[Tensor]) -> BoundOp:
        singles = sum(not argument.is_list for argument in op.inputs)
        if len(inputs) < singles:
            raise InvalidArgumentError(
                f"it takes the inputs {listing(a.name for a in op.inputs)}, but has {len(inputs)}"
            )
        attrs = op.bind({name: self._resolved(x) for name, x in draft.attrs.items() if name in op.attrs})
        op.check_inputs(attrs, types := [x.dtype for x in inputs])
        bound = dispatch.bind(op, op.group(attrs, inputs), attrs)[0]  # It remembers the kernel.
        if not op.takes_functions:  # A name may come to stand for another function.
            draft.bound = bound, types
        return bound

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, FunctionName):
            return self.context.functions[value.name]
        return tuple(map(self._resolved, value)) if type(value) is tuple else value

    def _function(self) -> Function:
        return self.context.functions[self.name]

    def _bind_call(self, inputs: list[Tensor]) -> BoundOp:
        bound = call_op(function := self._function())
        takes, given = [x.dtype for x in function.params], [x.dtype for x in inputs]
        if takes != given:
            raise InvalidArgumentError(
                f"the function takes {listing(map(str, takes))}, but is given {listing(map(str, given))}",
                fix="a concrete function takes its captured_inputs after its arguments",
            )
        return bound

    def __repr__(self) -> str:
        return f"<Op {self.name} {dict(self.draft.attrs)} with {len(self._inputs)} inputs>"


def _full_name(device: str) -> str:
    return DeviceSpec.from_string(device).to_string()


class AttrBuilder:
    """Asks whether a device has a kernel for an op with certain types, without making the op."""

    def __init__(self, op_name: str) -> None:
        self.op_name = op_name
        self._types: dict[str, tuple[DType, ...]] = {}

    def set_type(self, name: str, dtype: Any) -> Self:
        return self.set_type_list(name, [dtype])

    def set_type_list(self, name: str, types: Iterable[Any]) -> Self:
        self._types[name] = tuple(map(dtypes.as_dtype, types))
        return self

    def check_can_run_on(self, device_type: str) -> None:
        """Raises NotFoundError if there is no such kernel."""
        registry.lookup(self.op_name).check_kernel(device_type, self._types)
