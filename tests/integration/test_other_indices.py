"""Indices that lmir_es did not create."""

import random
import time

import pytest
from opensearchpy import OpenSearch

import lmir_es
from lmir_es.errors import AccessError, InputError, UnsupportedError
from tests.integration.test_properties import WORDS, generate_text
from tests.support.missing_modules import list_missing_modules
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    assert_ranking,
    create_reference_scorer,
)

TEXT_FIELD = {"type": "text"}
TEA_SCORES = {"a": -0.940244, "b": -1.233715, "c": -1.367246}
PLAIN_DOCUMENTS = {id_: {"body": text} for id_, text in TEA_DOCUMENTS.items()}
MODEL = "dirichlet(mu=10)"
READ_ENDPOINTS = (
    "_mapping",
    "_settings",
    "_stats",
    "_msearch",
    "_mtermvectors",
    "_mget",
    "_search",
)


@pytest.mark.parametrize(("shards", "term_vector"), [(1, "no"), (4, "yes")])
def test_top_k_is_exact_within_budget_and_uses_only_read_endpoints(sandbox, shards, term_vector):
    rng = random.Random(shards)
    texts = {f"d{n}": generate_text(rng, rng.randint(5, 200)) for n in range(1200)}
    documents = {id_: {"body": text} for id_, text in texts.items()}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD | {"term_vector": term_vector}}, documents, {"number_of_shards": shards}
    )
    expected = create_reference_scorer(texts)
    # Without scripts, the bounds are looser.
    budget = 1200 if "lang-painless" in list_missing_modules(sandbox.url) else 250
    with Proxy(sandbox.url) as proxy:
        index = lmir_es.connect(proxy.url).index(index_name, budget=budget)
        for model in (
            "dirichlet",
            "dirichlet(mu=20)",
            "jm",
            "two-stage(mu=99)",
            "bm25(k1=3,b=1)",
            "mle",
            "auto(signals=0)",
            "rm3",
        ):
            query = " ".join(rng.sample(WORDS[3:], 3))
            ranking = index.search(query, model, k=5)
            assert ranking.path == "reranker"
            assert_matches_reference(ranking, expected, query, 5)
    assert all(
        any(endpoint in request.path for endpoint in READ_ENDPOINTS) for request in proxy.requests
    )
    # Elasticsearch rejects the name of an undefined analyzer; OpenSearch accepts it.
    assert not any(b"default_search" in request.body for request in proxy.requests)
    for model in ("bim", "bm25(idf=rsj)"):  # w6 gets a negative weight
        assert_matches_reference(
            sandbox.cluster.index(index_name).search("w6 w30", model), expected, "w6 w30", 10
        )


def test_exhausted_budget_marks_the_ranking_unproven(sandbox):
    texts = {f"d{n}": "tea" + " cup" * (n % 9) for n in range(60)}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD | {"index_options": "freqs"}},
        {id_: {"body": text} for id_, text in texts.items()},
    )
    assert not sandbox.cluster.index(index_name, budget=20).search("tea", "jm").proven
    assert_matches_reference(
        sandbox.cluster.index(index_name).search("tea", "jm"),
        create_reference_scorer(texts),
        "tea",
        10,
    )


def test_statistics_exclude_deleted_documents(sandbox):
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, PLAIN_DOCUMENTS | {"e": {"body": ""}}, {"number_of_shards": 2}
    )
    index = sandbox.cluster.index(index_name)
    assert_ranking(index.search("tea", MODEL), **TEA_SCORES)
    sandbox.request_json("PUT", f"{index_name}/_doc/a", {"body": "tea cup cup"})
    sandbox.request_json("DELETE", f"{index_name}/_doc/c")
    sandbox.request_json("POST", f"{index_name}/_refresh")
    ranking = index.search("cup", MODEL)
    assert_ranking(ranking, a=-0.726670, b=-0.974050)
    assert ranking.exact_statistics
    assert lmir_es.verify(index).passed


def test_statistics_are_marked_inexact_when_totals_exceed_the_budget(default_sandbox):
    index_name = default_sandbox.create_plain_index(
        {"body": TEXT_FIELD}, {f"d{n}": {"body": "tea cup"} for n in range(40)}
    )
    default_sandbox.request_json("PUT", f"{index_name}/_doc/d1?refresh=true", {"body": "tea"})
    index = default_sandbox.cluster.index(index_name, budget=10)
    assert not index.search("tea", "jm").exact_statistics
    assert index.explain("cup", "d2", "jm").terms[0].doc_freq == 39


def test_multi_index_search_distinguishes_documents_with_the_same_id(sandbox):
    first_index = sandbox.create_plain_index(
        {"body": TEXT_FIELD},
        {"1": PLAIN_DOCUMENTS["a"], "2": PLAIN_DOCUMENTS["c"]},
        {"number_of_shards": 2},
    )
    second_index, alias = (
        sandbox.create_plain_index({"body": TEXT_FIELD}, {"1": PLAIN_DOCUMENTS["b"]}),
        sandbox.generate_name(),
    )
    sandbox.request_json(
        "POST",
        "_aliases",
        {"actions": [{"add": {"indices": [first_index, second_index], "alias": alias}}]},
    )
    for index_name in (alias, f"{sandbox.prefix}-*", f"{first_index},{second_index}"):
        index = sandbox.cluster.index(index_name)
        for ranking in (
            index.search("tea", MODEL, source=True),
            index.rerank("tea", ["1", "2"], MODEL, source=True),
        ):
            assert [(hit.index, hit.id) for hit in ranking] == [
                (first_index, "1"),
                (second_index, "1"),
                (first_index, "2"),
            ]
            assert ranking.scores == pytest.approx(list(TEA_SCORES.values()))
            assert [hit.source for hit in ranking] == list(PLAIN_DOCUMENTS.values())
    with pytest.raises(InputError, match="pass the hit"):
        index.explain("tea", "1")
    assert index.explain("tea", ranking[1], MODEL).score == pytest.approx(TEA_SCORES["b"])
    assert lmir_es.verify(index, sample=2).passed


def test_scores_are_exact_with_required_routing(sandbox):
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD},
        PLAIN_DOCUMENTS,
        {"number_of_shards": 5},
        True,
        _routing={"required": True},
    )
    index = sandbox.cluster.index(index_name)
    assert_ranking(index.search("tea", MODEL, source=True), **TEA_SCORES)
    assert_ranking(index.rerank("tea", list(TEA_DOCUMENTS), MODEL), **TEA_SCORES)
    assert index.search("tea", "bim+rsj", relevant=["c"]).ids[0] == "c"


def test_filtered_alias_restricts_hits_and_feedback_terms(sandbox):
    documents = {
        id_: body | {"tenant": "B" if id_ == "c" else "A"} for id_, body in PLAIN_DOCUMENTS.items()
    }
    index_name, alias = (
        sandbox.create_plain_index({"body": TEXT_FIELD, "tenant": {"type": "keyword"}}, documents),
        sandbox.generate_name(),
    )
    sandbox.request_json(
        "PUT", f"{index_name}/_alias/{alias}", {"filter": {"term": {"tenant": "A"}}}
    )
    index = sandbox.cluster.index(alias)
    assert_ranking(index.search("tea", MODEL), a=-0.940244, b=-1.233715)
    assert index.rerank("tea", sandbox.cluster.index(index_name).search("tea"), MODEL).missing == (
        "c",
    )
    assert "jar" not in index.search("tea", "rm3").terms


def _split_first_word(text):
    return text.split(" ", 1)


@pytest.mark.parametrize(
    ("properties", "build_document", "field", "mappings"),
    [
        (
            {
                "x": TEXT_FIELD | {"copy_to": "all"},
                "y": TEXT_FIELD | {"copy_to": "all"},
                "all": TEXT_FIELD,
            },
            lambda text: dict(zip("xy", _split_first_word(text), strict=True)),
            "all",
            {},
        ),
        ({"body": TEXT_FIELD}, lambda text: {"body": _split_first_word(text)}, "body", {}),
        (
            {"body": {"type": "keyword", "fields": {"words": TEXT_FIELD}}},
            lambda text: {"body": text},
            "body.words",
            {},
        ),
        (
            {"o": {"properties": {"body": TEXT_FIELD}}},
            lambda text: {"o": [{"body": part} for part in _split_first_word(text)]},
            "o.body",
            {"dynamic": "strict"},
        ),
        (
            {"body": TEXT_FIELD | {"term_vector": "yes"}},
            lambda text: {"body": text},
            "body",
            {"_source": {"enabled": False}},
        ),
        (
            {"body": TEXT_FIELD | {"store": True}},
            lambda text: {"body": text},
            "body",
            {"_source": {"enabled": False}},
        ),
        ({"body": TEXT_FIELD | {"norms": False}}, lambda text: {"body": text}, "body", {}),
        ({"body": TEXT_FIELD | {"similarity": "boolean"}}, lambda text: {"body": text}, "body", {}),
    ],
    ids=[
        "copy_to",
        "array",
        "sub-field",
        "object",
        "vectors only",
        "stored only",
        "no norms",
        "boolean",
    ],
)
def test_scores_are_exact_for_unusual_field_mappings(
    sandbox, properties, build_document, field, mappings
):
    index_name = sandbox.create_plain_index(
        properties, {id_: build_document(text) for id_, text in TEA_DOCUMENTS.items()}, **mappings
    )
    assert_ranking(sandbox.cluster.index(index_name, field).search("tea", MODEL), **TEA_SCORES)


@pytest.mark.parametrize(
    ("mapping", "field", "mappings", "cause"),
    [
        ({"type": "nested", "properties": {"x": TEXT_FIELD}}, "body.x", {}, "nested"),
        (TEXT_FIELD, "body", {"_source": {"enabled": False}}, "_source does not keep"),
        (TEXT_FIELD, "body", {"_source": {"excludes": ["b*"]}}, "_source does not keep"),
        (TEXT_FIELD | {"index_options": "docs"}, "body", {}, "index_options: docs"),
        ({"type": "keyword"}, "body", {}, "keyword field"),
        (TEXT_FIELD | {"index": False}, "body", {}, "not indexed"),
    ],
)
def test_unsupported_fields_are_rejected_with_the_cause(sandbox, mapping, field, mappings, cause):
    index_name = sandbox.create_plain_index(
        {"body": mapping}, {"a": {"body": {"x": "tea"} if "." in field else "tea"}}, **mappings
    )
    index = sandbox.cluster.index(index_name, field)
    for operation in (
        lambda: index.search("tea", MODEL),
        lambda: index.rerank("tea", ["a"], MODEL),
    ):
        with pytest.raises(UnsupportedError, match=cause):
            operation()
    diagnosis = lmir_es.doctor(index)
    assert not diagnosis.can_search
    assert cause in diagnosis.findings[0].detail


def test_field_without_frequencies_supports_bim(default_sandbox):
    index_name = default_sandbox.create_plain_index(
        {"body": TEXT_FIELD | {"index_options": "docs"}}, PLAIN_DOCUMENTS
    )
    assert_matches_reference(
        default_sandbox.cluster.index(index_name).search("tea jar", "bim"),
        create_reference_scorer(TEA_DOCUMENTS),
        "tea jar",
        10,
    )
    assert default_sandbox.cluster.index(index_name).search("jar", "engine-bm25").ids == ["c"]


def test_statistics_include_unrefreshed_writes_on_a_search_idle_shard(sandbox):
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, {"a": PLAIN_DOCUMENTS["a"]}, {"search.idle.after": "0s"}
    )
    for id_ in "bc":
        sandbox.request_json("PUT", f"{index_name}/_doc/{id_}", PLAIN_DOCUMENTS[id_])
    time.sleep(1.2)  # exceeds the 1 s refresh interval, so the idle shard defers a refresh
    assert_matches_reference(
        sandbox.cluster.index(index_name).search("tea jar", MODEL),
        create_reference_scorer(TEA_DOCUMENTS),
        "tea jar",
        10,
    )


def test_ambiguous_or_unknown_field_is_rejected(default_sandbox):
    index_name = default_sandbox.create_plain_index(
        {"title": TEXT_FIELD, "body": TEXT_FIELD},
        {id_: {"title": "tea", **document} for id_, document in PLAIN_DOCUMENTS.items()},
    )
    for field in (None, "bod"):
        with pytest.raises(InputError, match="body, title"):
            default_sandbox.cluster.index(index_name, field).search("tea", "bm25")
    assert lmir_es.verify(
        default_sandbox.cluster.index(index_name),
        ["tea lid"],
        ["bm25(title:2,body:1)", "jm(title:1,body:1)"],
    ).passed


@pytest.mark.parametrize("is_index_default", [False, True])
def test_query_is_tokenized_with_the_search_analyzer(sandbox, is_index_default):
    analysis = {
        "filter": {"prefixes": {"type": "edge_ngram", "min_gram": 2, "max_gram": 5}},
        "analyzer": {
            "default" if is_index_default else "grams": {
                "tokenizer": "standard",
                "filter": ["prefixes"],
            },
            "default_search" if is_index_default else "whole": {"tokenizer": "standard"},
        },
    }
    mapping = (
        TEXT_FIELD
        if is_index_default
        else TEXT_FIELD | {"analyzer": "grams", "search_analyzer": "whole"}
    )
    index_name = sandbox.create_plain_index(
        {"body": mapping}, {"a": {"body": "teapot"}, "b": {"body": "tent"}}, {"analysis": analysis}
    )
    ranking = sandbox.cluster.index(index_name).search("tea", "mle")
    assert ranking.terms == {"tea": 1}
    assert_ranking(ranking, a=-1.386294)


def test_terms_are_not_stemmed_twice(sandbox):
    # The Porter stemmer maps "agreed" to "agre", and "agre" to "agr".
    documents = {"a": {"body": "tea agreed"}, "b": {"body": "agreed terms"}, "c": {"body": "agr"}}
    index = sandbox.cluster.index(
        sandbox.create_plain_index({"body": TEXT_FIELD | {"analyzer": "english"}}, documents)
    )
    assert set(index.search("agreed", "jm").ids) == {"a", "b"}
    assert index.search("tea", "rm3").ids == ["a", "b"]


@pytest.mark.parametrize("is_managed", [True, False])
def test_search_needs_only_read_privileges(sandbox, is_managed):
    index_name = (
        sandbox.create_index(TEA_DOCUMENTS, shards=3).name
        if is_managed
        else sandbox.create_plain_index(
            {"body": TEXT_FIELD}, PLAIN_DOCUMENTS, {"number_of_shards": 3}
        )
    )
    forbidden_endpoints = ["_analyze", "_settings", "_search_shards", "_stats", "_cluster"]

    def deny_forbidden_endpoints(request, forward):
        if request.path == "/" or any(endpoint in request.path for endpoint in forbidden_endpoints):
            return ProxyResponse.from_error(403, "security_exception")
        return forward(request)

    with Proxy(sandbox.url) as proxy:
        proxy.intercept = deny_forbidden_endpoints
        index = lmir_es.connect(proxy.url).index(index_name)
        for _ in range(2):
            assert_ranking(index.search("tea", MODEL), **TEA_SCORES)
            assert index.search("tea", "auto").proven
        assert ("Caching", "no") in [
            (finding.subject, finding.verdict) for finding in lmir_es.doctor(index).findings
        ]
        assert lmir_es.verify(index, sample=1).passed
        forbidden_endpoints.append("_mapping")
        with pytest.raises(AccessError, match="view_index_metadata"):
            lmir_es.connect(proxy.url).index(index_name).search("tea")


def test_accepts_a_user_supplied_query_and_response(sandbox):
    documents = {id_: body | {"tenant": f"Acme {id_}"} for id_, body in PLAIN_DOCUMENTS.items()}
    index = sandbox.cluster.index(
        sandbox.create_plain_index({"body": TEXT_FIELD}, documents), "body"
    )
    first_stage_query = {
        "bool": {"must": {"match": {"body": "{{query}}"}}, "filter": {"match": {"body": "lid"}}}
    }
    assert_ranking(
        index.search("tea", MODEL, first_stage={"query": first_stage_query, "size": 1}),
        b=-1.233715,
        c=-1.367246,
    )
    response = OpenSearch(sandbox.url).search(
        index=index.name, body={"query": {"match": {"body": "tea"}}}
    )
    assert_ranking(index.rerank("tea", response, MODEL), **TEA_SCORES)
    assert index.search("tea", where={"tenant": "Acme b"}).ids == ["b"]
    with pytest.raises(InputError, match="not its 'post_filter'"):
        index.search("tea", filter={"query": first_stage_query, "post_filter": first_stage_query})
    with pytest.raises(InputError, match="analyzed text"):
        index.search("tea", where={"body": "tea"})
    comparison = lmir_es.compare(
        index, {"q": "tea"}, {"q": {"a": 1, "x": 1}}, [first_stage_query, MODEL], measures=["RR"]
    )
    assert comparison.changes[MODEL]["RR"].absolute == 1
    assert comparison.notes == ("Relevant documents that the index lacks (1): 'x'",)


def test_doctor_recommends_a_copy_that_preserves_scores(sandbox):
    documents = {
        id_: {"post": {"body": text}, "text": "other", "year": 2020}
        for id_, text in TEA_DOCUMENTS.items()
    }
    index_name, copy_name = (
        sandbox.create_plain_index({"post": {"properties": {"body": TEXT_FIELD}}}, documents),
        sandbox.generate_name(),
    )
    advice = lmir_es.doctor(sandbox.cluster.index(index_name, "post.body")).advice
    copy_command = f"index copy {index_name} NEW --field post.body"
    assert (copy_command if sandbox.scoring_path == "cluster" else "Painless") in advice
    assert sandbox.cluster.copy(index_name, copy_name, field="post.body").created == 3
    ranking = sandbox.cluster.index(copy_name).search(
        "tea", MODEL, source=True, where={"year": 2020}
    )
    assert_ranking(ranking, **TEA_SCORES)
    assert (ranking.path, ranking[0].source["original_text"]) == (sandbox.scoring_path, "other")
    with pytest.raises(InputError, match="already exists"):
        sandbox.cluster.copy(index_name, copy_name, field="post.body")
    assert sandbox.cluster.indices(copy_name)[0].documents == 3


def test_verify_passes_with_estimated_statistics(sandbox):
    texts = {f"d{n}": f"the w{n % 9}" if n % 7 else "" for n in range(2400)}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, {id_: {"body": text} for id_, text in texts.items()}
    )
    sandbox.request_json("DELETE", f"{index_name}/_doc/d1?refresh=true")
    models = ["bim+rsj", "bim", "dirichlet"]
    verification = lmir_es.verify(sandbox.cluster.index(index_name), ["the"], models)
    assert [check for check in verification.checks if check.problem] == []
    assert "estimate" in verification.notes[0]
    response = sandbox.cluster.index(index_name).search_body({"query": {"match": {"body": "w1"}}})
    assert response["lmir_es"]["exact_statistics"] is False


def test_verify_applies_the_legacy_bm25_factor(sandbox):
    if not sandbox.cluster.engine().startswith("OpenSearch 3"):
        pytest.skip("only OpenSearch 3 has LegacyBM25")
    settings = {"similarity": {"old": {"type": "LegacyBM25"}}}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD | {"similarity": "old"}}, PLAIN_DOCUMENTS, settings
    )
    assert lmir_es.verify(
        sandbox.cluster.index(index_name), ["tea jar"], ["engine-bm25", "bm25"]
    ).passed


def test_statistics_are_exact_with_empty_texts_and_deletions_on_different_shards(sandbox):
    properties = {"text": TEXT_FIELD}
    first_index = sandbox.create_plain_index(
        properties, {f"a{n}": {"text": "oak table"} for n in range(10)}
    )
    sandbox.request_json("DELETE", f"{first_index}/_doc/a0?refresh=true")
    texts = [""] * 6 + ["pine table top"] * 5
    second_index = sandbox.create_plain_index(
        properties, {f"b{n}": {"text": text} for n, text in enumerate(texts)}
    )
    statistics = sandbox.cluster.index(f"{first_index},{second_index}").statistics("table")
    assert (statistics.documents, statistics.tokens, statistics.terms["table"]) == (
        14,
        33,
        (14, 14),
    )
