"""When a long-running process gives its freed memory back."""

from types import SimpleNamespace

from tailrace.core.process import heap_trimming


def test_a_burst_is_given_back_at_rest_or_once_it_is_large(monkeypatch):
    process = SimpleNamespace(now=0, cpu=0, live=100, freed=0)
    clocks = SimpleNamespace(monotonic=lambda: process.now, process_time=lambda: process.cpu)
    trims = []

    def release_freed():
        trims.append(process.now)
        process.freed = 0

    heap = SimpleNamespace(
        resident_bytes=lambda: (process.live + process.freed) << 20, release_freed=release_freed
    )
    monkeypatch.setattr(heap_trimming, "time", clocks)
    monkeypatch.setattr(heap_trimming, "memory", heap)
    trimmer = heap_trimming.HeapTrimmer(256 << 20)
    seconds = [  # each with its share of a core, the megabytes in use, and those newly freed
        *[(0, 100, 10), (1, 100, 200), (0, 100, 0)],
        *[(1, 400, 100), (1, 400, 0), (1, 100, 300), (0, 100, 0)],
        *[(0, 900, 0), (0, 900, 0), (1, 900, 0)],  # A larger model has come, and stays.
    ]
    for cpu, process.live, freed in seconds:
        process.now, process.cpu, process.freed = process.now + 1, process.cpu + cpu, process.freed + freed
        trimmer.check()
    assert trims == [3, 4, 7, 8]
