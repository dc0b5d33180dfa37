from tailrace.core.caches import BoundedCache


def test_a_full_cache_forgets_its_oldest_entries():
    cache = BoundedCache(4)
    assert [cache.put(k, -k) for k in range(4)] == [0, -1, -2, -3]
    cache.put(0, "replaced")
    assert len(cache) == 4
    cache.put(4, -4)
    assert cache == {2: -2, 3: -3, 4: -4}


def test_no_capacity_is_ever_exceeded():
    for capacity in range(1, 8):
        cache = BoundedCache(capacity)
        for k in range(50):
            cache.put(k, k)
            assert len(cache) <= capacity and cache[k] == k
