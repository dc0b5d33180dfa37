"""Find the syntax of a code object, and compile other syntax to take its place.

A file may have changed since it was imported. Syntax is therefore accepted only if it compiles to the code
that is running.
"""

import __future__

import ast
import dis
import linecache
import re
import warnings
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

from tailrace.api.autograph.syntax import RUNTIME
from tailrace.api.autograph.syntax.names import Function, in_scope, names_in, parameters
from tailrace.api.autograph.syntax.templates import define, define_class, located

_FACTORY = f"{RUNTIME}factory"
_GENERATED_SCOPE = re.compile(rf"{RUNTIME}\w+\.<locals>\.")


class Unconvertible(Exception):
    """Its text says why, as in "it is a generator"."""


@dataclass
class Source:
    code: CodeType
    function: Function  # Without defaults, annotations and decorators, which belong to the code around it.
    class_name: str | None  # That of the nearest class around it, which mangles private names.

    def compiled(self, imported: frozenset[str] = frozenset()) -> CodeType:
        """Its free variables are among the original's and the runtime's name."""
        function, code = self.function, self.code
        member = ast.Expr(function) if isinstance(function, ast.Lambda) else function
        # Underscores leave the mangling as it is, and keep the class from hiding one of the function's names.
        owner = define_class(f"___{self.class_name or ''}", [member])
        factory = located(define(_FACTORY, {*code.co_freevars, RUNTIME}, [owner]), function)
        imports = [ast.Import([ast.alias(name)]) for name in imported]
        module = ast.fix_missing_locations(ast.Module([*imports, factory], []))
        flags = code.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):  # They were given when it was first compiled.
            found = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
        for name in (_FACTORY, owner.name, code.co_name):
            found = next(x for x in found.co_consts if isinstance(x, CodeType) and x.co_name == name)
        return _renamed(found, found.co_qualname, code.co_qualname, code.co_name)


def _renamed(code: CodeType, wrong: str, right: str, enclosing: str) -> CodeType:
    """With the names that the user's functions and classes had. A block has its function's."""
    name = enclosing if code.co_name.startswith(RUNTIME) else code.co_name

    def corrected(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _renamed(value, wrong, right, name)
        if isinstance(value, str) and value.startswith(wrong):
            return right + _GENERATED_SCOPE.sub("", value.removeprefix(wrong))
        return value

    constants = tuple(map(corrected, code.co_consts))
    return code.replace(co_name=name, co_qualname=corrected(code.co_qualname), co_consts=constants)


def source_of(code: CodeType, namespace: dict[str, Any]) -> Source:
    """The caller may change the syntax. `namespace` is the function's globals, which may name a loader."""
    cause = "its source is not available"
    for _ in range(2):
        if text := "".join(linecache.getlines(code.co_filename, namespace)):
            cause = f"{code.co_filename} no longer holds the source that it was compiled from"
            module, imported = _parsed(text)
            for function, class_name in _candidates(module, code):
                if _matches(source := Source(code, _bare_copy(function), class_name), imported):
                    return source
        linecache.checkcache(code.co_filename)  # Its module may have been loaded again.
    raise Unconvertible(cause)


@lru_cache(8)
def _parsed(text: str) -> tuple[ast.Module, frozenset[str]]:
    """With the names that it imports, for which Python compiles a call of an attribute differently."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(text)
    except (SyntaxError, ValueError):
        module = ast.Module([], [])
    aliases = [x for x in in_scope(module.body) if isinstance(x, ast.alias) and x.name != "*"]
    return module, frozenset(names_in(*aliases).bound)


def _candidates(module: ast.Module, code: CodeType) -> Iterator[tuple[Function, str | None]]:
    """The functions of its name: first those at its line, and then any, since lines may have moved."""

    def within(node: Any, class_name: str | None, line: int | None) -> Iterator[tuple[Function, str | None]]:
        if line and hasattr(node, "lineno"):
            first = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
            if not first <= line <= node.end_lineno:
                return
        if isinstance(node, Function) and getattr(node, "name", "<lambda>") == code.co_name:
            yield node, class_name
        for child in ast.iter_child_nodes(node):
            is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
            yield from within(child, node.name if is_member else class_name, line)

    yield from within(module, None, code.co_firstlineno)
    yield from within(module, None, None)


def _bare_copy(function: Function) -> Function:
    bare = copy(function)
    bare.args = _copied(function.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(bare.args.kwonlyargs)
    for parameter in parameters(bare):
        parameter.annotation = None
    vars(bare).update(body=_copied(function.body))
    if not isinstance(bare, ast.Lambda):
        vars(bare).update(decorator_list=[], returns=None, type_params=[])
    return bare


def _copied(node: Any) -> Any:
    """Several times as fast as `deepcopy`."""
    if isinstance(node, ast.AST):
        return type(node)(**{name: _copied(value) for name, value in vars(node).items()})
    return list(map(_copied, node)) if isinstance(node, list) else node


def _matches(source: Source, imported: frozenset[str]) -> bool:
    try:
        compiled = source.compiled(imported)
    except SyntaxError:  # It is another function of that name, with other variables around it.
        return False
    running = _essence(source.code)
    # A notebook compiles each statement apart from the imports.
    if _essence(compiled) == running or _essence(source.compiled()) == running:
        return True
    # Test runners rewrite assertions.
    assertions = [x for x in ast.walk(source.function) if isinstance(x, ast.Assert)]
    lines = {line for x in assertions for line in range(x.lineno, (x.end_lineno or x.lineno) + 1)}
    return bool(lines) and _operands(compiled, lines) == _operands(source.code, lines)


def _essence(value: Any) -> Any:
    """Equal for code that does the same, wherever in its file it is."""
    if isinstance(value, CodeType):
        names = value.co_names, value.co_varnames, value.co_cellvars, value.co_freevars
        counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
        return value.co_code, value.co_exceptiontable, names, counts, _essence(value.co_consts)
    if isinstance(value, tuple):
        return tuple(map(_essence, value))
    return frozenset(map(_essence, value)) if isinstance(value, frozenset) else repr(value)


def _operands(code: CodeType, skipped: set[int]) -> set[tuple[Any, ...]]:
    """The names, constants and operators of all other lines, with their positions."""
    found: set[tuple[Any, ...]] = set()
    for x in dis.get_instructions(code):
        if isinstance(x.argval, CodeType):
            found |= _operands(x.argval, skipped)
        elif x.positions and x.positions.col_offset and x.positions.lineno not in skipped:
            if x.opname.startswith(("LOAD_", "STORE_")) and x.argval is not None:
                found.add((x.positions, _essence(x.argval)))
            elif x.opname.endswith("_OP"):
                found.add((x.positions, x.argrepr or x.arg))
    return found
