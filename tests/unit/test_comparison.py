"""Significance tests and regression checks of `compare_runs`."""

import json

import pytest
from scipy import stats

from lmir_es.errors import InputError
from lmir_es.evaluation.comparison import compare_runs


def compare_ranks(**ranks):
    """Compare runs given as the rank of each query's one relevant document; 0 is no hits."""
    runs = {
        name: {
            str(query): {"hit" if n == rank else f"d{n}": -n for n in range(1, rank + 1)}
            for query, rank in enumerate(query_ranks)
        }
        for name, query_ranks in ranks.items()
    }
    qrels = {query: {"hit": 1} for query in next(iter(runs.values()))}
    return compare_runs(qrels, runs, measures=["MRR", "P@1"], latencies_ms={"base": float("nan")})


def test_change_statistics_are_relative_to_baseline():
    change = compare_ranks(base=[1, 1, 2, 4], new=[2, 0, 1, 4]).changes["new"]["RR"]
    assert (change.value, change.absolute) == (1.75 / 4, -0.25)
    assert change.relative == pytest.approx(-1 / 2.75)
    assert (change.wins, change.ties, change.losses) == (1, 1, 2)
    assert change.worst == (("1", -1.0), ("0", -0.5))
    expected = stats.ttest_rel([0.5, 0, 1, 0.25], [1, 1, 0.5, 0.25]).pvalue
    assert change.p_value == change.p_adjusted == pytest.approx(expected)


def test_holm_correction_is_step_down_and_monotonic():
    strong, weak = [1, 1, 1, 1, 2], [1, 1, 2, 4, 5]
    changes = compare_ranks(base=[4] * 5, weak=weak, strong=strong, duplicate=strong).changes
    weak, strong, duplicate = (change["RR"] for change in changes.values())
    assert strong.p_adjusted == duplicate.p_adjusted == pytest.approx(3 * strong.p_value)
    assert weak.p_adjusted == weak.p_value


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("base", "new", "p_value", "relative"),
    [([1, 2], [1, 2], 1, 0), ([0, 0], [1, 1], 0, None), ([1], [2], None, -0.5)],
)
def test_degenerate_comparisons_are_valid_json(base, new, p_value, relative):
    result = json.loads(json.dumps(compare_ranks(base=base, new=new).to_dict(), allow_nan=False))
    change = result["runs"]["new"]["changes"]["RR"]
    assert (change["p_adjusted"], change["relative"]) == (p_value, relative)


def test_regression_threshold_is_relative():
    comparison = compare_ranks(base=[2, 2], better=[1, 1], worse=[2, 4])
    assert list(comparison.regressions(0.24)) == ["worse"]
    assert not comparison.regressions(0.25)
    with pytest.raises(InputError, match="fraction"):
        comparison.regressions(5)


def build_run(ids):
    return {"q": {id_: -rank for rank, id_ in enumerate(ids)}}


@pytest.mark.parametrize("ratings", [[5, 4, 3, 2, 1], [5, 1], [3, 2, 2], [5, *[3] * 20]])
def test_regression_is_detected_when_best_document_is_last(ratings):
    grades = {f"d{number}": rating for number, rating in enumerate(ratings)}
    best, *others = grades
    runs = {"base": build_run(grades), "new": build_run([*others, best])}
    assert compare_runs({"q": grades}, runs).regressions(0.02)["new"].measure == "nDCG@10"
    assert not compare_runs({"q": grades}, dict(reversed(runs.items()))).regressions(0.02)


def test_regressions_include_missing_queries_and_reject_empty_baseline():
    qrels, run = {"q": {"a": 1}, "r": {"a": 1}}, {"q": {"a": 1}, "r": {"a": 1}}
    runs = {"base": run, "partial": build_run("a"), "empty": {}}
    assert list(compare_runs(qrels, runs).regressions(0.02)) == ["partial", "empty"]
    with pytest.raises(InputError, match="no regression can be detected"):
        compare_runs(qrels, {"base": {}, "new": run}).regressions(0.02)
    with pytest.raises(InputError, match="expected a number"):
        compare_runs(qrels, {"base": run, "new": {"q": {"a": float("nan")}}})
    with pytest.raises(InputError, match="fraction"):
        compare_runs(qrels, runs).regressions(float("nan"))


def test_regression_is_detected_for_negative_measure():
    runs = {"base": build_run("abc"), "new": build_run("abcd")}
    assert compare_runs({"q": {"a": 1}}, runs, measures=["utility"]).regressions(0.02)
