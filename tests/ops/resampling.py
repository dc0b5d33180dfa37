from math import inf

from tests.ops.resizing import CONVENTIONS
from tests.support.cases import case, f32, i32, noise

IMAGE = noise(1, 5, 7, 2)
SPIKED = f32([[[[1], [2], [3], [4], [5], [6], [7], [8], [inf]]]])


def scaled(size, scale, translation=(0, 0), **attrs):
    return case("ScaleAndTranslate", IMAGE, i32(size), f32(scale), f32(translation), **attrs)


CASES = {
    "area_down": case("ResizeArea", IMAGE, i32([2, 3])),
    "area_up_uint8": case("ResizeArea", noise(2, 2, 3, 1, dtype="uint8"), i32([5, 4])),
    "area_corners": case("ResizeArea", IMAGE, i32([3, 4]), align_corners=True),
    "area_corners_from_one_pixel": case("ResizeArea", noise(1, 1, 2, 1), i32([2, 3]), align_corners=True),
    "area_infinity_stays_local": case("ResizeArea", SPIKED, i32([1, 3])),
    "area_to_nothing": case("ResizeArea", IMAGE, i32([0, 3])),
    "bicubic_empty_batch": case("ResizeBicubic", noise(0, 2, 2, 1), i32([3, 3])),
    "nearest_grad_integers": case("ResizeNearestNeighborGrad", noise(1, 5, 4, 1, dtype="int32"), i32([2, 3])),
    "bilinear_grad_half": case("ResizeBilinearGrad", IMAGE, noise(1, 3, 3, 2, dtype="float16")),
    "bilinear_grad_rank_three": case("ResizeBilinearGrad", IMAGE[0], IMAGE),
    "without_antialias": scaled([2, 3], [0.4, 0.4], antialias=False),
    "moved_outside_is_zero": scaled([5, 7], [1, 1], [2.5, -3]),
    "scaled_grad": case("ScaleAndTranslateGrad", noise(1, 3, 9, 2), IMAGE, f32([0.6, 1.3]), f32([0.5, -1])),
    "scaled_grad_scale_zero": case("ScaleAndTranslateGrad", IMAGE, IMAGE, f32([0, 1]), f32([0, 0])),
    "scale_zero": scaled([5, 7], [0, 1]),
    "unknown_kernel": scaled([5, 7], [1, 1], kernel_type="sinc"),
}
for kernel in (
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
):
    CASES[kernel] = scaled([8, 3], [1.6, 0.5], [0, 0.25], kernel_type=kernel)
for name, attrs in CONVENTIONS.items():
    CASES |= {
        f"bicubic_{name}": case("ResizeBicubic", IMAGE, i32([19, 3]), **attrs),
        f"bicubic_grad_{name}": case("ResizeBicubicGrad", noise(1, 19, 3, 2), IMAGE, **attrs),
        f"bilinear_grad_{name}": case("ResizeBilinearGrad", noise(1, 19, 3, 2), IMAGE, **attrs),
        f"nearest_grad_{name}": case("ResizeNearestNeighborGrad", noise(1, 19, 3, 2), i32([5, 7]), **attrs),
    }
