"""Hybrid search: distances, unknown ids, the text of fused hits, and `normalized` after fusion."""

import asyncio
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lmir_es
from lmir_es.errors import InputError
from lmir_es.reranking.embeddings import load_table, normalize_rows

TEXTS = {
    "panda": "A panda eats bamboo for half of the day. It prefers the young shoots.",
    "car": "The car needs new tyres and an oil change before the winter.",
    "tea": "Brew green tea for two minutes in water that is not boiling.",
    "tax": "File your income tax return before the end of April.",
    "sea": "The sea looks blue because water absorbs red light.",
    "secret": "The merger is confidential.",
}
NEAREST_FIRST = ["car", "tea", "panda"]
DISTANCES = list(zip(NEAREST_FIRST, [0.1, 0.7, 1.9], strict=True))
TENANT_A = {"tenant": "A"}


@pytest.fixture(scope="module")
def index(module_sandbox):
    documents = {id_: {"text": t, "tenant": "AB"[id_ == "secret"]} for id_, t in TEXTS.items()}
    return module_sandbox.create_index(documents, "default")


def register_hits(hits):
    lmir_es.register(lmir_es.retriever("dense", lambda text, k: hits))


def embed_texts(texts):
    table = load_table(None)
    return normalize_rows(np.array([table.vectors[table.tokenize_word(t)].mean(0) for t in texts]))


def find_nearest(text):
    similarities = embed_texts(TEXTS.values()) @ embed_texts([text])[0]
    return sorted(zip(TEXTS, similarities.tolist(), strict=True), key=lambda hit: -hit[1])


@pytest.mark.parametrize(
    "hits",
    [
        DISTANCES,
        [(id_, np.float32(distance)) for id_, distance in DISTANCES],
        [(id_, distance - 2) for id_, distance in DISTANCES],
        [(id_, -distance) for id_, distance in DISTANCES],
        {id_: 1 - distance for id_, distance in DISTANCES},
        pd.DataFrame(DISTANCES, columns=["id", "score"]),
        pd.DataFrame(DISTANCES[::-1], columns=["id", "_distance"]),
    ],
)
def test_nearest_hit_ranks_first(index, hits):
    register_hits(hits)
    for model in ("dense", "rrf(bm25,dense)", "combsum(bm25,dense)"):
        assert index.search("zzz", model).ids == NEAREST_FIRST
    assert index.search("bamboo", "rerank(dense,bm25,depth=1)").ids == ["car"]
    for method in ("rrf", "combsum"):
        assert lmir_es.fuse([hits], method).ids == NEAREST_FIRST


@given(st.lists(st.integers(-5, 5), min_size=1, max_size=8), st.sampled_from(["rrf", "combsum"]))
def test_fusion_preserves_ascending_distance_order(distances, method):
    hits = {f"d{number}": distance / 4 for number, distance in enumerate(sorted(distances))}
    fused = lmir_es.fuse([list(hits.items())], method)
    assert [hits[id_] for id_ in fused.ids] == list(hits.values())
    normalized = [hit.normalized for hit in fused]
    assert normalized == sorted(normalized, reverse=True)
    assert 0 <= normalized[-1] <= normalized[0] <= 1


@pytest.mark.parametrize(
    ("hits", "message"),
    [
        (dict(DISTANCES), "similarities or distances"),
        ([("tea", 0.7), ("car", 0.1), ("panda", 1.9)], "similarities or distances"),
        ([("car", float("nan"))], "finite"),
        ({"ids": [["car"]], "distances": [[0.1]]}, "must be a number"),
    ],
)
def test_ambiguous_scores_are_rejected(index, hits, message):
    register_hits(hits)
    with pytest.raises(InputError, match=message):
        index.search("car", "rrf(bm25,dense)")
    with pytest.raises(InputError, match=message):
        lmir_es.fuse([hits], "combsum")


def test_rerank_keeps_the_order_of_tied_candidates(index):
    assert index.rerank("zzz", dict(DISTANCES), "bm25").ids == NEAREST_FIRST


def test_fuse_command_rejects_run_file_of_distances(module_sandbox, tmp_path):
    (tmp_path / "near").write_text("q Q0 a 1 0.1 t\nq Q0 b 2 0.7 t\n")
    (tmp_path / "unsorted").write_text("q Q0 a 2 2 t\nq Q0 b 3 1 t\nq Q0 c 1 3 t\n")
    assert "distances" in module_sandbox.run_cli("fuse", tmp_path / "near", status=2).stderr
    assert module_sandbox.run_cli("fuse", tmp_path / "unsorted").stdout.split()[2::6] == [
        "c",
        "a",
        "b",
    ]


def test_unknown_ids_are_reported_and_filtered_ids_are_not(module_sandbox, index, caplog):
    alias = module_sandbox.generate_name()
    module_sandbox.request_json(
        "PUT", f"{index.name}/_alias/{alias}", {"filter": {"term": TENANT_A}}
    )
    for searched_index, filter_options in [
        (index, {"where": TENANT_A}),
        (module_sandbox.cluster.index(alias), {}),
    ]:
        for model in ("dense", "rrf(auto,dense)", "rerank(dense,bm25)"):
            register_hits(["secret", "unknown", "car"])
            ranking = searched_index.search("car", model, **filter_options)
            assert (ranking.ids, ranking.missing) == (["car"], ("unknown",))
            assert searched_index.search("car", model, total=True, **filter_options).missing == (
                "unknown",
            )
            assert "secret" not in json.dumps(ranking.to_dict()) + caplog.text
            register_hits(["secret"])
            assert "secret" not in searched_index.search("car", model, **filter_options).ids
            register_hits([0, 1])
            with pytest.raises(
                InputError, match=r"not in the index .*, such as '0', '1', and no others"
            ):
                searched_index.search("car", model, **filter_options)
    assert "such as 'unknown'" in caplog.text


def test_hits_from_separate_vector_index_are_matched_by_id(index):
    hits = {"hits": {"hits": [{"_id": "car", "_index": "vectors", "_score": 1, "_source": {}}]}}
    register_hits(hits)
    assert index.search("zzz", "dense").ids == ["car"]
    [hit] = lmir_es.fuse([index.search("zzz", source=True), hits])
    assert (hit.index, hit.source["text"]) == (index.name, TEXTS["car"])


def test_fuse_fetches_sources_under_the_filter(module_sandbox, index):
    hits = [("secret", 0.9), ("unknown", 0.8), ("car", 0.7), ("tea", 0.6)]
    options = {"where": TENANT_A, "source": ["text"]}

    async def fuse_async():
        async with lmir_es.connect_async(module_sandbox.url) as cluster:
            ranking = await cluster.index(index.name).search("bamboo", **options)
            return await lmir_es.fuse_async([ranking, hits], k=3)

    ranking = index.search("bamboo", **options)
    for fused in (lmir_es.fuse([ranking, hits], k=3), asyncio.run(fuse_async())):
        expected = {id_: {"text": TEXTS[id_]} for id_ in ("panda", "car", "tea")}
        assert {hit.id: hit.source for hit in fused} == expected
        assert fused.missing == ("unknown",)
    assert all(hit.source for hit in lmir_es.fuse([ranking, index.search("tea", "bm25")]))
    assert pickle.loads(pickle.dumps(ranking)).hits == ranking.hits


def test_cli_returns_text_of_vector_hits(module_sandbox, index):
    register_hits(DISTANCES)
    model, expected = "rrf(auto,dense)", {TEXTS[id_] for id_ in NEAREST_FIRST}
    output = module_sandbox.run_cli(
        "search", index.name, "bamboo", "-m", model, "--json", "--source"
    )
    assert {hit["source"]["text"] for hit in json.loads(output.stdout)["hits"]} == expected
    assert "new tyres" in module_sandbox.run_cli("search", index.name, "bamboo", "-m", model).stdout


@pytest.mark.parametrize("model", ["rrf(auto,dense)", "combsum(auto,dense)", "rrf(bm25,dense)"])
@pytest.mark.parametrize(
    "convert_cosine", [lambda c: c, lambda c: 0.8 + c / 5, lambda c: 2 - 2 * c]
)
def test_normalized_score_separates_off_topic_queries(index, model, convert_cosine):
    def retrieve_nearest(text, k):
        return [(id_, convert_cosine(cosine)) for id_, cosine in find_nearest(text)]

    lmir_es.register(lmir_es.retriever("dense", retrieve_nearest))
    for query in ("what does a panda eat?", "brewing green tea", "automobile tires"):
        hits = index.search(query, model)
        assert hits[0].normalized > 0.5, query
        assert index.search(query, model, k=1)[0].normalized == pytest.approx(hits[0].normalized)
    for query in ("xqzv blorf", "rules of chess castling", "who won the world cup final"):
        assert index.search(query, model)[0].normalized < 0.5, query
