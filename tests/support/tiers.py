"""See which tier answered, since the interpreter quietly stands in for native code that refuses."""

from contextlib import contextmanager
from fnmatch import fnmatchcase
from unittest import mock

from tailrace.compiler.lowering.rules import RULES, rule_for
from tailrace.core import dtypes
from tailrace.core.expr import NATIVE_TYPES
from tailrace.runtime.interpreter import Interpreter
from tailrace.runtime.jit.compiled_region import CompiledRegion
from tailrace.runtime.jit.tier_assignment import is_source

_HELD_NATIVELY = NATIVE_TYPES | {dtypes.resource, dtypes.variant}


@contextmanager
def native_answers():
    """For each call that native code answers, whether that code is general."""
    answers, run = [], CompiledRegion.run

    def spy(code, arguments, times=None, lengths=()):
        answers.extend([bool(lengths)] if (results := run(code, arguments, times, lengths)) else [])
        return results

    with mock.patch.object(CompiledRegion, "run", spy):
        yield answers


@contextmanager
def interpreted_nodes():
    """A list of the nodes that NumPy kernels run, in functions that are first called inside the block."""
    nodes, kernel_for = [], Interpreter._kernel

    def watched_kernel(interpreter, node, *more):
        kernel = kernel_for(interpreter, node, *more)

        def run(*inputs):
            nodes.append(node)
            return kernel(*inputs)

        return kernel if is_source(node) or node.op_name == "PartitionedCall" else run

    with mock.patch.object(Interpreter, "_kernel", watched_kernel):
        yield nodes


def _has_native_rule(node):
    """By its op and its types alone. The rule's own conditions are among what is tested."""
    return rule_for(node) is not None and all(
        x.dtype in _HELD_NATIVELY for x in (*node.inputs, *node.outputs)
    )


@contextmanager
def checked_tier(row, not_native, is_compiled, only=None):
    """Unless the block raises, native code must have answered, if it has a rule for every op in it.

    `not_native` maps reasons to patterns of the rows of which the opposite must hold. `only` names the one
    node that counts.
    """
    if not is_compiled:
        yield
        return
    with interpreted_nodes() as nodes:
        yield
    nodes = [node for node in nodes if only in (None, node.name)]
    if any(fnmatchcase(row, pattern) for patterns in not_native.values() for pattern in patterns.split()):
        assert nodes, f"{row} runs natively, so it need not be listed"
    elif all(map(_has_native_rule, nodes)):
        assert not nodes, f"the interpreter answered for {row}, running {[node.op_name for node in nodes]}"


def constant_arguments(op_name):
    """The inputs that native code may need to know when it is compiled."""
    if (rule := RULES.get(op_name)) is None:
        return ()
    return (
        *rule.constants,
        *(("shape", "begin", "end", "start", "limit") if callable(rule.lengths) else rule.lengths),
    )
