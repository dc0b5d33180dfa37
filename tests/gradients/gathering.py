from tests.support.cases import case, i32, i64, noise
from tests.support.gradient_cases import row

CASES = {
    "rows_repeat": row(
        case("GatherV2", noise(4, 2), i32([[3, 0], [3, 1]]), i32(0)), sparse=True, constants=(2,)
    ),
    "one_row": case("GatherV2", noise(4, 2), i64(2), i32(0)),
    "no_rows": case("GatherV2", noise(4, 2), i32([]), i32(0)),
    "middle_axis": case("GatherV2", noise(2, 4, 3), i64([[3, 0], [3, 1]]), i32(1)),
    "last_axis_scalar": case("GatherV2", noise(2, 3), i32(1), i32(-1)),
    "batched": case("GatherV2", noise(2, 3, 2), i32([[2, 2], [0, 1]]), i32(1), batch_dims=1),
    "batched_with_a_gap": case("GatherV2", noise(2, 2, 3, 2), i64([[2, 2], [0, 1]]), i32(2), batch_dims=1),
    "batch_dims_from_the_end": case("GatherV2", noise(2, 3), i32([[2, 2], [0, 1]]), i32(1), batch_dims=-1),
    "first_version": row(case("Gather", noise(3, 2), i32([2, 2, 0])), sparse=True),
    "nd_points_repeat": case("GatherNd", noise(3, 2, 2), i32([[[2, 1], [0, 0]], [[2, 1], [1, 0]]])),
    "nd_rows": case("GatherNd", noise(3, 2), i64([[2], [2], [0]])),
    "nd_miss_ignored": case("GatherNd", noise(3, 2), i32([[5, 0], [1, 1]]), bad_indices_policy="IGNORE"),
    "top": case("TopKV2", noise(2, 2, 4), i32(2)),
    "top_of_a_vector": case("TopKV2", noise(5), i32(3)),
}
