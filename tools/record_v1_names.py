"""Write how the names of `tf.compat.v1` differ from those of `tf`.

Usage: uv run python -m tools.record_v1_names
"""

import inspect
from pathlib import Path

import tailrace.compat
from tools.oracle import tf

NAMESPACES = "bitwise debugging dtypes gfile graph_util image io io.gfile linalg math nn random saved_model"
NAMESPACES += " signal sparse strings train"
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


def main():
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
    heading = "# tools/record_v1_names.py writes this file, and fallback.py reads it."
    Path(tailrace.compat.__file__).with_name("v1_names.txt").write_text("\n".join([heading, *lines, ""]))


if __name__ == "__main__":
    main()
