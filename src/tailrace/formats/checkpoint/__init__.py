"""Read checkpoints, V2 and V1, and write V2 (see `writer`).

    reader = load_checkpoint("model/variables/variables")
    kernel = reader.get_tensor("dense/kernel")

Opening reads only the index. A tensor's bytes are read and checksummed each time that it is asked
for, and no file stays open in between, so a reader needs no closing and threads can share one.

Offsets and sizes come from a file we did not write. Each is checked against the file's length
before anything is allocated; a mismatch raises DataLossError.
"""

from tailrace.formats.checkpoint.locate import is_checkpoint as is_checkpoint
from tailrace.formats.checkpoint.reader import CheckpointReader as CheckpointReader
from tailrace.formats.checkpoint.reader import load_checkpoint as load_checkpoint
from tailrace.formats.checkpoint.reader import open_prefix as open_prefix
from tailrace.formats.checkpoint.reader import until_unchanged as until_unchanged
from tailrace.formats.checkpoint.slices import parse_slice_spec as parse_slice_spec
