"""The gradient of While: a second loop that reads, last to first, what each turn of the first has kept.

What is the same on every turn is not kept but computed again. Where the number of turns can be told
beforehand, the lists that keep the rest have a fixed length, and both loops can be compiled.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from tailrace.autodiff.backprop import Gradients, dense
from tailrace.autodiff.linearized import Linearized
from tailrace.autodiff.tape import Extend, Extension
from tailrace.core import dtypes, shapes
from tailrace.core.bound_op import BoundOp, is_differentiable
from tailrace.core.dispatch import convert_to_tensor, raw
from tailrace.core.opdef import Effect
from tailrace.core.static import Static
from tailrace.core.tensor import Tensor
from tailrace.graph.build.control_flow import loop
from tailrace.graph.build.replay import Replay, inline
from tailrace.graph.build.symbolic import SymbolicTensor
from tailrace.graph.build.tracing import function_name, trace
from tailrace.graph.nodes import Function, Node, Output, in_order, placeholder
from tailrace.graph.passes.reachability import ancestors, reach
from tailrace.ops.common.gradients import element_shape, list_of_zeros, no_gradient, zero_gradient


class LinearizedLoop:
    """`extend` is for the calls, branches and loops in its body."""

    def __init__(
        self,
        bound: BoundOp,
        inputs: Sequence[Tensor],
        watched: Sequence[bool],
        in_place: bool,
        extend: Extend,
    ) -> None:
        attrs, count = bound.attrs, len(inputs)
        self._feeds = _feeds(attrs["body"])
        self._watched = ancestors((k for k in range(count) if watched[k]), self._feeds)
        statics = bound.op.infer(attrs, [x.static for x in inputs])
        self._body = body = Linearized(
            attrs["body"], statics, [k in self._watched for k in range(count)], extend
        )
        self._fixed = {k for k in range(count) if body.results[k] is body.params[k]}
        # A variable that the loop does not change is read once beside it, rather than kept on every turn.
        may_read = not in_place and all(attrs[part].effect is not Effect.WRITES for part in ("cond", "body"))
        self._unchanging = {body.params[k].output: inputs[k] for k in self._fixed}
        invariant = _invariants(list(body.trace), set(self._unchanging), may_read)
        self._read_variables([x for x in body.residuals if x.output in invariant])
        # A gradient that turns out to be zero takes its shape from the value.
        shapeless = [body.params[k] for k in self._watched if not shapes.is_known(body.params[k].dims)]
        kept = {x.output: x for x in (*body.residuals, *shapeless) if x.output not in invariant}
        self._kept = list(kept.values())
        self.extension = self._extended(bound, self._turns(attrs["cond"], statics, inputs))

    def _read_variables(self, residuals: Sequence[SymbolicTensor]) -> None:
        replay = Replay(self._unchanging)
        for node in in_order([x.output.node for x in residuals], lambda node: [x.node for x in node.inputs]):
            if node.op_name == "ReadVariableOp":
                self._unchanging[Output(node, 0)] = replay.value(Output(node, 0))

    def _turns(self, cond: Function, statics: Sequence[Static], inputs: Sequence[Tensor]) -> Tensor | None:
        """How often the body will run, if the condition only compares counters with what stays the same."""
        test = trace("condition", lambda *state: inline(cond, state), statics).function
        unchanging = {test.params[k]: inputs[k] for k in self._fixed}
        invariant = _invariants(test.nodes, set(unchanging), may_read=False)
        comparisons = []
        for node in _conjuncts(test.results[0]):
            if node.op_name not in ("Less", "LessEqual") or node.statics[0].shape != ():
                return None
            counter, limit = node.inputs
            k = test.params.index(counter) if counter in test.params else None
            if k is None or limit not in invariant or not (step := self._step(k)):
                return None
            comparisons.append((inputs[k], limit, step, node.op_name == "LessEqual"))
        replay = Replay(unchanging)
        counts = [
            (_wide(replay.value(limit)) - _wide(start) + (step - 1 + inclusive)) // step
            for start, limit, step, inclusive in comparisons
        ]
        return raw.Cast(raw.Maximum(reduce(raw.Minimum, counts), 0), DstT=dtypes.int32)

    def _step(self, k: int) -> int | None:
        """The positive constant that each turn adds to an integer."""
        param, node = self._body.params[k].output, self._body.results[k].output.node
        if not param.dtype.is_integer or node.op_name not in ("Add", "AddV2") or param not in node.inputs:
            return None
        step = node.inputs[node.inputs[0] == param].static.integer()
        return step if step and step > 0 else None

    def _extended(self, bound: BoundOp, turns: Tensor | None) -> Extension:
        """Its further variables are a counter, and a list for each tensor that is kept."""
        body, cond = self._body, bound.attrs["cond"]
        more = [
            convert_to_tensor(0),
            *(list_of_zeros(x.static, 0 if turns is None else turns) for x in self._kept),
        ]
        with body.trace.as_default():
            turn, *lists = [body.trace.parameter(x.static.without_value(), "kept") for x in more]
            longer = [
                raw.TensorListPushBack(items, x) if turns is None else raw.TensorListSetItem(items, turn, x)
                for items, x in zip(lists, self._kept, strict=True)
            ]
            forward = body.trace.function([*body.results, turn + 1, *longer])
        unused = [placeholder(f"kept_{len(cond.params) + k}", x.dtype) for k, x in enumerate(more)]
        test = Function(function_name(cond.name), [*cond.params, *unused], cond.results, cond.targets)
        test.graph = cond.graph
        types = tuple(x.dtype for x in forward.params)
        attrs = {**bound.attrs, "cond": test, "body": forward, "T": types, "output_shapes": ()}
        self._turns_known = turns
        return Extension(BoundOp(bound.op, attrs), more, self._gradients)

    def _gradients(self, dys: Gradients, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Any:
        body, count = self._body, len(self._body.results)
        turns, *lists = outputs[count:]
        turns = turns if self._turns_known is None else self._turns_known
        # Where this loop's gradient is differentiated on the same tape, what was kept has gradients too.
        kept_dys = [
            (x, dense(dy)) for x, dy in zip(self._kept, dys[count + 1 :], strict=True) if dy is not None
        ]
        reached = set(range(count)) if kept_dys else {k for k in range(count) if dys[k] is not None}
        live = sorted(reach(reached, self._feeds) & self._watched)
        if not live:
            return []

        def step(done: Tensor, *gradients: Tensor) -> list[Tensor]:
            turn = turns - 1 - done
            known = self._unchanging | {
                x.output: _item(items, turn, x.static) for x, items in zip(self._kept, lists, strict=True)
            }
            targets = [*(body.results[k] for k in live), *(x for x, _ in kept_dys)]
            found = body.backward(
                known, targets, [*gradients, *(_item(dy, turn, x.static) for x, dy in kept_dys)]
            )
            earlier = [
                zero_gradient(known.get(body.params[k].output, later))
                if found[k] is None
                else dense(found[k])
                for k, later in zip(live, gradients, strict=True)
            ]
            return [done + 1, *earlier]

        final = [
            zero_gradient(inputs[k] if k in self._fixed else outputs[k]) if dys[k] is None else dense(dys[k])
            for k in live
        ]
        _, *initial = loop(
            lambda done, *_: done < turns, step, [convert_to_tensor(0), *final], name="while_gradient"
        )
        by_position = dict(zip(live, initial, strict=True))
        return [by_position.get(k) for k in range(count)]


def _item(items: Tensor, turn: Tensor, like: Static) -> Tensor:
    return raw.TensorListGetItem(items, turn, element_shape(like.shape), element_dtype=like.dtype)


def _wide(x: Tensor) -> Tensor:
    return raw.Cast(x, DstT=dtypes.int64)


def _conjuncts(condition: Output) -> Iterator[Node]:
    for node in in_order([condition.node], lambda n: [x.node for x in n.inputs if n.op_name == "LogicalAnd"]):
        if node.op_name != "LogicalAnd":
            yield node


def _invariants(nodes: Sequence[Node], params: set[Output], may_read: bool) -> set[Output]:
    """The tensors that depend only on these parameters. The nodes are in order."""
    found = set(params)
    for node in nodes:
        is_pure = node.effect is Effect.NONE and not node.functions
        if (is_pure or (may_read and node.op_name == "ReadVariableOp")) and found.issuperset(node.inputs):
            found.update(node.outputs)
    return found


def _feeds(body: Function) -> list[set[int]]:
    """For each variable of a loop, those to which its gradient can flow in one turn."""
    masks = {param: 1 << k for k, param in enumerate(body.params) if is_differentiable(param.dtype)}
    for node in body.nodes:
        if node.op.grad is not no_gradient or "_gradient" in node.attrs:
            mask = reduce(int.__or__, [masks.get(x, 0) for x in node.inputs], 0)
            masks.update((x, mask) for x in node.outputs if is_differentiable(x.dtype))
    return [{k for k in range(len(body.params)) if masks.get(x, 0) >> k & 1} for x in body.results]
