"""When to compile."""

import os

from tailrace.compiler.cpu.target import host_architecture
from tailrace.core.errors import InvalidArgumentError, UnimplementedError

MODES = ("auto", "always", "never")


def jit_mode() -> str:
    """TAILRACE_JIT: compile when shapes repeat (auto), on the first call (always), or never."""
    mode = os.environ.get("TAILRACE_JIT") or "auto"
    if mode not in MODES:
        raise InvalidArgumentError(f"TAILRACE_JIT is {mode!r}", fix="use auto, always or never")
    if host_architecture() is None and mode == "always":
        raise UnimplementedError("the compiler has no back end for this platform", fix="unset TAILRACE_JIT")
    return mode if host_architecture() else "never"
