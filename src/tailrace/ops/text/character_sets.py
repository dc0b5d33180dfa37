"""Sets of code points, as sorted ranges, and the UTF-8 sequences that spell them.

The RE2 library says which characters a name stands for and which differ only in case, so the
answers follow its version of Unicode and there are no tables to keep up here.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import re2

Ranges: TypeAlias = tuple[tuple[int, int], ...]  # Each has its first and last member.

LAST = 0x10FFFF
_ASCII, _CASED = 0x80, 0x20000  # No later character has a case.
_TAIL = (0x80, 0xBF)
# For all that lies beyond ASCII, RE2 takes these, which let some overlong sequences through.
_ANY_SEQUENCE = ((0xC2, 0xDF), _TAIL), ((0xE0, 0xEF), _TAIL, _TAIL), ((0xF0, 0xF4), _TAIL, _TAIL, _TAIL)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return tuple(merged)


def complement(ranges: Ranges) -> Ranges:
    gaps = zip(
        [0, *(last + 1 for _, last in ranges)], [*(first - 1 for first, _ in ranges), LAST], strict=True
    )
    return tuple((first, last) for first, last in gaps if first <= last)


@lru_cache(256)
def named(name: str) -> Ranges:
    r"""The members of `\d`, `[:alpha:]`, `\p{Greek}` or the like."""
    return _members(f"[{name}]", LAST + 1 if name.startswith(r"\p") else _ASCII)


@lru_cache(256)
def in_any_case(ranges: Ranges) -> Ranges:
    if not ranges:
        return ranges
    listed = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in ranges)
    return union(ranges + _members(f"(?i)[{listed}]", _CASED))


def _members(pattern: str, count: int) -> Ranges:
    """Which of the first `count` code points a pattern matches."""
    runs = (match[0] for match in re2.finditer(f"{pattern}+".encode(), _alphabet(count)))
    texts = (run.decode(errors="surrogatepass") for run in runs)
    return tuple((ord(text[0]), ord(text[-1])) for text in texts)


@lru_cache(1)
def _alphabet(count: int) -> bytes:
    text = np.arange(count, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    return text.encode(errors="surrogatepass")


def utf8_sequences(first: int, last: int) -> Iterator[Ranges]:
    """Spell a range of characters as sequences that have a range of values for each byte."""
    if (first, last) == (_ASCII, LAST):
        yield from _ANY_SEQUENCE
        return
    cuts = [0x7F, 0x7FF, 0xFFFF]  # Where the number of bytes changes.
    for bits in (6, 12, 18) if last >= _ASCII else ():
        # Once a byte varies, each of the later ones must take all of its values.
        low = (1 << bits) - 1
        if first >> bits != last >> bits:
            cuts += [first | low] if first & low else []
            cuts += [(last & ~low) - 1] if ~last & low else []
    for cut in cuts:
        if first <= cut < last:
            yield from utf8_sequences(first, cut)
            yield from utf8_sequences(cut + 1, last)
            return
    yield tuple(zip(*(chr(end).encode(errors="surrogatepass") for end in (first, last)), strict=True))
