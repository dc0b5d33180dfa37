"""`tr.experimental.dlpack`."""

from typing import Any

from tailrace.core.errors import InvalidArgumentError
from tailrace.core.interop import dlpack
from tailrace.core.tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tf_tensor: Tensor) -> Any:
    """A capsule that shares the tensor's memory, and keeps it until the consumer is done.

    A consumer that writes to it changes the tensor, but never a variable that it was read from.
    """
    if not isinstance(tf_tensor, Tensor):
        raise InvalidArgumentError(
            f"DLPack exports tensors, not a {type(tf_tensor).__name__}", fix="call convert_to_tensor first"
        )
    return dlpack.capsule_of(tf_tensor)


def from_dlpack(dlcapsule: Any) -> Tensor:
    """A tensor on the producer's memory, to which the producer must no longer write.

    The capsule is consumed, unless it is refused.
    """
    return Tensor(*dlpack.consume(dlcapsule))
