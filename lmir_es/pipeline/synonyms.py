"""Merges each set of synonyms from an index's own analyzer into one term."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from lmir_es.collection.index_schema import IndexSchema
from lmir_es.collection.search_context import SearchContext
from lmir_es.counts import Token, TokensByText
from lmir_es.json_values import Json
from lmir_es.patterns import create_synonym_pattern
from lmir_es.transport.api import call_api
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan, return_value, run_concurrently

_MAX_ALTERNATIVES = 500


class _Edge(NamedTuple):
    """A token that leads from one position of a token graph to a later one."""

    token: Token
    target: int


def merge_synonym_tokens(
    context: SearchContext, texts: Sequence[str]
) -> Plan[Mapping[str, TokensByText]]:
    """Return the tokens by field and text, with the synonyms in `texts` merged into patterns."""
    tokens_by_field: dict[str, TokensByText] = dict(context.tokens)
    for name, field in context.fields.items():
        tokens, analyzer = context.tokens[name], field.search_analyzer
        index = context.schema.list_indices_with_field(name)[0]
        if analyzer.startswith("lmir_"):
            continue  # lmir_es's own analyzers stack terms that are meant to count separately
        stacked_texts = [text for text in texts if _list_stacked_positions(tokens[text])]
        if stacked_texts and field.has_positions and _can_have_synonyms(index, analyzer):
            plans = (_build_graph(index, analyzer, text, tokens[text]) for text in stacked_texts)
            graphs = yield from run_concurrently(plans)
            merged = [list(_merge_segments(graph)) for graph in graphs]
            tokens_by_field[name] = {**tokens, **dict(zip(stacked_texts, merged, strict=True))}
    return tokens_by_field


def _list_stacked_positions(tokens: Sequence[Token]) -> list[int]:
    return [
        position for position, group in groupby(t.position for t in tokens) if len(list(group)) > 1
    ]


def _get_token_filters(index: IndexSchema, analyzer: str) -> dict[str, Json]:
    names = index.get_analysis_component("analyzer", analyzer).get("filter", [])
    filter_names = names.split(",") if isinstance(names, str) else names
    return {name: index.get_analysis_component("filter", name.strip()) for name in filter_names}


def _can_have_synonyms(index: IndexSchema, analyzer: str) -> bool:
    filters = _get_token_filters(index, analyzer).values()
    return not index.settings or any("synonym" in item.get("type", "") for item in filters)


def _build_graph(
    index: IndexSchema, analyzer: str, text: str, tokens: Sequence[Token]
) -> Plan[list[_Edge]]:
    """Return the token graph. Term vectors lack `positionLength`, so phrases need `_analyze`."""
    stacked, spans = _list_stacked_positions(tokens), {(t.position, t.start, t.end) for t in tokens}
    ordered = sorted(spans)
    is_disjoint = all(a[0] != b[0] and a[2] <= b[1] for a, b in pairwise(ordered))
    if is_disjoint and not any(position + 1 in stacked for position in stacked):
        return return_value([_Edge(token, token.position + 1) for token in tokens])
    return _fetch_graph(index, analyzer, text)


def _fetch_graph(index: IndexSchema, analyzer: str, text: str) -> Plan[list[_Edge]]:
    body: dict[str, Any] = {"analyzer": analyzer}
    filters = _get_token_filters(index, analyzer)
    if any(definition.get("type") == "synonym" for definition in filters.values()):
        # The older filter flattens its alternatives, so the same rules are read as a graph.
        chain = index.get_analysis_component("analyzer", analyzer)
        body = {key: chain[key] for key in ("tokenizer", "char_filter") if key in chain}
        body["filter"] = [
            definition | {"type": "synonym_graph"} if definition.get("type") == "synonym" else name
            for name, definition in filters.items()
        ]
    response = yield from call_api(
        "POST", build_index_path(index.name, "_analyze"), body | {"text": text}
    )
    return sorted(
        _Edge(
            Token(token["position"], token["start_offset"], token["end_offset"], token["token"]),
            token["position"] + token.get("positionLength", 1),
        )
        for token in response["tokens"]
    )


def _merge_segments(edges: Sequence[_Edge]) -> Iterator[Token]:
    """Yield one token for each segment of the graph that no edge leaves."""
    segment: list[_Edge] = []
    removed_positions = 0  # positions removed by merging earlier segments
    for edge in [*edges, None]:
        if segment and (edge is None or edge.token.position >= max(e.target for e in segment)):
            first, last = segment[0].token, max(e.target for e in segment)
            paths = _list_paths(segment)
            term = first.term if paths == [(first.term,)] else create_synonym_pattern(paths)
            start, end = min(e.token.start for e in segment), max(e.token.end for e in segment)
            yield Token(first.position - removed_positions, start, end, term)
            removed_positions, segment = removed_positions + last - first.position - 1, []
        segment += [edge] if edge else []


def _list_paths(segment: Sequence[_Edge]) -> list[tuple[str, ...]]:
    """Return the word sequences through a segment. A removed stop word ends one early."""
    suffixes: dict[int, list[tuple[str, ...]]] = {}
    for token, target in reversed(segment):
        paths = [(token.term, *rest) for rest in suffixes.get(target, [()])]
        suffixes[token.position] = [*suffixes.get(token.position, []), *paths][:_MAX_ALTERNATIVES]
    return sorted(set(suffixes[segment[0].token.position]))
