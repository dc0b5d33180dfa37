"""TensorFlow's spec strings for an op's attributes and arguments.

attribute   name: kind [>= minimum] [= default]     kind: int, list(shape), {float, int32}, {'a', 'b'}
argument    name: type                              type: int32, T, N * T, Ref(T)
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from google.protobuf import text_format

from tailrace.core import dtypes, protos
from tailrace.core.attrs import NUMBERS, REAL, Attr
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, OpError, listing
from tailrace.graph.proto.importer import ImportedLibrary
from tailrace.graph.proto.messages import FIELDS

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ATTR = re.compile(
    rf"""(?P<name>[a-zA-Z]\w*) \s*:\s* (?P<list>list\s*\(\s*)?
    (?: (?P<kind>\w+) | \{{ (?P<choices>(?:{_QUOTED}|[\w\s,])*) \}} ) (?(list)\s*\))
    (?:\s*>=\s*(?P<minimum>-?\d{{1,18}}))? (?:\s*=(?P<default>.+))?""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ARGUMENT = re.compile(
    r"([a-z][a-z0-9_]*)\s*:\s*(Ref\s*\(\s*)?(?:(\w+)\s*\*\s*)?(\w+)(?(2)\s*\))",
    re.ASCII,
)
_QUANTIZED = [dtype for dtype in dtypes.ALL if dtype.is_quantized]
_FAMILIES = {
    name: sorted(members, key=lambda dtype: dtype.as_datatype_enum)
    for name, members in {
        "numbertype": [*NUMBERS.members, *_QUANTIZED],
        "numerictype": [*NUMBERS.members, *_QUANTIZED],
        "realnumbertype": REAL.members,
        "realnumerictype": REAL.members,
    }.items()
} | {"quantizedtype": _QUANTIZED}


def parse(inputs: Sequence[str], outputs: Sequence[str], attrs: Sequence[str]) -> tuple[str, dict[str, Attr]]:
    """The signature and attributes, as `OpDef` takes them."""
    declared: dict[str, Attr] = {}
    names: set[str] = set()
    for spec in _each(attrs):
        with _reading(spec):
            name, attr = _attr(spec.strip())
            declared[_claim(name, names)] = attr
    sides: list[list[str]] = [[], []]
    for side, specs in zip(sides, (inputs, outputs), strict=True):
        for spec in _each(specs):
            with _reading(spec):
                name, kind = _argument(spec.strip(), declared)
                side.append(f"{_claim(name, names)}: {kind}")
    return " -> ".join(map(", ".join, sides)), declared


def _each(specs: Any) -> Sequence[str]:
    specs = [specs] if isinstance(specs, str) else specs
    if not isinstance(specs, list | tuple) or not all(isinstance(spec, str) for spec in specs):
        raise InvalidArgumentError(f"expected a list of spec strings, such as ['x: T'], but got {specs!r}")
    return specs


@contextmanager
def _reading(spec: str) -> Iterator[None]:
    try:
        yield
    except OpError as error:
        raise InvalidArgumentError(error.cause, fix=error.fix).at(f"spec {spec!r}") from None


def _claim(name: str, taken: set[str]) -> str:
    if name in taken:
        raise InvalidArgumentError(f"the name {name!r} is used twice")
    taken.add(name)
    return name


def _attr(spec: str) -> tuple[str, Attr]:
    if not (match := _ATTR.fullmatch(spec)):
        raise InvalidArgumentError(
            "it is malformed", fix="write it like 'n: int >= 2 = 4' or 'T: {float, half}'"
        )
    kind, choices = _kind(match["kind"], match["choices"])
    kind = f"list({kind})" if match["list"] else kind
    minimum = None if match["minimum"] is None else int(match["minimum"])
    if minimum is not None and kind != "int" and (not match["list"] or minimum < 0):
        raise InvalidArgumentError("only an int, or the length of a list, can have such a minimum")
    attr = Attr(kind, choices=choices, minimum=minimum)
    if match["default"] is not None:
        attr = replace(attr, default=attr.check(match["name"], _value(kind, match["default"])))
    return match["name"], attr


def _kind(word: str | None, choices: str | None) -> tuple[str, tuple[Any, ...] | None]:
    if word in FIELDS:
        return word, None
    if word is not None and word not in _FAMILIES:
        raise InvalidArgumentError(
            f"there is no kind of attribute called {word!r}", fix=f"use {listing([*FIELDS, *_FAMILIES])}"
        )
    text = (word or choices or "").strip().removesuffix(",")
    if text.startswith(("'", '"')):
        return "string", Attr("list(string)").check("choices", _value("list(string)", f"[{text}]"))
    words = map(str.strip, text.split(","))
    return "type", tuple(dict.fromkeys(x for name in words for x in _FAMILIES.get(name) or [_dtype(name)]))


def _dtype(name: str) -> DType:
    if name not in dtypes.BY_NAME:
        raise InvalidArgumentError(f"{name!r} is neither a dtype nor a type attribute of the op")
    return dtypes.BY_NAME[name]


def _value(kind: str, text: str) -> Any:
    """It is written as in a text proto: true, 'text', DT_FLOAT, [1, 2], { dim { size: 2 } }."""
    is_list, text = kind.startswith("list("), text.strip()
    field = FIELDS[kind[5:-1] if is_list else kind]
    if is_list != text.startswith("["):
        raise InvalidArgumentError(f"{text} is not a value of kind {kind}")
    try:
        source = f"list {{ {field}: {text} }}" if is_list else f"{field}: {text}"
        return ImportedLibrary(protos.GraphDef()).decode(text_format.Parse(source, protos.AttrValue()))
    except text_format.ParseError as error:
        raise InvalidArgumentError(f"{text} is not a value of kind {kind} ({error})") from None


def _argument(spec: str, attrs: dict[str, Attr]) -> tuple[str, str]:
    if not (match := _ARGUMENT.fullmatch(spec)):
        fix = "write it like 'x: T', 'ids: int64' or 'parts: N * T', with a name in lower case"
        raise InvalidArgumentError("it is malformed", fix=fix)
    name, reference, count, kind = match.groups()
    if kind not in attrs:
        kind = _dtype(kind).name
    elif attrs[kind].kind not in (("type",) if count else ("type", "list(type)")):
        raise InvalidArgumentError(
            f"attribute {kind!r} is of kind {attrs[kind].kind}, and cannot be its type"
        )
    if count and (count not in attrs or attrs[count].kind != "int" or (attrs[count].minimum or 0) < 0):
        raise InvalidArgumentError(f"its length {count!r} must be an int attribute that cannot be negative")
    for length in filter(attrs.__contains__, (count, kind)):
        if attrs[length].kind != "type" and attrs[length].minimum is None:
            attrs[length] = replace(attrs[length], minimum=1)  # TensorFlow's rule for lists of tensors.
    kind = f"{count}*{kind}" if count else kind
    return name, f"Ref({kind})" if reference else kind
