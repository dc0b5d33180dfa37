"""Record TensorFlow's outcomes for tests/devices/programs.py.

Usage: uv run --group tensorflow python -m tools.record_devices
"""

import json

from tests.autodiff.programs import plain
from tests.devices.programs import RECORDED, SCRIPTS, configure
from tools.oracle import tf

outcomes = {"configure": plain(configure(tf))}  # It makes the three CPUs that the others use.
outcomes |= {name: plain(script(tf)) for name, script in SCRIPTS.items()}
lines = (f"{json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
