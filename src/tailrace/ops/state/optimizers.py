"""One step of an optimizer, applied to a variable and to the slots that hold the optimizer's state.

Each is one elementwise formula from old values to new, with its parameters named as the op's inputs.
A dense op applies it to every element, and a sparse one to the rows named, once for each mention.
Half and bfloat16 are rounded after every operation, as in TensorFlow.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.core import shapes
from tailrace.core.attrs import COMPLEX, FLOATS, INDEX
from tailrace.core.dtypes import Array, DType
from tailrace.core.expr import Expr, call, select
from tailrace.core.opdef import Attrs, Effect, Kernel
from tailrace.core.process.locks import holding
from tailrace.core.registry import declare
from tailrace.core.resources import VariableState, locks_of, update_together
from tailrace.core.undo import all_or_nothing
from tailrace.ops.array import row_updates
from tailrace.ops.array.gathering import check_indices
from tailrace.ops.common import operands
from tailrace.ops.state.variables import same_variable, variable_of

Values: TypeAlias = Sequence[Array]
# Takes the variable, its slots and the gradient, whole or in part, and gives the new variable and slots.
Step: TypeAlias = Callable[..., Values]

_CHUNK = 1 << 15  # Elements whose temporaries stay in the cache.


class Update(NamedTuple):
    """An op's formula, and its inputs: so many variables, and then tensors with these names."""

    formula: Callable[..., Any]  # of arrays and NumPy scalars, or of the compiler's expressions
    variables: int
    tensors: Sequence[str]
    flags: Sequence[str]

    @property
    def gradient(self) -> str:
        return "grad" if "grad" in self.tensors else "delta"


DENSE_UPDATES: dict[str, Update] = {}
SPARSE_UPDATES: dict[str, Update] = {}


def _sqrt(x: Any) -> Any:
    return call("sqrt", x) if isinstance(x, Expr) else np.sqrt(x)


def _complement(x: Any) -> Any:
    return (1 if isinstance(x, Expr) else type(x)(1)) - x


def _power(x: Any, exponent: Any) -> Any:
    return call("pow", x, exponent) if isinstance(x, Expr) else np.power(x, exponent)


def _shrunk(x: Any, by: Any) -> Any:
    """Moved towards zero, but not past it."""
    choose: Any = select if isinstance(x, Expr) else np.where
    return x - choose(x > by, by, choose(x < -by, -by, x))


def _gradient_descent(var: Array, delta: Array, *, alpha: Any) -> Values:
    return (var - delta * alpha,)


def _momentum(var: Array, accum: Array, grad: Array, *, lr: Any, momentum: Any, use_nesterov: bool) -> Values:
    accum = accum * momentum + grad
    return var - (grad * lr + accum * momentum * lr if use_nesterov else accum * lr), accum


def _keras_momentum(
    var: Array, accum: Array, grad: Array, *, lr: Any, momentum: Any, use_nesterov: bool
) -> Values:
    descent = grad * lr
    accum = accum * momentum - descent
    return var + (accum * momentum - descent if use_nesterov else accum), accum


def _adagrad(
    var: Array, accum: Array, grad: Array, *, lr: Any, update_slots: bool, epsilon: Any = 0
) -> Values:
    if update_slots:
        accum = accum + grad * grad
    return var - grad * lr / (_sqrt(accum) + epsilon), accum


def _toward(average: Array, sample: Array, decay: Any) -> Array:
    return average + (sample - average) * _complement(decay)


def _adam(
    var: Array,
    m: Array,
    v: Array,
    grad: Array,
    *,
    beta1_power: Any,
    beta2_power: Any,
    lr: Any,
    beta1: Any,
    beta2: Any,
    epsilon: Any,
    use_nesterov: bool,
) -> Values:
    rate = lr * _sqrt(_complement(beta2_power)) / _complement(beta1_power)
    m, v = _toward(m, grad, beta1), _toward(v, grad * grad, beta2)
    direction = grad * _complement(beta1) + m * beta1 if use_nesterov else m
    return var - direction * rate / (_sqrt(v) + epsilon), m, v


def _rms_prop(
    var: Array,
    ms: Array,
    mom: Array,
    grad: Array,
    *,
    lr: Any,
    rho: Any,
    momentum: Any,
    epsilon: Any,
    mg: Array | None = None,
) -> Values:
    ms = _toward(ms, grad * grad, rho)
    mom = mom * momentum + grad * lr / _sqrt((ms if mg is None else ms - mg * mg) + epsilon)
    return var - mom, ms, mom


def _centered_rms_prop(var: Array, mg: Array, ms: Array, mom: Array, grad: Array, **scalars: Any) -> Values:
    mg = _toward(mg, grad, scalars["rho"])
    var, ms, mom = _rms_prop(var, ms, mom, grad, mg=mg, **scalars)
    return var, mg, ms, mom


def _adadelta(
    var: Array, accum: Array, accum_update: Array, grad: Array, *, lr: Any, rho: Any, epsilon: Any
) -> Values:
    accum = accum * rho + grad * grad * _complement(rho)
    update = _sqrt(accum_update + epsilon) / _sqrt(accum + epsilon) * grad
    return var - update * lr, accum, accum_update * rho + update * update * _complement(rho)


def _ftrl(
    var: Array,
    accum: Array,
    linear: Array,
    grad: Array,
    *,
    lr: Any,
    l1: Any,
    l2: Any,
    lr_power: Any,
    multiply_linear_by_lr: bool,
    l2_shrinkage: Any = None,
) -> Values:
    before, accum = _power(accum, -lr_power), accum + grad * grad
    after = _power(accum, -lr_power)
    if l2_shrinkage is not None:
        grad = grad + var * (l2_shrinkage + l2_shrinkage)
    if multiply_linear_by_lr:
        linear = linear + (grad * lr - (after - before) * var)
        return _shrunk(-linear, l1 * lr) / (after + (l2 + l2) * lr), accum, linear
    linear = linear + (grad - (after - before) / lr * var)
    return _shrunk(-linear, l1) / (after / lr + (l2 + l2)), accum, linear


def _proximal_descent(var: Array, grad: Array, *, alpha: Any, l1: Any, l2: Any) -> Values:
    return (_shrunk(var - grad * alpha, alpha * l1) / (alpha * l2 + 1),)


def _proximal_adagrad(var: Array, accum: Array, grad: Array, *, lr: Any, l1: Any, l2: Any) -> Values:
    accum = accum + grad * grad
    return *_proximal_descent(var, grad, alpha=lr / _sqrt(accum), l1=l1, l2=l2), accum


def _apply_dense(step: Step, values: Values, grad: Array) -> Values:
    shapes.merge(values[0].shape, grad.shape, "the shapes of the variable and of the gradient")
    if grad.size <= _CHUNK:
        return step(*values, grad)
    flat = [x.ravel() for x in (*values, grad)]
    results = [np.empty(grad.size, grad.dtype) for _ in values]
    for start in range(0, grad.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        for result, new in zip(results, step(*(x[part] for x in flat)), strict=True):
            result[part] = new
    return [result.reshape(grad.shape) for result in results]


def _values_of(states: Sequence[VariableState]) -> Values:
    values = [state.read() for state in states]
    for slot in values[1:]:
        shapes.merge(values[0].shape, slot.shape, "the shapes of the variable and of its slots")
    return values


@all_or_nothing
def _apply_sparse(step: Step, states: Sequence[VariableState], grad: Array, indices: Array) -> None:
    """No array of a variable is held here, or changing its rows would copy it."""
    shape = _values_of(states)[0].shape
    shapes.with_rank_at_least(shape, 1, "the variable")
    shapes.with_rank(indices.shape, 1, "indices")
    shapes.merge(indices.shape + shape[1:], grad.shape, "the shapes of the rows named and of the gradient")
    if not indices.size:
        return
    check_indices(indices, shape[0])
    named, slots = np.unique(indices, return_inverse=True)
    results = [state.read().take(named, 0) for state in states]
    for part in row_updates.rounds(slots):
        chosen = slots[part]
        changed = _apply_dense(step, [x.take(chosen, 0) for x in results], grad[part])
        for result, new in zip(results, changed, strict=True):
            result[chosen] = new
    for state, result in zip(states, results, strict=True):
        row_updates.replace_in(state, named[:, None], result)


def _stepper(update: Update, dtype: DType, flags: Mapping[str, bool]) -> Kernel:
    def apply(*inputs: Array) -> Array:
        states = [variable_of(handle, dtype) for handle in inputs[: update.variables]]
        given = dict(zip(update.tensors, inputs[update.variables :], strict=True))
        grad, indices = given.pop(update.gradient), given.pop("indices", None)
        for name, x in given.items():
            operands.check_scalar(x, name)
        scalars = {name: x[()] for name, x in given.items()}

        def step(*values: Array) -> Values:
            return update.formula(*values, **scalars, **flags)

        def change() -> None:
            if indices is None:
                new = _apply_dense(step, _values_of(states), grad)
                update_together(states, [np.asarray(value, dtype.numpy) for value in new])
            else:
                _apply_sparse(step, states, grad, indices)

        holding(locks_of(states), change)
        return inputs[0]

    return apply


def _declare(name: str, formula: Step, variables: str, tensors: str, **flags: bool) -> None:
    """The start of the name says which form it is. Updates take locks whatever `use_locking` says."""
    is_resource, is_sparse = name.startswith("Resource"), "Sparse" in name
    handles = variables.split()
    names = (tensors.replace("grad", "grad indices") if is_sparse else tensors).split()
    update = Update(formula, len(handles), names, tuple(flags))
    (SPARSE_UPDATES if is_sparse else DENSE_UPDATES)[name] = update

    def kernel(T: DType, attrs: Attrs) -> Kernel:
        return _stepper(update, T, {flag: attrs[flag] for flag in flags})

    types = FLOATS if "l1" in names else FLOATS | COMPLEX  # A penalty compares.
    inputs = [f"{x}: {'resource' if is_resource else 'Ref(T)'}" for x in handles]
    inputs += [f"{x}: {'Tindices' if x == 'indices' else 'T'}" for x in names]
    declare(
        name,
        f"{', '.join(inputs)} -> {'' if is_resource else 'out: Ref(T)'}",
        {"T": types, **({"Tindices": INDEX} if is_sparse else {}), "use_locking": False, **flags},
        kernel=kernel,
        shape=None if is_resource else same_variable,
        effect=Effect.WRITES,
    )


for _form in ("Apply", "ResourceApply"):
    _declare(f"{_form}GradientDescent", _gradient_descent, "var", "alpha delta")
    _declare(
        f"{_form}Adam",
        _adam,
        "var m v",
        "beta1_power beta2_power lr beta1 beta2 epsilon grad",
        use_nesterov=False,
    )
for _form in ("ResourceApply", "ResourceSparseApply"):
    _declare(f"{_form}KerasMomentum", _keras_momentum, "var accum", "lr grad momentum", use_nesterov=False)
for _form in ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply"):
    _declare(f"{_form}Momentum", _momentum, "var accum", "lr grad momentum", use_nesterov=False)
    _declare(f"{_form}Adagrad", _adagrad, "var accum", "lr grad", update_slots=True)
    _declare(f"{_form}AdagradV2", _adagrad, "var accum", "lr epsilon grad", update_slots=True)
    _declare(f"{_form}RMSProp", _rms_prop, "var ms mom", "lr rho momentum epsilon grad")
    _declare(f"{_form}CenteredRMSProp", _centered_rms_prop, "var mg ms mom", "lr rho momentum epsilon grad")
    _declare(f"{_form}Adadelta", _adadelta, "var accum accum_update", "lr rho epsilon grad")
    for _name, _penalties in (("Ftrl", "l1 l2"), ("FtrlV2", "l1 l2 l2_shrinkage")):
        _tensors = f"grad lr {_penalties} lr_power"
        _declare(_form + _name, _ftrl, "var accum linear", _tensors, multiply_linear_by_lr=False)
    _declare(f"{_form}ProximalAdagrad", _proximal_adagrad, "var accum", "lr l1 l2 grad")
    _tensors = "alpha l1 l2 grad" if "Sparse" in _form else "alpha l1 l2 delta"
    _declare(f"{_form}ProximalGradientDescent", _proximal_descent, "var", _tensors)
