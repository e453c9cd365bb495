"""The engines' rescoring, on which the proof of a top k relies. No query here needs Painless."""

import pytest

from lmir_es.models.scripting import ScriptQuery
from lmir_es.retrieval import rescore_window

DOCUMENT_COUNT = 30


def build_value_query(field):
    return {"function_score": {"field_value_factor": {"field": field}, "boost_mode": "replace"}}


@pytest.fixture(scope="module")
def search_scores(module_sandbox):
    """A function that ranks by `bound`. Document n has the bound n, and a lower exact score."""
    documents = {str(n): {"bound": n, "exact": 1 / n} for n in range(1, DOCUMENT_COUNT + 1)}
    name = module_sandbox.create_plain_index({}, documents)

    def search_scores(rescore, size):
        body = {"query": build_value_query("bound"), "rescore": rescore, "size": size}
        hits = module_sandbox.request_json("POST", f"{name}/_search", body)["hits"]["hits"]
        return [(int(hit["_id"]), hit["_score"]) for hit in hits]

    return search_scores


def test_hits_beyond_the_window_are_multiplied_by_query_weight(search_scores):
    query = {"rescore_query": {"match_all": {}}, "query_weight": 4, "rescore_query_weight": 100}
    expected = [(30, 220), (29, 216), (28, 112), (27, 108)]
    assert search_scores({"window_size": 2, "query": query}, 4) == expected


@pytest.mark.parametrize("size", [3, 11, 20])
def test_first_hit_beyond_the_window_is_returned_first_with_its_bound(search_scores, size):
    rescorers = rescore_window._build_rescorers(ScriptQuery([build_value_query("exact")]), 10)
    sentinel, *hits = search_scores(rescorers, size)
    assert sentinel == (20, pytest.approx(20 * rescore_window._SENTINEL_FACTOR))
    assert hits[:10] == [(n, pytest.approx(1 / n)) for n in range(21, 31)][: size - 1]
    assert len(hits) == size - 1
    assert all(score <= rescore_window._MAX_UNRESCORED_SCORE for _, score in hits[10:])
