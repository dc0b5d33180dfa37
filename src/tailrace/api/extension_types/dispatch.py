"""Let users' types override public functions.

A function that nobody has overridden must cost nothing extra, and callers may already hold it. So the first
override changes it in place: its code is swapped for a call of its `_Dispatcher`, which keeps a copy.
"""

import inspect
import typing
from collections.abc import Callable, Mapping
from importlib import import_module
from types import FunctionType
from typing import Any, NamedTuple

from tailrace.api.control.graph_scopes import name_scope
from tailrace.api.extension_types.fields import classes_in, matches
from tailrace.core import nest
from tailrace.core.errors import invalid

Function = Callable[..., Any]

_UNARY = {
    "arrays.creation": "ones_like zeros_like",
    "bitwise": "invert",
    "debugging": "check_numerics",
    "dtypes": "cast saturate_cast",
    "image": """adjust_brightness adjust_gamma convert_image_dtype random_brightness
        stateless_random_brightness""",
    "io": "decode_base64 encode_base64",
    "math": """abs acos acosh angle asin asinh atan atanh bessel_i0 bessel_i0e bessel_i1 bessel_i1e ceil conj
        cos cosh digamma erf erfc erfcinv erfinv exp expm1 floor imag is_finite is_inf is_nan lgamma log log1p
        log_sigmoid logical_not ndtri negative real reciprocal reciprocal_no_nan rint round rsqrt sigmoid sign
        sin sinh softplus sqrt square tan tanh""",
    "math.clipping": "clip_by_value",
    "nn": "elu gelu leaky_relu relu relu6 selu silu softsign",
    "strings": """as_string length lower regex_full_match regex_replace strip substr to_hash_bucket
        to_hash_bucket_fast to_hash_bucket_strong to_number unicode_script unicode_transcode upper""",
}
_BINARY = {
    "bitwise": "bitwise_and bitwise_or bitwise_xor left_shift right_shift",
    "math": """add atan2 divide divide_no_nan equal floordiv floormod greater greater_equal less less_equal
        logical_and logical_or logical_xor maximum minimum multiply multiply_no_nan not_equal pow scalar_mul
        squared_difference subtract xdivy xlog1py xlogy zeta""",
    "math.elementwise": "complex realdiv truncatediv truncatemod",
    "nn": "sigmoid_cross_entropy_with_logits",
}
_ASSERTS = {
    "debugging": """assert_equal assert_greater assert_greater_equal assert_less assert_less_equal assert_near
        assert_none_equal"""
}


class _Override(NamedTuple):
    annotations: Mapping[str, Any]
    run: Function
    owner: Function  # What the user decorated.


class _Dispatcher:
    def __init__(self, api: Any) -> None:
        self.signature = api.__signature__ = inspect.signature(api)
        self.overrides: list[_Override] = []
        self._classes: tuple[type, ...] = ()
        self._original = FunctionType(
            api.__code__, api.__globals__, api.__name__, api.__defaults__, api.__closure__
        )
        self._original.__kwdefaults__ = api.__kwdefaults__
        api.__kwdefaults__ = {**(api.__kwdefaults__ or {}), "_dispatcher": self}
        api.__code__ = _forwarding_code(len(api.__code__.co_freevars))

    def add(self, override: _Override) -> None:
        found = [kind for x in override.annotations.values() for kind in classes_in(x)]
        if not (composites := [kind for kind in found if issubclass(kind, nest.Composite)]):
            raise invalid("a function can be overridden only for a composite or an extension type")
        self._classes += tuple(composites)
        self.overrides.append(override)

    def _is_wanted(self, value: Any) -> bool:
        return any(
            isinstance(x, self._classes) for x in (value if type(value) in (list, tuple) else (value,))
        )

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if any(map(self._is_wanted, (*args, *kwargs.values()))):
            call = self.signature.bind(*args, **kwargs)
            call.apply_defaults()
            for annotations, run, _ in reversed(self.overrides):
                if all(matches(call.arguments[name], x) for name, x in annotations.items()) and any(
                    self._is_wanted(call.arguments[name]) for name in annotations
                ):
                    return run(*args, **kwargs)
        return self._original(*args, **kwargs)


def _forwarding_code(cells: int) -> Any:
    """A function's code must name as many free variables as the function has."""
    names = "".join(f"cell{k}, " for k in range(cells))
    namespace: dict[str, Any] = {}
    exec(
        f"def enclosing({names}):\n"
        "    def overridden(*args, _dispatcher, **kwargs):\n"
        f"        if False: ({names})\n"
        "        return _dispatcher(args, kwargs)\n"
        "    return overridden",
        namespace,
    )
    return namespace["enclosing"](*range(cells)).__code__


_dispatchers: dict[Function, _Dispatcher] = {}


def _dispatcher_of(api: Function) -> _Dispatcher:
    if not (isinstance(api, FunctionType) and api.__module__.startswith("tailrace.")):
        raise invalid(f"{api!r} is not one of tailrace's functions, so it cannot be overridden")
    return _dispatchers.get(api) or _dispatchers.setdefault(api, _Dispatcher(api))


def dispatch_for_api(api: Function, *signatures: Mapping[Any, Any]) -> Callable[[Function], Function]:
    """Override `api` for arguments of the types in any signature, or else in the function's annotations.

    The function must have the same parameters as `api`, but may leave out `name`.
    """
    dispatcher = _dispatcher_of(api)
    names = list(dispatcher.signature.parameters)

    def decorate(target: Function) -> Function:
        own = inspect.signature(target).parameters
        is_variadic = any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in own.values())
        if not is_variadic and [x for x in own if x != "name"] != [x for x in names if x != "name"]:
            raise invalid(f"{target.__name__} must have the parameters of {api.__name__}: {', '.join(names)}")

        def without_name(*args: Any, **kwargs: Any) -> Any:
            given = dispatcher.signature.bind(*args, **kwargs).arguments
            if (name := given.pop("name", None)) is None:
                return target(**given)
            with name_scope(name):
                return target(**given)

        run = target if is_variadic or "name" in own or "name" not in names else without_name
        hints = (
            [] if signatures else [{k: x for k, x in typing.get_type_hints(target).items() if k != "return"}]
        )
        for signature in (*signatures, *hints):
            annotations = {names[key] if isinstance(key, int) else key: x for key, x in signature.items()}
            if not annotations or not set(annotations) <= set(names):
                raise invalid(f"give types for some of the parameters of {api.__name__}: {', '.join(names)}")
            dispatcher.add(_Override(annotations, run, target))
        return target

    return decorate


def _elementwise(table: Mapping[str, str], *types: Any) -> Callable[[Function], Function]:
    def override(api: Function, handler: Function) -> None:
        dispatcher = _dispatcher_of(api)
        count, signature = len(types), dispatcher.signature

        def run(*args: Any, **kwargs: Any) -> Any:
            call = signature.bind(*args, **kwargs)
            return handler(
                lambda *values: api(*values, *call.args[count:], **call.kwargs), *call.args[:count]
            )

        dispatcher.add(_Override(dict(zip(signature.parameters, types, strict=False)), run, handler))

    def decorate(handler: Function) -> Function:
        for module, names in table.items():
            for name in names.split():
                override(getattr(import_module(f"tailrace.api.{module}"), name), handler)
        return handler

    return decorate


def dispatch_for_unary_elementwise_apis(x_type: Any) -> Callable[[Function], Function]:
    """Decorates `handler(function, x)`, where the function takes a tensor and has its other arguments."""
    return _elementwise(_UNARY, x_type)


def dispatch_for_binary_elementwise_apis(x_type: Any, y_type: Any) -> Callable[[Function], Function]:
    """Decorates `handler(function, x, y)`."""
    return _elementwise(_BINARY, x_type, y_type)


def dispatch_for_binary_elementwise_assert_apis(x_type: Any, y_type: Any) -> Callable[[Function], Function]:
    return _elementwise(_ASSERTS, x_type, y_type)


def unregister_dispatch_for(dispatch_target: Function) -> None:
    """Undo what decorating this function did."""
    found = [x for x in _dispatchers.values() if any(o.owner is dispatch_target for o in x.overrides)]
    if not found:
        raise invalid(f"{dispatch_target!r} overrides nothing")
    for dispatcher in found:
        dispatcher.overrides = [x for x in dispatcher.overrides if x.owner is not dispatch_target]
