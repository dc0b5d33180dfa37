"""TF Serving's configuration files: what they mean, and what a bad one does."""

import logging

import pytest

from tailrace.core.errors import InvalidArgumentError, NotFoundError
from tailrace.serving import config_files, metrics
from tailrace.serving.config_files import ModelConfigFile, ModelConfigWatcher
from tailrace.serving.settings import Batching, Loading, Polling, Tls
from tailrace.serving.versions.manager import ModelManager

BATCHING = """\
# As in TF Serving's guide
max_batch_size { value: 128 }
batch_timeout_micros { value: 0 }
max_enqueued_batches { value: 1000000 }
num_batch_threads: { value: 8 },
allowed_batch_sizes: 32
allowed_batch_sizes: 128
pad_variable_length_inputs: true
thread_pool_name { value: 'pool' }
"""
PEM = r"-----BEGIN X-----\n{}\n-----END X-----".format


def models(*names):
    entry = '  config {{\n    name: "{0}"\n    base_path: "/{0}"\n    model_platform: "tensorflow"\n  }}\n'
    entries = "".join(map(entry.format, names))
    return f"# The models\nmodel_config_list {{\n{entries}}}"


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "some.config").write_bytes(text.encode(encoding))
        return str(tmp_path / "some.config")

    return write


@pytest.fixture
def watched(file, monkeypatch):
    """A watcher of a file that lists the model a, and the names in each configuration that was accepted."""
    monkeypatch.setattr(config_files, "_SETTLING_SECONDS", 0)
    manager, accepted = ModelManager(Loading(), Polling()), []

    def configure(config):
        manager.configure(config)
        accepted.append([model.name for model in config.model_config_list.config])

    yield ModelConfigWatcher(ModelConfigFile(file(models("a"))), configure), accepted
    manager.close()


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_batching_parameters(file, encoding, line_end):
    found = config_files.read_batching(file(BATCHING.replace("\n", line_end), encoding))
    assert found == Batching(128, 0, 1_000_000, 8, (32, 128), pad_variable_length_inputs=True)
    assert config_files.read_batching(file("")) == Batching()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nmax_batch_size: 32", r"(?s)some.config.* 2:17 .*max_batch_size \{ value: 128 \}"),
        ("\n\nmax_batch { value: 1 }", r'some.config.* 3:1 .*no field named "max_batch"'),
        ("max_batch_size { value: 0 }", r"(?s)some.config.*max_batch_size is 0.*use 1 or more"),
        ("batch_timeout_micros { value: -1 }", "batch_timeout_micros is -1"),
        ("allowed_batch_sizes: [8, 4, 1000]", "increasing order"),
        ("allowed_batch_sizes: [0, 1000]", "positive sizes"),
        ("allowed_batch_sizes: [4, 8]", "last entry was 8; expected 1000"),
    ],
)
def test_bad_batching_parameters(file, text, message):
    with pytest.raises(InvalidArgumentError, match=message):
        config_files.read_batching(file(text))


def test_monitoring(file):
    read = config_files.read_metrics_path
    assert read(file("prometheus_config { enable: true }")) == metrics.DEFAULT_PATH
    assert read(file('prometheus_config: { enable: true, path: "/m" }')) == "/m"
    assert read(file('prometheus_config { path: "/m" }')) is None
    with pytest.raises(InvalidArgumentError, match="start it with /"):
        read(file('prometheus_config { enable: true path: "m" }'))


def test_an_authority_counts_only_if_clients_are_verified(file):
    text = f'server_key: "{PEM("k")}" server_cert: "{PEM("c")}" custom_ca: "{PEM("a")}"'
    certificate, key, authority = (PEM(x).replace(r"\n", "\n").encode() for x in "cka")
    assert config_files.read_tls(file(text)) == Tls(certificate, key)
    assert config_files.read_tls(file(f"{text} client_verify: true")) == Tls(certificate, key, authority)
    with pytest.raises(InvalidArgumentError, match="custom_ca holds no PEM"):
        config_files.read_tls(file(text.partition("custom_ca")[0] + "client_verify: true"))


@pytest.mark.parametrize("text", [f'\nserver_key: "{PEM("SECRET")}', "\nSECRET: 1", '\nserver_key "SECRET"'])
def test_an_error_never_quotes_the_private_key(file, text):
    with pytest.raises(InvalidArgumentError, match="at line 2") as caught:
        config_files.read_tls(file(text))
    assert "SECRET" not in caught.value.message


def test_files_that_are_missing_or_huge(file, tmp_path, monkeypatch):
    with pytest.raises(NotFoundError, match=r"nothing\.config"):
        config_files.read_batching(str(tmp_path / "nothing.config"))
    monkeypatch.setattr(config_files, "MOST_BYTES", 10)
    with pytest.raises(InvalidArgumentError, match="the right file"):
        config_files.read_batching(file(BATCHING))


def test_a_file_at_a_url_is_read_afresh(tmp_path):
    import tailrace as tr

    url = f"memory://{tmp_path.name}/batching.config"
    for size in (4, 16):
        with tr.io.gfile.GFile(url, "w") as stream:
            stream.write(f"max_batch_size {{ value: {size} }}")
        assert config_files.read_batching(url).max_batch_size == size
    tr.io.gfile.remove(url)


def test_no_beginning_of_a_file_is_taken_for_the_whole(file, watched):
    watcher, accepted = watched
    text = models("b", "c")
    for length in range(len(text)):
        file(text[:length])
        watcher.poll()
    assert accepted == [["a"]]
    file(text)
    watcher.poll()
    assert accepted[-1] == ["b", "c"]


def test_a_file_that_is_still_changing_waits_for_the_next_poll(watched, monkeypatch):
    watcher, accepted = watched
    reads = iter(models(name).encode() for name in "bccc")
    monkeypatch.setattr(config_files, "read_bytes", lambda _: next(reads))
    watcher.poll()
    watcher.poll()
    assert accepted == [["a"], ["c"]]


def test_a_fault_is_logged_once(file, watched, tmp_path, caplog):
    watcher, accepted = watched
    file(models("b", "b"))
    watcher.poll()
    watcher.poll()
    (tmp_path / "some.config").unlink()
    watcher.poll()
    errors = [record.getMessage() for record in caplog.records if record.levelno == logging.ERROR]
    assert len(errors) == 2
    assert all("some.config" in error for error in errors)
    assert accepted == [["a"]]
