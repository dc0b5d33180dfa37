"""`tr.function`: trace Python code once for each pattern of arguments, and run the traces compiled."""

import functools
import inspect
import sys
import weakref
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import copy_context
from types import MethodType
from typing import TYPE_CHECKING, Any, Self

from tailrace.api.autograph.conversion import explain, tf_convert
from tailrace.api.autograph.status import DISABLED, ControlStatus, Options, Status
from tailrace.api.distribute.context import Part, active_part
from tailrace.api.functions.arguments import Pattern, conform, pattern_of, split_arguments
from tailrace.api.functions.calls import CallCache, GraphCallable
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function_type import FunctionType
from tailrace.api.values.type_spec import TypeSpec
from tailrace.compiler.backend import checked_precision
from tailrace.core import nest, printing, protos
from tailrace.core.errors import InvalidArgumentError, OpError, invalid, listing
from tailrace.core.process.locks import new_lock
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.tracing import Closure, Trace

_HINTS = frozenset(
    {
        "api_implements",
        "api_preferred_device",
        "go_backwards",
        "time_major",
        "_implements",
        "_noinline",
        "_nospecialize",
        "_XlaCompile",
        "_XlaMustCompile",
    }
)
_CONVERTING = ControlStatus(Status.ENABLED)


class _Traces:
    """What one function, or one object's method, has been traced for."""

    def __init__(self) -> None:
        self.by_pattern: dict[Pattern, ConcreteFunction] = {}
        self.call_cache = CallCache()
        self.count = 0
        self.lock = new_lock()
        self.signature: inspect.Signature | None = None
        self.of_parts: dict[Part, _Traces] = {}
        self.enclosing: dict[Hashable, Function] = {}

    def here(self) -> "_Traces":
        """Each replica has its own, since a trace holds that replica's parts of the variables."""
        return self if (part := active_part.get()) is None else self.of_parts.setdefault(part, _Traces())


class Function(GraphCallable):
    runs_eagerly = False  # For debugging, `config.run_functions_eagerly` turns tracing off.

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        reduce_retracing: bool = False,
        autograph: ControlStatus = _CONVERTING,
        attributes: Mapping[str, Any] | None = None,
        precision: str | None = None,
    ) -> None:
        if not callable(python_function):
            raise TypeError(f"{python_function!r} is not callable")
        if input_signature is not None and not (
            isinstance(input_signature, list | tuple)
            and all(isinstance(leaf, TypeSpec) for leaf in nest.flatten(input_signature)[0])
        ):
            raise TypeError(
                f"input_signature must be a list of TensorSpecs, perhaps nested: {input_signature!r}"
            )
        functools.update_wrapper(self, python_function, updated=())
        self.python_function = python_function
        self.name: str = getattr(python_function, "__name__", type(python_function).__name__)
        self.input_signature = None if input_signature is None else tuple(input_signature)
        self._reduce_retracing, self._autograph = reduce_retracing, autograph
        self._attributes, self._precision = attributes or {}, precision
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._traces = _Traces()
        self._call_cache = self._traces.call_cache
        self._of_instances: dict[int, _Traces] = {}

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute.

        def __getattr__(self, name: str) -> Any:
            """It has the attributes of the function or module that it wraps."""
            try:
                return vars(vars(self)["python_function"])[name]
            except (KeyError, TypeError):
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no traces, which hold the original's variables."""
        return {
            name: x
            for name, x in vars(self).items()
            if name not in ("_traces", "_call_cache", "_of_instances")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def __get__(self, instance: Any, owner: Any = None) -> Self:
        """As a method, it has traces of its own for each object, which last as long as the object."""
        if instance is None or isinstance(self.python_function, MethodType):
            return self
        if (traces := self._of_instances.get(id(instance))) is None:
            weakref.finalize(instance, self._of_instances.pop, id(instance), None)
            traces = self._of_instances.setdefault(id(instance), _Traces())
        method = object.__new__(type(self))
        method.__dict__ = own = self.__dict__.copy()
        own["python_function"] = own["__wrapped__"] = MethodType(self.python_function, instance)
        own["_traces"], own["_call_cache"] = traces, traces.call_cache
        return method

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._traces is other._traces

    def __hash__(self) -> int:
        return id(self._traces)

    @property
    def signature(self) -> inspect.Signature:
        traces = self._traces
        traces.signature = traces.signature or _signature_of(self.python_function)
        return traces.signature

    @property
    def function_type(self) -> FunctionType:
        declared = self.signature.bind_partial(*self.input_signature or ()).arguments
        return FunctionType.of(self.signature, declared)

    def _match_and_call(self, args: Sequence[Any], kwargs: dict[str, Any], key: Hashable) -> Any:
        if self.runs_eagerly:
            return self.python_function(*args, **kwargs)
        return super()._match_and_call(args, kwargs, key)

    def _resolve(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Closure, list[Tensor]]:
        pattern, tensors = self._pattern(args, kwargs)
        if len(tensors) != len(pattern.specs):
            raise TypeError(f"{self.name} was given a TensorSpec; that is for get_concrete_function")
        return (self._covering(pattern) or self._trace(pattern, tensors)).closure, tensors

    def _has_mutable_default(self) -> bool:
        return any(_is_mutable(parameter.default) for parameter in self.signature.parameters.values())

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for such arguments, in which a TensorSpec may stand for a tensor."""
        if self.input_signature is not None and not (args or kwargs):
            args = self.input_signature
        pattern, tensors = self._pattern(args, kwargs)
        examples = tensors if len(tensors) == len(pattern.specs) else ()
        return self._traces.here().by_pattern.get(pattern) or self._trace(pattern, examples)

    def traces_so_far(self) -> list[ConcreteFunction]:
        """Of those that were made in replicas, the first replica's."""
        traces = self._traces
        in_replicas = [x.by_pattern for part, x in list(traces.of_parts.items()) if not part.number]
        found = ChainMap(traces.by_pattern, *in_replicas)
        return [found[pattern] for pattern in list(found) if not pattern.is_dead]

    def enclosed_by(self, wrapper: Callable[..., Any]) -> "Function":
        """The function that traces `wrapper(body, args, kwargs)`, where `body` is this one's Python code."""
        if wrapper not in self._traces.enclosing:
            own, autograph = self.python_function, self._autograph
            find: Any = weakref.WeakMethod(own) if isinstance(own, MethodType) else lambda: own

            def enclosed(*args: Any, **kwargs: Any) -> Any:
                return wrapper(tf_convert(find(), autograph, user_requested=True), args, kwargs)

            enclosed.__name__, enclosed.__signature__ = self.name, self.signature  # type: ignore[attr-defined]
            traced = Function(
                enclosed, self.input_signature, self._reduce_retracing, autograph, precision=self._precision
            )
            self._traces.enclosing[wrapper] = traced
        return self._traces.enclosing[wrapper]

    def _decorate(self, decorator: Callable[[Any], Callable[..., Any]]) -> None:
        """Replace the Python code by what the decorator makes of it, as Sonnet does to its methods."""
        if self._traces.count or self._of_instances:
            raise InvalidArgumentError(f"{self.name} cannot be decorated once it is in use").also(ValueError)
        self.python_function, self._traces.signature = decorator(self.python_function), None

    def _list_all_concrete_functions(self) -> list[ConcreteFunction]:
        """Keras asks for this, and for `_trackable_children`, when it exports."""
        if self.input_signature is not None:
            self.get_concrete_function()
        return self.traces_so_far()

    def _trackable_children(self, save_type: Any = "checkpoint", **_: Any) -> dict[str, ConcreteFunction]:
        is_saved = getattr(save_type, "value", save_type) != "checkpoint"
        return {
            f"trace_{k}": x for k, x in enumerate(self._list_all_concrete_functions() if is_saved else ())
        }

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        return "\n\n".join(x.pretty_printed_signature(verbose) for x in self.traces_so_far())

    def experimental_get_tracing_count(self) -> int:
        return sum(x.count for x in (self._traces, *self._traces.of_parts.values()))

    def _pattern(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Pattern, list[Tensor]]:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if self.input_signature is None:
            return pattern_of(dict(bound.arguments))
        declared = self.signature.bind(*self.input_signature)
        declared.apply_defaults()
        given = {
            name: conform(name, bound.arguments[name], wanted) for name, wanted in declared.arguments.items()
        }
        return pattern_of(dict(declared.arguments))[0], pattern_of(given)[1]

    def _covering(self, pattern: Pattern) -> ConcreteFunction | None:
        """The most particular of the traces that can take such arguments."""
        traces = self._traces.here().by_pattern
        best = traces.get(pattern)
        for known, concrete in () if best else list(traces.items()):
            if known.covers(pattern) and (best is None or best.pattern.covers(known)):
                best = concrete
        return best

    def _trace(self, pattern: Pattern, examples: Sequence[Tensor]) -> ConcreteFunction:
        traces = self._traces.here()
        with traces.lock:
            for known in list(traces.by_pattern):
                if known.is_dead:
                    del traces.by_pattern[known]
                elif self._reduce_retracing:
                    pattern = pattern.relaxed(known)
            if pattern in traces.by_pattern:
                return traces.by_pattern[pattern]
            closure, created = self._run_python(pattern, examples)
            # Code that makes its variables once takes another path next time.
            if created and not traces.count:
                closure, created = self._run_python(pattern, examples)
            if created:
                raise InvalidArgumentError(
                    f"it makes the variable {listing(created)} anew on a later call",
                    fix="make variables outside the function, or only if they do not exist yet",
                ).also(ValueError)
            traces.count += 1
            closure.function.precision = self._precision
            concrete = ConcreteFunction(closure, self.signature, pattern)
            concrete.attributes = self._attributes
            if not closure.belongs_to_a_graph:
                traces.by_pattern[pattern] = concrete
                self._call_cache.invalidate()  # The new trace may suit some of those calls better.
            return concrete

    def _run_python(self, pattern: Pattern, examples: Sequence[Tensor]) -> tuple[Closure, list[str]]:
        graph = Trace(self.name)
        created = graph.new_variables = []
        pairs = zip(pattern.specs, pattern.keywords(self.signature), strict=True)
        params = [graph.parameter(Static(spec.dtype, spec.shape.lengths), name) for spec, name in pairs]
        graph.examples = {param.output: x for param, x in zip(params, examples, strict=False)}
        args, kwargs = split_arguments(self.signature, pattern.fill(params))

        body = tf_convert(self.python_function, self._autograph, user_requested=True)

        def run() -> Closure:
            with graph.as_default():
                return graph.finish(body(*args, **kwargs))

        try:
            # In a context of its own, since Ctrl-C as a block is entered or left would leave its scope set.
            return copy_context().run(run), created
        except OpError as error:
            explain(error)
            raise
        finally:
            graph.examples = {}

    def __repr__(self) -> str:
        return f"<{printing.prefix}.function {self.name}>"


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # An annotation may name what only type checkers import.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _is_mutable(default: Any) -> bool:
    return any(map(_is_mutable, default)) if isinstance(default, tuple) else nest.is_nested(default)


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    experimental_implements: Any = None,
    experimental_autograph_options: Any = None,
    experimental_attributes: Mapping[str, Any] | None = None,
    experimental_relax_shapes: bool | None = None,
    experimental_compile: bool | None = None,
    experimental_follow_type_hints: bool | None = None,
    *,
    precision: str | None = None,
) -> Any:
    """Turn Python code into a graph that is compiled, as a decorator or a call.

    It is traced again for new dtypes, shapes, structures and Python values, unless `input_signature`
    covers them; `reduce_retracing` makes lengths unknown once they have varied. Every function is
    compiled, whatever `jit_compile` says. With `autograph`, Python's `if`, `while` and `for` become part of
    the graph where they depend on a tensor. With `precision="fast"`, compiled products and convolutions round
    their operands to 16 bits.

    `experimental_implements` and `experimental_attributes` are hints to other compilers, and only show in a
    trace's `function_def`. The three arguments after those are obsolete, as in TensorFlow.
    """
    attributes = dict(experimental_attributes or {})
    if unknown := [name for name in attributes if name not in _HINTS]:
        raise invalid(
            f"a function cannot have the attribute {listing(unknown)}", f"use {listing(sorted(_HINTS))}"
        )
    if experimental_implements is not None:
        is_name = isinstance(experimental_implements, str)
        attributes["_implements"] = (
            experimental_implements if is_name else protos.AttrValue(func=experimental_implements)
        )
    options = Options.of(experimental_autograph_options)
    decorate = functools.partial(
        Function,
        input_signature=input_signature,
        reduce_retracing=reduce_retracing or bool(experimental_relax_shapes),
        autograph=ControlStatus(Status.ENABLED, options) if autograph else DISABLED,
        attributes=attributes,
        precision=None if precision is None else checked_precision(precision),
    )
    return decorate if func is None else decorate(func)
