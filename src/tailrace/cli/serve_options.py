"""The options of `tailrace serve`: every flag of tensorflow_model_server, as it spells them, and our own.

An option that is not given, or is given an empty value, is None.
"""

import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from typing import Any, NamedTuple

from tailrace import __version__
from tailrace.cli.option_types import add_precision, count, positive, seconds, size
from tailrace.core.errors import UnimplementedError

ANY_PORT = "any"
_SUMMARY = "serve models over REST and gRPC, to the clients of TF Serving"
_EPILOG = """\
  TF Serving's other flags are accepted too. Those that cannot change an answer are named at
  start-up, and the rest are refused. Turn a switch off as in --enable_model_warmup=false.

examples:
  tailrace serve my_model
  tailrace serve s3://models/ranker --host 0.0.0.0
  tailrace serve --rest_api_port=8501 --model_name=ranker --model_base_path=/models/ranker
  tailrace serve --model_config_file=models.config --model_config_file_poll_wait_seconds=60
"""


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ArgumentTypeError(f"{text!r} is not true, false, 1 or 0")
    return text.lower() in ("true", "1")


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,19}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _port(text: str) -> int | str:
    if text != ANY_PORT and not (text.isdecimal() and int(text) < 1 << 16):
        raise ArgumentTypeError(f"{text!r} is not a port: use 1 to 65535, 0 for none, or {ANY_PORT}")
    return text if text == ANY_PORT else int(text)


def _pairs(text: str) -> tuple[tuple[str, str], ...]:
    parts = [part.partition("=") for part in text.split(",")]
    if not all(key and sign for key, sign, _ in parts):
        raise ArgumentTypeError(f"{text!r} is not like grpc.max_connection_age_ms=2000,NAME=VALUE")
    return tuple((key, value) for key, _, value in parts)


class _Flag(NamedTuple):
    name: str
    parse: Callable[[str], Any]
    text: str  # What it does, or else why it does nothing, or else why it is refused.
    metavar: str = "N"


_HONOURED = (
    _Flag("port", _port, "for gRPC (default: 8500); 0 turns it off, and 'any' takes a free one"),
    _Flag("rest_api_port", _port, "likewise for REST (default: 8501 with PATH, otherwise 0)"),
    _Flag("grpc_socket_path", str, "serve gRPC on this Unix socket too", "FILE"),
    _Flag("model_name", str, "(default: the name of PATH's folder, otherwise 'default')", "NAME"),
    _Flag("model_base_path", str, "like PATH, but with TF Serving's defaults", "FOLDER"),
    _Flag("model_config_file", str, "a ModelServerConfig, which lists models and their versions", "FILE"),
    _Flag("model_config_file_poll_wait_seconds", _integer, "read that again this often (default: never)"),
    _Flag("file_system_poll_wait_seconds", count, "look for versions this often (default: 1); 0 looks once"),
    _Flag("max_num_load_retries", _integer, "of an unchanged version (default: 5); -1 is no limit"),
    _Flag("load_retry_interval_micros", _integer, "between those (default: a minute)"),
    _Flag("allow_version_labels_for_unavailable_models", _switch, "let a new label name an unloaded version"),
    _Flag("saved_model_tags", str, "the meta graph (default: serve); a lone comma means no tags", "A,B"),
    _Flag("enable_model_warmup", _switch, "replay each version's warm-up requests (default: true)"),
    _Flag("num_request_iterations_for_warmup", _integer, "replay each so many times"),
    _Flag("enable_signature_method_name_check", _switch, "refuse a signature saved for another method"),
    _Flag("enable_batching", _switch, "promise that rows are independent, so any requests may share a call"),
    _Flag("batching_parameters_file", str, "its BatchingParameters", "FILE"),
    _Flag("enable_per_model_batching_parameters", _switch, "use each version's batching_params.pbtxt"),
    _Flag("monitoring_config_file", str, "a MonitoringConfig; with PATH, metrics are on already", "FILE"),
    _Flag("ssl_config_file", str, "an SSLConfig, for both gRPC and REST", "FILE"),
    _Flag("rest_api_timeout_in_ms", count, "the time limit of a REST request (default or 0: --timeout)"),
    _Flag("rest_api_enable_cors_support", _switch, "let web pages of any origin call the server"),
    _Flag("grpc_channel_arguments", _pairs, "options for gRPC itself", "NAME=VALUE,..."),
    _Flag("grpc_max_threads", positive, "the most gRPC requests in progress (default: no limit)"),
    _Flag("enable_serialization_as_tensor_content", _switch, "put gRPC's outputs in tensor_content"),
    _Flag("tensorflow_intra_op_parallelism", _integer, "the threads of one call, as TAILRACE_THREADS"),
    _Flag("tensorflow_session_parallelism", _integer, "the same"),
    _Flag("tensorflow_session_config_file", str, "a ConfigProto, of which that number is used", "FILE"),
)
_WITHOUT_EFFECT = (
    _Flag("rest_api_num_threads", _integer, "one event loop serves all REST connections"),
    _Flag("tensorflow_inter_op_parallelism", _integer, "a call's kernels run in turn, each on all threads"),
    _Flag("thread_pool_factory_config_file", str, "all calls share one pool of threads"),
    _Flag("num_load_threads", _integer, "versions load in the background"),
    _Flag("num_unload_threads", _integer, "a version is freed when its last request ends"),
    _Flag("flush_filesystem_caches", _switch, "no files are kept in memory"),
    _Flag("remove_unused_fields_from_bundle_metagraph", _switch, "a graph's parts are decoded when needed"),
    _Flag("enable_grpc_healthcheck_service", _switch, "the health service is always on"),
    _Flag("enable_profiler", _switch, "there is no profiler service; use `tailrace bench`"),
    _Flag("xla_cpu_compilation_enabled", _switch, "every model is compiled"),
    _Flag("xla_gpu_compilation_enabled", _switch, "models run on the CPU"),
    _Flag("per_process_gpu_memory_fraction", float, "models run on the CPU"),
    _Flag("skip_initialize_tpu", _switch, "models run on the CPU"),
    _Flag("num_tflite_pools", _integer, "TensorFlow Lite is not used"),
    _Flag("num_tflite_interpreters_per_pool", _integer, "TensorFlow Lite is not used"),
)
_REFUSED = (
    _Flag("use_alts_credentials", _switch, "connections are secured by TLS only, as with --tls-cert"),
    _Flag("platform_config_file", str, "its settings are taken only as flags, such as --enable_batching"),
    _Flag("prefer_tflite_model", _switch, "a model.tflite cannot be run, and may give other answers"),
    _Flag("mixed_precision", str, "it is bfloat16; --precision fast multiplies in 16 bits more exactly"),
)


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "serve",
        help=_SUMMARY,
        usage="%(prog)s [PATH] [options]",
        description=f"S{_SUMMARY[1:]}.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    _add_our_own(parser)
    add = parser.add_argument_group("options of TF Serving").add_argument
    add("--version", action="version", version=f"tailrace {__version__}")
    for flag in (*_HONOURED, *_WITHOUT_EFFECT, *_REFUSED):
        shown = flag.text if flag in _HONOURED else SUPPRESS
        metavar = "" if flag.parse is _switch else flag.metavar
        # Our own options have dashes, so these may too.
        for name, text in ({flag.name.replace("_", "-"): SUPPRESS} | {flag.name: shown}).items():
            add(f"--{name}", dest=flag.name, type=_unless_empty(flag.parse), metavar=metavar, help=text)
            if flag.parse is _switch:
                parser.switches.add(f"--{name}")


def _add_our_own(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", metavar="PATH", help="a SavedModel, or a folder of its numbered versions")
    add("--host", metavar="ADDRESS", help="to listen on (default: 127.0.0.1); in a container, use 0.0.0.0")
    add("--tls-cert", metavar="FILE", help="the server's certificate, for both gRPC and REST")
    add("--tls-key", metavar="FILE", help="the certificate's private key")
    add("--tls-ca", metavar="FILE", help="accept only clients whose certificates this authority has signed")
    add("--rest-without-tls", action="store_true", help="secure only gRPC, as TF Serving does")
    for verb in ("read", "write"):
        add(f"--allow-{verb}", action="append", default=[], metavar="PATH", help=f"let ops {verb} in here")
    add("--allow-reload", action="store_true", help="let gRPC clients replace the list of models")
    add("--drain-seconds", type=seconds, metavar="S", help="to finish requests after SIGTERM (default: 20)")
    add("--json", action="store_true", help="print its addresses as JSON, and errors as JSON too")
    add_precision(parser)
    add = parser.add_argument_group("limits").add_argument
    add("--max-request-bytes", type=size, metavar="SIZE", help="of one body or message (default: 64M)")
    add("--max-tensor-bytes", type=size, metavar="SIZE", help="of a request's decoded inputs (default: 1G)")
    add("--max-held-bytes", type=size, metavar="SIZE", help="of all unanswered requests (default: 512M)")
    add("--max-waiting-requests", type=positive, metavar="N", help="in the queue (default: 1024)")
    add("--max-connections", type=positive, metavar="N", help="on each port (default: 1024)")
    add("--timeout", type=seconds, metavar="S", help="for a request with no deadline (default: 30)")


def _unless_empty(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    def value(text: str) -> Any:
        return parse(text) if text else None

    return value


def refuse_unsupported(options: Namespace) -> None:
    for flag in _REFUSED:
        if getattr(options, flag.name):
            raise UnimplementedError(f"--{flag.name} is not supported: {flag.text}", fix="leave it out")


def without_effect(options: Namespace) -> list[str]:
    given = [flag for flag in _WITHOUT_EFFECT if getattr(options, flag.name) is not None]
    return [f"--{flag.name} has no effect: {flag.text}" for flag in given]
