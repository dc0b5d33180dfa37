"""The kinds of value that options take, as argparse's `type` functions."""

import math
from argparse import ArgumentParser, ArgumentTypeError


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a positive number")


def count(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def size(text: str) -> int:
    from tailrace.core.process.memory_budget import parse_size

    if not (parsed := parse_size(text)):
        raise ArgumentTypeError(f"{text!r} is not a size, such as 512M or 8G")
    return parsed


def precision(text: str) -> str:
    from tailrace.compiler.backend import PRECISIONS

    if text not in PRECISIONS:
        raise ArgumentTypeError(f"{text!r} is not a precision; use {' or '.join(PRECISIONS)}")
    return text


def add_precision(command: ArgumentParser) -> None:
    command.add_argument(
        "--precision",
        type=precision,
        metavar="NAME",
        help="float32, or fast, which multiplies in 16 bits (default: TAILRACE_PRECISION, or float32)",
    )
