"""What the operator has chosen, from flags and files, in the form that each part of the server takes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    request_bytes: int = 64 << 20  # of one body or message
    tensor_bytes: int = 1 << 30  # of one request's inputs, once they are decoded
    held_bytes: int = 512 << 20  # of all the requests that are being read, are waiting or are running
    waiting_requests: int = 1024
    connections: int = 1024
    seconds: float = 30.0  # for a request with no deadline of its own

    @property
    def most_charged(self) -> int:
        """A lone request or answer may exceed `held_bytes`, but must not shut out the small ones after it."""
        return self.held_bytes * 7 // 8


@dataclass(frozen=True)
class Batching:
    """TF Serving's batching parameters. With them, the operator promises that rows are independent."""

    max_batch_size: int = 1000
    batch_timeout_micros: int = 0
    max_enqueued_batches: int = 10
    num_batch_threads: int | None = None
    allowed_batch_sizes: tuple[int, ...] = ()
    pad_variable_length_inputs: bool = False
    enable_large_batch_splitting: bool = False
    max_execution_batch_size: int | None = None


@dataclass(frozen=True)
class Loading:
    tags: tuple[str, ...] = ("serve",)
    allow_read: tuple[str, ...] = ()
    allow_write: tuple[str, ...] = ()
    replays_warm_up_requests: bool = True
    warm_up_iterations: int = 1
    checks_method_names: bool = False  # A signature answers only the kind of request that it was saved for.
    reads_batching: bool = False  # from each version's batching_params.pbtxt
    batch_threads: int | None = None  # that those versions share
    precision: str | None = None  # None leaves it to TAILRACE_PRECISION.


@dataclass(frozen=True)
class Polling:
    seconds: float = 1.0  # between looks at the base paths. With 0 or less they are read once.
    max_load_retries: int = 5
    load_retry_seconds: float = 60.0
    allows_labels_for_unavailable: bool = False
    settle_seconds: float = 1.0  # for which a version's files must stay unchanged before it is loaded
    doubt_seconds: float = 60.0  # the same, if they show a sign of an unfinished copy


@dataclass(frozen=True)
class Tls:
    """Each is PEM text. With an authority, clients must show a certificate that it has signed."""

    certificate: bytes
    key: bytes
    client_authority: bytes | None = None


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int | None = 0  # 0 takes any free one, and None none.
    tls: Tls | None = None


@dataclass(frozen=True)
class GrpcOptions:
    socket_path: str | None = None  # of a Unix socket, which is served as well as the port
    channel_arguments: tuple[tuple[str, str], ...] = ()
    max_threads: int | None = None
    outputs_as_tensor_content: bool = False
    allows_reload: bool = False  # Whoever may reload the configuration can make the server read any model.


@dataclass(frozen=True)
class RestOptions:
    allows_cors: bool = False
    metrics_path: str | None = None
    seconds: float | None = None  # for a request, in place of Limits.seconds
    header_seconds: float = 10.0  # for a TLS handshake, and for a request's headers
    transfer_seconds: float = 60.0  # for a client to send a body, and to read an answer
    idle_seconds: float = 650.0  # Longer than load balancers keep a connection, so that they close it first.
