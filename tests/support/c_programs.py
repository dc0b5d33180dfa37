"""Compile and run the C programs of tests/capi, against our library or TensorFlow's."""

import importlib.util
import os
import subprocess
from pathlib import Path

from tests.support.models import RECORDED

FOLDER = Path(__file__).parents[1] / "capi"
# They print what they see, and TensorFlow's output is recorded beside them.
PROGRAMS = {path.stem: path for path in sorted((FOLDER / "programs").iterdir())}
STRICT = ["-Wall", "-Werror"]


def compiler_for(source):
    return ["c++", "-std=c++17"] if source.suffix == ".cc" else [os.environ.get("CC", "cc"), "-std=gnu11"]


def compile_c(source, output, *flags, given=None):
    """`given` is the source's object file, if it has been compiled before."""
    command = [
        *compiler_for(source),
        f"-I{FOLDER}",
        str(given or source),
        "-o",
        str(output),
        "-pthread",
        *flags,
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return output


def run_c(program, folder, *arguments, **variables):
    """Its output. It gets no variables but these, so the library must find its environment alone."""
    folder.mkdir(exist_ok=True)
    if not (folder / "recorded").exists():
        (folder / "recorded").symlink_to(RECORDED)
    variables = {"TAILRACE_CACHE_DIR": str(folder / "cache"), **variables}
    result = subprocess.run(
        [program, *arguments], cwd=folder, env=variables, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, f"{result.stdout[-2000:]}\n{result.stderr[-4000:]}"
    return result.stdout


def tensorflow_flags():
    """The compiler's and the linker's, for the headers and libraries in TensorFlow's wheel."""
    wheel = Path(importlib.util.find_spec("tensorflow").origin).parent
    libraries = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    linking = [f"-L{wheel}", f"-Wl,-rpath,{wheel}", "-Wl,--allow-shlib-undefined", *libraries]
    return ["-isystem", str(wheel / "include")], linking


def run_tensorflow(program, folder, *arguments):
    return run_c(program, folder, *arguments, TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")
