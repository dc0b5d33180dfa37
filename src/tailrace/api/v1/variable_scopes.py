"""`get_variable` and `variable_scope`: variables that are made once and then found by name.

Each graph has a store of them. Eager code keeps none, unless it is inside a template.
"""

import copy
import enum
import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Any

from tailrace.api.state.variable import Variable, VariableAggregation, VariableSynchronization
from tailrace.api.v1 import initializers
from tailrace.api.v1.graph_collections import add_to_collection, get_collection, root_graph
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.variables import new_variable
from tailrace.api.wrapping import refuse
from tailrace.core import dtypes
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.errors import invalid
from tailrace.core.process.with_blocks import WithBlock, set_to, setting
from tailrace.core.scope import current
from tailrace.core.shapes import TensorShape
from tailrace.graph.build.node_scopes import changed, current_prefix, prefixed
from tailrace.graph.build.tracing import init_scope, lifted, outermost


class _ReuseMode(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _ReuseMode.AUTO_REUSE  # Make the variable if it does not exist.
_STORE_KEY = ("variable store",)  # Not being text, it is left out of saved graphs.


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and the defaults of `get_variable`."""

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    caching_device: Any = None
    partitioner: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    use_resource: bool | None = None
    constraint: Any = None

    def reuse_variables(self) -> None:
        self.reuse = True

    def get_collection(self, name: str) -> list[Any]:
        return get_collection(name, f"{self.name}/")

    def global_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)

    def trainable_variables(self) -> list[Any]:
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def under(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


def _setter(field: str) -> Callable[[VariableScope, Any], None]:
    return lambda scope, value: setattr(scope, field, value)


_DEFAULTS = ("initializer", "regularizer", "caching_device", "partitioner", "dtype", "use_resource")
for _field in (*_DEFAULTS, "custom_getter"):
    setattr(VariableScope, f"set_{_field}", _setter(_field))


class VariableStore:
    def __init__(self) -> None:
        self.variables: dict[str, Variable] = {}
        self.root = VariableScope(False)
        self.times_opened: Counter[str] = Counter()

    def unused_scope_name(self, parent: VariableScope, wanted: str) -> str:
        name, suffix = wanted, 0
        while self.times_opened[parent.under(name)]:
            name = f"{wanted}_{(suffix := suffix + 1)}"
        return name


_open_scopes: ContextVar[Mapping[VariableStore, VariableScope]] = setting("scopes", MappingProxyType({}))
_eager_variables: ContextVar[dict[str, Variable] | None] = setting("eager_variables", None)


def variable_store() -> VariableStore:
    if not (held := root_graph().get_collection_ref(_STORE_KEY)):
        held.append(VariableStore())
    return held[0]


def named_variables() -> dict[str, Variable] | None:
    """Where `get_variable` keeps them, if anywhere."""
    if outermost().graph is None and (kept := _eager_variables.get()) is not None:
        return kept
    return None if current().graph is None else variable_store().variables


def keeping_eager_variables(variables: dict[str, Variable]) -> AbstractContextManager[None]:
    return set_to(_eager_variables, lambda outer: variables if outer is None else outer)


def get_variable_scope() -> VariableScope:
    return _open_scopes.get().get(store := variable_store(), store.root)


class variable_scope(WithBlock[VariableScope]):
    """Inside this block, `get_variable` puts the name before its own, and has these defaults.

    Without a name, `default_name` is made unique. A scope that is given in place of a name is entered again.
    """

    def __init__(
        self,
        name_or_scope: str | VariableScope | None,
        default_name: str | None = None,
        values: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        caching_device: Any = None,
        partitioner: Any = None,
        custom_getter: Any = None,
        reuse: Any = None,
        dtype: Any = None,
        use_resource: bool | None = None,
        constraint: Any = None,
        auxiliary_name_scope: bool = True,
    ) -> None:
        if not isinstance(default_name if name_or_scope is None else name_or_scope, str | VariableScope):
            raise invalid("a variable scope needs a name, a scope or a default_name", also=TypeError)
        if name_or_scope is None and reuse is True:
            raise invalid("a scope whose name is made up has nothing to reuse", fix="give it a name")
        given = (initializer, regularizer, caching_device, partitioner, dtype, use_resource)
        defaults = dict(zip(_DEFAULTS, given, strict=True), constraint=constraint, reuse=reuse or None)
        self._changes = {field: value for field, value in defaults.items() if value is not None}
        self._target, self._default_name = name_or_scope, default_name or ""
        self._custom_getter, self._opens_name_scope = custom_getter, auxiliary_name_scope

    def _inside(self) -> Iterator[VariableScope]:
        store, outer, target = variable_store(), get_variable_scope(), self._target
        if isinstance(target, VariableScope):
            scope, label = copy.copy(target), target.name.rpartition("/")[2]
        else:
            scope, label = copy.copy(outer), self._default_name if target is None else target
            scope.name = outer.under(store.unused_scope_name(outer, label) if target is None else label)
        vars(scope).update(self._changes)
        if self._custom_getter is not None:
            scope.custom_getter = _chained(self._custom_getter, scope.custom_getter)
        opened_before = store.times_opened.copy() if isinstance(target, VariableScope) else None
        store.times_opened[scope.name] += 1
        with prefixed(current().graph, label) if label and self._opens_name_scope else nullcontext():
            if not isinstance(target, VariableScope):
                scope.original_name_scope = current_prefix()
            token = _open_scopes.set({**_open_scopes.get(), store: scope})
            try:
                yield scope
            finally:
                _open_scopes.reset(token)
                if opened_before is not None:
                    store.times_opened = opened_before
                else:  # So that the same code gets the same default names when the scope is reused.
                    for name in [x for x in store.times_opened if x.startswith(f"{scope.name}/")]:
                        del store.times_opened[name]


def _chained(inner: Callable[..., Any], outer: Callable[..., Any] | None) -> Callable[..., Any]:
    if outer is None:
        return inner
    return lambda getter, *args, **kwargs: inner(partial(outer, getter), *args, **kwargs)


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Sequence[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Any:
    """A new variable, or where the scope says `reuse`, the one of this name.

    By default floats start as `glorot_uniform_initializer` gives them, and other numbers as zeros.
    """
    scope = get_variable_scope()
    if initializer is not None and not callable(initializer):
        with init_scope():
            own = dtypes.as_dtype(getattr(initializer, "dtype", None) or convert_to_tensor(initializer).dtype)
        if dtype is not None and dtypes.as_dtype(dtype) is not own:
            raise invalid(
                f"variable {name!r} is to be {dtypes.as_dtype(dtype)}, but its initializer is {own}"
            )
        dtype = own
    given = (initializer, regularizer, caching_device, partitioner, dtype, use_resource)
    options: dict[str, Any] = dict(zip(_DEFAULTS, given, strict=True), constraint=constraint)
    options = {field: getattr(scope, field) if value is None else value for field, value in options.items()}
    if trainable is None:
        trainable = synchronization is not VariableSynchronization.ON_READ
    options |= {"name": scope.under(name), "shape": shape, "reuse": scope.reuse, "trainable": trainable}
    options |= {"collections": collections, "validate_shape": validate_shape}
    options |= {"synchronization": synchronization, "aggregation": aggregation}
    getter = custom_getter or scope.custom_getter
    with changed(current().graph, prefix=""):
        return _find_or_create(**options) if getter is None else getter(getter=_find_or_create, **options)


def get_local_variable(name: str, *args: Any, **kwargs: Any) -> Any:
    """As `get_variable`, but it is neither trained nor saved."""
    options = inspect.signature(get_variable).bind(name, *args, **kwargs).arguments
    collections = [*(options.get("collections") or ()), GraphKeys.LOCAL_VARIABLES]
    options |= {"trainable": False, "collections": collections}
    return get_variable(**options)


def no_regularizer(_: Any) -> None:
    """Spares a variable its scope's regularizer."""


def _find_or_create(
    name: str,
    shape: Any = None,
    dtype: Any = dtypes.float32,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    trainable: bool | None = None,
    collections: Sequence[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    **options: Any,
) -> Variable:
    refuse(partitioner=partitioner)
    if initializer is not None and not callable(initializer) and shape is not None:
        raise invalid(f"variable {name!r} has a value as its initializer", fix="leave its shape out")
    shape, dtype, known = TensorShape(shape), dtypes.as_dtype(dtype or dtypes.float32), named_variables()
    if known is not None and name in known:
        if not reuse and current().graph is not None:
            raise invalid(f"variable {name!r} already exists", fix="give its scope reuse=True or AUTO_REUSE")
        if not shape.is_compatible_with((found := known[name]).shape) or dtype is not found.dtype:
            raise invalid(
                f"variable {name!r} is {found.dtype} of shape {found.shape}, not {dtype} of {shape}"
            )
        return found
    if known is not None and reuse is True:
        raise invalid(
            f"variable {name!r} does not exist, or was not made by get_variable",
            fix="give its scope reuse=AUTO_REUSE",
        )
    # A function's variables outlive it, so they are made outside it, but it keeps its collections.
    with init_scope(), changed(graph := current().graph, prefix="", control_inputs=()):
        with prefixed(graph, f"{name.rstrip('/')}/Initializer/"):
            value = convert_to_tensor(_first_value(name, shape, dtype, initializer), dtype)
    with init_scope() if graph else nullcontext(), changed(graph, prefix="", control_inputs=()):
        variable = new_variable(value, trainable, collections, name=name, **options)
        if regularizer is not None and current().graph is not None:
            with prefixed(current().graph, f"{name}/Regularizer/"):
                if (loss := regularizer(variable)) is not None:
                    add_to_collection(GraphKeys.REGULARIZATION_LOSSES, loss)
    if known is not None:
        known[name] = variable
    return variable


def _first_value(name: str, shape: TensorShape, dtype: dtypes.DType, initializer: Any) -> Any:
    if initializer is None:
        if not (dtype.is_floating or dtype.is_integer or dtype in (dtypes.bool_, dtypes.string)):
            raise invalid(f"variable {name!r} is {dtype}, for which there is no default initializer")
        initializer = initializers.GlorotUniform if dtype.is_floating else initializers.Zeros
    if not callable(initializer):
        return lifted(convert_to_tensor(initializer))
    if inspect.isclass(initializer):
        initializer = initializer()
    parameters = inspect.signature(initializer).parameters
    if shape.is_fully_defined():
        return initializer(shape.as_list(), dtype=dtype, **dict.fromkeys({"partition_info"} & {*parameters}))
    if any(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters.values()):
        raise invalid(f"the shape of the new variable {name!r} must be fully defined, but is {shape}")
    return initializer()
