"""Write the facts about TensorFlow that ship in the package."""

import inspect
from pathlib import Path

import tailrace.ops  # Fills the registry.
from tailrace.core import registry
from tools.oracle import tf

NAMESPACES = "bitwise debugging dtypes gfile graph_util image io io.gfile linalg math nn random saved_model"
NAMESPACES += " manip quantization signal sparse spectral strings train"
# They give other results than their namesakes, for the same arguments.
OTHER_MEANING = {
    *("image.ResizeMethod", "image.extract_glimpse", "image.resize", "image.sample_distorted_bounding_box"),
    *("nn.ctc_beam_search_decoder", "nn.ctc_loss", "nn.fractional_avg_pool", "nn.fractional_max_pool"),
    *("nn.softmax_cross_entropy_with_logits", "random_normal_initializer", "random_uniform_initializer"),
    *("saved_model.load", "strings.split"),
}
# TF2 has them under another name, but as another object.
MOVED = {
    "count_nonzero": "math.count_nonzero",
    "gfile.FastGFile": "io.gfile.GFile",
    "gfile.GFile": "io.gfile.GFile",
    "gfile.Open": "io.gfile.GFile",
    "gfile.Exists": "io.gfile.exists",
    "gfile.MakeDirs": "io.gfile.makedirs",
    "nn.softmax_cross_entropy_with_logits_v2": "nn.softmax_cross_entropy_with_logits",
    "random.set_random_seed": "random.set_seed",
    "set_random_seed": "random.set_seed",
}


def write_data(name, lines):
    heading = f"# `python -m tools.record {name}` writes this file."
    (path,) = Path(tailrace.__file__).parent.rglob(f"{name}.txt")  # It lies beside the module that reads it.
    path.write_text("\n".join([heading, *lines, ""]))


def symbols(root):
    found = {}
    for path in ["", *NAMESPACES.split()]:
        module = root
        for part in filter(None, path.split(".")):
            module = getattr(module, part, None)
        names = [name for name in dir(module) if name[0] != "_"]
        found |= {f"{path}.{name}".lstrip("."): getattr(module, name) for name in names}
    return {path: value for path, value in found.items() if not inspect.ismodule(value)}


def parameters(function):
    return [] if inspect.isclass(function) else list(inspect.signature(function).parameters)


def record_v1_names():
    old, new = symbols(tf.compat.v1), symbols(tf)
    homes = {}  # The TF2 name of each TF1 object.
    for path, value in old.items():
        if path in new and callable(value):
            homes.setdefault(id(value), path)
    homes |= {id(value): path for path, value in reversed(new.items()) if callable(value)}
    lines = []
    for path, value in sorted(old.items()):
        home = MOVED.get(path) or (path if path in new else homes.get(id(value)))
        if path in OTHER_MEANING or (home in OTHER_MEANING and path not in MOVED):
            lines.append(f"{path} -")
        elif home and callable(value):
            differs = value is not new[home] and parameters(value) != parameters(new[home])
            if path.startswith("gfile."):
                differs = False  # Their parameters are renamed, but are given by position.
            if differs or home != path:
                lines.append(" ".join([path, home, *(parameters(value) if differs else ())]))
    write_data("v1_names", lines)


def describe_outputs(op):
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


def record_lacking_ops():
    """With their outputs known, they can be imported as stubs."""
    from tensorflow.core.framework.op_def_pb2 import OpList
    from tensorflow.python.client import pywrap_tf_session as c_api

    ops = OpList.FromString(c_api.TF_GetBuffer(c_api.TF_GetAllOpList())).op
    ours = registry.all_ops()
    lines = sorted(describe_outputs(op) for op in ops if op.name not in ours)
    write_data("lacking_ops", lines)
