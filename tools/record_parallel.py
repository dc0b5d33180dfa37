"""Record TensorFlow's outcomes for tests/devices/parallel_programs.py.

Usage: uv run --group tensorflow python -m tools.record_parallel
"""

import importlib
import json

from tests.autodiff.programs import plain
from tests.devices.parallel_programs import RECORDED, SCRIPTS
from tools.oracle import tf

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
module = importlib.import_module("tensorflow.python.distribute.parallel_device.parallel_device")

outcomes = {name: plain(script(tf, module.ParallelDevice)) for name, script in SCRIPTS.items()}
lines = (f"{json.dumps(name)}: {json.dumps(outcome)}" for name, outcome in outcomes.items())
RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
