from numpy import inf, nan

from tests.support.cases import array, bf16, bools, c64, case, f16, f32, f64, i8, i32, i64, noise, strings, u8
from tests.support.edges import edge_pairs, edge_values

PLAIN = ["AddV2", "Sub", "Mul", "Maximum", "Minimum"]
DIVISIONS = ["Div", "FloorDiv", "FloorMod", "TruncateDiv"]
C_REMAINDERS = ["Mod", "TruncateMod"]
ZERO_WINS = ["DivNoNan", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"]
BINARY = [*PLAIN, *DIVISIONS, *ZERO_WINS, "Add", "RealDiv", "Pow", "SquaredDifference"]
ANALYTIC = ["Neg", "Sign", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Inv"]
UNARY = [*ANALYTIC, "Abs", "Floor", "Ceil", "Round"]
Z = c64([3 + 4j, -1 - 0.5j, 2j, -2])
NEAR_TWO = [1.999, -1.9999, 1.99999999, nan, inf]

CASES = {
    **{f"{op}_special_values": case(op, *edge_pairs("float32")) for op in BINARY + C_REMAINDERS},
    **{f"{op}_special_values": case(op, edge_values("float32")) for op in [*UNARY, "Rint"]},
    **{f"{op}_keeps_double_precision": case(op, noise(5, dtype="float64"), f64(0.3)) for op in BINARY},
    **{f"{op}_stays_bfloat16": case(op, noise(4, dtype="bfloat16"), bf16(0.75)) for op in BINARY},
    **{f"{op}_stays_half": case(op, f16([0.3, 2.5, 7])) for op in UNARY},
    **{f"{op}_of_scalars": case(op, f32(2.5), f32(-0.75)) for op in BINARY},
    **{f"{op}_wraps_{t}": case(op, *edge_pairs(t)) for op in PLAIN for t in ("int8", "int32", "uint64")},
    **{f"{op}_wraps": case(op, edge_values("int32")) for op in ("Neg", "Abs", "Sign", "Square", "Round")},
    **{
        f"{op}_rounds_{t}_its_own_way": case(op, edge_values(t)[1:, None], edge_pairs(t, zero=False)[1])
        for op in DIVISIONS + C_REMAINDERS
        for t in ("int32", "int64")
    },
    **{f"{op}_is_unsigned": case(op, *edge_pairs("uint8", zero=False)) for op in DIVISIONS},
    **{f"{op}_by_integer_zero": case(op, i32([4, 4]), i32([2, 0])) for op in DIVISIONS + C_REMAINDERS},
    **{
        f"{op}_overflow_does_not_trap": case(op, i32([-(2**31)]), i32([-1]))
        for op in ("Div", "FloorDiv", "FloorMod", "Mod")
    },
    **{f"{op}_of_complex": case(op, Z, Z[::-1]) for op in [*ZERO_WINS, "Mul", "Div", "Pow"]},
    **{f"{op}_of_complex": case(op, Z[:3]) for op in ANALYTIC},
    "add_joins_strings": case("Add", strings([[b"a"], [b"\0"]]), strings([b"", b"b\0"])),
    "add_joins_scalar_strings": case("Add", strings(b"a"), strings(b"b")),
    "add_broadcasts_both_ways": case("AddV2", noise(2, 1, 3), noise(4, 1)),
    "add_broadcasts_to_empty": case("AddV2", noise(0, 1), noise(3)),
    "add_shapes_clash": case("AddV2", noise(2), noise(3)),
    "add_does_not_promote": case("AddV2", f32([1]), f64([1])),
    "add_n_of_one": case("AddN", [noise(2)]),
    "add_n_wraps": case("AddN", [i8([100]), i8([100]), i8([1])]),
    "add_n_stays_half": case("AddN", [f16([1, 2]), f16([0.5, 3])]),
    "add_n_of_three": case("AddN", [noise(2, 3, seed=seed) for seed in range(3)]),
    "add_n_does_not_broadcast": case("AddN", [noise(2), noise(1)]),
    "unused_zero_divisor_is_fine": case("FloorDiv", i32([]), i32(0)),
    "floor_div_floors_the_rounded_quotient": case("FloorDiv", f32([1, 6]), f32([0.1, 0.2])),
    "floor_mod_may_reach_the_divisor": case("FloorMod", f32([-1e-10]), f32(1)),
    "pow_half_is_not_sqrt": case("Pow", edge_values("float32"), f32(0.5)),
    "pow_square": case("Pow", edge_values("float32"), f32(2)),
    "pow_cube_keeps_sign": case("Pow", edge_values("float32"), f32(3)),
    "pow_exponent_adds_rank": case("Pow", f32([2, 3]), f32([[2]])),
    "pow_integers_wrap": case("Pow", i32([[0], [-3], [7]]), i32([0, 1, 2, 21])),
    "pow_negative_integer_exponent": case("Pow", i32([1]), i32([-1])),
    "pow_unused_negative_exponent": case("Pow", i32([]), i32(-1)),
    "squared_difference_conjugates": case("SquaredDifference", Z, Z[::-1]),
    "squared_difference_wraps": case("SquaredDifference", i32([70000, -3]), i32(1)),
    "sign_of_complex_zero": case("Sign", c64([0])),
    "round_ties_to_even": case("Round", f64([-1.5, -0.5, 0.5, 1.5, 2.5, 0.49999999999999994])),
    "round_keeps_large_integers": case("Round", i64([2**53 + 1])),
    "sqrt_refuses_integers": case("Sqrt", i32([4])),
    "clip_complex_by_parts": case("ClipByValue", c64([3 - 3j, 0.5 + 9j]), c64(-1j), c64(1 + 2j)),
    "clip_special_values": case("ClipByValue", edge_values("float32"), f32(-1), f32(2)),
    "clip_lower_bound_wins": case("ClipByValue", i32([0, 2, 5]), i32(3), i32(1)),
    "clip_ignores_nan_bounds": case("ClipByValue", f32([1, 1]), f32([nan, 0]), f32([2, nan])),
    "clip_mixes_scalar_and_full_bounds": case("ClipByValue", bf16([-3, 0, 3]), bf16(-1), bf16([1, 1, 2])),
    "clip_does_not_broadcast": case("ClipByValue", noise(2, 3), noise(3), f32(1)),
    "cast_truncates_toward_zero": case("Cast", f32([-1.9, -0.5, 0.5, 1.9]), DstT="int32"),
    "cast_narrowing_wraps": case("Cast", i32([-1, 200, 300]), DstT="int8"),
    "cast_extends_sign": case("Cast", i8([-1, 5]), DstT="uint32"),
    "cast_extends_zero": case("Cast", u8([255]), DstT="int64"),
    "cast_unsigned_to_float": case("Cast", array([2**64 - 1], "uint64"), DstT="float32"),
    "cast_nan_is_true": case("Cast", edge_values("float32"), DstT="bool"),
    "cast_even_integer_is_true": case("Cast", i32([0, 2, 256]), DstT="bool"),
    "cast_true_is_plus_one": case("Cast", bools([True, False]), DstT="float32"),
    "cast_overflows_half": case("Cast", f32([7e4, 1e-3]), DstT="float16"),
    "cast_half_to_bfloat16": case("Cast", f16([1.5, 1000]), DstT="bfloat16"),
    "cast_double_to_half_rounds_twice": case("Cast", f64([1 + 2**-11 + 2**-30]), DstT="float16"),
    "cast_double_to_bfloat16_rounds_twice": case("Cast", f64([1 + 2**-8 + 2**-30]), DstT="bfloat16"),
    "cast_complex_rounds_twice": case("Cast", array([1 + 2**-11 + 2**-30], "complex128"), DstT="float16"),
    "cast_int32_rounds_twice": case("Cast", i32([2**30 + 2**22 + 1]), DstT="bfloat16"),
    "cast_int64_rounds_twice": case("Cast", array([2**30 + 2**22 + 1], "int64"), DstT="bfloat16"),
    "cast_uint64_rounds_twice": case("Cast", array([2**60 + 2**52 + 1], "uint64"), DstT="bfloat16"),
    "cast_drops_imaginary_part": case("Cast", Z, DstT="float32"),
    "cast_imaginary_is_false": case("Cast", Z, DstT="bool"),
    "cast_to_complex": case("Cast", i32([1, -2]), DstT="complex128"),
    "cast_string_to_itself": case("Cast", strings([b"a"]), DstT="string"),
    "cast_does_not_parse": case("Cast", strings([b"1"]), DstT="int32"),
    "cast_does_not_print": case("Cast", i32([1]), DstT="string"),
    "cast_to_float8_needs_a_float": case("Cast", i32([1]), DstT="float8_e5m2"),
    # Rounding instead would overflow, which no tolerance hides.
    "cast_truncate_to_half": case("Cast", f32([65535, nan]), DstT="float16", Truncate=True),
    "cast_truncate_to_bfloat16": case("Cast", f32([3.4e38, nan]), DstT="bfloat16", Truncate=True),
    "cast_truncate_spares_double": case("Cast", f64([3.4e38]), DstT="bfloat16", Truncate=True),
    "cast_truncate_to_single": case("Cast", f64(3.4028236e38), DstT="float32", Truncate=True),
    "cast_truncate_complex": case("Cast", array(NEAR_TWO[:3], "complex128"), DstT="complex64", Truncate=True),
    "cast_truncate_when_widening": case("Cast", f32(NEAR_TWO), DstT="float64", Truncate=True),
    "complex_broadcasts": case("Complex", noise(2, 1), noise(3)),
    "complex_keeps_infinity_apart": case("Complex", f64([1]), f64([inf]), Tout="complex128"),
    "complex_precisions_differ": case("Complex", f64([1]), f64([1])),
    **{f"{op}_of_complex": case(op, Z) for op in ("ComplexAbs", "Real", "Imag", "Angle", "Conj")},
    "complex_abs_does_not_overflow": case("ComplexAbs", c64([3e30 + 4e30j])),
    "real_precisions_differ": case("Real", Z, Tout="float64"),
    **{
        f"{op}_rounds_a_{x.dtype.name}_quotient_first": case(op, x, y)
        for op in ("FloorDiv", "TruncateDiv")
        for x, y in [(f16([-7, 14.5]), f16([-1.4, 2.9])), (bf16([1, -5.5]), bf16([0.1, -1.1]))]
    },
}
