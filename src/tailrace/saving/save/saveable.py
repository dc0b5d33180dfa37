"""What a SavedModel holds beyond a checkpoint: traces, signatures, and the means to make resources again."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tailrace.api.distribute.context import undistributed
from tailrace.api.distribute.values import is_replica_copy
from tailrace.api.functions.arguments import Same, split_arguments
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.state.trackable import StoredState, Trackable
from tailrace.api.state.variable import Variable
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import dtypes, nest
from tailrace.core.dispatch import raw
from tailrace.core.errors import OpError, UnimplementedError, invalid
from tailrace.core.resources import VariableState
from tailrace.saving.load.functions import LoadedFunction
from tailrace.saving.load.model import DEFAULT_SIGNATURE, Model
from tailrace.saving.load.resources import LoadedResource
from tailrace.saving.load.reviver import SAVEABLE
from tailrace.saving.load.signatures import Signature, Signatures
from tailrace.saving.objects import ObjectGraph, children_and_functions
from tailrace.saving.save import serving

RESOURCE_FUNCTIONS = ("_create_resource", "_initialize")


class SignatureMap(dict[str, Any]):
    pass


def is_resource(value: Any) -> bool:
    return isinstance(value, LoadedResource) or (
        isinstance(value, Trackable)
        and all(hasattr(value, name) for name in ("resource_handle", *RESOURCE_FUNCTIONS))
    )


def leave_out(what: str, error: OpError) -> None:
    warnings.warn(f"{what} is left out of the SavedModel: {error.cause}", stacklevel=2)


class SaveableView:
    def __init__(self, root: Trackable, signatures: Any) -> None:
        self._root = root
        self._made: dict[tuple[int, str], Any] = {}
        self._stand_ins: list[Any] = []  # A pattern does not keep its variables alive.
        self.signatures = SignatureMap()
        # Tracing may make variables, so it is finished before the objects are numbered.
        for node in ObjectGraph(root, self._children).nodes:
            if isinstance(node.value, Function) and not isinstance(node.value, LoadedFunction):
                serving.one_trace(node.value)
        self.given = self._default_signatures() if signatures is None else serving.by_key(signatures)
        self.signatures.update((key, serving.wrapped(key, x)) for key, x in self.given.items())
        self.graph = ObjectGraph(root, self._children)

    def _default_signatures(self) -> dict[str, Any]:
        """A loaded model's own. Otherwise the root's only function that can be one, if there is just one."""
        root = self._root
        if isinstance(root, Model) and root.signatures:
            return serving.by_key(root.signatures)
        if (own := _own_signature(root)) is not None:
            return {DEFAULT_SIGNATURE: own}
        children = self._children(root).values()
        fitting = [x for x in children if isinstance(x, Function | ConcreteFunction) and _can_serve(x)]
        return {DEFAULT_SIGNATURE: fitting[0]} if len(fitting) == 1 else {}

    def _children(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, Signatures):
            return _traced_signatures(value)
        children = children_and_functions(value, SAVEABLE)
        children = {
            name: x.concrete_function if isinstance(x, Signature) else x for name, x in children.items()
        }
        if value is self._root:
            if "signatures" in children and not isinstance(value, Model):
                raise invalid(
                    "it has an attribute named 'signatures', which is where those of the SavedModel go",
                    fix="rename or delete it, and pass the signatures to save",
                )
            children["signatures"] = self.signatures
        elif isinstance(value, Model):
            is_saved = (
                "signatures" in value._loaded_names and value.signatures is value._loaded_from.signatures
            )
            children["signatures"] = value._loaded_child("signatures") if is_saved else value.signatures
        elif is_resource(value):
            for name in RESOURCE_FUNCTIONS:
                if name not in children and hasattr(value, name):
                    children[name] = self._made.setdefault(
                        (id(value), name), Function(getattr(value, name), ())
                    )
        return children

    def traces_of(self, function: Function) -> list[ConcreteFunction]:
        """As the file requires, some are made again: for any variables like their own, or for one replica."""
        traces = []
        for concrete in function.traces_so_far():
            pattern = concrete.pattern if not isinstance(function, LoadedFunction) else None
            if pattern and any(isinstance(x, Same) and isinstance(x.get(), Variable) for x in pattern.leaves):
                arguments = nest.map_leaves(_stand_in, pattern.fill(pattern.specs))
                args, kwargs = split_arguments(concrete.signature, arguments)
                concrete = Function(function.python_function).get_concrete_function(*args, **kwargs)
                self._stand_ins.append(arguments)
            if pattern and any(map(is_replica_copy, concrete.variables)):
                args, kwargs = split_arguments(concrete.signature, pattern.fill(pattern.specs))
                with undistributed():
                    concrete = Function(function.python_function).get_concrete_function(*args, **kwargs)
            traces.append(concrete)
        return traces


def _own_signature(root: Trackable) -> Any:
    """What a Keras model offers. It guesses its arguments, and a wrong guess leaves the model without one."""
    own = getattr(root, "_default_save_signature", None)
    if isinstance(own, Function) and own.input_signature is not None:
        try:
            own.signature.bind(*own.input_signature)
        except TypeError:
            return None
    return own


def _can_serve(function: Any) -> bool:
    try:
        serving.wrapped(DEFAULT_SIGNATURE, function)
    except OpError:
        return False
    return True


def _traced_signatures(signatures: Signatures) -> dict[str, ConcreteFunction]:
    """Those of a loaded graph that is now part of something else, which need not use them all."""
    traced = {}
    for key in signatures:
        try:
            traced[key] = signatures[key].concrete_function
        except OpError as error:
            leave_out(f"the loaded signature {key!r}", error)
    return traced


def _stand_in(leaf: Any) -> Any:
    if not isinstance(leaf, Variable):
        return leaf
    return Variable.of_state(VariableState(leaf.state.name, leaf.dtype, leaf.state.shape), leaf.trainable)


def checkpoint_functions(resource: Any, state: StoredState) -> Sequence[ConcreteFunction]:
    """The pair through which TensorFlow writes a table to a checkpoint, and reads it."""
    if list(state.parts) != ["-keys", "-values"]:
        raise UnimplementedError(f"the state of a {type(resource).__name__} cannot be put in a SavedModel")
    key_dtype, value_dtype = (static.dtype for static in state.parts.values())

    def save_fn(checkpoint_key: Any) -> list[dict[str, Any]]:
        tensors = raw.LookupTableExportV2(resource.resource_handle, Tkeys=key_dtype, Tvalues=value_dtype)
        return [
            {"name": raw.Add(checkpoint_key, suffix), "slice_spec": "", "tensor": tensor}
            for suffix, tensor in zip(state.parts, tensors, strict=True)
        ]

    def restore_fn(restored_tensors_0: Any, restored_tensors_1: Any) -> int:
        raw.LookupTableImportV2(resource.resource_handle, restored_tensors_0, restored_tensors_1)
        return 1

    functions: list[tuple[Callable[..., Any], list[TensorSpec]]] = [
        (save_fn, [TensorSpec((), dtypes.string)]),
        (restore_fn, [TensorSpec(None, key_dtype), TensorSpec(None, value_dtype)]),
    ]
    return [Function(function, specs).get_concrete_function() for function, specs in functions]
