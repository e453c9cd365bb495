"""`auto` finds other spellings, inflections and compound forms of a query's words."""

import pytest

import lmir_es
from tests.fixtures import IndexSandbox

# Two forms of a word, and texts that share only a part with one of them.
CASES = [
    ("dish washer", "dishwasher", ["dish rack", "washer fluid"]),
    ("bath tub", "bathtub", ["bath mat", "tub chair"]),
    ("tooth brush", "toothbrush", ["tooth pick", "brush set"]),
    ("data frame", "dataframe", ["data cable", "frame hook"]),
    ("chef knives", "chef knife", ["chef hat"]),
    ("wireless mice", "wireless mouse", ["wireless charger"]),
    ("children helmet", "child helmet", ["pilot helmet"]),
    ("stock indices", "stock index", ["stock pot"]),
    ("color chart", "colour chart", ["wall chart"]),
    ("winter tyre", "winter tire", ["winter coat"]),
    ("garden centre", "garden center", ["garden hose"]),
    ("organise photos", "organize photos", ["print photos"]),
    ("aluminium foil", "aluminum foil", ["gold foil"]),
]
ANALYZERS = ["default", "english", "standard"]


@pytest.fixture(scope="module")
def sandbox(default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        yield sandbox


def create_index(sandbox, texts, analyzer="default", **mapping):
    """Index `texts` with `analyzer`, using each text as its document's id."""
    documents = {text: {"text": text} for text in texts}
    if analyzer == "default":
        return sandbox.create_index(documents, "default")
    mapping |= {"type": "text", "analyzer": analyzer}
    return sandbox.cluster.index(sandbox.create_plain_index({"text": mapping}, documents))


@pytest.fixture(scope="module", params=ANALYZERS)
def index(request, sandbox):
    texts = [text for first, second, partial in CASES for text in (first, second, *partial)]
    texts += ["dragon", "therapist", "sea season son", "oak table", "medium", "see", "setup"]
    return create_index(sandbox, texts, request.param)


def test_variant_ranks_after_query_form_and_before_partial_matches(index):
    for first, second, _ in CASES:
        for query, variant in ((first, second), (second, first)):
            ranking = index.search(query)
            assert (set(ranking.ids[:2]), ranking.corrections) == ({query, variant}, {})
            assert ranking.scores[ranking.ids.index(query)] == ranking.scores[0]


@pytest.mark.parametrize("analyzer", ANALYZERS)
@pytest.mark.parametrize("indexed_form", [0, 1])
def test_variant_is_found_when_query_form_is_not_indexed(sandbox, analyzer, indexed_form):
    index = create_index(sandbox, [t for c in CASES for t in (c[indexed_form], *c[2])], analyzer)
    for case in CASES:
        ranking = index.search(case[1 - indexed_form])
        assert (ranking.ids[0], ranking.corrections, ranking.unseen) == (case[indexed_form], {}, ())


def test_regular_inflection_replaces_unseen_word(index):
    assert index.search("tables").ids == ["oak table"]


@pytest.mark.parametrize("analyzer", ANALYZERS)
def test_variants_match_despite_hyphens_plurals_apostrophes_and_accents(sandbox, analyzer):
    expected = {
        "dish-washer": "dishwasher",
        "colors": "colour printer",
        "bathtubs": "bath tub",
        "loreal": "L'Oréal shampoo",
        "oneill": "O'Neill wetsuit",
    }
    index = create_index(sandbox, [*expected.values(), "pressure washer", "dish rack"], analyzer)
    assert {query: index.search(query, k=1).ids[0] for query in expected} == expected


def test_unrelated_words_are_not_variants(index):
    for query in ("drag on", "the rapist", "media", "saw", "bathrack"):
        assert index.search(query).ids == []
    assert index.search("bathrack").unseen == ("bathrack",)
    assert index.search("color", "auto(variants=0)").ids == ["color chart"]


def test_dictionary_compound_may_contain_a_function_word(sandbox):
    assert create_index(sandbox, ["setup", "log in"]).search("set up").ids == ["setup"]


def test_pages_count_and_highlight_variants(index):
    for query, variant, highlight in [
        ("dish washer", "dishwasher", "<em>dishwasher</em>"),
        ("color chart", "colour chart", "<em>colour</em> <em>chart</em>"),
    ]:
        page = index.search(query, min_match="100%", total=True, highlight=True)
        assert (page.ids, page.total) == ([query, variant], 2)
        assert page[1].highlights["text"] == [highlight]
    page = index.search("bathtub", total=True, highlight=True)
    assert (page.total, page[1].highlights["text"][0].count("<em>") > 0) == (2, True)
    [hit] = index.search("season", highlight=True)
    assert hit.highlights["text"] == ["sea <em>season</em> son"]


def test_synonyms_of_a_word_with_variants_still_apply(index):
    assert "dragon" in index.search("color", synonyms={"color": ["dragon"]}).ids


def test_variant_scores_match_reference(index):
    assert lmir_es.verify(index, ["dish washer", "bathtub", "😀 color"], ["auto"]).passed


def test_field_without_positions_has_single_word_variants(sandbox):
    index = create_index(
        sandbox, ["colour", "color", "bath mat", "tub"], "english", index_options="freqs"
    )
    assert sorted(index.search("color bathtub").ids) == ["color", "colour"]


def test_variants_are_independent_of_documents_outside_the_filter(sandbox):
    results = []
    for other_tenant_text in ("sand", "colour dishwasher bath tub tables knife"):
        documents = {"a": {"text": "color dish washer tub bath", "tenant": "A"}}
        index = sandbox.create_index(
            documents | {"b": {"text": other_tenant_text, "tenant": "B"}}, "default"
        )
        queries = ("color", "dish washer", "bathtub", "table", "knives")
        rankings = [index.search(query, where={"tenant": "A"}) for query in queries]
        results.append([(r.ids, list(r.terms), r.unseen, r.corrections) for r in rankings])
    assert results[0] == results[1]
