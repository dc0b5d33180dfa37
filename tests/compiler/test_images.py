"""Decoding and resizing images whose size changes from call to call."""

import io
import threading
from functools import partial

import numpy as np
import pytest
from PIL import Image

import tailrace as tr
from tailrace.core.dispatch import raw
from tailrace.formats.images import jpeg
from tests.compiler.test_sizes import assert_agree, generalizing  # noqa: F401
from tests.support.cases import noise
from tests.support.graphs import Runner


def image_file(height, width, kind="JPEG", mode="RGB", **options):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return np.array(file.getvalue(), object)


def test_one_program_finishes_crops_of_files_of_every_size_and_sampling(generalizing):  # noqa: F811
    sizes = [(16, 32), (17, 9), (30, 41), (9, 24), (33, 5), (21, 4), (2, 70)]
    files = [image_file(*size, subsampling=sampling) for size in sizes for sampling in range(3)]
    files += [image_file(11, 13, mode=mode) for mode in ("L", "CMYK")]
    crop, rng = partial(raw.DecodeAndCropJpeg, channels=3), np.random.default_rng(0)
    example = [files[0], np.int32([0, 0, 9, 9])]
    runners = [Runner(lambda x, window: [crop(x, window)], example, mode) for mode in ("auto", "never")]
    for file in files:
        size = raw.ExtractJpegShape(file).numpy()[:2]
        for start in (0 * size, rng.integers(size), rng.integers(size // 2 + 1)):
            window = np.int32([*start, *(size - start - rng.integers((size - start + 2) // 3))])
            expected = crop(file, window)  # An eager op is not cut in two.
            for run in runners:
                np.testing.assert_array_equal(run(file, window)[0], expected)
    assert len(generalizing) >= 2 * len(files)


def test_both_libraries_give_the_same_pixels(monkeypatch):
    sizes = [(1, 1), (2, 3), (5, 4), (4, 5), (17, 9), (30, 41)]
    kinds = [{"subsampling": k} for k in range(3)] + [
        {"mode": "L"},
        {"progressive": True},
        {"keep_rgb": True},
    ]
    files = [image_file(*size, **kind).item() for size in sizes for kind in kinds]
    cases = [(file, channels, fast) for file in files for channels in (0, 1, 3) for fast in (False, True)]
    usual = [jpeg.decode(file, channels, fast=fast) for file, channels, fast in cases]
    assert jpeg._simplejpeg()
    monkeypatch.setattr(jpeg, "_simplejpeg", lambda: None)
    for (file, channels, fast), pixels in zip(cases, usual, strict=True):
        np.testing.assert_array_equal(jpeg.decode(file, channels, fast=fast), pixels, strict=True)


@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_loop_decodes_its_files_on_several_threads(mode, monkeypatch):
    def thumbnails(files, count):
        def turn(k, total):
            return k + 1, total * 2 + tr.image.resize(raw.DecodeJpeg(items.read(k), channels=3), [4, 4])

        items = tr.TensorArray(tr.string, tr.size(files)).unstack(files)
        return tr.while_loop(lambda k, _: k < count, turn, [0, tr.zeros([4, 4, 3])])[1:]

    def spy(*arguments):
        decoded.append(threading.get_ident())
        return decode(*arguments)

    good = [image_file(90 + k, 100).item() for k in range(4)]
    files = np.array([*good, good[0], good[0], image_file(8, 8).item(), good[1], good[2][:-40]], object)
    run, decoded, decode = Runner(thumbnails, [files, np.int32(8)], mode), [], jpeg._decode_whole
    monkeypatch.setenv("TAILRACE_THREADS", "1")
    expected = run(files, np.int32(8))[0]
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    monkeypatch.setattr(jpeg, "_decode_whole", spy)
    np.testing.assert_array_equal(run(files, np.int32(8))[0], expected)
    assert decoded.count(threading.get_ident()) == 4
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)\(op DecodeJpeg\).*cut short"):
        run(files, np.int32(9))


def test_an_error_names_the_op_in_the_model():
    file = np.array(image_file(16, 16).item()[:-40], object)
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)\(op DecodeAndCropJpeg\).*cut short"):
        Runner(lambda x: [raw.DecodeAndCropJpeg(x, [0, 0, 9, 9], channels=3)], [file], "never")(file)


@pytest.mark.parametrize("resize", [raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic])
def test_one_program_shrinks_enlarges_and_copies(generalizing, resize):  # noqa: F811
    images = [noise(1, *size, 3) for size in [(20, 31), (25, 17), (5, 6), (12, 40), (12, 10), (90, 10)]]
    assert_agree(lambda x: resize(x, [12, 10], half_pixel_centers=True), [[x] for x in images])
    assert len(generalizing) == len(images) - 2


def test_an_image_that_keeps_its_size_keeps_its_infinities(generalizing):  # noqa: F811
    images = [np.full((1, *size, 1), np.inf, np.float32) for size in [(5, 9), (7, 8), (4, 6)]]
    assert_agree(lambda x: raw.ResizeBilinear(x, [4, 6]), [[x] for x in images])
    assert generalizing


def test_one_program_serves_many_output_sizes(generalizing):  # noqa: F811
    images = [noise(1, *size, 3) for size in [(20, 31), (25, 17), (5, 6), (12, 40)]]
    assert_agree(lambda x: raw.ResizeBilinear(x, tr.shape(x)[1:3] * 2), [[x] for x in images])
    assert len(generalizing) == 2
