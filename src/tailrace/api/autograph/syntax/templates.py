"""Pieces of generated syntax. `located` gives them a line of the user's, which tracebacks then show."""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tailrace.api.autograph.syntax import RUNTIME

_Node = TypeVar("_Node", bound=ast.AST)


def located(node: _Node, like: ast.AST) -> _Node:
    """Parts that have no position take this one when the tree is compiled."""
    return ast.copy_location(node, like)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(names: Iterable[str], value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store()) for name in names], value)


def set_flags(names: Iterable[str], value: bool) -> ast.Assign:
    return assign(sorted(set(names)), ast.Constant(value))


def runtime(name: str, *args: ast.expr, **keywords: ast.expr | None) -> ast.Call:
    given = [ast.keyword(key, value) for key, value in keywords.items() if value]
    return ast.Call(ast.Attribute(load(RUNTIME), name, ast.Load()), list(args), given)


def arguments(names: Iterable[str] = ()) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(value: ast.expr, names: Iterable[str] = ()) -> ast.Lambda:
    return ast.Lambda(arguments(names), value)


def sequence(items: Iterable[ast.expr]) -> ast.Tuple:
    return ast.Tuple(list(items), ast.Load())


def define(name: str, names: Iterable[str], body: Sequence[ast.stmt]) -> ast.FunctionDef:
    return _parsed("def _(): 0", name=name, args=arguments(names), body=list(body) or [ast.Pass()])


def define_class(name: str, body: Sequence[ast.stmt]) -> ast.ClassDef:
    return _parsed("class _: 0", name=name, body=list(body))


def _parsed(text: str, **fields: Any) -> Any:
    """The other fields of a definition depend on Python's version."""
    blank = ast.parse(text).body[0]
    return type(blank)(**dict(ast.iter_fields(blank)) | fields)
