"""An op that a user declared: the `OpDef` that the rest of tailrace sees.

Its kernels may be registered after it, and after it has been used, so one is chosen when it runs.
It is never folded: a graph can be built without a kernel, and a kernel runs when its node does.
"""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tailrace.api.plugins import user_code
from tailrace.api.plugins.inference import InputSpec
from tailrace.api.plugins.kernels import Instance, KernelDef, flat_results
from tailrace.core import dtypes, registry, shapes
from tailrace.core.attrs import Attr
from tailrace.core.dtypes import Array
from tailrace.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from tailrace.core.expr import Expr
from tailrace.core.opdef import LABEL, Attrs, Effect, Kernel, OpDef
from tailrace.core.process.locks import new_lock
from tailrace.core.shapes import Shape, TensorShape
from tailrace.core.static import Static

HOST = "CPU"
_BITWISE = ("and", "or", "xor", "shl", "shr")


class PluginOp(OpDef):
    is_plugin = True

    def __init__(
        self, name: str, signature: str, attrs: Mapping[str, Attr], shape: Any, flags: Mapping[str, Any]
    ) -> None:
        super().__init__(name, signature, attrs, kernel=self.instantiate, shape=shape)
        has_handles = any(x.type is dtypes.resource for x in (*self.inputs, *self.outputs))
        self.flags = {**flags, "is_stateful": flags["is_stateful"] or has_handles}
        has_state = self.flags["is_stateful"] or any(x.is_reference for x in self.inputs)
        self.effect = Effect.WRITES if has_state else Effect.NONE
        self.kernel_wants = ("node", "context") if has_state else ("node",)
        self.kernels: tuple[KernelDef, ...] = ()  # from the highest priority down
        self._shape_wants = () if shape is None else self.wanted_by("the shape function", shape)
        self._compiled: set[KernelDef] = set()
        self._lock = new_lock()

    def wanted_by(self, what: str, function: Any) -> tuple[str, ...]:
        return user_code.wanted_attrs(what, function, [x.name for x in self.inputs], self.attrs)

    def bind(self, given: Attrs) -> dict[str, Any]:
        label = Attr("string").check(LABEL, given.get(LABEL, ""))
        return super().bind(given) | ({LABEL: label} if label else {})

    def saved_hints(self, attrs: Attrs) -> Mapping[str, str]:
        return {LABEL: attrs[LABEL]} if LABEL in attrs else {}

    def add_kernel(self, new: KernelDef) -> None:
        with self._lock:
            for other in filter(new.overlaps, self.kernels):
                if other.priority == new.priority:
                    raise AlreadyExistsError(
                        f"there is a kernel for the same nodes already: {other}",
                        fix="give one of them a priority, a label or other constraints",
                    )
                if other.priority < new.priority and other in self._compiled:
                    raise FailedPreconditionError(
                        f"it would replace a kernel whose expr is in compiled code: {other}",
                        fix="register it before the op first runs",
                    )
            self.kernels = tuple(sorted([*self.kernels, new], key=lambda kernel: -kernel.priority))
            self.expr = self._formula if any(kernel.expr for kernel in self.kernels) else None

    def _chosen(self, attrs: Attrs) -> KernelDef | None:
        wanted = HOST, attrs.get(LABEL, "")
        return next((x for x in self.kernels if (x.device_type, x.label) == wanted and x.takes(attrs)), None)

    def _kernel_for(self, attrs: Attrs) -> KernelDef:
        if self._chosen(attrs) is None:
            registry.discover()
        if chosen := self._chosen(attrs):
            return chosen
        wanted = [f"{name}={attrs[name]}" for name, attr in self.attrs.items() if attr.kind == "type"]
        wanted += [f"label={attrs[LABEL]!r}"] if LABEL in attrs else []
        raise NotFoundError(
            f"there is no kernel for {', '.join([HOST, *wanted])}{registry.broken_plugins()}",
            fix=f"add one with tr.plugins.register_kernel; the op has {list(self.kernels) or 'none'}",
        )

    def check_kernel(self, device_type: str, types: Mapping[str, tuple[dtypes.DType, ...]]) -> None:
        for kernel in self.kernels:
            is_default = kernel.device_type == device_type and not kernel.label
            if is_default and kernel.takes({**kernel.constraints, **types}):
                return
        raise NotFoundError(f"op {self.name} has no kernel for {device_type!r} devices with {dict(types)}")

    def instantiate(self, attrs: Attrs, context: Any = None) -> Kernel:
        instances = self._instances(attrs, attrs.get("_context", context))
        name = attrs["_node"].name if "_node" in attrs else self.name

        def choose() -> tuple[Sequence[KernelDef], Instance]:
            offered, chosen = self.kernels, self._kernel_for(attrs)
            with self._lock:
                if chosen not in instances:
                    instances[chosen] = Instance(self, chosen, name, attrs)
            return offered, instances[chosen]

        choice = choose()

        def run(*inputs: Array) -> Any:
            nonlocal choice
            if choice[0] is not self.kernels:
                choice = choose()
            outputs = choice[1].run(inputs)
            return outputs[0] if self.has_one_output else outputs

        return run

    def _instances(self, attrs: Attrs, context: Any) -> dict[KernelDef, Instance]:
        """A node is readied again for each tier and each choice of fetches, but has one instance."""
        if context is None or not ("_node" in attrs or self.effect):
            return {}
        if "_node" not in attrs:
            return context.resource(
                (self, *(_hashable(attrs.get(name)) for name in (*self.attrs, LABEL))), dict
            )
        with self._lock:
            return context.resource(self, WeakKeyDictionary).setdefault(attrs["_node"], {})

    def infer(self, attrs: Attrs, inputs: Sequence[Static]) -> list[Static]:
        types = self.output_dtypes(attrs)
        found: list[Shape] = [None] * len(types)
        if self.shape is not None:
            arguments, what = self.group(attrs, list(map(InputSpec, inputs))), "the shape function"
            result = user_code.call(
                what, self.shape, *arguments, **user_code.lent_attrs(attrs, self._shape_wants)
            )
            found = list(map(_as_shape, flat_results(self, attrs, result, what)))
        if self.expr and (chosen := self._chosen(attrs)) and chosen.expr:
            # Native code addresses its operands by this shape, so no shape function may say otherwise.
            broadcast: Shape = reduce(shapes.broadcast, [x.shape for x in inputs[1:]], inputs[0].shape)
            found = [shapes.merge(found[0], broadcast, "the declared and the broadcast shape")]
        return list(map(Static, types, found))

    def _formula(self, *operands: Any, attrs: Attrs) -> Expr | None:
        with self._lock:
            if (chosen := self._chosen(attrs)) is None or chosen.expr is None:
                return None
            self._compiled.add(chosen)
        if (formula := chosen.expr(operands, attrs)) is not None:
            _check_formula(formula, self.output_dtypes(attrs)[0], f"the expr of op {self.name}")
        return formula

    def code_key(self, attrs: Attrs) -> str:
        if not ((chosen := self._chosen(attrs)) and chosen.expr):
            return ""
        types = [dtype for argument in self.inputs for dtype in argument.dtypes(attrs)]
        if not all(dtype.is_numeric or dtype.is_bool for dtype in types):
            return ""
        operands = [Expr("operand", dtype, data=slot) for slot, dtype in enumerate(types)]
        formula = self._formula(*self.group(attrs, operands), attrs=attrs)

        @cache
        def digest(x: Expr) -> str:
            return hashlib.sha256(repr((x.op, x.dtype, x.data, *map(digest, x.args))).encode()).hexdigest()

        return "" if formula is None else digest(formula)


def _hashable(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
    return tuple(map(_hashable, value)) if isinstance(value, tuple) else value


def _as_shape(result: Any) -> Shape:
    dims = result.lengths if isinstance(result, TensorShape) else result
    dims = dims.tolist() if isinstance(dims, np.ndarray) else dims
    is_listed = isinstance(dims, list | tuple) and all(
        x is None or isinstance(x, int | np.integer) for x in dims
    )
    if dims is not None and not is_listed:
        raise InvalidArgumentError(
            f"the shape function gave {result!r}, which is not a shape",
            fix="give a TensorShape, a list of lengths and None, or None if the rank is unknown",
        )
    return TensorShape(dims).lengths


def _check_formula(formula: Any, dtype: dtypes.DType, what: str) -> None:
    """What the operators of `Expr` leave to those who use them."""
    if not isinstance(formula, Expr) or formula.dtype is not dtype:
        found = formula.dtype if isinstance(formula, Expr) else f"a {type(formula).__name__}"
        raise InvalidArgumentError(f"{what} must give an expression of {dtype}, but gave {found}")
    is_wrong: dict[str, Callable[[Expr], bool]] = {
        **dict.fromkeys(_BITWISE, lambda x: x.dtype.is_floating),
        "select": lambda x: not x.args[0].dtype.is_bool,
        "bitcast": lambda x: x.args[0].dtype.size != x.dtype.size,
    }
    seen, parts = {formula}, [formula]
    for part in parts:
        if part.op in is_wrong and is_wrong[part.op](part):
            raise InvalidArgumentError(f"{what} applies {part.op} to {part.args[0].dtype}")
        parts += set(part.args) - seen
        seen.update(part.args)
