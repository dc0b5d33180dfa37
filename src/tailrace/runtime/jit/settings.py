"""When to compile."""

import os

from tailrace.compiler import backend_for
from tailrace.core.errors import InvalidArgumentError, UnimplementedError

MODES = ("auto", "always", "never")


def jit_mode() -> str:
    """TAILRACE_JIT: compile when shapes repeat (auto), on the first call (always), or never."""
    mode = os.environ.get("TAILRACE_JIT") or "auto"
    if mode not in MODES:
        raise InvalidArgumentError(f"TAILRACE_JIT is {mode!r}", fix="use auto, always or never")
    is_supported = backend_for().supports_host()
    if not is_supported and mode == "always":
        raise UnimplementedError("the compiler has no back end for this platform", fix="unset TAILRACE_JIT")
    return mode if is_supported else "never"
