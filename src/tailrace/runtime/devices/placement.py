"""A set of devices, and the choice of one of them for an op."""

from collections.abc import Sequence

from tailrace.core import dtypes
from tailrace.core.bound_op import BoundOp
from tailrace.core.caches import BoundedCache
from tailrace.core.cancellation import check_cancelled
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.eager_execution import EagerContext, foreign_router
from tailrace.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    OpError,
    listing,
)
from tailrace.core.process.locks import new_lock
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.runtime.devices.device import CpuDevice, Device, ForeignDevice

_MOST_SELECTIONS_KEPT = 1024


class DeviceSet:
    def __init__(self, soft_placement: bool) -> None:
        self.soft_placement = soft_placement
        self._devices: dict[str, Device] = {}
        self._selected: BoundedCache[tuple[str, bool], Device] = BoundedCache(_MOST_SELECTIONS_KEPT)
        self._foreign: tuple[ForeignDevice, ...] = ()
        self._changing = new_lock()  # Readers need none, since the tables are replaced whole.
        self._is_closed = False
        self.plain_state: EagerContext | None = None  # of the first device, if its tensors are plain ones

    @property
    def devices(self) -> list[Device]:
        """Without the custom ones."""
        return [device for device in self._devices.values() if not device.is_custom]

    def add_device(self, device: Device) -> None:
        """It belongs to the context from now on. If it is refused, it is closed."""
        spec = device.spec
        with self._changing:
            try:
                self._check_open()
                if None in (spec.job, spec.replica, spec.task, spec.device_type, spec.device_index):
                    raise InvalidArgumentError(
                        f"{device.name!r} is only part of a device's name",
                        fix="write it like '/job:localhost/replica:0/task:0/device:CUSTOM:0'",
                    )
                if any(spec == other.spec for other in (*self.devices, *self._foreign)):
                    raise AlreadyExistsError(f"there is a device {device.name!r} already")
            except OpError:
                device.close()
                raise
            self._set_devices([*self._devices.values(), device])

    def remove_device(self, device: Device) -> None:
        """Close it, unless it has been removed before. Its tensors go on referring to it."""
        with self._changing:
            if self._devices.get(device.name) is not device:
                return
            self._set_devices([other for other in self._devices.values() if other is not device])
        device.close()

    def move_to_task(self, job: str, task: int) -> None:
        """Rename its CPUs, as those of a task of a cluster. Their resources stay."""
        with self._changing:
            for device in (devices := list(self._devices.values())):
                if isinstance(device, CpuDevice):
                    device.move_to_task(job, task)
            self._set_devices(devices)

    def _set_devices(self, devices: Sequence[Device]) -> None:
        self._devices = {device.name: device for device in devices}
        self._foreign = tuple(device for device in devices if isinstance(device, ForeignDevice))
        self._selected = BoundedCache(_MOST_SELECTIONS_KEPT)
        first = self._devices.get(DEFAULT_DEVICE)
        self.plain_state = first.state if isinstance(first, CpuDevice) and first is devices[0] else None

    def _check_open(self) -> None:
        if self._is_closed:
            check_cancelled()  # A queued op that had just begun.
            raise FailedPreconditionError("the context is closed")

    def find(self, name: str) -> Device:
        """The first device that a whole or partial name matches."""
        return self._selected.get((name, False)) or self._select(name, False)

    def has_device(self, full_name: str) -> bool:
        return full_name in self._devices

    def select(self, name: str) -> Device:
        """Like `find`, but with soft placement if that is on."""
        return self._selected.get((name, self.soft_placement)) or self._select(name, self.soft_placement)

    def _select(self, name: str, is_soft: bool) -> Device:
        self._check_open()
        wanted, selected = DeviceSpec.from_string(name), self._selected
        devices = [*self.devices, *(device for device in self._foreign if device.is_custom)]
        anywhere = wanted.replace(device_type=None, device_index=None)
        for spec in (wanted, anywhere) if is_soft else (wanted,):
            if device := next((device for device in devices if spec.matches(device.spec)), None):
                return selected.put((name, is_soft), device)
        raise InvalidArgumentError(
            f"there is no device {name!r}", fix=f"use one of {listing(self._devices, most=8)}"
        )

    def place(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> Device:
        """An op that takes a resource runs where that is. Others, and calls, run where they are asked to."""
        if foreign_router.is_provided and (device := self._place_abroad(requested, bound, inputs)):
            return device
        for x in inputs:
            if x.dtype is dtypes.resource and not bound.op.takes_functions and x.device in self._devices:
                return self._devices[x.device]
        return self.select(requested)

    def _place_abroad(self, requested: str, bound: BoundOp, inputs: Sequence[Tensor]) -> Device | None:
        """The foreign device that the op goes to, if there is one."""
        owned = [(x, owner) for x in inputs if (owner := self._owner(x))]
        if first := next((owner for _, owner in owned if owner.comes_first), None):
            return first
        custom = list(dict.fromkeys(owner for _, owner in owned if owner.is_custom))
        if len(custom) > 1:
            raise InvalidArgumentError(
                f"its inputs are on two custom devices, {custom[0].name} and {custom[1].name}",
                fix="copy or unpack those of one first",
            )
        holder = next((owner for x, owner in owned if x.dtype is dtypes.resource), None)
        is_call = bound.op.takes_functions
        if holder and (holder.is_custom or not is_call):
            return holder
        if not is_call and any(x.dtype is dtypes.resource for x in inputs):  # That is on a CPU.
            named = self._devices.get(requested)
            return named if named and named.is_custom else None
        if requested and isinstance(named := self.select(requested), ForeignDevice):
            return named
        attracting = (owner for _, owner in owned if not requested and owner.attracts(bound, inputs))
        return holder or self.claimant(bound) or next(attracting, None)

    def _owner(self, x: Tensor) -> ForeignDevice | None:
        # A pending tensor knows only the name.
        device = x.owner or (None if type(x) is Tensor else self._devices.get(x.device))
        return device if isinstance(device, ForeignDevice) else None

    def claimant(self, bound: BoundOp) -> ForeignDevice | None:
        devices = self._foreign if bound.op.takes_functions else ()
        return next((device for device in devices if device.claims(bound)), None)

    def move(self, tensor: Tensor, destination: Device) -> Tensor:
        """A ready tensor's value on another device."""
        return destination.receive(tensor, tensor.owner or self._devices.get(tensor.backing_device))
