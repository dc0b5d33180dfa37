"""Decide which columns of a file feed which inputs of a model, and which are copied as keys.

Names decide wherever they can. The one choice that is made without them, of the columns for a model's only
input, is made only if there is no other way to fill that input, and the user is told of it.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tailrace.api.values.composite import RaggedTensorSpec, SparseTensorSpec, Spec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, shapes
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError, listing
from tailrace.graph.passes.example_features import Feature, features_of
from tailrace.saving.load.signatures import Signature
from tailrace.scoring.blocks import Field, RowShape
from tailrace.scoring.pixel_scaling import takes_byte_range
from tailrace.scoring.readers import Source

_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class Choices:
    """What the user has said. Columns are listed as on the command line: `a,b` or `first:last`."""

    columns: Mapping[str, str] = field(default_factory=dict)  # For inputs and features, by name.
    constants: Mapping[str, Array] = field(default_factory=dict)  # Likewise.
    keys: Sequence[str] | None = None  # By default, the columns that the model does not use.
    no_batch_axis: bool = False
    fills: Mapping[str, float | bytes] = field(default_factory=dict)  # For missing values, by name.


class Feed(NamedTuple):
    """How the rows supply one input."""

    key: str
    row_shape: RowShape
    has_batch_axis: bool
    kind: str = "dense"  # Or "ragged" or "sparse".
    parts: tuple[str, ...] = ()  # The inputs that take its components, if the signature has those instead.


class Examples(NamedTuple):
    """The features of an input whose tf.Examples are built."""

    fields: dict[bytes, int]  # The place of each among the binding's fields.
    constants: dict[bytes, Array]


class Binding(NamedTuple):
    fields: list[Field]  # To read.
    feeds: dict[Feed, int | Examples]  # A number is a place among the fields.
    keys: dict[str, int]
    notes: list[str]  # For the user.


class ModelInputs:
    """The inputs that a signature's outputs depend on, and the features of those that are tf.Examples."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        executable = signature.executable(signature.inputs)
        function = executable.function
        read = {x for node in function.nodes for x in node.inputs} | set(function.results)
        params = {
            spec.label: x for spec, x in zip(executable.specs, function.params, strict=True) if x in read
        }
        self.specs = {key: spec for key, spec in signature.inputs.items() if key in params}
        self.take_byte_range = {
            key
            for key, spec in self.specs.items()
            if isinstance(spec, TensorSpec) and spec.dtype.is_floating and (spec.shape.rank or 0) > 2
            if takes_byte_range(function, params[key])
        }
        self.features = {
            key: found
            for key, spec in self.specs.items()
            if isinstance(spec, TensorSpec) and spec.dtype is dtypes.string
            if (found := features_of(function, params[key])) is not None
        }

    @property
    def names(self) -> list[str]:
        return [*self.specs, *(name for own in self.features.values() for name in own)]

    def feature(self, name: str) -> Feature | None:
        return next((own[name] for own in self.features.values() if name in own), None)


class Binder:
    """Binds one file after another. The first settles the keys, and any columns that were not named."""

    def __init__(self, inputs: ModelInputs, choices: Choices) -> None:
        self.inputs, self.choices = inputs, choices
        self.keys: list[str] | None = None
        self.unnamed_columns: list[str] = []

    @property
    def expected_names(self) -> list[str]:
        """Some that a header probably has."""
        lists = [*self.choices.columns.values(), *(self.choices.keys or ())]
        named = [name for text in lists for name in (text, *text.replace(":", ",").split(","))]
        return [*self.inputs.names, *named, *self.unnamed_columns]

    def bind(self, source: Source) -> Binding:
        try:
            return _FileBinder(self, source).binding
        except OpError as error:
            raise error if error.places else error.at(source.origin.name) from None


class _FileBinder:
    def __init__(self, binder: Binder, source: Source) -> None:
        self._binder, self._source, self._choices = binder, source, binder.choices
        self._signature, self._features = binder.inputs.signature, binder.inputs.features
        self.binding = Binding([], {}, {}, [])
        self._used: set[str] = set()
        named_keys = [name for text in self._choices.keys or () for name in self._listed(text, True)]
        self._named_keys = list(dict.fromkeys(named_keys))
        specs = {key: spec for key, spec in binder.inputs.specs.items() if key not in self._choices.constants}
        if not specs:
            raise InvalidArgumentError("the model has no input left for the rows to feed")
        parts = [part for key in list(specs) for part in self._bind_components(key)]
        specs = {key: spec for key, spec in specs.items() if key not in parts}
        unbound = [key for key, spec in specs.items() if not self._bind_by_name(key, spec)]
        required = [key for key in unbound if key not in self._signature.defaults]
        if not (required or self.binding.feeds):
            required = unbound
        if len(required) == 1 and self._bind_unnamed(required[0], specs[required[0]]):
            unbound.remove(required.pop())
        if required:
            raise self._no_column(f"the input{_plural(required)} {listing(required)}", required[0])
        if unbound:
            self._note(f"inputs that have no column, and so take their defaults: {listing(unbound)}")
        self._bind_keys()

    def _note(self, text: str) -> None:
        self.binding.notes.append(text)

    def _add(self, wanted: Field) -> int:
        self._used.update(wanted.parts or [wanted.name])
        self.binding.fields.append(wanted)
        return len(self.binding.fields) - 1

    def _add_for(self, name: str, wanted: Field) -> int:
        """For an input or a feature."""
        if (fill := self._choices.fills.get(name)) is not None and wanted.varies:
            fill = None
            self._note(f"--fill does not apply to {name!r}, whose length varies")
        takes_byte_range = name in self._binder.inputs.take_byte_range
        return self._add(replace(wanted, fill=fill, takes_byte_range=takes_byte_range))

    def _no_column(self, what: str, name: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"there is no column for {what}; the columns are {listing(self._source.columns)}",
            fix=f"name the columns, as in --columns {name}=COLUMN or --columns {name}=FIRST:LAST, "
            f"or give one value for all rows with --constant {name}=VALUE",
        )

    def _listed(self, text: str, may_come_later: bool = False) -> list[str]:
        """A column's own name may have a comma or a colon."""
        source, every = self._source, list(self._source.columns)
        if (whole := source.find(text)) is not None:
            return [whole]
        if "," in text:
            return [name for piece in text.split(",") for name in self._listed(piece, may_come_later)]
        for at in (at for at, mark in enumerate(text) if mark == ":"):
            first, last = source.find(text[:at]), source.find(text[at + 1 :])
            if first is not None and last is not None:
                if not (run := every[every.index(first) : every.index(last) + 1]):
                    raise InvalidArgumentError(f"column {first!r} comes after {last!r}, so {text!r} is empty")
                return run
        if may_come_later and not source.has_all_columns:
            self._note(f"the first rows of {source.origin.name} have no column {text!r}")
            return [text]
        return [source.require(text)]

    def _columns_of(self, name: str, size: int | None) -> list[str]:
        """Those that the user has given for an input or a feature, or else those of its name."""
        if name in self._choices.columns:
            return self._listed(self._choices.columns[name])
        for spelling in (name, name.removesuffix(":0")):
            if (found := self._source.find(spelling)) is not None:
                return [found]
        spread = [f"{name}_{k}" for k in range(min(size or 0, len(self._source.columns)) + 1)]
        is_spread = size and [x in self._source.columns for x in spread] == [True] * size + [False]
        return spread[:-1] if is_spread else []

    def _layouts(self, spec: Spec) -> list[tuple[RowShape | None, bool]]:
        """The shapes that a row's value may have, likeliest first, and if each leaves a batch axis."""
        shape = spec.shape.lengths
        whole = [(shape, False)]
        if self._choices.no_batch_axis or shape == ():
            return whole
        if shape is None:
            return [(None, True)]
        is_picture = self._source.format == "images" and len(shape) == 3 and shape[2] in _CHANNEL_COUNTS
        outputs = [x.shape.lengths for x in self._signature.outputs.values()]
        is_echoed = all(x is None or x[:1] in ((None,), shape[:1]) for x in outputs)
        has_axis = shape[0] in (None, 1) or is_echoed
        return [(shape[1:], True), *whole] if has_axis and not is_picture else whole

    def _bind_components(self, key: str) -> tuple[str, ...]:
        """TensorFlow 2 saves a ragged input as the inputs `x` and `x_1`, and a sparse one with `x_2`."""
        inputs, parts = self._signature.inputs, (key, f"{key}_1", f"{key}_2")
        if parts[1] not in inputs or parts[1] in self._choices.constants or self._columns_of(parts[1], None):
            return ()
        forms = [(inputs[x].dtype, inputs[x].shape.lengths) for x in parts if x in inputs]
        columns = self._columns_of(key, None)
        if len(columns) != 1 or forms[1][1] != (None,) or not (shape := forms[0][1]):
            return ()
        if forms[::2] == [(dtypes.int64, (None, 2)), (dtypes.int64, (2,))]:
            feed, dtype = Feed(key, (None,), True, "sparse", parts), forms[1][0]
        elif forms[1][0].is_integer and shape[0] is None and self._source.columns[columns[0]].shape:
            feed, dtype = Feed(key, shape, True, "ragged", parts[:2]), forms[0][0]
        else:
            return ()
        self.binding.feeds[feed] = self._add(_field(columns, dtype, feed.row_shape))
        self._note(f"inputs {listing(feed.parts)} are taken for the parts of one {feed.kind} tensor")
        return feed.parts

    def _bind_by_name(self, key: str, spec: Spec) -> bool:
        row_shape = self._layouts(spec)[0][0]
        columns = self._columns_of(key, shapes.size(row_shape))
        if (features := self._features.get(key)) and key not in self._choices.columns:
            chosen = {*self._choices.columns, *self._choices.constants, *self._choices.fills}
            is_chosen = not chosen.isdisjoint(features)
            if self._source.format == "tfrecord" and not is_chosen:
                self._pass_records(key, spec, features)
                return True
            if is_chosen or not columns or any(self._source.find(name) is not None for name in features):
                self._build_examples(key, spec, features)
                return True
        if columns:
            self._bind_input(key, spec, columns)
        return bool(columns)

    def _bind_unnamed(self, key: str, spec: Spec) -> bool:
        source, earlier = self._source, self._binder.unnamed_columns
        is_text, main = spec.dtype is dtypes.string, source.main_column
        if main is not None and main not in self._used and (is_text or source.format != "tfrecord"):
            self._bind_input(key, spec, [main])
            return True
        if key in self._features:
            raise UnimplementedError(
                f"input {key!r} takes SequenceExamples or other records that columns cannot make up",
                fix=f"score a TFRecord file, or name a column of such records with --columns {key}=COLUMN",
            )
        if self.binding.feeds:
            return False
        if any(source.find(name) is not None for name in earlier):
            self._bind_input(key, spec, list(map(source.require, earlier)))
            return True
        free = [name for name in source.columns if name not in (main, *self._named_keys, *source.row_labels)]
        alike = [x for x in free if (source.columns[x].dtype is dtypes.string) == is_text]
        sizes = [shapes.size(shape) for shape, _ in self._layouts(spec)]
        lists = [name for name in alike if source.columns[name].shape]
        if len(lists) == 1 and sizes[0] != 1 and len(alike) not in sizes:
            columns = lists
        elif len(alike) in sizes or len(free) in sizes or len(free) == 1:
            columns = alike if len(alike) in sizes else free
        elif (size := sizes[0]) is not None and (len(alike) > size or 1 < len(alike) < size):
            kind = "text" if is_text else "numeric"
            raise InvalidArgumentError(
                f"input {key!r} takes {size} value{'s' * (size != 1)} from each row, but no column has its "
                f"name, and there are {len(alike)} {kind} columns: {listing(alike)}",
                fix=f"name the input's columns, as in --columns {key}={'A' if size == 1 else 'FIRST:LAST'}, "
                + ("or name the others with --key" if len(alike) > size else "or add those that are lacking"),
            )
        else:
            return False
        if len(earlier) > 1 and len(columns) > 1:
            raise InvalidArgumentError(
                f"input {key!r} took the columns {_run_of(earlier)} of an earlier file, but this one has "
                f"{_run_of(columns)}",
                fix="give the columns the same names in every file, or score this one apart",
            )
        self._bind_input(key, spec, columns)
        self._binder.unnamed_columns = columns
        self._note(f"input {key!r} takes the column{_plural(columns)} {_run_of(columns)}")
        return True

    def _bind_input(self, key: str, spec: Spec, columns: list[str]) -> None:
        layouts = self._layouts(spec)
        if not isinstance(spec, TensorSpec):
            layouts = [(_list_shape(key, spec), True)]
        if len(columns) > 1:
            fits = [(fitted, axis) for shape, axis in layouts if (fitted := _fitted(shape, len(columns)))]
            if not fits:
                raise _misfit(f"input {key!r}", layouts[0][0], columns)
            shape, has_axis = fits[0]
        else:
            held = self._source.columns[columns[0]].shape or ()
            same_rank = (x for x in layouts if held and x[0] is not None and len(x[0]) == len(held))
            declared, has_axis = next(same_rank, layouts[0])
            shape = held if declared is None else declared
        feed = Feed(key, shape, has_axis, "dense" if isinstance(spec, TensorSpec) else spec.kind)
        self.binding.feeds[feed] = self._add_for(key, _field(columns, spec.dtype, shape))

    def _pass_records(self, key: str, spec: Spec, features: Mapping[str, Feature]) -> None:
        self._bind_input(key, spec, [str(self._source.main_column)])
        self._used.update(features)
        self._note_absent({x: features[x] for x in features if x not in self._source.columns})

    def _build_examples(self, key: str, spec: Spec, features: Mapping[str, Feature]) -> None:
        examples, absent = Examples({}, {}), {}
        for name, feature in features.items():
            shape = feature.shape
            if name in self._choices.constants:
                examples.constants[feature.key] = self._choices.constants[name]
                continue
            if not (columns := self._columns_of(name, shapes.size(shape))):
                absent[name], columns = feature, [name]
                if self._source.has_all_columns:
                    continue
            if len(columns) > 1 and not (shape := _fitted(shape, len(columns))):
                raise _misfit(f"feature {name!r}", feature.shape, columns)
            examples.fields[feature.key] = self._add_for(
                name, _field(columns, feature.dtype, shape, not feature.is_required)
            )
        required = [name for name, feature in absent.items() if feature.is_required]
        if lacking := required or (list(absent) if len(absent) == len(features) else []):
            raise self._no_column(f"the model's feature{_plural(lacking)} {listing(lacking)}", lacking[0])
        self._note_absent(absent)
        declared, has_axis = self._layouts(spec)[0]
        if any(length not in (None, 1) for length in declared or ()):
            raise UnimplementedError(f"input {key!r} takes several tf.Examples for each row")
        self.binding.feeds[Feed(key, (1,) * len(declared or ()), has_axis)] = examples

    def _note_absent(self, features: Mapping[str, Feature]) -> None:
        if described := [f"{name!r} ({_default_of(x)})" for name, x in features.items() if not x.is_required]:
            where = "" if self._source.has_all_columns else " in the first rows"
            self._note(
                f"features that have no column{where}, and so take their defaults: {', '.join(described)}"
            )

    def _bind_keys(self) -> None:
        source, binder = self._source, self._binder
        unused = [name for name in source.columns if name not in self._used and name != source.main_column]
        if binder.keys is None:
            binder.keys = unused if self._choices.keys is None else self._named_keys
        found = {name: source.find(name) for name in binder.keys}
        for name, column in found.items():
            is_optional = column is None or not source.has_all_columns
            self.binding.keys[name] = self._add(Field(column or name, is_optional=is_optional))
        if self._choices.keys is None and (more := [name for name in unused if name not in found.values()]):
            self._note(f"columns that are left out, since the first file lacks them: {listing(more)}")


def _field(columns: Sequence[str], dtype: DType, shape: RowShape, is_optional: bool = False) -> Field:
    return Field(columns[0], dtype, shape, is_optional, tuple(columns) if len(columns) > 1 else ())


def _fitted(shape: RowShape | None, count: int) -> RowShape:
    """With `count` elements, or else empty."""
    if shape is None:
        return (count,)
    known = math.prod(length for length in shape if length is not None)
    if shape.count(None) == 1 and known and not count % known:
        return tuple(count // known if length is None else length for length in shape)
    return shape if None not in shape and known == count else ()


def _misfit(what: str, shape: RowShape | None, columns: Sequence[str]) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{what} takes a value of shape {shapes.show(shape)} from each row, "
        f"which the {len(columns)} columns {_run_of(columns)} cannot fill",
        fix="give --columns a column for each element, or one column of lists",
    )


def _list_shape(key: str, spec: Spec) -> RowShape:
    """Of one row of a sparse or ragged input."""
    if isinstance(spec, RaggedTensorSpec) and spec.ragged_rank == 1:
        return (None, *(spec.components[0].shape.lengths or ())[1:])
    if isinstance(spec, SparseTensorSpec) and spec.shape.rank in (None, 2):
        return (None,)
    raise UnimplementedError(
        f"input {key!r} is a {getattr(spec, 'kind', '')} tensor that needs more than a list from each row",
        fix="choose another --signature, or call the model from Python",
    )


def _default_of(feature: Feature) -> str:
    if None in feature.shape:
        return "no values"
    with suppress(ValueError):
        value = np.asarray(feature.default).item()
        if value is not None:
            return repr(value.decode(errors="replace")) if isinstance(value, bytes) else f"{value:g}"
    return "the model's own"


def _plural(names: Sequence[str]) -> str:
    return "s" * (len(names) > 1)


def _run_of(names: Sequence[str]) -> str:
    return listing(names) if len(names) <= 20 else f"{listing(names[:8])}, ..., {listing(names[-4:])}"
