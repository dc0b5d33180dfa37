"""`tr.CriticalSection`."""

import itertools
from collections.abc import Callable
from typing import Any

from tailrace.api.control.graph_scopes import control_dependencies, group, last_operation
from tailrace.api.wrapping import refuse
from tailrace.core import nest
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import call_with, setting
from tailrace.core.scope import current
from tailrace.core.tensor import Operand
from tailrace.graph.build.symbolic import Operation
from tailrace.graph.build.tracing import init_scope

_serials = itertools.count(1)
_entered = setting("critical sections", tuple[str, ...]())


class CriticalSection:
    """Runs one function at a time, whichever threads ask. Those with one `shared_name` are the same."""

    def __init__(
        self,
        name: str | None = None,
        shared_name: str | None = None,
        critical_section_def: None = None,
        import_scope: None = None,
    ) -> None:
        refuse(critical_section_def=critical_section_def, import_scope=import_scope)
        self.name = name or "CriticalSection"
        self._shared_name = shared_name or f"{self.name}_{next(_serials)}"
        with init_scope():
            self._mutex = raw.MutexV2(shared_name=self._shared_name, name=self.name)

    def execute(
        self, fn: Callable[[], Any], exclusive_resource_access: bool = True, name: str | None = None
    ) -> Any:
        """What `fn()` gives. Nothing checks that other sections leave its variables alone."""
        if self._shared_name in _entered.get():
            raise invalid(
                f"the critical section {self.name!r} is entered from inside itself, and would never end"
            )
        inside, lock = (*_entered.get(), self._shared_name), raw.MutexLock(self._mutex, name=name)
        if current().graph is None:
            try:
                return nest.map_leaves(_read, call_with(_entered, inside, fn))
            finally:
                raw.ConsumeMutexLock(lock)
        with control_dependencies([lock]):
            result = nest.map_leaves(_read, call_with(_entered, inside, fn))
        with control_dependencies([x for x in nest.flatten(result)[0] if isinstance(x, Operand | Operation)]):
            raw.ConsumeMutexLock(lock)
        with control_dependencies([last_operation()]):
            return nest.map_leaves(lambda x: group(x) if isinstance(x, Operation) else _read(x), result)


def _read(value: Any) -> Any:
    """A variable is read while the lock is held."""
    return raw.Identity(value) if isinstance(value, Operand) else value
