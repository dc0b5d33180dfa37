"""Private parts of TensorFlow that libraries rely on. The stand-in offers them under TensorFlow's paths."""

from collections.abc import Callable
from typing import Any

from tailrace.api.control.device_scopes import executing_eagerly
from tailrace.api.control.flow import cond
from tailrace.api.values.inspection import get_static_value, is_tensor
from tailrace.core import shapes
from tailrace.core.build_info import BUILD_INFO
from tailrace.core.device_spec import DeviceSpec
from tailrace.core.dispatch import raw
from tailrace.core.process import determinism
from tailrace.core.scope import wait_for_queue
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import DEFAULT_DEVICE, Tensor
from tailrace.graph.build.symbolic import SymbolicTensor

build_info = dict(BUILD_INFO)


class _EagerTensorClass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and not isinstance(instance, SymbolicTensor)


class EagerTensor(metaclass=_EagerTensorClass):
    """For `isinstance`: any tensor that has a value."""


class ListWrapper(list[Any]):
    """TensorFlow turns a tracked object's lists into these, so Keras registers it. Ours stay plain lists."""


class DictWrapper(dict[Any, Any]):
    """As `ListWrapper`, for dicts."""


class EagerContext:
    executing_eagerly = staticmethod(executing_eagerly)
    device_spec = DeviceSpec.from_string(DEFAULT_DEVICE)

    def clear_kernel_cache(self) -> None:
        """Code and resources are freed with the objects that own them, so there is nothing to clear."""


def async_wait() -> None:
    wait_for_queue()


def is_op_determinism_enabled() -> bool:
    return determinism.is_enabled


def disable_op_determinism() -> None:
    determinism.is_enabled = False


def as_shape(shape: Any) -> TensorShape:
    return shape if isinstance(shape, TensorShape) else TensorShape(shape)


def unknown_shape(rank: int | None = None) -> TensorShape:
    return TensorShape(shapes.unknown(rank))


def smart_cond(
    pred: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    name: str | None = None,
) -> Any:
    """As `cond`, but if the condition is known while tracing, only that branch is traced."""
    known = get_static_value(pred) if is_tensor(pred) else pred
    return cond(pred, true_fn, false_fn, name) if known is None else (true_fn if known else false_fn)()


def dynamic_update_slice(input: Any, update: Any, indices: Any, name: str | None = None) -> Tensor:
    return raw.XlaDynamicUpdateSlice(input, update, indices, name=name)


def list_local_devices(session_config: Any = None) -> list[Any]:
    """As DeviceAttributes messages."""
    from tailrace.api.v1.session import Session
    from tailrace.core.protos.cluster import DeviceAttributes

    return [
        DeviceAttributes(
            name=x.name[x.name.index("/device:") :],
            device_type=x.device_type,
            memory_limit=x.memory_limit_bytes,
            incarnation=x.incarnation,
        )
        for x in Session(config=session_config).list_devices()
    ]
