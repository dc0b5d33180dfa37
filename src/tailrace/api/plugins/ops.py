"""Register ops and kernels, and list what is registered."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn, TypeVar

from tailrace.api import raw_ops
from tailrace.api.plugins import specs, user_code
from tailrace.api.plugins.kernels import FunctionKernel, Kernel, KernelDef, NodeInfo
from tailrace.api.plugins.plugin_op import HOST, PluginOp
from tailrace.core import dtypes, protos, registry
from tailrace.core.attrs import Attr
from tailrace.core.dtypes import DType
from tailrace.core.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpError,
    UnimplementedError,
    invalid,
    listing,
)
from tailrace.core.opdef import OpDef
from tailrace.graph.proto.messages import export_op

_Implementation = TypeVar("_Implementation")
_OP_NAME = re.compile(r"_?[A-Z][A-Za-z0-9_]*(>[A-Z][A-Za-z0-9_]*)*")


def register_op(
    name: str,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    attrs: Sequence[str] = (),
    *,
    shape: Callable[..., Any] | None = None,
    is_stateful: bool = False,
    is_commutative: bool = False,
    is_aggregate: bool = False,
    allows_uninitialized_input: bool = False,
    deprecation: tuple[int, str] | None = None,
) -> Callable[..., Any]:
    """Declare an op by TensorFlow's spec strings. Gives its function, which `tr.raw_ops` now has too.

    `shape` takes an InputSpec for each input, and by name any attributes; it gives each output's shape.
    `deprecation` is a GraphDef version and an explanation.
    """
    try:
        if not isinstance(name, str) or not _OP_NAME.fullmatch(name):
            raise InvalidArgumentError(
                "its name is not valid", fix="write it like 'ZeroOut' or 'Addons>Mish'"
            )
        flags: dict[str, Any] = {
            "is_stateful": bool(is_stateful),
            "is_commutative": bool(is_commutative),
            "is_aggregate": bool(is_aggregate),
            "allows_uninitialized_input": bool(allows_uninitialized_input),
            "deprecation": None if deprecation is None else _deprecation(deprecation),
        }
        op = PluginOp(name, *specs.parse(inputs, outputs, attrs), shape, flags)
    except OpError as error:
        raise error.also(ValueError).at(f"op {name}") from None
    return getattr(raw_ops, registry.add(op).name)


def _deprecation(given: Any) -> dict[str, Any]:
    match given:
        case (int(version), str(explanation)) if 0 <= version < 1 << 31:
            return {"version": version, "explanation": explanation}
    raise InvalidArgumentError(f"deprecation must be a version and an explanation, not {given!r}")


def op_def(name: str) -> protos.OpDef:
    return export_op(registry.lookup(name))


def op_list() -> protos.OpList:
    """Every op, sorted by name. It loads no plugin."""
    return protos.OpList(op=map(export_op, registry.all_ops().values()))


def register_kernel(
    op_name: str,
    device_type: str = HOST,
    *,
    constraints: Mapping[str, Any] | None = None,
    priority: int = 0,
    label: str = "",
    expr: Callable[..., Any] | None = None,
) -> Callable[[_Implementation], _Implementation]:
    """Decorate a subclass of Kernel, or a function that takes arrays and attributes and gives arrays.

    `constraints` maps type attributes to a dtype or several. Of the kernels that fit a node, the one
    with the highest priority runs. One with a label fits only nodes whose `_kernel` attribute says so.
    `expr` computes one element as `tr.plugins.expr` does, and takes the kernel's place in compiled code.
    """
    if not isinstance(op_name, str):
        fix = "write @register_kernel('MyOp')"
        raise invalid(f"{op_name!r} is not an op's name", fix=fix, also=TypeError)
    op = registry.lookup(op_name)
    if not isinstance(op, PluginOp):
        raise UnimplementedError(
            f"op {op_name} is built in, and compiled code would bypass another kernel for it",
            fix="register an op of your own, and a graph optimizer that puts it in this one's place",
        )

    def register(implementation: _Implementation) -> _Implementation:
        try:
            if not (isinstance(device_type, str) and re.fullmatch(r"[A-Z][A-Z0-9_]*", device_type)):
                raise InvalidArgumentError(f"{device_type!r} is not a device type, such as 'CPU'")
            kernel = KernelDef(
                op_name,
                device_type,
                MappingProxyType({name: _allowed(op, name, x) for name, x in (constraints or {}).items()}),
                Attr("int").check("priority", priority),
                Attr("string").check("label", label),
                _creator(op, implementation),
                None if expr is None else _formula(op, expr),
            )
            op.add_kernel(kernel)
        except OpError as error:
            raise error.at(f"a kernel for op {op_name}") from None
        return implementation

    return register


def _allowed(op: OpDef, name: str, given: Any) -> tuple[DType, ...]:
    typed = [key for key, attr in op.attrs.items() if "type" in attr.kind]
    if name not in typed:
        raise InvalidArgumentError(f"{name!r} is not a type attribute", fix=f"the op has {listing(typed)}")
    listed = given if isinstance(given, list | tuple | set) else [given]
    return Attr("list(type)", choices=op.attrs[name].choices, minimum=1).check(
        name, map(dtypes.as_dtype, listed)
    )


def _creator(op: PluginOp, implementation: Any) -> Callable[[NodeInfo, OpDef], Kernel]:
    if not isinstance(implementation, type):
        return partial(FunctionKernel, implementation, op.wanted_by("the kernel", implementation))
    if not issubclass(implementation, Kernel) or implementation.__abstractmethods__:
        cause = f"class {implementation.__name__} must derive from tr.plugins.Kernel, and define compute"
        raise invalid(cause, also=TypeError)
    return lambda node, _: implementation(node)


def _formula(op: PluginOp, expr: Callable[..., Any]) -> Callable[..., Any]:
    if op.effect or not op.has_one_output or not any(not x.is_list or _is_filled(op, x) for x in op.inputs):
        raise InvalidArgumentError("only an op with inputs, one output and no state can have an expr")
    what = f"the expr of op {op.name}"
    wanted = op.wanted_by(what, expr)
    return lambda operands, attrs: user_code.call(
        what, expr, *operands, **user_code.lent_attrs(attrs, wanted)
    )


def _is_filled(op: OpDef, argument: Any) -> bool:
    return bool(op.attrs[argument.count or argument.type].minimum)


def kernels(op_name: str | None = None) -> list[KernelDef]:
    """Those of one op, from the highest priority down, or those of every op."""
    if op_name is None:
        return [kernel for name in registry.all_ops() for kernel in kernels(name)]
    op = registry.lookup(op_name)
    if isinstance(op, PluginOp):
        return list(op.kernels)
    types = {name: attr.choices for name, attr in op.attrs.items() if "type" in attr.kind and attr.choices}
    return [KernelDef(op.name, HOST, types)]


def load_op_library(library_filename: str | os.PathLike[str]) -> NoReturn:
    """Always an error: there is no TensorFlow here for such a library to link against."""
    if not os.path.isfile(path := os.fspath(library_filename)):
        raise NotFoundError(f"there is no op library at {path!r}")
    raise UnimplementedError(
        f"cannot load {path!r}: an op library links against TensorFlow's C++ runtime, which is not here",
        fix="write its ops in Python with tr.plugins.register_op and register_kernel, and import that module",
    )
