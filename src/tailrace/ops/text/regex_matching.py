"""Run a pattern's instructions over strings, in time linear in their length.

A string is first read backwards by a deterministic automaton. Its state at a position is the set of BYTE
instructions that can take the byte there and still go on to a match. That settles a full match, and where
matches start. To find where one ends, and its groups, the instructions are then followed forwards, taking at
each byte the first choice that is in the set. No byte is tried twice, even over many matches.

States are made when they are first reached, and kept in a `Cache` of fixed size, which is emptied when it is
full. So a byte costs one lookup, or at worst a visit to every instruction. A long string is read in blocks:
only the set at the end of each is kept, and the rest of the block is worked out again when it is needed.
"""

from typing import NamedTuple

from tailrace.core.routines import (
    MASK64,
    U64,
    Bools,
    Bytes,
    Int32s,
    Int64s,
    UInt64s,
    bit_length,
    copy,
    i64,
    inlined,
    rare,
    routine,
    routine_with_work,
)
from tailrace.ops.text.string_arrays import MAX_TEXT_BYTES

# The kinds of instruction. Their operands are a set of bytes, the second choice, a bit for each pair of
# sides between which the way is open, and a place among the groups' starts and stops.
BYTE, SPLIT, CHECK, SAVE, MATCH = range(5)
# What may lie on either side of a position.
SIDES = 4
EDGE, NEWLINE, WORD, OTHER = range(SIDES)

_TURNS_FOR_A_BYTE = 3
BLOCK = 1024
# A state is the start of its row of transitions, plus these flags. 0 stands for one not yet worked out.
_STARTS = 1  # A match starts just after this position.
_EMPTY = 2
FLAGS = _STARTS | _EMPTY
_COUNT, _STAMP = range(2)


class Automaton(NamedTuple):
    code: Int32s  # For each instruction its kind, the next, its operand, and where its `sources` start.
    sources: Int32s  # The instructions that lead to each.
    classes: Bytes  # Of each byte. No instruction tells the members of a class apart.
    sides: Bytes  # Of each class. The last class stands for the edge of the string.
    accepts: Bytes  # Whether each set of bytes has each class.
    words: int  # The size of a state's set. The last word has its flags, and the side that its byte is.
    shift: int  # A row of transitions has 1 << shift cells.


class Cache(NamedTuple):
    """One call at a time may use it. Only the arrays in STARTS_AS_ZEROS need a first value."""

    transitions: Int32s
    sets: UInt64s  # The first is the one being made.
    states: Int32s  # A hash table, by set.
    counters: Int64s
    marks: Int64s  # The stamp of the search that last visited each instruction.
    stack: Int32s
    trail: Int32s  # The states at the position before a block, and at those within it.


STARTS_AS_ZEROS = "states", "counters", "marks"


def _intern(automaton: Automaton, cache: Cache) -> int:
    """The state for the set being made. There must be room for one more."""
    words, sets, mask = automaton.words, cache.sets, len(cache.states) - 1
    mixed: U64 = 0
    for word in sets[0:words]:
        mixed = ((mixed ^ mixed >> 32 ^ word) * 0x9E3779B97F4A7C15) & MASK64
    cell = i64(mixed >> 32) & mask
    while cache.states[cell] != 0:
        at = (cache.states[cell] >> automaton.shift) * words
        if sets[at : at + words] == sets[0:words]:
            return cache.states[cell]
        cell = cell + 1 & mask
    number = cache.counters[_COUNT] + 1
    cache.counters[_COUNT] = number
    copy(sets, number * words, sets, 0, words)
    for at in range(number << automaton.shift, number + 1 << automaton.shift):
        cache.transitions[at] = 0
    cache.states[cell] = number << automaton.shift | i64(sets[words - 1]) & FLAGS
    return cache.states[cell]


@rare
def _resume(automaton: Automaton, cache: Cache, sets: UInt64s, at: int, room: int) -> int:
    """The state whose set is at this place, with room in the cache for so many more."""
    copy(cache.sets, 0, sets, at, at + automaton.words)
    if cache.counters[_COUNT] + room + 3 > len(cache.transitions) >> automaton.shift:
        for cell in range(len(cache.states)):
            cache.states[cell] = 0
        cache.counters[_COUNT] = 0
    if cache.counters[_COUNT] == 0:
        # The first state is always that at the end of a string, whose set is all zeros.
        for word in range(automaton.words):
            cache.sets[2 * automaton.words + word], cache.sets[word] = cache.sets[word], 0
        _intern(automaton, cache)
        copy(cache.sets, 0, cache.sets, 2 * automaton.words, 3 * automaton.words)
    return _intern(automaton, cache)


@inlined
def _at_end(automaton: Automaton, cache: Cache, room: int) -> int:
    if not 0 < cache.counters[_COUNT] <= (len(cache.transitions) >> automaton.shift) - room - 3:
        for word in range(automaton.words):
            cache.sets[word] = 0
        _resume(automaton, cache, cache.sets, 0, room)
    return 1 << automaton.shift


@rare
def _add_transition(automaton: Automaton, cache: Cache, state: int, byte_class: int) -> int:
    """Search backwards from the state's set, and from MATCH, to the instructions that take a byte."""
    code, sets, stack, last = automaton.code, cache.sets, cache.stack, automaton.words - 1
    at = (state >> automaton.shift) * automaton.words
    side, stamp = automaton.sides[byte_class], cache.counters[_STAMP] + 1
    cache.counters[_STAMP] = stamp
    sides = side * SIDES + (i64(sets[at + last]) >> 2)
    stack[0], depth, flags = len(code) // 4 - 2, 1, _EMPTY
    for word in range(last):
        bits: U64 = sets[at + word]
        sets[word] = 0
        while bits != 0:
            bit = bit_length(bits) - 1
            bits ^= (1 << bit) & MASK64
            stack[depth] = 64 * word + bit
            depth += 1
    while depth > 0:
        depth -= 1
        target = stack[depth]
        if target == 0:
            flags |= _STARTS
        for source in automaton.sources[code[4 * target + 3] : code[4 * target + 7]]:
            kind, operand = code[4 * source], code[4 * source + 2]
            if kind == BYTE:
                if automaton.accepts[operand * len(automaton.sides) + byte_class] != 0:
                    sets[source >> 6] |= (1 << (source & 63)) & MASK64
                    flags &= _STARTS
            elif cache.marks[source] != stamp and (kind != CHECK or operand >> sides & 1 != 0):
                cache.marks[source], stack[depth] = stamp, source
                depth += 1
    sets[last] = side << 2 | flags
    earlier = _intern(automaton, cache)
    cache.transitions[state + byte_class] = earlier
    return earlier


@inlined
def _step(automaton: Automaton, cache: Cache, state: int, byte_class: int) -> int:
    earlier = cache.transitions[state + byte_class]
    if earlier != 0:
        return earlier
    return _add_transition(automaton, cache, state, byte_class)


@inlined
def _step_anywhere(automaton: Automaton, cache: Cache, state: int, byte_class: int) -> int:
    """Like `_step`, but it may empty the cache, after which no other state is valid."""
    earlier = cache.transitions[state + byte_class]
    if earlier != 0:
        return earlier
    state = _resume(automaton, cache, cache.sets, (state >> automaton.shift) * automaton.words, 1)
    return _add_transition(automaton, cache, state, byte_class)


@routine
def match_all(data: Bytes, offsets: Int64s, automaton: Automaton, cache: Cache, matches: Bools) -> None:
    """The code must be anchored at both ends."""
    at_end, edge = _at_end(automaton, cache, 0), len(automaton.sides) - 1
    for row in range(len(offsets) - 1):
        text, state = data[offsets[row] : offsets[row + 1]], at_end
        at = len(text)
        while at > 0 and state & _EMPTY == 0:
            at -= 1
            state = _step_anywhere(automaton, cache, state, automaton.classes[text[at]])
        matches[row] = state & _EMPTY == 0 and _step_anywhere(automaton, cache, state, edge) & _STARTS != 0


@inlined
def _trace(text: Bytes, first: int, automaton: Automaton, cache: Cache, checkpoints: UInt64s) -> None:
    """Fill the trail for the block that starts here. Those after it must have been traced."""
    trail, words, top = cache.trail, automaton.words, min(first + BLOCK - 1, len(text))
    if top == len(text):
        state = _at_end(automaton, cache, top - first + 1)
    else:
        state = _resume(automaton, cache, checkpoints, first // BLOCK * words, BLOCK)
    block = text[first:top]
    trail[len(block) + 1] = state
    for at in range(len(block) - 1, -1, -1):
        state = _step(automaton, cache, state, automaton.classes[block[at]])
        trail[at + 1] = state
    if first == 0:
        trail[0] = _step(automaton, cache, state, len(automaton.sides) - 1)
    else:
        trail[0] = _step(automaton, cache, state, automaton.classes[text[first - 1]])
        at = (trail[0] >> automaton.shift) * words
        copy(checkpoints, (first // BLOCK - 1) * words, cache.sets, at, at + words)


@rare
def _trace_long(text: Bytes, first: int, automaton: Automaton, cache: Cache, checkpoints: UInt64s) -> None:
    """For a string of several blocks."""
    _trace(text, first, automaton, cache, checkpoints)


def _side(automaton: Automaton, text: Bytes, at: int) -> int:
    return automaton.sides[automaton.classes[text[at]]] if 0 <= at < len(text) else EDGE


def _follow(
    text: Bytes, at: int, automaton: Automaton, cache: Cache, checkpoints: UInt64s, groups: Int64s
) -> int:
    """Where the match that starts here ends. The trail moves on from this block to the end's."""
    code, stack, stamp = automaton.code, cache.stack, cache.counters[_STAMP] + 1
    # The stack has the choices not yet tried, and the complement of each SAVE's operand on the way.
    index, depth = 0, 0
    while True:
        kind, following, operand = code[4 * index], code[4 * index + 1], code[4 * index + 2]
        if kind == BYTE:
            state = cache.trail[(at & BLOCK - 1) + 1]
            bits: U64 = cache.sets[(state >> automaton.shift) * automaton.words + (index >> 6)]
            is_open = bits >> (index & 63) & 1 != 0
        else:
            is_open = cache.marks[index] != stamp
            cache.marks[index] = stamp
            if kind == CHECK and is_open and operand != (1 << SIDES * SIDES) - 1:
                sides = _side(automaton, text, at - 1) * SIDES + _side(automaton, text, at)
                is_open = operand >> sides & 1 != 0
        if not is_open:
            following = -1
            while following < 0:
                depth -= 1
                following = stack[depth]
        elif kind in (SPLIT, SAVE):
            stack[depth] = operand if kind == SPLIT else ~operand
            depth += 1
        elif kind != CHECK:
            while depth > 0:
                depth -= 1
                if stack[depth] < 0:
                    groups[~stack[depth]] = at
            if kind == MATCH:
                cache.counters[_STAMP] = stamp
                return at
            at, stamp = at + 1, stamp + 1
            if at & BLOCK - 1 == 0:
                cache.counters[_STAMP] = stamp
                _trace_long(text, at, automaton, cache, checkpoints)
                stamp = cache.counters[_STAMP] + 1
        index = following


def _character_size(text: Bytes, at: int) -> int:
    """As RE2 counts it: a surrogate is a character, and so is each other byte that is not UTF-8."""
    if at + 1 >= len(text) or text[at] < 0xC2:
        return 1
    start, size = text[at] << 8 | text[at + 1], 2 + (text[at] >= 0xE0) + (text[at] >= 0xF0)
    if at + size > len(text) or 0xE000 <= start < 0xE0A0 or 0xF000 <= start < 0xF090 or start >= 0xF490:
        return 1
    for byte in text[at + 1 : at + size]:
        if byte & 0xC0 != 0x80:
            return 1
    return size


class Rewrite(NamedTuple):
    pieces: Int64s  # Each is a start and stop in `text`, or -1 and the place of a group's start.
    text: Bytes
    is_global: bool


@inlined
def _append(target: Bytes, size: int, source: Bytes, start: int, stop: int) -> int:
    if start < stop and size + stop - start <= len(target):
        copy(target, size, source, start, stop)
    return size + stop - start


@routine_with_work(lambda data, *_: _TURNS_FOR_A_BYTE * len(data))
def replace_all(
    data: Bytes,
    offsets: Int64s,
    automaton: Automaton,
    cache: Cache,
    checkpoints: UInt64s,
    groups: Int64s,
    rewrite: Rewrite,
    new_offsets: Int64s,
    new_data: Bytes,
) -> int:
    """Returns the size of the new strings. If there is less room than that, not all are written."""
    size, trail, pieces = 0, cache.trail, rewrite.pieces
    new_offsets[0] = 0
    for row in range(len(offsets) - 1):
        text = data[offsets[row] : offsets[row + 1]]
        for first in range(len(text) & -BLOCK, 0, -BLOCK):
            _trace_long(text, first, automaton, cache, checkpoints)
        _trace(text, 0, automaton, cache, checkpoints)
        first, at, copied, last_end = 0, 0, 0, -1
        while at <= len(text):
            if at >= first + BLOCK:
                first += BLOCK
                _trace_long(text, first, automaton, cache, checkpoints)
            stop = min(first + BLOCK, len(text) + 1)
            for state in trail[at - first : stop - first]:
                if state & _STARTS != 0:
                    break
                at += 1
            if at == stop:
                continue
            for place in range(2, len(groups)):
                groups[place] = 0
            end = _follow(text, at, automaton, cache, checkpoints, groups)
            first, groups[0], groups[1] = end & -BLOCK, at, end
            if end != last_end:  # An empty match right after another does not count.
                size = _append(new_data, size, text, copied, at)
                for piece in range(0, len(pieces), 2):
                    start, stop = pieces[piece], pieces[piece + 1]
                    if start < 0:
                        size = _append(new_data, size, text, groups[stop], groups[stop + 1])
                    else:
                        size = _append(new_data, size, rewrite.text, start, stop)
                if size > MAX_TEXT_BYTES:
                    return size
                copied, last_end = end, end
                if not rewrite.is_global:
                    break
            at = end if at < end else at + _character_size(text, at)
        size = _append(new_data, size, text, copied, len(text))
        new_offsets[row + 1] = size
    return size
