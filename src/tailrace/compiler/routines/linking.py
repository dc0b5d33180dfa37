"""A routine as an object file of its own, which every program that calls it is loaded with."""

from functools import cache
from typing import Any, NamedTuple

from tailrace.compiler.llvm import jit
from tailrace.compiler.routines.translation import Translator
from tailrace.core.routines import Routine


class LinkedRoutine(NamedTuple):
    symbol: str
    code: bytes


@cache
def linked(routine: Routine[..., Any], target: jit.Processor) -> LinkedRoutine:
    """Routines take most of the time of compiling a model with strings, so each is compiled once."""
    # If it fails, the interpreter finds out why.
    function, translator = routine.function, Translator(records_failures=False)
    module, symbol = translator.module, f"{function.__module__}.{function.__name__}.{routine.number}"
    module.export(translator.translate(function, routine.number).symbol, symbol)
    return LinkedRoutine(symbol, jit.compile_routines(module.text(), target))
