"""Record TensorFlow's outcomes for tests/autodiff/programs.py.

Usage: uv run --group tensorflow python -m tools.record_autodiff
"""

import json
from functools import partial

from tests.autodiff.programs import FUNCTIONS, RECORDED, SCRIPTS, W, X, derivatives, plain
from tools.oracle import tf

outcomes = {name: plain(script(tf)) for name, script in SCRIPTS.items()}
for name, f in FUNCTIONS.items():
    w = tf.Variable(W)
    outcomes[name] = plain(derivatives(tf, partial(f, tf, w=w), tf.constant(X), w))
lines = (f"{json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
