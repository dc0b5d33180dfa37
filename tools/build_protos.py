"""Compile the .proto files of tailrace.core.protos into the descriptor set that it loads.

Usage: uv run --group lint python -m tools.build_protos [--check]
"""

import argparse
import sys
import tempfile
from importlib import resources
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

FOLDER = Path(__file__).parent.parent / "src/tailrace/core/protos"
# Each has a set of its own, so that a load parses only the first.
FOLDERS = [FOLDER, FOLDER / "cluster", FOLDER / "data", FOLDER / "events", FOLDER / "serving"]


def compile_protos(folder):
    """Our files, each after those that it imports."""
    names = sorted(path.relative_to(FOLDER).as_posix() for path in folder.glob("*.proto"))
    includes = [f"-I{FOLDER}", f"-I{resources.files('grpc_tools') / '_proto'}"]
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "set")
        if protoc.main(["protoc", *includes, "--include_imports", f"-o{output}", *names]):
            sys.exit("protoc failed")
        compiled = FileDescriptorSet.FromString(output.read_bytes())
    # The standard files come from the protobuf runtime, so that they match its version.
    return normalize(FileDescriptorSet(file=[file for file in compiled.file if file.name in names]))


def normalize(descriptors):
    """Drop what depends on protoc's version and says nothing about the formats."""
    descriptors.DiscardUnknownFields()
    messages = [message for file in descriptors.file for message in file.message_type]
    while messages:
        message = messages.pop()
        messages.extend(message.nested_type)
        for field in message.field:
            field.ClearField("json_name")
    return descriptors


def by_name(descriptors):
    return {file.name: file for file in descriptors.file}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--check", action="store_true", help="fail if the committed set is out of date")
    check = parser.parse_args().check
    for folder in FOLDERS:
        compiled, target = compile_protos(folder), folder / "descriptors.binpb"
        if not check:
            target.write_bytes(compiled.SerializeToString(deterministic=True))
        elif by_name(compiled) != by_name(normalize(FileDescriptorSet.FromString(target.read_bytes()))):
            sys.exit(f"{target} is out of date: run python -m tools.build_protos")


if __name__ == "__main__":
    main()
