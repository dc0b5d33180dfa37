"""Which names a piece of syntax reads and binds, by Python's rules of scope."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and their parts, but not the insides of functions and classes."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Function | ast.ClassDef):
            pending += ast.iter_child_nodes(node)


def parameters(function: Function) -> list[ast.arg]:
    given = function.args
    variadic = [x for x in (given.vararg, given.kwarg) if x]
    return [*given.posonlyargs, *given.args, *given.kwonlyargs, *variadic]


def body_of(function: Function) -> list[ast.AST]:
    return [function.body] if isinstance(function, ast.Lambda) else list(function.body)


@dataclass
class Names:
    read: set[str] = field(default_factory=set)  # but for those that an earlier `:=` has bound
    bound: set[str] = field(default_factory=set)  # or deleted
    overwritten: set[str] = field(default_factory=set)  # by every run of a simple statement
    declared: set[str] = field(default_factory=set)  # global or nonlocal
    parts: list[ast.Attribute | ast.Subscript] = field(default_factory=list)  # that are assigned to


def names_in(*nodes: ast.AST | None) -> Names:
    """Of statements with blocks, only `read` and `overwritten` are no use: see `liveness` for those."""
    finder = _Finder()
    finder.visit_all(nodes)
    return finder.names


def free_names(function: Function) -> set[str]:
    inner = names_in(*body_of(function))
    return inner.read - (inner.bound - inner.declared) - {x.arg for x in parameters(function)}


class _Finder(ast.NodeVisitor):
    def __init__(self) -> None:
        self.names = Names()
        self._fresh: set[str] = set()  # What `:=` has bound in the current statement.
        self._is_certain = True

    def visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in nodes:
            if node is not None:
                self.visit(node)

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.stmt):
            self._fresh = set()
        super().visit(node)

    def _perhaps(self, *nodes: ast.AST) -> None:
        outer, self._is_certain = self._is_certain, False
        self.visit_all(nodes)
        self._is_certain = outer

    def _bind(self, name: str | None) -> None:
        if name:
            self.names.bound.add(name)
            if self._is_certain:
                self.names.overwritten.add(name)

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store) and node.id not in self._fresh:
            self.names.read.add(node.id)
        if not isinstance(node.ctx, ast.Load):
            self._bind(node.id)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit_all([node.value, node.target])
        if self._is_certain:
            self._fresh.add(node.target.id)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Name):
            self.names.read.add(node.target.id)
        self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit_all([node.value, node.target])
        elif isinstance(node.target, ast.Name):
            self.names.bound.add(node.target.id)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.names.parts.append(node)
        self.generic_visit(node)

    visit_Subscript = visit_Attribute

    def visit_BoolOp(self, node: ast.BoolOp) -> None:
        self.visit(node.values[0])
        self._perhaps(*node.values[1:])

    def visit_IfExp(self, node: ast.IfExp) -> None:
        self.visit(node.test)
        self._perhaps(node.body, node.orelse)

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> None:
        self.names.declared.update(node.names)

    visit_Nonlocal = visit_Global

    def visit_alias(self, node: ast.alias) -> None:
        self._bind(node.asname or node.name.partition(".")[0])

    def visit_ExceptHandler(self, node: ast.ExceptHandler | ast.MatchAs | ast.MatchStar) -> None:
        self._bind(node.name)
        self.generic_visit(node)

    visit_MatchAs = visit_MatchStar = visit_ExceptHandler

    def visit_MatchMapping(self, node: ast.MatchMapping) -> None:
        self._bind(node.rest)
        self.generic_visit(node)

    def visit_Lambda(self, node: Function) -> None:
        self.visit_all([*node.args.defaults, *node.args.kw_defaults])
        self.names.read |= free_names(node)
        if not isinstance(node, ast.Lambda):
            self.visit_all(node.decorator_list)
            self._bind(node.name)

    visit_FunctionDef = visit_AsyncFunctionDef = visit_Lambda

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self.visit_all([*node.decorator_list, *node.bases, *node.keywords])
        self.names.read |= names_in(*node.body).read
        self._bind(node.name)

    def visit_ListComp(self, node: Comprehension) -> None:
        self.visit(node.generators[0].iter)
        own = names_in(*(clause.target for clause in node.generators)).bound
        inner = names_in(*ast.iter_child_nodes(node))
        self.names.read |= inner.read - own - self._fresh
        self.names.bound |= inner.bound - own

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp
