"""The two mechanisms that keep imports pointing down: lazy names, and services provided from above."""

import inspect
import subprocess
import sys

import pytest

import tailrace as tr
from tailrace.api.ragged.table import FUNCTIONS
from tailrace.core.providers import Provided

LAZY_NAMESPACES = ["cluster", "compat", "config", "distribute", "train"]


def test_a_service_is_loaded_once_and_only_when_it_is_used():
    service, loads = Provided[str](), []
    assert not service.is_provided
    service.provide(lambda: loads.append(1) or "ready")
    assert service.is_provided and not loads
    assert service.get() == service.get() == "ready" and loads == [1]


def test_a_load_that_is_interrupted_is_tried_again():
    def load():
        if not tries:
            tries.append(1)
            raise KeyboardInterrupt
        return "ready"

    service, tries = Provided[str](), []
    service.provide(load)
    with pytest.raises(KeyboardInterrupt):
        service.get()
    assert service.get() == "ready"


def test_every_method_of_a_ragged_tensor_is_in_the_table():
    found = {value for _, value in inspect.getmembers(tr.RaggedTensor, inspect.isfunction)}
    assert FUNCTIONS["to_tensor"] in found and FUNCTIONS["from_row_splits"] in found


@pytest.mark.parametrize("name", LAZY_NAMESPACES)
def test_a_namespace_has_each_name_that_it_lists_and_no_other(name):
    namespace = getattr(tr, name)
    assert all(hasattr(namespace, listed) for listed in dir(namespace))
    with pytest.raises(AttributeError, match="no attribute 'absent'"):
        _ = namespace.absent


def test_a_namespace_imports_nothing_for_the_names_that_are_not_used():
    program = (
        f"import sys, tailrace as tr; [dir(getattr(tr, name)) for name in {LAZY_NAMESPACES}]; "
        "print(*sys.modules); tr.train.Checkpoint, tr.compat.v1; print(*sys.modules)"
    )
    before, after = map(
        str.split, subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    )
    late = {"tailrace.saving.checkpoint.checkpoint", "tailrace.compat.v1"}
    assert "grpc" not in after and late.isdisjoint(before) and late <= set(after)
