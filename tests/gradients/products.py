from itertools import product

from tests.support.cases import case, noise
from tests.support.gradient_cases import complex_noise

FLIPS = list(product((False, True), repeat=2))


def operands(flips, left=(), right=(), make=complex_noise):
    a, b = make(*left, 2, 3), make(*right, 3, 4)
    return a.mT if flips[0] else a, b.mT if flips[1] else b


def einsum(equation, *shapes, make=noise):
    return case("Einsum", [make(*shape, seed=k) for k, shape in enumerate(shapes)], equation=equation)


CASES = {
    "real": case("MatMul", noise(2, 3), noise(3, 4)),
    "empty_inside": case("MatMul", noise(2, 0), noise(0, 3)),
    **{
        f"transposed_{a}_{b}": case("MatMul", *operands((a, b)), transpose_a=a, transpose_b=b)
        for a, b in FLIPS
    },
    **{
        f"adjoint_{a}_{b}": case("BatchMatMulV2", *operands((a, b), (2, 1), (3,)), adj_x=a, adj_y=b)
        for a, b in FLIPS
    },
    **{
        f"shared_matrix_{a}_{b}": case(
            "BatchMatMulV2", *operands((a, b), (2, 2), make=noise), adj_x=a, adj_y=b
        )
        for a, b in FLIPS
    },
    "shared_by_none": case("BatchMatMulV2", noise(0, 2, 3), noise(3, 2)),
    "batch_v1": case("BatchMatMul", noise(2, 2, 3), noise(2, 3, 2)),
    "batch_v3": case("BatchMatMulV3", noise(2, 3), noise(2, 3, 2), Tout="float32"),
    "attention": einsum("bqhd,bkhd->bhqk", (2, 3, 2, 2), (2, 2, 2, 2)),
    "dense_layer": einsum("...d,de->...e", (2, 2, 3), (3, 2)),
    "ellipses_broadcast": einsum("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
    "ellipsis_inside": einsum("i...j,j...->i...", (2, 1, 3), (3, 2, 2)),
    "empty_ellipsis": einsum("...i,i->", (3,), (3,)),
    "summed_alone": einsum("a...b,cd->...d", (2, 3, 2), (3, 2)),
    "summed_alone_under_broadcast": einsum("...ab,...b->...", (1, 2, 3), (2, 3)),
    "diagonal_times": einsum("ii,...i->...", (3, 3), (2, 3)),
    "trace": einsum("...ii->...", (2, 3, 3)),
    "inflate": einsum("i->ii", (3,)),
    "transpose": einsum("ab...->...ba", (2, 3, 2)),
    "scalar_operand": einsum(",i->i", (), (3,)),
    "einsum_complex": einsum("ij,jk->ki", (2, 3), (3, 2), make=complex_noise),
}
