"""The compiler is an optimisation: when it fails, for whatever cause, the interpreter answers."""

from tailrace.core.errors import BadSetting, OpError, ResourceExhaustedError


def reason_to_interpret(error: Exception, mode: str) -> str:
    """For `tailrace bench` to show. It raises if the user insists on compiling, or has a bad setting."""
    if mode == "always" or isinstance(error, BadSetting):
        raise error
    cause = error.cause if isinstance(error, OpError) else f"{type(error).__name__}: {error}"
    return f"compiling failed: {cause}"


def may_pass(error: Exception) -> bool:
    return isinstance(error, MemoryError | ResourceExhaustedError)
