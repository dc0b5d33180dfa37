"""`tr.py_function` and `tr.numpy_function`: Python code as an op, eager or in a graph.

The function is the node's `_callback`. No file can hold such an attribute, so a loaded model that
names these ops has nothing to call, and a graph that has one cannot be saved.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tailrace.api.differentiation.gradients import GradientTape
from tailrace.api.plugins import user_code
from tailrace.api.plugins.gradients import is_inexact
from tailrace.api.values.composite import as_parts
from tailrace.api.values.tensor_spec import TensorSpec
from tailrace.api.values.type_spec import TypeSpec
from tailrace.core import dispatch, dtypes, nest, registry, shapes
from tailrace.core.attrs import ANY
from tailrace.core.bound_op import BoundOp
from tailrace.core.dispatch import convert_to_tensor
from tailrace.core.dtypes import Array, DType
from tailrace.core.errors import InvalidArgumentError, UnimplementedError, invalid
from tailrace.core.opdef import Attrs, Effect, Kernel, OpDef, as_array
from tailrace.core.scope import current
from tailrace.core.shapes import Shape
from tailrace.core.tensor import Tensor
from tailrace.ops.common.gradients import Grads, no_gradient

_Callback = Callable[[Sequence[Array]], list[Array]]


class _CallbackOp(OpDef):
    is_plugin = True

    def __init__(self, name: str, effect: Effect, grad: Callable[..., Grads]) -> None:
        attrs = {"Tin": ANY.list(), "Tout": ANY.list()}
        super().__init__(name, "input: Tin -> output: Tout", attrs, kernel=self.instantiate, grad=grad)
        self.effect, self.kernel_wants, self.is_listed = effect, (), False

    def instantiate(self, attrs: Attrs, context: Any = None) -> Kernel:
        if (callback := attrs.get("_callback")) is None:
            raise UnimplementedError("only py_function and numpy_function can make a node that calls Python")
        return lambda *inputs: callback(inputs)

    def saved_hints(self, attrs: Attrs) -> Mapping[str, str]:
        if "_callback" in attrs:
            raise UnimplementedError(
                "it calls a Python function, which cannot be saved",
                fix="write it in ops, or make it an op with tr.plugins.register_op",
            )
        return {}

    def apply(
        self, callback: _Callback, inputs: Sequence[Any], types: Sequence[DType], name: str | None
    ) -> list[Tensor]:
        bound, flat = dispatch.bind(self, [inputs], {"Tout": types})
        return list(dispatch.apply(BoundOp(self, {**bound.attrs, "_callback": callback}), flat, name))


class _Receipt(bytes):
    """A call's last output. It keeps the call's tape, and as a string can pass through loops."""

    backward: _Callback


def _gradient(dys: Sequence[Tensor | None], inputs: Sequence[Tensor], *, result: Sequence[Tensor]) -> Grads:
    reached = [k for k, dy in enumerate(dys) if dy is not None]
    sources = list(filter(is_inexact, inputs))

    def backward(values: Sequence[Array]) -> list[Array]:
        return values[0].item().backward(dict(zip(reached, values[1:], strict=False)))

    # The sources are inputs too, so that a higher derivative is refused rather than taken for zero.
    arguments = [result[-1], *(dys[k] for k in reached), *sources]
    found = iter(_GRADIENT.apply(backward, arguments, [x.dtype for x in sources], None))
    return [next(found) if is_inexact(x) else None for x in inputs]


def _no_higher_order(*_: Any) -> Grads:
    raise UnimplementedError("py_function has only a first derivative", fix="write the function in ops")


_EAGER, _GRADIENT, _NUMPY, _STATELESS_NUMPY = _OPS = (
    _CallbackOp("_PyFunction", Effect.WRITES, _gradient),
    _CallbackOp("_PyFunctionGrad", Effect.NONE, _no_higher_order),
    _CallbackOp("_NumpyFunction", Effect.WRITES, no_gradient),
    _CallbackOp("_StatelessNumpyFunction", Effect.NONE, no_gradient),
)
for _op in _OPS:
    registry.add(_op)


def py_function(func: Any = None, inp: Any = None, Tout: Any = None, name: str | None = None) -> Any:
    """Call `func` on eager tensors whenever this op runs. Gradients flow to `inp`.

    `Tout` is a dtype or a TypeSpec, or a list of them for a list of results. With only that, it decorates.
    Ragged and sparse tensors, and other composites, pass in both directions.
    """
    if func is None:
        return _decorator(py_function, inp, Tout=Tout, name=name)
    given = [x if isinstance(x, nest.Composite) else convert_to_tensor(x) for x in _inputs(func, inp)]
    (inputs, arguments), specs = nest.flatten(given), _specs(Tout)
    parts, results = nest.flatten(list(map(as_parts, specs)))
    types, declared = [part.dtype for part in parts], [part.shape.lengths for part in parts]
    takes = [x.dtype for x in inputs]

    def forward(values: Sequence[Array]) -> list[Array]:
        xs = [Tensor(value.copy(), dtype) for value, dtype in zip(values, takes, strict=True)]
        with GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(sources := list(filter(is_inexact, xs)))
            returned = _listed(func(*arguments.fill(xs)), len(specs))
            flat = [y for pair in zip(returned, specs, strict=True) for y in _parts(*pair)]
            ys = list(map(_as_result, flat, types, declared))

        def backward(dys: Mapping[int, Array]) -> list[Array]:
            seeds = [Tensor(dy, types[k]) for k, dy in dys.items()]
            found = tape.gradient([ys[k] for k in dys], sources, seeds, "zero")
            return [np.asarray(convert_to_tensor(dx)) for dx in found]

        receipt = _Receipt()
        receipt.backward = functools.partial(user_code.call, "the gradient of the function", backward)
        return [*map(np.asarray, ys), as_array(receipt)]

    callback = functools.partial(user_code.call, "the function", forward)
    outputs = _EAGER.apply(callback, inputs, [*types, dtypes.string], name)[:-1]
    return _packed(results.fill(_shaped(outputs, declared)), Tout)


def numpy_function(
    func: Any = None, inp: Any = None, Tout: Any = None, stateful: bool = True, name: str | None = None
) -> Any:
    """Call `func` on arrays whenever this op runs. It has no gradient.

    Unless it is `stateful`, a graph leaves it out if nothing needs its results.
    """
    if func is None:
        return _decorator(numpy_function, inp, Tout=Tout, stateful=stateful, name=name)
    inputs, specs = list(map(convert_to_tensor, _inputs(func, inp))), _specs(Tout)
    if not all(isinstance(spec, TensorSpec) for spec in specs):
        raise invalid("numpy_function gives only dense tensors", fix="use py_function", also=TypeError)
    types, declared = [spec.dtype for spec in specs], [spec.shape.lengths for spec in specs]
    if current().graph is None:  # As in TensorFlow, the results then decide their own types and count.
        result = func(*[_lent(np.asarray(x)) for x in inputs])
        listed = [] if result is None else result if isinstance(result, list | tuple) else [result]
        results = [None if x is None else convert_to_tensor(x) for x in listed]
        return results[0] if len(results) == 1 else results

    def callback(values: Sequence[Array]) -> list[Array]:
        arguments = [value.copy() if value.ndim else value[()] for value in values]  # Scalars can be keys.
        results = _listed(user_code.call("the function", func, *arguments), len(types))
        return [np.asarray(x) for x in map(_as_result, map(_owned, results, types), types, declared)]

    op = _NUMPY if stateful else _STATELESS_NUMPY
    return _packed(_shaped(op.apply(callback, inputs, types, name), declared), Tout)


def _decorator(function: Callable[..., Any], inp: Any, **options: Any) -> Callable[..., Any]:
    if inp is not None:
        raise InvalidArgumentError("inp is given, but func is not").also(TypeError)
    _specs(options["Tout"])
    return lambda func: functools.wraps(func)(lambda *arguments: function(func, arguments, **options))


def _inputs(func: Any, inp: Any) -> list[Any]:
    if not callable(func) or not (isinstance(inp, list | tuple) or getattr(inp, "ndim", None)):
        cause = f"expected a function and a list of inputs, but got {func!r} and a {type(inp).__name__}"
        raise InvalidArgumentError(cause).also(TypeError, ValueError)
    return list(inp)


def _specs(described: Any) -> list[Any]:
    if described is None:
        raise InvalidArgumentError("Tout is missing", fix="give each result's dtype").also(TypeError)
    listed = described if isinstance(described, list | tuple) else [described]
    return [x if isinstance(x, TypeSpec) else TensorSpec(None, x) for x in listed]


def _parts(result: Any, spec: TypeSpec) -> list[Any]:
    if isinstance(spec, TensorSpec):
        return [result]
    if not (isinstance(result, nest.Composite) and spec.is_compatible_with(result)):
        raise InvalidArgumentError(f"the function's result, {result!r}, does not fit {spec!r}")
    return nest.flatten(result)[0]


def _lent(value: Array) -> Any:
    return value.item() if value.dtype.hasobject and not value.ndim else value.copy()


def _owned(value: Any, dtype: DType) -> Tensor:
    return Tensor(user_code.owned(value, dtype, "the function's result"), dtype)


def _listed(result: Any, count: int) -> Sequence[Any]:
    if count == 1 and not (isinstance(result, list | tuple) and len(result) == 1):
        return [result]
    return user_code.counted(result, count, "the function") if count else ()


def _as_result(value: Any, dtype: DType, shape: Shape) -> Tensor:
    tensor = convert_to_tensor(value, dtype)
    shapes.merge(tensor.dims, shape, "the shapes of the function's result and of its spec")
    return tensor


def _shaped(outputs: list[Tensor], declared: Sequence[Shape]) -> list[Tensor]:
    for x, shape in zip(outputs, declared, strict=True):
        x.set_shape(shape)
    return outputs


def _packed(results: list[Any], described: Any) -> Any:
    return results if isinstance(described, list | tuple) else results[0]
