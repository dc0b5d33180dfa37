"""The manual's training code and the fine-tuning example."""

import json
import re
import runpy
from pathlib import Path

import pytest

from tailrace import cli

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "fine_tune"


def test_the_example_teaches_the_model_and_saves_it(tmp_path, capsys):
    """SM-3"""

    def served(model):
        cli.main(["run", str(model), "--input", str(EXAMPLE / "pictures.json"), "--json"])
        return json.loads(capsys.readouterr().out)["digit"]

    runpy.run_path(EXAMPLE / "train.py")["main"](tmp_path)
    before, after = map(float, re.findall(r"([\d.]+)% right", capsys.readouterr().out))
    assert before < 70 and after > 95
    assert served(ROOT / "examples/digits/model") != served(tmp_path) == [9, 2]


@pytest.mark.parametrize("page", ["training.md"])
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    """Its snippets make one program, which asserts its results."""
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
