"""Resizing, resampling, warping and color. TensorFlow has no second derivative of a resize."""

from tests.ops.warping import BOXES, OWNERS
from tests.support.cases import case, f32, i32, noise
from tests.support.gradient_cases import row

IMAGES, SIZE, LARGER = noise(2, 3, 4, 2), i32([5, 3]), noise(2, 5, 3, 2)
PLACEMENT = f32([1.6, 0.7]), f32([0.5, -0.2])
# Gray, black, each tie for the largest and for the smallest, and channels that are not positive.
SPECIAL = f32(
    [
        [1, 1, 1],
        [0, 0, 0],
        [2, 2, 1],
        [1, 2, 2],
        [2, 1, 2],
        [2, 1, 1],
        [1, 2, 1],
        [1, 1, 2],
        [2, 0, 1],
        [-1, 2, 1],
        [-1, -2, -3],
    ]
)
SKEW, SHIFT = f32([[1.1, 0.2, -0.4, 0.1, 0.9, 0.3, 0.01, 0.02]]), f32([[1, 0, 1, 0, 1, -1, 0, 0]] * 2)


def crop(boxes, **attrs):
    return case("CropAndResize", IMAGES, boxes, OWNERS[: len(boxes)], i32([2, 3]), **attrs)


CASES = {
    "bilinear": row(case("ResizeBilinear", IMAGES, SIZE, half_pixel_centers=True), tensorflow=1),
    "bilinear_half": row(
        case("ResizeBilinear", IMAGES.astype("float16"), SIZE, align_corners=True), tensorflow=1
    ),
    "nearest": row(case("ResizeNearestNeighbor", IMAGES, SIZE, half_pixel_centers=True), tensorflow=1),
    "bicubic": row(case("ResizeBicubic", IMAGES, SIZE, align_corners=True), tensorflow=1),
    "scaled": case("ScaleAndTranslate", IMAGES, SIZE, *PLACEMENT, kernel_type="gaussian"),
    # TensorFlow has no gradients for these six.
    "bicubic_half": row(case("ResizeBicubic", IMAGES.astype("float16"), SIZE), tensorflow=0),
    "bilinear_backward": row(case("ResizeBilinearGrad", LARGER, IMAGES, align_corners=True), tensorflow=0),
    "to_rgb_in_each_sixth": row(
        case("HSVToRGB", f32([[k / 6 + 0.05, 0.7, 0.4] for k in range(6)])), tensorflow=0
    ),
    "nearest_backward": row(
        case("ResizeNearestNeighborGrad", LARGER, i32([3, 4]), align_corners=True), tensorflow=0
    ),
    "bicubic_backward": row(case("ResizeBicubicGrad", LARGER, IMAGES, half_pixel_centers=True), tensorflow=0),
    "scaled_backward": row(case("ScaleAndTranslateGrad", LARGER, IMAGES, *PLACEMENT), wrt=(0,), tensorflow=0),
    "crop": crop(BOXES[:1]),
    "crop_flipped_and_outside": row(crop(BOXES), numerical=0),
    "crop_nearest": row(crop(BOXES, method="nearest"), numerical=0),
    "transform_shift": case("ImageProjectiveTransformV2", IMAGES, SHIFT, SIZE, interpolation="NEAREST"),
    "transform_warps_back": row(
        case(
            "ImageProjectiveTransformV3",
            IMAGES,
            SKEW,
            SIZE,
            f32(7),
            interpolation="BILINEAR",
            fill_mode="REFLECT",
        ),
        numerical=0,
    ),
    "hsv": case("RGBToHSV", abs(noise(2, 4, 3, dtype="float64"))),
    "hsv_special": row(case("RGBToHSV", SPECIAL), numerical=0, tensorflow=1),
    "contrast": case("AdjustContrastv2", IMAGES, f32(1.7)),
}
