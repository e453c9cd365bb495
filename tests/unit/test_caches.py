"""Capacity, eviction order and versioning of `VersionedStore`."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from lmir_es.collection import analysis
from lmir_es.collection.cache import VersionedStore
from lmir_es.counts import Token

KB = 1000


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 50))))
def test_store_respects_capacity_and_returns_the_latest_value(operations):
    store, latest = VersionedStore(40 * KB), {}
    for number, (is_put, key) in enumerate(operations):
        if is_put:
            store.put(key, number, size_bytes=key * KB)
            latest[key] = number
            assert store.get(key) == (number if key < 40 else None)
        else:
            assert store.get(key) in (None, latest.get(key))
    assert sum(key for key in latest if store.get(key) is not None) <= 40


def test_recently_used_entry_is_not_evicted():
    store = VersionedStore(10 * KB)
    store.put("the", 1)
    for number in range(100):
        store.put(number, number)
        assert store.get("the") == 1
    assert store.get(0) is None


def test_get_misses_on_a_different_version():
    store = VersionedStore()
    store.put("tea", 2, version="old")
    assert (store.get("tea", "old"), store.get("tea", "new")) == (2, None)


def test_full_store_is_thread_safe():
    store = VersionedStore(10 * KB)

    def put_and_get(seed):
        for key in range(seed, seed + 3000):
            store.put(key % 50, key % 50)
            assert store.get(key % 50) in (None, key % 50)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put_and_get, range(8)))


def test_most_recent_analysis_is_cached_even_over_capacity():
    schema = SimpleNamespace(has_reloadable_analysis=False)
    context = SimpleNamespace(store=VersionedStore(KB), schema=schema)
    tokens = {f"w{n}": [Token(0, 0, 2, f"w{n}")] for n in range(50)}
    analysis._put_cached(context, "plain", list(tokens), tokens)
    assert analysis._get_cached(context, "plain", list(tokens)) == tokens
    assert analysis._get_cached(context, "plain", [*tokens, "new"]) == tokens
    assert analysis._get_cached(context, "english", ["w1"]) == {}
