"""Rewrite a function so that its control flow and its calls go through the runtime.

    if x > 0:              def ag__then_1():
        y = f(x)               nonlocal y
                               y = ag__.call(f)(x)
                           ag__.if_(x > 0, ag__then_1, ag__else_2, lambda: ag__.State(...))

Blocks share the function's variables, so with Python values they run just as they did. The `State` says
which variables a block binds and which of them are read later; it is made only if the test is a tensor.
"""

import ast
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import count
from types import CodeType
from typing import Any

from tailrace.api.autograph.syntax import RUNTIME
from tailrace.api.autograph.syntax.jumps import Flow, Lowering, jumps_out_of
from tailrace.api.autograph.syntax.names import (
    Function,
    Names,
    body_of,
    in_scope,
    names_in,
    parameters,
)
from tailrace.api.autograph.syntax.source import Source, Unconvertible, source_of
from tailrace.api.autograph.syntax.templates import define, load, located, runtime, sequence, thunk

_READ_THE_FRAME = frozenset({"locals", "vars", "dir", "eval", "exec"})


def _obstacle(function: Function) -> str | None:
    """Why its blocks cannot become functions, if so."""
    for node in in_scope(body_of(function)):
        if isinstance(node, ast.Yield | ast.YieldFrom):
            return "it is a generator"
        if isinstance(node, ast.Try | ast.TryStar) and jumps_out_of(node.finalbody):
            return "it leaves a `finally` block by break, continue or return"
    return "it is a coroutine" if isinstance(function, ast.AsyncFunctionDef) else None


def rewritten(code: CodeType, namespace: dict[str, Any], lists: bool) -> Source:
    """The functions that it defines are rewritten with it. `lists` is for `Feature.LISTS`."""
    source = source_of(code, namespace)
    if cause := _obstacle(source.function):
        raise Unconvertible(cause)
    _Rewriter(source.function, source.class_name, lists).run()
    return source


def _rewrite_inner(function: Function, class_name: str | None, lists: bool) -> None:
    if not _obstacle(function):
        _Rewriter(function, class_name, lists).run()


def _closures(body: Sequence[ast.AST]) -> Iterator[Any]:
    """What may read the function's variables later. An argument of a call is taken to be used at once."""
    nodes = list(in_scope(body))
    passed = {
        x.value if isinstance(x, ast.keyword) else x
        for node in nodes
        if isinstance(node, ast.Call)
        for x in (*node.args, *node.keywords)
    }
    return (x for x in nodes if isinstance(x, Function | ast.ClassDef | ast.GeneratorExp) and x not in passed)


def _has_walrus(*nodes: ast.AST) -> bool:
    return any(isinstance(node, ast.NamedExpr) for node in in_scope(nodes))


def _path(node: ast.expr) -> list[str] | None:
    """Of a chain such as `self.totals[key]`, the text of everything that decides what it refers to."""
    match node:
        case ast.Name():
            return [node.id]
        case ast.Constant() | ast.UnaryOp(operand=ast.Constant()):
            return []
        case ast.Attribute():
            steps = [_path(node.value)]
        case ast.Subscript():
            steps = [_path(node.value), _path(node.slice)]
        case _:
            return None
    return None if None in steps else [*(text for step in steps for text in step or ()), ast.unparse(node)]


def _updated_name(node: ast.AST) -> str | None:
    """The `x` of `x.append`, or of an `x[i]` that is assigned to."""
    match node:
        case ast.Attribute(ast.Name(name), "append", ast.Load()) | ast.Subscript(
            ast.Name(name), _, ast.Store()
        ):
            return name
    return None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: Function, class_name: str | None, lists: bool) -> None:
        self._function, self._class_name, self._lists = function, class_name, lists
        body = body_of(function)
        names, nodes = names_in(*body), list(in_scope(body))
        self._parameters = [x.arg for x in parameters(function)]
        self._declared = names.declared
        self._globals = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
        self._locals = {*names.bound, *self._parameters} - names.declared
        self._reads_its_frame = any(
            isinstance(x, ast.Call) and isinstance(x.func, ast.Name) and x.func.id in _READ_THE_FRAME
            for x in nodes
        )
        self._closures = [(x.lineno, names_in(x).read) for x in _closures(body)]
        self._maybe_unbound = names_in(*(x for x in nodes if isinstance(x, ast.Delete))).bound & self._locals
        self._flows: dict[ast.stmt, Flow] = {}
        self._serials = count(1)

    def run(self) -> None:
        function = self._function
        if isinstance(function, ast.Lambda):
            function.body = self.visit(function.body)
        elif isinstance(function, ast.FunctionDef):
            docstring = function.body[: ast.get_docstring(function) is not None]
            function.body = function.body[len(docstring) :] or [ast.Pass()]
            lowering = Lowering(function)
            self._flows = lowering.flows
            self._maybe_unbound |= lowering.live_at_entry & self._locals - set(self._parameters)
            # An annotation makes a name local, and leaves it unbound.
            own = sorted(names_in(*function.body).bound - self._declared - set(self._parameters))
            local = [ast.AnnAssign(ast.Name(name, ast.Store()), load("object"), None, 1) for name in own]
            body = self._block(function.body)
            function.body = [*docstring, *self._declarations(self._declared), *local, *body]

    def _declarations(self, names: set[str]) -> list[ast.stmt]:
        kinds = (ast.Global, names & self._globals), (ast.Nonlocal, names - self._globals)
        return [kind(sorted(group)) for kind, group in kinds if group]

    def _block(self, block: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(block, [])
        self.generic_visit(holder)
        return holder.body

    def _function_of(self, role: str, block: list[ast.stmt], names: Sequence[str] = ()) -> ast.FunctionDef:
        shared = names_in(*block).bound | self._globals | (self._locals if self._reads_its_frame else set())
        body = [*self._declarations(shared), *self._block(block)]
        return define(f"{RUNTIME}{role}_{next(self._serials)}", names, body)

    def _state(self, node: ast.If | ast.For | ast.While, names: Names) -> ast.expr:
        flow, variables = self._flows[node], sorted(names.bound)
        visible = self._declared.union(
            flow.flags, *(read for line, read in self._closures if line < node.lineno)
        )
        if self._reads_its_frame:
            visible |= self._locals
        needs = {"onward": flow.needs.onward, "at_jump": flow.needs.at_jump, "elsewhere": visible}

        def place(name: str) -> ast.expr:
            flags = {need: ast.Constant(True) for need, live in needs.items() if name in live}
            return runtime("Variable", thunk(load(name)), **flags)

        places = [*map(place, variables)]
        if self._lists:
            updated = {name for x in in_scope([node]) if (name := _updated_name(x))} - names.bound
            places.append(ast.Starred(runtime("replaced", *map(place, sorted(updated))), ast.Load()))
        parts = {ast.unparse(x): x for x in names.parts}
        for text, part in sorted(parts.items()):
            if (path := _path(part)) and not {*variables, *parts}.intersection(path[:-1]):
                key = (
                    ast.Constant(self._mangled(part.attr)) if isinstance(part, ast.Attribute) else part.slice
                )
                reach = thunk(deepcopy(sequence([part.value, key])))
                kind = "Attribute" if isinstance(part, ast.Attribute) else "Item"
                places.append(runtime(kind, ast.Constant(text), reach))
        return thunk(
            runtime("State", sequence(places), jumped=thunk(load(flow.jumped)) if flow.jumped else None)
        )

    def _mangled(self, name: str) -> str:
        owner = (self._class_name or "").lstrip("_")
        return f"_{owner}{name}" if owner and name.startswith("__") and not name.endswith("__") else name

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        state = self._state(node, names_in(*node.body, *node.orelse))
        header = node.test if hasattr(node.test, "lineno") else node
        parts = [self._function_of("then", node.body), self._function_of("else", node.orelse)]
        call = runtime("if_", self.visit(node.test), *(load(x.name) for x in parts), state)
        return [located(x, header) for x in (*parts, ast.Expr(call))]

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        state, extras = self._state(node, names_in(node.test, *node.body)), self._loop_extras(node)
        if _has_walrus(header := node.test):
            extras["test_binds"] = ast.Constant(True)
        parts = [self._function_of("test", [ast.Return(node.test)]), self._function_of("turn", node.body)]
        call = runtime("while_", *(load(x.name) for x in parts), state, **extras)
        return [located(x, header) for x in (*parts, ast.Expr(call))]

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        state, extras = self._state(node, names_in(node.target, *node.body)), self._loop_extras(node)
        item, header = f"{RUNTIME}item", node.iter
        take = located(ast.Assign([node.target], load(item)), node.target)
        turn = self._function_of("turn", [take, *node.body], [item])
        call = runtime("for_", self.visit(node.iter), load(turn.name), state, **extras)
        return [located(x, header) for x in (turn, ast.Expr(call))]

    def _loop_extras(self, node: ast.For | ast.While) -> dict[str, ast.expr]:
        """A call of `set_loop_options` that starts the body is evaluated before the loop, if it is staged."""
        stop = self._flows[node].jumped
        extras: dict[str, ast.expr] = {"stopped": thunk(load(stop))} if stop else {}
        for k, first in enumerate(node.body):
            match first:
                case ast.Expr(
                    ast.Call(ast.Attribute(attr="set_loop_options") | ast.Name("set_loop_options"))
                ):
                    extras["options"], node.body[k] = thunk(first.value), ast.Pass()
            if hasattr(first, "lineno"):
                break
        return extras

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.stmt:
        return located(ast.Pass(), node)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """A nonlocal name cannot be annotated, and a function never evaluates such annotations."""
        plain = ast.Assign([node.target], self.visit(node.value)) if node.value else ast.Pass()
        return located(plain, node)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_doubtful = self._flows and isinstance(node.ctx, ast.Load) and node.id in self._maybe_unbound
        return located(runtime("local", thunk(node)), node) if is_doubtful else node

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> ast.expr:
        name = _updated_name(node)
        self.generic_visit(node)
        if self._lists and name:
            node.value = located(runtime("updatable", thunk(load(name))), node)
        elif self._lists and isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            node.value = located(runtime("readable", node.value), node)
        return node

    visit_Attribute = visit_Subscript

    def visit_AugAssign(self, node: ast.AugAssign | ast.Delete) -> list[ast.AST]:
        targets = node.targets if isinstance(node, ast.Delete) else [node.target]
        doubtful = [x for x in targets if isinstance(x, ast.Name) and x.id in self._maybe_unbound]
        checks = [ast.Expr(self.visit(located(load(x.id), x))) for x in doubtful]
        return [*checks, self.generic_visit(node)]

    visit_Delete = visit_AugAssign

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        node.guard, node.body = node.guard and self.visit(node.guard), self._block(node.body)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        self.generic_visit(node)
        if not _has_walrus(node):
            message = [thunk(deepcopy(node.msg))] if node.msg else []
            node.test = located(runtime("assertion", node.test, *message), node.test)
        return node

    def visit_Call(self, node: ast.Call) -> ast.Call:
        is_bare_super = isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args
        if is_bare_super and self._class_name and self._parameters:  # A block's frame does not have them.
            node.args = [load("__class__"), load(self._parameters[0])]
            return node
        self.generic_visit(node)
        node.func = located(runtime("call", node.func), node.func)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return located(runtime("not_", node.operand), node) if isinstance(node.op, ast.Not) else node

    def _can_defer(self, *nodes: ast.expr) -> bool:
        """In a lambda, `:=` would bind another variable, and `eval` would see none."""
        return not any(
            isinstance(x, ast.NamedExpr) or (isinstance(x, ast.Name) and x.id in _READ_THE_FRAME)
            for x in in_scope(nodes)
        )

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        can_defer = self._can_defer(*node.values[1:])
        self.generic_visit(node)
        name, (first, *rest) = "and_" if isinstance(node.op, ast.And) else "or_", node.values
        return located(runtime(name, first, *map(thunk, rest)), node) if can_defer else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        can_defer = self._can_defer(node.body, node.orelse)
        self.generic_visit(node)
        choice = runtime("choose", node.test, thunk(node.body), thunk(node.orelse))
        return located(choice, node) if can_defer else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        is_chain = len(node.ops) > 1 and self._can_defer(*node.comparators)
        self.generic_visit(node)
        if not is_chain:
            return node
        links = [
            sequence([thunk(ast.Compare(load("left"), [op], [load("right")]), ["left", "right"]), thunk(x)])
            for op, x in zip(node.ops, node.comparators, strict=True)
        ]
        return located(runtime("chain", node.left, *links), node)

    def visit_Lambda(self, node: Function) -> Function:
        given = node.args
        given.defaults = [self.visit(x) for x in given.defaults]
        given.kw_defaults = [x and self.visit(x) for x in given.kw_defaults]
        _rewrite_inner(node, self._class_name, self._lists)
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.ClassDef:
        """Only its methods change, since no lambda could see the names of its body."""
        for member in node.body:
            if isinstance(member, ast.FunctionDef):
                _rewrite_inner(member, node.name, self._lists)
        return node
