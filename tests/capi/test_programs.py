"""C programs, compiled with our headers, print what they printed when they were linked to TensorFlow."""

import shutil
import subprocess

import pytest

from tests.support.c_programs import FOLDER, PROGRAMS, STRICT, compile_c, compiler_for, run_c
from tests.support.models import EXAMPLE


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_prints_what_tensorflow_did(name, installation, tmp_path):
    """tensors: ABI-1, ABI-2, ABI-3, CORE-3, CORE-4, CORE-5, CORE-6, and the layouts.
    eager: EAGER-1, EAGER-2, EAGER-4 to EAGER-11, EAGER-13 to EAGER-15, EAGER-17 to EAGER-19, EAGER-27.
    graphs: ABI-4, ABI-5, ABI-6, GRAPH-1, GRAPH-3 to GRAPH-7, GRAPH-9 to GRAPH-13,
        RUN-1 to RUN-3, RUN-5 to RUN-8.
    functions: FUNC-1, FUNC-2, FUNC-4, FUNC-5, FUNC-7 to FUNC-9, GRAPH-14 to GRAPH-17, EAGER-24 to EAGER-26.
    models: ABI-4, ABI-6, SM-1, SM-2, SM-5, CKPT-1 to CKPT-5.
    registry: SHAPE-1 to SHAPE-6, REG-1, REG-2, REG-8, EAGER-23.
    bindings: what Go and .NET use.
    devices: DEV-1 to DEV-4, DEV-7, DEV-8, PACK-1, PACK-2, ASYNC-1 to ASYNC-3, EAGER-21, EAGER-30.
    """
    if not shutil.which(compiler_for(PROGRAMS[name])[0]):
        pytest.skip("there is no C++ compiler")
    program = compile_c(PROGRAMS[name], tmp_path / name, *STRICT, *installation.cflags, *installation.libs)
    assert run_c(program, tmp_path) == (FOLDER / "recorded" / f"{name}.txt").read_text()
    assert not list(tmp_path.glob("saved/*_temp*"))


@pytest.mark.parametrize("options", [[], ["-fsanitize=address"]], ids=["plain", "sanitized"])
def test_the_example(options, installation, tmp_path):
    """A sanitizer must not take the interpreter's memory for the program's leaks."""
    (empty := tmp_path / "empty.c").write_text("int main(void) {}")
    command = f"{compiler_for(empty)[0]} {' '.join(options)} empty.c && ./a.out"
    if subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True).returncode:
        pytest.skip("the sanitizer does not work here")
    source = EXAMPLE.parent / "c" / "digits.c"
    program = compile_c(
        source, tmp_path / "digits", *options, *STRICT, *installation.cflags, *installation.libs
    )
    assert run_c(program, tmp_path, EXAMPLE / "model").startswith("It is a 7")
