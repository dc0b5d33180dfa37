"""Turn whatever a kernel raised into the error that a user should see."""

from collections.abc import Sequence

from tailrace.core import errors
from tailrace.core.dtypes import Array
from tailrace.core.opdef import Attrs, OpDef
from tailrace.core.static import Static


def out_of_memory(error: MemoryError) -> errors.OpError:
    cause = f"out of memory: {error}" if str(error) else "out of memory"
    return errors.ResourceExhaustedError(cause, fix="use a smaller batch")


def explain(error: Exception, op: OpDef, attrs: Attrs, inputs: Sequence[Array]) -> errors.OpError:
    """Kernels leave to NumPy the checks that it makes anyway; the shape function words them better."""
    if isinstance(error, errors.OpError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory(error)
    if isinstance(error, RecursionError):
        return errors.ResourceExhaustedError("functions call each other too deeply")
    arguments = op.input_arguments(attrs, len(inputs))
    statics = [Static.of(array, dtype) for array, (_, dtype) in zip(inputs, arguments, strict=False)]
    try:
        op.infer(attrs, statics)
    except errors.OpError as reason:
        return reason
    except Exception:
        pass  # The kernel's own complaint stands.
    described = ", ".join(map(str, statics))
    if isinstance(error, ValueError | IndexError | TypeError | ArithmeticError):
        return errors.InvalidArgumentError(f"cannot take inputs {described}: {error}")
    internal = errors.InternalError(f"the kernel failed on inputs {described}: {error!r}")
    internal.__cause__ = error
    return internal
