"""Which versions serve, given the configuration and the folders. Loads are pretended."""

import gc
import logging
import random
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf import text_format

from tailrace import errors
from tailrace.core.protos.serving import ModelServerConfig
from tailrace.serving.settings import Loading, Polling
from tailrace.serving.versions import manager as manager_module
from tailrace.serving.versions.manager import ModelManager, config_for
from tests.support.model_versions import RETRY, SETTLE, PolledByHand, write_files

PATIENCE = 60


class Pretended:
    def __init__(self, name, version, path, loading):
        self.name, self.version, self.signature_defs = name, version, {"serving_default": None}
        self.contents = Path(path, "saved_model.pb").read_text()
        if not self.contents or self.contents.startswith("broken"):
            raise errors.DataLossError("it is broken")


def put(base, *versions, contents="whole"):
    for version in versions:
        write_files(
            base / str(version), {"saved_model.pb": contents.encode(), "variables/variables.index": b""}
        )


def config(*models):
    listed = " ".join(f"config {{ {model} }}" for model in models)
    return text_format.Parse(f"model_config_list {{ {listed} }}", ModelServerConfig())


def model(base, more="", name="m", policy=None):
    more += f" model_version_policy {{ {policy} }}" if policy else ""
    return f'name: "{name}" base_path: "{base}" model_platform: "tensorflow" {more}'


def label(name, version):
    return f'version_labels {{ key: "{name}" value: {version} }}'


@pytest.fixture
def manager(tmp_path):
    return PolledByHand(tmp_path, Pretended)


@pytest.fixture
def threaded():
    made = []

    def make(*models, load=Pretended, seconds=0.01):
        made.append(ModelManager(Loading(), Polling(seconds=seconds, settle_seconds=0.01), load))
        made[-1].configure(config(*models))
        return made[-1]

    yield make
    for manager in made:
        manager.close()


def wait_until(condition):
    pause = threading.Event()
    for _ in range(PATIENCE * 200):
        if condition():
            return
        pause.wait(0.005)
    pytest.fail("it never happened")


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (None, [10]),
        ("latest {}", [10]),
        ("latest { num_versions: 2 }", [10, 3]),
        ("all {}", [10, 3, 0]),
        ("specific { versions: 0 versions: 3 versions: 5 }", [3, 0]),
    ],
)
def test_policies(tmp_path, manager, policy, expected):
    put(tmp_path, 0, 3, 10)
    manager.configure(config(model(tmp_path, policy=policy)))
    manager.poll()
    assert manager.versions == expected
    assert manager.find("m").version == expected[0]
    assert [manager.find("m", x).version for x in expected] == expected


def test_only_numbered_folders_are_versions(tmp_path, manager):
    base = tmp_path / "base"
    put(
        base, "00000123", "0007", "7", "temp-1900000000", "..data", ".200.tmp", "300.partial", "٤٠٠", "9" * 20
    )
    put(tmp_path, "elsewhere")
    (base / "1700000000").symlink_to(tmp_path / "elsewhere")
    (base / "1800000000").symlink_to(tmp_path / "nowhere")
    (base / "1900000000").write_text("a stray file")
    manager.configure(config(model(base, policy="all {}")))
    assert manager.settle() == [1700000000, 123, 7]
    assert set(manager.states().values()) == {"AVAILABLE"}


def test_a_volume_that_kubernetes_swaps_is_loaded_again(tmp_path, manager):
    put(tmp_path / "..first", 1, contents="first")
    put(tmp_path / "..other", 1, contents="other")
    (tmp_path / "..data").symlink_to("..first")
    (tmp_path / "1").symlink_to("..data/1")
    manager.poll()
    (tmp_path / "..data").unlink()
    (tmp_path / "..data").symlink_to("..other")
    assert (manager.settle(), manager.find("m").contents) == ([1], "other")


def test_a_version_waits_until_its_files_lie_still(tmp_path, manager):
    put(tmp_path, 1)
    manager.poll()
    for length in range(1, 4):
        put(tmp_path, 2, contents="x" * length)
        manager.after(SETTLE)
        assert manager.states() == {2: "START", 1: "AVAILABLE"}
    manager.after(SETTLE)
    assert manager.states() == {2: "AVAILABLE", 1: "END"}


def test_a_stream_of_new_versions_does_not_hold_all_of_them_back(tmp_path, manager):
    put(tmp_path, 1)
    manager.poll()
    for version in range(2, 6):
        put(tmp_path, version)
        manager.after(SETTLE)
        assert manager.versions == [version - 1]


def test_a_load_during_which_the_files_changed_is_thrown_away(tmp_path):
    def load(*arguments):
        servable = Pretended(*arguments)
        if servable.contents == "half":
            put(tmp_path, 2)
        return servable

    manager = PolledByHand(tmp_path, load)
    put(tmp_path, 1)
    manager.poll()
    put(tmp_path, 2, contents="half")
    manager.poll()
    manager.after(SETTLE)
    assert manager.versions == [1]
    assert (manager.settle(), manager.find("m").contents) == ([2], "whole")


def test_a_failure_is_logged_once_and_retried_as_the_flags_say(tmp_path, caplog):
    attempts = []
    manager = PolledByHand(tmp_path, lambda *x: attempts.append(x[1]) or Pretended(*x), max_load_retries=2)
    put(tmp_path, 1)
    put(tmp_path, 2, contents="broken")
    manager.poll()
    assert (manager.settle(), attempts) == ([1], [2, 1])
    assert manager.states() == {2: "LOADING", 1: "AVAILABLE"}
    for _ in range(4):
        manager.after(RETRY)
    assert attempts == [2, 1, 2, 2]
    (status,) = manager.status("m", 2).model_version_status
    assert (status.state, status.status.error_code) == (status.END, errors.DATA_LOSS)
    assert [x.getMessage() for x in caplog.records if x.levelno >= logging.WARNING] == [
        "model m: version 2 failed to load: it is broken"
    ]
    put(tmp_path, 2)
    assert (manager.settle(), manager.error_of(2)) == ([2], "")


def test_rollback_and_a_base_path_that_vanishes(tmp_path, manager):
    put(tmp_path, 1, 2)
    manager.poll()
    shutil.rmtree(tmp_path / "2")
    manager.poll()
    assert manager.versions == [2]
    assert manager.settle() == [1]
    shutil.rmtree(tmp_path / "1")
    assert manager.settle() == [1]
    tmp_path.rmdir()
    assert manager.settle() == [1]


def test_the_last_version_stays_until_what_the_configuration_names_has_loaded(tmp_path, manager):
    put(tmp_path / "old", 5, contents="old")
    manager.configure(config(model(tmp_path / "old")))
    manager.poll()
    manager.configure(config(model(tmp_path / "new", policy="specific { versions: 5 }")))
    put(tmp_path / "new", 5, contents="broken")
    assert (manager.settle(), manager.find("m").contents) == ([5], "old")
    put(tmp_path / "new", 5)
    assert (manager.settle(), manager.find("m").contents) == ([5], "whole")


@pytest.mark.parametrize("seed", range(10))
def test_whatever_happens_to_the_folders_the_newest_that_work_end_up_serving(tmp_path, manager, seed):
    rng, works = random.Random(seed), {0: True}
    most = rng.randint(1, 3)
    put(tmp_path, 0)
    manager.configure(config(model(tmp_path, policy=f"latest {{ num_versions: {most} }}")))
    manager.poll()
    for step in range(30):
        if (version := rng.randint(1, 8)) in works and rng.random() < 0.5:
            shutil.rmtree(tmp_path / str(version))
            del works[version]
        elif not works.get(version):
            works[version] = rng.random() < 0.6 or version in manager.versions
            put(tmp_path, version, contents=("whole" if works[version] else "broken") + " " * step)
        manager.after(rng.choice([0, SETTLE / 2, SETTLE]))
        assert manager.find("m").contents.strip() == "whole"
    for _ in range(3):
        manager.settle()
    assert manager.versions == sorted(filter(works.get, works), reverse=True)[:most]


def test_what_is_not_found(tmp_path, manager):
    put(tmp_path, 1)
    manager.poll()
    for ask, error, start in [
        (lambda: manager.find("n"), errors.NotFoundError, "Servable not found for request: Latest(n)"),
        (
            lambda: manager.find("m", 0),
            errors.NotFoundError,
            "Servable not found for request: Specific(m, 0)",
        ),
        (lambda: manager.find(""), errors.InvalidArgumentError, "ModelSpec has no name specified."),
        (lambda: manager.find("m", label="1"), errors.InvalidArgumentError, "Unrecognized servable version"),
        (lambda: manager.status("n"), errors.NotFoundError, "Could not find any versions of model n"),
        (lambda: manager.status("m", 2), errors.NotFoundError, "Could not find version 2 of model m"),
    ]:
        with pytest.raises(error) as caught:
            ask()
        assert caught.value.message.startswith(start)


@pytest.mark.parametrize("allows", [False, True])
def test_labels(tmp_path, allows):
    def give(*labels):
        manager.configure(config(model(tmp_path, " ".join(labels), policy="all {}")))

    manager = PolledByHand(load=Pretended, allows_labels_for_unavailable=allows)
    put(tmp_path, 1, 2)
    give()
    manager.poll()
    give(label("stable", 1))
    assert manager.find("m", label="stable").version == 1
    give(label("stable", 2))
    assert [x.version for x in manager.status("m", label="stable").model_version_status] == [2]
    with pytest.raises(
        errors.FailedPreconditionError, match="Request to assign label to version 3 of model m"
    ):
        give(label("stable", 3) if allows else label("canary", 3))
    assert manager.find("m", label="stable").version == 2
    if allows:
        give(label("canary", 3))
        with pytest.raises(errors.NotFoundError, match=r"Specific\(m, 3\)"):
            manager.find("m", label="canary")
        put(tmp_path, 3)
        manager.settle()
        assert manager.find("m", label="canary").version == 3


BAD_CONFIGS = {
    "it is empty": ModelServerConfig(),
    "custom_model_config": ModelServerConfig(custom_model_config={}),
    "field 9 of ModelServerConfig": ModelServerConfig.FromString(b"\x0a\x00\x48\x01"),
    "Illegal to list model a multiple times": config(model("/a", name="a"), model("/b", name="a")),
    "to have an absolute path or URI": config(model("/a", name="a"), model("relative")),
    "has no name": config(model("/a", name="")),
    "Illegal setting neither": config('name: "m" base_path: "/a"'),
    "Illegal setting both": config(model("/a", "model_type: TENSORFLOW")),
    "choice 2 not supported": config('name: "m" base_path: "/a" model_type: OTHER'),
    "Illegal platform onnx": config('name: "m" base_path: "/a" model_platform: "onnx"'),
    "No specific versions": config(model("/a", policy="specific {}")),
}


@pytest.mark.parametrize("cause", BAD_CONFIGS)
def test_a_bad_configuration_changes_nothing(tmp_path, manager, cause):
    put(tmp_path, 1)
    manager.poll()
    with pytest.raises(errors.OpError, match=cause):
        manager.configure(BAD_CONFIGS[cause])
    assert manager.settle() == [1]


def test_request_logging_is_named_once(tmp_path, manager, caplog):
    for policy in ("all {}", "latest {}"):
        manager.configure(config(model(tmp_path, "logging_config {}", policy=policy)))
    assert caplog.text.count("logging_config has no effect") == 1


def test_a_removed_model_ends_and_history_is_bounded(tmp_path, manager):
    put(tmp_path, *range(40))
    manager.configure(config(model(tmp_path, policy="all {}")))
    manager.poll()
    held = manager.find("m")
    manager.configure(config())
    assert list(manager.states().values()) == ["END"] * 32
    with pytest.raises(errors.NotFoundError):
        manager.find("m")
    freed = weakref.ref(held)
    del held
    assert freed() is None


@pytest.mark.parametrize("seconds", [0.01, 0])
def test_start_up_fails_only_if_nothing_loads(tmp_path, threaded, seconds):
    put(tmp_path, 2, 3, contents="broken")
    with pytest.raises(errors.DataLossError, match="version 3 in servable 'm'\n  cause: it is broken"):
        threaded(model(tmp_path), seconds=seconds).start()
    put(tmp_path, 1)
    (manager := threaded(model(tmp_path), seconds=seconds)).start()
    assert manager.find("m").version == 1


def test_labels_at_start_up_are_checked_once_the_versions_have_loaded(tmp_path, threaded):
    put(tmp_path, 1, 2)
    (manager := threaded(model(tmp_path, label("stable", 1), policy="all {}"))).start()
    assert manager.find("m", label="stable").version == 1
    with pytest.raises(errors.FailedPreconditionError, match="assign label to version 1 of model new"):
        manager.configure(config(model(tmp_path, label("stable", 1), name="new")))
    with pytest.raises(errors.FailedPreconditionError, match="assign label to version 1 of model m"):
        threaded(model(tmp_path, label("stable", 1))).start()


def test_start_up_waits_for_the_first_version_and_through_its_copy(tmp_path, threaded, caplog):
    manager = threaded(model(tmp_path / "later"))
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(manager.start)
        try:
            wait_until(lambda: "No versions of servable m found under base path" in caplog.text)
            put(tmp_path / "later", 1, contents="broken")
            wait_until(lambda: "failed to load" in caplog.text)
            assert not (starting.done() or manager.servables())
            put(tmp_path / "later", 1)
            starting.result(PATIENCE)
            assert manager.find("m").version == 1
        finally:
            manager.close()


def test_waits_end_at_their_deadline_or_when_it_closes_or_if_no_poll_is_to_come(tmp_path, threaded):
    (manager := threaded()).start()
    manager.configure(config_for("m", str(tmp_path)))
    with pytest.raises(errors.DeadlineExceededError, match="did not become available: 'm'"):
        manager.wait_until_available(0.01)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(manager.wait_until_available)
        manager.close()
    assert isinstance(waiting.exception(), errors.CancelledError)
    with pytest.raises(errors.NotFoundError, match="No versions of servable m"):
        threaded(model(tmp_path), seconds=0).start()


def test_loads_that_hang_hold_up_no_other_model(tmp_path, threaded, monkeypatch):
    def load(name, *arguments):
        if name != "m":
            hanging.append(name)
            release.wait(2 * PATIENCE)
        return Pretended(name, *arguments)

    monkeypatch.setattr(manager_module, "_SLOW_LOAD_SECONDS", 0.01)
    release, hanging = threading.Event(), []
    put(tmp_path, 1)
    (manager := threaded(model(tmp_path), load=load)).start()
    try:
        manager.configure(config(*(model(tmp_path, name=name) for name in "mabc")))
        wait_until(lambda: len(hanging) == 3)
        put(tmp_path, 2)
        wait_until(lambda: manager.find("m").version == 2)
    finally:
        release.set()


def test_an_idle_server_collects_a_retired_version(tmp_path, threaded):
    put(tmp_path, 1)
    (manager := threaded(model(tmp_path))).start()
    gc.disable()
    try:
        held = manager.find("m")
        held.cycle, freed = held, weakref.ref(held)
        del held
        put(tmp_path, 2)
        wait_until(lambda: freed() is None)
    finally:
        gc.enable()
