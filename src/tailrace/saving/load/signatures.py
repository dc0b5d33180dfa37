"""A model's named entry points."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from tailrace.api.values.composite import CompositeSpec, RaggedTensorSpec, SparseTensorSpec, Spec, components
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes
from tailrace.core.caches import BoundedCache
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, listing
from tailrace.core.opdef import picker
from tailrace.core.scope import PLAIN, current
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor
from tailrace.formats.tensors import decode_shape, decode_tensor
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.sessions.session import UnfedError
from tailrace.saving.load.loaded_graph import LoadedGraph

if TYPE_CHECKING:
    from tailrace.api.functions.concrete_function import ConcreteFunction
    from tailrace.graph.build.tracing import Closure

_MOST_SPELLINGS_KEPT = 256


class _Prepared:
    """A signature for one choice of the inputs that are given. `fed` names the tensors."""

    def __init__(self, executable: Executable, fed: list[str]) -> None:
        self.executable, self.fed = executable, fed
        self.closure: Closure | None = None  # the same as a function that a tape or a trace can follow


# From the values of the inputs, as they were passed, to those of the fed tensors. None if they are the same.
_Arrange = Callable[[Collection[Any]], Collection[Any]] | None


class _Specs(dict[str, Spec]):
    """TensorFlow has a list here, so a position gives a spec too, named as TensorFlow names that tensor."""

    def __init__(self, specs: Mapping[str, Spec], are_outputs: bool) -> None:
        super().__init__(specs)
        self._are_outputs = are_outputs

    def __missing__(self, position: Any) -> TensorSpec:
        if not isinstance(position, int):
            raise KeyError(position)
        parts = [(key, part) for key in sorted(self) for part in components(self[key])]
        (key, part), k = parts[position], position % len(parts)
        name = key if not self._are_outputs else f"Identity_{k}" if k else "Identity"
        return TensorSpec(part.shape, part.dtype, f"{name}:0")


def _of_trace(name: str) -> Any:
    return property(attrgetter(f"concrete_function.{name}"))


class Signature:
    """Call it with a value for each input, by name. It gives a dict of tensors.

    `inputs` and `outputs` map each key to a spec, whose name is the tensor's in the graph.
    """

    def __init__(
        self,
        name: str,
        loaded: LoadedGraph,
        inputs: Mapping[str, Spec],
        outputs: Mapping[str, Spec],
        defaults: Mapping[str, Array] | None = None,
    ) -> None:
        self.name, self.loaded, self.defaults = name, loaded, defaults or {}
        self.inputs, self.outputs = _Specs(inputs, are_outputs=False), _Specs(outputs, are_outputs=True)
        self._prepared: dict[frozenset[str], _Prepared] = {}
        self._by_keys = BoundedCache[tuple[str, ...], tuple[_Prepared, _Arrange]](_MOST_SPELLINGS_KEPT)
        self._dtypes = [part.dtype for spec in outputs.values() for part in components(spec)]
        is_dense = all(isinstance(spec, TensorSpec) for spec in outputs.values())
        self._dense_outputs = [(k, key, outputs[key].dtype) for k, key in enumerate(outputs) if is_dense]

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedGraph.signature, (self.loaded, self.name)

    @cached_property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, Spec]]:
        return (), _named_by_key(self.inputs)

    @cached_property
    def structured_outputs(self) -> dict[str, Spec]:
        return _named_by_key(self.outputs)

    def __call__(self, /, *only: Any, **inputs: Any) -> dict[str, Any]:
        try:
            if only:
                inputs = self._named(only, inputs)
            prepared, arrange = self._by_keys.get(tuple(inputs)) or self._bind(tuple(inputs))
            values = arrange(inputs.values()) if arrange else inputs.values()
            if current() is not PLAIN:
                return self._call_in_scope(prepared, values)
            arrays = prepared.executable.call(values)
        except OpError as error:
            raise error.at(f"signature {self.name!r}") from None
        outputs = {}
        for k, key, dtype in self._dense_outputs:
            outputs[key] = Tensor(arrays[k], dtype)
        return outputs or self._with_composites(map(Tensor, arrays, self._dtypes))

    def _with_composites(self, tensors: Iterator[Tensor]) -> dict[str, Any]:
        return {
            key: next(tensors)
            if isinstance(spec, TensorSpec)
            else spec.join(list(islice(tensors, len(spec.components))))
            for key, spec in self.outputs.items()
        }

    def _call_in_scope(self, prepared: _Prepared, values: Iterable[Any]) -> dict[str, Any]:
        """Under a tape, in a trace or on a device."""
        from tailrace.saving.load import signature_functions

        prepared.closure = prepared.closure or signature_functions.closure_of(
            self.loaded, self.name, prepared.fed, self.outputs
        )
        return prepared.closure(list(map(signature_functions.argument, prepared.executable.specs, values)))

    @cached_property
    def concrete_function(self) -> "ConcreteFunction":
        from tailrace.saving.load import signature_functions

        return signature_functions.concrete_function_of(self)

    variables, trainable_variables = _of_trace("variables"), _of_trace("trainable_variables")
    graph, captured_inputs = _of_trace("graph"), _of_trace("captured_inputs")
    output_dtypes, output_shapes = _of_trace("output_dtypes"), _of_trace("output_shapes")
    function_def, function_type = _of_trace("function_def"), _of_trace("function_type")
    pretty_printed_signature = _of_trace("pretty_printed_signature")

    def _named(self, values: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        if named or len(values) != 1 or len(self.inputs) != 1:
            raise InvalidArgumentError(
                "inputs must be passed by name", fix=f"its inputs are {listing(self.inputs)}"
            )
        return dict.fromkeys(self.inputs, values[0])

    def key_of(self, name: str) -> str:
        """As in TensorFlow, an input such as 'image/raw' also goes by the keyword `image_raw`."""
        alike = [key for key in self.inputs if _as_keyword(key) == _as_keyword(name)]
        return alike[0] if name not in self.inputs and len(alike) == 1 else name

    def executable(self, keys: Iterable[str]) -> Executable:
        """What runs when these inputs are given."""
        return self._bind(tuple(keys))[0].executable

    def _bind(self, given: tuple[str, ...]) -> tuple[_Prepared, _Arrange]:
        """Inputs that have a default, or that the outputs do not need, may be left out."""
        keys = list(map(self.key_of, given))
        if unknown := [key for key in keys if key not in self.inputs]:
            raise InvalidArgumentError(
                f"it has no input {listing(unknown)}", fix=f"its inputs are {listing(self.inputs)}"
            )
        if len(set(keys)) < len(keys):
            raise InvalidArgumentError(f"an input is given under two names, among {listing(given)}")
        specs = {key: spec for key, spec in self.inputs.items() if key in keys or key in self.defaults}
        # Where two keys name one tensor the later one counts, as in TensorFlow.
        fed = {
            str(part.name): (key, k) for key, spec in specs.items() for k, part in enumerate(components(spec))
        }
        labels = [key for key, _ in fed.values()]
        if (choice := frozenset(keys)) not in self._prepared:
            self._prepared.setdefault(choice, self._prepare(list(fed), labels))

        def arrange(values: Collection[Any]) -> list[Any]:
            inputs = {**self.defaults, **dict(zip(keys, values, strict=True))}
            parts = {key: _split(key, spec, inputs[key]) for key, spec in specs.items()}
            return [parts[key][k] for key, k in fed.values()]

        binding: tuple[_Prepared, _Arrange] = self._prepared[choice], arrange
        if len(specs) == len(keys) and all(isinstance(spec, TensorSpec) for spec in specs.values()):
            pick = picker(list(map(keys.index, labels)))
            binding = binding[0], None if labels == keys else lambda values: pick([*values])
        return self._by_keys.put(given, binding)

    def _prepare(self, fed: list[str], labels: list[str]) -> _Prepared:
        fetched = [str(part.name) for spec in self.outputs.values() for part in components(spec)]
        try:
            return _Prepared(self.loaded.session.prepare(fed, fetched, labels=labels), fed)
        except UnfedError as error:
            nodes = {
                key: str(components(spec)[0].name).partition(":")[0] for key, spec in self.inputs.items()
            }
            if missing := [key for key, node in nodes.items() if node in error.nodes]:
                fix = f"its inputs are {listing(self.inputs)}"
                raise InvalidArgumentError(f"no value is given for {listing(missing)}", fix=fix) from None
            raise

    def __repr__(self) -> str:
        return f"<signature {self.name}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"


def _as_keyword(name: str) -> str:
    word = re.sub(r"\W", "_", name)
    return word if word[:1].isalpha() else f"arg_{word}"


def _split(key: str, spec: Spec, value: Any) -> Sequence[Any]:
    try:
        return (value,) if isinstance(spec, TensorSpec) else spec.split(value)
    except OpError as error:
        raise error.at(f"input {key!r}") from None


def _named_by_key(specs: Mapping[str, Spec]) -> dict[str, Spec]:
    return {
        key: TensorSpec(s.shape, s.dtype, key) if isinstance(s, TensorSpec) else s for key, s in specs.items()
    }


class MissingSignatureError(NotFoundError, KeyError):
    """Also a KeyError, as a mapping's callers expect."""


class Signatures(Mapping[str, Signature]):
    """Each is decoded when it is first asked for."""

    def __init__(self, names: Iterable[str], create: Callable[[str], Signature]) -> None:
        self._by_name: dict[str, Signature | None] = dict.fromkeys(names)
        self._create = create

    def __getitem__(self, name: str) -> Signature:
        if name not in self._by_name:
            raise MissingSignatureError(
                f"there is no signature {name!r}", fix=f"the model has {listing(self)}"
            )
        signature = self._by_name[name] = self._by_name[name] or self._create(name)
        return signature

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"<signatures {listing(self)}>"


def from_proto(name: str, definition: Any, loaded: LoadedGraph) -> Signature:
    def specs(infos: Any) -> dict[str, Spec]:
        return {key: _spec(infos[key]) for key in sorted(infos)}

    try:
        defaults = {key: decode_tensor(value) for key, value in definition.defaults.items()}
        return Signature(name, loaded, specs(definition.inputs), specs(definition.outputs), defaults)
    except OpError as error:
        raise error.at(f"signature {name!r}") from None


def _dense_spec(info: Any) -> TensorSpec:
    shape = decode_shape(info.tensor_shape) if info.HasField("tensor_shape") else None
    return TensorSpec(shape, dtypes.from_enum(info.dtype), info.name)


def _spec(info: Any) -> Spec:
    if info.HasField("coo_sparse"):
        names, whole = info.coo_sparse, _dense_spec(info)
        parts: tuple[TensorSpec, ...] = (
            TensorSpec([None, whole.shape.rank], dtypes.int64, names.indices_tensor_name),
            TensorSpec([None], whole.dtype, names.values_tensor_name),
            TensorSpec([whole.shape.rank], dtypes.int64, names.dense_shape_tensor_name),
        )
        return SparseTensorSpec(whole.shape, whole.dtype, components=parts)
    if not info.HasField("composite_tensor"):
        return _dense_spec(info)
    parts = tuple(map(_dense_spec, info.composite_tensor.components))
    if not parts:
        raise InvalidArgumentError("a composite tensor has no components")
    type_spec = info.composite_tensor.type_spec
    state = type_spec.type_state.tuple_value.values
    has_shape = state and state[0].HasField("tensor_shape_value")
    shape = TensorShape(decode_shape(state[0].tensor_shape_value) if has_shape else None)
    if type_spec.type_spec_class == type_spec.SPARSE_TENSOR_SPEC and len(parts) == 3:
        return SparseTensorSpec(shape, parts[1].dtype, components=parts)
    is_ragged = type_spec.type_spec_class == type_spec.RAGGED_TENSOR_SPEC and len(parts) > 1
    return (RaggedTensorSpec if is_ragged else CompositeSpec)(shape, parts[0].dtype, components=parts)
