"""`tr.data.Options`. Each is a view of the message in which a dataset keeps them.

They are hints about speed and placement. Elements always come in their deterministic order.
"""

from enum import Enum, IntEnum
from typing import Any, ClassVar, Self

from tailrace.core.errors import invalid
from tailrace.core.protos import data as protos


class AutoShardPolicy(IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(Enum):
    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Option:
    """It is None until it is set. `field` is its name in the message, if that differs."""

    def __init__(self, kind: Any, field: str = "") -> None:
        self._kind, self._field = kind, field

    def __set_name__(self, owner: type, name: str) -> None:
        self._name, self._field = name, self._field or name

    def __get__(self, options: "_Group | None", owner: type) -> Any:
        if options is None:
            return self
        value = getattr(message := options._message, self._field)
        if hasattr(self._kind, "_of"):
            return self._kind._of(value, options._is_mutable)
        if self._kind is list:
            return list(value) or None
        if message.DESCRIPTOR.fields_by_name[self._field].has_presence and not message.HasField(self._field):
            return None
        return self._kind(value)

    def __set__(self, options: "_Group", value: Any) -> None:
        if not options._is_mutable:
            raise invalid("a dataset's options cannot be changed", fix="pass new ones to with_options")
        if not isinstance(value, self._kind):
            raise invalid(f"{self._name} must be a {self._kind.__name__}, but is {value!r}", also=TypeError)
        if isinstance(value, _Group):
            getattr(options._message, self._field).CopyFrom(value._message)
        elif isinstance(value, list):
            getattr(options._message, self._field)[:] = value
        else:
            setattr(options._message, self._field, value.value if isinstance(value, Enum) else value)


class _Group:
    __slots__ = ("_is_mutable", "_message")
    _field: ClassVar[str] = ""  # of the whole message

    def __init__(self) -> None:
        whole = protos.Options()
        self._message, self._is_mutable = getattr(whole, self._field) if self._field else whole, True

    @classmethod
    def _of(cls, message: Any, is_mutable: bool) -> Self:
        options = object.__new__(cls)
        options._message, options._is_mutable = message, is_mutable
        return options

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._values() == other._values()

    def _values(self) -> list[Any]:
        return [getattr(self, name) for name, x in vars(type(self)).items() if isinstance(x, _Option)]


class AutotuneOptions(_Group):
    __slots__ = ()
    _field = "autotune_options"
    enabled = _Option(bool)
    cpu_budget = _Option(int)
    ram_budget = _Option(int)
    autotune_algorithm = _Option(AutotuneAlgorithm)
    initial_parallelism = _Option(int)
    min_parallelism = _Option(int)


class DistributeOptions(_Group):
    __slots__ = ()
    _field = "distribute_options"
    auto_shard_policy = _Option(AutoShardPolicy)
    num_devices = _Option(int)


class OptimizationOptions(_Group):
    __slots__ = ()
    _field = "optimization_options"
    apply_default_optimizations = _Option(bool)
    filter_fusion = _Option(bool)
    filter_parallelization = _Option(bool)
    inject_prefetch = _Option(bool)
    map_and_batch_fusion = _Option(bool)
    map_and_filter_fusion = _Option(bool)
    map_fusion = _Option(bool)
    map_parallelization = _Option(bool)
    noop_elimination = _Option(bool)
    parallel_batch = _Option(bool)
    seq_interleave_prefetch = _Option(bool)
    shuffle_and_repeat_fusion = _Option(bool)


class ServiceOptions(_Group):
    __slots__ = ()
    _field = "service_options"
    pinned = _Option(bool)


class ThreadingOptions(_Group):
    __slots__ = ()
    _field = "threading_options"
    max_intra_op_parallelism = _Option(int)
    private_threadpool_size = _Option(int)


class Options(_Group):
    """Settings for a whole pipeline, which `with_options` attaches. None of them changes an element."""

    __slots__ = ()
    autotune = _Option(AutotuneOptions, "autotune_options")
    dataset_name = _Option(str)
    deterministic = _Option(bool)
    experimental_deterministic = _Option(bool, "deterministic")
    experimental_distribute = _Option(DistributeOptions, "distribute_options")
    experimental_external_state_policy = _Option(ExternalStatePolicy, "external_state_policy")
    experimental_optimization = _Option(OptimizationOptions, "optimization_options")
    experimental_service = _Option(ServiceOptions, "service_options")
    experimental_slack = _Option(bool, "slack")
    experimental_symbolic_checkpoint = _Option(bool, "symbolic_checkpoint")
    experimental_threading = _Option(ThreadingOptions, "threading_options")
    experimental_warm_start = _Option(bool, "warm_start")
    framework_type = _Option(list)
    threading = _Option(ThreadingOptions, "threading_options")

    def merge(self, options: "Options") -> "Options":
        """New ones, in which those of `options` win."""
        if not isinstance(options, Options):
            raise invalid(f"expected Options, but got {options!r}", also=TypeError)
        return Options._parse(self._serialize() + options._serialize(), is_mutable=True)

    def _serialize(self) -> bytes:
        return self._message.SerializeToString(deterministic=True)

    @classmethod
    def _parse(cls, serialized: bytes, is_mutable: bool) -> "Options":
        return cls._of(protos.Options.FromString(serialized), is_mutable)
