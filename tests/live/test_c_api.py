"""C programs are compiled once, with the headers in TensorFlow's wheel, and linked to each library."""

import fnmatch
import re
import subprocess
from pathlib import Path

import pytest

from tailrace.capi import build, table
from tests.support.c_programs import FOLDER, PROGRAMS, compile_c, run_c, run_tensorflow, tensorflow_flags

CFLAGS, LIBS = tensorflow_flags()


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    return build.install(tmp_path_factory.mktemp("c"))


@pytest.mark.parametrize("name", PROGRAMS)
def test_both_libraries_print_the_same(name, installation, tmp_path):
    """ABI-1, ABI-2, ABI-3, ABI-4, ABI-5, ABI-6, EAGER-4."""
    source = PROGRAMS[name]
    compiled = compile_c(source, tmp_path / "program.o", "-c", *CFLAGS)
    ours = compile_c(source, tmp_path / "ours", *installation.libs, given=compiled)
    theirs = compile_c(source, tmp_path / "theirs", *LIBS, given=compiled)
    expected = run_tensorflow(theirs, tmp_path / "a")
    assert run_c(ours, tmp_path / "b") == expected == (FOLDER / "recorded" / f"{name}.txt").read_text()


def test_every_signature_is_tensorflows(installation, tmp_path):
    """C++ refuses a pointer to a function of another type. Linking checks DLPack's mangled names."""
    lines = [f'#include "{header.path}"' for header in table.headers()]
    for header in table.headers():
        for x in header.items:
            if isinstance(x, table.CFunction) and x.module != "plugin":
                pointer = f"{x.result} (*use_{x.name})({', '.join(p.declaration for p in x.parameters)})"
                lines.append(f"{pointer} = {header.namespace}::{x.name};")
    (source := tmp_path / "all.cc").write_text("\n".join([*lines, "int main() {}"]))
    assert run_c(compile_c(source, tmp_path / "all", *CFLAGS, *installation.libs), tmp_path) == ""


def test_constants_and_layouts_are_tensorflows(installation, tmp_path):
    types = [x for header in table.headers() for x in header.items if str(x).startswith("typedef")]
    values = [name for x in types for name in re.findall(r"(\w+) = \d", x)]
    for x in types:
        if match := re.fullmatch(r"typedef struct \w+ \{(.*)\} (\w+);", x, re.DOTALL):
            body = re.sub(r"//.*|(?<=\))\([^)]*\)| TF_DEFAULT\(\w+\)", "", match[1])
            values += [f"sizeof({match[2]})"]
            values += [f"offsetof({match[2]}, {name})" for name in re.findall(r"(\w+)\)?[,;]", body)]
    lines = [f'#include "{header.path}"' for header in table.headers()]
    lines += ["#include <stdio.h>", "int main() {", *(f'printf("{x} %d\\n", (int){x});' for x in values), "}"]
    (source := tmp_path / "layouts.cc").write_text("\n".join(lines))
    programs = [compile_c(source, tmp_path / f"{k}", *x) for k, x in enumerate([CFLAGS, installation.cflags])]
    theirs, ours = (subprocess.check_output([x], text=True).splitlines() for x in programs)
    assert ours == theirs and len(ours) > 150


def test_an_optimizer_that_was_compiled_for_tensorflow_loads(installation, tmp_path):
    """REG-11."""
    (tmp_path / "cpp.so").write_bytes(Path(CFLAGS[1], "tensorflow/c/c_api.h").read_bytes())
    compile_c(FOLDER / "checks/optimizer.c", tmp_path / "optimizer.so", "-shared", "-fPIC", *CFLAGS)
    program = compile_c(
        FOLDER / "checks/safety.c", tmp_path / "safety", *installation.cflags, *installation.libs, "-lm"
    )
    assert run_c(program, tmp_path, "plugins") == "passed\n"


def test_the_manual_lists_all_that_is_absent():
    headers = Path(CFLAGS[1], "tensorflow/c")
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", *headers.parents[2].glob("lib*.so.2")], text=True
    )
    absent = set(re.findall(r" (TFE?_\w+)", symbols)) - table.functions().keys()
    section = (FOLDER.parents[1] / "docs/c-api.md").read_text().split("## What is absent")[1].split("##")[0]
    unlisted = set(absent)
    for entry in re.findall(r"`([\w*]+\.h|TF[\w*]+)`", section.replace("`TF_SetAttr`", "")):
        if entry.endswith(".h"):
            meant = absent.intersection(re.findall(r"\w+", next(headers.rglob(entry)).read_text()))
        else:
            meant = set(fnmatch.filter(absent, entry))
        assert meant, f"{entry} is not absent"
        unlisted -= meant
    assert not unlisted
