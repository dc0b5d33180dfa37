"""Walk a function, its branches and its loops, and find a Fact for each tensor."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from tailrace.core import dtypes
from tailrace.core.errors import OpError
from tailrace.core.opdef import Effect, OpRole
from tailrace.core.shapes import Shape
from tailrace.core.sizes import Size, is_symbolic, surely_below
from tailrace.core.static import Static
from tailrace.graph.inference import infer_outputs
from tailrace.graph.nodes import Function, Node, Output
from tailrace.graph.passes.row_independence import dense, lists, sparse
from tailrace.graph.passes.row_independence.facts import (
    INDEX_TYPES,
    Fact,
    Kind,
    Step,
    Unknowns,
    UnprovedError,
    plain,
    require,
)
from tailrace.graph.size_arithmetic import fold_sizes

MAX_VISITS = 200_000  # A loop's body is walked a few times, which multiplies where loops are nested.
_MOST_TERMS, _HIGHEST_DEGREE = 16, 4  # of the polynomials in a shape, whose products would grow without bound


class _RefusedError(Exception):
    """Its message is the whole reason."""


def why_rows_mix(function: Function, shapes: Sequence[Shape]) -> str | None:
    """None if calls of a prepared function with arguments of these shapes may be merged, or else why not."""
    proof = _Proof()
    unknowns, arguments = proof.unknowns, []
    for x, shape in zip(function.params, shapes, strict=True):
        if not shape or shape[0] is not None or x.dtype in (dtypes.resource, dtypes.variant):
            problem = "an unknown rank" if shape is None else "no first axis of open length"
            return f"input {x.node.name!r} has {problem}"
        arguments.append(Fact(unknowns.named(Static(x.dtype, (unknowns.batch, *shape[1:]))), Kind.ROWS))
    try:
        results = proof.call(function, arguments)
    except (_RefusedError, OpError) as error:
        return str(error)
    for x, result in zip(function.results, results, strict=True):
        if result.kind is not Kind.ROWS or result.shape[0] != unknowns.batch:
            return f"{x.node.place} gives an output that does not have one row for each row of the inputs"
    return None if arguments else "it has no inputs"


def _is_repeatable(node: Node) -> bool:
    """Whether it leaves no trace, and reads no state but a variable or table."""
    op = node.op
    if op.is_plugin or op.takes_functions:
        return False
    if op.effect is Effect.READS:  # Random ops read a state that is no input.
        has_handle = any(x.dtype is dtypes.resource for x in node.inputs)
        return has_handle or op.role in (OpRole.VARIABLE, OpRole.TABLE)
    return op.effect is Effect.NONE or (op.is_transient and op.name in dense.rule)


def _either(a: Fact, b: Fact) -> Fact:
    """What holds for both. It may leave lengths open."""
    if Kind.LIST in (a.kind, b.kind):
        return lists.either(a, b)
    require((a.kind, a.axis, a.into, a.is_full) == (b.kind, b.axis, b.into, b.is_full))
    static = a.static.relax(b.static)
    if a.kind is Kind.SIZES:
        require(static is a.static, "computes with the batch's size")
    elif a.kind not in (Kind.UNIFORM, Kind.ALL, Kind.MAX, Kind.MIN):
        require(static.shape is not None and a.length == b.length)
    return replace(a, static=static, declared=a.declared if a.declared == b.declared else None)


def _key(x: Fact) -> Hashable:
    return x.kind, x.static.key(), x.declared, x.element and _key(x.element)


class _Proof:
    def __init__(self) -> None:
        self.unknowns, self._visits = Unknowns(), 0

    def call(self, function: Function, arguments: Sequence[Fact]) -> list[Fact]:
        facts = dict(zip(function.params, arguments, strict=True))
        searches: dict[Output, Sequence[Fact]] = {}
        for node in function.nodes:
            try:
                self._visits += 1
                require(self._visits <= MAX_VISITS, "is in a graph that is too large to check")
                outputs = self._visit(Step(node, [facts[x] for x in node.inputs], self.unknowns))
                if node.op_name == "Where":  # A mask that is applied twice keeps the same entries.
                    outputs = searches.setdefault(node.inputs[0], outputs)
            except UnprovedError as error:
                raise _RefusedError(f"{node.place} {error}") from None
            except _RefusedError:
                raise
            except Exception as error:  # Rules take a node to be well formed, and a file's need not be.
                raise _RefusedError(f"{node.place} has inputs that cannot be checked") from error
            for slot, dtype in enumerate(node.dtypes):
                facts[Output(node, slot)] = (
                    outputs[slot] if slot < len(outputs) else Fact(Static(dtype), Kind.OPAQUE)
                )
        return [facts[x] for x in function.results]

    def _visit(self, step: Step) -> Sequence[Fact]:
        node, inputs, op = step.node, step.inputs, step.node.op
        if op.role in (OpRole.IF, OpRole.CASE):
            return self._branch(step, *inputs)
        if op.role is OpRole.WHILE:
            return self._loop_over_rows(step) or self._loop(step)
        require(_is_repeatable(node), "is random, changes state or runs code that cannot be checked")
        if op.role is OpRole.SHAPE:
            require(all(x.kind is not Kind.OPAQUE for x in inputs))
            return [self.unknowns.of_sizes(x) for x in op.infer(node.attrs, [x.static for x in inputs])]
        if sizes := self._arithmetic(step):
            return sizes
        if all(x.is_uniform for x in inputs) and op.name != "TensorListReserve":
            statics = infer_outputs(op, node.attrs, [plain(x.static) for x in inputs])
            return [Fact(self.unknowns.named(x)) for x in statics]
        rules = [table[op.name] for table in (sparse.rule, lists.rule, dense.rule) if op.name in table]
        rules += [dense.elementwise] if dense.is_elementwise(step) else []
        for rule in rules:
            if (outputs := rule(step, *inputs)) is not None:
                return outputs
        raise UnprovedError("is not known to keep rows apart")

    def _arithmetic(self, step: Step) -> list[Fact]:
        """The outputs, if it computes shapes from shapes. Nothing here fails for only some batches."""
        op, inputs, unknowns = step.node.op, step.inputs, self.unknowns
        if not any(is_symbolic(*x.static.partial or ()) for x in inputs):
            return []
        if not all(x.kind in (Kind.UNIFORM, Kind.SIZES) and _is_short(x.static) for x in inputs):
            return []
        if not step.inferred or not all(map(_is_short, step.inferred)):
            return []
        entries = [unknowns.entries(x) for x in inputs]
        if op.name in ("FloorDiv", "FloorMod") and not all(surely_below(0, n) for n in entries[1]):
            return []
        statics = [
            x.static if x.static.is_settled else replace(x.static, partial=known)
            for x, known in zip(inputs, entries, strict=True)
        ]
        return [unknowns.of_sizes(x) for x in fold_sizes(op, step.attrs, statics, step.inferred)]

    def _named(self, facts: Sequence[Fact]) -> list[Fact]:
        return [replace(x, static=self.unknowns.named(x.static)) for x in facts]

    def _branch(self, step: Step, chooser: Fact, *arguments: Fact) -> list[Fact]:
        branches, value = step.node.functions, chooser.static.value
        if step.node.role is OpRole.IF:
            branches = [step.attrs["then_branch"], step.attrs["else_branch"]]
            if value is not None and value.dtype == bool and not value.ndim:
                return self.call(branches[not value], arguments)
            # This is how a traced assertion looks.
            passed = [x for x, fact in zip(branches[1].params, arguments, strict=True) if fact is chooser]
            checked = [node.inputs[0] for node in branches[1].nodes if node.op_name == "Assert"]
            if chooser.kind is Kind.ALL and set(passed) & set(checked):
                return self.call(branches[0], arguments)
        step.expect(Kind.UNIFORM, chooser)
        results = self.call(branches[0], arguments)
        for branch in branches[1:]:
            results = [*map(_either, results, self.call(branch, arguments))]
        return self._named(results)

    def _loop(self, step: Step) -> list[Fact]:
        """One that takes the same turns in every call. Facts are weakened until a turn preserves them."""
        state = list(step.inputs)
        while True:
            weaker = [*map(_either, state, self.call(step.attrs["body"], self._named(state)))]
            if [*map(_key, weaker)] == [*map(_key, state)]:
                break
            state = weaker
        (goes_on,) = self.call(step.attrs["cond"], self._named(state))
        require(goes_on.is_uniform, "repeats for as long as the batch decides")
        return self._named(state)

    def _loop_over_rows(self, step: Step) -> list[Fact]:
        """The outputs, if it takes one turn for each row, and only lists and counters change."""
        unknowns, body, cond = self.unknowns, step.attrs["body"], step.attrs["cond"]
        counters = {k for k, x in enumerate(step.inputs) if _is_number(x.static, 0) and _counts(body, k)}
        limits = {x for k, x in enumerate(cond.params) if _is_number(step.inputs[k].static, unknowns.batch)}
        limits -= {
            x
            for x, before, after in zip(cond.params, body.params, body.results, strict=True)
            if before != after
        }
        if cond.targets or not _is_below(cond.results[0], {cond.params[k] for k in counters}, limits):
            return []
        require(unknowns.turn is None, "pairs each row with the others")
        turn = unknowns.turn = unknowns.erratic()
        state = [_scalar(x, turn) if k in counters else x for k, x in enumerate(step.inputs)]
        for x in state:
            require(
                lists.is_of_rows(x) or x.kind in (Kind.UNIFORM, Kind.SIZES),
                "gives the whole batch to each row's turn",
            )
        results = self.call(body, state)
        unknowns.turn = None
        for k, (before, after) in enumerate(zip(state, results, strict=True)):
            if k in counters:
                results[k] = _scalar(before, unknowns.batch)
            elif after is not before:
                is_filled = before.kind is after.kind is Kind.LIST and before.element is None
                require(is_filled and _is_set_in(body, k), "carries a value from one row to the next")
        return results


def _is_short(x: Static) -> bool:
    is_sure = x.dtype in INDEX_TYPES or (x.dtype.is_bool and (x.is_settled or not x.rank))
    entries: Sequence[Any] = x.partial or ()
    terms = [term for n in entries if isinstance(n, Size) for term in n.terms]
    is_simple = len(terms) <= _MOST_TERMS and all(len(term) <= _HIGHEST_DEGREE for term in terms)
    return is_sure and is_simple and x.rank in (0, 1, 2) and plain(x).without_value().entries() is not None


def _is_number(x: Static, value: Any) -> bool:
    return x.dtype in INDEX_TYPES and x.shape == () and x.integer() == value


def _scalar(like: Fact, value: int) -> Fact:
    return Fact(Static.of_entries(like.static.dtype, (), (value,)), Kind.SIZES)


def _counts(body: Function, k: int) -> bool:
    """Whether each turn adds 1 to this loop variable."""
    node = body.results[k].node
    if node.op_name not in ("Add", "AddV2") or node.inputs[0] != body.params[k]:
        return False
    one = node.inputs[1].node
    return one.op_name == "Const" and _is_number(one.op.infer(one.attrs, [])[0], 1)


def _is_set_in(body: Function, k: int) -> bool:
    node = body.results[k].node
    return node.op_name == "TensorListSetItem" and node.inputs[0] == body.params[k]


def _is_below(x: Output, counters: set[Output], limits: set[Output]) -> bool:
    node = x.node
    if node.op_name == "LogicalAnd":
        return all(_is_below(part, counters, limits) for part in node.inputs)
    operands = {"Less": node.inputs, "Greater": node.inputs[::-1]}.get(node.op_name)
    return operands is not None and operands[0] in counters and operands[1] in limits
