"""The elements of datasets, as programs see them and as ops do.

A program's element is a tensor, a composite or None, or tuples and dicts of these. Lists are tensors. Ops see
a flat list of tensors, in which a sparse or ragged tensor is one variant, and so is batched like any other.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, ClassVar

import numpy as np

from tailrace.api.values.composite import RaggedTensorSpec, SparseTensorSpec, spec_of
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec, register
from tailrace.core import dtypes, nest
from tailrace.core.caches import cached_property
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.tensor import Tensor
from tailrace.ops.data.cursors import Element


@register("tf.NoneTensorSpec")
class NoneTensorSpec(TypeSpec):
    """That of a None among an element's parts."""

    value_type = type(None)
    _component_specs = ()

    def _serialize(self) -> tuple[()]:
        return ()

    def _to_components(self, value: None) -> tuple[()]:
        return ()

    def _from_components(self, components: Any) -> None:
        return None

    def _batch(self, batch_size: int | None) -> "NoneTensorSpec":
        return self

    def _unbatch(self) -> "NoneTensorSpec":
        return self


def is_container(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, nest.Composite):
        return False
    return (
        isinstance(value, tuple | Mapping)
        or hasattr(kind, "__attrs_attrs__")
        or hasattr(kind, "__tf_flatten__")
    )


def map_parts(function: Callable[..., Any], element: Any, *others: Any) -> Any:
    """Apply it to each part of the element, and to whatever the others have in that place."""
    if not is_container(element):
        return function(element, *others)
    children, outline = nest.open_one_level(element)
    columns = [children]
    for other in others:
        parts, found = nest.open_one_level(other)
        are_sequences = isinstance(element, tuple) and isinstance(other, list | tuple)
        if not (are_sequences and len(parts) == len(children)):
            nest.check_same(outline, found, "an element and what goes with it")
        columns.append(parts)
    return outline.fill(map_parts(function, *row) for row in zip(*columns, strict=True))


def parts_of(element: Any, *others: Any) -> list[tuple[Any, ...]]:
    """What `map_parts` would pass to its function."""
    found: list[tuple[Any, ...]] = []
    map_parts(lambda *parts: found.append(parts), element, *others)
    return found


def map_specs(function: Callable[[Any], Any], element_spec: Any) -> Any:
    return nest.map_leaves(function, element_spec, expand_composites=False)


def normalized(element: Any) -> Any:
    """With a tensor for each part that is neither a composite nor None."""
    return map_parts(_normalized_part, element)


def _shared_dtype(part: Any) -> Any:
    """That of lists of arrays which all have one. Here, unlike in `constant`, their integers keep it."""
    if not isinstance(part, list):
        return dtypes.from_numpy(part.dtype) if isinstance(part, np.ndarray) else None
    first = _shared_dtype(part[0]) if part else None
    return first if first is not None and all(_shared_dtype(x) is first for x in part[1:]) else None


def _normalized_part(part: Any) -> Any:
    if part is None or isinstance(part, nest.Composite):
        return part
    if not (isinstance(part, list) and part and all(isinstance(spec_of(x), HandleSpec) for x in part)):
        return convert_to_tensor(part, _shared_dtype(part) if isinstance(part, list) else None)
    layout = Layout(reduce(partial(common_spec, what="the list's datasets"), map(spec_of, part)))
    return Layout(batched_spec(layout.spec, len(part))).pack([raw.Pack([layout.flatten(x)[0] for x in part])])


def element_spec_of(element: Any) -> Any:
    """Of a normalized element."""

    def part_spec(part: Any) -> TypeSpec:
        if isinstance(part, Tensor):
            return TensorSpec(part.dims, part.dtype)
        if not isinstance(spec := NoneTensorSpec() if part is None else spec_of(part), TypeSpec):
            raise invalid(f"a {type(part).__name__} cannot be part of a dataset's element", also=TypeError)
        return spec

    return map_parts(part_spec, element)


def _batching(spec: Any, method: str) -> Callable[..., Any]:
    if not hasattr(spec, method):
        raise invalid(f"values of {spec!r} cannot be batched or sliced", also=TypeError)
    return getattr(spec, method)


def batched_spec(element_spec: Any, batch_size: int | None) -> Any:
    return map_specs(lambda spec: _batching(spec, "_batch")(batch_size), element_spec)


def unbatched_spec(element_spec: Any) -> Any:
    return map_specs(lambda spec: _batching(spec, "_unbatch")(), element_spec)


def common_spec(first: Any, second: Any, what: str) -> Any:
    """The most exact that covers both."""

    def common(a: TypeSpec, b: Any) -> TypeSpec:
        if (found := a.most_specific_common_supertype([b])) is None:
            raise invalid(
                f"{what} must have like elements, but have {first!r} and {second!r}", also=TypeError
            )
        return found

    return map_parts(common, first, second)


def are_compatible(first: Any, second: Any) -> bool:
    try:
        return all(a.is_compatible_with(b) for a, b in parts_of(first, second))
    except InvalidArgumentError:
        return False


def _leaves(value: Any) -> list[Any]:
    return nest.flatten(value, expand_composites=False)[0]


def _flat_specs(spec: Any) -> Iterator[TensorSpec]:
    if isinstance(spec, TensorSpec):
        yield spec
    elif isinstance(spec, SparseTensorSpec | RaggedTensorSpec):
        yield TensorSpec(None, dtypes.variant)
    elif isinstance(spec, TypeSpec):
        for part in _leaves(spec._component_specs):
            yield from _flat_specs(part)
    elif spec is not None:
        raise invalid(f"expected a TypeSpec, such as a TensorSpec, but got {spec!r}", also=TypeError)


def _encoded(spec: Any, value: Any, by_rows: bool) -> list[Tensor]:
    if isinstance(spec, TensorSpec):
        return [convert_to_tensor(value, spec.dtype)]
    if isinstance(spec, SparseTensorSpec):
        serialize = raw.SerializeManySparse if by_rows else raw.SerializeSparse
        return [serialize(*spec.split(value), out_type=dtypes.variant)]
    if isinstance(spec, RaggedTensorSpec):
        values, *splits = spec.parts_of(value) if spec.ragged_rank else [value]
        return [
            raw.RaggedTensorToVariant(splits, values, batched_input=by_rows, Tsplits=spec.row_splits_dtype)
        ]
    if spec is None:
        return []
    pairs = zip(_leaves(spec._component_specs), _leaves(spec._to_components(value)), strict=True)
    return [x for part_spec, part in pairs for x in _encoded(part_spec, part, by_rows)]


def _decoded(spec: Any, tensors: Iterator[Tensor]) -> Any:
    if isinstance(spec, TensorSpec):
        return next(tensors)
    if isinstance(spec, SparseTensorSpec):
        parts = raw.DeserializeSparse(next(tensors), dtype=spec.dtype)
    elif isinstance(spec, RaggedTensorSpec):
        *splits, values = raw.RaggedTensorFromVariant(
            next(tensors),
            input_ragged_rank=-1,
            output_ragged_rank=spec.ragged_rank,
            Tvalues=spec.dtype,
            Tsplits=spec.row_splits_dtype,
        )
        parts = values, *splits
    else:
        return spec and spec._from_components(
            map_specs(lambda x: _decoded(x, tensors), spec._component_specs)
        )
    for part, declared in zip(parts, spec.components, strict=True):
        if type(part) is not Tensor:
            part.set_shape(declared.shape if spec.components[1:] else spec.shape)
    return spec.join(parts)


class Layout:
    """How the elements of one spec become flat lists of tensors, and back."""

    def __init__(self, element_spec: Any) -> None:
        self.spec = element_spec
        self._specs, self._structure = nest.flatten(element_spec, expand_composites=False)
        self.flat = [x for spec in self._specs for x in _flat_specs(spec)]
        self.types = [x.dtype for x in self.flat]
        self.shapes = [x.shape.lengths for x in self.flat]
        self.is_dense = all(isinstance(spec, TensorSpec) for spec in self._specs)

    @property
    def attrs(self) -> dict[str, Any]:
        return {"output_types": self.types, "output_shapes": self.shapes}

    def flatten(self, element: Any, by_rows: bool = False) -> list[Tensor]:
        """`by_rows` gives tensors whose slices are those of the element's."""
        return [x for spec, part in parts_of(self.spec, element) for x in _encoded(spec, part, by_rows)]

    def pack(self, tensors: Sequence[Tensor]) -> Any:
        rest = iter(tensors)
        return self._structure.fill([_decoded(spec, rest) for spec in self._specs])

    @cached_property
    def pack_arrays(self) -> Callable[[Element], Any]:
        """`pack`, for the arrays that an eager iterator finds. Each call in Python counts here."""
        types, structure = self.types, self._structure
        if not self.is_dense:
            return lambda arrays: self.pack([*map(Tensor, arrays, types)])
        if structure is nest.LEAF:
            return lambda arrays: Tensor(arrays[0], types[0])
        build = structure.build if all(child is nest.LEAF for child in structure.children) else None
        return lambda arrays: (build or structure.fill)([*map(Tensor, arrays, types)])


class HandleSpec(TypeSpec):
    """That of a dataset, an iterator or an optional: one tensor, with elements behind it."""

    handle_dtype = dtypes.variant
    saved_as: ClassVar[str]  # its class in a SavedModel

    def __init__(self, element_spec: Any) -> None:
        self.element_spec = element_spec

    @property
    def _element_spec(self) -> Any:
        return self.element_spec

    @classmethod
    def from_value(cls, value: Any) -> Any:
        return value._type_spec

    def _serialize(self) -> tuple[Any, ...]:
        return (self.element_spec,)

    @property
    def _component_specs(self) -> Any:
        return [TensorSpec((), self.handle_dtype)]

    def _to_components(self, value: Any) -> Any:
        return [value._variant_tensor]

    def _from_components(self, components: Any) -> Any:
        return self.value_type(*_leaves(components), self.element_spec)


def legacy_spec(types: Any, declared: Any = None) -> Any:
    """From TF1's way to describe dense elements: a structure of dtypes, and one of shapes."""
    if declared is None:
        return map_parts(lambda dtype: TensorSpec(None, dtype), types)
    return map_parts(lambda dtype, shape: TensorSpec(shape, dtype), types, declared)
