"""Emit a kernel's expressions and addresses inside whatever loops its caller opens.

Each expression is emitted once, in the outermost loop where its variables are known. One that
depends on a lane variable is a vector; any other is a scalar, broadcast where it is needed.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from tailrace.compiler.cpu.codegen.vectorize import Lanes, is_small_step, reduction_lanes
from tailrace.compiler.cpu.target import Target
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import ZERO, Atom, Division, Dynamic, Index, Var, extents_of
from tailrace.compiler.ir.kernels import Block, Buffer, Role
from tailrace.compiler.llvm import instructions
from tailrace.compiler.llvm.approximations import approximations
from tailrace.compiler.llvm.builder import (
    BYTE,
    I64,
    PTR,
    VOID,
    Code,
    Int,
    Module,
    Type,
    Value,
    Variable,
    type_of,
)
from tailrace.compiler.llvm.halves import without_halves
from tailrace.core import dtypes
from tailrace.core.dtypes import DType
from tailrace.core.expr import HALF_TYPES, Expr
from tailrace.core.sizes import Size, ceil_div, is_symbolic, surely_below

# A kernel takes its operands' addresses, a range of units and its thread's scratch memory. Last is the unit
# from which that thread has run the step without a gap. What it has prepared since is still in that memory.
KERNEL_PARAMS = (PTR, I64, I64, PTR, I64)
Body: TypeAlias = Callable[[Value | None], None]  # It gets the mask of the lanes that exist, or None for all.
_SUMMED_AT_ONCE = 32  # at the least. A long sum is taken in parts, which round less.
_SHORT = 24  # operations
# A processor may not prefetch for masked loads, and those of an image's pixels are all masked. One that has
# just been decoded is seldom in the cache, and then resizing it would take three times as long.
_BYTES_IN_A_PIXEL, _BYTES_AHEAD = 4, 2048


class Workload(NamedTuple):
    """What the scheduler needs to know about an emitted kernel; see `Step`."""

    units: int
    cycles: int
    start_cycles: int = 0
    scratch_bytes: int = 0
    resumes: bool = False


class Emitter:
    def __init__(self, module: Module, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self.code = Code(module, VOID, KERNEL_PARAMS)
        self._operand_table, self.begin, self.end, self.scratch, self.since = self.code.params
        self._operands: dict[Buffer, tuple[Value, int]] = {}
        self._own: dict[Buffer, tuple[Value, Int]] = {}  # places in the thread's scratch memory
        self._known: dict[Any, Value] = {}  # variables, atoms and expressions in scope
        self._masks: dict[Var, Value | None] = {}  # lane variables in scope
        # The lengths that it needs come in a table of its own, so that kernels alike can share their code.
        self._sizes: dict[Size, Value] = {}
        self._table = Buffer("sizes", dtypes.int64, 0, Role.LITERAL, Block(1))
        self.code.size_of = self._size

    def _size(self, size: Size) -> Value:
        if size not in self._sizes:
            with self.code.at_entry():
                self._sizes[size] = self.code.load(I64, self.address(self._table, ZERO + len(self._sizes)))
            self._table.size, self._table.sizes = len(self._sizes), list[Any](self._sizes)
        return self._sizes[size]

    @property
    def operands(self) -> list[tuple[Buffer, int]]:
        return [(buffer, origin * buffer.dtype.size) for buffer, (_, origin) in self._operands.items()]

    @contextmanager
    def scope(self, bindings: dict[Any, Value] | None = None) -> Iterator[None]:
        outer = self._known, self._masks
        self._known, self._masks = self._known | (bindings or {}), dict(self._masks)
        yield
        self._known, self._masks = outer

    def place_in_scratch(self, buffer: Buffer, offset: Int) -> None:
        self._own[buffer] = self.scratch, offset

    def reserve_scratch(self, nbytes: int) -> None:
        """Code that is emitted from here on gets only the scratch memory after so many bytes."""
        self.scratch = self.code.offset(self.scratch, BYTE, nbytes)

    def bind(self, expression: Expr, value: Value) -> None:
        self._known[expression] = value

    def digits(self, number: Value, variables: Sequence[Var]) -> dict[Any, Value]:
        """The variables at an iteration of their loops."""
        found = dict.fromkeys(variables, self.code.integer(0))
        real = [var for var in variables if var.extent != 1]
        for var in real[:0:-1]:
            found[var], number = number % var.extent, number // var.extent
        return found | dict.fromkeys(real[:1], number)

    @contextmanager
    def iterations(
        self, first: Value, count: Int, variables: Sequence[Var], in_runs: bool = False
    ) -> Iterator[tuple[Value, dict[Any, Value]]]:
        """Loop over at least one of them. Yields a counter from 0, and the variables.

        Where lengths vary, or if asked, the outer ones are found only once for each run of the innermost.
        """
        code, real = self.code, [var for var in variables if var.extent != 1]
        if not (is_symbolic(*extents_of(real[1:])) or (in_runs and real[1:])):
            with code.loop(0, count) as k:
                yield k, self.digits(first + k, variables)
            return
        done, inner = Variable(code.integer(0)), real[-1]
        with code.forever() as end:
            place = self.digits(first + (start := done.get()), variables)
            shift = place[inner] - start
            done.set(stop := (code.integer(inner.extent) - shift).at_most(count))
            with code.loop(start, stop) as k:
                yield k, place | {inner: shift + k}
            code.jump_if(stop >= count, end)

    def along(self, lanes: Lanes, value: Expr, body: Body) -> None:
        """Loop over the vectors. If the value is short, a second copy of the body spares the rest a mask."""
        extent, nodes = lanes.var.extent, scalar.walk(value)
        inner = [x for x in nodes if lanes.lane in scalar.free(x)]
        is_short = sum(map(scalar.cost, inner)) <= _SHORT and not any(x.op == "reduce" for x in inner)
        if is_short and not is_symbolic(extent) and extent % lanes.width and extent > lanes.width:
            whole, rest = divmod(extent, lanes.width)
            with self.code.loop(0, whole) as vector:
                self._with_lanes(lanes, vector, None, body)
            self._with_lanes(lanes, self.code.integer(whole), rest, body)
            return
        with self.code.loop(0, lanes.vector.extent) as vector:
            self.across(lanes, vector, body)

    def across(self, lanes: Lanes, vector: Value, body: Body) -> None:
        """Emit the body for one vector."""
        code, width = self.code, lanes.width
        whole = lanes.var.extent // width
        rest = lanes.var.extent - whole * width
        if not (rest and whole):
            self._with_lanes(lanes, vector, rest or None, body)
        elif self.target.has_masks:
            self._with_lanes(lanes, vector, code.select(vector < whole, code.integer(width), rest), body)
        else:
            with code.when(vector < whole):
                self._with_lanes(lanes, vector, None, body)
            with code.when(vector >= whole):
                self._with_lanes(lanes, vector, rest, body)

    def _with_lanes(self, lanes: Lanes, vector: Value, count: Int | None, body: Body) -> None:
        mask = None if count is None else self.code.first_lanes(count, lanes.width)
        with self.scope({lanes.vector: vector}):
            if lanes.width > 1:
                self._masks[lanes.lane] = mask
            body(mask)

    def hoist(self, root: Expr) -> None:
        """Emit the parts of an expression whose variables are all known already."""
        pending, seen = [root], {root}
        while pending:
            node = pending.pop()
            if all(var in self._known or var in self._masks for var in scalar.free(node)):
                self.value(node)
            else:
                fresh = [child for child in dict.fromkeys(scalar.children(node)) if child not in seen]
                seen.update(fresh)
                pending += fresh

    def value(self, root: Expr) -> Value:
        pending = [root]  # Operands first, without recursion: a fused kernel can be a long chain.
        while pending:
            node = pending[-1]
            eager = node.args[: {"reduce": 0, "usually": 2}.get(node.op)]  # Others go in a loop or branch.
            missing = [x for x in eager if x not in self._known]
            if missing and node not in self._known:
                pending += reversed(missing)
            elif pending.pop() not in self._known:
                self._known[node] = self._compute(node)
        return self._known[root]

    def operation(self, op: str, dtype: DType, values: Sequence[Value]) -> Value:
        """On values that a tile has computed: scalars, or vectors of the lanes in scope."""
        lanes = [lane.index for lane in self._masks if values[0].type.lanes > 1]
        operands = [Expr("accumulator", dtype, data=sum(lanes, ZERO + k)) for k in range(len(values))]
        with self.scope():
            self._known = dict(zip(operands, values, strict=True))  # None of the kernel's own.
            return self.value(Expr(op, dtype, tuple(operands)))

    def _lane(self, free: frozenset[Var]) -> Var | None:
        return next((lane for lane in self._masks if lane in free), None)

    def _compute(self, node: Expr) -> Value:
        code, op, dtype = self.code, node.op, node.dtype
        if op == "const":
            number = int.from_bytes(node.data, "little") if dtype in HALF_TYPES else node.value
            return code.constant(type_of(dtype), number)
        if op == "size":
            return self._size(node.data)
        lane = self._lane(scalar.free(node))
        width = lane.extent if lane else 1
        if op == "load":
            (buffer, index), mask = node.data, self._masks[lane] if lane else None
            type = Type("i8", width) if dtype.is_bool else type_of(dtype, width)
            if spaced := self._spaced(buffer, index):
                value = code.load_spaced(type, *spaced, mask)
            else:
                value = code.load(type, address := self.address(buffer, index), mask)
                if mask is not None and address.type == PTR and width * dtype.size <= _BYTES_IN_A_PIXEL:
                    code.prefetch(code.offset(address, BYTE, _BYTES_AHEAD))
            return value.differs(0) if dtype.is_bool else value
        if op == "index":
            return self._index(node.data, Type("i64", width))
        if op == "reduce":
            return self._reduce(node, width)
        if op == "usually":
            return self._usually(node, width)
        if (plainer := without_halves(node, self.target.converts_float16)) is not None:
            return self.value(plainer)
        if expand := approximations(dtype, self.target.has_fma).get(op):
            return self.value(expand(*node.args))
        args = [code.splat(self.value(arg), width) for arg in node.args]
        if op == "cast":
            return instructions.cast(code, args[0], node.args[0].dtype, dtype)
        if op == "bitcast":
            return code.convert("bitcast", args[0], type_of(dtype).element)
        return instructions.operation(code, op, node.args[-1].dtype, args)

    def _usually(self, node: Expr, width: int) -> Value:
        """A select whose second value is computed only if some lane needs it."""
        code = self.code
        holds, usual = (code.splat(self.value(x), width) for x in node.args[:2])
        result, fails = Variable(usual), holds.equals(0)
        with code.when(code.any_lane(fails) if width > 1 else fails), self.scope():
            result.set(code.select(holds, usual, code.splat(self.value(node.args[2]), width)))
        return result.get()

    def _reduce(self, node: Expr, width: int) -> Value:
        code, (combiner, var) = self.code, node.data
        if surely_below(0, var.extent):
            return self._reduce_terms(node, width)
        result = Variable(code.splat(self.value(scalar.neutral(combiner, node.dtype)), width))
        with code.when(code.integer(var.extent) > 0), self.scope():
            result.set(self._reduce_terms(node, width))
        return result.get()

    def _reduce_terms(self, node: Expr, width: int) -> Value:
        code, dtype, (combiner, var), (body,) = self.code, node.dtype, node.data, node.args
        lanes = (width == 1 and reduction_lanes(self.target, node)) or Lanes.of(var, 1)
        body = scalar.Substitution(lanes.substitution)(body)
        self.hoist(body)
        total = Variable(code.splat(self.value(scalar.neutral(combiner, dtype)), max(width, lanes.width)))

        def add_term(mask: Value | None) -> None:
            term = self.value(body)
            before = total.get()
            after = instructions.operation(
                code, combiner, dtype, [before, code.splat(term, before.type.lanes)]
            )
            total.set(code.select(mask, after, before) if mask else after)

        turns = lanes.vector.extent
        if combiner == "add" and dtype.is_floating and not surely_below(turns, 4 * _SUMMED_AT_ONCE + 1):
            zero, grand = total.get(), Variable(total.get())
            at_once = self._part_length(turns)
            with code.loop(
                0,
                ceil_div(turns, at_once)
                if isinstance(at_once, int)
                else (code.integer(turns) - 1) // at_once + 1,
            ) as part:
                first = part * at_once
                total.set(zero)
                with code.loop(first, (first + at_once).at_most(turns)) as vector:
                    self.across(lanes, vector, add_term)
                grand.set(grand.get() + total.get())
            total = grand
        else:
            self.along(lanes, body, add_term)
        result = total.get()
        while (n := result.type.lanes) > width:
            halves = [code.lanes_of(result, half) for half in (range(n // 2), range(n // 2, n))]
            result = instructions.operation(code, combiner, dtype, halves)
        return result

    def _part_length(self, turns: int) -> Int:
        """A sum rounds least in about as many parts as each has terms."""
        if not is_symbolic(turns):
            return max(math.isqrt(turns), _SUMMED_AT_ONCE)
        code, count = self.code, self._size(turns)  # type: ignore[arg-type]
        with code.at_entry():
            root = code.intrinsic("sqrt", code.convert("sitofp", count, "float"))
            return code.convert("fptosi", root, "i64").at_least(4 * _SUMMED_AT_ONCE)

    def store(self, buffer: Buffer, index: Index, node: Expr) -> None:
        lane = self._lane(index.free)
        value = self.code.splat(self.value(node), lane.extent if lane else 1)
        value = self.code.convert("zext", value, "i8") if buffer.dtype.is_bool else value
        mask = self._masks[lane] if lane else None
        if spaced := self._spaced(buffer, index):
            self.code.store_spaced(value, *spaced, mask)
        else:
            self.code.store(value, self.address(buffer, index), mask)

    def _spaced(self, buffer: Buffer, index: Index) -> tuple[Value, int] | None:
        """The first lane's address and the step, if that is small but not 1."""
        lane = self._lane(index.free)
        if lane and (step := index.stride(lane)) and is_small_step(self.target, step):
            return self.address(buffer, index - lane.index * step), step
        return None

    def address(self, buffer: Buffer, index: Index) -> Value:
        """One address if the lanes are consecutive, else one for each."""
        code, element = self.code, BYTE if buffer.dtype.is_bool else type_of(buffer.dtype)
        pointer, origin = self._start(buffer, index)
        lane = self._lane(index.free)
        varying = Index(tuple(term for term in index.terms if lane in term[0].free), 0)
        uniform = Index(tuple(term for term in index.terms if lane not in term[0].free), 0)
        if uniform.terms:
            pointer = code.offset(pointer, element, self._index(uniform, I64))
        pointer = code.offset(pointer, element, index.constant - origin)
        if lane is None or varying == lane.index:
            return pointer
        parts = [varying, *(atom.base for atom in varying.atoms if isinstance(atom, Division))]
        narrow = all(part.low > -(2**31) and part.high < 2**31 for part in parts)
        return code.offset(
            pointer, element, self._index(varying, Type("i32" if narrow else "i64", lane.extent))
        )

    def _start(self, buffer: Buffer, index: Index) -> tuple[Value, int]:
        """The address of some element, and its number."""
        code = self.code
        if buffer in self._own:
            scratch, offset = self._own[buffer]
            return code.offset(scratch, BYTE, offset), 0
        if buffer not in self._operands:
            # Its first constant offset goes in the operand, so kernels that differ only there share code.
            with code.at_entry():
                pointer = code.load_at(PTR, self._operand_table, len(self._operands))
            self._operands[buffer] = pointer, index.constant
        return self._operands[buffer]

    def _index(self, index: Index, type: Type) -> Value:
        key = (index, type)
        if key not in self._known:
            total = None
            for atom, k in index.terms:
                term = self._atom(atom, type) * k
                total = term if total is None else total + term
            self._known[key] = (
                self.code.constant(type, index.constant) if total is None else total + index.constant
            )
        return self._known[key]

    def _atom(self, atom: Atom, type: Type) -> Value:
        code = self.code
        if atom in self._masks:
            return code.sequence(type, range(type.lanes))
        if isinstance(atom, Division):
            base = self._index(atom.base, type if self._lane(atom.free) else I64)
            value = base % atom.divisor if atom.is_remainder else base // atom.divisor
        else:
            value = self.value(atom.value) if isinstance(atom, Dynamic) else self._known[atom]
        return code.splat(code.convert("trunc", value, type.element), type.lanes)
