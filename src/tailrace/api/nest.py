"""`tr.nest`: nested sequences, mappings and `attrs` instances, as `core.nest` describes them."""

from collections.abc import Callable, Sequence
from typing import Any

from tailrace.api.values.composite import as_parts
from tailrace.core import nest
from tailrace.core.errors import invalid

__all__ = ["assert_same_structure", "flatten", "is_nested", "map_structure", "pack_sequence_as"]


def is_nested(seq: Any) -> bool:
    return nest.is_nested(seq, expand_composites=False)


def _flatten(value: Any, expand_composites: bool) -> tuple[list[Any], nest.Structure]:
    """A composite's spec expands to those of its tensors."""
    return nest.flatten(
        nest.map_leaves(as_parts, value, False) if expand_composites else value, expand_composites
    )


def flatten(structure: Any, expand_composites: bool = False) -> list[Any]:
    return _flatten(structure, expand_composites)[0]


def pack_sequence_as(structure: Any, flat_sequence: Sequence[Any], expand_composites: bool = False) -> Any:
    if isinstance(flat_sequence, str | bytes) or not hasattr(flat_sequence, "__len__"):
        raise invalid(f"flat_sequence must be a list, not a {type(flat_sequence).__name__}", also=TypeError)
    leaves, outline = _flatten(structure, expand_composites)
    if len(leaves) != len(flat_sequence):
        raise invalid(f"the structure {outline} has {len(leaves)} leaves, but {len(flat_sequence)} are given")
    return outline.fill(flat_sequence)


def _type_name(part: nest.Structure) -> Any:
    """Named tuples are alike if their names and fields are, and subclasses of list and tuple are."""
    if hasattr(part.kind, "_fields"):
        return part.kind.__name__, part.kind._fields
    return next((kind for kind in (list, tuple) if issubclass(part.kind, kind)), part.kind)


def _check_same(first: nest.Structure, second: nest.Structure, check_types: bool) -> None:
    pending = [(first, second)]
    while pending:
        a, b = pending.pop()
        if check_types and a.kind and b.kind and _type_name(a) != _type_name(b):
            raise invalid(f"the structures {first} and {second} differ in their types", also=TypeError)
        same_keys = nest.same_metadata(a, b) or not (check_types or a.kind is b.kind)
        if (a.kind is None) != (b.kind is None) or len(a.children) != len(b.children) or not same_keys:
            raise invalid(f"the structures {first} and {second} differ")
        pending += zip(a.children, b.children, strict=True)


def assert_same_structure(
    nest1: Any, nest2: Any, check_types: bool = True, expand_composites: bool = False
) -> None:
    first, second = (_flatten(value, expand_composites)[1] for value in (nest1, nest2))
    _check_same(first, second, check_types)


def map_structure(
    func: Callable[..., Any], *structure: Any, check_types: bool = True, expand_composites: bool = False
) -> Any:
    """The first structure, with `func` of the corresponding leaves of all in each place."""
    if not structure:
        raise invalid("map_structure needs at least one structure")
    leaves, outlines = zip(*(_flatten(value, expand_composites) for value in structure), strict=True)
    for other in outlines[1:]:
        _check_same(outlines[0], other, check_types)
    return outlines[0].fill([func(*group) for group in zip(*leaves, strict=True)])
