"""`tr.audio`: 16-bit WAV files, as floats from -1 to 1 with a column for each channel."""

from typing import Any

from tailrace.api.wrapping import from_op, named_outputs
from tailrace.core.naming import name_functions

__all__ = ["decode_wav", "encode_wav"]

encode_wav = from_op("EncodeWav", "audio, sample_rate")


def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> Any:
    """(audio, sample_rate)"""
    return named_outputs(
        "DecodeWav", [contents], name, desired_channels=desired_channels, desired_samples=desired_samples
    )


name_functions(__name__)
