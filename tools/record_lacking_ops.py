"""Write the outputs of the ops that TensorFlow has and tailrace lacks, so that they can import as stubs.

Usage: uv run python -m tools.record_lacking_ops
"""

from pathlib import Path

from tensorflow.core.framework.op_def_pb2 import OpList
from tensorflow.python.client import pywrap_tf_session as c_api

import tailrace.graph
from tailrace.core import registry
from tools.oracle import tf


def describe(op):
    words, used = [op.name], set()
    for x in op.output_arg:
        count = f"{x.number_attr}*" if x.number_attr else ""
        words.append(f"{'&' * x.is_ref}{x.name}:{count}{x.type_attr or x.type_list_attr or x.type}")
        used |= {x.number_attr, x.type_attr}
    for attr in op.attr:
        if attr.name in used and attr.HasField("default_value"):
            default = attr.default_value
            words.append(f"{attr.name}={tf.as_dtype(default.type).name if default.type else default.i}")
    return " ".join(words)


def main():
    ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
    lines = sorted(describe(op) for op in ops if registry.find(op.name) is None)
    heading = "# tools/record_lacking_ops.py writes this file, and declared.py reads it."
    Path(tailrace.graph.__file__).with_name("lacking_ops.txt").write_text("\n".join([heading, *lines, ""]))


if __name__ == "__main__":
    main()
