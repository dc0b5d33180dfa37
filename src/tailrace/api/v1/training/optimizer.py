"""The base of TF1's optimizers. Its methods with an underscore are those that published subclasses use."""

from collections.abc import Iterable, Mapping
from typing import Any

from tailrace.api.control.graph_scopes import control_dependencies, group
from tailrace.api.differentiation.gradients import GradientTape, gradients
from tailrace.api.distribute.strategy import with_summed_gradients
from tailrace.api.distribute.values import DistributedValues, local_results
from tailrace.api.state.trackable import Slot, Trackable, announce
from tailrace.api.state.variable import Variable
from tailrace.api.v1.graph_collections import get_collection_ref, trainable_variables
from tailrace.api.v1.graph_keys import GraphKeys
from tailrace.api.v1.reference_variable import ReferenceVariable
from tailrace.api.v1.training import slots
from tailrace.api.v1.variable_defs import as_variable
from tailrace.api.v1.variables import assign_add, new_variable
from tailrace.core import nest
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.errors import FailedPreconditionError, invalid, listing
from tailrace.core.scope import current, unqueued
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Reference
from tailrace.core.undo import all_or_nothing
from tailrace.graph.build.node_scopes import changed, current_prefix, prefixed
from tailrace.graph.build.tracing import init_scope, outermost


def _summed_by_row(values: Any, indices: Any) -> tuple[Any, Any]:
    rows, places = raw.Unique(indices)
    return raw.UnsortedSegmentSum(values, places, raw.Size(rows)), rows


class Optimizer(Trackable):
    """Every gradient is computed before any variable changes, whatever `gate_gradients` says.

    `aggregation_method` and `colocate_gradients_with_ops` only steer TensorFlow's scheduling.
    """

    GATE_NONE, GATE_OP, GATE_GRAPH = range(3)

    def __init__(self, use_locking: bool, name: str) -> None:
        if not name:
            raise invalid("an optimizer needs a name")
        self._use_locking, self._name = use_locking, name
        self._slots: dict[str, dict[Reference, Variable]] = {}
        self._non_slot_dict: dict[tuple[str, Any], Variable] = {}  # by name and graph

    def get_name(self) -> str:
        return self._name

    def minimize(
        self,
        loss: Any,
        global_step: Any = None,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        name: str | None = None,
        grad_loss: Any = None,
    ) -> Any:
        pairs = self.compute_gradients(
            loss,
            var_list=var_list,
            gate_gradients=gate_gradients,
            aggregation_method=aggregation_method,
            colocate_gradients_with_ops=colocate_gradients_with_ops,
            grad_loss=grad_loss,
        )
        return self.apply_gradients(pairs, global_step=global_step, name=name)

    def compute_gradients(
        self,
        loss: Any,
        var_list: Any = None,
        gate_gradients: int = GATE_OP,
        aggregation_method: Any = None,
        colocate_gradients_with_ops: bool = False,
        grad_loss: Any = None,
    ) -> list[tuple[Any, Any]]:
        """Each gradient, or None, with its variable. In eager code, `loss` is a function."""
        variables = None if var_list is None else list(map(as_variable, nest.flatten(var_list)[0]))
        if callable(loss):
            with GradientTape() as tape:
                tape.watch(variables or [])
                value = loss()
            variables = list(tape.watched_variables()) if variables is None else variables
            return list(zip(tape.gradient(value, variables, grad_loss), variables, strict=True))
        if current().graph is None:
            cause = "in eager code, the loss must be a function that computes it"
            raise FailedPreconditionError(cause, fix="pass lambda: ...").also(RuntimeError)
        if not (loss := convert_to_tensor(loss)).dtype.is_floating:
            raise invalid(f"the loss must be of a float type, but is {loss.dtype}")
        if not (variables := trainable_variables() if variables is None else variables):
            raise invalid("there are no variables to optimize")
        return list(zip(gradients(loss, variables, grad_loss), variables, strict=True))

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, name: str | None = None
    ) -> Any:
        """Take one step, or in a graph give the operation that does. `global_step` then grows by one."""
        if not (given := [(grad, as_variable(variable)) for grad, variable in grads_and_vars]):
            raise invalid("there are no gradients and variables", "a zip can be used only once")
        for _, variable in given:
            if not isinstance(variable, Variable):
                raise invalid(f"an optimizer updates variables, not {variable!r}", also=TypeError)
        pairs = [
            (grad if isinstance(grad, IndexedSlices) else convert_to_tensor(grad), variable)
            for grad, variable in given
            if grad is not None
        ]
        if not pairs:
            raise invalid(
                f"no gradients were provided for any variable: {listing(x.name for _, x in given)}",
                "compute the loss from the variables, with ops that have gradients",
            )
        variables = [variable for _, variable in pairs]
        return with_summed_gradients(
            lambda grads: self._apply(list(zip(grads, variables, strict=True)), global_step, name),
            [grad for grad, _ in pairs],
        )

    def _apply(self, pairs: list[tuple[Any, Variable]], global_step: Any, name: str | None) -> Any:
        prefix = current_prefix()
        with init_scope(), changed(current().graph, prefix=prefix, control_inputs=()):
            self._create_slots([variable for _, variable in pairs])
        step = unqueued(self._step, pairs, global_step, name or self._name)
        if current().graph is not None and not current().graph.building_function:
            get_collection_ref(GraphKeys.TRAIN_OP).append(step)
        return step

    @all_or_nothing
    def _step(self, pairs: list[tuple[Any, Variable]], global_step: Any, name: str) -> Any:
        with prefixed(current().graph, name) as scope:
            self._prepare()
            with control_dependencies([x for x in [group([grad for grad, _ in pairs])] if x]):
                updates = [self._update_each_part(*pair) for pair in pairs]
            if global_step is None:
                return self._finish(updates, scope)
            with control_dependencies([x for x in [self._finish(updates, "update")] if x]):
                if isinstance(global_step, Variable):
                    return global_step.assign_add(1, name=scope, read_value=False)
                return assign_add(global_step, 1, name=scope).op

    def _update_each_part(self, grad: Any, variable: Variable) -> Any:
        """During the update of a part, the variable and its slots stand for that part."""
        if not isinstance(variable, DistributedValues):
            return self._update(grad, variable)
        updates = variable._distribute_strategy.extended.update(
            variable, lambda _: self._update(grad, variable)
        )
        return group([x for x in local_results(updates) if x is not None])

    def _update(self, grad: Any, variable: Variable) -> Any:
        is_reference = isinstance(variable, ReferenceVariable) and variable.is_in_own_graph
        if not isinstance(grad, IndexedSlices):
            update = (self._apply_dense if is_reference else self._resource_apply_dense)(grad, variable)
        elif variable.constraint is not None:
            cause = f"variable {variable.name!r} has a constraint, so its gradient cannot be sparse"
            raise invalid(cause, also=RuntimeError)
        elif is_reference:
            update = self._apply_sparse_duplicate_indices(grad, variable)
        else:
            update = self._resource_apply_sparse_duplicate_indices(grad.values, variable, grad.indices)
        if variable.constraint is None:
            return update
        with control_dependencies([] if update is None else [update]):
            return variable.assign(variable.constraint(variable.read_value()), read_value=False)

    def get_slot(self, var: Any, name: str) -> Any:
        return self._slots.get(name, {}).get(var.ref())

    def get_slot_names(self) -> list[str]:
        return sorted(self._slots)

    def variables(self) -> list[Variable]:
        """Its state in the default graph, by name."""
        held = [*self._non_slot_dict.values(), *(x for kind in self._slots.values() for x in kind.values())]
        graph = outermost().graph
        return sorted((x for x in held if getattr(x, "graph", None) is graph), key=lambda x: x.name)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        return {name: x for (name, graph), x in self._non_slot_dict.items() if graph is outermost().graph}

    def _slot_variables(self) -> Iterable[Slot]:
        return [Slot(key.deref(), name, x) for name, kind in self._slots.items() for key, x in kind.items()]

    def _create_slots(self, var_list: list[Variable]) -> None:
        pass

    def _prepare(self) -> None:
        pass

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_dense")

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _resource_apply_dense")

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _apply_sparse")

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _resource_apply_sparse")

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Any) -> Any:
        summed = IndexedSlices(*_summed_by_row(grad.values, grad.indices), grad.dense_shape)
        return self._apply_sparse(summed, var)

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        values, rows = _summed_by_row(grad, indices)
        return self._resource_apply_sparse(values, handle, rows)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        return group(update_ops, name=name_scope)

    def _call_if_callable(self, param: Any) -> Any:
        return param() if callable(param) else param

    def _slot(self, var: Variable, first_value: Any, slot_name: str, op_name: str) -> Any:
        if var.ref() not in (kind := self._slots.setdefault(slot_name, {})):
            kind[var.ref()] = slots.new_slot(var, op_name, first_value)
            announce(self)
        return kind[var.ref()]

    def _zeros_slot(self, var: Variable, slot_name: str, op_name: str) -> Any:
        return self._slot(var, lambda: slots.filled_like(var, 0), slot_name, op_name)

    def _get_or_make_slot(self, var: Variable, val: Any, slot_name: str, op_name: str) -> Any:
        return self._slot(var, lambda: val, slot_name, op_name)

    def _get_or_make_slot_with_initializer(
        self, var: Variable, initializer: Any, shape: Any, dtype: Any, slot_name: str, op_name: str
    ) -> Any:
        return self._slot(var, lambda: initializer(shape, dtype), slot_name, op_name)

    def _create_non_slot_variable(self, initial_value: Any, name: str, colocate_with: Variable) -> Variable:
        if (key := (name, getattr(colocate_with, "graph", None))) not in self._non_slot_dict:
            is_resource = slots.is_resource(colocate_with)
            self._non_slot_dict[key] = new_variable(initial_value, False, name=name, use_resource=is_resource)
            announce(self)
        return self._non_slot_dict[key]

    def _get_non_slot_variable(self, name: str, graph: Any = None) -> Any:
        return self._non_slot_dict.get((name, graph))
