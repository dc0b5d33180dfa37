"""TF1's names for what tailrace has under TF2's.

`v1_names.txt` has a line for each name that differs: the TF2 name, and TF1's parameters if those differ
too. A lone - marks a name whose TF1 meaning is another. Any other name means the same in both.
"""

import functools
import inspect
import os
import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import tailrace
from tailrace.api.control.graph_scopes import runnable
from tailrace.core.errors import UnimplementedError
from tailrace.core.naming import named

_ROOT = "tailrace.compat.v1"
# What TF2 calls a parameter that it does not have under TF1's name.
_RENAMED = {
    **dict.fromkeys(["dim", "dimension", "reduction_indices", "squeeze_dims"], "axis"),
    **dict.fromkeys(["concat_dim", "reduction_axes", "split_dim"], "axis"),
    **dict.fromkeys(["filter", "kernel"], "filters"),
    **dict.fromkeys(["input_tensor", "string_tensor", "tensor", "value"], "input"),
    **dict.fromkeys(["dilation_rate", "rate", "rates"], "dilations"),
    "Targmax": "output_dtype",
    "box_ind": "box_indices",
    "batch_dim": "batch_axis",
    "bytes": "input_bytes",
    "expand_nonconcat_dim": "expand_nonconcat_dims",
    "keep_dims": "keepdims",
    "m": "mean",
    "msg": "message",
    "preferred_dtype": "dtype_hint",
    "seq_dim": "seq_axis",
    "targets": "labels",
    "thresh": "threshold",
    "v": "variance",
}
_WITHOUT_EFFECT = (
    *("data", "summarize"),  # They word the message of a failed assertion.
    "colocate_gradients_with_ops",
    "optimize",
    "partition_strategy",
    "use_cudnn_on_gpu",
    "validate_indices",
)


@functools.cache
def _differences() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "v1_names.txt"), encoding="utf-8") as stream:
        return {name: words for name, *words in map(str.split, stream) if name != "#"}


def names(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module of `compat.v1`: its submodules, and then TF2's names."""
    module = namespace["__name__"]
    path = module.removeprefix(_ROOT)[1:]

    @functools.cache
    def submodules() -> list[str]:
        return [found.name for found in pkgutil.iter_modules(namespace.get("__path__", ()))]

    def get(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        is_module = name in submodules()
        namespace[name] = import_module(f"{module}.{name}") if is_module else find(_joined(path, name))
        return namespace[name]

    return get, lambda: sorted({*namespace, *submodules(), *_names_under(path)})


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _names_under(path: str) -> list[str]:
    modern: Any = tailrace
    for name in filter(None, path.split(".")):
        modern = getattr(modern, name, None)
    moved = [name.rpartition(".")[2] for name in _differences() if name.rpartition(".")[0] == path]
    return [name for name in (*dir(modern), *moved) if name[0] != "_" and _exists(_joined(path, name))]


def _exists(path: str) -> bool:
    try:
        find(path)
    except (AttributeError, ImportError):
        return False
    return True


class Namespace(ModuleType):
    """One to which TF1 adds nothing of its own."""

    def __init__(self, path: str) -> None:
        super().__init__(f"{_ROOT}.{path}")
        self._path = path

    def __dir__(self) -> list[str]:
        return _names_under(self._path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        value = vars(self)[name] = find(f"{self._path}.{name}")
        return value


def find(path: str) -> Any:
    modern, *parameters = _differences().get(path, [path])
    try:
        value = functools.reduce(getattr, modern.split("."), tailrace)
    except AttributeError:
        if any(name.startswith(f"{path}.") for name in _differences()):
            return Namespace(path)
        raise AttributeError(f"tailrace.compat.v1 has no {path!r}") from None
    if isinstance(value, ModuleType):
        return Namespace(path)
    adapted = runnable(value) if path.rpartition(".")[2].lower().startswith(("assert", "print")) else value
    adapted = _adapted(path, adapted, parameters) if parameters else adapted
    return value if adapted is value else named(adapted, _ROOT, path)


def _is_sharded(table: Any) -> bool:
    """TF1 deals rows out to shards in turn, and TF2 in blocks."""
    return isinstance(table, list | tuple) and len(table) > 1 and hasattr(table[0], "dtype")


def _adapted(path: str, function: Callable[..., Any], parameters: Sequence[str]) -> Callable[..., Any]:
    accepted = inspect.signature(function).parameters
    first = next(iter(accepted))  # TF1's `t` is always this one.

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > len(parameters) or not kwargs.keys().isdisjoint(parameters[: len(args)]):
            raise TypeError(f"{path} takes one value each for {', '.join(parameters)}")
        arguments: dict[str, Any] = {}
        for name, value in (dict(zip(parameters, args, strict=False)) | kwargs).items():
            modern = name if name in accepted else first if name == "t" else _RENAMED.get(name, name)
            if modern in accepted:
                if arguments.get(modern) is not None and value is not None:
                    raise TypeError(f"{path} is given {modern!r} under two names")
                if value is not None or accepted[modern].default is inspect.Parameter.empty:
                    arguments[modern] = value
            elif name not in parameters:
                raise TypeError(f"{path} has no parameter {name!r}")
            elif value is not None and value is not False and name not in _WITHOUT_EFFECT:
                raise UnimplementedError(
                    f"the argument {name!r} of {path} is not supported", fix="leave it out"
                )
        if "data_format" in accepted and "data_format" not in parameters:
            arguments["data_format"] = "NHWC"
        if "partition_strategy" in parameters and _is_sharded(args[0] if args else kwargs.get(parameters[0])):
            raise UnimplementedError(f"{path} takes one table, not shards", fix="use TF2's function")
        return function(**arguments)

    return call
