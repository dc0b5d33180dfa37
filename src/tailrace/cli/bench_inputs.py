"""The requests that `tailrace bench` makes up, from --shape and --length."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tailrace.api.values.composite import Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli.request import key_of
from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import invalid, listing
from tailrace.saving.load.made_up_inputs import made_up
from tailrace.saving.load.signatures import Signature

_Length: TypeAlias = range | str  # What it is drawn from, or the name of one that inputs share.

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_RANGE = re.compile(r"(\d{1,18})(?::(\d{1,18})(?::(\d{1,18}))?)?", re.ASCII)
_SEPARATOR = re.compile(r"[,\s]+|(?<=\d)x(?=\d)")


class Requests:
    """An endless series of a signature's inputs, which is the same on every run."""

    def __init__(
        self,
        signature: Signature,
        given: Mapping[str, Any],
        shape_words: Sequence[str],
        length_words: Sequence[str],
    ) -> None:
        self.given = dict(given)
        self._named = _named_lengths(length_words)
        chosen: dict[str, list[_Length]] = {}
        for word in shape_words:
            name, _, text = word.rpartition("=")
            if (key := key_of(signature, name or None)) in chosen or key in given:
                raise invalid(f"input {key!r} is given twice", fix="give it one --shape or one --input")
            chosen[key] = self._shape_in(text, word)
        if unused := self._named.keys() - {n for shape in chosen.values() for n in shape}:
            name = min(unused)
            raise invalid(
                f"no shape uses the length {name!r}", fix=f"write it in one, as in --shape x={name},128"
            )
        self._shapes: dict[str, Sequence[_Length]] = {}
        self._largest: dict[str, Array] = {}
        for key, spec in signature.inputs.items():
            if key not in given and (key in chosen or key not in signature.defaults):
                shape = self._shapes[key] = chosen[key] if key in chosen else _least_shape(key, spec)
                self._largest[key] = _largest(key, spec, list(map(self._range_of, shape)))

    def _shape_in(self, text: str, word: str) -> list[_Length]:
        parts = filter(None, _SEPARATOR.split(text.strip("[]() ")))
        shape: list[_Length] = [
            part if _NAME.fullmatch(part) else _range_in(part, "shape", word) for part in parts
        ]
        for name in shape:
            if isinstance(name, str) and name not in self._named:
                known = f"; there is {listing(self._named)}" if self._named else ""
                raise invalid(
                    f"cannot read the shape {word!r}: no length is named {name!r}{known}",
                    fix=f"write a number, or add --length {name}=1:32",
                )
        return shape

    def _range_of(self, length: _Length) -> range:
        return self._named[length] if isinstance(length, str) else length

    @property
    def vary(self) -> bool:
        return any(len(self._range_of(n)) > 1 for shape in self._shapes.values() for n in shape)

    @property
    def shapes(self) -> dict[str, Sequence[int | str] | None]:
        """Of each input. A length that changes is text, such as "batch=1:32"."""
        given = {key: getattr(value, "shape", None) for key, value in self.given.items()}
        return given | {key: list(map(self._shown, shape)) for key, shape in self._shapes.items()}

    def _shown(self, length: _Length) -> int | str:
        choices = self._range_of(length)
        text = f"{choices[0]}:{choices[-1]}" + (f":{choices.step}" if choices.step > 1 else "")
        return choices[0] if len(choices) == 1 else f"{length}={text}" if isinstance(length, str) else text

    def __iter__(self) -> Iterator[dict[str, Any]]:
        random = np.random.default_rng(0)

        def draw(choices: range) -> int:
            return choices[random.integers(len(choices))]

        while not self.vary:
            yield self.given | self._largest
        while True:
            named, request = {name: draw(choices) for name, choices in self._named.items()}, dict(self.given)
            for key, shape in self._shapes.items():
                lengths = [named[n] if isinstance(n, str) else draw(n) for n in shape]
                request[key] = self._largest[key].ravel()[: shapes.size(tuple(lengths))].reshape(lengths)
            yield request


def _range_in(text: str, what: str, word: str) -> range:
    if not (found := _RANGE.fullmatch(text)):
        example = "--shape x=8,128 or --shape x=1:32,128" if what == "shape" else "--length batch=1:32"
        raise invalid(f"cannot read the {what} {word!r}", fix=f"write it as {example}")
    low, high, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
    if high < low or not step:
        raise invalid(
            f"{text!r} in {word!r} holds no length",
            fix="write LOW:HIGH or LOW:HIGH:STEP, with a positive step",
        )
    return range(low, high + 1, step)


def _named_lengths(words: Sequence[str]) -> dict[str, range]:
    named: dict[str, range] = {}
    for word in words:
        name, _, text = word.partition("=")
        choices = _range_in(text if _NAME.fullmatch(name) else "", "length", word)
        if name in named:
            raise invalid(f"the length {name!r} is given twice", fix="give each --length its own name")
        named[name] = choices
    return named


def _dense(key: str, spec: Spec) -> TensorSpec:
    if not isinstance(spec, TensorSpec):
        raise invalid(f"the {spec.kind} input {key!r} cannot be made up", fix="give it with --input")
    return spec


def _least_shape(key: str, spec: Spec) -> list[range]:
    if (dims := _dense(key, spec).shape.lengths) is None:
        raise invalid(f"the shape of input {key!r} is unknown", fix=f"give --shape {key}=... or --input")
    return [range(1, 2) if n is None else range(n, n + 1) for n in dims]


def _largest(key: str, spec: Spec, choices: Sequence[range]) -> Array:
    """Each request takes the start of it."""
    shape, dims = tuple(lengths[-1] for lengths in choices), _dense(key, spec).shape.lengths
    for axis, (n, lengths) in enumerate(zip(dims or (), choices, strict=False)):
        if n is not None and len(lengths) > 1:
            raise invalid(
                f"axis {axis} of input {key!r} cannot change: the shape is {shapes.show(dims)}",
                fix=f"write {n} for that axis",
            )
    return made_up(key, spec.dtype, shape)
