import random
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from tailrace.core import errors
from tailrace.storage import transfers
from tailrace.storage.caches import BlockCache, ExpiringCache

DATA = bytes(range(22))


class Clock:
    now = 0

    def __call__(self):
        return self.now


class Source:
    def __init__(self, data=DATA):
        self.data, self.fetches = data, []

    def __call__(self, offset, size):
        self.fetches.append((offset, size))
        return self.data[offset : offset + size]


def test_age():
    """CACHE-1"""
    cache = ExpiringCache(5, 0, clock := Clock())
    cache.put("a", 1)
    cache.put("b", 2)
    clock.now = 5
    assert cache.get("a") == 1
    cache.put("b", 3)
    clock.now = 5.01
    assert (cache.get("a"), cache.get("b")) == (None, 3)


def test_limits():
    """CACHE-1, CACHE-2"""
    never, unbounded, small = ExpiringCache(0, 9), ExpiringCache(99, 0), ExpiringCache(99, 2)
    never.put("a", 1)
    assert never.get("a") is None
    for key in range(2000):
        unbounded.put(key, key)
    assert unbounded.get(0) == 0
    for key in "abac":
        small.put(key, key)
    small.get("a")
    small.put("d", "d")
    assert list(map(small.get, "abcd")) == ["a", None, None, "d"]


def test_removing_and_computing():
    """CACHE-3"""
    cache = ExpiringCache(99, 0)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("a", lambda: 1 / 0)
    assert [cache.get_or_compute("a", lambda x=x: x) for x in (1, 2)] == [1, 1]
    assert [cache.delete("a"), cache.delete("a")] == [True, False]
    assert cache.get_or_compute("a", lambda: cache.delete("a") or "outdated") and cache.get("a") is None
    cache.put("b", 1)
    cache.clear()
    assert cache.get("b") is None


def test_each_block_is_fetched_once():
    """CACHE-4"""
    cache, source, together = BlockCache(8, 99), Source(), threading.Barrier(6)

    def read(offset):
        together.wait()
        return cache.read("f", offset, 6, lambda *span: (threading.Event().wait(0.01), source(*span))[1])

    with pytest.raises(ZeroDivisionError):
        cache.read("f", 0, 1, lambda *_: 1 / 0)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(read, range(3, 9))) == [DATA[at : at + 6] for at in range(3, 9)]
    assert sorted(source.fetches) == [(0, 8), (8, 8)]


@pytest.mark.parametrize("sizes", [(0, 99), (8, 0), (2, 4)])
def test_bypassing(sizes):
    """CACHE-5"""
    cache, source = BlockCache(*sizes), Source()
    assert [cache.read("f", 3, size, source) for size in (5, 0, 5)] == [DATA[3:8], b"", DATA[3:8]]
    assert (source.fetches, cache.size) == ([(3, 5)] * 2, 0)


def test_eviction():
    """CACHE-6"""
    cache, source = BlockCache(8, 16), Source()
    for offset in (0, 8, 0, 16, 0):
        cache.read("f", offset, 1, source)
    assert cache.size == 14
    cache.read("f", 8, 1, source)
    assert [offset for offset, _ in source.fetches] == [0, 8, 16, 8]


def test_short_blocks():
    """CACHE-7"""
    cache = BlockCache(8, 99)
    assert cache.read("f", 20, 30, Source()) == DATA[20:]
    for offset in (22, 40):
        with pytest.raises(errors.OutOfRangeError):
            cache.read("f", offset, 1, Source())
    with pytest.raises(errors.InternalError):
        cache.read("f", 0, 1, Source(DATA[:5]))


@pytest.mark.parametrize(("staleness", "left"), [(5, 8), (0, 24)])
def test_staleness(staleness, left):
    """CACHE-8"""
    cache = BlockCache(8, 99, staleness, clock := Clock())
    for clock.now, name, offset in ((0, "f", 0), (5, "f", 8), (5, "g", 0)):
        cache.read(name, offset, 1, Source())
    assert cache.size == 24
    clock.now = 6
    assert cache.size == left


def test_signatures():
    """CACHE-9"""
    cache = BlockCache(8, 99)
    assert cache.validate("f", 1)
    for name in "fgh":
        cache.read(name, 0, 1, Source(), 1)
    assert (cache.validate("f", 1), cache.size) == (True, 24)
    assert (cache.validate("f", 2), cache.size) == (False, 16)
    cache.remove("g")
    assert (cache.size, cache.read("h", 0, 1, None, 1)) == (8, DATA[:1])
    assert cache.read("h", 0, 1, Source(b"new"), 2) == b"n"


def test_downloads_give_each_span(monkeypatch):
    monkeypatch.setattr(transfers, "_LEAST_REQUEST_BYTES", 16)
    monkeypatch.setattr(transfers, "_MOST_GAP_BYTES", 4)
    rng = random.Random(2)
    for _ in range(100):
        source, cuts = Source(rng.randbytes(300)), sorted(rng.choices(range(301), k=12))
        spans = rng.sample([(a, b - a) for a, b in pairwise(cuts)], 7)
        with transfers.running([download := transfers.Download("f", source, spans)]):
            for offset, size in spans:
                assert b"".join(download.take(offset, size)) == source.data[offset : offset + size]
        assert sum(size for _, size in source.fetches) <= sum(size + 4 for _, size in spans)
        assert not any(download.covers(*span) for span in spans if span[1])  # Nothing is kept.
