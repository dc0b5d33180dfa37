"""`tr.compat.v1.data`: datasets for sessions, with TF1's iterators."""

import functools
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from tailrace.api import data as modern
from tailrace.api import raw_ops
from tailrace.api.data.dataset import DatasetV2, checked
from tailrace.api.data.elements import Layout, are_compatible, legacy_spec, map_parts, map_specs
from tailrace.api.data.iterator import Iterator as ModernIterator
from tailrace.api.random.seeds import seed_pair
from tailrace.api.values.composite import SparseTensor, SparseTensorSpec
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.compat import fallback
from tailrace.core.dispatch import raw
from tailrace.core.errors import InvalidArgumentError, invalid
from tailrace.core.scope import current
from tailrace.core.tensor import Tensor
from tailrace.graph.build.replay import Replay
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import trace


def get_output_types(dataset_or_iterator: Any) -> Any:
    return map_specs(lambda spec: getattr(spec, "dtype", spec), dataset_or_iterator.element_spec)


def get_output_shapes(dataset_or_iterator: Any) -> Any:
    return map_specs(lambda spec: getattr(spec, "shape", spec), dataset_or_iterator.element_spec)


def get_output_classes(dataset_or_iterator: Any) -> Any:
    return map_specs(lambda spec: spec.value_type, dataset_or_iterator.element_spec)


class _Described:
    output_types = property(get_output_types)
    output_shapes = property(get_output_shapes)
    output_classes = property(get_output_classes)


def _spec(types: Any, shapes: Any, classes: Any) -> Any:
    def of_class(spec: TensorSpec, kind: Any) -> Any:
        return SparseTensorSpec(spec.shape, spec.dtype) if kind is SparseTensor else spec

    return (
        legacy_spec(types, shapes)
        if classes is None
        else map_parts(of_class, legacy_spec(types, shapes), classes)
    )


class Iterator(_Described, ModernIterator):
    """Each run of what `get_next` gives takes one element, and raises OutOfRangeError at the end."""

    _initializer: Any = None

    @staticmethod
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> "Iterator":
        """One that `make_initializer` can start on any dataset with such elements."""
        return _uninitialized(_spec(output_types, output_shapes, output_classes), shared_name)

    @staticmethod
    def from_string_handle(
        string_handle: Any, output_types: Any, output_shapes: Any = None, output_classes: Any = None
    ) -> "Iterator":
        """Whichever iterator's `string_handle` is fed."""
        layout = Layout(_spec(output_types, output_shapes, output_classes))
        return Iterator(raw.IteratorFromStringHandleV2(string_handle, **layout.attrs), layout.spec)

    @property
    def initializer(self) -> Any:
        if self._initializer is None:
            raise invalid("this iterator has no initializer", fix="use make_initializer")
        return self._initializer

    def make_initializer(self, dataset: DatasetV2, name: str | None = None) -> Any:
        if not are_compatible(self.element_spec, found := checked(dataset, "dataset").element_spec):
            raise invalid(
                f"the iterator gives {self.element_spec!r}, but the dataset has {found!r}", also=TypeError
            )
        return raw_ops.MakeIterator(dataset._variant_tensor, self._iterator_resource, name=name)

    def string_handle(self, name: str | None = None) -> Tensor:
        return raw.IteratorToStringHandle(self._iterator_resource, name=name)


def _uninitialized(element_spec: Any, shared_name: str | None) -> Iterator:
    attrs = Layout(element_spec).attrs
    return Iterator(raw.IteratorV2(shared_name=shared_name or "", container="", **attrs), element_spec)


def make_initializable_iterator(dataset: DatasetV2, shared_name: str | None = None) -> Iterator:
    """Running its `initializer` starts it, or starts it again."""
    if current().graph is None:
        raise invalid("an initializable iterator needs a graph", fix="use iter(dataset)", also=RuntimeError)
    iterator = _uninitialized(checked(dataset, "dataset").element_spec, shared_name)
    iterator._initializer = iterator.make_initializer(dataset)
    return iterator


def make_one_shot_iterator(dataset: DatasetV2) -> Iterator:
    """It needs no initializer, and so the dataset may depend on no placeholder."""
    variant, layout = checked(dataset, "dataset")._variant_tensor, dataset._layout
    if not isinstance(variant, SymbolicTensor) or current().graph.building_function:
        return Iterator.over(variant, layout)
    seed_pair(None)  # TensorFlow takes an op's seed here, and so later ops get the following ones.
    try:
        factory = trace("make_dataset", lambda: Replay({}, variant.graph).value(variant.output))
    except InvalidArgumentError as error:
        error.fix = "use make_initializable_iterator"
        raise error.also(ValueError).at("a one-shot iterator") from None
    return Iterator(raw.OneShotIterator(dataset_factory=factory.function, **layout.attrs), layout.spec)


def _in_first_version(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return Dataset(result._variant_tensor, result.element_spec) if type(result) is DatasetV2 else result

    return adapted


class Dataset(_Described, DatasetV2):
    """Its methods give datasets of this class."""

    make_one_shot_iterator = make_one_shot_iterator
    make_initializable_iterator = make_initializable_iterator
    map_with_legacy_function = _in_first_version(DatasetV2.map)
    filter_with_legacy_function = _in_first_version(DatasetV2.filter)


for _name, _member in vars(DatasetV2).items():
    if not _name.startswith("_") and callable(_member):
        _adapted = _in_first_version(getattr(DatasetV2, _name))
        setattr(Dataset, _name, staticmethod(_adapted) if isinstance(_member, staticmethod) else _adapted)


def _makers_in(namespace: Any) -> dict[str, Any]:
    """Its functions and classes, made to give TF1's datasets."""
    found = {}
    for name in namespace.__all__:
        if isinstance(maker := getattr(namespace, name), FunctionType):
            found[name] = _in_first_version(maker)
        elif isinstance(maker, type) and DatasetV2 in maker.__mro__[1:]:
            found[name] = type(name, (Dataset, maker), {"__module__": __name__, "__doc__": maker.__doc__})
    return found


globals().update(_makers_in(modern))
experimental = SimpleNamespace(
    **{name: getattr(modern.experimental, name) for name in modern.experimental.__all__}
    | _makers_in(modern.experimental)
)
__getattr__, __dir__ = fallback.names(globals())
