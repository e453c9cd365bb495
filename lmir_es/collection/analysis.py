"""Tokenizes texts with each field's search analyzer.

It uses term vectors, because `_analyze` needs more privileges and runs on one thread.
"""

from collections.abc import Hashable, Sequence
from typing import TypeAlias

from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.shard_counts import ShardCounts, build_count_items, sum_shard_counts
from lmir_es.collection.vectors import build_artificial_item, get_field_vector
from lmir_es.counts import Token
from lmir_es.json_values import Json
from lmir_es.transport.api import run_mtermvectors
from lmir_es.transport.plan import Plan

_TokensByText: TypeAlias = dict[str, list[Token]]

_TOKEN_BYTES = 125


def analyze_texts(
    context: SearchContext,
    texts: Sequence[str],
    extra_texts: Sequence[str],
    counted_fields: Sequence[str],
) -> Plan[dict[str, ShardCounts]]:
    """Fill `context.tokens`, and return the shards' counts of `texts` in `counted_fields`.

    Only `extra_texts` are cached, because `texts` need the request anyway, for their counts.
    """
    context.cache_usage.is_read |= bool(extra_texts)
    tokens_by_analyzer: dict[Hashable, _TokensByText] = {}
    pending: list[tuple[FieldSchema, str, _TokensByText]] = []
    for field in context.fields.values():
        analyzer = context.schema.get_search_analyzer_key(field.name)
        if analyzer not in tokens_by_analyzer:
            tokens = tokens_by_analyzer[analyzer] = _get_cached(context, analyzer, extra_texts)
            uncached = [text for text in extra_texts if text not in tokens]
            pending += [(field, text, tokens) for text in dict.fromkeys([*texts, *uncached])]
        context.tokens[field.name] = tokens_by_analyzer[analyzer]

    analyzers = {name: context.fields[name].search_analyzer for name in counted_fields if texts}
    items = [_build_analysis_item(context, field, text) for field, text, _ in pending]
    responses = yield from run_mtermvectors([*items, *build_count_items(context, analyzers, texts)])

    for (field, text, tokens), response in zip(pending, responses, strict=False):
        tokens[text] = _parse_tokens(response, field.name)
    for analyzer, tokens in tokens_by_analyzer.items():
        _put_cached(context, analyzer, extra_texts, tokens)
    return {name: sum_shard_counts(responses[len(items) :], name) for name in counted_fields}


def analyze_text(context: SearchContext, field: str, text: str) -> Plan[list[Token]]:
    """Return the tokens of `text` in `field`, at the cost of one request."""
    item = _build_analysis_item(context, context.fields[field], text)
    [response] = yield from run_mtermvectors([item])
    return _parse_tokens(response, field)


def _get_version(context: SearchContext) -> float | None:
    """A reloadable analyzer can change while its definition does not, so its tokens expire."""
    return context.state.schema_loaded_at if context.schema.has_reloadable_analysis else None


def _get_cached(context: SearchContext, analyzer: Hashable, texts: Sequence[str]) -> _TokensByText:
    version = _get_version(context)
    last: _TokensByText = context.store.get(("last_tokens", analyzer), version) or {}
    tokens = {text: last[text] for text in texts if text in last}
    others = [text for text in texts if text not in last]
    cached = context.store.get_many((("tokens", analyzer, text) for text in others), version)
    return tokens | {text: hit for text, hit in zip(others, cached, strict=True) if hit is not None}


def _put_cached(
    context: SearchContext, analyzer: Hashable, texts: Sequence[str], tokens: _TokensByText
) -> None:
    """The last `texts` are also pinned, regardless of size: most callers pass them every time."""
    version = _get_version(context)
    last = context.store.get(("last_tokens", analyzer), version) or {}
    if added := [text for text in texts if text not in last]:
        for text in added:
            size_bytes = _TOKEN_BYTES * len(tokens[text]) + len(text)
            context.store.put(("tokens", analyzer, text), tokens[text], version, size_bytes)
        context.store.pin(("last_tokens", analyzer), {t: tokens[t] for t in texts}, version)


def _build_analysis_item(context: SearchContext, field: FieldSchema, text: str) -> Json:
    shard = context.schema.get_first_shard(
        context.schema.list_indices_with_field(field.name)[0].name
    )
    item = build_artificial_item(context.schema, shard, [field.name], {field.input_path: text})
    analyzers = {field.name: field.search_analyzer}
    return item | {"per_field_analyzer": analyzers, "positions": True, "offsets": True}


def _parse_tokens(response: Json, field: str) -> list[Token]:
    return sorted(
        Token(token.position, token.start_offset, token.end_offset, term)
        for term, entry in get_field_vector(response, field).entries.items()
        for token in entry.decode_occurrences()
    )
