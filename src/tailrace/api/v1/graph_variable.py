"""A variable of a graph. Each session has a value of its own for it, once its initializer has run there."""

from collections.abc import Callable, Mapping
from typing import Any

from tailrace.api.control.graph_scopes import control_dependencies, last_operation
from tailrace.api.state.variable import Variable
from tailrace.autodiff.tape import Tape
from tailrace.core.dispatch import raw
from tailrace.core.resources import VariableState
from tailrace.core.scope import current
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.tensor import Tensor
from tailrace.graph.build.symbolic import run_in_session
from tailrace.graph.build.tracing import Trace


class GraphKeys:
    """The names of the usual collections."""

    GLOBAL_VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MODEL_VARIABLES = "model_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    TABLE_INITIALIZERS = "table_initializer"
    GLOBAL_STEP = "global_step"
    LOSSES = "losses"
    REGULARIZATION_LOSSES = "regularization_losses"
    SUMMARIES = "summaries"
    TRAIN_OP = "train_op"
    UPDATE_OPS = "update_ops"


class GraphVariable(Variable):
    """What `Variable(...)` gives while a graph is the default. Like its tensors, it compares by identity."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def _create(
        self,
        name: str,
        value: Tensor,
        shape: Shape,
        trainable: bool,
        constraint: Callable[[Tensor], Tensor] | None,
    ) -> None:
        graph = self.graph = current().graph
        with graph.control_dependencies(None), graph.name_scope(None), graph.name_scope(name) as scope:
            declared = {"dtype": value.dtype, "shape": TensorShape(shape), "shared_name": scope[:-1]}
            handle = raw.VarHandleOp(**declared, name=scope)
            raw.AssignVariableOp(handle, value, name="Assign")
            self.initializer = last_operation()
            self.graph_element = raw.ReadVariableOp(handle, dtype=value.dtype, name="Read/ReadVariableOp")
        state = VariableState(handle.op.name, value.dtype, shape)
        state.why_empty = "it belongs to a graph, so its values are in sessions"
        self._adopt(state, trainable, constraint)
        self.handle, self.op, self.initial_value = handle, handle.op, value
        graph.add_to_collection(GraphKeys.GLOBAL_VARIABLES, self)
        if trainable:
            graph.add_to_collection(GraphKeys.TRAINABLE_VARIABLES, self)

    @property
    def handle(self) -> Tensor:
        """Asking for it is a use, which tapes must hear of, also those outside a function."""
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

    def load(self, value: Any, session: Any = None) -> None:
        """Give it a value in the session, without adding to the graph."""
        run_in_session(self.initializer, {self.initial_value: value}, session)

    def _updated(self, read_value: bool = True) -> Any:
        """The update runs only if something needs it, so what is given back does."""
        update = last_operation()
        if not read_value:
            return update
        with control_dependencies([update]):
            return self.as_tensor()
