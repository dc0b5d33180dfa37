"""Decoding and resizing images whose size changes from call to call."""

import io
import threading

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


def test_one_program_finishes_files_of_every_size_and_sampling(generalizing):  # noqa: F811
    sizes = [(16, 32), (17, 9), (30, 41), (9, 24), (33, 5), (21, 4), (2, 70)]
    files = [image_file(*size, subsampling=sampling) for size in sizes for sampling in range(3)]
    files += [image_file(11, 13, mode=mode) for mode in ("L", "CMYK")] + [image_file(12, 15, "PNG")]
    runners = [
        Runner(lambda x: [raw.DecodeJpeg(x, channels=3)], files[:1], mode) for mode in ("auto", "never")
    ]
    for file in files:
        whole = raw.DecodeJpeg(file, channels=3)  # An eager op is not cut in two.
        for run in runners:
            np.testing.assert_array_equal(run(file)[0], whole)
    assert len(generalizing) >= len(files) - 6


@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_loop_decodes_its_files_on_several_threads(mode, monkeypatch):
    def thumbnails(files, count):
        def turn(k, total):
            return k + 1, total * 2 + tr.image.resize(raw.DecodeJpeg(items.read(k), channels=3), [4, 4])

        items = tr.TensorArray(tr.string, tr.size(files)).unstack(files)
        return tr.while_loop(lambda k, _: k < count, turn, [0, tr.zeros([4, 4, 3])])[1:]

    def spy(data, **options):
        decoded.append(threading.get_ident())
        return decode(data, **options)

    good = [image_file(90 + k, 100).item() for k in range(4)]
    files = np.array([*good, good[0], good[0], image_file(8, 8).item(), good[1], good[2][:-40]], object)
    run, decoded, decode = Runner(thumbnails, [files, np.int32(8)], mode), [], jpeg.decode_samples
    monkeypatch.setenv("TAILRACE_THREADS", "1")
    expected = run(files, np.int32(8))[0]
    monkeypatch.setenv("TAILRACE_THREADS", "3")
    monkeypatch.setattr(jpeg, "decode_samples", spy)
    np.testing.assert_array_equal(run(files, np.int32(8))[0], expected)
    assert decoded.count(threading.get_ident()) == 4
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)\(op DecodeJpeg\).*cut short"):
        run(files, np.int32(9))


def test_an_error_names_the_op_in_the_model():
    file = np.array(image_file(16, 16).item()[:-40], object)
    with pytest.raises(tr.errors.InvalidArgumentError, match=r"(?s)\(op DecodeJpeg\).*cut short"):
        Runner(lambda x: [raw.DecodeJpeg(x, channels=3)], [file], "never")(file)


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
