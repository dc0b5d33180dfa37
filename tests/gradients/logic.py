from tests.support.cases import bools, case, f32, noise

CASES = {
    "broadcasts": case("SelectV2", bools([[True], [False]]), noise(3), f32(2)),
    "condition_is_largest": case("SelectV2", noise(2, 3) > 0, noise(1, 3), noise(2, 1)),
    "elements": case("Select", noise(2, 3) > 0, noise(2, 3), noise(2, 3, seed=1)),
    "rows": case("Select", bools([True, False]), noise(2, 3), noise(2, 3, seed=1)),
    "whole": case("Select", bools(False), noise(2), noise(2, seed=1)),
}
