"""What TF1 scripts use besides graphs, and the small namespaces around training."""

import logging
import threading
import time

import numpy as np
import pytest

import tailrace as tr
import tailrace.compat.v1 as v1
from tests.v1.scripts import first_version


def test_the_second_version_is_tailrace():
    import tailrace.compat.v2 as v2

    assert v2 is tr.compat.v2 is tr


def test_an_import_in_eager_code_has_no_prefix():
    with tr.Graph().as_default() as graph:
        tr.identity(v1.placeholder(tr.float32, name="x") * 2, name="y")

    def imported():
        return tr.import_graph_def(graph.as_graph_def(), {"x": 3.0}, ["y:0"], name="p")[0]

    v1.reset_default_graph()
    assert [imported().name, imported().name] == ["y:0", "y_1:0"]
    v1.reset_default_graph()
    wrapped = v1.wrap_function(lambda: [imported(), imported()], [])
    assert wrapped.prune([], "p_1/y:0")() == 6


def test_a_wrapped_function_shares_variables_by_name():
    def scaled(x):
        with v1.variable_scope("s", reuse=v1.AUTO_REUSE):
            return v1.get_variable("k", initializer=2.0).assign_add(1.0) * x

    wrapped = v1.wrap_function(lambda x: scaled(scaled(x)), [tr.TensorSpec([])])
    assert [float(wrapped(1.0)) for _ in range(2)] == [3 * 4, 5 * 6]
    assert [x.name for x in wrapped.graph.get_collection("trainable_variables")] == ["s/k:0"]


def _saver(w, optimizer):
    return v1.train.Saver({str(k): x for k, x in enumerate([w, *optimizer.variables()])})


def test_an_optimizer_resumes_from_either_kind_of_checkpoint_in_eager_code(tmp_path):
    def start():
        template = v1.make_template("t", lambda: v1.get_variable("w", initializer=[1.0, -2.0]))
        optimizer = v1.train.AdamOptimizer(0.1)
        return template(), optimizer, lambda: optimizer.minimize(lambda: tr.reduce_sum(template() ** 4))

    w, optimizer, step = start()
    step()
    by_name = _saver(w, optimizer).save(None, tmp_path / "names")
    by_object = tr.train.Checkpoint(w=w, optimizer=optimizer).write(tmp_path / "objects")
    step()
    again, optimizer, step = start()
    tr.train.Checkpoint(w=again, optimizer=optimizer).read(by_object)
    step()
    np.testing.assert_array_equal(again, w)
    _saver(again, optimizer).restore(None, by_name)
    step()
    np.testing.assert_array_equal(again, w)


@pytest.mark.parametrize("seed", range(4))
def test_a_saver_keeps_exactly_the_newest(seed, tmp_path):
    random, w, saved = np.random.default_rng(seed), tr.Variable(0), []
    saver = v1.train.Saver([w], max_to_keep=(most := int(random.integers(1, 4))))
    for step in random.integers(0, 5, 7):
        prefix = saver.save(None, tmp_path / "m", step)
        saved = [*(x for x in saved if x != prefix), prefix][-most:]
        assert tr.train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths == saved
        assert {f"{x}.index" for x in saved} == set(map(str, tmp_path.glob("*.index")))


def test_a_reference_variable_in_a_branch_is_not_frozen_wrongly():
    with first_version(v1, "reference"), v1.Session() as session:
        w = v1.Variable(1.0)
        y = v1.cond(v1.placeholder(tr.bool), lambda: w + 1, lambda: 0.0)
        w.initializer.run()
        with pytest.raises(tr.errors.UnimplementedError, match="cannot become a constant"):
            v1.graph_util.convert_variables_to_constants(session, session.graph_def, [y.op.name])


def test_tensors_are_keys_without_tensor_equality():
    x = tr.constant([1, 2])
    v1.disable_tensor_equality()
    try:
        assert {x: 1}[x] == 1 and x != tr.constant([1, 2])
    finally:
        v1.enable_tensor_equality()
    assert (x == [1, 3]).numpy().tolist() == [True, False]


def test_an_app_gets_its_flags_and_the_other_arguments():
    pytest.importorskip("absl")
    v1.app.flags.DEFINE_integer(flag_name="epochs_to_train", default_value=1, docstring="")
    try:
        assert v1.flags.FLAGS.epochs_to_train == 1
        assert v1.flags.FLAGS(["x", "--epochs_to_train=3", "rest"]) == ["x", "rest"]
        assert v1.flags.FLAGS.epochs_to_train == v1.flags.FLAGS["epochs_to_train"].value == 3
    finally:
        del v1.flags.FLAGS.epochs_to_train


def test_logging_counts_the_calls_of_each_line(caplog):
    with caplog.at_level(logging.INFO, tr.get_logger().name):
        for k in range(4):
            v1.logging.log_every_n(v1.logging.INFO, "every %d", 2, k)
            v1.logging.log_first_n(v1.logging.INFO, "first %d", 1, k)
        v1.logging.debug("hidden")
    assert caplog.messages == ["every 0", "first 0", "every 2"]


@pytest.mark.parametrize("jit", [lambda f: f, tr.function])
def test_numerics_are_checked_at_the_op_that_spoils_them(jit):
    tr.debugging.enable_check_numerics()
    try:
        with tr.GradientTape() as tape:
            tape.watch(x := tr.constant(4.0))
            y = jit(tr.sqrt)(x)
        assert tape.gradient(y, x) == 0.25
        with pytest.raises(tr.errors.InvalidArgumentError, match=r"Log.*Inf"):
            jit(lambda x: tr.exp(tr.math.log(x)))(tr.constant(0.0))
    finally:
        tr.debugging.disable_check_numerics()
    assert tr.exp(tr.math.log(0.0)) == 0


def test_placement_is_logged(capsys):
    tr.debugging.set_log_device_placement(True)
    try:
        tr.add(1, 2)
    finally:
        tr.debugging.set_log_device_placement(False)
    assert "Executing op AddV2 in device /job:localhost" in capsys.readouterr().err


@pytest.mark.parametrize("jit", [lambda f: f, tr.function])
def test_a_critical_section_loses_no_update(jit):
    section, count, coordinator = tr.CriticalSection(), tr.Variable(0), tr.train.Coordinator()

    def bump():
        before = count.read_value()
        tr.numpy_function(lambda: time.sleep(0.001), [], [])
        return count.assign(before + 1)

    step = jit(lambda: section.execute(bump))
    assert step() == 1
    threads = [threading.Thread(target=lambda: [step() for _ in range(5)]) for _ in range(3)]
    for thread in threads:
        thread.start()
    coordinator.join(threads)
    assert count == 16
    with pytest.raises(ValueError, match="inside itself"):
        section.execute(lambda: section.execute(bump))
    assert step() == 17


def test_a_coordinator_raises_the_first_error():
    coordinator = tr.train.Coordinator()
    for error in (KeyError(), ValueError()):
        with coordinator.stop_on_exception():
            raise error
    with pytest.raises(KeyError):
        coordinator.join()


def test_each_new_checkpoint_is_given_once(tmp_path):
    written, checkpoint = [], tr.train.Checkpoint()
    options = tr.train.CheckpointOptions("/job:localhost", experimental_write_callbacks=[written.append])
    newest = tr.train.checkpoints_iterator(tmp_path, timeout=0)
    assert [checkpoint.save(tmp_path / "c", options) == next(newest) for _ in range(2)] == [True, True]
    assert len(written) == 2 and not list(newest)
    with pytest.raises(tr.errors.UnimplementedError, match="experimental_skip_checkpoint"):
        tr.saved_model.LoadOptions(experimental_skip_checkpoint=True)


def test_a_timestamp_is_taken_on_each_call():
    now = tr.function(tr.timestamp)
    stamps = [time.time(), *(float(now()) for _ in range(3)), time.time()]
    assert stamps == sorted(stamps)


def test_python_state_is_kept_in_a_checkpoint(tmp_path):
    class Text(tr.train.experimental.PythonState):
        value = b"first"

        def serialize(self):
            return self.value

        def deserialize(self, string_value):
            self.value = string_value

    checkpoint = tr.train.Checkpoint(text=(text := Text()))
    prefix = checkpoint.write(tmp_path / "c")
    text.value = b"second"
    checkpoint.read(prefix).assert_consumed()
    assert text.value == b"first"


def test_a_saver_keeps_a_checkpoint_whose_path_is_spelled_anew(tmp_path):
    saver = v1.train.Saver({"w": tr.Variable(1.0)}, max_to_keep=1)
    saver.save(None, f"{tmp_path}/m")
    assert v1.train.checkpoint_exists(saver.save(None, f"{tmp_path}/./m"))
