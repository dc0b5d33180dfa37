"""What a failed request means, and whether to try it again.

No text from a client or a server is passed on, since it can hold a signed URL, a key or a token.
"""

import random
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from tailrace.core import errors
from tailrace.core.errors import OpError

FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 10.0
_LONGEST_ASKED_PAUSE = 60.0
_MOST_STALLS = 2


class Failure(NamedTuple):
    kind: type[OpError]
    reason: str
    is_transient: bool = False
    retry_after: float = 0  # The seconds for which the server asks to be left alone.


STALLED = Failure(errors.DeadlineExceededError, "the server stopped answering", True)
BROKEN = Failure(errors.UnavailableError, "the connection failed, or broke off", True)
UNTRUSTED = Failure(errors.FailedPreconditionError, "the server's TLS certificate or handshake is not valid")
NO_CREDENTIALS = Failure(errors.UnauthenticatedError, "no usable credentials were found")

_BY_STATUS: dict[int, type[OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    407: errors.UnauthenticatedError,
    410: errors.NotFoundError,
    412: errors.AbortedError,
    413: errors.ResourceExhaustedError,
    416: errors.OutOfRangeError,
    501: errors.UnimplementedError,
    507: errors.ResourceExhaustedError,
}


def of_status(status: int, code: str = "") -> Failure:
    """`code` is the service's own name for the error."""
    reason = f"the server answered {status}" + (f" {code}" if re.fullmatch("[A-Za-z]{1,40}", code) else "")
    if status not in _BY_STATUS and (status >= 500 or status in (408, 429)):
        return Failure(errors.UnavailableError, reason, True)
    return Failure(_BY_STATUS.get(status, errors.FailedPreconditionError), reason)


def with_retry_after(failure: Failure, header: str | None) -> Failure:
    """A Retry-After header gives seconds or a date."""
    if not (header and failure.is_transient):
        return failure
    with suppress(ValueError, OverflowError):
        seconds = (
            float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        )
        if seconds > _LONGEST_ASKED_PAUSE:
            return Failure(failure.kind, f"{failure.reason}, and asks for a pause of {seconds:.0f} s")
        return failure._replace(retry_after=seconds)
    return failure


def of_exception(error: BaseException) -> Failure:
    """For what every client may raise. Classes go by name, so that none need be imported."""
    names = {cls.__name__ for cls in type(error).__mro__}
    if any(name.endswith("TimeoutError") for name in names):
        return STALLED
    if names & {"SSLError", "ClientSSLError"}:
        return UNTRUSTED
    if names & {"InvalidURL", "TooManyRedirects", "NonHttpUrlClientError", "UnicodeError"}:
        return Failure(errors.InvalidArgumentError, "it is malformed, or redirects to what cannot be read")
    if names & {"ConnectionError", "ClientConnectionError", "ClientPayloadError", "ClientResponseError"}:
        return BROKEN
    if isinstance(error, FileNotFoundError):
        return Failure(errors.NotFoundError, "it does not exist")
    if isinstance(error, PermissionError):
        return Failure(errors.PermissionDeniedError, "permission was denied")
    if isinstance(error, NotImplementedError):
        return Failure(errors.UnimplementedError, "its filesystem cannot do that")
    if isinstance(error, MemoryError):
        return Failure(errors.ResourceExhaustedError, "there is not enough memory")
    return Failure(errors.UnknownError, f"its client raised {type(error).__name__}")


class Attempts:
    """The tries at one request."""

    def __init__(self, what: str, retries: int, credentials_fix: str) -> None:
        self._what, self._retries, self._credentials_fix = what, retries, credentials_fix
        self._count = self._stalls = 0

    def pause_after(self, failure: Failure) -> float:
        """The seconds to wait before the next, or else the error. Call it outside `except`, to chain none."""
        self._count += 1
        self._stalls += failure is STALLED
        if failure.is_transient and self._count <= self._retries and self._stalls < _MOST_STALLS:
            backoff = min(FIRST_PAUSE * 2 ** min(self._count - 1, 16), _LONGEST_PAUSE)
            return max(failure.retry_after, 0) + backoff * random.uniform(0.5, 1)
        fixes: dict[type[OpError], str] = {
            errors.UnauthenticatedError: self._credentials_fix,
            errors.PermissionDeniedError: "check that the credentials in use have this right",
            errors.DeadlineExceededError: "try again, or raise TAILRACE_STORAGE_TIMEOUT, in seconds",
            errors.UnavailableError: "check the address and the network, and try again",
        }
        tries = f", in {self._count} tries" if self._count > 1 else ""
        raise failure.kind(f"cannot {self._what}: {failure.reason}{tries}", fix=fixes.get(failure.kind))
