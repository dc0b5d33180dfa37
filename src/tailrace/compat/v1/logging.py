"""`tr.compat.v1.logging`: the logger of `tr.get_logger`, which prints unless logging is set up."""

import logging as _logging
import sys
from collections import Counter
from collections.abc import Callable
from logging import DEBUG, ERROR, FATAL, INFO, WARN
from typing import Any

from tailrace.api.values.inspection import get_logger
from tailrace.core.naming import name_functions

_logger = get_logger()
_calls: Counter[tuple[str, int]] = Counter()  # by the caller's file and line

if not _logger.hasHandlers():
    _handler = _logging.StreamHandler()
    _handler.setFormatter(_logging.Formatter(_logging.BASIC_FORMAT))
    _handler.addFilter(lambda _: not _logging.getLogger().handlers)  # Those would print it again.
    _logger.addHandler(_handler)

set_verbosity, get_verbosity = _logger.setLevel, _logger.getEffectiveLevel


def log(level: int, msg: Any, *args: Any, **kwargs: Any) -> None:
    _logger.log(level, msg, *args, stacklevel=2, **kwargs)


def _at_level(level: int) -> Callable[..., None]:
    return lambda msg, *args, **kwargs: _logger.log(level, msg, *args, stacklevel=2, **kwargs)


debug, info, warning, error, fatal = map(_at_level, (DEBUG, INFO, WARN, ERROR, FATAL))
warn, vlog = warning, log


def _earlier_calls() -> int:
    caller = sys._getframe(2)
    _calls[place := (caller.f_code.co_filename, caller.f_lineno)] += 1
    return _calls[place] - 1


def log_if(level: int, msg: Any, condition: Any, *args: Any) -> None:
    if condition:
        log(level, msg, *args)


def log_every_n(level: int, msg: Any, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: Any, n: int, *args: Any) -> None:
    log_if(level, msg, _earlier_calls() < n, *args)


def flush() -> None:
    for handler in _logger.handlers:
        handler.flush()


name_functions(__name__)
