"""Write the names that TensorFlow has, for the stand-in."""

import inspect
import sys
from pathlib import Path

from tools.oracle import tf

FILE = Path(__file__).parents[2] / "standin/src/tailrace_standin/tensorflow_names.txt"
HEADING = """\
# `python -m tools.record tensorflow_names` writes this file.
# Each line has a module and its names. In a private module, a name is followed by its public path.
"""
# These are Keras's, or repeat other names, or have an error of their own.
NOT_ENTERED = {"compat.v2", "compat.v1.compat", "keras", "raw_ops", "compat.v1.keras", "compat.v1.raw_ops"}
NOT_ENTERED |= {"initializers", "losses", "metrics", "optimizers"}
GENERATED = ("tensorflow._api.", "tensorflow.experimental")
# The private packages from which libraries import.
PRIVATE = "checkpoint client data.ops distribute eager framework lib module ops platform saved_model summary"
PRIVATE += " training util"
MESSAGES = tuple(f"tensorflow.core.{package}." for package in ("example", "framework", "protobuf", "util"))


def public_modules():
    """Breadth first, so that the shortest path to an object comes first."""
    found = [("", tf)]
    for path, module in found:
        for name in public_names(module):
            inner = f"{path}.{name}".lstrip(".")
            if inner not in NOT_ENTERED and is_generated_module(value := vars(module).get(name)):
                found.append((inner, value))
    return sorted(found, key=lambda pair: pair[0].startswith("compat.v1"))


def public_names(module):
    return [name for name in dir(module) if not name.startswith("_")]


def is_generated_module(value):
    return inspect.ismodule(value) and vars(value).get("__name__", "").startswith(GENERATED)


def private_names(module, public_paths):
    own = vars(module).items()
    return sorted(
        f"{name}={public_paths[id(x)]}" for name, x in own if id(x) in public_paths and name[0] != "_"
    )


def record_tensorflow_names():
    lines, public_paths = {}, {}
    for path, module in public_modules():
        lines[path] = public_names(module)
        for name in lines[path]:
            if callable(value := vars(module).get(name)):
                public_paths.setdefault(id(value), f"{path}.{name}".lstrip("."))
    prefixes = tuple(f"tensorflow.python.{package}." for package in PRIVATE.split())
    for path, module in list(sys.modules.items()):
        is_wanted = path.startswith(prefixes) and not path.endswith("standard_ops")  # It repeats the others.
        if is_wanted and (names := private_names(module, public_paths)):
            lines[path.removeprefix("tensorflow.")] = names
        elif path.startswith(MESSAGES) and path.endswith("_pb2"):
            file = module.DESCRIPTOR
            constants = [name for enum in file.enum_types_by_name.values() for name in enum.values_by_name]
            lines[path.removeprefix("tensorflow.")] = [*file.message_types_by_name, *constants]
    FILE.write_text(HEADING + "".join(f"{path}: {' '.join(lines[path])}\n" for path in sorted(lines)))
