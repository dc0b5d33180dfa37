"""`tr.Variable`: state that ops read and change through its handle."""

import inspect
import itertools
import weakref
from abc import ABCMeta
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tailrace.api.control.graph_scopes import control_dependencies, last_operation
from tailrace.api.state.creators import has_creators, through_creators, without_creators
from tailrace.api.state.trackable import announce
from tailrace.core import printing, registry, shapes
from tailrace.core.bound_op import BoundOp
from tailrace.core.conversion_functions import by_registered_function
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import FailedPreconditionError, OpError, UnimplementedError, invalid
from tailrace.core.indexing import get_item, slice_arguments
from tailrace.core.opdef import as_array
from tailrace.core.process.with_blocks import block
from tailrace.core.resources import VariableState
from tailrace.core.scope import PLAIN, current, wait_for_queue
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import DEFAULT_DEVICE, Operand, Tensor, VariableHandle, shown
from tailrace.graph.build.node_scopes import current_prefix
from tailrace.graph.build.symbolic import run_in_session
from tailrace.graph.build.tracing import Trace, init_scope, lifted, note_new_variable, outermost

_serials = itertools.count(1)
_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OPERATORS = [
    f"__{name}__"
    for name in (*_BINARY, *(f"r{x}" for x in _BINARY), "lt", "le", "gt", "ge", "neg", "abs", "invert")
]


class VariableSynchronization(Enum):
    AUTO, NONE, ON_WRITE, ON_READ = range(4)


class VariableAggregation(Enum):
    NONE, SUM, MEAN, ONLY_FIRST_REPLICA = range(4)


@cache
def _bound(op_name: str, dtype: DType, **attrs: Any) -> BoundOp:
    """An op on a variable. An eager one needs no more checks than this."""
    try:
        return BoundOp(op := registry.lookup(op_name), op.bind({"dtype": dtype, **attrs}))
    except OpError as error:
        raise error.at(f"op {op_name}") from None


def _on_value(operator: str) -> Callable[..., Any]:
    return lambda variable, *others: getattr(variable.value(), operator)(*others)


class _VariableClass(ABCMeta):
    """Lets creators answer `Variable(...)`. A subclass is made as any class is, and may also be abstract."""

    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__  # They are quicker.

    if not TYPE_CHECKING:

        def __call__(cls, /, *args: Any, **kwargs: Any) -> Any:
            if cls is not Variable or not has_creators():
                return super().__call__(*args, **kwargs)
            bound = inspect.signature(cls.__init__).bind(None, *args, **kwargs)
            bound.apply_defaults()
            del bound.arguments["self"]
            return through_creators(super().__call__, **bound.arguments)


class Variable(Operand, metaclass=_VariableClass):
    """A tensor that can be assigned to. Used in an op, it stands for its value at that moment."""

    handle: Tensor
    constraint: Callable[[Tensor], Tensor] | None = None
    # How replicas are kept alike. A plain variable has none, so, as in TensorFlow, it only keeps them.
    synchronization, aggregation = VariableSynchronization.AUTO, VariableAggregation.NONE
    _is_local = False  # Whether `_state` holds its value. On a foreign device, only ops reach that.
    initializer: Any = None  # Only a graph's variable has one.
    _distribute_strategy: Any = None  # in whose scope it was made

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """As in TensorFlow, operators act on what `value()` gives."""
        super().__init_subclass__(**kwargs)
        for name in _OPERATORS if "value" in vars(cls) else ():
            if getattr(cls, name) is getattr(Variable, name):
                setattr(cls, name, _on_value(name))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls is Variable and outermost().graph is not None:
            return object.__new__(GraphVariable)  # type: ignore[return-value]
        return object.__new__(cls)

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        import_scope: None = None,
        constraint: Callable[[Tensor], Tensor] | None = None,
        synchronization: VariableSynchronization = VariableSynchronization.AUTO,
        aggregation: VariableAggregation = VariableAggregation.NONE,
        shape: Any = None,
        experimental_enable_variable_lifting: bool | None = None,
    ) -> None:
        """`initial_value` may be a function that gives it. With `shape`, later values may differ in shape.

        `caching_device` is a hint, and has no effect.
        """
        if variable_def is not None or import_scope is not None:
            raise invalid("a variable cannot be made from a VariableDef", fix="give an initial value")
        if experimental_enable_variable_lifting is False and isinstance(current().graph, Trace):
            raise UnimplementedError("a variable cannot be local to one call of a function")
        if constraint is not None and not callable(constraint):
            raise invalid(f"a variable's constraint must be a function, not {constraint!r}")
        if initial_value is None:
            raise invalid("a variable needs an initial value")
        self.synchronization = VariableSynchronization(synchronization or 0)
        self.aggregation = VariableAggregation(aggregation or 0)
        if trainable is None:
            trainable = self.synchronization is not VariableSynchronization.ON_READ
        name = current_prefix() + (name or "Variable")
        note_new_variable(name)
        value = lifted(
            convert_to_tensor(initial_value() if callable(initial_value) else initial_value, dtype)
        )
        declared = TensorShape(shape).lengths if shape is not None else value.dims if validate_shape else None
        with _creation_scope():
            value.set_shape(declared)
            self._create(name, value, declared, trainable is not False)
        self.constraint = constraint
        announce(self)

    def _create(self, name: str, value: Tensor, shape: Shape, trainable: bool) -> None:
        handle = raw.VarHandleOp(dtype=value.dtype, shape=TensorShape(shape), debug_name=name)
        raw.AssignVariableOp(handle, value)
        if (handle := handle.settled()).owner is None:
            self._adopt(handle._array.item(), trainable, handle.device)
        else:
            from tailrace.api.state.foreign_state import ForeignState

            self._adopt(ForeignState(name, value.dtype, shape, handle), trainable, handle.device)
            self._is_local, self.handle.owner = False, handle.owner

    @classmethod
    def of_state(cls, state: VariableState, trainable: bool) -> Self:
        """The variable whose state exists already, as a loaded model's does."""
        variable = object.__new__(cls)
        variable._adopt(state, trainable)
        return variable

    def _adopt(self, state: VariableState, trainable: bool, device: str = DEFAULT_DEVICE) -> None:
        self._state, self.dtype, self._trainable, self._is_local = state, state.dtype, trainable, True
        self.handle = VariableHandle(as_array(state), trainable, weakref.ref(self), device)

    @property
    def state(self) -> VariableState:
        """As it is once the queued ops have run."""
        wait_for_queue()
        return self._state

    @property
    def name(self) -> str:
        return f"{self._state.name}:0"

    @property
    def _shared_name(self) -> str:
        return self.name.rpartition(":")[0]

    @cached_property
    def _unique_id(self) -> str:
        """Optimizers keep their state for a variable under it."""
        return f"{self._shared_name}_{next(_serials)}"

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self._trainable = trainable
        if isinstance(self.handle, VariableHandle):
            self.handle.trainable = trainable

    @property
    def device(self) -> str:
        return self.handle.device

    @property
    def dims(self) -> Shape:
        """As declared. Where that leaves it open, eager code gets the present value's."""
        if (state := getattr(self, "_state", None)) is None:
            return self.as_tensor().dims
        if shapes.is_known(state.shape) or current().graph or not self.is_initialized():
            return state.shape
        return state.read().shape if self._is_local else self.as_tensor().dims

    def is_initialized(self) -> bool:
        return self.state.has_value()

    def as_tensor(self) -> Tensor:
        if self._is_local and (scope := current()).graph is None:
            if scope is PLAIN:
                return Tensor(self._state.read(), self.dtype)
            return scope.handler(_bound("ReadVariableOp", self.dtype), (self.handle,), None)[0]
        if not hasattr(self, "_state"):  # A subclass keeps its value in its own way.
            found = by_registered_function(self, None, None)
            return convert_to_tensor(self.read_value() if found is NotImplemented else found)
        return raw.ReadVariableOp(self.handle, dtype=self.dtype)

    def value(self) -> Tensor:
        return self.as_tensor()

    read_value_no_copy = value

    def read_value(self) -> Tensor:
        """On the device where ops now run, which need not be the variable's."""
        is_elsewhere = current().device or (current().graph is None and self.device != DEFAULT_DEVICE)
        return raw.Identity(self.as_tensor()) if is_elsewhere else self.as_tensor()

    def assign(
        self, value: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        self._run_assignment(
            "AssignVariableOp", value, name, validate_shape=shapes.is_known(self._state.shape)
        )
        return self._updated(read_value)

    def assign_add(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        self._run_assignment("AssignAddVariableOp", delta, name)
        return self._updated(read_value)

    def assign_sub(
        self, delta: Any, use_locking: bool = False, name: str | None = None, read_value: bool = True
    ) -> Any:
        self._run_assignment("AssignSubVariableOp", delta, name)
        return self._updated(read_value)

    def _run_assignment(self, op_name: str, value: Any, name: str | None, **attrs: Any) -> None:
        tensor = self._fitting(value)
        if self._is_local and (scope := current()).graph is None:
            scope.handler(_bound(op_name, self.dtype, **attrs), (self.handle, tensor), name)
        else:
            getattr(raw, op_name)(self.handle, tensor, **attrs, name=name)

    def _fitting(self, value: Any) -> Tensor:
        try:
            tensor = convert_to_tensor(value, self.dtype)
            shapes.merge(self._state.shape, tensor.dims, "the shapes of the variable and of the value")
        except OpError as error:
            raise error.also(ValueError).at(f"assignment to {self.name!r}") from None
        return tensor

    def _updated(self, read_value: bool = True) -> Any:
        return self if read_value else None

    def load(self, value: Any, session: Any = None) -> None:
        self.assign(value)

    def eval(self, session: Any = None) -> Any:
        raise FailedPreconditionError("an eager variable has no session", fix="use numpy()").also(
            RuntimeError
        )

    def batch_scatter_update(
        self, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Any:
        """As `scatter_update`, along the indices' last axis, for each position of their other axes."""
        indices = convert_to_tensor(sparse_delta.indices)
        if (rank := indices.ndim) is None:
            raise invalid("the rank of the indices must be known")
        lengths = raw.Shape(indices, out_type=indices.dtype)
        batch = [
            raw.BroadcastTo(raw.Reshape(raw.Range(0, lengths[k], 1), [-1] + [1] * (rank - 1 - k)), lengths)
            for k in range(rank - 1)
        ]
        points = raw.Pack([*batch, indices], axis=rank)
        return self.scatter_nd_update(points, sparse_delta.values, name)  # type: ignore[attr-defined]

    def sparse_read(self, indices: Any, name: str | None = None) -> Tensor:
        """Rows by number. The gradient is IndexedSlices."""
        return raw.ResourceGather(self.handle, indices, dtype=self.dtype, name=name)

    def gather_nd(self, indices: Any, name: str | None = None) -> Tensor:
        return raw.ResourceGatherNd(self.handle, indices, dtype=self.dtype, name=name)

    def __getitem__(self, key: Any) -> Tensor:
        """The result can be assigned to: `variable[0].assign(row)`."""

        def assign(value: Any, name: str | None = None) -> Any:
            bounds, masks = slice_arguments(key)
            value = convert_to_tensor(value, self.dtype)
            raw.ResourceStridedSliceAssign(self.handle, *bounds, value, **masks, name=name)
            return self._updated()

        part = get_item(self.as_tensor(), key)
        part.assign = assign
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.state
        value = Tensor(state.read(), self.dtype)
        policy = self.synchronization, self.aggregation
        return _revived, (
            value,
            self.trainable,
            state.name,
            self.constraint,
            TensorShape(state.shape),
            *policy,
        )

    def __repr__(self) -> str:
        if not self._is_local:
            rest = f" device={self.device!r}"
        elif self.state.has_value() and not current().graph:
            rest = f", numpy={shown(self.state.read())}"
        else:
            rest = ""
        declared = TensorShape(self._state.shape)
        return f"<{printing.prefix}.Variable {self.name!r} shape={declared} dtype={self.dtype}{rest}>"


class GraphVariable(Variable):
    """What `Variable(...)` gives while a graph is the default. Like its tensors, it compares by identity.

    Each session has a value of its own for it, once its initializer has run there.
    """

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def _create(self, name: str, value: Tensor, shape: Shape, trainable: bool) -> None:
        from tailrace.api.v1.graph_keys import GraphKeys

        graph = current().graph
        with graph.control_dependencies(None), graph.name_scope(None), graph.name_scope(name) as scope:
            handle = self._add_nodes(scope, value, shape)
        self.stand_for(handle, value, trainable)
        graph.add_to_collection(GraphKeys.GLOBAL_VARIABLES, self)
        if trainable:
            graph.add_to_collection(GraphKeys.TRAINABLE_VARIABLES, self)

    def _add_nodes(self, scope: str, value: Tensor, shape: Shape) -> Tensor:
        declared = {"dtype": value.dtype, "shape": TensorShape(shape), "shared_name": scope[:-1]}
        handle = raw.VarHandleOp(**declared, name=scope)
        raw.AssignVariableOp(handle, value, name="Assign")
        self.initializer = last_operation()
        self.graph_element = raw.ReadVariableOp(handle, dtype=value.dtype, name="Read/ReadVariableOp")
        return handle

    def stand_for(self, handle: Any, initial_value: Tensor, trainable: bool) -> None:
        """Become the variable of this node, whether it was built or imported."""
        node = handle.output.node
        state = VariableState(node.name, node.attrs["dtype"], node.attrs["shape"])
        state.why_empty = "it belongs to a graph, so its values are in sessions"
        self._adopt(state, trainable)
        self.graph, self.op = handle.graph, handle.op
        self.handle, self.initial_value = handle, initial_value

    @property
    def handle(self) -> Tensor:
        """Asking for it is a use, which tapes must hear of, also those outside a function."""
        from tailrace.autodiff.tape import Tape

        scope = current()
        while self.trainable:
            for layer in scope.layers:
                if isinstance(layer, Tape):
                    layer.notice(self._handle)
            if not isinstance(scope.graph, Trace):
                break
            scope = scope.graph.outer
        return self._handle

    @handle.setter
    def handle(self, handle: Tensor) -> None:
        self._handle = handle

    def as_tensor(self) -> Tensor:
        return raw.ReadVariableOp(self.handle, dtype=self.dtype)

    @property
    def dims(self) -> Shape:
        return self._state.shape

    def is_initialized(self) -> Any:
        return raw.VarIsInitializedOp(self.handle)

    def eval(self, session: Any = None, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        return run_in_session(self, feed_dict, session)

    def initialized_value(self) -> Tensor:
        """Its value, or its initial value in a session where it has none yet."""
        from tailrace.api.control.flow import cond

        return cond(self.is_initialized(), self.read_value, lambda: self.initial_value)

    def load(self, value: Any, session: Any = None) -> None:
        """Give it a value in the session, without adding to the graph."""
        run_in_session(self.initializer, {self.initializer.inputs[1]: value}, session)

    def _updated(self, read_value: bool = True) -> Any:
        """The update runs only if something needs it, so what is given back does."""
        update = last_operation()
        if not read_value:
            return update
        with control_dependencies([update]):
            return self.as_tensor()


@block
def _creation_scope() -> Iterator[None]:
    """Outside any function that is being traced, but on the device that is named inside it."""
    requested = current().device
    with init_scope(), on_device(requested):
        yield


def on_device(name: str) -> AbstractContextManager[None]:
    """`tr.device`, which only a program that names a device need import."""
    if not name:
        return nullcontext()
    from tailrace.api.control.device_scopes import device

    return device(name)


def _revived(
    value: Tensor,
    trainable: bool,
    name: str,
    constraint: Any,
    shape: TensorShape,
    synchronization: VariableSynchronization = VariableSynchronization.AUTO,
    aggregation: VariableAggregation = VariableAggregation.NONE,
) -> Variable:
    policy: dict[str, Any] = {"synchronization": synchronization, "aggregation": aggregation}
    with without_creators():
        return Variable(value, trainable, name=name, constraint=constraint, shape=shape, **policy)


def _refuse_in_place(symbol: str, instead: str) -> Callable[[Variable, Any], NoReturn]:
    def refuse(self: Variable, other: Any) -> NoReturn:
        cause = f"`variable {symbol}= value` would put a tensor in the variable's place"
        raise UnimplementedError(cause, fix=f"use variable.{instead}").also(RuntimeError)

    return refuse


def _row_scatter(op_name: str) -> Callable[..., Any]:
    def scatter(
        self: Variable, sparse_delta: IndexedSlices, use_locking: bool = False, name: str | None = None
    ) -> Any:
        if not isinstance(sparse_delta, IndexedSlices):
            raise TypeError(f"sparse_delta must be IndexedSlices, not {type(sparse_delta).__name__}")
        values = convert_to_tensor(sparse_delta.values, self.dtype)
        getattr(raw, op_name)(self.handle, sparse_delta.indices, values, name=name)
        return self._updated()

    return scatter


def _point_scatter(op_name: str) -> Callable[..., Any]:
    def scatter(self: Variable, indices: Any, updates: Any, name: str | None = None) -> Any:
        getattr(raw, op_name)(self.handle, indices, convert_to_tensor(updates, self.dtype), name=name)
        return self._updated()

    return scatter


for _kind in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min"):
    setattr(Variable, f"scatter_{_kind.lower()}", _row_scatter(f"ResourceScatter{_kind}"))
for _kind in ("Update", "Add", "Sub", "Max", "Min"):
    setattr(Variable, f"scatter_nd_{_kind.lower()}", _point_scatter(f"ResourceScatterNd{_kind}"))
for _name, _symbol, _instead in (
    ("iadd", "+", "assign_add(value)"),
    ("isub", "-", "assign_sub(value)"),
    ("imul", "*", "assign(variable * value)"),
    ("itruediv", "/", "assign(variable / value)"),
):
    setattr(Variable, f"__{_name}__", _refuse_in_place(_symbol, _instead))
