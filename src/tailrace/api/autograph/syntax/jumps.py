"""Replace break, continue and return by flags, so that a block can become a function or part of a graph.

    for x in xs:              stop = False
        if x > 2:             for x in xs:  # until `stop`
            break                 if x > 2:
        total += x                    stop = True
                                  else:
                                      total += x

What follows a statement that only may jump goes under a test of the flag. A flag is a Python bool until
a branch on a tensor sets it.
"""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from tailrace.api.autograph.syntax import RESULT, RUNTIME
from tailrace.api.autograph.syntax.liveness import NONE, Liveness, Needs, is_endless
from tailrace.api.autograph.syntax.templates import assign, load, located, runtime, set_flags, thunk

_RETURNED = f"{RUNTIME}returned"


@dataclass(frozen=True)
class Flow:
    """What the rewriter has to know of one `if`, `for` or `while`."""

    needs: Needs
    flags: frozenset[str]  # Those that code around it tests.
    jumped: str | None  # The flag that says that control has left it, if that can happen.


@dataclass(frozen=True)
class _Level:
    """A loop, or the function's body."""

    stop: str
    skip: str  # Set when the rest of this turn is not to run.


def _blocks(node: ast.stmt) -> Iterator[list[ast.stmt]]:
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        for part in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            yield from (getattr(part, x) for x in ("body", "orelse", "finalbody") if hasattr(part, x))


def jumps_out_of(block: Sequence[ast.stmt]) -> set[type]:
    found: set[type] = set()
    for node in block:
        if isinstance(node, ast.Break | ast.Continue | ast.Return):
            found.add(type(node))
        elif isinstance(node, ast.For | ast.While):
            found |= jumps_out_of(node.body) & {ast.Return} | jumps_out_of(node.orelse)
        else:
            found = found.union(*map(jumps_out_of, _blocks(node)))
    return found


def _may_go_on(block: Sequence[ast.stmt]) -> bool:
    """False only if control surely never reaches the block's end."""
    for node in block:
        match node:
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                return False
            case ast.If() if not (_may_go_on(node.body) or _may_go_on(node.orelse)):
                return False
            case ast.While() if is_endless(node) and ast.Break not in jumps_out_of(node.body):
                return False
    return True


def _returns_conditionally(block: Sequence[ast.stmt]) -> bool:
    return any(
        ast.Return in jumps_out_of([node])
        if isinstance(node, ast.If | ast.For | ast.While)
        else any(map(_returns_conditionally, _blocks(node)))
        for node in block
    )


class Lowering:
    """Gives the function a new body, and says in `flows` what it knows of each branch and loop."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self.flows: dict[ast.stmt, Flow] = {}
        self._serials = count(1)
        self._lowers_returns = _returns_conditionally(body := function.body)
        if self._lowers_returns and _may_go_on(body):
            body = [*body, located(ast.Return(None), body[-1])]
        self._liveness = Liveness(body)
        self.live_at_entry = self._liveness.at_entry
        self._levels = [_Level(_RETURNED, _RETURNED)]
        function.body = self._block(body)
        if self._lowers_returns:
            result = located(ast.Return(runtime("result", thunk(load(RESULT)))), body[-1])
            function.body = [set_flags([_RETURNED], False), *function.body, result]

    def _may_jump(self, block: Sequence[ast.stmt]) -> bool:
        return bool(jumps_out_of(block) - (set() if self._lowers_returns else {ast.Return}))

    def _note(self, node: ast.stmt, needs: Needs, jumped: str | None) -> None:
        flags = frozenset(flag for level in self._levels for flag in (level.stop, level.skip))
        self.flows[node] = Flow(
            Needs(needs.onward, needs.at_jump | {RESULT} if jumped else NONE), flags, jumped
        )

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        lowered: list[ast.stmt] = []
        for k, node in enumerate(block):
            if not self._may_jump([node]):
                lowered += self._statement(node)
                continue
            rest, at_end = block[k + 1 :], self._liveness.after[block[-1]]
            if isinstance(node, ast.If) and _may_go_on(node.body) != _may_go_on(node.orelse):
                (node.body if _may_go_on(node.body) else node.orelse).extend(rest)
                self._liveness.after[node], rest = at_end, []
            is_reached = _may_go_on([node])
            lowered += self._statement(node)
            # What is never reached stays, under its test, since it may make a name local.
            if rest:
                lowered.append(self._unless(self._levels[-1].skip, rest, is_reached))
            break
        return lowered

    def _unless(
        self, flag: str, block: Sequence[ast.stmt], is_reached: bool = True, may_jump: bool = False
    ) -> ast.If:
        """Each branch is told what the test has shown, so that it need not ask the graph again."""
        needs, skip = self._liveness.after[block[-1]], self._levels[-1].skip
        jumped = skip if flag == skip or may_jump or self._may_jump(block) else None
        test = load(flag) if is_reached else ast.Constant(True)
        guard = ast.If(test, [set_flags([flag], True)], [set_flags([flag], False), *self._block(block)])
        self._note(guard, needs, jumped)
        return located(guard, block[0])

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        level = self._levels[-1]
        match node:
            case ast.Break():
                return [located(set_flags([level.stop, level.skip], True), node)]
            case ast.Continue():
                return [located(set_flags([level.skip], True), node)]
            case ast.Return() if self._lowers_returns:
                flags = set_flags((flag for x in self._levels for flag in (x.stop, x.skip)), True)
                return [located(x, node) for x in (assign([RESULT], node.value or ast.Constant(None)), flags)]
            case ast.For() | ast.While():
                return self._loop(node)
        jumps, may_jump = jumps_out_of([node]), self._may_jump([node])
        if isinstance(node, ast.If):
            self._note(node, self._liveness.after[node], level.skip if may_jump else None)
        has_jumped = isinstance(node, ast.Try | ast.TryStar) and self._may_jump(node.body)
        for block in _blocks(node):
            is_guarded = has_jumped and block and block is getattr(node, "orelse", None)
            block[:] = [self._unless(level.skip, block)] if is_guarded else self._block(block)
        can_fail_to_jump = isinstance(node, ast.With) or getattr(node, "finalbody", None)
        return [self._cancelling(node, jumps) if may_jump and can_fail_to_jump else node]

    def _cancelling(self, node: ast.stmt, jumps: set[type]) -> ast.Try:
        """An error from `__exit__` or `finally` takes the place of a jump that is under way."""
        levels = self._levels if ast.Return in jumps and self._lowers_returns else self._levels[-1:]
        cancel = set_flags((flag for x in levels for flag in (x.stop, x.skip)), False)
        return located(ast.Try([node], [ast.ExceptHandler(None, None, [cancel, ast.Raise()])], [], []), node)

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        jumps, serial = jumps_out_of(node.body), next(self._serials)
        stop, orelse = f"{RUNTIME}stop_{serial}", node.orelse
        skip = f"{RUNTIME}skip_{serial}" if ast.Continue in jumps else stop
        self._levels.append(_Level(stop, stop))
        self._note(node, self._liveness.after_turn[node], stop if jumps - {ast.Continue} else None)
        self._levels[-1] = _Level(stop, skip)
        node.body, node.orelse = self._block(node.body), []
        self._levels.pop()
        if not jumps:
            return [node, *self._block(orelse)]
        node.body.insert(0, set_flags([stop, skip], False))
        start = located(set_flags([stop], False), node)
        if not (orelse and self.flows[node].jumped):
            return [start, node, *self._block(orelse)]
        return [start, node, self._unless(stop, orelse, may_jump=ast.Return in jumps)]
