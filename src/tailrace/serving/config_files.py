"""TF Serving's configuration files, which are messages in protobuf's text format, local or at a URL."""

import logging
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tailrace.core import protos
from tailrace.core.errors import InvalidArgumentError, OpError, redact
from tailrace.core.protos.serving import BatchingParameters, ModelServerConfig, MonitoringConfig, SSLConfig
from tailrace.formats import files
from tailrace.formats.versions import folder_of
from tailrace.serving import metrics
from tailrace.serving.settings import Batching, Tls

MOST_BYTES = 16 << 20
_SETTLING_SECONDS = 0.1
_LEAST_BATCHING = {
    "max_batch_size": 1,
    "batch_timeout_micros": 0,
    "max_enqueued_batches": 1,
    "num_batch_threads": 1,
    "max_execution_batch_size": 1,
}
_EXAMPLES = {
    "ModelServerConfig": (
        'model_config_list { config { name: "a" base_path: "/models/a" model_platform: "tensorflow" } }'
    ),
    "BatchingParameters": "max_batch_size { value: 128 } allowed_batch_sizes: [32, 128]",
    "MonitoringConfig": f'prometheus_config {{ enable: true path: "{metrics.DEFAULT_PATH}" }}',
    "SSLConfig": r'server_key: "-----BEGIN PRIVATE KEY-----\n..." server_cert: "...", with \n for line ends',
    "ConfigProto": "intra_op_parallelism_threads: 4",
}

_log = logging.getLogger("tailrace.serving")


def read_bytes(path: str) -> bytes:
    """As it is now, since a new URL has no memory of earlier reads."""
    with files.open_file(files.as_path(path)) as file:
        if file.size > MOST_BYTES:
            raise InvalidArgumentError(f"{path} has over {MOST_BYTES >> 20} MiB", fix="is it the right file?")
        return file.read(0, file.size)


def _parse(kind: Any, text: bytes, path: str) -> Any:
    try:
        return protos.parse_text_into(kind(), b"\n".join(text.splitlines()), path)
    except InvalidArgumentError as error:
        cause = error.cause
    if kind is SSLConfig:  # The parser quotes the line, which may be the private key.
        line = re.search(r"in text format: (\d+):", cause)
        cause = f"{path} is not a valid SSLConfig in text format" + (f", at line {line[1]}" if line else "")
    example = _EXAMPLES[kind.DESCRIPTOR.name]
    raise InvalidArgumentError(cause, fix=f"correct it there; the file is UTF-8 text such as: {example}")


def _read(kind: Any, path: str) -> Any:
    return _parse(kind, read_bytes(path), path)


def read_batching(path: str) -> Batching:
    message = _read(BatchingParameters, path)
    wrapped = [*_LEAST_BATCHING, "enable_large_batch_splitting"]
    given = {name: getattr(message, name).value for name in wrapped if message.HasField(name)}
    for name, least in _LEAST_BATCHING.items():
        if given.get(name, least) < least:
            raise InvalidArgumentError(f"{name} is {given[name]}", fix=f"use {least} or more").at(path)
    sizes = tuple(message.allowed_batch_sizes)
    batching = Batching(
        **given, allowed_batch_sizes=sizes, pad_variable_length_inputs=message.pad_variable_length_inputs
    )
    if any(smaller >= larger for smaller, larger in pairwise((0, *sizes))):
        raise InvalidArgumentError(
            f"allowed_batch_sizes is {list(sizes)}", fix="list positive sizes in increasing order"
        ).at(path)
    when_split = batching.max_execution_batch_size if batching.enable_large_batch_splitting else None
    if sizes and sizes[-1] not in (batching.max_batch_size, when_split):
        raise InvalidArgumentError(
            "Last entry in allowed_batch_sizes must match max_batch_size; "
            f"last entry was {sizes[-1]}; expected {batching.max_batch_size}",
            fix=f"set max_batch_size {{ value: {sizes[-1]} }}",
        ).at(path)
    return batching


def read_model_batching(model: str, threads: int | None) -> Batching | None:
    """A version's own parameters, if it has any. As in TF Serving, it cannot choose the number of threads."""
    file = folder_of(files.as_path(model)) / "batching_params.pbtxt"
    if not files.is_file(file):
        return None
    return replace(read_batching(os.fspath(file)), num_batch_threads=threads)


def read_metrics_path(path: str) -> str | None:
    """From a MonitoringConfig. None if the metrics are off."""
    prometheus = _read(MonitoringConfig, path).prometheus_config
    if prometheus.path and not prometheus.path.startswith("/"):
        raise InvalidArgumentError(f"the path is {prometheus.path!r}", fix="start it with /").at(path)
    return (prometheus.path or metrics.DEFAULT_PATH) if prometheus.enable else None


def read_tls(path: str) -> Tls:
    message = _read(SSLConfig, path)
    needed = ["server_key", "server_cert", *["custom_ca"] * message.client_verify]
    for name in needed:
        if "-----BEGIN" not in getattr(message, name):
            raise InvalidArgumentError(
                f"{name} holds no PEM text",
                fix="give the text itself, or else name files with --tls-cert, --tls-key and --tls-ca",
            ).at(path)
    key, certificate, *authority = (getattr(message, name).encode() for name in needed)
    return Tls(certificate, key, *authority)


def read_session_config(path: str) -> Any:
    return _read(protos.ConfigProto, path)


@dataclass(frozen=True)
class ModelConfigFile:
    path: str
    poll_seconds: float = 0  # With 0 or less it is read once.


class ModelConfigWatcher:
    """Gives `configure` what the file says, now and at each poll, so the file overrules a remote reload.

    A file that is cut short is never taken: all its models are inside one pair of braces, and a message
    without those is refused. One that is being overwritten in place must stay the same for a moment.
    """

    def __init__(self, file: ModelConfigFile, configure: Callable[[Any], None]) -> None:
        self._file, self._configure = file, configure
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="tailrace-config", daemon=True)
        self._complaint = ""
        self._text = read_bytes(file.path)
        self._config = _parse(ModelServerConfig, self._text, file.path)
        self._apply(self._config)

    def start(self) -> None:
        if self._file.poll_seconds > 0:
            self._thread.start()

    def close(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def poll(self) -> None:
        """Whatever is wrong is logged once, and the running configuration stays."""
        path = self._file.path
        try:
            if (text := read_bytes(path)) == self._text:
                self._apply(self._config)
            elif not self._stopped.wait(_SETTLING_SECONDS) and read_bytes(path) == text:
                self._apply(config := _parse(ModelServerConfig, text, path))
                self._text, self._config = text, config
                _log.info("Applied the new contents of %s", redact(path))
            self._complaint = ""
        except OpError as error:
            if error.message != self._complaint:
                _log.error("The running configuration stays: %s", error.message)
            self._complaint = error.message

    def _apply(self, config: Any) -> None:
        try:
            self._configure(config)
        except OpError as error:
            raise error.at(self._file.path) from None

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._file.poll_seconds, threading.TIMEOUT_MAX)):
            try:
                self.poll()
            except Exception:  # Such as a storage plugin's own. The next poll may succeed.
                _log.exception("Cannot read %s", redact(self._file.path))
