"""`tr.experimental.Optional`: an element, or nothing, as one tensor."""

from typing import Any

import numpy as np

from tailrace.api.data.elements import HandleSpec, Layout, element_spec_of, normalized
from tailrace.core import dtypes
from tailrace.core.caches import cached_property
from tailrace.core.dispatch import raw
from tailrace.core.nest import Composite
from tailrace.core.opdef import as_array
from tailrace.core.scope import PLAIN, current
from tailrace.core.tensor import Tensor
from tailrace.ops.data.cursors import Element
from tailrace.ops.lists import variants

_FALSE, _TRUE = (Tensor(np.array(truth), dtypes.bool_) for truth in (False, True))


class OptionalSpec(HandleSpec):
    saved_as = "OPTIONAL_SPEC"

    @property
    def value_type(self) -> type:
        return Optional


class Optional(Composite):
    """Make one with `from_value` or `empty`, or get one from an iterator's `get_next_as_optional`."""

    _layout: Layout | None = None
    _arrays: Element | None = None

    def __init__(self, variant_tensor: Tensor, element_spec: Any) -> None:
        vars(self).update(_variant_tensor=variant_tensor, _type_spec=OptionalSpec(element_spec))

    @staticmethod
    def of_arrays(arrays: Element | None, layout: Layout) -> "Optional":
        """What an eager iterator gives. A training loop opens one on each step, so no ops run for that."""
        optional = object.__new__(Optional)
        optional._arrays, optional._layout = arrays, layout
        return optional

    @cached_property
    def _type_spec(self) -> OptionalSpec:
        return OptionalSpec(self._layout and self._layout.spec)

    @cached_property
    def _variant_tensor(self) -> Tensor:
        arrays, layout = self._arrays, self._layout
        components = tuple(zip(layout.types, arrays, strict=True)) if layout and arrays else None
        return Tensor(as_array(variants.Optional(components)), dtypes.variant)

    @staticmethod
    def from_value(value: Any) -> "Optional":
        layout = Layout(element_spec_of(value := normalized(value)))
        return Optional(raw.OptionalFromValue(layout.flatten(value)), layout.spec)

    @staticmethod
    def empty(element_spec: Any) -> "Optional":
        return Optional(raw.OptionalNone(), element_spec)

    @property
    def element_spec(self) -> Any:
        return self._type_spec.element_spec

    @property
    def _element_spec(self) -> Any:
        return self.element_spec

    @_element_spec.setter
    def _element_spec(self, element_spec: Any) -> None:
        """A loop may learn what its empty optional would hold only as its body is traced."""
        self._type_spec.element_spec = element_spec

    def has_value(self, name: str | None = None) -> Tensor:
        if self._layout and current() is PLAIN:
            return _FALSE if self._arrays is None else _TRUE
        return raw.OptionalHasValue(self._variant_tensor, name=name)

    def get_value(self, name: str | None = None) -> Any:
        """Raises InvalidArgumentError if there is none."""
        if self._layout and self._arrays and current() is PLAIN:
            return self._layout.pack_arrays(self._arrays)
        layout = Layout(self.element_spec)
        return layout.pack(raw.OptionalGetValue(self._variant_tensor, **layout.attrs, name=name))
