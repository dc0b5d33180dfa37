from tests.support.cases import case, f32, i32, i64, noise
from tests.support.gradient_cases import row

POINTS = i32([[2, 0], [0, 1], [2, 0]])

CASES = {
    "scatter": case("ScatterNd", POINTS, noise(3, 2), i32([3, 2, 2])),
    "update": case("TensorScatterUpdate", noise(3, 2), POINTS[:2], noise(2)),
    "add": case("TensorScatterAdd", noise(3, 2), POINTS, noise(3)),
    "subtract_rows": case("TensorScatterSub", noise(3, 2), i64([[1], [1]]), noise(2, 2)),
    "max": case("TensorScatterMax", noise(3, 2), POINTS, noise(3)),
    "max_ties": row(
        case("TensorScatterMax", f32([1, 2, 3]), i32([[0], [0], [1], [2]]), f32([1, 1, 5, 0])), numerical=0
    ),
    "min": case("TensorScatterMin", noise(3, 2), POINTS, noise(3)),
    "non_aliasing": case("ScatterNdNonAliasingAdd", noise(3, 2), POINTS, noise(3)),
    "slice_broadcasts": case("TensorStridedSliceUpdate", noise(4, 3), i32([0]), i32([4]), i32([2]), noise(3)),
    "slice_shrinks": case(
        "TensorStridedSliceUpdate", noise(2, 3), i64([1]), i64([2]), i64([1]), noise(3), shrink_axis_mask=1
    ),
}
