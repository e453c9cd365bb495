"""An application's search body gets the engine's response, with its top hits reranked."""

import asyncio
import itertools
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es.errors import ClusterError, InputError, NotFoundError
from tests.fixtures import IndexSandbox
from tests.integration.test_pages import KEYWORD, TEXT, create_catalog_documents
from tests.support.missing_modules import list_missing_modules
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.responses import get_ids, get_scores, remove_ranking

OAK_QUERY = {"match": {"text": "oak table"}}
KIND_FILTER = {"term": {"kind": "x"}}
BOOSTED_QUERY = {
    "bool": {"must": OAK_QUERY, "should": {"term": {"kind": {"value": "x", "_name": "own"}}}}
}
WORDS = st.lists(st.sampled_from(["oak", "pine", "table", "tabel", "to"]), min_size=1, max_size=3)


def create_product_index(sandbox):
    documents = create_catalog_documents(7)
    for (id_, document), other in zip(
        documents.items(), create_catalog_documents(8).values(), strict=True
    ):
        reviews = [{"text": other["text"], "stars": len(id_)}, {}]
        document |= {"id": id_, "name": other["text"], "votes": int(id_[1:]), "reviews": reviews}
        document["details"] = {"size": {"width": 1.5}, "notes": [], "empty": {}, "none": None}
    english = sandbox.select_analyzer("english", "stop")
    properties = {
        "name": TEXT | {"copy_to": "all", "fields": {"en": TEXT | {"analyzer": english}}},
        "text": TEXT | {"copy_to": "all"},
        "all": TEXT,
        "reviews": {"type": "nested"},
        **dict.fromkeys(["kind", "parent", "id"], KEYWORD),
    }
    return sandbox.create_plain_index(
        properties, documents, {"number_of_shards": 2}, custom_routing=True
    )


@pytest.fixture(scope="module")
def products(server_url):
    with IndexSandbox(server_url) as sandbox:
        name = create_product_index(sandbox)

        def search_engine(body, params=""):
            return sandbox.request_json("POST", f"{name}/_search?{params}", body)

        yield SimpleNamespace(
            site=sandbox, index=sandbox.cluster.index(name), search_engine=search_engine
        )


@st.composite
def create_text_queries(draw):
    text = " ".join(draw(WORDS))
    options = draw(st.sampled_from([{}, {"operator": "and"}, {"fuzziness": 1}]))
    fields = draw(st.sampled_from([["name^2", "text"], ["name*"], ["all"], ["*.en", "kind"]]))
    review = {"match": {"reviews.text": text}}
    return draw(
        st.sampled_from(
            [
                {"match": {"text": {"query": text, "analyzer": "simple", **options}}},
                {"multi_match": {"query": text, "fields": fields, **options}},
                {"multi_match": {"query": text, "fields": ["name", "text"], "type": "bool_prefix"}},
                {"query_string": {"query": f"({text}) -chair"}},
                {"simple_query_string": {"query": f"{text}*", "fields": fields}},
                {"bool": {"should": [{"match": {"all": word}} for word in text.split()]}},
                {"nested": {"path": "reviews", "query": review}},
            ]
        )
    )


@st.composite
def create_bodies(draw):
    """Generate a body, and the conditions whose matches it boosts."""
    text, weight = draw(create_text_queries()), draw(st.sampled_from([1.5, 3, 1000]))
    condition = draw(st.sampled_from([KIND_FILTER, {"range": {"votes": {"lt": 9}}}]))
    constant = {"constant_score": {"filter": condition, "boost": weight}}
    votes = {"field_value_factor": {"field": "votes", "modifier": "ln2p"}}
    script = {"source": "_score * (1 + doc['votes'].value)"}
    negated_condition = {"bool": {"must_not": condition}}
    rescore = {"window_size": 100, "query": {"rescore_query": constant}}
    query, extra, boosted_conditions = draw(
        st.sampled_from(
            [
                (text, {}, []),
                ({"bool": {"must": text, "filter": condition}}, {}, []),
                ({"bool": {"must": text, "should": constant}}, {}, [condition]),
                ({"dis_max": {"queries": [text, constant], "tie_breaker": 1}}, {}, [condition]),
                ({"function_score": {"query": text, **votes}}, {}, []),
                ({"script_score": {"query": text, "script": script}}, {}, []),
                (
                    {
                        "function_score": {
                            "query": text,
                            "functions": [{"filter": condition, "weight": weight}],
                        }
                    },
                    {},
                    [condition],
                ),
                (
                    {"boosting": {"positive": text, "negative": condition, "negative_boost": 0.7}},
                    {},
                    [negated_condition],
                ),
                (text, {"rescore": rescore}, [condition]),
            ]
        )
    )
    post_filter = draw(st.sampled_from([{}, {"post_filter": {"term": {"year": 2020}}}]))
    return {"query": query, **extra, **post_filter}, boosted_conditions


def assume_supported(body, url):
    assume("script_score" not in body["query"] or "lang-painless" not in list_missing_modules(url))


def is_reranked(response):
    return response["lmir_es"]["ranked_by"] == "lmir_es"


@settings(max_examples=60)
@given(create_bodies(), st.sampled_from(["auto", "auto", "dirichlet", "auto+prior(votes:50)"]))
def test_reranking_respects_boosts_and_large_score_ratios(products, generated, model):
    body, boosted_conditions = generated
    assume_supported(body, products.site.url)
    body = body | {"size": 100}
    actual, expected = products.index.search_body(body, model), products.search_engine(body)
    assert is_reranked(actual) or model == "dirichlet", actual["lmir_es"]
    assert remove_ranking(actual) == remove_ranking(expected)
    ranks = {id_: rank for rank, id_ in enumerate(get_ids(actual))}
    boosted_id_sets = [
        set(get_ids(products.search_engine({"query": query, "size": 100})))
        for query in boosted_conditions
    ]
    hits = list(zip(get_ids(expected), get_scores(expected), strict=True))
    for position, (upper, upper_score) in enumerate(hits):
        for lower, lower_score in hits[position + 1 :]:
            if ranks[lower] < ranks[upper]:
                assert upper_score <= 4 * lower_score
                assert not any(
                    upper in boosted_ids and lower not in boosted_ids
                    for boosted_ids in boosted_id_sets
                )


@settings(max_examples=25)
@given(create_bodies(), st.sampled_from(["auto", "dirichlet", "bm25+rm3"]))
def test_pagination_is_consistent_across_window_boundary(products, generated, model):
    def search(offset, size):
        return products.index.search_body(
            generated[0] | {"from": offset, "size": size}, model, window=12
        )

    assume_supported(generated[0], products.site.url)
    full_response, pages = search(0, 100), [search(offset, 8) for offset in range(0, 64, 8)]
    assert [id_ for page in pages for id_ in get_ids(page)] == get_ids(full_response)
    scores = [score for page in pages for score in get_scores(page)]
    assert scores == sorted(scores, reverse=True) == pytest.approx(get_scores(full_response))
    assert full_response["hits"]["max_score"] == next(iter(get_scores(full_response)), None)
    assert (
        pages[2]["hits"] == products.search_engine(generated[0] | {"from": 16, "size": 8})["hits"]
    )


@settings(max_examples=25)
@given(create_text_queries())
def test_post_filter_preserves_relative_order(products, query):
    unfiltered = get_ids(products.index.search_body({"query": query, "size": 15}, window=15))
    body = {"query": query, "size": 15, "post_filter": KIND_FILTER}
    filtered = get_ids(products.index.search_body(body, window=15))
    assert [i for i in filtered if i in unfiltered] == [i for i in unfiltered if i in filtered]


@pytest.mark.parametrize("size", [1, 5, 12, 30])
def test_search_after_continues_reranked_page(products, size):
    body = {"query": BOOSTED_QUERY, "sort": ["_score", {"id": "desc"}]}
    expected = get_ids(products.index.search_body(body | {"size": 100}, window=12))
    actual, cursor = [], {}
    while hits := products.index.search_body(body | cursor | {"size": size}, window=12)["hits"][
        "hits"
    ]:
        actual += [hit["_id"] for hit in hits]
        cursor = json.loads(json.dumps({"search_after": hits[-1]["sort"]}))
        assert len(actual) <= len(expected)
    assert actual == expected != get_ids(products.search_engine(body | {"size": 100}))


TOP_HITS = {"top": {"top_hits": {"size": 2}}}
NESTED_REVIEWS = {
    "path": "reviews",
    "query": {"exists": {"field": "reviews.stars"}},
    "inner_hits": {},
}


@pytest.mark.parametrize(
    ("extra", "params"),
    [
        ({"_source": ["kind"], "fields": ["year"], "version": True, "track_total_hits": 5}, {}),
        ({"highlight": {"fields": {"text": {}}}, "_source": {"excludes": ["t*"]}}, {}),
        ({"_source": False, "docvalue_fields": ["kind"], "track_total_hits": False}, {}),
        ({"suggest": {"s": {"text": "tabel", "term": {"field": "text"}}}, "sort": "_score"}, {}),
        ({"stored_fields": "_none_", "docvalue_fields": ["_id"], "sort": ["_score", "id"]}, {}),
        ({"sort": {"_score": {"order": "DESC"}, "id": "asc"}}, {}),
        ({"stored_fields": ["id"], "min_score": 0.5}, {}),
        pytest.param(
            {"script_fields": {"one": {"script": "1"}}},
            {},
            marks=pytest.mark.needs_module("lang-painless"),
        ),
        ({"aggs": TOP_HITS, "collapse": {"field": "parent", "inner_hits": {"name": "all"}}}, {}),
        ({"aggs": TOP_HITS}, {"include_named_queries_score": "true", "typed_keys": "true"}),
        (
            {
                "query": {
                    "bool": {
                        "must": OAK_QUERY,
                        "should": {"constant_score": {"filter": {"nested": NESTED_REVIEWS}}},
                    }
                }
            },
            {},
        ),
        ({"_source": ["id"]}, {"_source_excludes": "text", "rest_total_hits_as_int": "true"}),
        ({}, {"stored_fields": "id", "routing": "r1", "expand_wildcards": "open"}),
        ({}, {"q": "oak", "df": "name", "search_type": "dfs_query_then_fetch"}),
    ],
)
def test_response_equals_engine_response_except_order_and_scores(products, extra, params):
    if extra.get("docvalue_fields") == ["_id"] and "Elastic" in products.site.cluster.engine():
        pytest.skip("Elasticsearch disables the field data of _id")
    body = {"query": BOOSTED_QUERY, "size": 100} | extra
    actual = products.index.search_body(body, params=params)
    expected = products.search_engine(body, "&".join(map("=".join, params.items())))
    assert is_reranked(actual)
    assert remove_ranking(actual) == remove_ranking(expected)


SOURCE_PATTERNS = st.lists(
    st.sampled_from(
        [
            "text",
            "t*",
            "*",
            "details",
            "details.size",
            "details.*",
            "*.width",
            "*.text",
            "kind",
            "reviews",
            "reviews.stars",
            "details.notes",
            "missing",
        ]
    ),
    max_size=3,
)


@settings(max_examples=80)
@given(SOURCE_PATTERNS, SOURCE_PATTERNS)
@example(["*.width"], ["t*"])
@example([], ["t*", "reviews.stars"])
@example(["reviews"], ["reviews.stars"])
def test_source_filtering_matches_engine_and_preserves_order(products, includes, excludes):
    body = {
        "query": OAK_QUERY,
        "size": 100,
        "_source": {"includes": includes, "excludes": excludes},
    }
    actual = products.index.search_body(body)
    assert remove_ranking(actual) == remove_ranking(products.search_engine(body))
    assert get_ids(actual) == get_ids(products.index.search_body(body | {"_source": True}))


def test_filter_path_applies_to_reranked_response(products):
    response = products.index.search_body(
        {"query": OAK_QUERY}, params={"filter_path": "hits.hits._id"}
    )
    ids = get_ids(products.index.search_body({"query": OAK_QUERY}))
    assert response == {"hits": {"hits": [{"_id": id_} for id_ in ids]}}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ({"query": OAK_QUERY, "sort": [{"year": "desc"}, "id"]}, "sort"),
        ({"query": OAK_QUERY, "sort": ["_score", "id"], "search_after": [0.5, "d1"]}, "cursor"),
        ({"query": OAK_QUERY, "size": 0}, "no hits"),
        ({"query": {"match": {"kind": "x"}}}, "text"),
        ({}, "no query"),
    ],
)
def test_passthrough_returns_engine_hits_and_reason(products, body, reason):
    response = products.index.search_body(body)
    assert response["hits"] == products.search_engine(body)["hits"]
    assert not is_reranked(response)
    assert reason in response["lmir_es"]["reason"]


def test_explain_includes_engine_explanation_and_features(products):
    """Quepid adds `explain` and `profile` to every search."""
    body = {"query": OAK_QUERY, "explain": True, "profile": True}
    response = products.index.search_body(body)
    expected = {
        h["_id"]: h["_explanation"]
        for h in products.search_engine(body | {"size": 100})["hits"]["hits"]
    }
    assert get_ids(response) == get_ids(products.index.search_body({"query": OAK_QUERY}))
    assert "profile" in response
    for hit in response["hits"]["hits"]:
        engine, *features = details = hit["_explanation"]["details"]
        assert engine == expected[hit["_id"]]
        assert "term_similarity" in {feature["description"].split(",")[0] for feature in features}
        assert hit["_explanation"]["value"] == hit["_score"]
        assert math.prod(detail["value"] for detail in details) == pytest.approx(hit["_score"])


@pytest.mark.parametrize("model", ["bm25", "dirichlet"])
def test_textbook_model_scores_window_with_field_boosts(products, model):
    query = {"multi_match": {"query": "oak table", "fields": ["name^1.5", "text"]}}
    response = products.index.search_body({"query": query, "size": 5}, model, window=100)
    ranking = products.index.search("oak table", f"{model}(name:1.5,text:1)", 5)
    assert get_scores(response) == pytest.approx(ranking.scores, rel=1e-4)
    assert response["lmir_es"]["proven"] is False


def test_registered_reranker_orders_window(sandbox):
    documents = {"short": "oak", "long": "oak and a longer text", "other": "pine"}
    index = sandbox.create_index(documents)
    lmir_es.register(lmir_es.reranker("longest", lambda query, texts: list(map(len, texts))))
    body = {"query": {"match": {"text": "oak"}}}
    assert get_ids(index.search_body(body)) == ["short", "long"]
    assert get_ids(index.search_body(body, "rerank(auto,longest)")) == ["long", "short"]


def test_async_response_equals_sync_response(products):
    async def search():
        async with lmir_es.connect_async(products.site.url) as cluster:
            return await cluster.index(products.index.name).search_body({"query": BOOSTED_QUERY})

    assert (
        asyncio.run(search())["hits"]
        == products.index.search_body({"query": BOOSTED_QUERY})["hits"]
    )


def test_engine_errors_propagate_and_invalid_window_is_rejected(products):
    for body in (
        {"query": OAK_QUERY, "aggs": {"a": {"nonsense": {}}}},
        {"query": OAK_QUERY, "from": -1},
    ):
        with pytest.raises(ClusterError) as raised:
            products.index.search_body(body)
        assert raised.value.body["status"] == 400
    with pytest.raises(NotFoundError):
        products.site.cluster.index(products.site.generate_name()).search_body({"query": OAK_QUERY})
    with pytest.raises(InputError, match="window"):
        products.index.search_body({"query": OAK_QUERY}, window=0)


def test_search_sends_one_request_on_many_shards_and_under_writes(sandbox):
    name = sandbox.create_plain_index(
        {"text": TEXT, "kind": KEYWORD}, create_catalog_documents(2), {"number_of_shards": 20}
    )
    body = {"query": BOOSTED_QUERY, "aggs": TOP_HITS, "highlight": {"fields": {"text": {}}}}
    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        index = cluster.index(name)
        index.search_body(body)
        proxy.requests.clear()
        for number in range(3):
            sandbox.request_json("PUT", f"{name}/_doc/d{number}?refresh=true", {"text": "oak"})
            assert is_reranked(index.search_body(body))
        deep_page_body = body | {"from": 9990}
        index.search_body(deep_page_body)
    assert [request.path for request in proxy.requests] == [f"/{name}/_search"] * 4
    assert proxy.requests[-1].json() == deep_page_body


@pytest.mark.parametrize("field", ["name.en", "all", "*.en"])
def test_search_is_reranked_without_mapping_permission(products, field):
    """The proxy simulates a security plugin."""

    def forbid_metadata(request, forward):
        is_search = "/_search" in request.path
        return (
            forward(request) if is_search else ProxyResponse.from_error(403, "security_exception")
        )

    body = {"query": {"multi_match": {"query": "oak table", "fields": [field]}}, "_source": ["id"]}
    with Proxy(products.site.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = forbid_metadata
        response = cluster.index(products.index.name).search_body(body)
    assert is_reranked(response)
    assert get_ids(response) != get_ids(products.search_engine(body))
    assert all(list(hit["_source"]) == ["id"] for hit in response["hits"]["hits"])


def test_newly_mapped_field_is_reranked(sandbox):
    index = sandbox.cluster.index(
        sandbox.create_plain_index({"text": TEXT}, {"a": {"text": "oak"}})
    )
    index.search_body({"query": OAK_QUERY})
    sandbox.request_json("PUT", f"{index.name}/_doc/b?refresh=true", {"name": "oak"})
    response = index.search_body({"query": {"match": {"name": "oak"}}})
    assert get_ids(response) == ["b"]
    assert is_reranked(response)


def test_window_is_capped_by_result_and_rescore_windows(sandbox):
    name = sandbox.create_plain_index(
        {"text": TEXT}, create_catalog_documents(3), {"max_result_window": 20}
    )
    assert sandbox.cluster.index(name).search_body({"query": OAK_QUERY})["lmir_es"]["window"] == 20
    demotion = {"constant_score": {"filter": {"match_all": {}}, "boost": 0.01}}
    body = {
        "query": OAK_QUERY,
        "rescore": {"query": {"rescore_query": demotion, "score_mode": "multiply"}},
    }
    actual, expected = (
        sandbox.cluster.index(name).search_body(body),
        sandbox.request_json("POST", f"{name}/_search", body),
    )
    assert sorted(get_ids(actual)) == sorted(get_ids(expected))


def test_index_without_source_is_passed_through(sandbox):
    name = sandbox.create_plain_index(
        {"text": TEXT}, create_catalog_documents(3), _source={"enabled": False}
    )
    for body in ({"query": OAK_QUERY}, {"query": OAK_QUERY, "_source": False}):
        response = sandbox.cluster.index(name).search_body(body)
        assert response["hits"] == sandbox.request_json("POST", f"{name}/_search", body)["hits"]
        assert "_source" in response["lmir_es"]["reason"]


@pytest.mark.parametrize("model", ["auto", "bm25"])
def test_pages_stay_full_during_alias_swaps_and_deletes(sandbox, model):
    alias, stop_event = sandbox.generate_name(), threading.Event()
    current = sandbox.create_plain_index({"text": TEXT}, create_catalog_documents(1))
    sandbox.request_json("PUT", f"{current}/_alias/{alias}")

    def search_until_stopped():
        sizes = []
        while not stop_event.is_set():
            try:
                response = sandbox.cluster.index(alias).search_body({"query": OAK_QUERY}, model)
            except ClusterError:  # the engine's own search can fail while its index is deleted
                continue
            if not response["_shards"]["failed"]:
                sizes.append(len(get_ids(response)))
        return sizes

    with ThreadPoolExecutor() as pool:
        search_future = pool.submit(search_until_stopped)
        try:
            for seed in range(4):
                previous, current = (
                    current,
                    sandbox.create_plain_index({"text": TEXT}, create_catalog_documents(seed)),
                )
                actions = [{"add": {"index": current, "alias": alias}}]
                actions.append({"remove": {"index": previous, "alias": alias}})
                sandbox.request_json("POST", "_aliases", {"actions": actions})
                sandbox.request_json("DELETE", previous)
        finally:
            stop_event.set()
    assert set(search_future.result()) == {10}


@pytest.mark.parametrize("clause", ["multi_match", "query_string"])
def test_query_of_1000_terms_is_reranked(products, clause):
    text = " ".join(["oak", *(f"w{number}" for number in range(999))])
    response = products.index.search_body({"query": {clause: {"query": text, "fields": ["text"]}}})
    assert is_reranked(response)
    assert len(get_ids(response)) == 10


@pytest.mark.parametrize("model", ["auto", "dirichlet"])
def test_terms_of_filtered_out_documents_do_not_affect_ranking(default_sandbox, model):
    texts = ["spanner long long long long set", "spanner set", "set set", "set"]
    visible_documents = {f"a{n}": {"text": text, "tenant": "A"} for n, text in enumerate(texts)}
    words = {"match": {"text": "merger set"}}
    body = {"query": {"bool": {"must": words, "filter": {"term": {"tenant": "A"}}}}}
    results = []
    for filtered_text in ("merger", "other"):
        index = default_sandbox.create_index(
            visible_documents | {"b": {"text": filtered_text, "tenant": "B"}}
        )
        response = index.search_body(body, model)
        results.append((get_ids(response), get_scores(response), response["lmir_es"]))
    assert results[0] == results[1]


def test_unparsable_body_is_passed_through(default_sandbox):
    index = default_sandbox.create_index({"a": "oak"})
    for content in (b'"\\ud83d oak"', b'"oak" /* a comment */'):
        response = index.search_body(b'{"query": {"match": {"text": %b}}}' % content)
        assert (get_ids(response), is_reranked(response)) == (["a"], False)


def test_expired_mapping_is_fetched_again(default_sandbox, monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(1, 61).__next__)
    monkeypatch.setattr("lmir_es.collection.mapping_cache.time", clock)
    alias, results = default_sandbox.generate_name(), []
    for mapping in (KEYWORD, TEXT):
        name = default_sandbox.create_plain_index({"text": mapping}, {"a": {"text": "oak table"}})
        default_sandbox.request_json("PUT", f"{name}/_alias/{alias}")
        results.append(
            is_reranked(default_sandbox.cluster.index(alias).search_body({"query": OAK_QUERY}))
        )
        default_sandbox.request_json("DELETE", name)
    assert results == [False, True]
