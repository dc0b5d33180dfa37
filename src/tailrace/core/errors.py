"""One exception class for each of TensorFlow's status codes.

Whoever detects a problem knows its cause and perhaps the fix. The callers above add the place,
and only on failure:

    InvalidArgumentError: node 'embed/lookup' (op ResourceGather) in signature 'serving_default'
      cause: indices[0, 2] is 5000, but the table has 5000 rows
      fix:   keep ids in 0..4999
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Self

OK = 0
CANCELLED = 1
UNKNOWN = 2
INVALID_ARGUMENT = 3
DEADLINE_EXCEEDED = 4
NOT_FOUND = 5
ALREADY_EXISTS = 6
PERMISSION_DENIED = 7
RESOURCE_EXHAUSTED = 8
FAILED_PRECONDITION = 9
ABORTED = 10
OUT_OF_RANGE = 11
UNIMPLEMENTED = 12
INTERNAL = 13
UNAVAILABLE = 14
DATA_LOSS = 15
UNAUTHENTICATED = 16

_MOST_PLACES_SHOWN = 6

# A key pasted into a URL may hold slashes, which a port cannot.
_USERINFO = r"://(?:[^/\n]*@|[^/\s:\[]*:(?!\d*/)[^\s@:]*@)"
_QUERY = r"""(?i)(https?://[^\s?]{0,2048}|://[^\n?]{0,2048}(?=\?[\w%.-]+=))\?[^\s]*[^\s'",:;)\]]"""


def redact(text: str) -> str:
    """Without the user names, passwords and query strings of its URLs, any of which may be a secret."""
    return re.sub(_QUERY, r"\1", re.sub(_USERINFO, "://", text)) if "://" in text else text


class OpError(Exception):
    """The base of every error that tailrace raises for a model, a file or an input."""

    error_code: ClassVar[int] = UNKNOWN
    node_def = op = None  # The message names the node.

    def __init__(self, cause: Any, *more: Any, fix: str | None = None) -> None:
        """It also takes TensorFlow's arguments, `(node_def, op, message)`, with which libraries raise it."""
        if more:
            self.node_def, self.op, cause = cause, *more[:2]
        self.cause: str = redact(cause)
        super().__init__(self.cause)
        self.fix = fix and redact(fix)
        self.places: list[str] = []

    def at(self, place: str) -> Self:
        """Add the next enclosing place, for `raise error.at(...)`."""
        self.places.append(redact(place))
        return self

    def also(self, *builtins: type[Exception]) -> Self:
        """Make it one of Python's own errors too, where TensorFlow's Python API raises that."""
        if missing := tuple(cls for cls in builtins if not isinstance(self, cls)):
            blend: Any = _blend(type(self), missing)  # type: ignore[arg-type]
            if blend.__basicsize__ != type(self).__basicsize__:  # As AttributeError, it needs a new object.
                return _copy_as(blend, self)  # type: ignore[return-value]
            self.__class__ = blend
        return self

    @property
    def message(self) -> str:
        places = self.places
        if len(places) > _MOST_PLACES_SHOWN:
            places = [*places[: _MOST_PLACES_SHOWN - 2], "...", places[-1]]
        lines = [" in ".join(places), f"  cause: {self.cause}"] if places else [self.cause]
        if self.fix:
            lines.append(f"  fix:   {self.fix}")
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.message


def fresh(error: OpError) -> OpError:
    """A copy to raise, since each caller adds its own places and traceback."""
    return _copy_as(type(error), error)


def _copy_as(cls: type[OpError], error: OpError) -> OpError:
    # Only the builtin that gives a blend its layout can allocate it, and that need not be its first.
    layout: Any = cls
    while layout.__module__ != "builtins":
        layout = layout.__base__
    copy: OpError = layout.__new__(cls)
    copy.args = error.args
    vars(copy).update(vars(error), places=list(error.places))
    copy.__cause__ = error.__cause__
    return copy


@cache
def _blend(ours: type[OpError], builtins: tuple[type[Exception], ...]) -> type[OpError]:
    def reduce(error: OpError) -> tuple[Any, ...]:
        return _unpickle_blend, (ours(error.cause), builtins), vars(error)

    return type(ours.__name__, (ours, *builtins), {"__module__": ours.__module__, "__reduce__": reduce})


def _unpickle_blend(error: OpError, builtins: tuple[type[Exception], ...]) -> OpError:
    return error.also(*builtins)


class CancelledError(OpError):
    """The operation was cancelled, or its session was closed."""

    error_code = CANCELLED


class UnknownError(OpError):
    """A failure that fits no other class."""

    error_code = UNKNOWN


class InvalidArgumentError(OpError):
    """An input, attribute or graph is malformed."""

    error_code = INVALID_ARGUMENT


class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a tensor while its graph was being built."""


class BadSetting(ValueError):
    """Marks an error in the user's settings, which no fallback may hide."""


class DeadlineExceededError(OpError):
    """The time allowed ran out."""

    error_code = DEADLINE_EXCEEDED


class NotFoundError(OpError):
    """A file, name or op does not exist."""

    error_code = NOT_FOUND


class AlreadyExistsError(OpError):
    """The name or file is taken."""

    error_code = ALREADY_EXISTS


class PermissionDeniedError(OpError):
    """The caller may not do this."""

    error_code = PERMISSION_DENIED


class ResourceExhaustedError(OpError):
    """Memory or a stated limit ran out."""

    error_code = RESOURCE_EXHAUSTED


class FailedPreconditionError(OpError):
    """The state is wrong for this call, as with a variable that has no value."""

    error_code = FAILED_PRECONDITION


class AbortedError(OpError):
    """A concurrent action ended the operation."""

    error_code = ABORTED


class OutOfRangeError(OpError):
    """An index or position lies past the end."""

    error_code = OUT_OF_RANGE


class UnimplementedError(OpError):
    """The request is valid, but tailrace does not implement it."""

    error_code = UNIMPLEMENTED


class InternalError(OpError):
    """An invariant of tailrace itself is broken."""

    error_code = INTERNAL


class UnavailableError(OpError):
    """A service cannot be reached at present."""

    error_code = UNAVAILABLE


class DataLossError(OpError):
    """A file is truncated or corrupt."""

    error_code = DATA_LOSS


class UnauthenticatedError(OpError):
    """Credentials are missing or invalid."""

    error_code = UNAUTHENTICATED


_CLASSES = {cls.error_code: cls for cls in OpError.__subclasses__()}


def exception_type_from_error_code(error_code: int) -> type[OpError]:
    if error_code not in _CLASSES:
        raise InvalidArgumentError(f"{error_code} is not an error code; they run from 1 to 16")
    return _CLASSES[error_code]


def listing(names: Iterable[object], most: int = 20) -> str:
    """Quote names for a message, and count those that would make it too long."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest if quoted else "none"


def invalid(cause: str, fix: str | None = None, also: type[Exception] = ValueError) -> InvalidArgumentError:
    """A bad argument, for which TensorFlow raises one of Python's errors."""
    return InvalidArgumentError(cause, fix=fix).also(also)
