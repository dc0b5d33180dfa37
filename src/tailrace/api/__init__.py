"""TensorFlow's Python names."""

import tailrace.ops  # noqa: F401  (Names the op families, and gives tensors their operators.)
from tailrace.core import eager_execution as _eager


def _runtime() -> _eager.Backend:
    from tailrace.runtime.jit import eager

    return eager


_eager.load_backend = _runtime
