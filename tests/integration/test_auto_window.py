"""The rescore window of `auto`: exact titles, long queries, and requests on a large index."""

import random
from string import ascii_lowercase

import pytest
import urllib3
from opensearchpy import OpenSearch

import lmir_es
from lmir_es.collection.session import MIN_APPROXIMATE_DOCUMENTS
from tests.fixtures import IndexSandbox
from tests.support.proxy import Proxy
from tests.support.scores import get_scored_ids

WORDS = [f"zq{first}{second}k" for first in "bcdfghjklmnp" for second in ascii_lowercase][:300]


def join_words(*indices):
    return " ".join(WORDS[index] for index in indices)


def create_index(sandbox, index_type, documents, shards=1):
    if index_type == "lmir_es":
        return sandbox.create_index(documents, sandbox.select_analyzer("default"), shards=shards)
    text = {"type": "text", "analyzer": sandbox.select_analyzer("english")}
    properties, settings = {"title": text, "text": text}, {"number_of_shards": shards}
    return sandbox.cluster.index(sandbox.create_plain_index(properties, documents, settings))


def create_random_documents(seed, count, length=60):
    generator = random.Random(seed)
    words, weights = WORDS, [1 / (5 + n) for n in range(300)]

    def create_text(size):
        return " ".join(generator.choices(words, weights, k=generator.randint(size // 2, size)))

    return {f"d{n}": {"title": create_text(4), "text": create_text(length)} for n in range(count)}


@pytest.mark.parametrize("index_type", ["lmir_es", "plain"])
@pytest.mark.parametrize("distractor_count", [100, 800, MIN_APPROXIMATE_DOCUMENTS])
def test_exact_title_ranks_first(sandbox, index_type, distractor_count):
    titles = ["Alien", "The Thing", "Her", "Blue Velvet"]
    documents = {title: {"title": title, "text": "A film about a long voyage."} for title in titles}
    for number in range(distractor_count):
        word = titles[number % len(titles)].lower()
        documents[f"d{number}"] = {
            "title": f"{word} hunt {number} {word}",
            "text": f"{word} ship and {word} crew",
        }
    index = create_index(sandbox, index_type, documents)
    for title in titles:
        assert index.search(title, "auto(signals=0)").ids[0] != title
        ranking = index.search(title, k=300)
        assert (ranking.ids[0], ranking.ids.count(title)) == (title, 1)
        assert get_scored_ids(index.search(title, k=3)) == get_scored_ids(ranking)[:3]
        assert index.explain(title, title).score == pytest.approx(ranking[0].score, rel=1e-5)
    without_alien = {"bool": {"must_not": {"ids": {"values": ["Alien"]}}}}
    assert "Alien" not in index.search("alien", filter=without_alien).ids


@pytest.mark.parametrize(("title", "compound"), [("It", "I.T."), ("Us", "U.S."), ("Coop", "Co-op")])
def test_verbatim_title_outranks_compound_with_same_joined_form(default_sandbox, title, compound):
    documents = {
        "typed": {"title": title, "text": "A film about a long voyage across the ocean."},
        "compound": {"title": compound, "text": f"{compound} again."},
    }
    assert default_sandbox.create_index(documents, "default").search(title).ids[0] == "typed"


def test_feedback_weight_is_small_for_long_query(default_sandbox):
    documents = create_random_documents(1, 200)
    query = " ".join(documents[f"d{number}"]["text"] for number in range(12))
    index = default_sandbox.create_index(documents)
    total_weights = [
        sum(index.search(query, model).terms.values()) for model in ("auto", "auto(feedback=0)")
    ]
    assert len(query.split()) > 500
    assert 1 < total_weights[0] / total_weights[1] < 1.1


def test_labels_in_long_query_do_not_match_list_markers(default_sandbox):
    documents = create_random_documents(2, 100) | {
        "list": {"text": "Procedure (1) (2) under sub-section (1), clause (p) and (2) " * 5},
        "theft": {"text": "Punishment for theft of a vehicle"},
    }
    narrative = "P1 stated that P2 committed the theft of a vehicle. " * 6
    query = narrative + " ".join(f"unrelated{letter}" for letter in "abcdefghij")
    index = default_sandbox.create_index(documents, "default")
    assert index.search(query).ids == ["theft"]
    assert index.search("P1").ids == ["list"]
    assert lmir_es.verify(index, [query], ["auto"]).passed


def test_signals_include_semantic_similarity(default_sandbox):
    texts = {"a": "puppy food for young dogs", "b": "puppy themed tax return template"}
    index = default_sandbox.create_index(texts | {"c": "tea"}, "default")
    assert index.search("puppy canine", "auto(signals=0)").ids == ["b", "a"]
    assert index.search("puppy canine").ids == ["a", "b"]


@pytest.mark.parametrize(
    ("query", "expected", "partial_matches"),
    [
        ("wifi router", "Wi-Fi router for the home", ["wood router", "wifi plug"]),
        ("wi-fi router", "wifi router for the home", ["wood router", "Wi-Fi plug"]),
        ("loreal shampoo", "L'Oréal shampoo for dry hair", ["dog shampoo", "loreal cream"]),
        ("readcsv error", "read_csv error on empty lines", ["syntax error"]),
        ("c++ guide", "C++ guide for beginners", ["C guide"]),
        ("freezer -20 C", "freezer -20 C for vaccines", ["freezer 20 C"]),
        (".5mm lead", "0.5mm lead for pencils", ["5mm lead"]),
    ],
)
def test_signals_count_terms_matched_by_the_analyzer(
    default_sandbox, query, expected, partial_matches
):
    texts = [expected, *partial_matches, "oak table", "tea cup", "garden hose"]
    index = default_sandbox.create_index({text: text for text in texts}, "default")
    assert index.search(query).ids[0] == expected


def test_text_with_lone_surrogate_is_ranked(default_sandbox):
    name = default_sandbox.create_plain_index({"text": {"type": "text"}}, {"a": {"text": "tea"}})
    url, headers = (
        f"{default_sandbox.url}/{name}/_doc/b?refresh=true",
        {"content-type": "application/json"},
    )
    urllib3.request("PUT", url, body=rb'{"text": "green tea \ud83d cut"}', headers=headers)
    for connection in (default_sandbox.url, OpenSearch(default_sandbox.url)):
        [hit] = lmir_es.connect(connection).index(name).search("green", source=True)
        assert hit.source == {"text": "green tea ? cut"}


def test_index_without_source_is_ranked_by_bm25f(default_sandbox):
    properties = {"text": {"type": "text", "term_vector": "yes"}}
    name = default_sandbox.create_plain_index(
        properties, create_random_documents(3, 30), _source={"enabled": False}
    )
    index = default_sandbox.cluster.index(name, field="text")
    assert get_scored_ids(index.search(join_words(1, 9))) == get_scored_ids(
        index.search(join_words(1, 9), "auto(signals=0)")
    )


@pytest.fixture(scope="module", params=[("lmir_es", 1), ("plain", 1), ("plain", 3)], ids=str)
def large_index(request, server_url):
    index_type, shards = request.param
    with IndexSandbox(server_url) as sandbox:
        yield sandbox, create_index(sandbox, index_type, create_random_documents(4, 2500), shards)


def test_large_index_scores_are_close_to_exact_and_flagged_approximate(large_index):
    sandbox, index = large_index
    for query in (join_words(3), join_words(20, 41), join_words(7, 100, 250)):
        ranking = index.search(query, "auto(signals=0)", k=50)
        assert (ranking.proven, ranking.exact_statistics, ranking.path) == (
            False,
            False,
            sandbox.scoring_path,
        )
        exact = dict(get_scored_ids(index.rerank(query, ranking.ids, "auto(signals=0)")))
        assert dict(get_scored_ids(ranking)) == pytest.approx(exact, rel=0.03)
        assert index.search(query, "bm25(text)").proven


@pytest.mark.parametrize("query", [join_words(20, 41), join_words(7, 30, 100, 250, 90)])
def test_top_k_is_a_prefix_and_explanation_matches_score_on_large_index(large_index, query):
    _, index = large_index
    ranking = index.search(query, k=200)
    for k in (1, 21, 101):
        assert get_scored_ids(index.search(query, k=k)) == get_scored_ids(ranking)[:k]
    assert index.explain(query, ranking[0]).score == pytest.approx(ranking[0].score, rel=1e-5)


@pytest.mark.needs_module("lang-painless")
def test_short_query_takes_two_round_trips_despite_deletions(large_index):
    sandbox, index = large_index
    sandbox.request_json(
        "PUT", f"{index.name}/_doc/d1?refresh=true", {"text": join_words(200, 201)}
    )
    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        index = cluster.index(index.name)
        index.search(join_words(199))
        proxy.requests.clear()
        assert index.search(join_words(200, 201)).ids[0] == "d1"
        endpoints = [
            request.path.partition("?")[0].rpartition("/")[2]
            for request in proxy.requests
            if request.method == "POST"
        ]
    assert endpoints == ["_mtermvectors", "_msearch"]


def test_writes_to_large_index_are_visible_immediately(large_index):
    sandbox, index = large_index
    assert not index.search("walnut")
    sandbox.request_json(
        "PUT", f"{index.name}/_doc/new?refresh=true", {"text": "walnut " + WORDS[1]}
    )
    assert index.search("walnut").ids == ["new"]
    sandbox.request_json("DELETE", f"{index.name}/_doc/new?refresh=true")
    assert not index.search("walnut")


def test_recreated_large_index_is_detected(default_sandbox):
    index = create_index(
        default_sandbox, "lmir_es", create_random_documents(5, MIN_APPROXIMATE_DOCUMENTS, 10)
    )
    assert not index.search(join_words(1)).exact_statistics
    default_sandbox.cluster.delete_index(index.name)
    default_sandbox.request_json(
        "PUT", f"{index.name}/_doc/a?refresh=true", {"text": join_words(1)}
    )
    ranking = index.search(join_words(1))
    assert (ranking.ids, ranking.exact_statistics) == (["a"], True)
