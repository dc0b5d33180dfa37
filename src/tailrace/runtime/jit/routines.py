"""When a routine moves from Python to native code. A module's routines move together.

Python is about a hundred times slower than optimised code, which takes up to half a second to compile.
Between them lies the draft: unoptimised code, five times quicker to compile and five times slower to run.

- A little work runs as Python, and never loads LLVM.
- A call waits for the next form if that is quicker than doing without.
- A function's first call waits for as many drafts as its later calls need to stay short.
- Otherwise, routines that have used up some time get their next form in the background.
"""

import linecache
import math
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tailrace.core.process.locks import new_lock
from tailrace.core.process.with_blocks import call_with
from tailrace.core.routines import Routine
from tailrace.runtime.jit.tiering import Purpose, TieringPolicy, default_policy, purpose

if TYPE_CHECKING:
    from concurrent.futures import Future

_Result = TypeVar("_Result")


class Form(IntEnum):
    PYTHON = 0
    DRAFT = 1
    OPTIMIZED = 2


# A turn is a unit of `Routine.work`. Each routine's own rate replaces these once it is measured.
_SECONDS_FOR_A_TURN = {Form.PYTHON: 2e-7, Form.DRAFT: 1e-8}
_TURNS_WORTH_MEASURING = 256
_SECONDS_TO_LOAD = 0.03
_SECONDS_TO_COMPILE = {Form.DRAFT: 0.08, Form.OPTIMIZED: 0.4}
_SECONDS_TO_EARN = {Form.DRAFT: 0.005, Form.OPTIMIZED: 0.05}  # in the form before
_PYTHON_SECONDS_IN_A_CALL, _SECONDS_WORTH_A_DRAFT = 0.01, 0.001


class _Group:
    def __init__(self, routines: Sequence[Routine[..., Any]]) -> None:
        self.routines, self.form = routines, Form.PYTHON
        self.seconds = 0.0  # in this form, on calls other than each routine's very first
        self.rates: dict[Routine[..., Any], dict[Form, float]] = {}  # of those that have run
        self.retry_at, self.was_bypassed = 0.0, False
        self._code: dict[Routine[..., Any], Callable[..., Any]] = {}
        self._job: Future[None] | None = None
        self._lock = new_lock()

    def may_advance(self, policy: TieringPolicy) -> bool:
        is_due = policy.is_forced or time.monotonic() >= self.retry_at
        return policy.compiles and is_due and self.form < Form.OPTIMIZED

    def run(self, routine: Routine[..., Any], arguments: Sequence[Any], turns: int) -> Any:
        form, start = self.form, time.thread_time()
        result = routine.run_with(self._code.get(routine), arguments)
        seconds = time.thread_time() - start
        self.seconds += seconds if routine in self.rates else 0.0
        rates = self.rates.setdefault(routine, {})
        if turns >= _TURNS_WORTH_MEASURING:
            rates[form] = seconds / turns
        if form is Form.PYTHON and (call := _first_call.get()):
            call.spent[self] = call.spent.get(self, 0.0) + seconds
        return result

    def advance(self, policy: TieringPolicy, wanted: Form, *, in_helper: bool = False) -> None:
        """To the wanted form, or to a better one if the cache has it."""
        from tailrace.compiler import backend_for, cache
        from tailrace.core.process import background

        backend, first = backend_for(), self.routines[0]
        if not backend.supports_host():
            self.retry_at = math.inf
            return
        try:
            source = linecache.getlines(first.function.__code__.co_filename, first.function.__globals__)
            identity = [x.function.__name__ for x in self.routines], first.number, source
            options, form, compiled = backend.default_options(), Form.PYTHON, None
            for form in (x for x in reversed(Form) if x > self.form and x >= wanted):
                if compiled := cache.read(cache.key_of(*identity, form), options):
                    break
            if compiled is None and not self.form < wanted:
                return
            backend.require_loading()
            target = backend.target(options)
            if compiled is None:
                form, arguments = wanted, (self.routines, target, wanted is Form.DRAFT)
                compile = backend.compile_routines
                compiled = background.call(compile, *arguments) if in_helper else compile(*arguments)
                cache.write(cache.key_of(*identity, form), target, compiled)
            self._install(form, backend.load_routines(compiled, target))
        except Exception as error:
            policy.reason_to_interpret(error)
            self.retry_at = policy.retry_at(error)

    def advance_in_background(self, policy: TieringPolicy, wanted: Form) -> None:
        from tailrace.core.process import background

        if self._job is None or background.has_ended(self._job):
            self._job = background.start(lambda: self.advance(policy, wanted, in_helper=True))

    def _install(self, form: Form, code: Sequence[Callable[..., Any]]) -> None:
        with self._lock:
            if form > self.form:
                self._code = dict(zip(self.routines, code, strict=True))
                if form is Form.OPTIMIZED:  # Calls no longer come here to be timed.
                    for routine, native in self._code.items():
                        routine.native = native
                self.form, self.seconds = form, 0.0


class _FirstCall(NamedTuple):
    allowance: float  # the seconds in Python that a later call like it may take
    spent: dict[_Group, float]


_groups: dict[Routine[..., Any], _Group] = {}
_first_call = ContextVar[_FirstCall | None]("first_call", default=None)


def _group_of(routine: Routine[..., Any]) -> _Group:
    if routine not in _groups:
        group = _Group(routine.group)
        _groups.update(dict.fromkeys(group.routines, group))
    return _groups[routine]


def form_of(routine: Routine[..., Any]) -> Form:
    return _group_of(routine).form


def _form_to_wait_for(group: _Group, routine: Routine[..., Any], turns: int) -> Form | None:
    """Before a call with so much work. Python stands for whatever the cache has."""
    rates = _SECONDS_FOR_A_TURN | group.rates.get(routine, {})
    if turns * rates[Form.DRAFT] > _SECONDS_TO_COMPILE[Form.OPTIMIZED]:
        return Form.OPTIMIZED
    if group.form is not Form.PYTHON:
        return None
    seconds, call = turns * rates[Form.PYTHON], _first_call.get()
    if seconds > _SECONDS_TO_COMPILE[Form.DRAFT] or (call and seconds > call.allowance):
        return Form.DRAFT
    return Form.PYTHON if seconds > _SECONDS_TO_LOAD else None


def should_bypass(routine: Routine[..., Any], has_objects: bool) -> bool:
    """For an op with a way round its routine, which beats Python, and for one call beats compiling too."""
    group, policy = _group_of(routine), default_policy()
    if group.form is not Form.PYTHON or not group.may_advance(policy):
        return group.form is Form.PYTHON
    is_new, group.was_bypassed = not group.was_bypassed, True
    return is_new and has_objects and not policy.waits and _first_call.get() is None


def answer(routine: Routine[..., Any], arguments: Sequence[Any]) -> Any:
    """A call of a routine that has no optimised code."""
    group, policy, turns = _group_of(routine), default_policy(), routine.work(*arguments)
    if group.may_advance(policy):
        is_asked = policy.compiles_ahead or purpose.get() is Purpose.REHEARSAL
        if (wanted := Form.OPTIMIZED if is_asked else _form_to_wait_for(group, routine, turns)) is not None:
            group.advance(policy, Form.OPTIMIZED if wanted is Form.DRAFT and policy.waits else wanted)
    result = group.run(routine, arguments, turns)
    following = Form.DRAFT if group.form is Form.PYTHON else Form.OPTIMIZED
    if group.may_advance(policy) and group.seconds > _SECONDS_TO_EARN[following]:
        if policy.waits:
            group.advance(policy, Form.OPTIMIZED)
        elif _first_call.get() is None:
            group.advance_in_background(policy, following)
    return result


def as_first_call(run: Callable[..., _Result], *arguments: Any) -> _Result:
    """Run a function, and leave so few of its routines in Python that the same call again would be short."""
    # One that takes nothing, such as an init op, seldom runs again.
    allowance, spent = call = _FirstCall(_PYTHON_SECONDS_IN_A_CALL if arguments else math.inf, {})
    result = call_with(_first_call, call, run, *arguments)
    left = sum(seconds for group, seconds in spent.items() if group.form is Form.PYTHON)
    is_heavy = left > allowance
    for group in sorted(spent, key=spent.__getitem__, reverse=True):
        if group.form is Form.PYTHON and group.may_advance(policy := default_policy()):
            if left > allowance:
                group.advance(policy, Form.DRAFT)
            elif is_heavy and spent[group] > _SECONDS_WORTH_A_DRAFT and not policy.waits:
                group.advance_in_background(policy, Form.DRAFT)  # Later, it would wait behind the program.
            left -= spent[group]
    return result
