"""What `tailrace score` tells its user: notes, skipped rows, progress and a summary."""

import json
import sys
from collections.abc import Callable
from typing import Any

from tailrace.core.errors import OpError
from tailrace.scoring.job import Job
from tailrace.scoring.writers.destination import Destination

_MOST_BAD_ROWS_KEPT = 100


class Report:
    """All of it goes to standard error, but for a JSON summary when the rows go to a file."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._bad_rows: list[dict[str, Any]] = []
        self.show_progress: Callable[[int, float | None], None] = lambda *_: None

    def progress(self, rows: int, share: float | None) -> None:
        self.show_progress(rows, share)

    def note(self, text: str) -> None:
        if not self._as_json:
            _say(f"note: {text}")

    def skipped(self, error: OpError) -> None:
        *inner, row = error.places or [""]
        cause = f"{' in '.join(inner)}: {error.cause}" if inner else error.cause
        entry = {"row": row, "cause": cause, "fix": error.fix}
        if len(self._bad_rows) < _MOST_BAD_ROWS_KEPT:
            self._bad_rows.append(entry)
        if self._as_json:
            print(json.dumps({"skipped": entry}), file=sys.stderr)
        else:
            _say(f"skipped {row}: {cause}" + (f"; {error.fix}" if error.fix else ""))

    def summarize(self, job: Job, destination: Destination, seconds: float) -> None:
        if self._as_json:
            summary = {"output": destination.name, "rows": job.rows, "skipped_rows": job.skipped_rows}
            summary |= {"seconds": round(seconds, 3), "notes": job.notes, "skipped": self._bad_rows}
            print(json.dumps(summary), file=sys.stderr if destination.is_stream else sys.stdout)
            return
        skipped = f", and skipped {_rows(job.skipped_rows, 'bad row')}" if job.skipped_rows else ""
        _say(f"Scored {_rows(job.rows, 'row')} into {destination.name} in {seconds:.1f} s{skipped}.")


def _rows(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _say(line: str) -> None:
    if not line.isprintable():
        from tailrace.cli.display import printable

        line = printable(line).replace("\n", "\\n")
    sys.stderr.write(f"{line}\n")  # In one piece, since the reading thread has notes too.
