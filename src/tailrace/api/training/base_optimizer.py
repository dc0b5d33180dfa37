"""What every optimizer does around its update rule: slots, clipping, weight decay and constraints.

It is all ordinary ops, so a traced step compiles whole. The children that a checkpoint sees have
Keras 3's names, so that either can resume the other's training.
"""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tailrace.api.distribute.strategy import with_summed_gradients
from tailrace.api.state.trackable import Trackable
from tailrace.api.state.variable import Variable, on_device
from tailrace.api.training.schedules import LearningRateSchedule, cast_to
from tailrace.core import dtypes, shapes
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.dtypes import DType
from tailrace.core.errors import OpError, UnimplementedError, invalid, listing
from tailrace.core.resources import VariableState
from tailrace.core.scope import unqueued
from tailrace.core.sparse_gradients import IndexedSlices
from tailrace.core.tensor import Tensor
from tailrace.core.undo import all_or_nothing
from tailrace.graph.build.tracing import init_scope

Gradient: TypeAlias = Tensor | IndexedSlices
# Takes the gradient, the variable and its slots.
Rule: TypeAlias = Callable[..., None]


class SlotKind(NamedTuple):
    name: str
    child: str  # The name of the list of all such slots, in a checkpoint.
    legacy_name: str  # As Keras 2's first optimizers stored it.


def on_values(function: Callable[[Tensor], Tensor], gradient: Gradient) -> Gradient:
    """As in Keras, each slice is taken by itself, even where two name one row."""
    if isinstance(gradient, IndexedSlices):
        return IndexedSlices(function(gradient.values), gradient.indices, gradient.dense_shape)
    return function(gradient)


def dense(gradient: Gradient, variable: Variable) -> Tensor:
    if isinstance(gradient, IndexedSlices):
        rows = variable.shape.length(0) if variable.shape[:1].is_fully_defined() else raw.Shape(variable)[0]
        return raw.UnsortedSegmentSum(gradient.values, gradient.indices, rows)
    return gradient


class Optimizer(Trackable):
    """The base of `SGD`, `Adam` and `AdamW`."""

    def __init__(
        self,
        learning_rate: Any,
        slot_kinds: Sequence[SlotKind],
        *,
        weight_decay: Any = None,
        clipnorm: float | None = None,
        clipvalue: float | None = None,
        global_clipnorm: float | None = None,
        use_ema: bool = False,
        ema_momentum: float = 0.99,
        ema_overwrite_frequency: int | None = None,
        loss_scale_factor: float | None = None,
        gradient_accumulation_steps: int | None = None,
        name: str | None = None,
    ) -> None:
        if use_ema or gradient_accumulation_steps:
            raise UnimplementedError(
                "use_ema and gradient_accumulation_steps are not implemented",
                fix="keep the averages, or the sums of gradients, in variables of your own",
            )
        if sum(limit is not None for limit in (clipnorm, clipvalue, global_clipnorm)) > 1:
            raise invalid("only one of clipnorm, clipvalue and global_clipnorm can be given")
        self.name = name or type(self).__name__.lower()
        self.weight_decay, self.loss_scale_factor = weight_decay, loss_scale_factor
        self.clipnorm, self.clipvalue, self.global_clipnorm = clipnorm, clipvalue, global_clipnorm
        self.built = False
        self.slots: dict[SlotKind, list[Variable]] = {kind: [] for kind in slot_kinds}
        self._trainable_variables: list[Variable] = []
        self._positions: dict[VariableState, int] = {}
        self._undecayed: set[VariableState] = set()
        self._undecayed_names: list[re.Pattern[str]] = []
        self._iterations = _own_variable(np.zeros((), np.int64), dtypes.int64, "iteration")
        self._learning_rate: Any = None
        self.learning_rate = learning_rate

    @property
    def iterations(self) -> Variable:
        """The number of steps so far."""
        return self._iterations

    @property
    def learning_rate(self) -> Any:
        """A variable, or with a schedule its value for the coming step."""
        rate = self._learning_rate
        if isinstance(rate, Variable):
            return rate
        return rate(self._iterations.as_tensor()) if _takes_step(rate) else rate()

    @learning_rate.setter
    def learning_rate(self, rate: Any) -> None:
        if callable(rate) or (self._learning_rate is None and isinstance(rate, Variable)):
            self._learning_rate = rate
        elif callable(self._learning_rate):
            raise invalid(
                "the learning rate follows a schedule, so it cannot be set to a number",
                fix="make the optimizer with a number",
                also=TypeError,
            )
        elif self._learning_rate is not None:
            self._learning_rate.assign(cast_to(rate, self._learning_rate.dtype))
        elif isinstance(rate, int | float | np.number | Tensor) and np.ndim(rate) == 0:
            self._learning_rate = _own_variable(float(rate), dtypes.float32, "learning_rate")
        else:
            raise invalid(f"learning_rate must be a number or a schedule, but is {rate!r}")

    @property
    def variables(self) -> list[Variable]:
        """Its own state, in Keras's order."""
        rate = [self._learning_rate] if isinstance(self._learning_rate, Variable) else []
        lists = list(self.slots.values())
        paired = [slot for pair in zip(*lists[:2], strict=True) for slot in pair]
        return [self._iterations, *rate, *paired, *(slot for rest in lists[2:] for slot in rest)]

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Mapping[str, Any]:
        return {
            "_variables": self.variables,
            "_trainable_variables": self._trainable_variables,
            "_iterations": self._iterations,
            "_learning_rate": self._learning_rate,
            **{kind.child: slots for kind, slots in self.slots.items()},
        }

    def exclude_from_weight_decay(
        self, var_list: Iterable[Variable] | None = None, var_names: Iterable[str] | None = None
    ) -> None:
        """Spare these variables, and those in whose name one of these regular expressions is found."""
        if self.built:
            raise invalid("the optimizer is built already", "exclude variables before its first step")
        self._undecayed = {variable.state for variable in var_list or ()}
        names = [var_names] if isinstance(var_names, str) else var_names or ()
        self._undecayed_names = list(map(re.compile, names))

    def build(self, variables: Iterable[Variable]) -> None:
        """Make the slots for all the variables that it will update. The first step does so by itself."""
        if self.built:
            return
        variables = list(variables)
        for variable in variables:
            if not isinstance(variable, Variable):
                raise invalid(f"an optimizer updates variables, but was given a {type(variable).__name__}")
        self.slots = {kind: [_zeros_for(x, kind) for x in variables] for kind in self.slots}
        self._trainable_variables = variables
        self._positions = {variable.state: k for k, variable in enumerate(variables)}
        self._undecayed |= {
            x.state for x in variables if any(pattern.search(x.name) for pattern in self._undecayed_names)
        }
        self.built = True

    def scale_loss(self, loss: Any) -> Any:
        return loss if self.loss_scale_factor is None else loss * self.loss_scale_factor

    def apply_gradients(self, grads_and_vars: Iterable[tuple[Any, Variable]]) -> Variable:
        """Take one step, and give `iterations`."""
        if not (pairs := list(grads_and_vars)):
            raise invalid("there are no gradients and variables", "a zip can be used only once")
        self.apply([gradient for gradient, _ in pairs], [variable for _, variable in pairs])
        return self._iterations

    def apply(self, grads: Iterable[Any], trainable_variables: Iterable[Variable] | None = None) -> None:
        """Take one step. Without variables, the gradients are for those that it was built with."""
        with_summed_gradients(lambda own: unqueued(self._step, own, trainable_variables), list(grads))

    @all_or_nothing
    def _step(self, grads: Iterable[Any], trainable_variables: Iterable[Variable] | None) -> None:
        if not (grads := list(grads)):
            return
        if trainable_variables is None and not self.built:
            raise invalid("the optimizer does not know its variables", "pass them, or call build first")
        given = self._trainable_variables if trainable_variables is None else list(trainable_variables)
        if len(grads) != len(given):
            raise invalid(f"there are {len(grads)} gradients for {len(given)} variables")
        self.build(given)
        gradients, variables = self._checked(grads, given)
        if (scale := self.loss_scale_factor) is not None:
            gradients = [on_values(lambda x: x / scale, gradient) for gradient in gradients]
        gradients, rate = self._clipped(gradients), self.learning_rate
        if self.global_clipnorm and self.slots:  # Keras adds up repeated rows at this point.
            gradients = list(map(dense, gradients, variables))
        rates = {dtype: cast_to(rate, dtype) for dtype in dict.fromkeys(x.dtype for x in variables)}
        rules = {dtype: self._rule(rate) for dtype, rate in rates.items()}
        for gradient, variable in zip(gradients, variables, strict=True):
            dtype, position = variable.dtype, self._positions[variable.state]
            if self.weight_decay is not None and variable.state not in self._undecayed:
                variable.assign_sub(variable * cast_to(self.weight_decay, dtype) * rates[dtype])
            rules[dtype](gradient, variable, *[slots[position] for slots in self.slots.values()])
        for variable in variables:
            if variable.constraint is not None:
                variable.assign(variable.constraint(variable.as_tensor()))
        self._iterations.assign_add(1)

    def _rule(self, rate: Tensor) -> Rule:
        """This step's update, for the variables that have the rate's dtype."""
        raise NotImplementedError

    def _checked(self, grads: list[Any], variables: list[Variable]) -> tuple[list[Gradient], list[Variable]]:
        """The gradients that exist, and their variables. Any mistake is found before a variable changes."""
        for variable in variables:
            if getattr(variable, "state", None) not in self._positions:
                raise invalid(
                    f"the optimizer was not built for {getattr(variable, 'name', variable)!r}",
                    "call build with all the variables before the first step, or use another optimizer",
                )
        pairs = list(zip(grads, variables, strict=True))
        missing = [variable.name for gradient, variable in pairs if gradient is None]
        if len(missing) == len(pairs):
            raise invalid(
                f"no gradients were provided for any variable: {listing(missing)}",
                "compute the loss from the variables, inside the tape's block",
            )
        if missing:
            warnings.warn(f"Gradients do not exist for variables {listing(missing)}", stacklevel=6)
        pairs = [pair for pair in pairs if pair[0] is not None]
        return [_fitted(*pair) for pair in pairs], [variable for _, variable in pairs]

    def _clipped(self, gradients: list[Gradient]) -> list[Gradient]:
        clip: Callable[[Tensor], Tensor]
        if (most := self.clipnorm) and most > 0:

            def clip(x: Tensor) -> Tensor:
                norm = raw.Sqrt(_sum_of_squares(x))
                return x * cast_to(most / raw.Maximum(norm, most), x.dtype)

        elif (most := self.global_clipnorm) and most > 0:
            sums = [_sum_of_squares(x.values if isinstance(x, IndexedSlices) else x) for x in gradients]
            widest = max((x.dtype for x in sums), key=lambda dtype: dtype.size)
            norm = raw.Sqrt(raw.AddN([cast_to(x, widest) for x in sums]))
            scale = most * raw.Minimum(1 / norm, 1 / most) + (norm - norm)  # An infinite norm gives NaN.

            def clip(x: Tensor) -> Tensor:
                return x * cast_to(scale, x.dtype)

        elif (most := self.clipvalue) and most > 0:

            def clip(x: Tensor) -> Tensor:
                return raw.Maximum(raw.Minimum(x, most), -most)

        else:
            return gradients
        return gradients if most == np.inf else [on_values(clip, gradient) for gradient in gradients]


def _takes_step(rate: Callable[..., Any]) -> bool:
    """Keras calls a plain function without arguments."""
    if isinstance(rate, LearningRateSchedule):
        return True
    parameters = inspect.signature(rate).parameters.values()
    return any(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters)


def _own_variable(value: Any, dtype: DType, name: str) -> Variable:
    with init_scope():
        return Variable(value, trainable=False, dtype=dtype, name=name)


def _zeros_for(variable: Variable, kind: SlotKind) -> Variable:
    is_remote = (owner := variable.handle.owner) is not None and not owner.is_custom
    with init_scope(), on_device(variable.device if is_remote else ""):
        zeros = raw.ZerosLike(variable)
        return _own_variable(zeros, variable.dtype, f"{re.sub('[/:]', '_', variable.name)}_{kind.name}")


def _fitted(gradient: Any, variable: Variable) -> Gradient:
    """With the variable's dtype, and checked against its shape."""
    if isinstance(gradient, IndexedSlices):
        gradient = on_values(lambda x: cast_to(x, variable.dtype), gradient)
        leading = gradient.indices.ndim
        dims = None if leading is None else shapes.subshape(gradient.values.dims, leading)
        dims = shapes.concatenate((None,), dims)
    else:
        gradient = cast_to(convert_to_tensor(gradient, dtype_hint=variable.dtype), variable.dtype)
        dims = gradient.dims
    try:
        shapes.merge(variable.dims, dims, "the shapes of the variable and of its gradient")
    except OpError as error:
        raise error.also(ValueError).at(f"variable {variable.name!r}") from None
    return gradient


def _sum_of_squares(x: Tensor) -> Tensor:
    """In at least float32, since the squares of half-precision gradients overflow."""
    flat = raw.Reshape(cast_to(x, dtypes.float32) if x.dtype.size < 4 else x, [-1])
    return raw.Sum(flat * flat, 0)
