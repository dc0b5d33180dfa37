"""Devices that users write in Python.

    class Counting(CustomDevice):
        def copy_in(self, tensor): return self.wrap(tensor, tensor.dtype, tensor.dims)
        def copy_out(self, tensor): return self.unwrap(tensor)
        def execute(self, op):
            inputs = [self.unwrap(x) if self.holds(x) else x for x in op.inputs]
            return [self.copy_in(y) for y in op.run_on("CPU:0", inputs)]

The methods run outside the caller's `device` blocks, tapes and executor, so they may use any op.
"""

import itertools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from tailrace.core import dtypes, printing
from tailrace.core.bound_op import BoundOp
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.errors import (
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    OpError,
    UnimplementedError,
    listing,
)
from tailrace.core.opdef import Attrs
from tailrace.core.process.locks import new_lock
from tailrace.core.scope import PLAIN, Scope, entered
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.runtime.devices.context import Context, Dispatcher, Executor, active
from tailrace.runtime.devices.device import Device, ForeignDevice, ForeignTensor, Placer, alias_of

_Result = TypeVar("_Result")
_LAZY: Any = object()
_naming = new_lock()


@dataclass(frozen=True, slots=True)
class DeviceOp:
    """An op, or a call of a function, as a custom device is given it."""

    bound: BoundOp
    inputs: Sequence[Tensor]  # flat, and each still on its own device
    device: str  # as requested, so empty if the op came for an input's sake
    context: Context

    @property
    def name(self) -> str:
        return self.bound.op.name

    @property
    def attrs(self) -> Attrs:
        return self.bound.attrs

    def run_on(self, device: str, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """The same op with other inputs, at once. The device must exist, even with soft placement."""
        context, ready = self.context, [x.settled() for x in inputs]
        self.bound.op.check_inputs(self.attrs, [x.dtype for x in ready])
        name = context.find(device).name
        return context.place(name, self.bound, ready).run(context, self.bound, ready, None, name)


class CustomDevice(ABC):
    """Write `copy_in`, `copy_out` and `execute`, and then `register` it."""

    _port: "_Port | None" = None

    @abstractmethod
    def copy_in(self, tensor: Tensor) -> Tensor:
        """A plain tensor's value, as one that `wrap` has made."""

    @abstractmethod
    def copy_out(self, tensor: Tensor) -> Tensor:
        """The value of one of its tensors, on any other device."""

    @abstractmethod
    def execute(self, op: DeviceOp) -> Sequence[Tensor]:
        """The op's flat outputs, which may be on any device."""

    def delete(self) -> None:  # noqa: B027
        """Called once: when it is unregistered, its context closes, or its registration fails."""

    def constant(self, tensor: Tensor) -> Tensor:
        """What a constant becomes that is made inside its `device` block."""
        return self.copy_in(tensor)

    def shall_pin(self, op: DeviceOp) -> bool:
        """Whether it takes an op that is not placed, but has an input here. If not, that is copied out."""
        return True

    def pack_handles(self, tensors: Sequence[Tensor]) -> Tensor:
        """What `pack_tensors` gives if one of them is here."""
        raise UnimplementedError(f"{self.name} cannot pack tensors", fix="give it the method pack_handles")

    def shape_of(self, payload: Any) -> Any:
        """That of a tensor which was wrapped without one. It is asked when first needed."""
        raise UnimplementedError("the shape is not known", fix="pass it to wrap, or write shape_of")

    def summarize(self, payload: Any) -> str:
        """The value, as printing shows it."""
        return f"<{type(payload).__name__}>"

    def register(self, name: str | None = None, context: Context | None = None) -> Self:
        """Under a whole device name, by default the first `.../device:CUSTOM:n` that is free."""
        if self._port:
            raise FailedPreconditionError(f"it has been registered before, as {self.name}")
        context = context or active().context
        with _naming:
            try:
                port = _Port(_free_name(context) if name is None else name, self, context)
            except OpError:
                self.delete()
                raise
            self._port = port
            context.add_device(port)
        return self

    def unregister(self) -> None:
        self.context.remove_device(self._registered())

    def _registered(self) -> "_Port":
        if self._port is None:
            raise FailedPreconditionError("the device is not registered", fix="call its method register")
        return self._port

    @property
    def name(self) -> str:
        return self._registered().name

    @property
    def context(self) -> Context:
        return self._registered().context

    def wrap(
        self, payload: Any, dtype: Any, shape: Any = _LAZY, release: Callable[[Any], object] | None = None
    ) -> Tensor:
        """A tensor on this device. `release` gets the payload once, when the tensor's last user is gone."""
        port, dtype = self._registered(), dtypes.as_dtype(dtype)
        dims = () if shape is _LAZY else (TensorShape(shape).lengths,)
        tensor = CustomTensor(port, payload, dtype, *dims)
        if release:
            weakref.finalize(tensor, release, payload)
        return tensor

    def holds(self, tensor: Tensor) -> bool:
        return isinstance(tensor, Tensor) and tensor.settled().owner is self._registered()

    def unwrap(self, tensor: Tensor) -> Any:
        """The payload."""
        if not self.holds(tensor):
            where = f"on {tensor.device}" if isinstance(tensor, Tensor) else f"a {type(tensor).__name__}"
            raise InvalidArgumentError(f"expected a tensor on {self.name}, but it is {where}")
        return tensor.settled().payload  # type: ignore[attr-defined]


def _free_name(context: Context) -> str:
    host = DeviceSpec.from_string(DEFAULT_DEVICE)
    names = (host.replace(device_type="CUSTOM", device_index=k).to_string() for k in itertools.count())
    return next(name for name in names if not context.has_device(name))


class CustomTensor(ForeignTensor):
    __slots__ = ()
    owner: "_Port"

    def summary(self) -> str:
        return self.owner.call(self.owner.device.summarize, self.payload)

    def _described(self) -> str:
        try:
            shape = str(self.shape)
        except OpError:
            shape = "?"
        return f"{self.summary()}, shape={shape}, dtype={self.dtype}, device={self.device!r}"

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else str(self)

    def __str__(self) -> str:
        return f"{printing.prefix}.Tensor({self._described()})"

    def __repr__(self) -> str:
        return f"<{printing.prefix}.Tensor: {self._described()}>"


class _Port(ForeignDevice):
    """What the context has in a custom device's place. It checks what the user's code gives back."""

    is_custom = True

    def __init__(self, name: str, device: CustomDevice, context: Context) -> None:
        super().__init__(DeviceSpec.from_string(name).to_string())
        self.device, self.context, self._is_closed = device, context, False
        dispatcher = Dispatcher(context, Executor(is_async=False), "silent")
        self._scope = Scope(dispatcher, PLAIN.literal)

    def call(self, method: Callable[..., _Result], *arguments: Any) -> _Result:
        if self._is_closed:
            raise FailedPreconditionError(f"the device {self.name} has been deleted")
        with entered(self._scope):
            return method(*arguments)

    def run(
        self, context: Placer, bound: BoundOp, inputs: Sequence[Tensor], name: str | None, requested: str
    ) -> Sequence[Tensor]:
        try:
            given = self.call(self.device.execute, DeviceOp(bound, inputs, requested, self.context))
            outputs = self._checked("execute", given, bound.dtypes)
        except OpError as error:
            raise error.at(f"device {self.name}" if error.places else f"op {bound.op.name}") from None
        seen = set(map(id, inputs))
        for k, y in enumerate(outputs):
            outputs[k] = alias_of(y) if id(y) in seen else y
            seen.add(id(y))
        return outputs

    def execute(self, bound: BoundOp, inputs: Sequence[Tensor], name: str | None) -> Sequence[Tensor]:
        return self.run(self.context, bound, inputs, name, self.name)

    def _checked(self, method: str, given: Any, wanted: Sequence[dtypes.DType]) -> list[Tensor]:
        is_list = isinstance(given, list | tuple)
        kinds = [x.dtype if isinstance(x, Tensor) else type(x).__name__ for x in (given if is_list else ())]
        if not is_list or list(map(id, kinds)) != list(map(id, wanted)):
            found = f"[{listing(map(str, kinds))}]" if is_list else f"a {type(given).__name__}"
            raise InternalError(
                f"{type(self.device).__name__}.{method} gave {found}, "
                f"but must give tensors of the types [{listing(map(str, wanted))}]"
            )
        return [x.settled() for x in given]

    def _converted(self, method: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
        return self._checked(method.__name__, [self.call(method, tensor)], [tensor.dtype])[0]

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self._converted(self.device.copy_in, tensor)

    def literal(self, tensor: Tensor) -> Tensor:
        return self._converted(self.device.constant, tensor)

    def copy_out(self, tensor: Tensor) -> Tensor:
        value = self._converted(self.device.copy_out, tensor)
        if self.holds(value):
            raise InternalError(f"{type(self.device).__name__}.copy_out gave a tensor on the same device")
        return Tensor(value._array, value.dtype)

    def attracts(self, bound: BoundOp, inputs: Sequence[Tensor]) -> bool:
        return bool(self.call(self.device.shall_pin, DeviceOp(bound, inputs, "", self.context)))

    def dims_of(self, tensor: ForeignTensor) -> Shape:
        return TensorShape(self.call(self.device.shape_of, tensor.payload)).lengths

    def close(self) -> None:
        self._is_closed = True
        with entered(PLAIN):  # Its context may be closed already.
            self.device.delete()


def pack_on(owner: Device, tensors: Sequence[Tensor]) -> Tensor | None:
    """None unless the device is a custom one."""
    return owner.call(owner.device.pack_handles, tensors) if isinstance(owner, _Port) else None


class LoggingDevice(CustomDevice):
    """Runs each op on another device, and notes it in `log` as ("execute", name) or ("copy_in", None)."""

    def __init__(self, underlying: str = "CPU:0", strict: bool = False) -> None:
        """If `strict`, it refuses ops that are not placed."""
        self.underlying, self.strict = underlying, strict
        self.log: list[tuple[str, str | None]] = []

    def copy_in(self, tensor: Tensor) -> Tensor:
        self.log.append(("copy_in", None))
        return self.wrap(self.context.move(tensor, self.context.find(self.underlying)), tensor.dtype)

    def copy_out(self, tensor: Tensor) -> Tensor:
        raise InternalError("a tensor cannot be copied out of a logging device", fix="use its method unwrap")

    def execute(self, op: DeviceOp) -> Sequence[Tensor]:
        if self.strict and not op.device:
            raise InternalError(
                "a strict logging device takes only ops that are placed", fix=f"use device({self.name!r})"
            )
        outputs = op.run_on(self.underlying, [self.unwrap(x) if self.holds(x) else x for x in op.inputs])
        self.log.append(("execute", op.name))
        return [self.wrap(y, y.dtype) for y in outputs]

    def shape_of(self, payload: Tensor) -> Shape:
        return payload.dims

    def summarize(self, payload: Tensor) -> str:
        return summary_of(payload)


def summary_of(tensor: Tensor) -> str:
    return tensor.summary() if isinstance(tensor, CustomTensor) else str(tensor.numpy())
