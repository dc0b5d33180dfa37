"""What is known of an op that is being built, apart from the values of its inputs.

A draft never changes: each step leads to another. Programs build the same few ops again and again, so
equal drafts are one object, which remembers where each step led and what it was bound to. Inference
and checks then run once, and a later step costs one look-up.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from tailrace.core.bound_op import BoundOp
from tailrace.core.dtypes import DType
from tailrace.core.opdef import Argument, OpDef
from tailrace.runtime.eager.op_attrs import OpAttrs

_MOST_REMEMBERED = 8192  # entries, in all tables together
_LONGEST_REMEMBERED = 128  # of a string or a list
_DEEPEST = 2  # A list of shapes, or of strings.
_ATOMS = (bool, int, DType, type(None))

blanks: dict[Hashable, "Draft"] = {}  # by the op, or the name of the function
_drafts: dict[Hashable, "Draft"] = {}  # by all that they hold
_tables: list[dict[Hashable, "Draft"]] = []  # once for each entry


class Draft:
    """The methods do a step's work, and note its result in `after`, where callers look first."""

    __slots__ = ("after", "attrs", "bound", "inferred", "is_shared", "op", "types", "upcoming")

    def __init__(
        self,
        op: OpDef | None,
        attrs: OpAttrs,
        inferred: frozenset[str],
        types: tuple[tuple[DType, ...], ...] | None,
    ) -> None:
        self.op, self.attrs = op, attrs
        self.inferred = inferred  # the attributes that inputs, and not the caller, have set
        self.types = types  # of each argument so far, or None once inference has ended
        rest = op.inputs[len(types) :] if op and types is not None else ()
        self.upcoming: Argument | None = rest[0] if rest else None
        # By an input's dtype, a list's tuple of them, an `attr_step`, or None for discarding the inputs.
        self.after: dict[Hashable, Draft] = {}
        self.bound: tuple[BoundOp, list[DType]] | None = None  # with the dtypes that it takes
        self.is_shared = False

    @staticmethod
    def blank(op: OpDef | None, name: str) -> "Draft":
        return _remember(blanks, op or name, _shared(Draft(op, OpAttrs(name), frozenset(), ())))

    def without_inputs(self) -> "Draft":
        return self._step(None, Draft(self.op, self.attrs, self.inferred, ()))

    def with_input(self, dtype: DType) -> "Draft":
        if self.upcoming is None or self.upcoming.is_list:
            return self._step(dtype, Draft(self.op, self.attrs, self.inferred, None))
        return self._step(dtype, self._inferring((dtype,)))

    def with_input_list(self, types: tuple[DType, ...]) -> "Draft":
        if self.upcoming is None:
            return Draft(self.op, self.attrs, self.inferred, None) if self.types is not None else self
        draft = self._inferring(types)
        return self._step(types, draft) if len(types) <= _LONGEST_REMEMBERED else draft

    def _inferring(self, given: tuple[DType, ...]) -> "Draft":
        op: Any = self.op
        earlier, attrs, inferred = self.types or (), self.attrs.copy(), set(self.inferred)
        argument, types = op.inputs[len(earlier)], (*earlier, given)
        is_said = any(x.type == argument.type and _is_plain(x) for x in op.inputs[: len(earlier)])
        if argument.is_list or not is_said:
            implied = op.attrs_from_inputs([*types, *[()] * (len(op.inputs) - len(types))])
            for name in (argument.count, argument.type):
                if isinstance(name, str) and name in implied and (name not in attrs or name in inferred):
                    attrs.set(name, implied[name], op.attrs[name].kind)
                    inferred.add(name)
        return Draft(op, attrs, frozenset(inferred), types)

    def with_attr(self, name: str, value: Any, kind: str | None) -> "Draft":
        declared = self.op.attrs.get(name) if self.op else None
        (attrs := self.attrs.copy()).set(name, value, kind, declared.kind if declared else None)
        draft = Draft(self.op, attrs, self.inferred - {name}, self.types)
        return self._step(step, draft) if (step := attr_step(name, value, kind)) else draft

    def _step(self, step: Hashable, draft: "Draft") -> "Draft":
        draft = _shared(draft)
        return _remember(self.after, step, draft) if self.is_shared and draft.is_shared else draft


def attr_step(name: str, value: Any, kind: str | None) -> Hashable:
    """None for what is not remembered, since it is large, or would keep a function or an array alive."""
    form: Any = type(value)
    if form in _ATOMS:
        return name, kind, form, value
    return None if (key := _key(value)) is None else (name, kind, key)


def _key(value: Any, depth: int = _DEEPEST) -> Hashable:
    """It tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    form: Any = type(value)
    if form in _ATOMS:
        return form, value
    if form is float:
        return form, value.hex()
    if form not in (str, bytes, list, tuple) or not depth or len(value) > _LONGEST_REMEMBERED:
        return None
    return (form, value) if form in (str, bytes) else _keys(value, depth - 1)


def _keys(values: Sequence[Any], depth: int = _DEEPEST) -> Hashable:
    if set(map(type, values)) == {int}:
        return list, *values
    return None if None in (keys := tuple([_key(x, depth) for x in values])) else keys


def _shared(draft: Draft) -> Draft:
    attrs = draft.attrs
    if (values := _keys([*attrs.values()])) is None or sum(map(len, draft.types or ())) > _LONGEST_REMEMBERED:
        return draft
    draft.is_shared = True
    key = draft.op, attrs.op_name, tuple(attrs.kinds.items()), values, draft.inferred, draft.types
    return _drafts.get(key) or _remember(_drafts, key, draft)


def _remember(table: dict[Hashable, Draft], key: Hashable, draft: Draft) -> Draft:
    if len(_tables) >= _MOST_REMEMBERED:
        for full in _tables[:]:
            full.clear()
        _tables.clear()
    table[key] = draft
    _tables.append(table)
    return draft


def _is_plain(argument: Argument) -> bool:
    return not (argument.is_list or argument.is_reference)
