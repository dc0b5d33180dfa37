"""The `tailrace` command. Each subcommand is a module, imported only when it is chosen."""

import importlib
import json
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from tailrace.cli.parser import build_parser
from tailrace.core.errors import OpError, exception_type_from_error_code


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    try:
        with _progress(sys.argv if argv is None else argv):
            importlib.import_module(f"tailrace.cli.{options.command.replace('-', '_')}").main(options)
        sys.stdout.flush()
    except OpError as error:
        _report(exception_type_from_error_code(error.error_code).__name__, error.message, options.json)
        return 1
    except MemoryError as error:
        _report("ResourceExhaustedError", f"out of memory: {error}", options.json)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        return 141
    return 0


def _progress(words: Sequence[str]) -> AbstractContextManager[None]:
    if not any("://" in word for word in words):
        return nullcontext()
    from tailrace.cli.progress import showing_transfers

    return showing_transfers()


def _report(kind: str, message: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"error": kind, "message": message}), file=sys.stderr)
        return
    from tailrace.cli.display import console, text

    console(stderr=True).print(text(f"{kind}: ", "bold red") + text(message), soft_wrap=True)
