"""Hits, totals and facets are consistent under fusion, reranking and custom retrievers."""

import pytest

import lmir_es

PRODUCTS = {
    **{
        f"t{n}": {"text": "oak table " + "top " * n, "kind": "xy"[n % 2], "sold": n}
        for n in range(8)
    },
    "lamp": {"text": "brass lamp", "kind": "x", "sold": 1},
    "desk": {"text": "writing desk", "kind": "y", "sold": 1},
}
TABLE_IDS = [f"t{n}" for n in range(8)]


@pytest.fixture
def index(sandbox):
    lmir_es.register(lmir_es.retriever("nearby", lambda _, k: ["desk", "lamp", *TABLE_IDS][:k]))
    lmir_es.register(lmir_es.reranker("longest", lambda _, texts: list(map(len, texts))))
    return sandbox.create_index(PRODUCTS)


@pytest.mark.parametrize("text", ["oak table", "oak table top with drawers"])
@pytest.mark.parametrize("model", ["combsum(auto,nearby)", "rrf(bm25+rm3,nearby)"])
def test_hybrid_page_includes_vector_only_hits(index, model, text):
    page = index.search(text, model, k=20, total=True)
    assert (sorted(page.ids), page.total) == (sorted(PRODUCTS), len(PRODUCTS))


def test_fusion_highlights_and_requires_the_corrected_word(index):
    page = index.search("oak tabel", "rrf(auto,bm25+rm3)", highlight=True, min_match=2)
    assert sorted(page.ids) == TABLE_IDS
    assert all("<em>table</em>" in hit.highlights["text"][0] for hit in page)


def test_second_stage_receives_the_corrected_query(index):
    model = "rerank(auto,dirichlet)"
    assert index.search("tabel", model).scores == index.search("table", model).scores


def test_hits_beyond_rerank_depth_keep_first_stage_order(index):
    model = "rerank(bm25,longest,depth=3)"
    full_page = index.search("table", model, k=20, total=True, facets=["kind"])
    assert full_page.ids == ["t2", "t1", "t0", *TABLE_IDS[3:]]
    assert full_page.scores == sorted(full_page.scores, reverse=True)
    assert (full_page.total, full_page.facets) == (8, {"kind": {"x": 4, "y": 4}})
    assert index.search("table", model, total=True, where={"kind": "x"}).total == 4


@pytest.mark.parametrize(
    "model",
    [
        "nearby",
        "nearby+prior(sold,depth=2)",
        "rerank(nearby,bm25,depth=4)",
        "rrf(bm25,rerank(nearby,bm25,depth=4))",
    ],
)
def test_custom_retriever_pages_concatenate_to_full_ranking(index, model):
    full_page = index.search("table", model, k=20, total=True)
    pages = [index.search("table", model, k=3, offset=n, total=True) for n in range(0, 12, 3)]
    assert [id_ for page in pages for id_ in page.ids] == full_page.ids
    assert {page.total for page in pages} == {full_page.total} == {len(PRODUCTS)}


def test_first_stage_adds_no_document_to_a_page(index):
    first_stage = {"bool": {"must": {"match_all": {}}, "should": {"match": {"text": "{{query}}"}}}}
    page = index.search("lamp", "bm25", first_stage=first_stage, total=True)
    assert (page.ids, page.total) == (["lamp"], 1)


def test_prior_on_nested_field_is_rejected(sandbox):
    properties = {"text": {"type": "text"}, "reviews": {"type": "nested"}}
    name = sandbox.create_plain_index(
        properties, {"a": {"text": "lamp", "reviews": [{"stars": 5}]}}
    )
    with pytest.raises(lmir_es.LmirError, match="nested"):
        sandbox.cluster.index(name).search("lamp", "auto+prior(reviews.stars)")
