"""The one point through which every op is executed.

`execute` makes tensors of an op's arguments, infers and checks its attributes, and hands it to the
current scope. `raw` has each op as a function. What was checked once for some dtypes and attributes
is remembered, since for small tensors that costs more than the arithmetic.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tailrace.core import conversion_functions, dtypes, registry
from tailrace.core.bound_op import BoundOp
from tailrace.core.convert import cast_if_numpy, joined_if_numpy
from tailrace.core.dtypes import DType
from tailrace.core.eager_execution import failure, quiet
from tailrace.core.errors import InvalidArgumentError, OpError, invalid, listing
from tailrace.core.nest import Composite
from tailrace.core.opdef import Argument, Attrs, OpDef, as_array
from tailrace.core.scope import PLAIN, current
from tailrace.core.tensor import Operand, Tensor, VariableHandle, constant, of_dtype, stands_for_tensor

_MOST_REMEMBERED = 512  # for each op
_DEEPEST_LIST = 64
_ABSENT: Any = object()
_HOLD_INTEGERS = frozenset({dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64})

_remembered: defaultdict[OpDef, dict[Hashable, BoundOp]] = defaultdict(dict)


def apply(bound: BoundOp, inputs: Sequence[Tensor], name: str | None = None) -> Sequence[Tensor]:
    """Execute an op whose flat inputs are known to suit it."""
    return current().handler(bound, inputs, name)


def execute(op: OpDef, arguments: Sequence[Any], attrs: Attrs, name: str | None = None) -> Sequence[Tensor]:
    """Apply an op to one value, or list of values, per argument. Type attributes are inferred."""
    return apply(*bind(op, arguments, attrs), name)


def execute_grouped(op: OpDef, arguments: Sequence[Any], attrs: Attrs, name: str | None = None) -> list[Any]:
    """Like `execute`, but gives one tensor, or list of tensors, per output argument."""
    bound, inputs = bind(op, arguments, attrs)
    return grouped(bound, apply(bound, inputs, name))


def grouped(bound: BoundOp, flat: Sequence[Any]) -> list[Any]:
    """One entry per output argument."""
    if not bound.op.gives_lists:
        return list(flat)
    rest = iter(flat)
    return [
        list(islice(rest, len(a.dtypes(bound.attrs)))) if a.is_list else next(rest) for a in bound.op.outputs
    ]


def bind(op: OpDef, arguments: Sequence[Any], attrs: Attrs) -> tuple[BoundOp, list[Tensor]]:
    """The op with all its attributes, and its flat inputs."""
    try:
        if len(arguments) != len(op.inputs):
            raise InvalidArgumentError(f"expected the inputs {listing(a.name for a in op.inputs)}")
        declared, inputs = op.inputs, list(arguments)
        key: list[Hashable] = []
        if op.takes_lists:
            groups = [list(x) if a.is_list else [x] for a, x in zip(declared, arguments, strict=True)]
            declared = tuple([a for a, group in zip(declared, groups, strict=True) for _ in group])
            inputs, key = [x for group in groups for x in group], [*map(len, groups)]
        for x in inputs:  # For a few, loops are quicker than comprehensions.
            if type(x) is not Tensor and type(x) is not VariableHandle:
                _convert(op, declared, inputs, attrs)
                break
        for x in inputs:
            key.append(x.dtype)
        for name, value in attrs.items():
            key += name, tuple(value) if type(value) is list else value
        # What would keep a function or an array alive is not remembered.
        known = {} if op.takes_functions else _remembered[op]
        try:
            bound = known.get(tuple(key))
        except TypeError:
            bound, key, known = None, [], {}
        if bound is None:
            typed = [(a, x.dtype) for a, x in zip(declared, inputs, strict=True)]
            implied = op.attrs_from_inputs([[t for a, t in typed if a is own] for own in op.inputs])
            bound = BoundOp(op, op.bind(implied | dict(attrs)))
            op.check_inputs(bound.attrs, [x.dtype for x in inputs])
            _remember(known, tuple(key), bound)
    except OpError as error:
        raise (error.also(TypeError) if current().graph else error).at(f"op {op.name}") from None
    return bound, inputs


def _remember(known: dict[Hashable, BoundOp], key: Hashable, bound: BoundOp) -> None:
    """The table is a plain dict, since `a + b` would notice the slower look-up of a BoundedCache."""
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = bound


def convert_to_tensor(
    value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None
) -> Tensor:
    """A tensor as it is, a variable's value, a list of tensors stacked, or anything else as a constant.

    An object with the method `__tf_tensor__` converts itself. See also
    `register_tensor_conversion_function`.
    """
    if type(value) is Tensor and (dtype is None or dtype is value.dtype):
        return value
    wanted = dtype if dtype is None or type(dtype) is DType else dtypes.as_dtype(dtype)
    if wanted is None and dtype_hint is not None and not stands_for_tensor(value):
        try:
            return _to_tensor(value, dtypes.as_dtype(dtype_hint))
        except InvalidArgumentError:
            pass  # It is only a hint.
    return of_dtype(_to_tensor(value, wanted, name), wanted)


def _to_tensor(value: Any, dtype: DType | None, name: str | None = None) -> Tensor:
    if isinstance(value, Operand):
        return value.as_tensor()
    if type(value) is float and dtype is dtypes.float32:
        return float_literal(value)
    if stands_for_tensor(value):
        if isinstance(tensor := conversion_functions.convert(value, dtype, name), Operand):
            return tensor.as_tensor()
        if tensor is not NotImplemented:
            cause = f"converting a {type(value).__name__} gave a {type(tensor).__name__}, not a tensor"
            raise invalid(cause, fix="return convert_to_tensor(...)", also=TypeError).also(RuntimeError)
    if not name and (tensor := _small_integers(value, dtype or dtypes.int32)) is not None:
        return current().literal(tensor)
    if isinstance(value, Composite):
        error = InvalidArgumentError(f"expected a dense tensor, not a {type(value).__name__}")
        raise error.also(TypeError, ValueError)
    if (inner := _first_tensor(value, _DEEPEST_LIST)) is not None:
        own = inner.dtype if isinstance(inner, Operand) else _to_tensor(inner, dtype).dtype
        return _stacked(value, dtype or own, casts=dtype not in (None, own))
    return literal(value, dtype, name)


def float_literal(value: float) -> Tensor:
    """A float32 constant of the current scope."""
    return current().literal(Tensor(quiet().run(np.array, value, np.float32), dtypes.float32))


def _small_integers(value: Any, dtype: DType) -> Tensor | None:
    """Axes, shapes and factors need none of the checks that `constant` makes."""
    is_whole = type(value) is int or (type(value) in (list, tuple) and set(map(type, value)) == {int})
    if not (is_whole and dtype in _HOLD_INTEGERS):
        return None
    try:
        return Tensor(np.array(value, np.int32).astype(dtype.numpy, copy=False), dtype)
    except OverflowError:
        return None


def literal(value: Any, dtype: DType | None, name: str | None = None, shape: Any = None) -> Tensor:
    """A plain value as a tensor of the current scope."""
    graph = (scope := current()).graph
    made = constant(
        joined_if_numpy(value) if graph and not dtype else cast_if_numpy(value, dtype), dtype, shape
    )
    return graph.symbol(graph.constant(made, name)) if graph and name else scope.literal(made)


def _stacked(value: Any, dtype: DType, casts: bool) -> Tensor:
    """As in TensorFlow, a list's tensors are cast if another type is wanted than the first one's."""
    if _first_tensor(value, _DEEPEST_LIST) is not None:
        return raw.Pack([_stacked(item, dtype, casts) for item in value])
    tensor = _to_tensor(value, dtype)
    return converted(tensor, dtype) if casts else tensor


def _first_tensor(value: Any, depth: int) -> Any:
    """In nested lists, the first item that stands for a tensor, or None."""
    if not isinstance(value, list | tuple) or set(map(type, value)) <= {int, float, bool, str, bytes}:
        return None
    if not depth:
        raise invalid(f"lists are nested more than {_DEEPEST_LIST} deep")
    for item in value:
        if (found := item if stands_for_tensor(item) else _first_tensor(item, depth - 1)) is not None:
            return found
    return None


def _convert(op: OpDef, declared: Sequence[Argument], values: list[Any], attrs: Attrs) -> None:
    """Make tensors of plain values, which take the type of the tensors beside them, or else of the first."""
    beside: dict[Any, Any] = dict(attrs)
    plain = []
    for k, value in enumerate(values):
        if not isinstance(value, Operand):
            plain.append(k)
        elif (argument := declared[k]).is_reference or argument.type is dtypes.resource:
            values[k] = getattr(value, "handle", value)
        else:
            values[k] = value.as_tensor()
            beside.setdefault(argument.type, value.dtype)
    for k in plain:
        values[k] = _plain_input(op, declared[k], values[k], beside)
        beside.setdefault(declared[k].type, values[k].dtype)


def _plain_input(op: OpDef, argument: Argument, value: Any, known: Attrs) -> Tensor:
    if isinstance(argument.type, DType):
        return _to_tensor(value, argument.type)
    if argument.is_list and not argument.count:
        return _to_tensor(value, None)
    if argument.type in known:
        return _to_tensor(value, dtypes.as_dtype(known[argument.type]))
    tensor, attr = _to_tensor(value, None), op.attrs[argument.type]
    if not isinstance(attr.default, DType):
        return tensor
    if not hasattr(value, "dtype") and 0 in (tensor.dims or ()):
        return _to_tensor(value, attr.default)
    is_unfit = attr.choices is not None and tensor.dtype not in attr.choices
    return _to_tensor(value, attr.default) if is_unfit and takes_default_dtype(value) else tensor


def takes_default_dtype(value: Any) -> bool:
    """Whether TensorFlow casts it to an argument's default dtype, if the op does not take its own."""
    return isinstance(value, np.ndarray | np.generic) or _first_tensor(value, _DEEPEST_LIST) is not None


def _on_composites(op: OpDef, arguments: Sequence[Any], attrs: Attrs) -> Any:
    for argument, value in zip(op.inputs, arguments, strict=False):
        for x in value if argument.is_list and type(value) in (list, tuple) else (value,):
            if isinstance(x, Composite):
                return x.apply_op(op.name, arguments, attrs)
    return NotImplemented


def function_for(op_name: str, with_other: Callable[[Any, Any], Any] | None = None) -> Callable[..., Any]:
    """The op as a function that gives a tensor, a list, a tuple of flat outputs or None.

    A binary operator passes `with_other` to take over if its right operand is not a plain tensor.
    """
    known: dict[Hashable, BoundOp] = {}

    def generally(inputs: Sequence[Any], attrs: dict[str, Any], key: Hashable) -> Any:
        op = registry.find(op_name) or registry.lookup(op_name)
        # Only a call that the key describes in full can take the short path next time.
        is_repeatable = key and len(inputs) == len(op.inputs)
        name, given = attrs.pop("name", None), {}
        for argument in op.inputs[len(inputs) :]:
            if argument.name in attrs:
                inputs = (*inputs, attrs.pop(argument.name))
        for attr, value in attrs.items():
            if value is not None:
                given[attr] = value
        try:
            bound, flat = bind(op, inputs, given)
        except InvalidArgumentError:
            if (result := _on_composites(op, list(inputs), attrs)) is NotImplemented:
                raise
            return result
        outputs = current().handler(bound, flat, name)
        if not op.has_one_output:
            return list(outputs) if len(op.outputs) == 1 else tuple(outputs) or None
        if is_repeatable and not (op.takes_functions or op.takes_lists):
            _remember(known, key, bound)
        return outputs[0]

    def call(x: Any = _ABSENT, y: Any = _ABSENT, /, *more: Any, **attrs: Any) -> Any:
        # One or two plain tensors need no conversion, and with the scope plain, no handler either.
        key: Hashable = None
        if type(x) is Tensor and not more:
            if type(y) is Tensor:
                key = (x.dtype, y.dtype, *attrs.items()) if attrs else (x.dtype, y.dtype)
            elif y is _ABSENT:
                key = (x.dtype, *attrs.items()) if attrs else x.dtype
        try:
            bound = known.get(key)
        except TypeError:
            key = bound = None
        if bound is None:
            if with_other and type(y) is not Tensor:
                return with_other(x, y)
            inputs = () if x is _ABSENT else (x,) if y is _ABSENT else (x, y, *more)
            return generally(inputs, attrs, key)
        scope, limit, a = current(), bound.limit, x._array
        if y is _ABSENT:
            if scope is not PLAIN or a.size >= limit:
                return scope.handler(bound, (x,), attrs.get("name"))[0]
            try:
                result = quiet().run(bound.kernel, a)  # type: ignore[arg-type]
            except Exception as error:
                raise failure(error, bound, (a,)) from None
        else:
            b = y._array
            if scope is not PLAIN or a.size >= limit or b.size >= limit:
                return scope.handler(bound, (x, y), attrs.get("name"))[0]
            try:
                result = quiet().run(bound.kernel, a, b)  # type: ignore[arg-type]
            except Exception as error:
                raise failure(error, bound, (a, b)) from None
        return Tensor(result if type(result) is np.ndarray else as_array(result), bound.dtypes[0])

    call.__name__ = op_name
    return call


class RawOps:
    """Every declared op as a function: `raw.MatMul(a, b, transpose_b=True)`, or all by keyword.

    It uses the declared names and gives flat outputs. `tr.raw_ops` has TensorFlow's Python conventions.
    """

    def __getattr__(self, op_name: str) -> Callable[..., Any]:
        if registry.find(op_name) is None:
            raise AttributeError(f"there is no op named {op_name!r}")
        setattr(self, op_name, function := function_for(op_name))
        return function

    def __dir__(self) -> list[str]:
        return list(registry.all_ops())


raw = RawOps()


def converted(x: Tensor, dtype: DType, name: str | None = None) -> Tensor:
    """Cast only if need be."""
    return x if x.dtype is dtype else raw.Cast(x, DstT=dtype, name=name)
