"""`tr.audio`: 16-bit WAV files, as floats from -1 to 1 with a column for each channel."""

from tailrace.api.wrapping import from_op
from tailrace.core.naming import name_functions

__all__ = ["decode_wav", "encode_wav"]

encode_wav = from_op("EncodeWav", "audio, sample_rate")
_WANTED = "desired_channels=-1, desired_samples=-1"
decode_wav = from_op("DecodeWav", "contents", _WANTED, doc="(audio, sample_rate)", as_tuple=True)


name_functions(__name__)
