"""Finds a routing value for each shard, which is how a term vectors request selects a shard.

The mapping from values to shards depends on the engine and on the index's history. So values are
guessed, and the cluster confirms them: a search with all of them must reach every shard.
"""

import itertools
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence

import mmh3

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.schema import Shard
from lmir_es.errors import UnsupportedError
from lmir_es.json_values import Json
from lmir_es.transport.api import IndexSearch, run_search, run_searches
from lmir_es.transport.plan import Plan, run_concurrently

_EMPTY_SEARCH: Json = {"size": 0, "query": {"match_none": {}}}


def find_shards(indices: Sequence[IndexSchema]) -> Plan[list[Shard]]:
    """Return all shards of `indices`; raise `UnsupportedError` if routing cannot select one."""
    shard_counts = yield from run_concurrently(map(_count_shards, indices))
    names_by_count = defaultdict(list)
    for index, count in zip(indices, shard_counts, strict=True):
        names_by_count[count].append(index.name)
    groups = yield from run_concurrently(
        _find_routing(names, n) for n, names in names_by_count.items()
    )
    return [shard for group in groups for shard in group]


def _count_shards(index: IndexSchema) -> Plan[int]:
    if index.get_integer_setting("routing_partition_size", 1) > 1:
        raise UnsupportedError(
            f"{index.name!r} has a routing_partition_size, so routing cannot select a single shard"
        )
    if count := index.get_integer_setting("number_of_shards", 0):
        return count
    return int((yield from run_search(IndexSearch(index.name, _EMPTY_SEARCH)))["_shards"]["total"])


def _find_routing(names: list[str], shard_count: int) -> Plan[list[Shard]]:
    target, expected = ",".join(names), [shard_count * len(names)]
    for values in _guess_routing(shard_count):
        if shard_count == 1 or (yield from _count_reached_shards(target, [values])) == expected:
            return [Shard(name, value) for name in names for value in values]
    groups = yield from run_concurrently(_probe_routing(name, shard_count) for name in names)
    return [shard for group in groups for shard in group]


def _count_reached_shards(target: str, routings: Sequence[Sequence[str]]) -> Plan[list[int]]:
    requests = (
        IndexSearch(target, _EMPTY_SEARCH, {"routing": ",".join(values)}) for values in routings
    )
    return [response["_shards"]["total"] for response in (yield from run_searches(requests))]


def _guess_routing(shard_count: int) -> Iterator[list[str]]:
    # By default a shard owns a range of hash slots, so that it can be split. Since Elasticsearch
    # 9.4 it owns one.
    for slots in (2 ** max(1, 10 - (shard_count - 1).bit_length()), 1):
        values_by_shard: dict[int, str] = {}
        for value in map("".join, itertools.product(string.ascii_letters, repeat=2)):
            slot = mmh3.hash(value.encode("utf-16-le")) % (shard_count * slots)
            values_by_shard.setdefault(slot // slots, value)
            if len(values_by_shard) == shard_count:
                yield list(values_by_shard.values())
                break


def _probe_routing(name: str, shard_count: int) -> Plan[list[Shard]]:
    """A value selects a new shard if a search reaches more shards with it than without it."""
    found: list[str] = []
    for start in range(0, 100 * shard_count, 2 * shard_count):
        values = [str(value) for value in range(start, start + 2 * shard_count)]
        routings = [[*found, *values[: index + 1]] for index in range(len(values))]
        reached_counts = yield from _count_reached_shards(name, routings)
        for value, reached in zip(values, reached_counts, strict=True):
            if reached > len(found):
                found.append(value)
        if len(found) == shard_count:
            return [Shard(name, value) for value in found]
    raise UnsupportedError(f"no routing value selects a single shard of {name!r}")
