"""One search that detects a change to any document of an index.

Every write gets a higher sequence number than any before it on its shard. So the same newest
document on each shard, and the same count, imply the same live documents. A shard answers from its
request cache until it changes.
"""

from collections.abc import Hashable
from typing import NamedTuple

from lmir_es.collection.schema import Schema
from lmir_es.json_values import Json
from lmir_es.transport.api import run_search
from lmir_es.transport.plan import Plan

_SEQ_NO: Json = {"field": "_seq_no"}
_MAX_TOP_HITS = 100  # the default of index.max_inner_result_window


class Revision(NamedTuple):
    """A fingerprint of the set of live documents."""

    document_count: int
    min_next_seq_no: int  # no later write has a lower sequence number
    checksum: Hashable


def read_revision(schema: Schema, preference: str) -> Plan[Revision]:
    """Return the revision of `schema`'s indices, on the shard copies that `preference` selects."""
    # Search an alias that hides nothing, so that the hits also show which indices it points to.
    target = schema.concrete_names if schema.alias_restrictions else schema.name
    options = {"request_cache": True, "preference": preference}
    if len(schema.shards) == 1:
        return _read_single_shard(schema, target, options)
    return _read_multiple_shards(schema, target, options)


def _read_single_shard(schema: Schema, target: str, options: Json) -> Plan[Revision]:
    body = {
        "size": 1,
        "stored_fields": "_none_",
        "track_total_hits": True,
        "aggs": {"newest": {"max": _SEQ_NO}},
    }
    response = yield from run_search(schema.build_search(target, body, options))
    max_seq_no = int(response["aggregations"]["newest"]["value"] or 0)
    # The score changes when a role of OpenSearch starts to filter documents, even if it hides none.
    hits = [(hit.index, hit.score) for hit in response["hits"]["hits"]]
    checksum = (response["_shards"]["total"], *hits)
    return Revision(response["hits"]["total"]["value"], max_seq_no, checksum)


def _read_multiple_shards(schema: Schema, target: str, options: Json) -> Plan[Revision]:
    shard_count = len(schema.shards)
    # The sampler keeps each shard's best hit. Scores tie above 2**24 writes, so a sum is added.
    top_hits = {"size": min(shard_count, _MAX_TOP_HITS), "_source": False}
    newest = {
        "sampler": {"shard_size": 1},
        "aggs": {"seq_nos": {"stats": _SEQ_NO}, "top": {"top_hits": top_hits}},
    }
    body = {
        "size": 0,
        "track_total_hits": True,
        "query": {"function_score": {"field_value_factor": _SEQ_NO | {"missing": 0}}},
        "aggs": {"newest": newest, "all": {"sum": _SEQ_NO}},
    }
    response = yield from run_search(schema.build_search(target, body, options))
    results = response["aggregations"]
    seq_nos, hits = results["newest"]["seq_nos"], results["newest"]["top"]["hits"]["hits"]
    newest_hits = frozenset((hit["_index"], hit["_id"], hit["_score"]) for hit in hits)
    return Revision(
        document_count=response["hits"]["total"]["value"],
        min_next_seq_no=int(seq_nos["min"]) if seq_nos["count"] == shard_count else 0,
        checksum=(
            response["_shards"]["total"],
            results["all"]["value"],
            seq_nos["sum"],
            newest_hits,
        ),
    )
