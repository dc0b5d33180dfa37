"""Which variables may still be read after each statement. Only those leave a branch or go round a loop."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from tailrace.api.autograph.syntax.names import names_in

Live = frozenset[str]
NONE: Live = frozenset()


@dataclass(frozen=True)
class Needs:
    """What may be read if control goes on in order, and if it leaves by break, continue or return."""

    onward: Live
    at_jump: Live


@dataclass(frozen=True)
class _Targets:
    """What is live where each way of leaving a block leads."""

    breaking: Live = NONE
    continuing: Live = NONE
    returning: Live = NONE
    raising: Live = NONE

    @property
    def at_jump(self) -> Live:
        return self.breaking | self.continuing | self.returning


def is_endless(node: ast.stmt) -> bool:
    return isinstance(node, ast.While) and isinstance(node.test, ast.Constant) and bool(node.test.value)


class Liveness:
    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self.after: dict[ast.stmt, Needs] = {}
        # For a loop, `onward` is for its next turn or its end, and `at_jump` for break and return.
        self.after_turn: dict[ast.stmt, Needs] = {}
        self._names = cache(names_in)
        self.at_entry = self._block(body, NONE, _Targets())

    def _through(self, live: Live, *nodes: ast.AST | None) -> Live:
        names = self._names(*nodes)
        return (live - names.overwritten) | names.read

    def _block(self, block: Sequence[ast.stmt], live: Live, targets: _Targets) -> Live:
        for node in reversed(block):
            self.after[node] = Needs(live | targets.raising, targets.at_jump)
            live = self._statement(node, live, targets) | targets.raising
        return live

    def _statement(self, node: ast.stmt, live: Live, targets: _Targets) -> Live:
        match node:
            case ast.Break():
                return targets.breaking
            case ast.Continue():
                return targets.continuing
            case ast.Return():
                return self._through(targets.returning, node)
            case ast.Raise():
                return self._through(NONE, node)
            case ast.If():
                either = self._block(node.body, live, targets) | self._block(node.orelse, live, targets)
                return self._through(either, node.test)
            case ast.For() | ast.While():
                return self._loop(node, live, targets)
            case ast.With():
                return self._through(self._block(node.body, live, targets), *node.items)
            case ast.Try() | ast.TryStar():
                return self._try(node, live, targets)
            case ast.Match():
                cases = (
                    self._through(self._through(self._block(x.body, live, targets), x.guard), x.pattern)
                    for x in node.cases
                )
                return self._through(live.union(*cases), node.subject)
        return self._through(live, node)

    def _loop(self, node: ast.For | ast.While, live: Live, targets: _Targets) -> Live:
        ending = self._block(node.orelse, live, targets)
        head = NONE
        for _ in range(2):  # The first pass finds what is live at the head, and the second carries it round.
            turn = self._block(node.body, head, replace(targets, breaking=live, continuing=head))
            if isinstance(node, ast.For):
                head = ending | self._through(turn, node.target)
            else:
                head = self._through(turn if is_endless(node) else ending | turn, node.test)
        if isinstance(node, ast.For):
            self.after_turn[node] = Needs(head, live | targets.returning)
            return self._through(head, node.iter)
        bound_by_test = self._names(node.test).bound & (turn | ending)
        self.after_turn[node] = Needs(head | bound_by_test, live | targets.returning)
        return head

    def _try(self, node: ast.Try | ast.TryStar, live: Live, targets: _Targets) -> Live:
        always = self._block(node.finalbody, NONE, targets)
        live = self._block(node.finalbody, live | targets.at_jump if node.finalbody else live, targets)
        inner = _Targets(*(x | always for x in vars(targets).values()))
        handled = NONE.union(
            *(self._through(self._block(x.body, live, inner) - {x.name}, x.type) for x in node.handlers)
        )
        orelse = self._block(node.orelse, live, inner)
        return self._block(node.body, orelse, replace(inner, raising=inner.raising | handled))
