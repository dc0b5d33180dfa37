"""What the options ask for: a model, one of its entry points, and input values."""

import os
import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.api.values.composite import Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.cli import arrays
from tailrace.core import dtypes
from tailrace.core.errors import InvalidArgumentError, OpError, listing, redact
from tailrace.core.paths.urls import scheme_of
from tailrace.saving.load.inferred_signatures import signature_between
from tailrace.saving.load.model import Model, load
from tailrace.saving.load.signatures import Signature

_PATH = re.compile(r"^(\w+://|[.~]*/)\S*$|\w\.\d?[A-Za-z][A-Za-z\d]{0,7}$")  # A URL, a root or an extension


def tags_of(options: Namespace) -> list[str] | None:
    return None if options.tags is None else [tag.strip() for tag in options.tags.split(",") if tag.strip()]


def open_model(options: Namespace, precision: str | None = None) -> Model:
    return load(
        options.path,
        tags_of(options),
        checkpoint=options.checkpoint,
        allow_read=options.allow_read,
        allow_write=options.allow_write,
        precision=precision,
    )


def signature_of(model: Model, options: Namespace, fed: Sequence[str]) -> Signature:
    """With --fetch, the tensors that are `fed` become its inputs."""
    if options.fetch:
        return signature_between("--fetch", model._loaded_from, fed, options.fetch)
    return model.signatures[options.signature] if options.signature else model.default_signature


def resolve(model: Model, options: Namespace) -> tuple[Signature, dict[str, Any]]:
    """The signature to call, and the inputs that were given for it."""
    given: list[tuple[str | None, Any]] = []
    for word in options.input:
        name, value = _split(word)
        if _is_file_of_values(value):
            content = arrays.read(value)
            if name is None and isinstance(content, dict):
                given += [(key, _Loaded(item)) for key, item in content.items()]
                continue
            value = _Loaded(_pick(content, name, value))
        given.append((name, value))
    signature = signature_of(model, options, [name for name, _ in given if name])
    inputs: dict[str, Any] = {}
    for name, value in given:
        key = key_of(signature, name)
        if key in inputs:
            raise InvalidArgumentError(f"input {key!r} is given twice")
        try:
            inputs[key] = (
                value.content if isinstance(value, _Loaded) else _inline(value, signature.inputs[key])
            )
        except OpError as error:
            raise error.at(f"input {key!r}") from None
    return signature, inputs


def output_names(signature: Signature) -> list[str]:
    """A sparse or ragged output has one for each component."""
    return [
        key if isinstance(spec, TensorSpec) else f"{key}.{part}"
        for key, spec in signature.outputs.items()
        for part in ([""] if isinstance(spec, TensorSpec) else spec.component_names)
    ]


def flat_outputs(signature: Signature, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Call it, and give a tensor for each of its `output_names`."""
    results = signature(**inputs)
    parts = (
        part
        for key, spec in signature.outputs.items()
        for part in ([results[key]] if isinstance(spec, TensorSpec) else spec.parts_of(results[key]))
    )
    return dict(zip(output_names(signature), parts, strict=True))


class _Loaded:
    """A value from a file, as opposed to a word that is still to be parsed."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _split(word: str) -> tuple[str | None, Any]:
    name, equals, value = word.partition("=")
    is_whole = not equals or name.startswith(("[", '"', "@", "{")) or scheme_of(word) or os.path.isfile(word)
    return (None, word) if is_whole else (name.strip(), value)


def single_value(word: str, name: str, spec: Spec) -> Any:
    """What `--input NAME=WORD` would feed."""
    return _pick(arrays.read(word), name, word) if _is_file_of_values(word) else _inline(word, spec)


def _is_file_of_values(word: str) -> bool:
    return arrays.suffix_of(word) in arrays.SUFFIXES and not word.startswith("@")


def _pick(content: Any, name: str | None, path: str) -> Any:
    if not isinstance(content, dict) or "dense_shape" in content:
        return content
    if name not in content and len(content) != 1:
        raise InvalidArgumentError(f"{path!r} has no array {name!r}", fix=f"it holds {listing(content)}")
    return content[name] if name in content else next(iter(content.values()))


def key_of(signature: Signature, name: str | None) -> str:
    """An input may be named by its key or by its tensor."""
    keys = list(signature.inputs)
    if name in keys or (name in (None, "arr_0") and len(keys) == 1):
        return name if name in keys else keys[0]
    for key, spec in signature.inputs.items():
        if name and isinstance(spec, TensorSpec) and spec.name in (name, f"{name}:0"):
            return key
    cause = f"there is no input {name!r}" if name else "an input has no name"
    raise InvalidArgumentError(cause, fix=f"use --input NAME=VALUE with {listing(keys)}")


def _inline(word: str, spec: Spec) -> Any:
    if spec.dtype is not dtypes.string or not isinstance(spec, TensorSpec):
        if os.path.isfile(word):
            raise InvalidArgumentError(
                f"the format of {word!r} is unknown", fix="use a .npy, .npz or .json file"
            )
        return arrays.parse_json(word, repr(word if len(word) < 60 else word[:57] + "..."))
    item: Any
    if word.startswith(("[", '"')):
        item = arrays.parse_json(word, "the text")
    elif word.startswith("@"):
        item = arrays.read_bytes(word[1:])
    elif _looks_like_a_path(word):
        shown = redact(word)
        raise InvalidArgumentError(
            f"{shown!r} looks like a file's name, but only .npy, .npz and .json files hold values",
            fix=f"write @{shown} for the file's bytes, or '\"{shown}\"' for this text",
        )
    else:
        item = os.fsencode(word)
    # One string stands for a batch of one, where the input wants a batch.
    return item if isinstance(item, list) else np.array(item, object).reshape((1,) * (spec.shape.rank or 0))


def _looks_like_a_path(word: str) -> bool:
    """Also if there is no such file, since its name may be mistyped."""
    path = os.path.expanduser(word)
    return os.path.lexists(path) or os.path.isdir(os.path.dirname(path)) or bool(_PATH.search(word))
