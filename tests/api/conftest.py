import pytest

from tailrace.core.tensor import Operand, Tensor


@pytest.fixture
def restores_tensor_behavior():
    """Undo `experimental_enable_numpy_behavior`, which users cannot."""
    from tailrace.api.experimental.numpy.promotion import settings

    before = {cls: dict(vars(cls)) for cls in (Operand, Tensor)}
    yield
    vars(settings).update(vars(type(settings)()))
    for cls, members in before.items():
        for name, value in list(vars(cls).items()):
            if name not in members:
                delattr(cls, name)
            elif value is not members[name]:
                setattr(cls, name, members[name])
