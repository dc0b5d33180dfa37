"""Modules and object-based checkpoints, beside what TensorFlow did and wrote."""

import copy
import gc
import json
import os
import pickle
import random
import shutil
import time
import weakref
from pathlib import Path

import numpy as np
import pytest

import tailrace as tr
from tailrace import errors
from tailrace.api.state import trackable
from tailrace.api.state.trackable import Slot
from tailrace.core import protos
from tailrace.core.opdef import as_array
from tailrace.formats.checkpoint.writer import Saved, write_checkpoint
from tailrace.saving.objects import OBJECT_GRAPH_KEY
from tests.support.checkpoint_programs import PROGRAMS, module, tangle, values

RECORDED = Path(__file__).parent / "recorded"
EXPECTED = json.loads((RECORDED / "training.json").read_text())
WRITTEN = RECORDED / "checkpoints"
Checkpoint, Variable = tr.train.Checkpoint, tr.Variable


@pytest.fixture
def prefix(tmp_path):
    return Checkpoint(a=Variable([1.0, 2.0]), b=Variable(3.0)).write(tmp_path / "c")


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_tensorflow(name, tmp_path):
    (folder := tmp_path / "work").mkdir()
    assert json.loads(json.dumps(PROGRAMS[name](tr, str(folder)))) == EXPECTED[f"programs/{name}"]


def test_restores_what_tensorflow_wrote():
    model = tangle(tr, 50)
    Checkpoint(model=model).restore(WRITTEN / "tangle").assert_consumed()
    assert values(*model.variables) == values(*tangle(tr, 0).variables)


def test_a_prefix_may_end_in_a_slash(tmp_path):
    variable = Variable(0)
    Checkpoint(v=variable).read(Checkpoint(v=Variable(1)).write(f"{tmp_path}/folder/"))
    assert values(variable) == [1]


def test_restores_a_saved_model():
    root = module(tr, w=Variable([0.0, 0.0]))
    Checkpoint(root).restore(WRITTEN / "saved_model").assert_consumed()
    assert values(root.w) == [[1, 2]]


def test_restores_by_name_when_there_is_no_object_graph():
    model = module(tr, anywhere=[Variable([0.0], name="dense/kernel")])
    status = Checkpoint(model=model).restore(WRITTEN / "by_name")
    model.later = Variable(0.0, name="dense/bias")
    model.anywhere.append(Variable(0, name="other"))
    assert values(*model.anywhere, model.later) == [[3], 5, 4]
    status.assert_consumed().assert_nontrivial_match()
    with pytest.raises(errors.NotFoundError, match="no value for 'v'"):
        Checkpoint(v=Variable(0.0, name="absent")).restore(WRITTEN / "by_name")


def test_an_unmatched_variable_is_an_error_before_any_change(prefix):
    checkpoint = Checkpoint(a=Variable([0.0, 0.0]), renamed=Variable(0.0))
    with pytest.raises(errors.NotFoundError, match=r"(?s)'renamed'.*'b/\.ATTRIBUTES.*allow_unmatched=True"):
        checkpoint.restore(prefix)
    with pytest.raises(errors.NotFoundError):
        checkpoint.restore(prefix).assert_nontrivial_match()
    with pytest.raises(errors.NotFoundError):
        other = checkpoint.restore(None)
        _ = checkpoint.restore(prefix)
        other.expect_partial()
    checkpoint.b = Variable(0.0)  # Nor is anything left pending.
    assert values(checkpoint.a, checkpoint.b) == [[0, 0], 0]


@pytest.mark.parametrize(
    "code",
    [
        "checkpoint.restore(prefix, allow_unmatched=True)",
        "checkpoint.restore(prefix).expect_partial()",
        "checkpoint.read(*[prefix], **{}).expect_partial().assert_nontrivial_match()",
        "status = checkpoint.restore(prefix)\nstatus.expect_partial()",
        "def f():\n status = checkpoint.restore(prefix)\n status.expect_partial()\nf()",
    ],
)
def test_ways_to_allow_it(code, prefix):
    checkpoint = Checkpoint(a=Variable([0.0, 0.0]), renamed=Variable(0.0))
    exec(code, {"checkpoint": checkpoint, "prefix": prefix})
    assert values(checkpoint.a, checkpoint.renamed) == [[1, 2], 0]


@pytest.mark.parametrize("b", [[0.0], 0], ids=["shape", "dtype"])
def test_a_mismatch_changes_nothing(b, prefix):
    checkpoint = Checkpoint(a=Variable([0.0, 0.0]), b=Variable(b))
    with pytest.raises(errors.InvalidArgumentError, match="tensor 'b/"):
        checkpoint.restore(prefix)
    assert values(checkpoint.a, checkpoint.b) == [[0, 0], b]


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
def test_damage_changes_nothing(suffix, prefix):
    """CKPT-7"""
    path, failures = Path(prefix + suffix), 0
    whole = path.read_bytes()
    for position in range(0, len(whole), 3):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 16]) + whole[position + 1 :])
        checkpoint = Checkpoint(a=Variable([0.0, 0.0]), b=Variable(0.0))
        try:
            checkpoint.restore(prefix)
        except errors.DataLossError:
            failures += 1
            assert values(checkpoint.a, checkpoint.b) == [[0, 0], 0]
        else:  # It was padding.
            assert values(checkpoint.a, checkpoint.b) == [[1, 2], 3]
    assert failures > len(whole) // 6


@pytest.mark.parametrize("child", [-1, 5])
def test_an_object_graph_that_leads_nowhere(child, tmp_path):
    graph = protos.TrackableObjectGraph(nodes=[{"children": [{"local_name": "a", "node_id": child}]}])
    write_checkpoint(
        f"{tmp_path}/c", [Saved(OBJECT_GRAPH_KEY, as_array(graph.SerializeToString()), tr.string)]
    )
    with pytest.raises(errors.DataLossError, match="refers to object"):
        Checkpoint(a=Variable(1)).restore(tmp_path / "c")


def test_a_late_mismatch_is_reported_once(prefix):
    checkpoint = Checkpoint()
    status = checkpoint.restore(prefix)
    with pytest.raises(ValueError, match="shapes"):
        checkpoint.a = Variable(0.0)
    checkpoint.unrelated = 1
    with pytest.raises(AssertionError, match="no value for 'a'"):
        status.assert_existing_objects_matched()


def test_late_variables_survive_the_overwriting_of_their_checkpoint(prefix):
    checkpoint = Checkpoint(a=Variable([0.0, 0.0]))
    checkpoint.restore(prefix)
    checkpoint.write(prefix)
    checkpoint.b = Variable(0.0)
    assert values(checkpoint.b) == [3]


@pytest.mark.parametrize("is_another_pending", [False, True])
def test_a_variable_trained_before_it_was_noticed_is_left_alone(tmp_path, is_another_pending):
    prefix = Checkpoint(listed=[Variable(1), Variable(2)]).write(tmp_path / "c")
    (another := Checkpoint()).restore(prefix if is_another_pending else None)
    trained, untouched, checkpoint = Variable(0), Variable(0), Checkpoint(listed=[])
    checkpoint.restore(prefix)
    checkpoint.listed += [trained.assign(5), untouched]
    assert values(trained, untouched) == [5, 2] and not hasattr(another, "listed")


def test_a_pending_restore_keeps_nothing_alive(prefix):
    model = tr.Module()
    for _ in range(3):
        Checkpoint(model).restore(prefix)
    assert trackable.listeners
    gone = weakref.ref(model)
    del model
    gc.collect()
    module(tr, a=1)
    assert gone() is None and not trackable.listeners


def test_slots_of_any_trackable(tmp_path):
    class Averages(trackable.Trackable):
        def _slot_variables(self):
            return self.found()

    def build(start):
        variable, slot, owner = Variable(start), Variable(start + 1), Averages()
        owner.found = lambda: [Slot(variable, "a/b", slot), Slot(Variable(0), "unsaved", Variable(0))]
        return Checkpoint(v=variable, owner=owner), slot

    prefix = build(1)[0].write(tmp_path / "c")
    assert tr.train.load_variable(prefix, "v/.OPTIMIZER_SLOT/owner/a.Sb/.ATTRIBUTES/VARIABLE_VALUE") == 2
    checkpoint, slot = build(7)
    checkpoint.read(prefix).assert_consumed()
    assert values(slot) == [2]


@pytest.mark.parametrize("seed", range(20))
def test_random_structures_come_back(seed, tmp_path):
    def build(value):
        chance, made = random.Random(seed), []

        def part(depth):
            kind = chance.randrange(6 if depth else 2)
            if kind == 1 and made:
                return chance.choice(made)
            if kind <= 1:
                made.append(Variable(value(len(made))))
                return made[-1]
            parts = [part(depth - 1) for _ in range(chance.randrange(4))]
            named = dict(zip(chance.sample(["a", "a.", "a/", "a.S", "", "0", "é"], 3), parts, strict=False))
            return [parts, tuple(parts), named, module(tr, **named)][kind - 2]

        return Checkpoint(x=[part(4) for _ in range(4)]), made

    checkpoint, made = build(lambda k: -1)
    checkpoint.read(build(lambda k: k)[0].write(tmp_path / "c")).assert_consumed()
    assert values(*made) == list(range(len(made)))


def test_long_chains_and_cycles_need_no_recursion(tmp_path):
    model = module(tr, w=Variable(1), loop=(loop := []))
    loop.append(loop)
    for _ in range(1500):
        model = module(tr, inner=model)
    prefix = Checkpoint(model).write(tmp_path / "c")
    model.variables[0].assign(0)
    Checkpoint(model).read(prefix)
    assert values(*model.variables) == [1] and len(model.submodules) == 1500


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_modules_can_be_copied(clone):
    original = tangle(tr, 0)
    other = clone(original)
    assert values(*other.variables) == values(*original.variables) and other.z is not original.z


def test_the_manager_keeps_one_every_few_hours(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 3600.0 * now)
    now = 0
    manager = tr.train.CheckpointManager(Checkpoint(), tmp_path, 1, keep_checkpoint_every_n_hours=3)
    while now < 8:
        now += 1
        manager.save()
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == ["ckpt-3", "ckpt-6", "ckpt-8"]


def test_a_copied_folder_leaves_its_original_alone(tmp_path):
    manager = tr.train.CheckpointManager(Checkpoint(), tmp_path / "a", 1)
    manager.save()
    state = tmp_path / "a/checkpoint"
    state.write_text(state.read_text().replace('"ckpt', f'"{tmp_path}/a/ckpt'))
    before = sorted(os.listdir(shutil.copytree(tmp_path / "a", tmp_path / "b")))
    tr.train.CheckpointManager(Checkpoint(), tmp_path / "b", 1).save(2)
    assert sorted(os.listdir(tmp_path / "a")) == before
    assert [path.name for path in tmp_path.glob("b/*.index")] == ["ckpt-2.index"]
    os.rename(tmp_path / "a", tmp_path / "moved")
    assert tr.train.latest_checkpoint(tmp_path / "moved") == f"{tmp_path}/moved/ckpt-1"


def test_a_damaged_state_file_is_not_taken_for_a_fresh_start(tmp_path):
    (tmp_path / "checkpoint").write_text("model_checkpoint_pa")
    with pytest.raises(errors.InvalidArgumentError, match="not a valid CheckpointState"):
        tr.train.latest_checkpoint(tmp_path)


def test_large_tensors_come_back(tmp_path):
    """CKPT-3"""
    large = np.arange(2**21 + 3, dtype=np.float32)
    prefix = Checkpoint(v=Variable(large)).write(tmp_path / "c")
    np.testing.assert_array_equal(tr.train.load_variable(prefix, "v/.ATTRIBUTES/VARIABLE_VALUE"), large)


@pytest.mark.parametrize("kind", ["module", "checkpoint", "loaded"])
def test_a_child_that_is_no_attribute_is_saved(kind, tmp_path):
    holder = tr.train.Checkpoint() if kind == "checkpoint" else tr.Module()
    if kind == "loaded":
        tr.saved_model.save(holder, tmp_path / "model")
        holder = tr.saved_model.load(tmp_path / "model")
    holder._track_trackable(tr.Variable(2.0), "extra")
    path = tr.train.Checkpoint(holder=holder).save(tmp_path / "checkpoint")
    assert tr.train.load_variable(path, "holder/extra/.ATTRIBUTES/VARIABLE_VALUE") == 2
