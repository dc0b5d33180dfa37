"""Run an op with all its routines in one form, whatever form they have reached in this process."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import numpy as np

from tailrace.compiler import backend_for
from tailrace.core.routines import Routine
from tailrace.core.strings import Strings
from tests.support.graphs import fenced_copy


@cache
def _compiled(group, is_draft):
    backend = backend_for()
    target = backend.target(backend.default_options())
    code = backend.load_routines(backend.compile_routines(group, target, is_draft), target)
    return dict(zip(group, code, strict=True))


def _fenced(value, pairs):
    if isinstance(value, tuple | list):
        return (list if type(value) is list else tuple)(_fenced(x, pairs) for x in value)
    if not isinstance(value, np.ndarray):
        return value
    pairs.append((value, copy := fenced_copy(value)))
    copy.flags.writeable = value.flags.writeable
    return copy


def _run_fenced(is_draft, routine, *arguments):
    """Each array ends where memory does. There is no falling back on Python."""
    pairs = []
    given = [_fenced(x, pairs) for x in routine._converted(arguments, True)]
    result = _compiled(tuple(routine.group), is_draft)[routine](*given)
    assert result is not NotImplemented
    for original, copy in pairs:
        if original.flags.writeable:
            original[...] = copy
    return result


@contextmanager
def routines_in(form):
    """The form is "python", "draft", "optimized", or "bypassed" for ops that can do without them."""

    def run(routine, *arguments):
        if form in ("python", "bypassed"):
            return routine.interpret(*arguments)
        return _run_fenced(form == "draft", routine, *arguments)

    with (
        mock.patch.object(Routine, "__call__", run),
        mock.patch.object(Strings, "should_bypass", return_value=form == "bypassed"),
    ):
        yield
