"""A routine as an object file of its own, which every program that calls it is loaded with."""

from functools import cache
from typing import Any, NamedTuple

from tailrace.compiler.llvm import jit
from tailrace.compiler.routines.translation import Translator
from tailrace.core.routines import Routine


class LinkedRoutine(NamedTuple):
    symbol: str
    record_words: int  # that its caller must supply, for it to describe a failure in
    code: bytes


@cache
def linked(routine: Routine[..., Any], target: jit.Processor) -> LinkedRoutine:
    """Routines take most of the time of compiling a model with strings, so each is compiled once."""
    function, translator = routine.function, Translator()
    module, symbol = translator.module, f"{function.__module__}.{function.__name__}.{routine.number}"
    module.export(translator.translate(function, routine.number).symbol, symbol)
    return LinkedRoutine(symbol, module.record_words, jit.compile_routines(module.text(), target))
