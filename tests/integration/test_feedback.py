import json
import math

import pytest

import lmir_es
from lmir_es.errors import InputError, NotFoundError
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    create_reference_scorer,
    get_scored_ids,
)

KIWI_DOCUMENTS = {"a": "kiwi kiwi vine", "b": "kiwi bird nest", "c": "rock sand dust"}
FEEDBACK_MODELS = ("auto(feedback=0.5,signals=0)", "rm3", "bm25+kld", "kl+mixture", "bm25+rsj")


def test_rm3_term_weights_match_the_formula(sandbox):
    index, model = sandbox.create_index(KIWI_DOCUMENTS), "dirichlet(mu=3)+rm3(docs=2,weight=0.5)"
    ranking = index.search("kiwi", model)
    assert ranking.terms == pytest.approx(
        {"kiwi": 0.7667, "vine": 0.1, "bird": 0.0667, "nest": 0.0667}, abs=1e-4
    )
    assert list(ranking.expansion) == ["vine", "bird", "nest"]
    assert index.search("kiwi " * 2000, model).terms == pytest.approx(
        {"kiwi": 5 / 6, "vine": 1 / 6}
    )


def test_expansion_terms_are_independent_of_document_order_and_hash_seed(default_sandbox):
    indices = [
        default_sandbox.create_index(KIWI_DOCUMENTS),
        default_sandbox.create_index(dict(reversed(KIWI_DOCUMENTS.items())), shards=3),
    ]
    for seed, index in zip("1234", indices * 2, strict=True):
        model = "dirichlet(mu=3)+rm3(docs=2,terms=3)"
        result = default_sandbox.run_cli(
            "search", index.name, "kiwi", "-m", model, "--json", PYTHONHASHSEED=seed
        )
        assert list(json.loads(result.stdout)["terms"]) == ["kiwi", "vine", "bird"]


def test_rm3_expands_chinese_query(sandbox):
    index = sandbox.create_index({"1": "熊猫吃竹子", "2": "竹子长得快", "3": "火车到站"}, "default")
    ranking = index.search("熊猫", "rm3(docs=1)")
    assert ranking.ids == ["1", "2"]
    assert all(map(math.isfinite, ranking.terms.values()))
    assert sum(ranking.terms.values()) == pytest.approx(1)


@pytest.mark.parametrize(
    "filter_options", [{"where": {"tenant": "A"}}, {"filter": {"term": {"tenant": "A"}}}]
)
def test_filter_applies_to_every_feedback_pass(sandbox, filter_options):
    documents = {
        f"{tenant}{n}": {"text": text, "tenant": tenant}
        for tenant, text in (("A", "tea cup"), ("B", "tea merger"))
        for n in (1, 2)
    }
    index = sandbox.create_index(documents | {"C": "other"})
    for model in FEEDBACK_MODELS:
        for ranking in (
            index.search("tea", model, **filter_options),
            index.rerank("tea", list(documents), model, **filter_options),
        ):
            assert ranking.ids == ["A2", "A1"]
            assert list(ranking.expansion) == ["cup"]
        assert "merger" not in [
            term.term for term in index.explain("tea", "A1", model, **filter_options).terms
        ]
        with pytest.raises(NotFoundError, match="within the filter"):
            index.search("tea", model, relevant=["B1"], **filter_options)
    response = sandbox.request_json(
        "POST",
        f"{index.name}/_search",
        {"query": index.search("tea", "rm3", **filter_options).to_dsl()},
    )
    assert {hit["_id"] for hit in response["hits"]["hits"]} == {"A1", "A2"}


def test_feedback_uses_documents_marked_relevant(default_sandbox):
    index = default_sandbox.create_index(KIWI_DOCUMENTS | {"d": "bird song", "e": "vine leaf"})
    for model in FEEDBACK_MODELS:
        ids = index.search("kiwi", model, relevant=["b"]).ids
        assert "d" in ids
        assert "e" not in ids


def test_query_weights_and_synonyms_set_term_weights(default_sandbox):
    texts = {"a": "car park", "b": "auto repair shop", "c": "new york motor", "d": "nyc"}
    index = default_sandbox.create_index(texts, default_sandbox.select_analyzer("plain"))
    expected = create_reference_scorer(texts)
    assert_matches_reference(
        index.search({"car park": 2, "shop": 0.5, "nyc": 0}, "kl"),
        expected,
        {"car": 2, "park": 2, "shop": 0.5},
        10,
    )
    synonyms = {"Car": ["auto"], "new york": {"NYC": 1}}
    assert index.search("car car york", "kl", synonyms=synonyms).terms == {
        "car": 2,
        "auto": 1,
        "york": 1,
    }
    assert "d" in index.search("new york", "bm25", synonyms=synonyms).ids
    for invalid_query in ({"car": -1}, {"car": math.nan}, ["car"], "x" * 1_000_001):
        with pytest.raises(InputError, match=r"weight|query"):
            index.search(invalid_query)


def test_fuse_combines_external_rankings(default_sandbox):
    index = default_sandbox.create_index(TEA_DOCUMENTS)
    lexical_ranking = index.search("tea", "jm", source=True)
    vector_hits = {
        "hits": {
            "hits": [
                {"_id": "c", "_index": "vectors", "_score": 0.9},
                {"_id": "z", "_score": 0.1, "_source": {"text": "other"}},
            ]
        }
    }
    fused = lmir_es.fuse([lexical_ranking, vector_hits], "rrf(k=1)")
    assert get_scored_ids(fused) == [
        ("c", 0.75),
        ("a", 0.5),
        ("z", pytest.approx(1 / 3)),
        ("b", pytest.approx(1 / 3)),
    ]
    assert (fused[0].index, fused[0].source, fused[2].source) == (
        index.name,
        lexical_ranking[2].source,
        {"text": "other"},
    )
    assert get_scored_ids(
        lmir_es.fuse([{"x": 5, "z": 3, "y": 1}, ["y", "x"]], "combsum", weights=[1, 2])
    ) == [("y", 2), ("x", 1), ("z", 0.5)]
    pipeline_ranking = index.search("tea lid", "combsum(bm25,jm+rm3)")
    assert get_scored_ids(pipeline_ranking) == get_scored_ids(
        lmir_es.fuse([index.search("tea lid", m) for m in ("bm25", "jm+rm3")], "combsum")
    )
    assert index.explain("tea lid", "b", pipeline_ranking.model).score == pytest.approx(
        dict(get_scored_ids(pipeline_ranking))["b"]
    )
    assert (
        index.rerank("tea lid", list(TEA_DOCUMENTS), pipeline_ranking.model).ids
        == pipeline_ranking.ids
    )
    with pytest.raises(InputError, match="rrf or combsum"):
        lmir_es.fuse([lexical_ranking], "bm25")
