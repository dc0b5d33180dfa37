"""Whether the user has asked that the same calls give the same bits on every run.

Then which code answers a call depends on the calls so far, and not on the clock or the cache.
"""

from tailrace.core.errors import InvalidArgumentError

is_enabled = False


def refuse_fresh_bits(fix: str = "call tr.random.set_seed(1) first, or give the op a seed") -> None:
    if is_enabled:
        error = InvalidArgumentError("random numbers need a seed once determinism is enabled", fix=fix)
        raise error.also(RuntimeError)
