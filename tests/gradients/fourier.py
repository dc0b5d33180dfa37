from tests.support.cases import case, i32, noise
from tests.support.gradient_cases import complex_noise, row

Z, X = complex_noise(2, 3, 4), noise(2, 3, 4, dtype="float64")


def forward(op, x, *lengths):
    return case(op, x, i32(lengths), Tcomplex="complex128")


def inverse(op, z, *lengths):
    return case(op, z, i32(lengths), Treal="float64")


CASES = {
    **{op: case(op, Z) for op in ("FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D")},
    "single_precision": case("RFFT", noise(2, 6), i32([6])),
    "even": forward("RFFT", X[0], 4),
    "odd": forward("RFFT", X[0].T, 3),
    "even_plane": forward("RFFT2D", X, 3, 4),
    "odd_plane": forward("RFFT2D", X.mT, 4, 3),
    "inverse_even": inverse("IRFFT", Z[0], 6),
    "inverse_odd": inverse("IRFFT", Z[0], 7),
    "inverse_plane": inverse("IRFFT2D", Z, 3, 6),
    # TensorFlow's gradient has the shape of the part that is used.
    "cropped": row(forward("RFFT2D", X, 2, 3), tensorflow=0),
    "inverse_cropped": row(inverse("IRFFT2D", Z, 2, 4), tensorflow=0),
}
