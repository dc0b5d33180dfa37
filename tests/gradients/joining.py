from tests.support.cases import case, f32, i32, i64, noise
from tests.support.gradient_cases import row

CASES = {
    "concat_last": case("ConcatV2", [noise(2, 1), noise(2, 0), noise(2, 3)], i32(-1)),
    "concat_first_version": case("Concat", i32(0), [noise(1, 2), noise(3, 2)]),
    "pack": case("Pack", [noise(2, 3), noise(2, 3, seed=1)], axis=-2),
    "pack_one": case("Pack", [noise()]),
    "tile": case("Tile", noise(2, 3, 1), i64([2, 1, 3])),
    "tile_no_times": case("Tile", noise(2, 3), i32([0, 2])),
    "tile_once": case("Tile", noise(2), i32([1])),
    "pad": case("Pad", noise(2, 3), i64([[1, 0], [2, 1]])),
    "pad_with_constant": row(case("PadV2", noise(3), i32([[1, 2]]), f32(5)), wrt=(0,)),
    # TensorFlow gives the constant no gradient.
    "pad_constant": row(case("PadV2", noise(3, 2), i32([[1, 2], [0, 1]]), f32(5)), tensorflow=0),
    "mirror_reflect": case("MirrorPad", noise(3, 3), i32([[2, 1], [0, 2]]), mode="REFLECT"),
    "mirror_symmetric": case("MirrorPad", noise(3), i32([[3, 2]]), mode="SYMMETRIC"),
}
