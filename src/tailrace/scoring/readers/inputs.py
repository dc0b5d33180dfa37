from collections.abc import Sequence
from typing import NamedTuple

from tailrace.scoring.readers.options import ReadOptions


class Input(NamedTuple):
    name: str
    size: int | None = None


def list_inputs(names: Sequence[str], options: ReadOptions) -> list[Input]:
    return [Input(name) for name in names]
