"""Products of matrices whose sizes differ within a batch."""

from typing import Any

from tailrace.api.control.mapping import map_fn
from tailrace.api.debugging import assert_equal
from tailrace.api.ragged.arrays import as_operand
from tailrace.api.ragged.partitions import check_same_rows, count_rows, rank, take, with_levels
from tailrace.api.values.composite import RaggedTensor, RaggedTensorSpec
from tailrace.core.dispatch import raw
from tailrace.core.errors import invalid


def _dense(x: Any) -> Any:
    if not isinstance(x, RaggedTensor):
        return x
    assert_equal(x.row_lengths(), x.bounding_shape(1), "the rows of a matrix must have one length")
    return x.to_tensor()


def multiply_matrices(multiply: Any, a: Any, b: Any, a_is_turned: bool, b_is_turned: bool) -> Any:
    """`multiply` takes dense matrices, or batches of them."""
    a, b = as_operand(a), as_operand(b)
    if rank(a) != rank(b) or rank(a) < 2:
        raise invalid(
            f"ragged matrices need one rank, of 2 or more, but the ranks are {rank(a)} and {rank(b)}"
        )
    if rank(a) == 2 or not any(isinstance(x, RaggedTensor) for x in (a, b)):
        return multiply(_dense(a), _dense(b))
    if rank(a) > 3:
        check_same_rows(a := with_levels(a, 1), b := with_levels(b, 1))
        return a.with_values(multiply_matrices(multiply, a.values, b.values, a_is_turned, b_is_turned))
    assert_equal(count_rows(a), count_rows(b), "the batches differ in size")
    if not isinstance(b, RaggedTensor) and a.ragged_rank == 1 and not a_is_turned:
        return a.with_values(
            raw.Squeeze(multiply(a.values[:, None], take(b, a.value_rowids())), squeeze_dims=[1])
        )
    has_one_width = not isinstance(b, RaggedTensor) or (b.ragged_rank == 1 and not b_is_turned)
    spec = RaggedTensorSpec([None, None], a.dtype, int(not has_one_width))
    return map_fn(lambda pair: multiply(*map(_dense, pair)), (a, b), fn_output_signature=spec)
