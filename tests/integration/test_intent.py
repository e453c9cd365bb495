"""Pins, boosts, priors, fuzzy and prefix matches keep their effect under every kind of model."""

import pytest

from tests.fixtures import IndexSandbox
from tests.integration.test_pages import KEYWORD, TEXT
from tests.support.responses import get_ids

MODELS = ["auto", "bm25", "auto+prior(votes)"]
DOCUMENTS = {
    "charger": {"name": "Charger for AB100"},
    "drill": {"name": "Cordless drill", "sku": "AB100"},
    "password": {"name": "Reset password"},
    "tray": {"name": "Printer", "body": "reset the tray"},
    "mouse": {"name": "wireless mouse"},
    "speaker": {"name": "wireless speaker"},
    "keyboard": {"name": "wireless keyboard"},
    "leather": {"name": "leather shoes"},
    "dance": {"name": "dance shoes"},
    "running": {"name": "running shoes"},
    "son": {"name": "Son of Rambow"},
    "rambo": {"name": "Rambo"},
    "reversed": {"name": "brown quick", "typed": "brown quick"},
    "fox": {"name": "quick brown fox", "typed": "quick brown fox"},
    "sold-out": {"name": "desk lamp", "in_stock": False},
    "in-stock": {"name": "lamp for the desk of a child", "in_stock": True},
    "unknown": {"name": "garden hose", "votes": 1},
    "popular": {"name": "garden hose", "votes": 30},
    **{f"other-{n}": {"name": f"unrelated item {n}", "body": "nothing"} for n in range(20)},
}
ANALYSIS = {
    "filter": {
        "edges": {"type": "edge_ngram", "min_gram": 1, "max_gram": 15},
        "grams": {"type": "ngram", "min_gram": 3, "max_gram": 4},
    },
    "analyzer": {
        name: {"tokenizer": "standard", "filter": ["lowercase", name]}
        for name in ("edges", "grams")
    },
}
SUBFIELDS = {
    "edge": TEXT | {"analyzer": "edges", "search_analyzer": "standard"},
    "en": TEXT | {"analyzer": "english"},
}
PROPERTIES = {
    "name": TEXT | {"fields": SUBFIELDS, "copy_to": "grams"},
    "grams": TEXT | {"analyzer": "grams"},
    "body": TEXT,
    "typed": {"type": "search_as_you_type"},
    "sku": KEYWORD,
    "votes": {"type": "integer"},
}


def build_match(field, text, **options):
    return {"match": {field: {"query": text, **options}}}


def build_should(*clauses):
    return {"bool": {"should": clauses}}


def build_pin(ids, boost):
    return {"constant_score": {"filter": {"ids": {"values": ids}}, "boost": boost}}


WIRELESS = build_match("name", "wireless mouse")
VOTES = {"field_value_factor": {"field": "votes", "modifier": "ln2p", "missing": 0}}
IN_STOCK = {"constant_score": {"filter": {"term": {"in_stock": True}}, "boost": 5}}
CASES = {
    "a pin": (build_should(WIRELESS, build_pin(["drill"], 1000)), ["drill", "mouse"]),
    "several pins": (
        build_should(
            WIRELESS,
            build_pin(["drill"], 1102),
            build_pin(["son"], 1101),
            build_pin(["mouse"], 1000),
        ),
        ["drill", "son", "mouse"],
    ),
    "a product code": (
        build_should(
            {"term": {"sku": {"value": "AB100", "boost": 100}}}, build_match("name", "AB100")
        ),
        ["drill", "charger"],
    ),
    "a product code among the fields": (
        {"multi_match": {"query": "AB100", "fields": ["sku^30", "name"]}},
        ["drill", "charger"],
    ),
    "a small boost": (
        {"bool": {"must": build_match("name", "desk lamp"), "should": IN_STOCK}},
        ["in-stock", "sold-out"],
    ),
    "a multiplied prior": (
        {"function_score": {"query": build_match("name", "hose"), **VOTES}},
        ["popular", "unknown"],
    ),
    "an added prior": (
        {"function_score": {"query": build_match("name", "hose"), "boost_mode": "sum", **VOTES}},
        ["popular", "unknown"],
    ),
    "a phrase": (
        build_should(
            {"match_phrase": {"name": {"query": "reset password", "boost": 10}}},
            build_match("body", "reset password"),
        ),
        ["password", "tray"],
    ),
    "a fuzzy match": (build_match("name", "wireless jeyboard", fuzziness="AUTO"), ["keyboard"]),
    "sub-fields": ({"multi_match": {"query": "run shoes", "fields": ["name*"]}}, ["running"]),
    "edge n-grams": (build_match("name.edge", "wireless k"), ["keyboard"]),
    "n-grams": ({"multi_match": {"query": "rambo", "fields": ["name", "grams"]}}, ["rambo", "son"]),
    "search as you type": (
        {
            "multi_match": {
                "query": "quick bro",
                "type": "bool_prefix",
                "fields": ["typed", "typed._2gram", "typed._3gram"],
            }
        },
        ["fox", "reversed"],
    ),
}


@pytest.fixture(scope="module")
def index(server_url):
    with IndexSandbox(server_url) as sandbox:
        yield sandbox.cluster.index(
            sandbox.create_plain_index(PROPERTIES, DOCUMENTS, {"analysis": ANALYSIS})
        )


# BM25 ignores word order, which is the only difference between the two hits of that case.
@pytest.mark.parametrize(
    ("case", "model"),
    [(c, m) for c in CASES for m in MODELS if (c, m) != ("search as you type", "bm25")],
)
def test_reranking_preserves_query_intent(index, case, model):
    query, expected = CASES[case]
    response = index.search_body({"query": query}, model)
    assert get_ids(response)[: len(expected)] == expected
    assert response["lmir_es"]["ranked_by"] == "lmir_es" or model == "bm25", response["lmir_es"]


@pytest.mark.parametrize("count", [25, 200])
def test_exact_title_match_outranks_repeated_terms(sandbox, count):
    documents = {
        f"d{n}": {"name": f"alien hunt {n} alien", "body": "alien ship and alien crew"}
        for n in range(count)
    }
    documents |= {f"other{n}": {"name": "home", "body": "a quiet town"} for n in range(1000)}
    documents["exact"] = {"name": "Alien", "body": "A crew meets a creature"}
    name = sandbox.create_plain_index({"name": TEXT, "body": TEXT}, documents)
    body = {"query": {"multi_match": {"query": "alien", "fields": ["name^3", "body"]}}}
    assert get_ids(sandbox.request_json("POST", f"{name}/_search", body))[0] == "exact"
    assert get_ids(sandbox.cluster.index(name).search_body(body))[0] == "exact"
