from math import nan

import numpy as np

from tests.support.cases import case, f32, noise

IMAGE = noise(2, 4, 5, 2)


def patches(x, size, strides=(1, 1), rates=(1, 1), padding="SAME"):
    steps = {"ksizes": (1, *size, 1), "strides": (1, *strides, 1), "rates": (1, *rates, 1)}
    return case("ExtractImagePatches", x, **steps, padding=padding)


def volume(size, strides, padding):
    steps = {"ksizes": (1, *size, 1), "strides": (1, *strides, 1)}
    return case("ExtractVolumePatches", noise(1, 3, 3, 4, 2), **steps, padding=padding)


def dilation(x, heights, strides=(1, 1), rates=(1, 1), padding="SAME"):
    return case("Dilation2D", x, heights, strides=(1, *strides, 1), rates=(1, *rates, 1), padding=padding)


CASES = {
    "same_pads_more_after": patches(IMAGE, (2, 3), strides=(1, 2)),
    "valid_with_rates": patches(noise(1, 4, 5, 1, dtype="int16"), (2, 2), rates=(2, 3), padding="VALID"),
    "rates_wider_than_the_image": patches(IMAGE, (3, 3), strides=(2, 1), rates=(2, 1000)),
    "strides_wider_than_the_window": patches(IMAGE, (1, 1), strides=(4, 5)),
    "window_too_large": patches(IMAGE, (9, 1), padding="VALID"),
    "volume_valid": volume((2, 1, 3), (1, 2, 1), "VALID"),
    "volume_same": volume((2, 3, 2), (2, 2, 3), "SAME"),
    "volume_centres_sparse_windows": volume((2, 1, 1), (1, 3, 4), "SAME"),
    "dilation_padding_never_wins": dilation(IMAGE - 9, noise(2, 3, 2), strides=(2, 1), rates=(1, 2)),
    "dilation_uint8_wraps": dilation(noise(1, 3, 3, 1, dtype="uint8"), noise(2, 2, 1, dtype="uint8")),
    "dilation_half": dilation(IMAGE.astype("float16"), noise(2, 2, 2, dtype="float16"), padding="VALID"),
    "dilation_skips_nan": dilation(f32([[[[nan], [1], [nan]]]]), noise(1, 2, 1)),
    "dilation_depths_differ": dilation(IMAGE, noise(2, 2, 1)),
}
for op in ("Dilation2DBackpropInput", "Dilation2DBackpropFilter"):
    steps = {"strides": (1, 2, 1, 1), "rates": (1, 1, 2, 1), "padding": "SAME"}
    heights, dy = np.round(noise(3, 2, 2)), noise(2, 2, 5, 2)
    CASES[f"{op}_first_of_ties"] = case(op, np.round(IMAGE), heights, dy, **steps)
    CASES[f"{op}_no_sum_counts"] = case(op, IMAGE * nan, heights, dy, **steps)
    CASES[f"{op}_checks_dy"] = case(op, IMAGE, heights, dy[:1], **steps)
