"""Scores of small inputs, compared with values computed from the formulas."""

import json
import math

import pytest

import lmir_es
from lmir_es.errors import InputError, NotFoundError
from lmir_es.formats import read_run, write_run
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    assert_ranking,
    create_reference_scorer,
    get_scored_ids,
)

TEXTBOOK_MODELS = ("mle", "dirichlet", "jm", "two-stage", "kl", "bm25", "bim")
ALL_MODELS = (
    *TEXTBOOK_MODELS,
    "auto",
    "rm3",
    "engine-bm25",
    "engine-dirichlet",
    "engine-jm",
    "rrf(bm25,jm)",
)
parametrize_shards = pytest.mark.parametrize("shards", [1, 5])


@parametrize_shards
def test_dirichlet_scores_of_chinese_unigrams(sandbox, shards):
    texts = ["蔚蓝天空白云朵朵", "深蓝大海蓝色海水", "今日天气晴朗温度高", "蓝天碧海阳光沙滩"]
    index = sandbox.create_index(
        {str(n): text for n, text in enumerate(texts)}, "chars", shards=shards
    )
    expected = {"_1": -11.453377, "_3": -11.509609, "_0": -11.516915}
    assert_ranking(index.search("蓝色大海", "dirichlet(mu=1500)"), **expected)
    assert_ranking(index.rerank("蓝色大海", list("0123"), "dirichlet"), **expected, _2=-11.525052)
    assert index.explain("蓝色大海", "2", "dirichlet").score == pytest.approx(-11.525052)


@parametrize_shards
def test_bim_scores_with_relevance_judgements(sandbox, shards):
    texts = {"d1": "a b d e", "d2": "a c d", "d3": "b c e", "d4": "a d", "d5": "b c e"}
    index, relevant = sandbox.create_index(texts, shards=shards), ["d1", "d2", "d5"]
    expected = {"d2": 1.021651} | dict.fromkeys(["d5", "d4", "d3", "d1"], 0.510826)
    assert_ranking(index.search("a c", "bim", relevant=relevant), **expected)
    assert_ranking(index.rerank("a c", list(texts), "bim", relevant=relevant), **expected)


@parametrize_shards
@pytest.mark.parametrize("order", [list, reversed])
def test_only_engine_dirichlet_clamps_negative_scores(sandbox, shards, order):
    index = sandbox.create_index(
        {id_: TEA_DOCUMENTS[id_] for id_ in order(TEA_DOCUMENTS)}, shards=shards, mu=10
    )
    assert_ranking(index.search("tea", "dirichlet(mu=10)"), a=-0.940244, b=-1.233715, c=-1.367246)
    assert_ranking(index.search("tea", "engine-dirichlet"), a=0.182322, c=0, b=0)
    explanation = index.explain("tea", "b", "engine-dirichlet")
    assert explanation.score == 0
    assert explanation.terms[0].share == pytest.approx(-1.233715)
    assert "clamps" in explanation.departures[0]


@parametrize_shards
def test_unmatched_terms_contribute_a_length_penalty(sandbox, shards):
    texts = {"a": "oak " * 4 + "x " * 6, "b": "elm x", "c": "elm " * 2 + "y " * 18}
    index = sandbox.create_index(texts, shards=shards, mu=10)
    assert_ranking(index.search("oak elm", "dirichlet(mu=10)", k=1), b=-4.085271)
    assert index.search("oak elm", "engine-dirichlet", k=1).ids == ["a"]
    explanation = index.explain("oak elm", "a", "dirichlet(mu=10)")
    assert explanation.score == pytest.approx(-4.397775)
    assert any("no length penalty for elm" in reason for reason in explanation.departures)


@parametrize_shards
def test_document_lengths_are_not_quantized(sandbox, shards):
    texts = {"a": "fig " + "x " * 96, "b": "fig " + "x " * 102, "c": "y " * 800}
    index = sandbox.create_index(texts, shards=shards, mu=100)
    assert_ranking(index.search("fig", "dirichlet(mu=100)"), a=-5.100882, b=-5.130884)
    assert len(set(index.search("fig", "engine-dirichlet").scores)) == 1
    assert "103 becomes 96" in " ".join(index.explain("fig", "b", "dirichlet(mu=100)").departures)


@parametrize_shards
def test_bim_weights_can_be_negative(sandbox, shards):
    index = sandbox.create_index({"a": "ant bee", "b": "ant cow", "c": "doe"}, shards=shards)
    assert_ranking(index.search("ant", "bim"), b=-0.510826, a=-0.510826)
    assert_ranking(index.search("ant", "bim", relevant=["a"]), b=1.098612, a=1.098612)
    with pytest.raises(NotFoundError, match="no document 'z'"):
        index.search("ant", "bim", relevant=["z"])
    with pytest.raises(InputError, match="cannot use relevant documents"):
        index.search("ant", "jm", relevant=["a"])


@parametrize_shards
def test_empty_queries_unseen_terms_and_empty_documents(sandbox, shards):
    index = sandbox.create_index(TEA_DOCUMENTS, shards=shards)
    initial_scores = {model: get_scored_ids(index.search("tea", model)) for model in ALL_MODELS}
    sandbox.cluster.load(index.name, [{"id": "e", "text": ""}, {"id": "f", "other": 1}])
    for model in ALL_MODELS:
        assert index.search("", model).ids == index.search("zzz", model).ids == []
        ranking = index.search("tea zzz", model)
        assert (ranking.ids, ranking.unseen) == (
            [id_ for id_, _ in initial_scores[model]],
            ("zzz",),
        )
        # The features of `auto` compare an unseen term by its embedding.
        assert (
            get_scored_ids(index.search("tea", model) if model == "auto" else ranking)
            == initial_scores[model]
        )
    for model in TEXTBOOK_MODELS[1:]:
        reranked = index.rerank("tea", ["e", "f", "a", "gone"], model)
        assert (len(reranked), reranked.missing) == (3, ("gone",))
        assert all(map(math.isfinite, reranked.scores))
    assert index.rerank("tea", ["e", "a"], "mle").ids == ["a"]
    assert index.rerank("zzz", ["a", "c", "b"]).ids == ["a", "c", "b"]
    assert sandbox.create_index({}).search("tea").ids == []


@parametrize_shards
def test_scores_depend_only_on_live_documents(sandbox, shards):
    index = sandbox.create_index(TEA_DOCUMENTS, shards=shards)
    for model in ALL_MODELS:
        index.search("cup", model)
    index.rerank("cup", list(TEA_DOCUMENTS))
    sandbox.request_json("PUT", f"{index.name}/_doc/a", {"text": "tea cup cup"})
    sandbox.request_json("DELETE", f"{index.name}/_doc/c?refresh=true")
    sandbox.request_json("POST", f"{index.name}/_refresh")
    assert_ranking(index.search("cup", "dirichlet(mu=10)"), a=-0.726670, b=-0.974050)
    assert_ranking(
        index.rerank("cup", list(TEA_DOCUMENTS), "dirichlet(mu=10)"), a=-0.726670, b=-0.974050
    )
    rebuilt_index = sandbox.create_index({"a": "tea cup cup", "b": TEA_DOCUMENTS["b"]})
    for model in (*TEXTBOOK_MODELS, "auto", "rm3"):
        actual, expected = index.search("cup jar", model), rebuilt_index.search("cup jar", model)
        assert (actual.ids, actual.unseen) == (expected.ids, ("jar",))
        assert actual.scores == pytest.approx(expected.scores, rel=1e-6)
    assert lmir_es.verify(index, ["tea cup"]).passed


def test_deletion_without_other_writes_invalidates_statistics(sandbox):
    texts = TEA_DOCUMENTS | {"d": "jar lid"}
    index = sandbox.create_index(texts)
    for deleted_id in "dc":
        for model in ("jm", "rm3"):
            assert_matches_reference(
                index.search("tea lid", model), create_reference_scorer(texts), "tea lid", 10
            )
        sandbox.request_json("DELETE", f"{index.name}/_doc/{deleted_id}?refresh=true")
        del texts[deleted_id]


def test_recreating_an_index_invalidates_cached_scores(sandbox):
    index = sandbox.create_index({"a": "tea cup", "b": "tea pot"})
    for texts, shards in (
        ({"a": "tea tea", "b": "cup pot"}, 1),
        ({"a": "tea pot", "b": "pot pot"}, 3),
    ):
        index.rerank("tea", ["a", "b"], "rm3")
        sandbox.cluster.delete_index(index.name)
        sandbox.cluster.load(index.name, texts, language=sandbox.language, shards=shards)
        assert_matches_reference(
            index.search("tea", "rm3"), create_reference_scorer(texts), "tea", 10
        )


@pytest.mark.parametrize("shards", [1, 3])
def test_queries_over_the_clause_limit_match_the_reference(sandbox, shards):
    texts = {
        f"d{n}": " ".join(f"w{(n * 37 + i * i) % 1500}" for i in range(5 + n % 60))
        for n in range(250)
    }
    texts["all"] = query = " ".join(f"w{n}" for n in range(1500))
    index, reference_ranker = (
        sandbox.create_index(texts, shards=shards),
        create_reference_scorer(texts),
    )
    for model in ("dirichlet", "bm25", "bim", "mle"):
        assert_matches_reference(index.search(query, model, k=5), reference_ranker, query, 5)
    repeated_query = "w1 w2 w3 " * 4000
    assert_matches_reference(
        index.search(repeated_query, "dirichlet"), reference_ranker, repeated_query, 10
    )
    assert lmir_es.verify(index, [query], ["engine-bm25"], k=3).passed


def test_scores_are_exact_above_the_script_frequency_limit(sandbox):
    texts = {"a": "x " * 9001 + "y", "b": "x " * 2049, "c": "x y", "d": "x " * 2048 + "y y"}
    index = sandbox.create_index(texts, shards=2)
    # The title has no scripted similarity on any engine, so tf is read as on Elasticsearch.
    documents = [{"id": id_, "title": text, "text": ""} for id_, text in texts.items()]
    sandbox.cluster.load(index.name, documents)
    for field in ("title", "text"):
        for model in ("dirichlet(mu=5)", "mle", "bm25(idf=rsj,k1=5000)"):
            for k in (1, 4):
                ranking = sandbox.cluster.index(index.name, field).search("x y", model, k)
                assert_matches_reference(ranking, create_reference_scorer(texts), "x y", k)


def test_punctuation_is_not_parsed_as_query_syntax(sandbox):
    index = sandbox.create_index({"a": "sha-256 digest", "b": "green tea"}, "default")
    for model in ALL_MODELS:
        assert index.search('what is a "sha-256 digest?', model).ids == ["a"]
        assert index.search("'); return 1; // {{x}} * OR \\ \x00", model).ids == []


def test_default_analyzer_tokenizes_chinese(sandbox):
    index = sandbox.create_index({"cat": "小猫在睡觉", "gpu": "升级ＧＰＵ驱动"}, "default")
    for model in ALL_MODELS:
        for query, expected_id in (("猫", "cat"), ("睡觉", "cat"), ("gpu驱动", "gpu")):
            assert index.search(query, model).ids[0] == expected_id
    assert index.explain("猫", "cat").length == 9  # five characters and four bigrams


@parametrize_shards
def test_ids_with_special_characters_round_trip(sandbox, shards, tmp_path):
    ids = ["a+b", "a b", "a/b#c", "a,b", "a%2Fb", "_search", "007", "7", "文档1", 'a"\\\nb']
    index = sandbox.create_index(dict.fromkeys(ids, "tea"), shards=shards)
    ranking = index.search("tea", k=20, source=True)
    assert ranking.ids == index.rerank("tea", ids).ids == sorted(ids, reverse=True)
    assert [hit.source for hit in ranking] == [{"text": "tea"}] * len(ids)
    write_run(tmp_path / "run", [("q", ranking.ids, ranking.scores)], ranking.model)
    assert all(len(line.split()) == 6 for line in (tmp_path / "run").read_text().splitlines())
    assert set(read_run(tmp_path / "run")["q"]) == set(ids)


@parametrize_shards
def test_ties_are_broken_by_descending_id(sandbox, shards):
    index = sandbox.create_index(dict.fromkeys(["d1", "d2", "d10"], "tea"), shards=shards)
    for model in ALL_MODELS:
        assert index.search("tea", model).ids == ["d2", "d10", "d1"]
        assert index.search("tea", model, k=2).ids == ["d2", "d10"]


@parametrize_shards
def test_large_tie_is_broken_by_id_after_external_writes(sandbox, shards):
    texts = {f"d{n}": "tea cup" for n in range(300)}
    index = sandbox.create_index(texts, shards=shards)
    for written_ids in ([], ["d98", "e", "a"]):
        for id_ in written_ids:
            sandbox.request_json(
                "PUT",
                f"{index.name}/_doc/{id_}?refresh=true",
                {"text": texts.setdefault(id_, "tea cup")},
            )
        for model in ("dirichlet", "bim", "engine-bm25"):
            assert index.search("tea", model, k=4).ids == sorted(texts, reverse=True)[:4]


def test_k_can_exceed_max_result_window(default_sandbox):
    texts = {f"d{n}": "tea" + " cup" * (n % 7) for n in range(10_500)}
    ranking = default_sandbox.create_index(texts, shards=2).search("tea", "jm", k=10_200)
    assert ranking.ids == [
        id_
        for id_, _ in assert_matches_reference(
            ranking, create_reference_scorer(texts), "tea", 10_200
        )[:10_200]
    ]


def test_compare_and_run_file_evaluation_give_the_same_metrics(sandbox, tmp_path):
    index = sandbox.create_index({"d1": "tea", "d2": "tea", "d10": "tea", "5": "five"})
    queries_path, qrels_path, run_path = (
        tmp_path / name for name in ("queries.tsv", "qrels", "run")
    )
    for queries_text, qrels_text, expected in (
        ("q\ttea\n", "q 0 d1 1\n", 1 / 3),
        ("5\tfive\n6\tzzz\n", "5 0 5 1\n6 0 d1 1\n", 0.5),
    ):
        queries_path.write_text(queries_text)
        qrels_path.write_text(qrels_text)
        sandbox.run_cli("run", index.name, queries_path, "--model", "dirichlet", "-o", run_path)
        assert json.loads(sandbox.run_cli("eval", qrels_path, run_path, "--json").stdout)[
            str(run_path)
        ]["AP"] == pytest.approx(expected)
        comparison = lmir_es.compare(index, queries_path, qrels_path, ["dirichlet"])
        assert comparison.evaluations[comparison.baseline].overall["AP"] == pytest.approx(expected)


def test_normalized_scores_preserve_order_and_are_independent_of_k(default_sandbox):
    index = default_sandbox.create_index(TEA_DOCUMENTS | {"d": "jar", "e": "mug"})
    for model in ALL_MODELS:
        normalized = [hit.normalized for hit in index.search("tea lid", model)]
        assert normalized == sorted(normalized, reverse=True)
        assert 0 <= normalized[-1] <= normalized[0] <= 1
        assert index.search("tea lid", model, k=1)[0].normalized == normalized[0]
