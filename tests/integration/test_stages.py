"""Custom models, retrievers and rerankers; priors, `sdm`, and ranking export."""

import asyncio
import datetime
import json
import math
import random

import numpy as np
import pandas as pd
import pytest

import lmir_es
from lmir_es import reference
from lmir_es.errors import InputError, UnsupportedError
from tests.fixtures import IndexSandbox
from tests.support.pl2 import SOURCE
from tests.support.scores import TEA_DOCUMENTS, get_scored_ids

WORDS = [f"w{n}" for n in range(12)]
QUERIES, QRELS = {"1": "w1 w2", "2": "w3 w9"}, {"1": {"d1": 1, "d7": 1}, "2": {"d2": 1}}


@pytest.fixture(scope="module")
def token_lists():
    generator = random.Random(2)
    return {f"d{n}": generator.choices(WORDS, k=generator.randint(1, 60)) for n in range(80)}


@pytest.fixture(scope="module", params=["ours", "foreign"])
def index(request, server_url, token_lists):
    documents = {
        id_: {"text": " ".join(words), "half": n % 2}
        for n, (id_, words) in enumerate(token_lists.items())
    }
    with IndexSandbox(server_url) as sandbox:
        if request.param == "ours":
            yield sandbox.create_index(documents, shards=2)
        else:
            fields = {"text": {"type": "text"}, "half": {"type": "integer"}}
            yield sandbox.cluster.index(
                sandbox.create_plain_index(fields, documents, {"number_of_shards": 2})
            )


def assert_scores(ranking, expected):
    assert ranking.ids == [id_ for id_, _ in expected]
    assert ranking.scores == pytest.approx([score for _, score in expected], rel=1e-5)


def test_custom_model_supports_search_run_rerank_explain_and_tune(index, token_lists):
    collection = reference.Collection(token_lists)

    def score_pl2(d):
        total = 0
        for term in ("w1", "w2"):
            if tfn := collection.tf[d][term] * math.log2(
                1 + 2 * collection.average_length / collection.length[d]
            ):
                mean = collection.cf[term] / collection.n
                nats = tfn * math.log(tfn / mean) + mean - tfn + math.log(2 * math.pi * tfn) / 2
                total += nats / math.log(2) / (tfn + 1)
        return total

    expected, ranking = (
        reference.search(collection, {"w1": 1, "w2": 1}, score_pl2),
        index.search("w1 w2", "pl2(c=2)"),
    )
    assert_scores(ranking, expected[:10])
    assert ranking.proven
    assert_scores(dict(index.run(QUERIES, "pl2(c=2)"))["1"], expected)
    assert_scores(index.rerank("w1 w2", ranking.ids[::-1], "pl2(c=2)"), expected[:10])
    assert index.explain("w1 w2", "d3", "pl2(c=2)").score == pytest.approx(score_pl2("d3"))
    assert index.search("w1 w2", "pl2+rm3").expansion
    comparison = lmir_es.compare(index, QUERIES, QRELS, ["bm25", "pl2(c=2)"])
    tuning = lmir_es.tune(index, QUERIES, QRELS, ["pl2"])
    assert tuning.sweep["pl2(c=2)"] == pytest.approx(
        comparison.evaluations["pl2(c=2)"].overall["AP"]
    )


def test_custom_model_scores_absent_terms(index):
    class Smoothed(lmir_es.Model):
        name = "smoothed"

        def score(self, tf, length, term):
            return np.log((tf + 1500 * term.total_freq / term.tokens) / (length + 1500))

        def absent(self, length, term):
            return self.score(0, length, term)

    assert_scores(
        index.search("w1 w2", Smoothed(), 80),
        get_scored_ids(index.search("w1 w2", "dirichlet", 80)),
    )


def test_cli_loads_model_from_entry_point(default_sandbox, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE.replace("@lmir_es.register\n", ""))
    (dist_info := tmp_path / "mine-1.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text("[lmir_es.models]\npl2 = mine:PL2\n")
    index = default_sandbox.create_index(TEA_DOCUMENTS)
    result = default_sandbox.run_cli(
        "search", index.name, "tea", "-m", "pl2", "--json", PYTHONPATH=str(tmp_path)
    )
    hits = json.loads(result.stdout)["hits"]
    assert [(hit["id"], hit["score"]) for hit in hits] == get_scored_ids(index.search("tea", "pl2"))


@pytest.mark.parametrize("query", ["w1 w2", "w3 w4 w4 zzz w5 w3", "w7"])
def test_sdm_scores_match_reference(index, token_lists, query):
    collection = reference.Collection(token_lists)
    positions = {
        d: {t: [n for n, word in enumerate(words) if word == t] for t in set(words)}
        for d, words in token_lists.items()
    }
    score = reference.sdm(collection, positions, query.split(), mu=30, window=5)
    expected = reference.search(collection, collection.query(query.split()), score)
    ranking = index.search(query, "sdm(mu=30,window=5)")
    assert_scores(ranking, expected[:10])
    assert ranking.proven
    assert ranking.unseen == ("zzz",) * ("zzz" in query)
    explanation = index.explain(query, expected[0][0], "sdm(mu=30,window=5)")
    assert explanation.score == pytest.approx(expected[0][1])


@pytest.mark.parametrize("model", ["sdm(title:1,text:1)", "sdm+rm3"])
def test_verify_supports_sdm_with_fields_and_feedback(sandbox, model):
    documents = {
        "a": {"title": "green tea", "text": "tea cup green tea"},
        "b": {"title": "cup", "text": "green cup of tea"},
        "c": {"title": "tea", "text": "pot lid tea"},
    }
    checks = lmir_es.verify(sandbox.create_index(documents), ["green tea pot"], [model]).checks
    assert [check.problem for check in checks] == [None] * len(checks) != []


def test_sdm_and_hybrid_sweep_metrics_match_actual_runs(index):
    calls = []
    lmir_es.register(lmir_es.retriever("mine", lambda text, k: calls.append(text) or ["d7", "d2"]))
    for family in ("sdm(mu=30,unordered=0.1)", "rerank(bm25,jm)", "combsum(bm25,mine)"):
        sweep = lmir_es.tune(index, QUERIES, QRELS, [family]).sweep
        call_count = len(calls)
        comparison = lmir_es.compare(index, QUERIES, QRELS, list(sweep), measures=["AP"])
        actual = {name: run.overall["AP"] for name, run in comparison.evaluations.items()}
        assert sweep == pytest.approx(actual)
    assert call_count == 2 * len(QUERIES)  # once for the sweep, once for the best model's run


def test_filter_applies_to_custom_retriever(index):
    calls = []

    async def retrieve_vectors(text, k, filter):
        calls.append((text, k, filter))
        return [("d2", 0.9), ("gone", 0.8), ("d3", 0.7), ("d1", 0.5)]

    ranking = index.search(
        "blue", lmir_es.retriever("vectors", retrieve_vectors), 2, where={"half": 1}
    )
    assert get_scored_ids(ranking) == [("d3", 0.7), ("d1", 0.5)]
    assert [(text, k, len(clauses)) for text, k, clauses in calls] == [("blue", 2, 1)]
    clause_retriever = lmir_es.retriever(
        "clause", lambda text, k: {"ids": {"values": ["d1", "d2"]}}
    )
    assert index.search("blue", clause_retriever, where={"half": 1}).ids == ["d1"]


def test_custom_reranker_supports_sync_and_async_clients(sandbox):
    index = sandbox.create_index(TEA_DOCUMENTS)
    lmir_es.register(lmir_es.reranker("longest", lambda query, texts: list(map(len, texts))))

    async def search_async():
        async with lmir_es.connect_async(sandbox.url) as cluster:
            return await cluster.index(index.name).search("tea", "rerank(bm25,longest,depth=2)")

    assert get_scored_ids(asyncio.run(search_async())) == [("b", 15), ("a", 11)]
    assert index.rerank("tea", ["a", "c"], "longest").ids == ["c", "a"]
    assert index.explain("tea", "b", "rerank(bm25,longest)").score == 15
    for scores, message in [([1], "1 scores for 3 texts"), ([1, 2, math.nan], "finite")]:
        with pytest.raises(InputError, match=message):
            index.rerank(
                "tea", list(TEA_DOCUMENTS), lmir_es.reranker("bad", lambda *_, s=scores: s)
            )
    with pytest.raises(InputError, match="needs hits to rerank"):
        index.search("tea", "longest")


@pytest.mark.parametrize("model", ["bm25", "dirichlet", "auto", "combsum(bm25,jm)"])
def test_priors_boost_by_numeric_and_date_fields(sandbox, model):
    today = datetime.datetime.now(datetime.UTC).date()
    index = sandbox.create_index(
        {
            "a": {"text": "lamp", "votes": 900, "day": "2001-01-01"},
            "b": {"text": "lamp", "votes": 3, "day": str(today)},
            "c": {"text": "lamp", "votes": -5},
            "d": {"text": "desk", "votes": 10**6, "day": str(today)},
        }
    )
    assert index.search("lamp", f"{model}+prior(votes)").ids == ["a", "b", "c"]
    recent = index.search("lamp", f"{model}+prior(votes:0.1,day:2,half_life=30)")
    assert recent.ids == ["b", "a", "c"]
    explanation = index.explain("lamp", "b", recent.model)
    assert explanation.score == pytest.approx(recent.scores[0], rel=1e-5)
    assert explanation.signals["prior day"] > explanation.signals["prior votes"] > 0
    assert index.search("lamp", f"{model}+prior(votes,depth=2)", 3).ids == ["b", "c", "a"]
    with pytest.raises(InputError, match="numbers or dates"):
        index.search("lamp", f"{model}+prior(text)")


@pytest.mark.parametrize("model", ["dirichlet", "jm", "kl", "two-stage(mu=9)"])
def test_missing_field_does_not_boost_a_document(sandbox, model):
    index = sandbox.create_index(
        {
            "t": {"title": "linen", "text": "plain shirt"},
            "b": "linen plain shirt",
            "f": "plain shirt",
        }
    )
    spec = model.replace("(", "(title:2,text:1,") if "(" in model else f"{model}(title:2,text:1)"
    assert index.search("linen shirt", spec).ids == ["t", "b", "f"]


def search_exported_dsl(sandbox, index, ranking):
    hits = sandbox.request_json("POST", f"{index.name}/_search", {"query": ranking.to_dsl()})[
        "hits"
    ]["hits"]
    return sorted(hit["_id"] for hit in hits)


def test_exported_dsl_matches_the_candidate_documents(sandbox):
    index = sandbox.create_index(
        {"a": "oak table", "t": "oak table top", "b": "oak chair", "c": "pine table"}
    )
    expanded = index.search("oak", "bm25+rm3")
    assert "table" in expanded.expansion
    assert search_exported_dsl(sandbox, index, expanded) == ["a", "b", "t"]
    assert search_exported_dsl(sandbox, index, index.search("oak table", "mle")) == ["a", "t"]
    assert search_exported_dsl(sandbox, index, index.search("oak table", "sdm")) == [
        "a",
        "b",
        "c",
        "t",
    ]
    first_stage_ranking = index.search("oak", "bm25", first_stage={"match": {"text": "table"}})
    assert search_exported_dsl(sandbox, index, first_stage_ranking) == ["a", "t"]
    assert search_exported_dsl(sandbox, index, index.rerank("table", ["c", "b"], "jm")) == ["c"]
    assert search_exported_dsl(
        sandbox, index, lmir_es.fuse([index.search("chair", "jm"), ["c"]])
    ) == ["b"]


def test_ranking_terms_are_not_analyzed_again(sandbox):
    texts = {"a": "they agreed to a lease", "b": "lease agreed by all", "c": "agre leas lea"}
    index = sandbox.create_index(texts, "en")
    for model in ("bm25", "auto", "dirichlet+rm3", "sdm", "rrf(bm25,jm)"):
        ranking = index.search("agreed lease", model)
        assert get_scored_ids(index.search(ranking.terms, model)) == get_scored_ids(ranking)
    expanded = index.search("agreed lease", "dirichlet+rm3")
    assert_scores(index.search({**expanded.terms}, "dirichlet"), get_scored_ids(expanded))


def test_graded_judgments_data_frames_and_scored_pairs_are_accepted(sandbox):
    index = sandbox.create_index(TEA_DOCUMENTS)
    graded = dict(index.run({"q": "cup pot"}, "bim", relevant={"q": {"a": 0, "b": 1}}))["q"]
    assert get_scored_ids(graded) == get_scored_ids(index.search("cup pot", "bim", relevant=["b"]))
    frame = pd.DataFrame({"rank": [1, 2], "doc_id": ["c", "a"]})
    ranking = index.rerank("tea", frame, "jm")
    assert ranking.ids == ["a", "c"]
    assert ranking.to_frame()[["rank", "id"]].to_numpy().tolist() == [[1, "a"], [2, "c"]]
    assert lmir_es.fuse([ranking.to_frame()]).ids == ["a", "c"]
    assert index.search("zzz", "jm").to_frame().empty
    scored_ids = [("y", 0.9), ("z", 0.5), ("x", 0.2)]
    for method in ("combsum", "rrf"):
        assert get_scored_ids(lmir_es.fuse([scored_ids], method)) == get_scored_ids(
            lmir_es.fuse([dict(scored_ids)], method)
        )


def test_tokens_statistics_and_vector_return_analyzed_terms(sandbox):
    index = sandbox.create_index({"a": "Running runs", "b": "run home"}, "en")
    assert [(t.term, t.position) for t in index.tokens("the runner runs")] == [
        ("runner", 1),
        ("run", 2),
    ]
    sandbox.request_json("DELETE", f"{index.name}/_doc/b?refresh=true")
    statistics = index.statistics("running home")
    assert (statistics.documents, statistics.tokens) == (1, 2)
    assert statistics.terms == {"run": (1, 2), "home": (0, 0)}
    assert index.statistics(["running"]).terms == {"running": (0, 0)}
    assert index.vector("a") == {"run": 2}


def test_model_saved_to_file_keeps_its_fields(sandbox, tmp_path):
    documents = {
        "a": {"name": "lamp", "my notes": "desk"},
        "b": {"name": "desk", "my notes": "lamp"},
    }
    name = sandbox.create_plain_index(
        {field: {"type": "text"} for field in documents["a"]}, documents
    )
    path = lmir_es.save_model(tmp_path / "ranking.json", "bim", fields=["my notes"])
    for model in (path, str(path)):
        assert sandbox.cluster.index(name).search("lamp", model).ids == ["b"]
    assert sandbox.cluster.index(name, list(documents["a"])).search("lamp", "jm").ids == ["b", "a"]
    with pytest.raises(InputError, match="no saved model"):
        sandbox.cluster.index(name).search("lamp", "elsewhere.json")


def test_sdm_requires_positions(sandbox):
    name = sandbox.create_plain_index(
        {"text": {"type": "text", "index_options": "freqs"}}, {"a": {"text": "x y"}}
    )
    with pytest.raises(UnsupportedError, match="positions"):
        sandbox.cluster.index(name).search("x y", "sdm")


def test_prior_on_empty_index_returns_no_hits(default_sandbox):
    assert not default_sandbox.cluster.create_index(default_sandbox.generate_name()).search(
        "oak", "auto+prior(sold)"
    )
