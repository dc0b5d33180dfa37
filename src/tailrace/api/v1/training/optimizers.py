"""TF1's optimizers. Each is one of the ops of `ops/state/optimizers.py`, with its slots and settings."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tailrace.api.control.graph_scopes import control_dependencies, group, last_operation
from tailrace.api.state.variable import Variable
from tailrace.api.training.base_optimizer import dense
from tailrace.api.v1.training import slots
from tailrace.api.v1.training.optimizer import Optimizer
from tailrace.core.dispatch import convert_to_tensor, converted, raw
from tailrace.core.errors import invalid
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Operand, Tensor
from tailrace.graph.build.tracing import outermost


class _OneOp(Optimizer):
    """Its settings are numbers, tensors, or functions that give them."""

    _op: str  # What follows "Apply" in the op's name.
    _flags: Mapping[str, bool] = {}
    _first_values: Mapping[str, Any] = {}  # of each slot, in the order of the op's inputs
    _slot_suffixes: Mapping[str, str | None] = {}

    def _settings(self) -> dict[str, Any]:
        """By the names of the op's inputs."""
        raise NotImplementedError

    def _create_slots(self, var_list: list[Variable]) -> None:
        for variable in var_list:
            for name, value in self._first_values.items():
                suffix = self._slot_suffixes.get(name) or self._name
                self._slot(variable, partial(slots.filled_like, variable, value), name, suffix)

    def _prepare(self) -> None:
        self._tensors = {
            name: convert_to_tensor(self._call_if_callable(value)) for name, value in self._settings().items()
        }

    def _inputs(self, variable: Variable) -> tuple[list[Any], dict[str, Tensor]]:
        """The op's variables, and its settings."""
        held = [variable, *(self.get_slot(variable, name) for name in self._first_values)]
        return held, {name: converted(x, variable.dtype) for name, x in self._tensors.items()}

    def _run(self, form: str, variable: Variable, **gradient: Any) -> Any:
        held, settings = self._inputs(variable)
        getattr(raw, f"{form}Apply{self._op}")(*held, **settings, **gradient, **self._flags)
        return last_operation()

    def _dense(self, grad: Any) -> dict[str, Any]:
        return {"delta" if self._op.endswith("GradientDescent") else "grad": grad}

    def _apply_dense(self, grad: Any, var: Any) -> Any:
        return self._run("", var, **self._dense(grad))

    def _resource_apply_dense(self, grad: Any, handle: Any) -> Any:
        return self._run("Resource", handle, **self._dense(grad))

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        return self._run("Sparse", var, grad=grad.values, indices=grad.indices)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._run("ResourceSparse", handle, grad=grad, indices=indices)


def _check_not_negative(**settings: Any) -> None:
    for name, value in settings.items():
        if not isinstance(value, Operand) and value < 0:
            raise invalid(f"{name} must not be negative, but is {value}")


def _check_positive(initial_accumulator_value: float) -> None:
    if initial_accumulator_value <= 0:
        raise invalid(f"initial_accumulator_value must be positive, but is {initial_accumulator_value}")


class GradientDescentOptimizer(_OneOp):
    _op = "GradientDescent"

    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate

    def _settings(self) -> dict[str, Any]:
        return {"alpha": self._learning_rate}

    def _apply_sparse_duplicate_indices(self, grad: IndexedSlices, var: Any) -> Any:
        return var.scatter_sub(IndexedSlices(grad.values * self._inputs(var)[1]["alpha"], grad.indices))

    def _resource_apply_sparse_duplicate_indices(self, grad: Any, handle: Any, indices: Any) -> Any:
        raw.ResourceScatterSub(handle, indices, grad * self._inputs(handle)[1]["alpha"])
        return last_operation()


class MomentumOptimizer(_OneOp):
    _op = "Momentum"

    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._momentum = learning_rate, momentum
        self._first_values, self._flags = {"momentum": 0}, {"use_nesterov": use_nesterov}

    def _settings(self) -> dict[str, Any]:
        return {"lr": self._learning_rate, "momentum": self._momentum}


class AdamOptimizer(_OneOp):
    """A sparse gradient counts as zero in its other rows, whose averages decay too."""

    _op = "Adam"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._beta1, self._beta2, self._epsilon = learning_rate, beta1, beta2, epsilon
        self._first_values = {"m": 0, "v": 0}

    def _get_beta_accumulators(self) -> tuple[Any, ...]:
        return tuple(self._get_non_slot_variable(f"beta{k}_power", outermost().graph) for k in (1, 2))

    def _create_slots(self, var_list: list[Variable]) -> None:
        first = min(var_list, key=lambda x: x.name)
        for name, beta in (("beta1_power", self._beta1), ("beta2_power", self._beta2)):
            self._create_non_slot_variable(beta, name, first)
        super()._create_slots(var_list)

    def _settings(self) -> dict[str, Any]:
        powers = dict(zip(("beta1_power", "beta2_power"), self._get_beta_accumulators(), strict=True))
        return {
            "lr": self._lr,
            "beta1": self._beta1,
            "beta2": self._beta2,
            "epsilon": self._epsilon,
            **powers,
        }

    def _prepare(self) -> None:
        super()._prepare()
        own = (self._tensors[name] for name in ("lr", "beta1", "beta2", "epsilon"))
        self._lr_t, self._beta1_t, self._beta2_t, self._epsilon_t = own

    def _apply_sparse(self, grad: IndexedSlices, var: Any) -> Any:
        return self._apply_dense(dense(grad, var), var)

    def _resource_apply_sparse(self, grad: Any, handle: Any, indices: Any) -> Any:
        return self._resource_apply_dense(dense(IndexedSlices(grad, indices), handle), handle)

    def _finish(self, update_ops: list[Any], name_scope: str) -> Any:
        with control_dependencies([x for x in update_ops if x is not None]):
            pairs = zip(self._get_beta_accumulators(), (self._beta1_t, self._beta2_t), strict=True)
            return group(
                [power.assign(power * beta, read_value=False) for power, beta in pairs], name=name_scope
            )


class AdagradOptimizer(_OneOp):
    _op = "Adagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        _check_positive(initial_accumulator_value)
        super().__init__(use_locking, name)
        self._learning_rate, self._first_values = learning_rate, {"accumulator": initial_accumulator_value}

    def _settings(self) -> dict[str, Any]:
        return {"lr": self._learning_rate}


class AdadeltaOptimizer(_OneOp):
    _op = "Adadelta"

    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__(use_locking, name)
        self._lr, self._rho, self._epsilon = learning_rate, rho, epsilon
        self._first_values = {"accum": 0, "accum_update": 0}

    def _settings(self) -> dict[str, Any]:
        return {"lr": self._lr, "rho": self._rho, "epsilon": self._epsilon}


class RMSPropOptimizer(_OneOp):
    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        centered: bool = False,
        name: str = "RMSProp",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate, self._decay, self._momentum, self._epsilon = (
            learning_rate,
            decay,
            momentum,
            epsilon,
        )
        self._op = "CenteredRMSProp" if centered else "RMSProp"
        self._first_values = {"rms": 1, **({"mg": 0} if centered else {}), "momentum": 0}

    def _settings(self) -> dict[str, Any]:
        return {
            "lr": self._learning_rate,
            "rho": self._decay,
            "momentum": self._momentum,
            "epsilon": self._epsilon,
        }

    def _inputs(self, variable: Variable) -> tuple[list[Any], dict[str, Tensor]]:
        """The slots are made, and so numbered, in another order than the op takes them in."""
        (variable, rms, *mg, momentum), settings = super()._inputs(variable)
        return [variable, *mg, rms, momentum], settings


class FtrlOptimizer(_OneOp):
    def __init__(
        self,
        learning_rate: Any,
        learning_rate_power: Any = -0.5,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "Ftrl",
        accum_name: str | None = None,
        linear_name: str | None = None,
        l2_shrinkage_regularization_strength: float = 0.0,
        beta: Any = None,
    ) -> None:
        _check_not_negative(
            initial_accumulator_value=initial_accumulator_value,
            l1_regularization_strength=l1_regularization_strength,
            l2_regularization_strength=l2_regularization_strength,
            l2_shrinkage_regularization_strength=l2_shrinkage_regularization_strength,
            **{"-learning_rate_power": -learning_rate_power},
        )
        super().__init__(use_locking, name)
        self._learning_rate, self._beta = learning_rate, beta
        self._l2, shrinkage = l2_regularization_strength, l2_shrinkage_regularization_strength
        self._op = "FtrlV2" if shrinkage else "Ftrl"
        self._fixed = {"l1": l1_regularization_strength, "lr_power": learning_rate_power}
        self._fixed |= {"l2_shrinkage": shrinkage} if shrinkage else {}
        self._first_values = {"accum": initial_accumulator_value, "linear": 0}
        self._slot_suffixes = {"accum": accum_name, "linear": linear_name}

    def _settings(self) -> dict[str, Any]:
        rate = self._call_if_callable(self._learning_rate)
        l2 = self._l2 if self._beta is None else self._l2 + self._beta / (2 * raw.Maximum(rate, 1e-36))
        return {"lr": rate, "l2": l2, **self._fixed}


class ProximalGradientDescentOptimizer(_OneOp):
    _op = "ProximalGradientDescent"

    def __init__(
        self,
        learning_rate: Any,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalGradientDescent",
    ) -> None:
        super().__init__(use_locking, name)
        self._learning_rate = learning_rate
        self._penalties = {"l1": l1_regularization_strength, "l2": l2_regularization_strength}
        _check_not_negative(**self._penalties)

    def _settings(self) -> dict[str, Any]:
        return {"alpha": self._learning_rate, **self._penalties}


class ProximalAdagradOptimizer(AdagradOptimizer):
    _op = "ProximalAdagrad"

    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        l1_regularization_strength: Any = 0.0,
        l2_regularization_strength: Any = 0.0,
        use_locking: bool = False,
        name: str = "ProximalAdagrad",
    ) -> None:
        super().__init__(learning_rate, initial_accumulator_value, use_locking, name)
        self._penalties = {"l1": l1_regularization_strength, "l2": l2_regularization_strength}
        _check_not_negative(**self._penalties)

    def _settings(self) -> dict[str, Any]:
        return {"lr": self._learning_rate, **self._penalties}
