"""The compiler's checks of itself refuse the programs that a faulty pass would make."""

import pytest

from tailrace.compiler.ir import scalar, verify
from tailrace.compiler.ir.index import Var
from tailrace.compiler.ir.kernels import (
    Block,
    Buffer,
    ExitUnless,
    Kernel,
    KernelProgram,
    Loop,
    Role,
    When,
    Write,
)
from tailrace.core import dtypes
from tailrace.core.errors import InternalError
from tailrace.core.sizes import Space


def buffer(name, role=Role.STATE, size=8, home=None):
    return Buffer(name, dtypes.float32, size, role, Block(1), home=home)


def copy(out, source, count=8):
    k = Var(count)
    return Write(out, [Kernel((k,), k.index, scalar.load(source, k.index), (out.name,))])


def check(statements, outputs=()):
    with scalar.interning():
        verify.kernels(KernelProgram([], dict.fromkeys(outputs), Block(0), Block(1, statements())))


X, FLAG, OLD, OUT = (
    buffer("x", Role.INPUT),
    buffer("flag", Role.INPUT),
    buffer("old"),
    buffer("out", Role.OUTPUT),
)
A, B = buffer("a", home=OLD), buffer("b", home=OLD)


def takes(new, old=OLD):
    return Write(new, [], inherits=old)


def changes(state):
    return copy(state, X, 1)


def loop(*body):
    return Loop(Block(2, [ExitUnless(FLAG), *body]))


SOUND = {
    "old_is_read_first": lambda: [takes(A), copy(OUT, OLD), changes(A), copy(OUT, A)],
    "a_chain": lambda: [takes(A), changes(A), takes(B, A), changes(B), copy(OUT, B)],
    "handed_back_each_turn": lambda: [loop(takes(A), changes(A), takes(OLD, A)), copy(OUT, OLD)],
    "replaced_each_turn": lambda: [loop(takes(A), changes(A), copy(OLD, X)), copy(OUT, OLD)],
}
UNSOUND = {
    "old_is_read_last": lambda: [takes(A), changes(A), copy(OUT, OLD)],
    "taken_twice": lambda: [takes(A), changes(A), copy(OUT, A), takes(B), changes(B)],
    "both_change_it": lambda: [takes(A), takes(B), changes(A), copy(OUT, A), changes(B)],
    "in_the_next_turn": lambda: [loop(takes(A), changes(A))],
    "after_a_branch": lambda: [When(FLAG, Block(2, [takes(A), changes(A)])), copy(OUT, OLD)],
    "left_halfway": lambda: [loop(takes(A), changes(A), ExitUnless(FLAG), takes(OLD, A)), copy(OUT, OLD)],
}


@pytest.mark.parametrize("name", SOUND)
def test_buffers_may_take_turns_in_one_memory(name):
    check(lambda: [copy(OLD, X), *SOUND[name]()], [OUT])


@pytest.mark.parametrize("name", UNSOUND)
def test_a_read_of_overwritten_contents_is_refused(name):
    with pytest.raises(InternalError, match="after another buffer has written to its memory"):
        check(lambda: [copy(OLD, X), *UNSOUND[name]()])


def test_only_kernels_with_measured_lengths_escape_the_check_of_bounds():
    space = Space()
    given, measured = space.given(0, 5), space.measured()
    source = buffer("x", Role.INPUT, given)
    check(lambda: [copy(buffer("y", size=measured), source, measured)])
    with pytest.raises(InternalError, match="is outside"):
        check(lambda: [copy(buffer("y", size=given + 1), source, given + 1)])
