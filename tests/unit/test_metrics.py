"""Evaluation measures, compared with trec_eval."""

import ir_measures
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmir_es.errors import InputError
from lmir_es.evaluation.measures import DEFAULT_MEASURES, resolve_measure_names
from lmir_es.evaluation.metrics import build_residual_collection, evaluate, sort_document_ids
from lmir_es.formats import write_run


def test_ties_are_ordered_by_id_descending_for_every_measure(tmp_path):
    qrels, hits = {"q": {"d1": 1}}, dict.fromkeys(["d1", "d2", "d10"], -1.5)
    write_run(tmp_path / "run", [("q", list(hits), list(hits.values()))], "t")
    assert sort_document_ids(hits) == ["d2", "d10", "d1"]
    for run in ({"q": hits}, tmp_path / "run"):
        metrics = evaluate(qrels, run, ["AP", "P@2", "Judged@2", "RR@2", "RR@3"]).overall
        assert metrics == pytest.approx(
            {"AP": 1 / 3, "P@2": 0, "Judged@2": 0, "RR@2": 0, "RR@3": 1 / 3}
        )


@pytest.mark.parametrize("empty", [{}, {"6": {}}])
def test_judged_query_without_hits_scores_zero(empty):
    result = evaluate({"5": {"5": 1}, "6": {"a": 1}}, {"5": {"5": 2.0}, **empty})
    assert result.overall["AP"] == 0.5
    assert result.per_query["6"] == dict.fromkeys(DEFAULT_MEASURES, 0)
    assert result.without_hits == ("6",)


def test_unmatched_query_ids_are_reported():
    result = evaluate({"1": {"a": 1}, "2": {"a": 1}}, {"1": {"a": 1}, "3": {}}, queries=["1", "4"])
    assert (result.unjudged, result.not_in_queries) == (("3", "4"), ("2",))
    assert result.notes()[-1] == "Queries with no judgements, excluded (2): '3', '4'"


def create_query_tables(values):
    documents = st.dictionaries(
        st.sampled_from(["a", "b", "B", "10", "2", "海"]), values, min_size=1
    )
    return st.dictionaries(st.sampled_from("pqr"), documents, min_size=1)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(
    create_query_tables(st.integers(0, 3)),
    create_query_tables(st.sampled_from([-2.0, 0.0, 1.0, 1 + 1e-10, 1.001, 1e60])),
)
def test_metrics_match_trec_eval(qrels, run):
    names = ["AP", "nDCG@3", "P@2", "R@3", "RR", "Rprec", "P(rel=2)@3", "NumRet"]
    expected = ir_measures.pytrec_eval.calc_aggregate(
        [ir_measures.parse_measure(name) for name in names], qrels, run
    )
    assert evaluate(qrels, run, names).overall == pytest.approx(
        {str(measure): value for measure, value in expected.items()}
    )


def test_custom_gains_do_not_affect_other_measures():
    qrels, run = {"q": {"a": 1, "b": 2}}, {"q": {"a": 2.0, "b": 1.0}}
    combined_metrics = evaluate(qrels, run, ["nDCG(gains={1:1,2:9})@5", "nDCG@5"]).overall
    assert combined_metrics["nDCG@5"] == evaluate(qrels, run, "nDCG@5").overall["nDCG@5"]


def test_negative_grades_are_not_relevant():
    result = evaluate({"p": {"a": -2}, "q": {"a": -1, "b": 1}}, {q: {"a": 2, "b": 1} for q in "pq"})
    assert [row["AP"] for row in result.per_query.values()] == [0, 0.5]


def test_measure_aliases_are_normalized():
    assert resolve_measure_names(["MAP", "map", "MRR@10", "ndcg@10", "Recall@5"]) == [
        *("AP", "RR@10", "nDCG@10", "R@5")
    ]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "bleu",
        "R",
        "P.0",
        "relative_P.0",
        "prefs",
        "P@0",
        "P@1.5",
        "P@True",
        "P@9" + "9" * 30,
        "AP(rel=0)",
        "AP(x=1)",
        "(" * 999,
    ],
    ids=lambda name: name[:12],
)
def test_invalid_measure_is_rejected(name):
    with pytest.raises(InputError, match="bad measure"):
        evaluate({"q": {"a": 1}}, {}, [name])


def test_empty_qrels_are_rejected():
    with pytest.raises(InputError, match="no judgements"):
        evaluate({"q": {}}, {})


def test_residual_collection_excludes_feedback_documents():
    qrels = {"1": {"a": 1, "b": 1}, "2": {"a": 1, "c": 0}}
    run = {"1": {"a": 3.0, "c": 2.0, "b": 1.0}, "2": {"a": 1.0}}
    residual_data = build_residual_collection(qrels, run, {"1": {"a"}, "2": {"a"}, "3": {"a"}})
    assert residual_data == ({"1": {"b": 1}}, {"1": {"c": 2.0, "b": 1.0}})
    assert "a" in qrels["1"]
    assert "a" in run["1"]
