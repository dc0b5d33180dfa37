"""From a function with known shapes to a native program. `pipeline` lists the stages.

This is the only module outside a back end that names one.
"""

from tailrace.compiler.backend import Backend
from tailrace.compiler.cpu import CpuBackend
from tailrace.core.errors import InvalidArgumentError, listing

_CPU = CpuBackend()


def backend_for(target: str | None = None) -> Backend:
    """The back end that has this target. None stands for the host's processor."""
    if target is not None and target not in _CPU.targets:
        raise InvalidArgumentError(
            f"there is no target {target!r}", fix=f"use one of {listing(_CPU.targets)}"
        )
    return _CPU
