"""From the options of `tailrace serve`, and the files that they name, to a Server."""

import logging
import os
import re
import socket
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailrace.cli import serve_options
from tailrace.core.errors import InvalidArgumentError, NotFoundError, listing
from tailrace.core.process import thread_limit
from tailrace.formats import files
from tailrace.formats.models import SAVED_MODEL_FILES
from tailrace.serving import config_files, metrics
from tailrace.serving.servables.servable import Servable
from tailrace.serving.server import DRAIN_SECONDS, Load, Server
from tailrace.serving.settings import (
    Batching,
    GrpcOptions,
    Limits,
    Listening,
    Loading,
    Polling,
    RestOptions,
    Tls,
)
from tailrace.serving.versions.manager import config_for
from tailrace.serving.versions.served_model import versions_at

_GRPC_PORT, _REST_PORT = 8500, 8501
_MOST_FOLDERS_SEARCHED = 20
_log = logging.getLogger("tailrace.serving")


def server_for(options: Namespace, load: Load | None = None) -> Server:
    """It has loaded nothing yet."""
    for note in serve_options.without_effect(options):
        _log.info("%s", note)
    _limit_threads(options)
    host, tls = _host(options.host), _tls(options)
    rest_port = _port(options.rest_api_port, _REST_PORT if options.path else 0)
    batching, loading = _batching(options), _loading(options)
    if batching and options.enable_per_model_batching_parameters:
        loading = replace(loading, reads_batching=True, batch_threads=batching.num_batch_threads)
        batching = None
    return Server(
        _config(options),
        grpc=Listening(host, _port(options.port, _GRPC_PORT), tls),
        rest=Listening(host, rest_port, None if options.rest_without_tls else tls),
        grpc_options=GrpcOptions(
            socket_path=options.grpc_socket_path,
            channel_arguments=options.grpc_channel_arguments or (),
            max_threads=options.grpc_max_threads,
            outputs_as_tensor_content=bool(options.enable_serialization_as_tensor_content),
            allows_reload=options.allow_reload,
        ),
        rest_options=RestOptions(
            allows_cors=bool(options.rest_api_enable_cors_support),
            metrics_path=_metrics_path(options, rest_port),
            seconds=options.rest_api_timeout_in_ms / 1e3 if options.rest_api_timeout_in_ms else None,
        ),
        limits=_limits(options),
        batching=batching,
        loading=loading,
        polling=_polling(options),
        drain_seconds=options.drain_seconds or DRAIN_SECONDS,
        load=load or Servable,
    )


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _config(options: Namespace) -> Any:
    if options.path and (options.model_base_path or options.model_config_file):
        raise InvalidArgumentError(
            f"PATH is {options.path!r}, but --model_base_path or --model_config_file names the models too",
            fix="give only one of them; a switch takes its value after =, as in --enable_batching=true",
        )
    if options.model_config_file:
        if options.model_name or options.model_base_path:
            _log.info("--model_name and --model_base_path have no effect with --model_config_file")
        seconds = options.model_config_file_poll_wait_seconds or 0
        return config_files.ModelConfigFile(options.model_config_file, seconds)
    if options.model_config_file_poll_wait_seconds:
        _log.info("--model_config_file_poll_wait_seconds has no effect without --model_config_file")
    if options.model_base_path:
        _require_folder(options.model_base_path)
        return config_for(options.model_name or "default", options.model_base_path)
    if not options.path:
        raise InvalidArgumentError(
            "there is no model to serve", fix="give PATH, --model_base_path or --model_config_file"
        )
    _require_folder(options.path)
    if not versions_at(options.path):
        raise NotFoundError(f"there is no SavedModel in {options.path}", fix=_where_models_are(options.path))
    return config_for(options.model_name or _name_of(options.path), options.path)


def _where_models_are(path: str) -> str:
    folder = files.as_path(path)
    names = files.names_in(folder)[:_MOST_FOLDERS_SEARCHED]
    if inner := [
        name for name in names if files.is_folder(folder / name) and versions_at(f"{folder / name}")
    ]:
        return (
            f"give one of the folders inside it ({listing(inner, most=5)}), or list them in a "
            "--model_config_file; if they are versions of one model, name them 1, 2 and so on"
        )
    return (
        "give the folder that holds saved_model.pb, or the one above its numbered versions; "
        "to wait for a first version, give the folder as --model_base_path"
    )


def _require_folder(path: str) -> None:
    """In a bucket, a folder exists only once something is in it."""
    if isinstance(place := files.as_path(path), Path) and not files.exists(place):
        raise NotFoundError(
            f"{place} does not exist", fix="give the model's folder; in a container, mount it"
        )


def _name_of(path: str) -> str:
    """Its folder's, or the one above if that is a version number, in letters that need no quoting."""
    folder = files.as_path(path)
    if isinstance(folder, Path):
        folder = Path(os.path.normpath(folder.parent if folder.name in SAVED_MODEL_FILES else folder))
    name = folder.parent.name if folder.name.isdecimal() else folder.name
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._") or "default"


def _host(name: str | None) -> str:
    """A name is looked up once, so that both ports are on the same address."""
    if not name or name == "localhost":
        return Listening.host
    try:
        return str(socket.getaddrinfo(name.strip("[]"), None, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, UnicodeError):
        raise InvalidArgumentError(
            f"--host {name!r} is not an address", fix="give one of this machine's, with no port, or 0.0.0.0"
        ) from None


def _port(given: int | str | None, default: int) -> int | None:
    """TF Serving's 0 turns a port off, where the system's takes a free one."""
    return 0 if given == serve_options.ANY_PORT else int(default if given is None else given) or None


def _tls(options: Namespace) -> Tls | None:
    paths = options.tls_cert, options.tls_key, options.tls_ca
    if options.ssl_config_file:
        if any(paths):
            raise InvalidArgumentError("give either --ssl_config_file or --tls-cert and --tls-key, not both")
        return config_files.read_tls(options.ssl_config_file)
    if not any(paths):
        return None
    if not (options.tls_cert and options.tls_key):
        raise InvalidArgumentError("TLS needs both --tls-cert and --tls-key")
    return Tls(*(config_files.read_bytes(path) for path in paths if path))


def _metrics_path(options: Namespace, rest_port: int | None) -> str | None:
    if not options.monitoring_config_file:
        return metrics.DEFAULT_PATH if options.path else None
    if rest_port is None:
        _log.info("--monitoring_config_file has no effect without --rest_api_port")
    return config_files.read_metrics_path(options.monitoring_config_file)


def _limits(options: Namespace) -> Limits:
    names = ("request_bytes", "tensor_bytes", "held_bytes", "waiting_requests", "connections")
    limits = Limits(**_given(seconds=options.timeout, **{x: getattr(options, f"max_{x}") for x in names}))
    if options.max_held_bytes is None:  # Or a request of the size that was just allowed would never fit.
        return replace(limits, held_bytes=max(limits.held_bytes, 2 * limits.request_bytes))
    if options.max_request_bytes is None:
        return replace(limits, request_bytes=min(limits.request_bytes, limits.held_bytes))
    if limits.held_bytes < limits.request_bytes:
        raise InvalidArgumentError("--max-held-bytes is less than --max-request-bytes", fix="raise it")
    return limits


def _batching(options: Namespace) -> Batching | None:
    if options.enable_per_model_batching_parameters and not options.enable_batching:
        _log.info("--enable_per_model_batching_parameters has no effect without --enable_batching")
    if not options.batching_parameters_file:
        return Batching() if options.enable_batching else None
    if not options.enable_batching:
        raise InvalidArgumentError(
            "--batching_parameters_file is set without --enable_batching", fix="add --enable_batching"
        )
    return config_files.read_batching(options.batching_parameters_file)


def _loading(options: Namespace) -> Loading:
    return Loading(
        **_given(tags=options.saved_model_tags and tuple(filter(None, options.saved_model_tags.split(",")))),
        allow_read=tuple(options.allow_read),
        allow_write=tuple(options.allow_write),
        replays_warm_up_requests=options.enable_model_warmup is not False,
        warm_up_iterations=max(1, options.num_request_iterations_for_warmup or 1),
        checks_method_names=bool(options.enable_signature_method_name_check),
        precision=options.precision,
    )


def _polling(options: Namespace) -> Polling:
    micros = options.load_retry_interval_micros
    return Polling(
        **_given(
            seconds=options.file_system_poll_wait_seconds,
            max_load_retries=options.max_num_load_retries,
            load_retry_seconds=micros and max(0, micros / 1e6),
            allows_labels_for_unavailable=options.allow_version_labels_for_unavailable_models,
        )
    )


def _limit_threads(options: Namespace) -> None:
    counts = [options.tensorflow_intra_op_parallelism, options.tensorflow_session_parallelism]
    if path := options.tensorflow_session_config_file:
        config = config_files.read_session_config(path)
        counts.append(config.intra_op_parallelism_threads)
        config.ClearField("intra_op_parallelism_threads")
        if others := [field.name for field, _ in config.ListFields()]:
            _log.info("In --tensorflow_session_config_file, these have no effect: %s", listing(others))
    thread_limit.request_if_open(next((count for count in counts if count and count > 0), 0))
