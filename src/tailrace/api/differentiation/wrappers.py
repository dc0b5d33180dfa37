"""`tr.grad_pass_through` and `tr.recompute_grad`: two uses of `custom_gradient`."""

import functools
from collections.abc import Callable
from typing import Any

from tailrace.api.differentiation.gradients import GradientTape, custom_gradient
from tailrace.autodiff.tape import Tape
from tailrace.core import nest
from tailrace.core.dispatch import raw
from tailrace.core.scope import current, entered
from tailrace.core.tensor import Tensor


def grad_pass_through(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f` in the forward pass, and the identity in the backward pass."""

    def gradient(*dys: Any, variables: Any = None) -> Any:
        return dys if variables is None else (dys, [None] * len(variables))

    return functools.wraps(f)(custom_gradient(lambda *args, **kwargs: (f(*args, **kwargs), gradient)))


def recompute_grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """Keep only `f`'s arguments for the backward pass, which runs it again. So it must repeat itself."""

    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        *outer, observer = current().layers  # The last is how `custom_gradient` finds the variables.
        with entered(current().replace(layers=(*(x for x in outer if not isinstance(x, Tape)), observer))):
            result = f(*args, **kwargs)

        def gradient(*dys: Any, variables: Any = None) -> Any:
            leaves, structure = nest.flatten(args)
            # One tensor may be given twice, and each place must have a gradient of its own.
            leaves = [raw.Identity(x) if isinstance(x, Tensor) else x for x in leaves]
            sources = [[x for x in leaves if isinstance(x, Tensor)], variables or []]
            with GradientTape() as tape:
                tape.watch(sources)
                again = f(*structure.fill(leaves), **kwargs)
            found = tape.gradient(again, sources, list(dys), "zero")
            return found if variables else found[0]

        return result, gradient

    return functools.wraps(f)(custom_gradient(with_gradient))
