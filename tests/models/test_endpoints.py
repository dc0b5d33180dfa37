"""The signature that is inferred for a graph without one."""

from types import SimpleNamespace

from tailrace.saving.load.inferred_signatures import inferred_signature
from tests.runtime.test_session import node, placeholder, session_of


def test_what_is_only_waited_for_is_no_output():
    """Lowered loops and branches have such pivots, which cannot be fetched."""
    session = session_of(
        placeholder("x"),
        node("pivot", "Identity", "x"),
        node("gate", "NoOp", "^pivot", attrs=""),
        node("y", "Neg", "x", "^gate"),
        node("target", "NoOp", "^y", attrs=""),
    )
    assert list(inferred_signature("default", SimpleNamespace(session=session)).outputs) == ["y"]
