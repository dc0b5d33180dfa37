"""`tailrace c-config`, the cache that it builds in, and how the library starts."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tailrace.capi import build, emit, table
from tailrace.cli import main
from tailrace.core import errors
from tests.support.c_programs import FOLDER, compile_c, run_c


@pytest.fixture(scope="module")
def opened(installation, tmp_path_factory):
    output = tmp_path_factory.mktemp("opened") / "opened"
    return compile_c(FOLDER / "checks/opened.c", output, *installation.cflags, "-ldl")


@pytest.fixture
def builds(installation, monkeypatch):
    """The compiler's runs. Each gives the library that has been built already."""
    runs = []
    monkeypatch.setattr(
        build, "_compile", lambda *given: runs.append(given) or installation.library.read_bytes()
    )
    return runs


def test_flags_are_printed_for_a_shell_and_for_pkg_config(installation, capsys):
    flags, place = [*installation.cflags, *installation.libs], ["--install", str(installation.prefix)]
    assert main(["c-config", "--cflags", "--libs", *place]) == 0
    assert shlex.split(capsys.readouterr().out) == flags
    assert main(["c-config", "--json", *place]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert Path(printed["library"]).is_file()
    if not shutil.which("pkg-config"):
        pytest.skip("there is no pkg-config")
    variables = os.environ | {"PKG_CONFIG_PATH": printed["pkg_config_path"]}
    found = subprocess.check_output(
        ["pkg-config", "--cflags", "--libs", "tensorflow"], env=variables, text=True
    )
    assert shlex.split(found) == flags


SPOILERS = {
    "damaged": lambda x: x.library.write_bytes(b"something else"),
    "writable_by_others": lambda x: x.library.chmod(0o666),
    "header_removed": lambda x: (x.prefix / "include/tensorflow/c/c_api.h").unlink(),
    "link_removed": lambda x: x.library.unlink(),
    "record_damaged": lambda x: next(x.prefix.glob("lib/*.json")).write_text("[1"),
}


@pytest.mark.parametrize("name", SPOILERS)
def test_the_cache_is_used_until_it_is_spoiled(name, builds):
    cached = build.install()
    assert build.install() == cached and len(builds) == 1
    SPOILERS[name](cached)
    assert build.install() == build.install() == cached and len(builds) == 2


def test_an_upgrade_rebuilds_in_the_same_place(builds, monkeypatch):
    before = build.install()
    monkeypatch.setattr(table, "fingerprint", lambda: "another")
    assert build.install() == before and len(builds) == 2


def test_a_folder_that_others_can_write_to_is_refused(builds):
    build.install().prefix.parents[1].chmod(0o777)
    with pytest.raises(errors.PermissionDeniedError, match="TAILRACE_CACHE_DIR"):
        build.install()


def test_another_libtensorflow_is_not_overwritten(builds, tmp_path):
    (tmp_path / "lib").mkdir()
    (theirs := tmp_path / "lib/libtensorflow.so").write_text("theirs")
    with pytest.raises(errors.FailedPreconditionError, match="not tailrace's"):
        build.install(tmp_path)
    assert theirs.read_text() == "theirs"


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_missing_or_broken_compiler_is_named(compiler, installation, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(errors.FailedPreconditionError, match=compiler):
        build.install()


def test_each_header_stands_alone_in_strict_c(installation, tmp_path):
    sources = [tmp_path / f"{k}.c" for k in range(len(emit.header_files()))]
    for source, path in zip(sources, emit.header_files(), strict=True):
        source.write_text(f'#include "{path}"\n')
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic-errors", "-Werror", "-fsyntax-only"]
    result = subprocess.run(
        [*build.check_toolchain(), *strict, *installation.cflags, *sources], capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()


def test_it_starts_under_dlopen_whatever_the_variables_say(opened, installation, tmp_path):
    """It leaves the host's signals and locale alone, and survives dlclose."""
    misleading = {"PYTHONHOME": "/nowhere", "PYTHONPATH": str(tmp_path), "LANG": "C.UTF-8"}
    (tmp_path / "numpy.py").write_text("raise ImportError")
    assert run_c(opened, tmp_path, installation.library, **misleading) == "1 0 \n" * 2


@pytest.mark.parametrize("stale", ["interpreter", "fingerprint"])
def test_a_failed_start_is_never_ok(stale, opened, installation, tmp_path):
    built_in = os.fsencode(sys.executable if stale == "interpreter" else table.fingerprint())
    (library := tmp_path / "stale.so").write_bytes(
        installation.library.read_bytes().replace(built_in, built_in[:-1] + b"!")
    )
    output = run_c(opened, tmp_path, library)
    assert (
        output.count(f"0 {errors.FAILED_PRECONDITION} libtensorflow cannot") == output.count("c-config") == 2
    )


def test_the_manual_lists_every_function():
    listed = (FOLDER.parents[1] / "docs/c-api.md").read_text().partition("## Every function")[2]
    assert set(re.findall(r"TFE?_\w+", listed)) == {x.name for x in table.functions().values()}


INSIDE_PYTHON = """
import ctypes, inspect, sys
from tailrace.capi import table

library = ctypes.CDLL(sys.argv[1])
for name in ("TF_NewGraph", "TF_NewStatus"):
    getattr(library, name).restype = ctypes.c_void_p
graph, status = ctypes.c_void_p(library.TF_NewGraph()), ctypes.c_void_p(library.TF_NewStatus())

from tailrace.capi import boundary
from tailrace.graph.build.graph import Graph

def interrupt(self):
    raise SystemExit

Graph.as_graph_def = interrupt
library.TF_GraphToGraphDef(graph, None, status)
print(library.TF_GetCode(status))

for module in table.modules():
    boundary.load(module, table.fingerprint())
for name, declared in table.functions().items():
    assert declared.module == "plugin" or getattr(library, name)
    if declared.is_python:
        function = boundary.implementations[name]
        assert function.__module__.endswith((declared.module, "boundary")), name
        inspect.signature(function).bind(*(x for x in declared.parameters if x.type != table.STATUS))
"""


def test_inside_python_no_exception_escapes_and_every_declaration_has_its_function(installation):
    result = subprocess.run(
        [sys.executable, "-c", INSIDE_PYTHON, installation.library], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == (f"{errors.INTERNAL}\n", "")
