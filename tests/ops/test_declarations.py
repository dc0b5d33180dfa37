"""The parts of a declaration, and the facts that passes read from it."""

import numpy as np
import pytest

from tailrace.compiler.lowering.rules import RULES
from tailrace.core import registry
from tests.devices.support import run_python


@pytest.fixture
def declared(monkeypatch):
    """Ops that a test declares are forgotten after it."""
    monkeypatch.setattr(registry, "_declared", dict(registry._declared))
    monkeypatch.setattr(registry, "_declarers", dict(registry._declarers))

    def kernel(name, **attrs):
        definition = registry.lookup(name)
        return definition.instantiate(definition.bind(attrs))

    return kernel


def test_each_node_computes_with_its_own_attributes(declared):
    @registry.op("x: int32 -> y: int32", factor=2)
    class Scale:
        @staticmethod
        def compute(x, *, factor, offset=1, attrs):
            return x * factor + offset + 100 * attrs["factor"]

    double, triple = declared("Scale"), declared("Scale", factor=3)
    assert (double(np.int32(5)), triple(np.int32(5))) == (211, 316)


def test_a_variant_replaces_either_form_of_kernel(declared):
    @registry.op("x: int32 -> y: int32")
    class First:
        compute = np.negative

    @registry.op("x: int32 -> y: int32")
    class Second(First):
        @staticmethod
        def kernel(offset=7):
            return lambda x: x + offset

    @registry.op("x: int32 -> y: int32")
    class Third(Second):
        compute = np.square

    assert [declared(name)(np.int32(3)) for name in ("First", "Second", "Third")] == [-3, 10, 9]


def test_the_catalog_gives_the_declared_roles():
    for name, definition in registry.all_ops().items():
        assert registry.role_of(name) is definition.role, name


def test_asking_for_a_role_imports_no_ops():
    code = """
        import sys
        import tailrace.ops
        from tailrace.core import registry
        before = set(sys.modules)
        print(registry.role_of("HashTableV2").name, registry.role_of("SaveV2"), set(sys.modules) - before)
    """
    assert run_python(code).stdout == "TABLE None set()\n"


@pytest.mark.parametrize("name", sorted(set(RULES) - {"elementwise"}))
def test_a_rule_names_inputs_that_its_op_has(name):
    rule = RULES[name]
    named = {*rule.constants, *rule.ignores, *(() if callable(rule.lengths) else rule.lengths)}
    assert named <= {argument.name for argument in registry.lookup(name).inputs}
