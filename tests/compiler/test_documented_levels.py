"""The listings in docs/architecture.md are what the compiler prints."""

import re
from pathlib import Path

import pytest

import tailrace as tr
from tailrace.cli import main
from tailrace.compiler.cpu.target import host_architecture

PAGE = (Path(__file__).parents[2] / "docs/architecture.md").read_text("utf-8")


def block(language, start=""):
    return re.search(rf"```{language}\n({start}.*?)```", PAGE, re.DOTALL)[1]


@pytest.mark.skipif(host_architecture() != "x86_64", reason="the listings are for AVX2")
@pytest.mark.parametrize("level", ["graph", "kernels", "schedule", "llvm"])
def test_the_example_compiles_as_shown(level, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TAILRACE_CPU", "avx2")
    monkeypatch.setattr("tailrace.compiler.cpu.pool_size", lambda: 2)
    exec(block("python", "class Dense"), {"tr": tr})
    main(["bench", "dense", "--shape", "x=8,64", "--show", level])
    printed = capsys.readouterr().out.replace("StatefulPartitionedCall/", "")
    assert block(level) in re.sub(" +\n", "\n", printed)
