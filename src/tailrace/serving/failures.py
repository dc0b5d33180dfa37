"""What a client is told of a failure. Tracebacks and the server's folders are kept from it."""

import logging
import re
import time
from traceback import walk_tb

from tailrace.core.errors import (
    InternalError,
    OpError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from tailrace.core.kernel_errors import out_of_memory

_SECONDS_BETWEEN_LOGS = 10.0  # A client that has found a bug could otherwise fill the log.
_FOLDER_FLAG = re.compile("--allow-(read|write)")

_log = logging.getLogger("tailrace.serving")
_quiet_until: dict[tuple[object, ...], float] = {}  # by the lines that raised and passed it on


def overloaded(cause: str) -> OpError:
    return ResourceExhaustedError(f"the server is overloaded: {cause}", fix="try again later")


def shutting_down() -> OpError:
    return UnavailableError("the server is shutting down", fix="send the request to another")


def as_op_error(error: BaseException) -> OpError:
    if isinstance(error, PermissionDeniedError) and _FOLDER_FLAG.search(error.fix or ""):
        error.fix = "the operator grants folders with --allow-read and --allow-write"
    if isinstance(error, OpError):
        return error
    if isinstance(error, MemoryError):
        return out_of_memory(error)
    lines = tuple((frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__))
    if (now := time.monotonic()) >= _quiet_until.get(lines, now):
        _quiet_until[lines] = now + _SECONDS_BETWEEN_LOGS
        _log.error("a request failed unexpectedly", exc_info=error)
    return InternalError(f"the request failed with {type(error).__name__}", fix="see the server's log")
