"""The `auto` model: term selection, signals, corrections, feedback and reference scores."""

import random
import time

import pytest

import lmir_es
from lmir_es.errors import UnsupportedError
from tests.fixtures import IndexSandbox
from tests.support.scores import get_scored_ids

ENGLISH = {"type": "text", "analyzer": "english"}
# (query, expected first hit, distractor document)
RANKING_CASES = [
    ("gas can", "red gas can", "gas grill"),
    ("can opener", "steel can opener", "door opener"),
    ("who report", "annual WHO report", "bank report"),
    ("what did the WHO say on malaria deaths in young children", "WHO: malaria", "bank: malaria"),
    ("may budget", "the May budget", "June budget"),
    ("it jobs", "remote IT jobs", "farm jobs"),
    ("vitamin a", "vitamin A drops", "vitamin D"),
    ("what causes hepatitis a infection", "hepatitis A infection", "hepatitis B infection"),
    ("喀什旅游", "喀什旅游指南", "喀纳斯旅游"),
    ("哪吒", "哪吒闹海", "叱吒"),
    ("at&t", "AT&T phone plan", "T shirt"),
    ("the who", "The Who", "who knows the way"),
    ("dog bites man", "dog bites man", "man bites dog"),
    ("rocky", "Rocky", "Rocky Rocky Horror Picture Show"),
    ("glasses", "blue glasses", "blue glass"),
]


@pytest.fixture(scope="module")
def index(server_url):
    """An index of `RANKING_CASES`, partial matches, and filler that makes function words common."""
    documents = {f"f{n}": f"it is a thing {n} that you can or may not want" for n in range(60)}
    for number, (_, expected, distractor) in enumerate(RANKING_CASES):
        documents |= {f"{number}-meant": expected, f"{number}-other": distractor}
    for n in range(30):
        documents |= {f"v{n}": "vitamin C", f"j{n}": "bar jobs"}
    words = "butter batter spanner calibration batteries sacred mattress KX450 dining table"
    words += " cordless corded cords résumé"
    documents |= {"stand": "oak nyte stand", "apart": "stand by at nyte, oak rapist"}
    with IndexSandbox(server_url) as sandbox:
        yield sandbox.create_index(
            documents | {word: word for word in words.split()}, "default", shards=2
        )


@pytest.mark.parametrize(
    "number", range(len(RANKING_CASES)), ids=[case[0] for case in RANKING_CASES]
)
def test_expected_document_ranks_first(index, number):
    assert index.search(RANKING_CASES[number][0]).ids[0] == f"{number}-meant"


@pytest.mark.parametrize("query", ["what is a spanner", "the spanner", "a spanner", "spanner"])
def test_function_words_match_no_documents(index, query):
    assert index.search(query).ids == ["spanner"]


@pytest.mark.parametrize(
    ("typo", "expected"),
    [
        ("spaner", "spanner"),
        ("Sapnner", "spanner"),
        ("calibraton", "calibration"),
        ("bateries", "batteries"),
        ("matresses", "mattress"),
        ("dinnig", "dining"),
        ("tabel", "table"),
        ("cordles", "cordless"),
        ("resmue", "resume"),
        ("nytestands", "nyte stands"),
    ],
)
def test_typo_is_corrected_and_reported(index, typo, expected):
    ranking = index.search(typo)
    assert (ranking.corrections, ranking.unseen) == ({typo: expected}, ())
    assert get_scored_ids(ranking) == get_scored_ids(index.search(expected))
    assert not index.search(typo, "auto(typos=0)")


@pytest.mark.parametrize("query", ["butter", "KX451", "451", "spaner2", "new SPANER", "savr"])
def test_known_words_codes_and_distant_words_are_not_corrected(index, query):
    ranking = index.search(query)
    assert not ranking.corrections
    assert not {"batter", "spanner", "sacred"} & set(ranking.ids)


def test_word_is_split_only_if_its_parts_are_adjacent_in_a_document(index):
    assert get_scored_ids(index.search("oak Nytestand table")) == get_scored_ids(
        index.search("oak nyte stand table")
    )
    assert not index.search("standnyte therapist").corrections
    page = index.search("oak nytestand", min_match="100%", highlight=True, total=True)
    assert page[0].highlights["text"] == ["<em>oak</em> <em>nyte</em> <em>stand</em>"]
    assert page.total == 2
    assert lmir_es.verify(index, ["oak nytestand table"], ["auto"]).passed


def test_word_with_synonyms_is_not_corrected(index):
    ranking = index.search("spaner", synonyms={"spaner": ["butter"]})
    assert (ranking.ids, ranking.corrections) == (["butter"], {})


def test_rerank_scores_documents_without_query_terms_as_zero(index):
    assert index.rerank("spanner", ["butter", "batter"]).scores == [0, 0]


def test_correction_works_across_indices_with_different_fields(default_sandbox):
    alias = default_sandbox.generate_name()
    for properties in ({"text": ENGLISH}, {"text": ENGLISH, "notes": ENGLISH}):
        name = default_sandbox.create_plain_index(
            properties, {"a": dict.fromkeys(properties, "oak table")}
        )
        default_sandbox.request_json("PUT", f"{name}/_alias/{alias}")
    assert default_sandbox.cluster.index(alias).search("oak tabel").corrections == {
        "tabel": "table"
    }
    default_sandbox.request_json("PUT", f"{name}/_doc/b?refresh=true", {"notes": "walnut"})
    assert default_sandbox.cluster.index(alias).search("walnt").ids == ["b"]


def test_correction_applies_to_fields_with_different_analyzers(default_sandbox):
    documents = {"stemmed": {"a": "batteries"}, "whole": {"b": "batteries"}, "c": {"a": "tea"}}
    index = default_sandbox.cluster.index(
        default_sandbox.create_plain_index({"a": ENGLISH, "b": {"type": "text"}}, documents)
    )
    assert sorted(index.search("bateries").ids) == ["stemmed", "whole"]
    assert get_scored_ids(index.search("bateries")) == get_scored_ids(index.search("batteries"))


def test_search_as_you_type_field_is_ranked_as_text(sandbox):
    documents = {str(n): {"name": "red " * n + "lamp" + " shade" * (n % 3)} for n in range(1, 9)}
    plain, typeahead = (
        sandbox.cluster.index(sandbox.create_plain_index({"name": {"type": field_type}}, documents))
        for field_type in ("text", "search_as_you_type")
    )
    for model in ("auto", "dirichlet", "bm25+rm3"):
        assert get_scored_ids(typeahead.search("red lamp", model)) == get_scored_ids(
            plain.search("red lamp", model)
        )


def test_unsearchable_field_is_reported_in_notes(default_sandbox):
    names = [
        default_sandbox.create_plain_index(
            {"a": ENGLISH, "b": field_mapping}, {"1": {"a": "tea", "b": "tea"}}
        )
        for field_mapping in (ENGLISH, {"type": "text"})
    ]
    notes = default_sandbox.cluster.index(",".join(names)).search("tea").notes
    assert [note for note in notes if "not searched" in note and "'b' differently" in note]
    name = default_sandbox.create_plain_index(
        {"a": ENGLISH, "b": {"type": "match_only_text"}}, {"1": {"a": "tea"}}
    )
    assert (
        "is a match_only_text field" in default_sandbox.cluster.index(name).search("tea").notes[-1]
    )


def test_long_query_takes_linear_time(index):
    start_time = time.process_time()
    assert index.search("谁 vitamin A spaner x1 " * 8000).corrections == {"spaner": "spanner"}
    assert time.process_time() - start_time < 5


def test_scores_match_reference_for_every_rule(index):
    queries = [case[0] for case in RANKING_CASES] + [
        "spaner Wi-Fi KX450 😀 A",
        {"gas": 2, "can": 1},
    ]
    models = [
        "auto",
        "auto(feedback=1,signals=2,burstiness=0,k1=1)",
        "bm25+rm3",
        "bm25+rsj",
        "sdm",
        "engine-bm25",
    ]
    verification = lmir_es.verify(index, {str(n): q for n, q in enumerate(queries)}, models)
    assert [check for check in verification.checks if check.problem] == []
    assert verification.passed


def test_verify_fails_without_matches_and_rejects_unsupported_models(index):
    assert not lmir_es.verify(index, {"q": "zzzzzzzz"}, ["auto", "bm25"]).passed
    assert not lmir_es.verify(index, {}, ["bm25"]).passed
    with pytest.raises(UnsupportedError, match="the reference has no"):
        lmir_es.verify(index, models=["auto+prior(votes)"])


def test_normalized_score_is_low_for_off_topic_query(index):
    assert index.search("best pizza in naples with butter")[0].normalized < 0.35
    assert index.search("steel can opener")[0].normalized > 0.6


def test_correction_depends_only_on_documents_matching_the_filter(sandbox):
    tenant_documents = {"a1": "merged cells", "a2": "tea pot"}
    results = []
    for other_tenant_texts in (["coffee"], ["mergex mergre"] * 30, ["merges pots"] * 3):
        documents = {id_: {"text": text, "tenant": "A"} for id_, text in tenant_documents.items()}
        documents |= {
            f"b{n}": {"text": text, "tenant": "B"} for n, text in enumerate(other_tenant_texts)
        }
        index = sandbox.create_index(documents)
        queries = ("mergex", "mergre", "potz", "coffee", "cofee")
        rankings = [index.search(query, where={"tenant": "A"}) for query in queries]
        results.append([(r.ids, r.corrections, r.unseen, r.notes, r.expansion) for r in rankings])
    assert results[0] == results[1] == results[2]
    assert [result[1] for result in results[0]] == [
        {"mergex": "merged"},
        {},
        {"potz": "pot"},
        {},
        {},
    ]


def create_random_documents(seed, count, length):
    generator = random.Random(seed)
    words = [f"w{n}" for n in range(150)] + ["the", "a", "can", "running", "runs"]
    weights = [1 / (5 + n % 150) for n in range(len(words))]

    def create_text(size):
        return " ".join(generator.choices(words, weights, k=generator.randint(size // 2, size)))

    return {f"d{n}": {"title": create_text(4), "text": create_text(length)} for n in range(count)}


def test_top_k_is_a_prefix_and_explanation_sums_to_score(sandbox):
    index, query = (
        sandbox.create_index(create_random_documents(1, 160, 60), shards=3),
        "w1 w7 w20 w33 w41",
    )
    ranking = index.search(query, k=140)
    assert ranking.expansion
    for k in (1, 7, 100, 101):
        assert get_scored_ids(index.search(query, k=k)) == get_scored_ids(ranking)[:k]
    for hit, has_signals in ((ranking[0], True), (ranking[120], False)):
        explanation = index.explain(query, hit)
        assert explanation.score == pytest.approx(hit.score, rel=1e-5)
        assert set(explanation.fields) == {"title", "text"}
        assert any(explanation.signals.values()) == has_signals
        contributions = [*explanation.fields.values(), *explanation.signals.values()]
        assert sum(contributions) == pytest.approx(explanation.score)


def test_feedback_skips_short_and_exact_title_queries_unless_requested(default_sandbox):
    documents = create_random_documents(2, 60, 60) | {
        "named": {"title": "w5 w6 w7 w8", "text": "w1 w2"}
    }
    index = default_sandbox.create_index(documents)
    for query in ("w1 w2", "w5 w6 w7 w8"):
        assert not index.search(query).expansion
        assert index.search(query, "auto(feedback=0.5)").expansion
    assert index.search("w1", relevant=["d1", "d2"]).expansion


def test_long_document_is_scored_by_its_best_passage(default_sandbox):
    def create_text(step):
        words = ["x"] * 3000
        words[500], words[500 + step], words[500 + 2 * step] = "oak", "elm", "ash"
        return " ".join(words)

    index = default_sandbox.create_index(
        {"close": create_text(40), "spread": create_text(1000), "book": "oak " * 31_000}
    )
    ids = index.search("oak elm ash").ids
    assert ids.index("close") < ids.index("spread")
    assert lmir_es.verify(index, {"q": "oak elm ash"}, ["auto"]).passed


def test_external_index_with_different_field_analyzers_matches_reference(sandbox):
    documents = create_random_documents(3, 70, 50) | {
        "shoes": {"title": "Running shoes", "maker": "Acme"}
    }
    analysis = {
        "filter": {"alike": {"type": "synonym_graph", "synonyms": ["w1, w2", "w3, w4 w5"]}},
        "analyzer": {"alike": {"tokenizer": "standard", "filter": ["lowercase", "alike"]}},
    }
    title = {"type": "text", "analyzer": "standard", "search_analyzer": "alike"}
    properties = {"title": title, "text": ENGLISH, "maker": ENGLISH | {"index_options": "freqs"}}
    index = sandbox.cluster.index(
        sandbox.create_plain_index(properties, documents, {"analysis": analysis})
    )
    ranking = index.search("acme running shoes")
    assert (ranking.ids[0], ranking.unseen) == ("shoes", ())
    assert not index.search("running runs the").expansion
    assert index.search("acmee").corrections == {"acmee": "acme"}
    queries = {"1": "acme running shoes", "2": "w1 w3 a w9 runs w12", "3": "w7 a"}
    models = ["auto", "auto(title:3,text:1)", "bm25(title)", "dirichlet(title)+rm3"]
    assert [c for c in lmir_es.verify(index, queries, models).checks if c.problem] == []
    assert lmir_es.verify(index, sample=1).passed


def test_copy_to_field_is_not_counted_twice(default_sandbox):
    documents, copy_to_field = create_random_documents(4, 40, 30), ENGLISH | {"copy_to": "all"}
    plain_name = default_sandbox.create_plain_index({"title": ENGLISH, "text": ENGLISH}, documents)
    copy_to_name = default_sandbox.create_plain_index(
        {"title": copy_to_field, "text": copy_to_field, "all": ENGLISH}, documents
    )
    plain_index, copy_to_index = map(default_sandbox.cluster.index, (plain_name, copy_to_name))
    assert plain_index.search("w1 w9").scores == pytest.approx(copy_to_index.search("w1 w9").scores)
    assert lmir_es.verify(copy_to_index, models=["auto"], sample=3).passed


def test_verify_passes_with_thousands_of_tied_scores(default_sandbox):
    documents = {f"d{n}": {"text": f"the w{n % 7} v{n % 90}"} for n in range(6000)}
    index = default_sandbox.cluster.index(
        default_sandbox.create_plain_index({"text": {"type": "text"}}, documents)
    )
    assert lmir_es.verify(index, {"q": "the"}, ["bim+rsj", "auto"]).passed
