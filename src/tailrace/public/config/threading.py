"""`tr.config.threading`. A count of 0 leaves the choice to tailrace."""

import operator

from tailrace.core.errors import invalid
from tailrace.core.process import thread_limit

_inter_op_threads = 0


def _checked(num_threads: int) -> int:
    if operator.index(num_threads) < 0:
        raise invalid(f"{num_threads} is not a number of threads")
    return operator.index(num_threads)


def get_intra_op_parallelism_threads() -> int:
    return thread_limit.requested


def set_intra_op_parallelism_threads(num_threads: int) -> None:
    """The most threads that one call uses, the caller's included. Set it before native code has run."""
    thread_limit.request(_checked(num_threads))


def get_inter_op_parallelism_threads() -> int:
    return _inter_op_threads


def set_inter_op_parallelism_threads(num_threads: int) -> None:
    """The most ops of one call that run at once. They run one at a time, which is within any limit."""
    global _inter_op_threads
    _inter_op_threads = _checked(num_threads)
