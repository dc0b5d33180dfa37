"""`tr.compat.v1.app`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tailrace.compat.v1 import flags as flags
from tailrace.core.process.extras import require


def run(main: Callable[[list[str]], Any] | None = None, argv: Sequence[str] | None = None) -> None:
    """Parse the flags, call `main`, by default the script's, with the other arguments, and exit."""
    require("absl.app", "compat.v1.app").run(
        main or sys.modules["__main__"].main, argv, lambda given: flags.FLAGS(given, known_only=True)
    )
