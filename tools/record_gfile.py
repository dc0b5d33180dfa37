"""Record what TensorFlow's `io.gfile` does with local files."""

import json
from pathlib import Path

from tests.support.gfile_programs import PROGRAMS, outcome
from tools.oracle import tf

RECORDED = Path(__file__).parent.parent / "tests/storage/recorded_gfile.json"

if __name__ == "__main__":
    RECORDED.write_text(json.dumps({name: outcome(tf.io.gfile, name) for name in PROGRAMS}, indent=0) + "\n")
