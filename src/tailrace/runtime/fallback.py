"""The compiler is an optimisation: when it fails, for whatever cause, the interpreter answers."""

from tailrace.compiler.cpu.target import requested_target
from tailrace.core.errors import OpError
from tailrace.core.thread_limit import thread_count


def reason_to_interpret(error: Exception, mode: str) -> str:
    """For `tailrace bench` to show. It raises if the user insists on compiling, or has a bad setting."""
    requested_target()
    thread_count()
    if mode == "always":
        raise error
    cause = error.cause if isinstance(error, OpError) else f"{type(error).__name__}: {error}"
    return f"compiling failed: {cause}"
