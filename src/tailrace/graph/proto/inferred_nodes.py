"""Imported nodes that users go on to build on, so that their dtypes and shapes matter.

Both are inferred on first use. They are known even where the node cannot run: if tailrace lacks its op,
or one of its attributes. `lacking_ops.txt` has the outputs of the ops that only TensorFlow has.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, reduce
from typing import Any

from tailrace.core import dtypes, shapes
from tailrace.core.attrs import REQUIRED
from tailrace.core.dtypes import DType
from tailrace.core.errors import InvalidArgumentError, OpError
from tailrace.core.opdef import Argument
from tailrace.core.static import Static
from tailrace.formats.tensors import decode_shape
from tailrace.graph.inference import Deferred, infer_or_defer
from tailrace.graph.nodes import Node, Output, in_order, statics_as_read
from tailrace.graph.proto.importer import ImportedNode
from tailrace.ops.control.v1_frames import MERGE, NEXT_ITERATION


@cache
def lacking_ops() -> dict[str, list[str]]:
    with open(os.path.join(os.path.dirname(__file__), "lacking_ops.txt"), encoding="utf-8") as stream:
        return {name: words for name, *words in map(str.split, stream) if name != "#"}


def _outputs_of_lacking(op_name: str) -> tuple[Sequence[Argument], dict[str, Any]]:
    """Its words are `name:N*T` for an output, with & before a reference, and `T=1` or `N=2` for a default."""
    arguments, defaults = [], {}
    for word in lacking_ops()[op_name]:
        if "=" in word:
            name, value = word.split("=")
            defaults[name] = int(value) if value.isdecimal() else dtypes.as_dtype(value)
        else:
            name, declared = word.lstrip("&").split(":")
            count, _, kind = declared.rpartition("*")
            fixed = dtypes.from_enum(int(kind)) if kind.isdecimal() else kind
            arguments.append(Argument(name, fixed, count or None, bool(count), word[0] == "&"))
    return arguments, defaults


class InferredNode(ImportedNode):
    @cached_property
    def _slots(self) -> list[tuple[Argument, DType]]:
        """The argument and declared dtype of each output, from only those attributes that say so."""
        if self.is_stub:
            arguments, attrs = _outputs_of_lacking(self.op_name)
        else:
            arguments = self.op.outputs
            attrs = {name: x.default for name, x in self.op.attrs.items() if x.default is not REQUIRED}
        if self.callee:
            attrs = dict(self.attrs)
        try:
            for name in {x.type for x in arguments} | {x.count for x in arguments}:
                if isinstance(name, str) and not self.callee:
                    attrs[name] = self._type_or_count(
                        name, attrs, is_count=any(x.count == name for x in arguments)
                    )
            return [(argument, dtype) for argument in arguments for dtype in argument.dtypes(attrs)]
        except OpError as error:
            raise error.at(self.place) from None

    def _type_or_count(self, name: str, defaults: dict[str, Any], is_count: bool) -> Any:
        saved = self.definition.attr
        value = self.library.decode(saved[name]) if name in saved else defaults.get(name)
        items = value if isinstance(value, tuple) and not is_count else (value,)
        if not all(isinstance(item, int if is_count else DType) for item in items):
            raise InvalidArgumentError(f"its attribute {name!r} is missing or of the wrong kind")
        return value

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        if not self.is_as_saved:
            return self.op.output_dtypes(self.attrs)
        is_handle = not self.is_stub  # What a stub refers to can only be fed.
        return tuple(dtypes.resource if x.is_reference and is_handle else dtype for x, dtype in self._slots)

    @property
    def output_names(self) -> list[str]:
        if self.callee or not self.is_as_saved or self.definition.op != self.op_name:
            return super().output_names
        return [argument.name for argument, _ in self._slots]

    @cached_property
    def statics(self) -> Sequence[Static]:
        _infer_up_to(self)
        return vars(self)["statics"]

    def infer(self, inputs: Sequence[Static]) -> list[Static]:
        """Raises if the inputs do not suit the node."""
        op, attrs = self.op, self.attrs
        return infer_or_defer(
            op, attrs, statics_as_read(op, attrs, self.inputs, inputs), Deferred.KERNEL_ERRORS
        )

    def best_guess(self, inputs: Sequence[Static]) -> list[Static]:
        """What is wrong with a node is reported if it ever has to run."""
        statics = [Static(dtype) for dtype in self.dtypes]
        with suppress(OpError):
            self.op.check_inputs(self.attrs, self.input_dtypes())
            statics = self.infer(inputs)
        if "_output_shapes" in self.definition.attr:
            saved = self.definition.attr["_output_shapes"].list.shape
            for k, (static, shape) in enumerate(zip(statics, saved, strict=False)):
                with suppress(OpError):
                    if static.dtype is not dtypes.resource:
                        statics[k] = replace(static, shape=shapes.merge(static.shape, decode_shape(shape)))
        return statics

    def input_dtypes(self) -> list[DType]:
        """A reference counts as its value, unless the op takes a handle there."""
        expected = self.op.input_arguments(self.attrs, len(self.inputs))
        return [
            x.dtype if argument.is_reference or dtype is dtypes.resource else x.value_dtype
            for x, (argument, dtype) in zip(self.inputs, expected, strict=True)
        ]


def _is_pending(node: Node) -> bool:
    return isinstance(node, InferredNode) and "statics" not in vars(node)


def _infer_up_to(last: InferredNode) -> None:
    """A loop is first assumed to keep the shapes that enter it, and then gone over until that is settled."""
    roots: list[Node] = [last]

    def needs(node: Node) -> list[Node]:
        sources = [x.node for x in node.inputs if _is_pending(x.node)]
        roots.extend(source for source in sources if source.op_name in NEXT_ITERATION)
        return [source for source in sources if source.op_name not in NEXT_ITERATION]

    order = [node for node in in_order(roots, needs, allow_cycles=True) if isinstance(node, InferredNode)]
    found: dict[Node, Sequence[Static]] = {}

    def known(x: Output) -> Static | None:
        statics = found.get(x.node) if _is_pending(x.node) else x.node.statics
        return statics[x.slot] if statics and x.slot < len(statics) else None

    is_settled = False
    while not is_settled:
        is_settled = True
        for node in order:
            inputs, before = list(map(known, node.inputs)), found.get(node)
            if node.op_name in MERGE and (present := [x for x in (*inputs, *(before or ())[:1]) if x]):
                found[node] = node.best_guess([reduce(Static.relax, present)] * len(inputs))
                if len(roots) > 1 and (not before or before[0].key() != found[node][0].key()):
                    is_settled = False
            else:
                pairs = zip(inputs, node.inputs, strict=True)
                found[node] = node.best_guess([static or Static(x.dtype) for static, x in pairs])
    for node in order:
        node.statics = found[node]
