"""`tr.compat.v1`: TF1's way of building a graph and running it in a session.

A name that is not defined here is that of `tailrace`, with TF1's parameters.
"""
# ruff: noqa: F401  (What it imports, it offers.)

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as _np

import tailrace as _tr
from tailrace.api.control import graph_scopes as _scopes
from tailrace.api.functions.wrapped_function import wrap_function
from tailrace.api.state.variable import Variable as _Variable
from tailrace.api.v1.default_graph import (
    disable_eager_execution,
    enable_eager_execution,
    get_default_graph,
    reset_default_graph,
)
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.session import InteractiveSession, Session
from tailrace.api.v1.session_values import RaggedTensorValue as _RaggedTensorValue
from tailrace.api.v1.session_values import SparseTensorValue
from tailrace.api.v1.session_values import value_of as _value_of
from tailrace.compat import fallback as _fallback
from tailrace.core.dispatch import convert_to_tensor as _convert
from tailrace.core.dispatch import raw as _raw
from tailrace.core.errors import FailedPreconditionError, InvalidArgumentError, invalid
from tailrace.core.naming import name_functions as _name_functions
from tailrace.core.protos import (
    AttrValue,
    ConfigProto,
    GPUOptions,
    GraphDef,
    MetaGraphDef,
    NameAttrList,
    NodeDef,
)
from tailrace.core.scope import PLAIN as _PLAIN
from tailrace.core.scope import current as _current
from tailrace.core.scope import entered as _entered
from tailrace.core.shapes import TensorShape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import Operation, default_session

disable_v2_behavior, enable_v2_behavior = disable_eager_execution, enable_eager_execution


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    value = globals()[name] = _fallback.find(name)
    return value


def get_default_session() -> Session | None:
    return default_session.get()


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    if _current().graph is None:
        raise FailedPreconditionError(
            "a placeholder needs a graph",
            fix="call disable_eager_execution() first, or use `with Graph().as_default():`",
        ).also(RuntimeError)
    return _raw.Placeholder(dtype=dtype, shape=TensorShape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return _raw.PlaceholderWithDefault(input, shape=TensorShape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Any:
    """It is fed a SparseTensorValue, or a tuple of the indices, the values and the dense shape."""
    rank = None if shape is None else len(shape)
    parts = ("indices", _tr.int64, [None, rank]), ("values", dtype, [None]), ("shape", _tr.int64, [rank])
    return _tr.SparseTensor(
        *(placeholder(kind, dims, name and f"{name}/{part}") for part, kind, dims in parts)
    )


def _ragged_placeholder(
    dtype: Any, ragged_rank: int, value_shape: Any = None, name: str | None = None
) -> Any:
    """It is fed a RaggedTensorValue, or nested lists."""
    if not ragged_rank:
        return placeholder(dtype, value_shape, name)
    with name_scope(name, "RaggedPlaceholder"):
        values = placeholder(dtype, TensorShape([None]).concatenate(value_shape), "flat_values")
        splits = [placeholder(_tr.int64, [None], f"row_splits_{k}") for k in range(ragged_rank)]
    return _tr.RaggedTensor(values, splits)


def _ragged_constant_value(
    pylist: Any,
    dtype: Any = None,
    ragged_rank: int | None = None,
    inner_shape: Any = None,
    row_splits_dtype: Any = "int64",
) -> Any:
    """Without a dtype, Python's numbers have 64 bits, as in NumPy."""
    if dtype is None and (numbers := _np.array(_tr.nest.flatten(pylist))).dtype.kind in "if":
        dtype = numbers.dtype
    with _entered(_PLAIN):
        ragged = _tr.ragged.constant(pylist, dtype, ragged_rank, inner_shape, None, row_splits_dtype)
        parts = [x.numpy() for x in _tr.nest.flatten(ragged, expand_composites=True)]
    return _value_of(ragged, parts)


def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> AbstractContextManager[str]:
    return _scopes.name_scope((default_name if name is None else name) or "")


def colocate_with(op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
    graph = _current().graph
    return graph.colocate_with(op, ignore_existing) if graph else _tr.device(op and op.device)


def add_to_collection(name: Any, value: Any) -> None:
    get_default_graph().add_to_collection(name, value)


def add_to_collections(names: Any, value: Any) -> None:
    get_default_graph().add_to_collections(names, value)


def get_collection(key: Any, scope: str | None = None) -> list[Any]:
    return get_default_graph().get_collection(key, scope)


def get_collection_ref(key: Any) -> list[Any]:
    return get_default_graph().get_collection_ref(key)


def global_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Any]:
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def variables_initializer(var_list: Iterable[Any], name: str = "init") -> Operation | None:
    return _scopes.group([x.initializer for x in var_list if hasattr(x, "initializer")], name=name)


def global_variables_initializer() -> Operation | None:
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation | None:
    return variables_initializer(local_variables())


def is_variable_initialized(variable: Any) -> Tensor:
    return _raw.VarIsInitializedOp(variable)


class _VariableClass(type):
    """TF1's arguments make the same variables as TF2's."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Variable)

    def __call__(
        cls,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Sequence[str] | None = None,
        validate_shape: bool = True,
        *,
        use_resource: bool | None = None,
        **options: Any,
    ) -> _Variable:
        variable = _Variable(initial_value, trainable, validate_shape, **options)
        if collections is not None and (graph := getattr(variable, "graph", None)):
            graph.get_collection_ref(GraphKeys.GLOBAL_VARIABLES).remove(variable)
            graph.add_to_collections(
                [x for x in collections if variable not in graph.get_collection(x)], variable
            )
        return variable


class Variable(metaclass=_VariableClass):
    """It is a resource variable, whatever `use_resource` says."""


def assign(
    ref: Any, value: Any, validate_shape: Any = None, use_locking: Any = None, name: str | None = None
) -> Any:
    if isinstance(ref, _Variable):
        return ref.assign(value, name=name)
    return _raw.Assign(ref, _convert(value, ref.dtype), validate_shape=validate_shape, name=name)


def _update(method: str, op_name: str) -> Callable[..., Any]:
    def update(ref: Any, value: Any, use_locking: Any = None, name: str | None = None) -> Any:
        if isinstance(ref, _Variable):
            return getattr(ref, method)(value, name=name)
        return getattr(_raw, op_name)(ref, _convert(value, ref.dtype), name=name)

    return update


assign_add, assign_sub = _update("assign_add", "AssignAdd"), _update("assign_sub", "AssignSub")


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """A condition that is a vector chooses rows. Nothing else is broadcast."""
    return (
        _tr.where(condition, x, y, name)
        if x is None or y is None
        else _raw.Select(condition, x, y, name=name)
    )


def while_loop(
    cond: Any, body: Any, loop_vars: Any, *args: Any, return_same_structure: bool = False, **options: Any
) -> Any:
    """A loop with one variable gives that alone, unless `return_same_structure`."""
    final = _tr.while_loop(cond, body, loop_vars, *args, **options)
    return final[0] if len(final) == 1 and not return_same_structure else final


def _dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: Any = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    if (keep_prob is None) == (rate is None):
        raise invalid("dropout takes either keep_prob or rate")
    return _tr.nn.dropout(x, 1 - keep_prob if rate is None else rate, noise_shape, seed, name)


nn = _fallback.Namespace("nn", dropout=_dropout)
sparse = _fallback.Namespace("sparse", placeholder=sparse_placeholder)
ragged = _fallback.Namespace(
    "ragged",
    placeholder=_ragged_placeholder,
    constant_value=_ragged_constant_value,
    RaggedTensorValue=_RaggedTensorValue,
)

_name_functions(__name__)
