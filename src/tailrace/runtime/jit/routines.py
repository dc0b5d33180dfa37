"""When a routine moves from its Python form to native code. A module's routines move together.

- A little work runs as Python, and never loads LLVM.
- A call that would take longer in Python than loading or compiling does waits for that instead.
- Otherwise, routines that have used up some time are compiled in the background.
"""

import linecache
import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tailrace.core.routines import Routine
from tailrace.runtime.jit.tiering import TieringPolicy, default_policy

if TYPE_CHECKING:
    from concurrent.futures import Future

_SECONDS_FOR_AN_ELEMENT = 2e-7  # in Python, until it is measured
_ELEMENTS_WORTH_MEASURING = 256
_SECONDS_TO_LOAD = 0.03
_SECONDS_TO_COMPILE = 0.15
_SECONDS_TO_WARM_UP = 0.005


class _Group:
    def __init__(self, routines: Sequence[Routine[..., Any]]) -> None:
        self.routines = routines
        self.seconds = 0.0  # in Python, on calls other than each routine's first
        self.rates: dict[Routine[..., Any], float] = {}  # seconds for an element, of those that have run
        self.retry_at = 0.0
        self.job: Future[None] | None = None

    def compile(self, policy: TieringPolicy, *, may_compile: bool = True, is_job: bool = False) -> None:
        from tailrace.compiler import backend_for, cache
        from tailrace.core.process import background

        backend, first = backend_for(), self.routines[0]
        if not backend.supports_host():
            self.retry_at = math.inf
            return
        try:
            source = linecache.getlines(first.function.__code__.co_filename, first.function.__globals__)
            key = cache.key_of([x.function.__name__ for x in self.routines], first.number, source)
            compiled = cache.read(key, options := backend.default_options())
            if compiled is None and not may_compile:
                return
            backend.require_loading()
            target = backend.target(options)
            if compiled is None:
                arguments = backend.compile_routines, self.routines, target
                compiled = background.call(*arguments) if is_job else backend.compile_routines(*arguments[1:])
                cache.write(key, target, compiled)
            for routine, native in zip(self.routines, backend.load_routines(compiled, target), strict=True):
                routine.native = native
        except Exception as error:
            policy.reason_to_interpret(error)
            self.retry_at = policy.retry_at(error)

    def compile_in_background(self, policy: TieringPolicy) -> None:
        from tailrace.core.process import background

        if self.job is None or self.job.done():
            self.job = background.start(lambda: self.compile(policy, is_job=True))


_groups: dict[Routine[..., Any], _Group] = {}


def answer(routine: Routine[..., Any], arguments: Sequence[Any]) -> Any:
    """A call of a routine that is not compiled."""
    if (group := _groups.get(routine)) is None:
        group = _Group(routine.group)
        _groups.update(dict.fromkeys(group.routines, group))
    policy, start = default_policy(), time.monotonic()
    if not policy.compiles or (start < group.retry_at and not policy.is_forced):
        return routine.interpret(*arguments)
    elements, rate = routine.work(*arguments), group.rates.get(routine, _SECONDS_FOR_AN_ELEMENT)
    if policy.is_forced or elements * rate > _SECONDS_TO_LOAD:
        group.compile(policy, may_compile=policy.is_forced or elements * rate > _SECONDS_TO_COMPILE)
        if routine.is_compiled:
            return routine.run_as_it_is(arguments)
    start = time.thread_time()
    result = routine.interpret(*arguments)
    seconds = time.thread_time() - start
    group.seconds += seconds if routine in group.rates else 0.0
    group.rates[routine] = seconds / elements if elements >= _ELEMENTS_WORTH_MEASURING else rate
    if group.seconds > _SECONDS_TO_WARM_UP:
        group.compile_in_background(policy)
    return result
