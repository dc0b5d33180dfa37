"""The code of the manuals on training and saving, and the fine-tuning example."""

import json
import re
import runpy
from pathlib import Path

import tailrace as tr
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


def run_snippets(page, **names):
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    exec("\n".join(snippets), names)
    return names


def test_the_training_manuals_code_runs():
    """It asserts its own results."""
    assert run_snippets("training.md")["slope"] == 12


def test_the_saving_manuals_code_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.txt").write_text("no\nyes\n")
    pretrained, encoder, x = tr.Module(), tr.Module(), tr.ones([2, 3])
    pretrained.w, encoder.w = tr.Variable([1.0, 1.0, 1.0]), tr.Variable(tr.ones([5, 384]))
    pretrained.__call__ = tr.function(lambda x, training=False: x * pretrained.w)
    pretrained.__call__(x, training=True)
    tr.saved_model.save(pretrained, "pretrained", pretrained.__call__.get_concrete_function(x))
    encoder.__call__ = tr.function(
        lambda ids: tr.reduce_mean(tr.gather(encoder.w, ids), 1), [tr.TensorSpec([None, 16], tr.int32)]
    )
    tr.saved_model.save(encoder, "encoder")

    run_snippets("saving.md", batches=[(x, 2 * x)] * 3)
    tuned = tr.load("tuned")(x).numpy()
    assert (tuned > 1).all() and (tr.load("export/frozen.pb")(x)["output_0"].numpy() == tuned).all()
    assert tr.load("classifier")(tr.zeros([3, 16], tr.int32))["logits"].shape == [3, 2]
