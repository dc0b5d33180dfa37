"""Record what TensorFlow gives for the programs in tests/api/user_programs."""

import gzip
import json

from tests.api import user_programs
from tests.support.everyday import encode
from tools.oracle import tf

outcomes = {
    name: {mode: list(map(encode, user_programs.outcome(tf, name, mode))) for mode in user_programs.MODES}
    for name in user_programs.PROGRAMS
}
user_programs.RECORDING.write_bytes(gzip.compress(json.dumps(outcomes).encode(), mtime=0))
