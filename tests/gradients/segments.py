from tests.support.cases import case, f32, i32, i64, noise
from tests.support.gradient_cases import complex_noise, row

SORTED, UNSORTED = i32([0, 0, 1, 2, 2]), i64([2, 0, -1, 2, 1])
ROWS, TIES, ZEROS = noise(5, 2), f32([1, 1, 0, 1, 2]), f32([[0, 0], [2, 0], [0, 3], [3, 2], [0, 5]])
LOOKUP = noise(4, 2), i32([3, 0, 3, 3]), i32([0, 0, 0, 2])

CASES = {
    "sum_skips_a_segment": case("SegmentSum", ROWS, SORTED * 2),
    **{f"sorted_{kind}": case(f"Segment{kind}", ROWS, SORTED) for kind in ("Mean", "Prod", "Max", "Min")},
    "sorted_ties": row(case("SegmentMax", TIES, SORTED), numerical=0),
    "sorted_zeros": row(case("SegmentProd", ZEROS, SORTED), numerical=1),
    **{
        f"unsorted_{kind}": case(f"UnsortedSegment{kind}", ROWS, UNSORTED, i32(3))
        for kind in ("Sum", "Prod", "Max", "Min")
    },
    "unsorted_ties": row(case("UnsortedSegmentMin", TIES, UNSORTED, i32(3)), numerical=0),
    "unsorted_matrix_of_ids": case("UnsortedSegmentSum", noise(2, 2, 3), i32([[1, -5], [1, 0]]), i64(4)),
    "unsorted_half": case("UnsortedSegmentMax", noise(5, dtype="float16"), UNSORTED, i32(3)),
    **{
        name: row
        for kind in ("Sum", "Mean", "SqrtN")
        for name, row in {
            f"lookup_{kind}": case(f"SparseSegment{kind}", *LOOKUP),
            f"lookup_sparse_{kind}": case(
                f"SparseSegment{kind}WithNumSegments", *LOOKUP, i32(4), sparse_gradient=True
            ),
        }.items()
    },
    "complex_product": row(
        case("SegmentProd", complex_noise(5), SORTED), tensorflow=0
    ),  # It omits a conjugate.
    # For these two, TensorFlow's second derivatives hold NaN.
    "empty_segment": row(case("SegmentMax", ROWS, SORTED * 2), tensorflow=1),
    "unsorted_zeros": row(case("UnsortedSegmentProd", ZEROS, UNSORTED, i32(3)), tensorflow=1, numerical=1),
    # TensorFlow cannot differentiate these.
    **{
        f"backward_{kind}{version}": row(
            case(f"SparseSegment{kind}Grad{version}", noise(3, 2), *LOOKUP[1:], i32(4)), tensorflow=0
        )
        for kind in ("Sum", "Mean", "SqrtN")
        for version in ("", "V2")
    },
}
