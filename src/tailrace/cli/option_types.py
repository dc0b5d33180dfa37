"""The kinds of value that options take, as argparse's `type` functions."""

import math
from argparse import ArgumentTypeError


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
