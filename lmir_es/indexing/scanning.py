"""Read the documents of an index."""

from collections.abc import Collection, Generator
from contextlib import closing

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.search_pipeline import get_bypass_option
from lmir_es.errors import AccessError
from lmir_es.json_values import Json
from lmir_es.transport.api import IndexSearch, run_search
from lmir_es.transport.drivers import Driver
from lmir_es.transport.engine_info import fetch_engine_info
from lmir_es.transport.plan import Plan, catch_error
from lmir_es.transport.responses import RawHit

_PAGE_SIZE = 1000
_VECTOR_TYPES = {"dense_vector", "sparse_vector", "rank_vectors"}


def count_documents(index: IndexSchema, query: Json | None = None) -> Plan[int]:
    """Return the exact number of documents in `index` that match `query`, by default all."""
    body = {"size": 0, "track_total_hits": True} | ({"query": query} if query else {})
    response = yield from run_search(IndexSearch(index.name, body | get_bypass_option([index])))
    return int(response["hits"]["total"]["value"])


def build_full_source_option(schemas: Collection[IndexSchema]) -> Plan[Json]:
    """Return the search option that fetches all of `_source`: Elasticsearch 9.2 omits vectors."""
    mappings = (mapping for schema in schemas for mapping in schema.properties.values())
    if not any(mapping.get("type") in _VECTOR_TYPES for mapping in mappings):
        return {}
    engine = yield from catch_error(fetch_engine_info(), AccessError)
    # If the version is unknown, an error on an older one is better than data loss on a newer one.
    if isinstance(engine, AccessError):
        return {"_source": {"exclude_vectors": False}}
    return {"_source": engine.full_source_option}


def scan_hits(
    driver: Driver, name: str, schemas: Collection[IndexSchema], body: Json, **params: str
) -> Generator[RawHit, None, None]:
    """Yield every hit of `body` in `name`, with its full `_source` unless `body` filters it."""
    if "_source" not in body:
        body = body | driver.run(build_full_source_option(schemas))
    body = body | get_bypass_option(schemas)
    limits = [int(schema.settings.get("index.max_result_window", _PAGE_SIZE)) for schema in schemas]
    request = IndexSearch(name, body | {"size": min(_PAGE_SIZE, *limits), "sort": ["_doc"]}, params)
    with closing(driver.scroll_hits(request)) as pages:
        for hits in pages:
            yield from hits
