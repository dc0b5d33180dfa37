"""Read `declarations.txt`, the one table of the C API."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).parent
TABLE = FOLDER / "declarations.txt"
NATIVE = FOLDER / "native"
STATUS = "TF_Status*"
SONAME = "libtensorflow.so.2"

_SIGNATURE = re.compile(r"(.+?) (\w+)\((.*)\)(?: or (\S+))?;")
_COMMA = re.compile(r",\s*(?![^(]*\))")  # But not one among a callback's parameters.
_NAME = re.compile(r"\(\*(\w+)\)|(\w+)$")


class Parameter(NamedTuple):
    type: str
    name: str
    declaration: str


class CFunction(NamedTuple):
    name: str
    result: str
    parameters: list[Parameter]
    module: str  # One of `calls`; or C, for `native`; or plugin, if the client defines it.
    failure: str  # What it gives if it fails, as a C initializer.

    @property
    def is_python(self) -> bool:
        return self.module not in ("C", "plugin")

    @property
    def status(self) -> str | None:
        return next((x.name for x in self.parameters if x.type == STATUS), None)

    def prototype(self, prefix: str = "") -> str:
        parameters = ", ".join(x.declaration for x in self.parameters) or "void"
        return f"{self.result} {prefix}{self.name}({parameters})"


@dataclass
class CHeader:
    path: str
    includes: list[str]
    namespace: str = ""
    items: list[str | CFunction] = field(default_factory=list)  # Text is a comment, a macro or a type.


@cache
def headers() -> list[CHeader]:
    found: list[CHeader] = []
    module = statement = ""
    for line in TABLE.read_text().splitlines():
        directive, *words = line.split() or [""]
        if directive == "@header":
            found.append(CHeader(words[0], words[1:]))
        elif directive == "@in":
            module = words[0]
        elif directive == "@namespace":
            found[-1].namespace = words[0]
        elif directive == "@opaque":
            found[-1].items += [f"typedef struct {name} {name};" for name in words]
        elif not found:
            continue
        elif not line or line.startswith(("//", "#")):
            found[-1].items.append(line)
        else:
            statement = f"{statement}\n{line}".lstrip()
            if statement.endswith(";") and statement.count("{") == statement.count("}"):
                is_type = statement.startswith("typedef")
                found[-1].items.append(statement if is_type else _function(statement, module))
                statement = ""
    return found


def _function(statement: str, module: str) -> CFunction:
    match = _SIGNATURE.fullmatch(" ".join(statement.split()))
    if match is None:
        raise ValueError(f"{TABLE} has a malformed signature: {statement}")
    result, name, listed, failure = match.groups()
    parameters = [_parameter(text) for text in _COMMA.split(listed) if text != "void"]
    return CFunction(name, result, parameters, module, failure or ("-1" if result.startswith("int") else "0"))


def _parameter(declaration: str) -> Parameter:
    name = next(filter(None, _NAME.findall(declaration)[0]))
    return Parameter(declaration.removesuffix(name).strip(), name, declaration)


@cache
def functions() -> dict[str, CFunction]:
    return {x.name: x for header in headers() for x in header.items if isinstance(x, CFunction)}


def modules() -> list[str]:
    return list(dict.fromkeys(x.module for x in functions().values() if x.is_python))


def fingerprint() -> str:
    """Of all that a built library has fixed. One with another fingerprint cannot run on this package."""
    sources = [TABLE, FOLDER / "emit.py", *sorted(NATIVE.glob("*.[ch]"))]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sources)).hexdigest()
