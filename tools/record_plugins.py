"""Record how TensorFlow reads spec strings, and what its hooks for Python code do.

python -m tools.record_plugins
"""

import ctypes
import json
from pathlib import Path

from google.protobuf import text_format

from tests.plugins import programs
from tools.oracle import tf

RECORDED = Path(__file__).parents[1] / "tests/plugins/recorded.json"


def declared(name, inputs, outputs, attrs):
    """The OpDef that TensorFlow's C API makes of them."""
    from tensorflow.python.framework import op_def_registry

    c = ctypes.CDLL(str(Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")))
    c.TF_NewOpDefinitionBuilder.restype = c.TF_NewStatus.restype = ctypes.c_void_p
    builder = ctypes.c_void_p(c.TF_NewOpDefinitionBuilder(name.encode()))
    for part, specs in (("Input", inputs), ("Output", outputs), ("Attr", attrs)):
        for spec in specs:
            getattr(c, f"TF_OpDefinitionBuilderAdd{part}")(builder, spec.encode())
    c.TF_RegisterOpDefinition(builder, ctypes.c_void_p(c.TF_NewStatus()))
    return text_format.MessageToString(op_def_registry.get(name), as_one_line=True)


def main():
    recorded = {name: declared(name, *specs) for name, specs in programs.DECLARATIONS.items()}
    for name, run in programs.PROGRAMS.items():
        recorded[name] = [programs.outcome(run, tf, is_traced) for is_traced in (False, True)]
    recorded["seen_by_gradient"] = programs.plain(programs.seen_by_gradient(tf))
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in recorded.items()]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
