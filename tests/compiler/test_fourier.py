"""Fourier transforms in both directions, and the complex arithmetic between them."""

import numpy as np
import pytest

import tailrace as tr
from tailrace.core.dispatch import raw
from tests.compiler.test_sizes import assert_agree, generalizing  # noqa: F401
from tests.support.cases import noise
from tests.support.graphs import Runner, assert_compiles, run_natively


def parts(z):
    return tr.math.real(z), tr.math.imag(z)


@pytest.mark.parametrize("length", [1, 2, 15, 126, 512, 882])
def test_inverse_and_complex_transforms_are_as_accurate_as_an_fft(length):
    def transforms(x, y):
        z = raw.Complex(x, y)
        return raw.IRFFT(z, [length]), *parts(raw.FFT(z)), *parts(raw.IFFT(z))

    x, y = noise(3, length), noise(3, length, seed=1)
    z = x.astype(float) + 1j * y
    forward, back = np.fft.fft(z), np.fft.ifft(z)
    exact = np.fft.irfft(z, length), forward.real, forward.imag, back.real, back.imag
    for got, want in zip(run_natively(transforms, x, y)[0], exact, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 * abs(want).max())


def test_transforms_of_several_axes():
    def body(x):
        spectrum = raw.RFFT2D(x, [5, 8])
        return raw.IRFFT2D(spectrum * spectrum, [4, 7]), *parts(raw.IFFT2D(raw.FFT3D(spectrum)))

    assert_compiles(body, noise(2, 6, 9))


def denoise(x):
    x.set_shape([None, None])
    spectrum = tr.signal.stft(x, 100, 40, 128)
    mask = tr.sigmoid(tr.abs(spectrum) @ noise(65, 65))
    turned = tr.exp(tr.complex(0.0, mask)) * tr.cast(mask, tr.complex64)
    cleaned = tr.concat([spectrum[..., :1], (spectrum * turned / (2 - 1j))[..., 1:]], -1)
    return tr.signal.inverse_stft(tr.math.conj(cleaned), 100, 40, 128)


def test_a_denoiser_is_one_program():
    assert_compiles(denoise, noise(2, 500))


def test_one_denoiser_serves_many_lengths(generalizing):  # noqa: F811
    assert_agree(denoise, [[noise(*shape)] for shape in [(2, 500), (3, 777), (4, 1000), (2, 640)]])
    assert len(generalizing) >= 2


@pytest.mark.parametrize("odd", [np.nan, np.inf, 0])
@pytest.mark.parametrize(
    "function", [lambda z: raw.IRFFT(z, [256]), raw.IFFT, raw.Exp, lambda z: z * z, lambda z: 1 / z]
)
def test_what_is_not_finite_is_as_with_whole_numbers(function, odd):
    x, y = noise(2, 129).copy(), noise(2, 129, seed=1).copy()
    x[:, 7], y[:, 7] = 0, odd
    got = Runner(lambda x, y: [function(raw.Complex(x, y))], [x, y], "always")(x, y)[0]
    np.testing.assert_allclose(got, function(raw.Complex(x, y)), rtol=1e-5, atol=1e-6)
