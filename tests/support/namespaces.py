"""The namespaces of TensorFlow's everyday functions."""

import inspect

NAMESPACES = [
    *("audio", "bitwise", "debugging", "image", "io", "linalg", "math", "nest"),
    *("nn", "quantization", "ragged", "random", "sets", "signal", "sparse", "strings"),
]


def public_names(namespace):
    names = getattr(namespace, "__all__", None) or [name for name in dir(namespace) if name[0] != "_"]
    return sorted(name for name in names if not inspect.ismodule(getattr(namespace, name)))
