"""16-bit WAV files, spectrograms and mel-frequency cepstral coefficients.

Spectra are computed in float64, as TensorFlow's are: the logarithm of a quiet band would magnify
float32's noise.
"""

import struct
from functools import lru_cache
from typing import Any

import numpy as np

from tailrace.core import shapes
from tailrace.core.dtypes import Array
from tailrace.core.errors import InvalidArgumentError
from tailrace.core.opdef import Kernel
from tailrace.core.process import blas
from tailrace.core.registry import op
from tailrace.core.shapes import Dims, Shape
from tailrace.core.static import Static
from tailrace.ops.common import operands
from tailrace.ops.common.numpy_extras import round_half_away
from tailrace.ops.common.shape_functions import scalar_shape

_CHUNK = struct.Struct("<4sI")
_FORMAT = struct.Struct("<HHIIHH")  # encoding, channels, frames and bytes a second, frame size, bits
_PCM = 1
_FULL_SCALE = 32768
_CHUNKS_BEFORE_FORMAT = (b"JUNK", b"bext", b"iXML", b"qlty", b"mext", b"levl", b"link", b"axml")


def _unpack(layout: struct.Struct, data: bytes, offset: int) -> tuple[Any, ...]:
    if offset + layout.size > len(data):
        raise InvalidArgumentError(f"the WAV file is cut short at {len(data)} bytes")
    return layout.unpack_from(data, offset)


def _read_format(data: bytes) -> tuple[int, int, int]:
    """The channel count, the sample rate, and where the next chunk starts."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        raise InvalidArgumentError(f"this is not a WAV file: it starts with {data[:12]!r}")
    offset, name, size = 12, b"JUNK", 0
    while name in _CHUNKS_BEFORE_FORMAT:
        name, size = _unpack(_CHUNK, data, offset)
        offset += _CHUNK.size + size
    if name != b"fmt " or size not in (16, 18):
        raise InvalidArgumentError(f"expected a WAV format chunk of 16 or 18 bytes, not {name!r} of {size}")
    encoding, channels, rate, byte_rate, frame_size, bits = _unpack(_FORMAT, data, offset - size)
    if encoding != _PCM or bits != 16:
        raise InvalidArgumentError(
            f"the WAV file has {bits}-bit samples in encoding {encoding}", fix="convert it to 16-bit PCM"
        )
    if not channels or frame_size != 2 * channels or byte_rate != frame_size * rate:
        raise InvalidArgumentError(
            f"the WAV header is inconsistent: {channels} channels at {rate} Hz, "
            f"{frame_size} bytes a frame and {byte_rate} a second"
        )
    return channels, rate, offset


def _read_wav(data: bytes) -> tuple[Array, int]:
    channels, rate, offset = _read_format(data)
    found = []
    while offset < len(data):
        name, size = _unpack(_CHUNK, data, offset)
        offset += _CHUNK.size
        if name == b"data":
            size -= size % (2 * channels)
            if offset + size > len(data):
                raise InvalidArgumentError(f"the WAV file has {len(data) - offset} of its {size} data bytes")
            found.append(np.frombuffer(data, "<i2", size // 2, offset))
        offset += size
    if len(found) != 1:
        raise InvalidArgumentError(f"a WAV file needs one data chunk, but this has {len(found)}")
    return found[0].reshape(-1, channels), rate


def _desired(samples: int, channels: int) -> Dims:
    if min(samples, channels) < -1:
        raise InvalidArgumentError(f"cannot decode {samples} samples of {channels} channels; -1 means all")
    return shapes.from_sizes((samples, channels))


@op("contents: string -> audio: float32, sample_rate: int32", desired_channels=-1, desired_samples=-1)
class DecodeWav:
    """Missing samples are silence, and missing channels repeat the last one."""

    @staticmethod
    def shape(contents: Static, *, desired_samples: int, desired_channels: int) -> tuple[Shape, Shape]:
        return _desired(desired_samples, desired_channels), ()

    @staticmethod
    def kernel(desired_samples: int, desired_channels: int) -> Kernel:
        length, channels = _desired(desired_samples, desired_channels)

        def decode(contents: Array) -> tuple[Array, Array]:
            operands.check_scalar(contents, "contents")
            samples, rate = _read_wav(contents.item())
            kept = samples[:length, :channels] * np.float32(1 / _FULL_SCALE)
            rows, columns = kept.shape
            audio = np.zeros((length or rows, channels or columns), np.float32)
            audio[:rows, :columns] = kept
            audio[:rows, columns:] = kept[:, -1:]
            return audio, np.array(rate, np.int32)

        return decode


@op("audio: float32, sample_rate: int32 -> contents: string")
class EncodeWav:
    shape = scalar_shape

    @staticmethod
    def compute(audio: Array, sample_rate: Array) -> bytes:
        shapes.with_rank(audio.shape, 2, "audio")
        rate, channels = operands.scalar(sample_rate, "sample_rate"), audio.shape[1]
        if rate < 1 or not 0 < channels < 1 << 16 or audio.size >= (1 << 31) - 22:
            raise InvalidArgumentError(f"no WAV file holds shape {shapes.show(audio.shape)} at {rate} Hz")
        levels = round_half_away(audio * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
        samples = levels.astype("<i2").tobytes()
        sizes = 2 * channels * rate % (1 << 32), 2 * channels % (1 << 16)
        header = b"WAVE" + _CHUNK.pack(b"fmt ", 16) + _FORMAT.pack(_PCM, channels, rate, *sizes, 16)
        header += _CHUNK.pack(b"data", len(samples))
        return _CHUNK.pack(b"RIFF", len(header) + len(samples)) + header + samples


def _fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


@lru_cache(maxsize=8)
def _hann_window(size: int) -> Array:
    return 0.5 - 0.5 * np.cos(2 * np.pi / size * np.arange(size))


@op("input: float32 -> spectrogram: float32", window_size=int, stride=int, magnitude_squared=False)
class AudioSpectrogram:
    """From [samples, channels] to [channels, frames, frequencies]."""

    @staticmethod
    def shape(audio: Array | Static, *, window_size: int, stride: int) -> Dims:
        if window_size < 2 or stride < 1:
            raise InvalidArgumentError(
                f"window_size must be at least 2 and stride at least 1, not {window_size} and {stride}"
            )
        samples, channels = shapes.with_rank(audio.shape, 2)
        frames = None if samples is None else max(0, 1 + (samples - window_size) // stride)
        return channels, frames, _fft_length(window_size) // 2 + 1

    @staticmethod
    def compute(audio: Array, *, window_size: int, stride: int, magnitude_squared: bool) -> Array:
        shape: Any = AudioSpectrogram.shape(audio, window_size=window_size, stride=stride)
        if 0 in shape:
            return np.zeros(shape, np.float32)
        signal = audio.T.astype(np.float64, order="C")
        frames = np.lib.stride_tricks.sliding_window_view(signal, window_size, 1)[:, ::stride]
        padded = np.zeros((*shape[:2], _fft_length(window_size)))
        np.multiply(frames, _hann_window(window_size), out=padded[..., :window_size])
        parts = np.fft.rfft(padded).view(np.float64)
        parts *= parts
        power = (parts[..., ::2] + parts[..., 1::2]).astype(np.float32)
        return power if magnitude_squared else np.sqrt(power, out=power)


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(hertz / 700)


@lru_cache(maxsize=8)
def _mel_filters(bins: int, rate: int, lower: float, upper: float, count: int) -> tuple[slice, Array]:
    """The frequencies that count, and the weight of each in every triangular filter."""
    step = 0.5 * rate / (bins - 1)
    first, last = int(1.5 + lower / step), int(upper / step)
    if last >= bins:  # Given a limit above the highest frequency, TensorFlow yields only zeros.
        return slice(0), np.zeros((0, 0))
    spacing = (_mel(upper) - _mel(lower)) / (count + 1)
    position = (_mel(np.arange(first, last + 1) * step) - _mel(lower)) / spacing
    return slice(first, last + 1), np.maximum(1 - abs(position[:, None] - np.arange(1, count + 1)), 0)


@lru_cache(maxsize=8)
def _cosines(length: int, count: int) -> Array:
    angles = np.outer(np.arange(length) + 0.5, np.arange(count)) * (np.pi / length)
    return np.sqrt(2 / length) * np.cos(angles)


@op(
    "spectrogram: float32, sample_rate: int32 -> output: float32",
    upper_frequency_limit=4000.0,
    lower_frequency_limit=20.0,
    filterbank_channel_count=40,
    dct_coefficient_count=13,
)
class Mfcc:
    """The input holds squared magnitudes."""

    @staticmethod
    def shape(
        spectrogram: Array | Static, sample_rate: Array | Static, *, dct_coefficient_count: int
    ) -> Dims:
        operands.check_not_negative([dct_coefficient_count], "dct_coefficient_count")
        return (*shapes.with_rank(spectrogram.shape, 3, "the spectrogram")[:2], dct_coefficient_count)

    @staticmethod
    def kernel(
        upper_frequency_limit: float,
        lower_frequency_limit: float,
        filterbank_channel_count: int,
        dct_coefficient_count: int,
    ) -> Kernel:
        lower, upper = np.array([lower_frequency_limit, upper_frequency_limit], np.float32).tolist()
        channels, count = filterbank_channel_count, dct_coefficient_count
        if not 0 <= lower < upper:
            raise InvalidArgumentError(f"the frequency limits must rise from 0, but are {lower} and {upper}")
        if not 0 < count <= channels:
            raise InvalidArgumentError(
                f"cannot take {count} coefficients from {channels} filterbank channels"
            )

        def cepstrum(spectrogram: Array, sample_rate: Array) -> Array:
            shape: Any = Mfcc.shape(spectrogram, sample_rate, dct_coefficient_count=count)
            rate, bins = operands.scalar(sample_rate, "sample_rate"), spectrogram.shape[2]
            if rate < 1 or bins < 2:
                raise InvalidArgumentError(f"need 2 frequencies and a positive rate, not {bins} and {rate}")
            used, filters = _mel_filters(bins, rate, lower, upper, channels)
            if not filters.shape[1]:
                return np.zeros(shape, np.float32)
            energies = blas.matmul(np.sqrt(spectrogram[..., used], dtype=np.float64), filters)
            logarithms = np.log(np.maximum(energies, 1e-12))
            return blas.matmul(logarithms, _cosines(channels, count)).astype(np.float32)

        return cepstrum
