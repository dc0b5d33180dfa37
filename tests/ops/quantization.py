import numpy as np

from tests.support.cases import case, f32, f64, i32, noise, u8

X = noise(4, 3)
HALVES = f32(np.arange(-7, 8) / 2)
RANGE, RANGES, BYTE_RANGE = (
    (f32(-1.1), f32(1.7)),
    (f32([-1, 0.5, -3]), f32([1, 2, -1])),
    (f32(-128), f32(127)),
)

CASES = {
    "halves_away": case("QuantizeV2", HALVES, *BYTE_RANGE, T="qint8", mode="SCALED"),
    "halves_even": case(
        "QuantizeV2", HALVES, *BYTE_RANGE, T="qint8", mode="SCALED", round_mode="HALF_TO_EVEN"
    ),
    "even_needs_scaled": case("QuantizeV2", X, *RANGE, T="qint8", round_mode="HALF_TO_EVEN"),
    "range_is_widened": case("QuantizeV2", X, f32(0), f32(0), T="quint8", ensure_minimum_range=0.5),
    "range_reversed": case("QuantizeV2", X, *RANGE[::-1], T="quint8"),
    "range_of_nan": case("QuantizeAndDequantizeV4", X, f32(np.nan), f32(1), range_given=True),
    "to_bfloat16": case("Dequantize", u8([0, 7, 255]), *RANGE, T="quint8", dtype="bfloat16"),
    "ranges_without_axis": case("Dequantize", u8([0, 7, 255]), *RANGES, T="quint8"),
    "old_round_trip": case("QuantizeAndDequantize", X, range_given=True, input_min=-1.0, input_max=0.5),
    "range_is_found": case("QuantizeAndDequantizeV2", X, *RANGE, num_bits=3, narrow_range=True),
    "range_is_found_per_axis": case("QuantizeAndDequantizeV4", X, *RANGES, num_bits=4, axis=1),
    "all_zeros": case("QuantizeAndDequantizeV2", X * 0, *RANGE),
    "unsigned": case(
        "QuantizeAndDequantizeV2", f64(X), f64(-1), f64(1), signed_input=False, range_given=True
    ),
    "halves_up": case("QuantizeAndDequantizeV4", HALVES, *BYTE_RANGE, range_given=True, round_mode="HALF_UP"),
    "bits_as_input": case("QuantizeAndDequantizeV3", X, *RANGES, i32(3), axis=1),
    "too_many_bits": case("QuantizeAndDequantizeV3", X, *RANGE, i32(62)),
    "axis_out_of_range": case("QuantizeAndDequantizeV2", X, *RANGES, axis=2),
    "grad": case("QuantizeAndDequantizeV4Grad", X + 5, X, *RANGE),
    "grad_per_axis": case("QuantizeAndDequantizeV4Grad", X + 5, X, *RANGES, axis=1),
}
for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
    for T in ("qint8", "quint8", "qint16", "quint16", "qint32"):
        limits = np.iinfo(T[1:])
        levels = np.array([limits.min, limits.max // 3, limits.max - limits.max // 1000], T[1:])
        CASES[f"to_{T}_{mode.lower()}"] = case("QuantizeV2", X, *RANGE, T=T, mode=mode)
        CASES[f"from_{T}_{mode.lower()}"] = case("Dequantize", levels, *RANGE, T=T, mode=mode)
    attrs = {"T": "qint8", "mode": mode, "axis": 0, "narrow_range": True}
    CASES[f"to_axis_{mode.lower()}"] = case("QuantizeV2", X.T, *RANGES, **attrs)
    CASES[f"from_axis_{mode.lower()}"] = case("Dequantize", noise(3, 2, dtype="int8"), *RANGES, **attrs)
