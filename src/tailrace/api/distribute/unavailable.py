"""Strategies that tailrace lacks. Libraries test for them and derive from them, so the classes exist."""

from typing import Any

from tailrace.api.distribute.strategy import Strategy
from tailrace.core.errors import UnimplementedError


class TPUStrategy(Strategy):
    """It cannot be made."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnimplementedError("tailrace does not run on TPUs", fix="use the default strategy")


class MultiWorkerMirroredStrategy(Strategy):
    """It cannot be made."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnimplementedError(
            "tailrace has no MultiWorkerMirroredStrategy",
            fix="use MirroredStrategy in one process, or tailrace.collectives.join_mpi across processes",
        )
