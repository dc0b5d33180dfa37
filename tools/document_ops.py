"""Write docs/ops.md, and the index of which module declares each op, from the declarations.

Usage: uv run python -m tools.document_ops [--check]
"""

import importlib
import inspect
import pkgutil
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from unittest import mock

import tailrace.ops
from tailrace.core import attrs, dtypes, registry
from tailrace.core.opdef import OpRole

ROOT = Path(__file__).parents[1]
INDEX_HEADING = '"""Where each op is declared, and its role. tools/document_ops.py writes this file."""'
# Ops with these roles are gone, or have become arguments, before native code runs.
_GONE = ("PLACEHOLDER", "IDENTITY", "SHAPE", "VARIABLE", "FUSED", "CALL", "V1_CONTROL")
RESOLVED = {OpRole[name] for name in _GONE}
GROUPS = {
    "any": attrs.ANY,
    "numbers": attrs.NUMBERS,
    "reals": attrs.REAL,
    "floats": attrs.FLOATS,
    "integers": attrs.INTEGERS,
    "signed": attrs.SIGNED,
    "complex": attrs.COMPLEX,
}
INTRODUCTION = """\
# Ops

tailrace has these {count} ops. Each is also a function, `tr.raw_ops.NAME(...)`, with TensorFlow's
argument names. [Differences from TensorFlow](differences.md) lists where results or errors differ.

**Native** marks the ops that are [compiled](usage.md#compilation), though not always for every type, and
those that are eliminated before the graph runs. Unmarked ops run on NumPy, between the compiled parts of a
model. There are two special cases:

- The diagonal ops run on NumPy for a band of several diagonals.
- Fourier transforms are compiled in single precision, for lengths of up to 2048 that have small factors.

Under **Types**, *floats* are float16, bfloat16, float32 and float64; *reals* are floats and integers; and
*numbers* are reals and complex types. `tools/document_ops.py` generates this page from the op registry.

| Op | Native | Types |
| --- | --- | --- |
"""


def describe(choices):
    rest, words = list(choices or dtypes.ALL), []
    for name, group in GROUPS.items():
        if set(group.members) <= set(rest):
            words.append(name)
            rest = [dtype for dtype in rest if dtype not in group.members]
    return ", ".join([*words, *map(str, rest)])


def table(names_by_key):
    wrap = textwrap.TextWrapper(104, " " * 8, " " * 8).fill
    entries = (
        f'    "{key}": """\n{wrap(" ".join(sorted(names)))}\n    """,\n'
        for key, names in sorted(names_by_key.items())
    )
    return f"{{\n{''.join(entries)}}}"


def index():
    """It must run before anything else has imported a family."""
    families, roles, declare = defaultdict(list), defaultdict(list), registry.OpDef

    def note(name, *args, **parts):
        importing = next(frame for frame in inspect.stack(0) if frame.function == "<module>")
        families[importing.frame.f_globals["__name__"].removeprefix("tailrace.ops.")].append(name)
        if role := parts.get("role"):
            roles[role.name].append(name)
        return declare(name, *args, **parts)

    with mock.patch.object(registry, "OpDef", note):
        for module in pkgutil.walk_packages(tailrace.ops.__path__, "tailrace.ops."):
            importlib.import_module(module.name)
    return f"{INDEX_HEADING}\n\nFAMILIES = {table(families)}\n\nROLES = {table(roles)}\n"


def page():
    from tailrace.compiler.lowering.rules import RULES

    registry._homes.clear()  # `index` has imported every family; the old catalog may name others.
    ops = registry.all_ops()
    native, rows = {*RULES, "NoOp"}, []
    for name, op in ops.items():
        types = "; ".join(f"`{key}` {describe(a.choices)}" for key, a in op.attrs.items() if "type" in a.kind)
        rows.append(
            f"| {name} | {'✓' if op.expr or name in native or op.role in RESOLVED else ''} | {types} |\n"
        )
    return INTRODUCTION.format(count=len(ops)) + "".join(rows)


for name, text in [("src/tailrace/ops/catalog.py", index()), ("docs/ops.md", page())]:
    if "--check" not in sys.argv:
        (ROOT / name).write_text(text, "utf-8")
    elif (ROOT / name).read_text("utf-8") != text:
        sys.exit(f"{name} is out of date; run: uv run python -m tools.document_ops")
