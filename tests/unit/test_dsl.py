"""Extraction of the text, fields and boosts from a search body, and the passthrough reasons."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmir_es.dsl.filter_path import apply_filter_path
from lmir_es.dsl.mapping import FieldMapping
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.traversal import Effect
from lmir_es.reranking.window import build_window_request, parse_search

TEXT_FIELD = {"type": "text"}
PROPERTIES = {
    "title": TEXT_FIELD
    | {
        "copy_to": "all",
        "fields": {"en": TEXT_FIELD, "edge": TEXT_FIELD | {"analyzer": "typeahead"}},
    },
    "body": TEXT_FIELD | {"copy_to": "all"},
    "all": TEXT_FIELD,
    "headline": {"type": "alias", "path": "title"},
    "sku": {"type": "keyword"},
    "reviews": {"type": "nested", "properties": {"text": TEXT_FIELD, "stars": {"type": "integer"}}},
}
ANALYSIS = {
    "analyzer": {"typeahead": {"tokenizer": "standard", "filter": ["prefixes"]}},
    "filter": {"prefixes": {"type": "edge_ngram"}},
}
MAPPING = FieldMapping(
    {
        "shop": {
            "mappings": {"properties": PROPERTIES},
            "settings": {"index": {"analysis": ANALYSIS}},
        }
    }
)
OAK_QUERY = {"match": {"title": "oak"}}
SKU_FILTER = {"term": {"sku": "1"}}


def build_request(body, params=None, mapping=MAPPING):
    search = parse_search(json.dumps(body).encode(), params or {}, 50)
    return search if isinstance(search, Passthrough) else build_window_request(search, mapping)


def build_bool(**clauses):
    return {"bool": clauses}


def build_match(field, text, **options):
    return {"match": {field: {"query": text, **options}}}


@pytest.mark.parametrize(
    ("query", "text", "paths"),
    [
        (build_match("title.en", "oak", analyzer="simple"), "oak", "title"),
        (build_match("headline", 42), "42", "title"),
        (build_match("all", "oak"), "oak", "all body title"),
        ({"multi_match": {"query": "oak"}}, "oak", "all body title"),
        ({"multi_match": {"query": "oak", "fields": ["*.en", "sku", "body^0"]}}, "oak", "title"),
        ({"combined_fields": {"query": "oak", "fields": ["title^3", "b*"]}}, "oak", "body title"),
        (
            build_bool(
                must=[OAK_QUERY, build_match("sku", "x")], must_not=build_match("body", "x")
            ),
            "oak",
            "title",
        ),
        (build_bool(should=[OAK_QUERY, build_match("title", "table")]), "oak table", "title"),
        (build_bool(should=[build_match("title", "oak table"), OAK_QUERY]), "oak table", "title"),
        (build_bool(must=OAK_QUERY, should=build_match("title", "sale", boost=5)), "oak", "title"),
        (build_bool(must=[OAK_QUERY, build_match("body", "ann")]), "oak ann", "body title"),
        ({"function_score": {"query": OAK_QUERY, "random_score": {}}}, "oak", "title"),
        (
            {"script_score": {"query": OAK_QUERY, "script": {"source": "2 * _score"}}},
            "oak",
            "title",
        ),
        (
            {"hybrid": {"queries": [OAK_QUERY, {"neural": {"v": {"query_text": "x"}}}]}},
            "oak",
            "title",
        ),
        (build_bool(should=[OAK_QUERY, {"knn": {"v": {"vector": [1], "k": 3}}}]), "oak", "title"),
        ({"pinned": {"ids": ["1"], "organic": OAK_QUERY}}, "oak", "title"),
        (
            {"nested": {"path": "reviews", "query": build_match("reviews.text", "a")}},
            "a",
            "reviews.text",
        ),
        (
            {"wrapper": {"query": base64.b64encode(json.dumps(OAK_QUERY).encode()).decode()}},
            "oak",
            "title",
        ),
        ({"wildcard": {"title": "oa*"}}, "oa*", "title"),
        (
            {
                "query_string": {
                    "query": '(oak && "side table") -pine !ash',
                    "default_field": "body",
                }
            },
            "oak side table",
            "body",
        ),
        ({"query_string": {"query": "title:oak AND sku:[1 TO 2]"}}, "oak", "title"),
        ({"query_string": {"query": "'tis (oak", "fields": ["body"]}}, "'tis oak", "body"),
        (
            {"simple_query_string": {"query": '+oak | "a b"~2 -pine', "fields": ["title"]}},
            "oak a b",
            "title",
        ),
    ],
)
def test_text_and_source_paths(query, text, paths):
    request = build_request({"query": query})
    assert (request.query.text, request.query.source_paths) == (text, tuple(paths.split()))
    assert request.body["query"] == query


@pytest.mark.parametrize(
    ("query", "is_prefix", "is_fuzzy"),
    [
        (OAK_QUERY, False, False),
        (build_match("title", "oak", fuzziness=0), False, False),
        (build_match("title", "oak", fuzziness="AUTO"), False, True),
        (build_match("title.edge", "oa"), True, False),
        ({"multi_match": {"query": "oa", "type": "bool_prefix", "fields": ["body"]}}, True, False),
        ({"query_string": {"query": "oka~ ta*", "fields": ["body"]}}, True, True),
    ],
)
def test_approximate_matching(query, is_prefix, is_fuzzy):
    user_query = build_request({"query": query}).query
    assert (user_query.is_prefix, user_query.is_fuzzy) == (is_prefix, is_fuzzy)


PINNED_ID_QUERY = {"constant_score": {"filter": {"ids": {"values": ["1"]}}, "boost": 9}}
PHRASE_QUERY = {"match_phrase": {"body": "oak table"}}
STARS_FILTER = {"range": {"reviews.stars": {"gte": 4}}}
CONJUNCTION = build_bool(must=[SKU_FILTER, {"exists": {"field": "body"}}])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (build_bool(must=[OAK_QUERY, SKU_FILTER]), []),
        (build_bool(should=[OAK_QUERY, {"unknown": {"title": "x"}}]), []),
        (build_bool(must=OAK_QUERY, should=SKU_FILTER), [(SKU_FILTER, Effect.PROMOTE)]),
        (build_bool(must=OAK_QUERY, should=CONJUNCTION), [(CONJUNCTION, Effect.PROMOTE)]),
        (build_bool(should=[OAK_QUERY, PINNED_ID_QUERY]), [(PINNED_ID_QUERY, Effect.PIN)]),
        (
            build_bool(must=build_match("title", "oak table"), should=PHRASE_QUERY),
            [(PHRASE_QUERY, Effect.PROMOTE)],
        ),
        (
            {"boosting": {"positive": OAK_QUERY, "negative": SKU_FILTER, "negative_boost": 0.5}},
            [(SKU_FILTER, Effect.DEMOTE)],
        ),
        (
            {
                "function_score": {
                    "query": OAK_QUERY,
                    "functions": [{"filter": SKU_FILTER, "weight": 0.5}],
                }
            },
            [(SKU_FILTER, Effect.DEMOTE)],
        ),
        (
            build_bool(
                must=OAK_QUERY, should={"nested": {"path": "reviews", "query": STARS_FILTER}}
            ),
            [
                (
                    {"nested": {"path": "reviews", "query": STARS_FILTER, "ignore_unmapped": True}},
                    Effect.PROMOTE,
                )
            ],
        ),
        (
            {"query_string": {"query": "oak sku:x^5", "fields": ["title"]}},
            [
                ({"query_string": {"query": "sku:x", "fields": ["title"]}}, Effect.PROMOTE),
                (
                    {"multi_match": {"query": "x", "fields": ["sku"], "lenient": True}},
                    Effect.PROMOTE,
                ),
            ],
        ),
    ],
)
def test_boosts(query, expected):
    assert build_request({"query": query}).boosts == expected


@pytest.mark.parametrize(
    ("body", "params", "code"),
    [
        ({"query": OAK_QUERY, "sort": ["sku", "_score"]}, {}, "sort"),
        ({"query": OAK_QUERY, "sort": {"_score": "asc"}}, {}, "sort"),
        ({"query": OAK_QUERY}, {"sort": "sku:desc"}, "sort"),
        ({"query": OAK_QUERY}, {"scroll": "1m"}, "cursor"),
        ({"query": OAK_QUERY, "pit": {"id": "x"}}, {}, "cursor"),
        (
            {"query": OAK_QUERY, "sort": ["_score", "sku"], "search_after": [4.5178204, "a"]},
            {},
            "cursor",
        ),
        ({"query": OAK_QUERY, "from": 50}, {}, "past_window"),
        ({"query": OAK_QUERY}, {"size": "0"}, "no_hits"),
        ({"query": build_match("sku", "oak")}, {}, "no_text"),
        ({"query": build_bool(filter=OAK_QUERY)}, {}, "no_text"),
        (
            {"query": {"function_score": {"query": OAK_QUERY, "boost_mode": "replace"}}},
            {},
            "no_text",
        ),
        (
            {"query": {"script_score": {"query": OAK_QUERY, "script": "doc['a'].value"}}},
            {},
            "no_text",
        ),
        ({"query": OAK_QUERY, "rescore": {"learning_to_rank": {}}}, {}, "own_ranking"),
        ({"query": OAK_QUERY, "size": -1}, {}, "invalid"),
        ({"query": OAK_QUERY, "_source": [1]}, {}, "invalid"),
        (
            {
                "query": OAK_QUERY,
                "rescore": {"window_size": "x", "query": {"rescore_query": OAK_QUERY}},
            },
            {},
            "invalid",
        ),
        ([OAK_QUERY], {}, "not_json"),
    ],
)
def test_passthrough_reasons(body, params, code):
    assert build_request(body, params).code == code


def test_url_parameters_override_the_body_or_are_forwarded():
    params = {"size": "3", "_source": "sku", "routing": "a", "q": "oak", "df": "body"}
    request = build_request({"size": 70, "from": "6", "ext": {"a": 1}}, params)
    assert request.params == {"routing": "a", "q": "oak", "df": "body"}
    source = {"includes": ("sku", "body"), "excludes": ()}
    assert request.body == {"size": 50, "ext": {"a": 1}, "_source": source}


def test_filter_path_accepts_escaped_dots():
    response = {"fields": {"a.b": [1], "c": [2]}}
    assert apply_filter_path(response, "fields.a\\.b") == {"fields": {"a.b": [1]}}
    assert apply_filter_path(response, "fields.a.b") == {}


DSL_KEYS = st.sampled_from(
    """bool must should filter match multi_match query_string query fields title boost type from
    size sort rescore rescore_query function_score functions script_score script nested path _source
    includes stored_fields search_after boosting negative weight term dis_max queries""".split()  # noqa: SIM905
)
DSL_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | DSL_KEYS | st.just(OAK_QUERY),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(DSL_KEYS, children, min_size=1, max_size=2)
    ),
    max_leaves=8,
)


@settings(max_examples=500)
@given(
    DSL_VALUES,
    st.dictionaries(DSL_KEYS, DSL_VALUES, max_size=2),
    st.sampled_from([MAPPING, FieldMapping()]),
)
def test_window_request_never_modifies_the_query(clause, other_keys, mapping):
    query = build_bool(should=[OAK_QUERY, clause])
    request = build_request(other_keys | {"query": query}, mapping=mapping)
    assert isinstance(request, Passthrough) or request.body["query"] == query


@given(st.text("ab :()[]\"'^~*\\/-+!&|<>=1.TO", max_size=16))
def test_any_query_string_keeps_its_leading_word(suffix):
    query = {"query_string": {"query": f"oak table {suffix}", "fields": ["title"]}}
    assert "oak" in build_request({"query": query}).query.text
