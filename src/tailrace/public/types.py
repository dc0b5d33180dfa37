"""`tr.types`: names for annotations and `isinstance`."""

from types import SimpleNamespace

import numpy as np

from tailrace.api.distribute.values import Mirrored, PerReplica
from tailrace.api.functions.calls import GraphCallable
from tailrace.api.functions.concrete_function import ConcreteFunction
from tailrace.api.functions.function import Function
from tailrace.api.functions.function_type import FunctionType
from tailrace.api.functions.trace_type import SupportsTracingProtocol, TraceType
from tailrace.core.tensor import TensorLike

__all__ = ["experimental"]

experimental = SimpleNamespace(
    Callable=GraphCallable,
    ConcreteFunction=ConcreteFunction,
    FunctionType=FunctionType,
    GenericFunction=Function,
    PolymorphicFunction=Function,
    SupportsTracingProtocol=SupportsTracingProtocol,
    TensorLike=TensorLike
    | int
    | float
    | bool
    | str
    | bytes
    | complex
    | tuple
    | list
    | np.ndarray
    | np.generic,
    TraceType=TraceType,
    distributed=SimpleNamespace(Mirrored=Mirrored, PerReplica=PerReplica),
)
