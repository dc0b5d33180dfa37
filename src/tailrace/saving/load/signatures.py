"""A model's named entry points."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from tailrace.api.values.composite import CompositeSpec, RaggedTensorSpec, SparseTensorSpec, Spec, components
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError, NotFoundError, OpError, listing
from tailrace.core.scope import PLAIN, current
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor
from tailrace.formats.tensors import decode_shape, decode_tensor
from tailrace.runtime.jit.executable import Executable
from tailrace.runtime.jit.shortcut import Shortcut
from tailrace.runtime.sessions.session import Call, UnfedError
from tailrace.saving.load.loaded_graph import LoadedGraph

if TYPE_CHECKING:
    from tailrace.api.functions.concrete_function import ConcreteFunction
    from tailrace.api.state.variable import Variable
    from tailrace.graph.build.tracing import Closure

# From the inputs by key to the values that a call takes, in its order.
_Arrange = Callable[[Mapping[str, Any]], Iterable[Any]]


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
        self.name, self.inputs, self.outputs, self.defaults = name, inputs, outputs, defaults or {}
        self.loaded = loaded
        self._fed: dict[Call, list[str]] = {}
        self._closures: dict[Call, Closure] = {}
        self._calls: dict[tuple[str, ...], tuple[Call, _Arrange]] = {}
        self._results = [(key, part.dtype) for key, spec in outputs.items() for part in components(spec)]
        self._numbered = [(k, *result) for k, result in enumerate(self._results)]
        self._shortcut: Shortcut | None = None
        self._is_dense = all(isinstance(spec, TensorSpec) for spec in outputs.values())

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
            if self._shortcut and current() is PLAIN and (arrays := self._shortcut.run(inputs)) is not None:
                outputs = {}
                for k, key, dtype in self._numbered:
                    outputs[key] = Tensor(arrays[k], dtype)
                return outputs
            call, arrange = self._calls.get(tuple(inputs)) or self._resolve(tuple(inputs))
            if current() is not PLAIN:
                return self._call_in_scope(call, arrange(inputs))
            results = zip(self._results, call(arrange(inputs)), strict=False)
        except OpError as error:
            raise error.at(f"signature {self.name!r}") from None
        if self._is_dense:
            self._shortcut = call.shortcut
            return {key: Tensor(array, dtype) for (key, dtype), array in results}
        tensors = (Tensor(array, dtype) for (_, dtype), array in results)
        return {
            key: next(tensors)
            if isinstance(spec, TensorSpec)
            else spec.join(list(islice(tensors, len(spec.components))))
            for key, spec in self.outputs.items()
        }

    def _call_in_scope(self, call: Call, values: Iterable[Any]) -> dict[str, Any]:
        """Under a tape, in a trace or on a device."""
        from tailrace.saving.load import signature_functions

        if call not in self._closures:
            self._closures[call] = signature_functions.closure_of(
                self.loaded, self.name, self._fed[call], self.outputs
            )
        return self._closures[call](list(map(signature_functions.argument, call.feeds, values)))

    @cached_property
    def concrete_function(self) -> "ConcreteFunction":
        from tailrace.saving.load import signature_functions

        return signature_functions.concrete_function_of(self)

    @property
    def variables(self) -> tuple["Variable", ...]:
        """Those that it uses."""
        return self.concrete_function.variables

    @property
    def trainable_variables(self) -> tuple["Variable", ...]:
        return self.concrete_function.trainable_variables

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
        return self._resolve(tuple(keys))[0].executable

    def _resolve(self, given: tuple[str, ...]) -> tuple[Call, _Arrange]:
        """Inputs that have a default, or that the outputs do not need, may be left out."""
        keys = list(map(self.key_of, given))
        if unknown := [key for key in keys if key not in self.inputs]:
            raise InvalidArgumentError(
                f"it has no input {listing(unknown)}", fix=f"its inputs are {listing(self.inputs)}"
            )
        if len(set(keys)) < len(keys):
            raise InvalidArgumentError(f"an input is given under two names, among {listing(given)}")
        if keys != list(given):
            call, arrange = self._resolve(tuple(keys))
            self._calls[given] = call, lambda inputs: arrange(dict(zip(keys, inputs.values(), strict=True)))
            return self._calls[given]
        ordered = tuple(key for key in self.inputs if key in given)
        entry = self._calls[given] = self._calls[ordered] = self._calls.get(ordered) or self._prepare(ordered)
        return entry

    def _prepare(self, given: tuple[str, ...]) -> tuple[Call, _Arrange]:
        specs = {key: spec for key, spec in self.inputs.items() if key in given or key in self.defaults}
        # Where two keys name one tensor the later one counts, as in TensorFlow.
        fed = {
            str(part.name): (key, k) for key, spec in specs.items() for k, part in enumerate(components(spec))
        }
        fetched = [str(part.name) for spec in self.outputs.values() for part in components(spec)]
        keys = [key for key, _ in fed.values()]
        try:
            call = self.loaded.session.prepare(list(fed), fetched, labels=keys)
        except UnfedError as error:
            nodes = {
                key: str(components(spec)[0].name).partition(":")[0] for key, spec in self.inputs.items()
            }
            if missing := [key for key, node in nodes.items() if node in error.nodes]:
                fix = f"its inputs are {listing(self.inputs)}"
                raise InvalidArgumentError(f"no value is given for {listing(missing)}", fix=fix) from None
            raise
        self._fed[call] = list(fed)
        if len(specs) == len(given) and all(isinstance(spec, TensorSpec) for spec in specs.values()):
            return call, lambda inputs: map(inputs.__getitem__, keys)

        def arrange(inputs: Mapping[str, Any]) -> list[Any]:
            values = {**self.defaults, **inputs}
            parts = {key: _split(key, spec, values[key]) for key, spec in specs.items()}
            return [parts[key][k] for key, k in fed.values()]

        return call, arrange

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
