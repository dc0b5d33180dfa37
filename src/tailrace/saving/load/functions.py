"""The functions of a loaded model. They have no Python code: a call picks one of the saved traces."""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tailrace.api.functions.arguments import Pattern, conform, pattern_of
from tailrace.api.functions.calls import CallCache, GraphCallable
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.core import nest, protos
from tailrace.core.errors import InvalidArgumentError, OpError, UnimplementedError
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.graph import nodes
from tailrace.graph.build.tracing import Closure
from tailrace.saving import structures
from tailrace.saving.load.loaded_graph import LoadedGraph

if TYPE_CHECKING:
    from tailrace.saving.load.signatures import Signature

_MOST_TRACES_SHOWN = 8


class MismatchError(InvalidArgumentError):
    """The arguments suit none of a function's traces, so nothing has run."""


class Fallback(GraphCallable):
    """A model's `__call__` passes the calls that it cannot take to the default signature, if that can."""

    loaded: LoadedGraph
    name: Any
    default_signature: "Signature | None" = None
    _MISMATCH: type[Exception]

    def __reduce__(self) -> tuple[Any, ...]:
        for number, found in self.loaded.reviver.revived().items():
            if found is self:
                return LoadedGraph.object_at, (self.loaded, number, self.name)
        raise UnimplementedError(
            "one trace of a saved function cannot be pickled", fix="pickle the function"
        ).also(TypeError)

    def _unresolved(self, mismatch: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        signature = self.default_signature if isinstance(mismatch, self._MISMATCH) else None
        is_one = signature and len(args) == len(signature.inputs) == 1 and not kwargs
        if signature is None or not (is_one or (not args and kwargs.keys() <= signature.inputs.keys())):
            return super()._unresolved(mismatch, args, kwargs)
        try:
            return signature(*args, **kwargs)
        except InvalidArgumentError as error:
            if not any(place.startswith("input ") for place in error.places):
                raise
            # They do not suit that either, but its complaint is the plainer.
            raise error.also(ValueError) from mismatch


def with_reordered_params(function: nodes.Function, order: Sequence[int]) -> nodes.Function:
    """The function as one whose parameter k is its parameter `order[k]`. Any that follow stay in place."""
    if list(order) == list(range(len(order))):
        return function
    params = [*(function.params[k] for k in order), *function.params[len(order) :]]
    moved = nodes.Function(function.name, params, function.results, function.targets)
    moved.graph = function.graph
    return moved


class _SavedClosure(Closure):
    shapes: Sequence[Shape]  # of the results, as saved, which may say more than inference finds
    resume_setup: Callable[[], None]  # An op that the model's tables were waiting for may have arrived.

    def __call__(self, values: Collection[Any]) -> Any:
        self.resume_setup()
        return Closure.__call__(self, values)

    def call_flat(self, arguments: Sequence[Tensor]) -> Sequence[Tensor]:
        results = super().call_flat(arguments)
        for result, shape in zip(results, self.shapes, strict=True) if current().graph else ():
            result.set_shape(shape)
        return results


class LoadedConcreteFunction(ConcreteFunction, Fallback):
    """Its parts are decoded as they are needed, so one that cannot run harms no other."""

    _MISMATCH = TypeError

    def __init__(self, loaded: LoadedGraph, name: str, spec: protos.FunctionSpec, bare: Any = None) -> None:
        """`bare` is its SavedBareConcreteFunction, if it is an object of its own."""
        self.loaded, self.spec, self.bare = loaded, spec, bare
        self._call_cache = CallCache()
        self.saved, self.body = loaded.concrete_function(name)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.body.name

    @cached_property
    def _bound(self) -> inspect.BoundArguments:
        match structures.decode(self.saved.canonicalized_input_signature):
            case [[*args], dict(kwargs)]:
                with suppress(TypeError):
                    bound = structures.decode_signature(self.spec).bind(*args, **kwargs)
                    bound.apply_defaults()
                    return bound
                return structures.ANY_ARGUMENTS.bind(*args, **kwargs)
        # A function that was cut out of a TF1 graph takes plain tensors.
        params = self.body.params[: len(self.body.params) - len(self.saved.bound_inputs)]
        return structures.ANY_ARGUMENTS.bind(*(TensorSpec(None, x.dtype) for x in params))

    @cached_property
    def signature(self) -> inspect.Signature:  # type: ignore[override]
        return self._bound.signature

    @cached_property
    def pattern(self) -> Pattern:  # type: ignore[override]
        return pattern_of(structures.expanded(dict(self._bound.arguments)))[0]

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._bound.args, self._bound.kwargs

    @property
    def structured_outputs(self) -> Any:
        return self.output_specs

    @cached_property
    def output_specs(self) -> Any:
        described = structures.decode(self.saved.output_signature)
        return (
            [TensorSpec(None, x.dtype) for x in self.body.results] or None if described is None else described
        )

    @cached_property
    def closure(self) -> Closure:  # type: ignore[override]
        captures = list(map(self.loaded.reviver.tensor, self.saved.bound_inputs))
        order, specs = self.pattern.call_order(self.signature), self.pattern.specs
        leaves, structure = nest.flatten(structures.expanded(self.output_specs))
        results = [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]
        check_types(self.body, [*(specs[k] for k in order), *captures], results)
        function = with_reordered_params(self.body, sorted(range(len(order)), key=order.__getitem__))
        function.precision = self.loaded.precision
        closure = _SavedClosure(function, captures, structure, [isinstance(x, TensorSpec) for x in leaves])
        closure.shapes, closure.is_called_by_user = [spec.shape.lengths for spec in results], True
        closure.argument_shapes = [spec.shape.lengths for spec in specs]
        closure.resume_setup = self.loaded.session.resume_setup
        return closure

    @cached_property
    def keywords(self) -> list[str]:
        saved = list(self.bare.argument_keywords) if self.bare else []
        order = self.pattern.call_order(self.signature)
        if len(saved) != len(order):
            return self.pattern.keywords(self.signature)
        return [name for _, name in sorted(zip(order, saved, strict=True))]


def check_types(function: nodes.Function, takes: Sequence[Any], gives: Sequence[Any]) -> None:
    for verb, tensors, described in (("takes", function.params, takes), ("gives", function.results, gives)):
        actual, expected = ([x.dtype.name for x in listed] for listed in (tensors, described))
        if actual != expected:
            raise UnimplementedError(
                f"function {function.name!r} {verb} {actual}, but is described as if it were {expected}",
                fix="it may use a dataset or a type of its author's own; call one of the model's signatures",
            )


class LoadedFunction(Function, Fallback):
    runs_eagerly, _MISMATCH = False, MismatchError  # It has no Python code to run.

    def __init__(self, loaded: LoadedGraph, saved: Any, name: str) -> None:
        def call(*args: Any, **kwargs: Any) -> Any:
            closure, tensors = self._resolve(args, kwargs)
            return closure(tensors)

        call.__name__ = name
        super().__init__(call)
        self.loaded, self.spec = loaded, saved.function_spec
        self._saved = [LoadedConcreteFunction(loaded, x, self.spec) for x in saved.concrete_functions]
        self._traces.signature = structures.decode_signature(self.spec)
        self.__signature__ = self._traces.signature
        declared = structures.decode(self.spec.input_signature)
        self.input_signature = tuple(declared) if isinstance(declared, list | tuple) else None

    def traces_so_far(self) -> list[ConcreteFunction]:
        return list(self._saved)

    @property
    def concrete_functions(self) -> list[ConcreteFunction]:
        """Those that were saved. Programs tell a loaded function from others by this attribute."""
        return self.traces_so_far()

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        """The first trace that takes the arguments as they are, or else after conversion."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise MismatchError(str(error), fix=f"its parameters are {self.signature}").also(
                TypeError
            ) from None
        bound.apply_defaults()
        given = dict(bound.arguments)
        with suppress(OpError):
            pattern, tensors = pattern_of(given)
            for concrete in self._saved:
                if concrete.pattern.covers(pattern) and len(tensors) == len(pattern.specs):
                    return concrete.closure, tensors
        failures = []
        for concrete in self._saved:
            expected = concrete.pattern.fill(concrete.pattern.specs)
            if expected.keys() != given.keys():
                continue
            try:
                leaves = nest.flatten({name: conform(name, given[name], expected[name]) for name in given})[0]
            except OpError as error:
                failures.append(error)
                continue
            if any(isinstance(leaf, TensorSpec) for leaf in leaves):
                raise TypeError(f"{self.name} was given a TensorSpec; that is for get_concrete_function")
            return concrete.closure, [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        raise self._mismatch(failures).also(ValueError, TypeError)

    def _mismatch(self, failures: Sequence[OpError]) -> OpError:
        if not self._saved:
            return MismatchError(
                "it was never traced before the model was saved",
                fix="call it, or give it an input_signature, before saving",
            )
        reasons = dict.fromkeys(": ".join([*error.places[-1:], error.cause]) for error in failures)
        shown = "".join(f"\n    {concrete!r}" for concrete in self._saved[:_MOST_TRACES_SHOWN])
        cause = "; ".join(list(reasons)[:_MOST_TRACES_SHOWN])
        return MismatchError(
            f"no saved trace takes these arguments: {cause}", fix=f"call it as one of:{shown}"
        )

    def __repr__(self) -> str:
        return f"<loaded function {self.name}{self.signature}>"
