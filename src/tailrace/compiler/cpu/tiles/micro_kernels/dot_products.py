"""Micro-kernels for narrow types, on x86's instructions that add several products to each 32-bit lane.

Both operands are first packed into words of two or four terms. The product of the words is then an ordinary
one, with such an instruction for its multiply-add. None saturates, so integer sums wrap as int32's do.

A word's terms are not neighbours but lie at the same place in equal parts of the depth. Packing thus loads
whole vectors, and fuses with whatever computes the operand.
"""

from typing import NamedTuple

from tailrace.compiler.cpu.target import Target
from tailrace.compiler.cpu.tiles.micro_kernels.plain import PlainKernel
from tailrace.compiler.ir import scalar
from tailrace.compiler.ir.index import Var
from tailrace.compiler.ir.narrow_types import narrow_types
from tailrace.compiler.llvm.builder import Code, Type, Value
from tailrace.core.dtypes import DType, bfloat16, float32, int8, int16, int32, uint8, uint16, uint32
from tailrace.core.expr import Expr, bitcast, cast, select
from tailrace.core.sizes import ceil_div, is_multiple, minimum, surely_below

_PAIRS_INSTRUCTIONS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}  # by lanes
_TERMS_THAT_CANNOT_WRAP = 1 << 15  # of bytes


def add_pair_products(total: Value, a: Value, b: Value, has_vnni: bool = False) -> Value:
    """Each int32 of the total gains the products of its two int16: vpdpwssd, or pmaddwd and an addition."""
    code, words = total.code, total.type
    if has_vnni:
        factors = (code.reinterpret(x, words) for x in (a, b))
        return code.call(words, f"llvm.x86.avx512.vpdpwssd.{32 * words.lanes}", total, *factors)
    factors = (code.reinterpret(x, Type("i16", 2 * words.lanes)) for x in (a, b))
    return total + code.call(words, f"llvm.x86.{_PAIRS_INSTRUCTIONS[words.lanes]}", *factors)


class TwoTermKernel(PlainKernel):
    """pmaddwd, on two int16 in a word. A 16-bit `operand` is two bytes, which have its signedness."""

    spare_registers = 2

    def _load_right(self, code: Code, panel: Value, index: int) -> Value:
        address = code.offset(panel, Type(f"i{8 * self.operand.size}"), index)
        terms = code.load(Type(f"i{4 * self.operand.size}", 2 * self.lanes), address)
        return code.convert("zext" if self.operand.is_unsigned else "sext", terms, "i16")

    def _multiply_add(self, code: Code, left: Value, right: Value, total: Value) -> Value:
        return add_pair_products(total, left, right)


class FourTermKernel(PlainKernel):
    """vpdpbusd, on unsigned bytes and signed ones. Those of the right have the `operand`'s signedness."""

    def _multiply_add(self, code: Code, left: Value, right: Value, total: Value) -> Value:
        unsigned, signed = (right, left) if self.operand.is_unsigned else (left, right)
        return code.call(self.vector, f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}", total, unsigned, signed)


class Bfloat16Kernel(PlainKernel):
    """vdpbf16ps, on two bfloat16 in a word. Their products are exact, and each addition rounds to float32."""

    def _load_right(self, code: Code, panel: Value, index: int) -> Value:
        return code.load_at(self.vector, panel, index)

    def _multiply_add(self, code: Code, left: Value, right: Value, total: Value) -> Value:
        factors = (code.reinterpret(x, Type("bfloat", 2 * self.lanes)) for x in (left, right))
        return code.call(self.vector, f"llvm.x86.avx512bf16.dpbf16ps.{32 * self.lanes}", total, *factors)


class Words(NamedTuple):
    """The sum of x * y over the depth, with the kernel's multiplication, less the excess."""

    kernel: type[PlainKernel]
    depth: Var
    x: Expr
    y: Expr
    excess: Expr | None = None  # It depends on only the variables of y.
    sums: DType = int32


def in_words(target: Target, depth: Var, x: Expr, y: Expr) -> Words | None:
    """A sum of products, if the operands are narrow enough for an instruction that the target has."""
    left, right = narrow_types(x), narrow_types(y)
    left_byte, right_byte = (next((t for t in (int8, uint8) if t in side), None) for side in (left, right))
    if x.dtype is float32:
        if left_byte and right_byte and surely_below(depth.extent, _TERMS_THAT_CANNOT_WRAP):
            return in_words(target, depth, cast(x, int32), cast(y, int32))
        if not (target.has_bfloat16_products and bfloat16 in left and bfloat16 in right):
            return None
        word = Var(ceil_div(depth.extent, 2))  # Both sides get zeros, since the other may be infinite.
        x, y = (_packed(bitcast(side, int32) >> 16, depth, word, 2, int32, once=True) for side in (x, y))
        return Words(Bfloat16Kernel, word, x, y, sums=float32)
    if target.has_byte_products and left_byte and right_byte:
        # One side must be signed and the other not, so the left may move by 128.
        shift = 0 if (uint8 if right_byte is int8 else int8) in left else 128 if right_byte is int8 else -128
        word, dtype = Var(ceil_div(depth.extent, 4)), int32 if right_byte is int8 else uint32
        column = scalar.reduce("add", int32, depth.extent, lambda k: scalar.Substitution({depth: k})(y))
        words = _packed(x + shift, depth, word, 4, int32), _packed(y, depth, word, 4, dtype, once=True)
        return Words(FourTermKernel, word, *words, column * shift if shift else None)
    if target.has_pair_products and int16 in left and int16 in right:
        word, dtype = Var(ceil_div(depth.extent, 2)), {int8: int16, uint8: uint16, None: int32}[right_byte]
        words = _packed(x, depth, word, 2, int32), _packed(y, depth, word, 2, dtype, once=True)
        return Words(TwoTermKernel, word, *words)
    return None


def _packed(value: Expr, depth: Var, word: Var, count: int, dtype: DType, *, once: bool = False) -> Expr:
    """A part that would overhang overlaps the one before it. With `once`, the terms that repeat are zero."""
    bits, length, parts = 8 * dtype.size // count, word.extent, []
    is_even = is_multiple(depth.extent, count)
    for part in range(count):
        start = part * length if is_even or not part else minimum(part * length, depth.extent - length)
        term = scalar.Substitution({depth: word.index + start})(value)
        if once and part and not is_even:
            term = select(scalar.index_value(word.index + start) >= part * length, term, 0)
        parts.append((term & (1 << bits) - 1) << part * bits)
    return cast(scalar.fold("or", parts), dtype)
