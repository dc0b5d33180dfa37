import pytest

import tailrace as tr
from tailrace.core import dispatch, entry_points, registry


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    """What a test registers is gone after it, and no installed plugin is loaded."""
    gradients = {op: op.grad for op in registry.all_ops().values()}
    monkeypatch.setattr(registry, "optimizers", [])
    monkeypatch.setattr(registry, "_early_gradients", {})
    monkeypatch.setattr(entry_points, "_is_loaded", True)
    monkeypatch.setattr(entry_points, "failures", [])
    yield
    for name, op in registry.all_ops().items():
        op.grad = gradients.get(op)
        if op not in gradients:
            del registry._declared[name]
            vars(tr.raw_ops).pop(name, None)
            vars(dispatch.raw).pop(name, None)
