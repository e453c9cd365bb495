"""Synonyms defined in an index's search analyzer."""

import pytest

SYNONYM_RULES = ["couch, sofa, settee", "ny, new york, big apple", "tv => television"]
TEXTS = {
    "red": "red couch",
    "all": "couch sofa settee",
    "sofa": "red sofa",
    "hotels": "new york hotels",
    "shoes": "new shoes from york",
    "apple": "big apple tours",
    "mixed": "new apple big york",
    "short": "ny pizza",
    "screen": "television",
}


@pytest.fixture(params=["synonym_graph", "synonym"])
def index(request, sandbox):
    analysis = {
        "filter": {"same": {"type": request.param, "synonyms": SYNONYM_RULES}},
        "analyzer": {"reading": {"tokenizer": "standard", "filter": ["lowercase", "same"]}},
    }
    field = {"type": "text", "analyzer": "standard", "search_analyzer": "reading"}
    documents = {id_: {"text": text} for id_, text in TEXTS.items()}
    return sandbox.cluster.index(
        sandbox.create_plain_index({"text": field}, documents, {"analysis": analysis})
    )


@pytest.mark.parametrize("model", ["auto", "bm25", "dirichlet", "bim", "engine-bm25"])
def test_synonyms_score_as_one_term_and_multiword_synonyms_as_phrases(index, model):
    assert index.search("red couch", model).ids in (["red", "sofa", "all"], ["sofa", "red", "all"])
    for query in ("ny", "New York", "big apple"):
        assert sorted(index.search(query, model).ids) == ["apple", "hotels", "short"]
    assert index.search("ny hotels", model).ids[0] == "hotels"
    assert index.search("tv", model).ids == ["screen"]


def test_synonym_set_has_combined_term_statistics(index):
    [term] = index.explain("sofa", "all", "bm25").terms
    assert (term.term, term.freq, term.doc_freq, term.total_freq) == (
        "#syn(couch settee sofa)",
        3,
        3,
        5,
    )


def test_index_copy_keeps_synonyms(index, sandbox):
    sandbox.cluster.copy(index.name, name := sandbox.generate_name())
    for query in ("red couch", "ny"):
        copy_ranking = sandbox.cluster.index(name).search(query, "bm25")
        assert copy_ranking.ids == index.search(query, "bm25").ids
        assert copy_ranking.scores == pytest.approx(index.search(query, "bm25").scores, rel=1e-5)
