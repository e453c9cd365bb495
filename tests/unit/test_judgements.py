"""Qrels and runs in other tools' formats, and agreement of the measures with trec_eval."""

import json

import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st

from lmir_es.errors import InputError
from lmir_es.evaluation.comparison import compare_runs
from lmir_es.evaluation.measures import resolve_measure_names
from lmir_es.evaluation.metrics import evaluate
from lmir_es.formats import read_frame_hits, read_qrels, read_queries, read_run, write_run


def test_row_number_column_is_not_used_as_document_id(write_file, caplog):
    path = write_file("a", "id\tquery_id\tproduct_id\tlabel\n0\t5\t77\tExact\n1\t5\t78\tPartial\n")
    assert read_qrels(path) == {"5": {"77": 2, "78": 1}}
    assert "the document id is 'product_id', not 'id'" in caplog.text
    assert "Exact=2, Partial=1" in caplog.text


@pytest.mark.parametrize(
    ("first_column", "second_column"), [("id", "hotel_id"), ("doc_id", "product_id")]
)
def test_ambiguous_document_id_columns_require_explicit_columns(
    write_file, first_column, second_column
):
    path = write_file("a", f"{first_column},query_id,{second_column},label\n0,5,77,1\n")
    with pytest.raises(InputError, match=f"'{first_column}' or '{second_column}'.*--qrels-columns"):
        read_qrels(path)
    assert read_qrels(path, columns=("query_id", second_column, "label")) == {"5": {"77": 1}}


@pytest.mark.parametrize(
    ("labels", "grades"),
    [
        ("E S C I", [3, 2, 1, 0]),
        ("exact Substitute", [3, 2]),
        ("Exact Partial IRRELEVANT", [2, 1, 0]),
        ("TRUE FALSE", [1, 0]),
        ("2.5 1 0", [2, 1, 0]),
    ],
)
def test_labels_are_mapped_to_grades_and_logged(write_file, caplog, labels, grades):
    rows = "".join(f"q,{index},{label}\n" for index, label in enumerate(labels.split()))
    assert list(read_qrels(write_file("a", f"qid,docid,label\n{rows}"))["q"].values()) == grades
    assert f"{labels.split()[0]}={grades[0]}" in caplog.text


def test_unknown_labels_require_explicit_grades(write_file):
    path = write_file("a", "qid,docid,label\nq,a,Good\nq,b,0.5\nq,c,3\n")
    with pytest.raises(InputError, match=r"a:2: .*--grades 'Good=N,0\.5=N'"):
        read_qrels(path)
    assert read_qrels(path, grades={"good": 2, 0.5: 1}) == {"q": {"a": 2, "b": 1, "c": 3}}


def test_pairs_without_grade_are_relevant(write_file, caplog):
    assert read_qrels(write_file("a", "query_id,doc_id\n1,a\n")) == {"1": {"a": 1}}
    assert "every pair has the grade 1" in caplog.text
    with pytest.raises(InputError, match=r"no grade column.*'verdict'.*--qrels-columns"):
        read_qrels(write_file("a", "query_id,doc_id,verdict\n1,a,0\n"))
    with pytest.raises(InputError, match="for pairs with no grade, add the header"):
        read_qrels(write_file("a", "1\ta\n2\tb\n"))


TEA_QUERY, MUG_QUERY = ({"placeholders": {"$query": text}} for text in ("tea", "mug"))
EXPORTS = {
    "Quepid book": {
        "name": "book",
        "scale": [0, 1, 2, 3],
        "query_doc_pairs": [
            {"query_text": "tea", "doc_id": "a", "judgements": [{"rating": 3.0}, {"rating": 1}]},
            {"query_text": "tea", "doc_id": "b", "judgements": [{"rating": 0.0}]},
            {"query_text": "tea", "doc_id": "c", "judgements": [{"unrateable": True}]},
            {"query_text": "mug", "doc_id": "a", "judgements": []},
        ],
    },
    "Quepid case": {
        "case_name": "case",
        "tries": [{"name": "first"}],
        "queries": [
            {
                "query_text": "tea",
                "ratings": [{"doc_id": "a", "rating": 2.0}, {"doc_id": "b", "rating": 0}],
            },
            {"query_text": "mug", "ratings": []},
        ],
    },
    "RRE": {
        "id_field": "id",
        "topics": [
            {
                "query_groups": [
                    {
                        "queries": [TEA_QUERY],
                        "relevant_documents": {"a": {"gain": 2}, "b": {"gain": 0}},
                    },
                    {"queries": [MUG_QUERY], "relevant_documents": {}},
                ]
            }
        ],
    },
    "RRE from Quepid": {
        "index": "shop",
        "queries": [
            TEA_QUERY | {"relevant_documents": {"2": ["a"], "0": ["b"]}},
            MUG_QUERY | {"relevant_documents": {}},
        ],
    },
}


@pytest.mark.parametrize("name", EXPORTS)
def test_reads_queries_and_qrels_from_export(write_file, name):
    path = write_file("a.json", json.dumps(EXPORTS[name], indent=1))
    assert read_queries(path) == {"tea": "tea", "mug": "mug"}
    assert read_qrels(path) == {"tea": {"a": 2, "b": 0}}


def test_accepts_trec_eval_file_syntax(write_file):
    qrels = "# qid, docid, rel\n51 x a\xa0b 2.7\n#51 0 c 1\n 51\tQ1  d -1\n"
    assert read_qrels(write_file("a", qrels)) == {"51": {"a\xa0b": 2, "d": -1}}
    run = "  # run 2 of 3 on May 4\n\n51 it a - 1e-3 tag and more\n# end\n51 Q0 b 1 -2 tag\n"
    assert read_run(write_file("a", run)) == {"51": {"a": 0.001, "b": -2}}


def test_query_id_with_comment_prefix_round_trips(tmp_path):
    write_run(tmp_path / "run", [("#tea", ["#a"], [1.0])], "t")
    assert read_run(tmp_path / "run") == {"#tea": {"#a": 1.0}}


@pytest.mark.parametrize(
    "run", ["1\ta\t1\n1\tb\t2\n", "1 b 0.5\n1 a 0.75\n", "qid,pid,rank\n1,b,2\n1,a,1\n"]
)
def test_reads_three_column_run(write_file, run):
    assert evaluate({"1": {"b": 1}}, write_file("a", run), "RR").overall == {"RR": 0.5}


def test_zero_padded_query_ids_match_qrels():
    qrels, run = {"51": {"a": 1}, "052": {"a": 1}}, {"051": {"a": 1.0}, "52": {"a": 1.0}}
    evaluation = evaluate(qrels, run, "AP", queries=run)
    assert (evaluation.overall, evaluation.notes()) == ({"AP": 1}, [])
    assert compare_runs(qrels, {"one": run}).runs["one"].keys() == qrels.keys()
    assert read_qrels(qrels, queries=run).keys() == run.keys()
    ambiguous_qrels = {"7": {"a": 1}, "007": {"b": 1}}
    assert evaluate(ambiguous_qrels, {"007": {"b": 1.0}, "07": {"a": 1.0}}, "AP").without_hits == (
        "7",
    )


def test_warns_when_run_and_qrels_share_no_document():
    [note] = compare_runs({"1": {"77": 1}}, {"a": {"1.0": {"77.0": 1.0}}}).notes
    assert note == "a: No hit is a judged document: the qrels lack ids such as '77.0'"


def test_unknown_header_is_not_parsed_as_data(write_file):
    with pytest.raises(InputError, match=r"no document id column.*'hotel'.*--qrels-columns"):
        read_qrels(write_file("a", "topic,hotel,stars\n1,a,3\n"))


def test_accepts_trec_eval_measure_names():
    names = ["map", "ndcg_cut.10", "recip_rank", "P.5,10", "recall_100", "success.1", "gm_map"]
    assert resolve_measure_names(names) == [
        *("AP", "nDCG@10", "RR", "P@5", "P@10", "R@100", "Success@1", "gm_map")
    ]
    assert resolve_measure_names("ndcg.1=2,2=7") == resolve_measure_names("nDCG(gains={1:2,2:7})")
    assert {"NumQ", "P@1000", "IPrec@0.5", "Bpref"} <= set(resolve_measure_names("official"))


def test_counts_include_queries_without_hits():
    qrels = {"1": {"a": 1, "b": 1}, "2": {"a": 1, "b": 2, "c": 0}}
    names = ["num_q", "num_rel", "num_ret", "num_rel_ret", "gm_map"]
    metrics = evaluate(qrels, {"1": {"a": 2.0, "x": 1.0}}, names).overall
    assert list(metrics.values()) == pytest.approx([2, 4, 2, 1, (0.5 * 0.00001) ** 0.5])


def build_document_strategy(values):
    return st.dictionaries(st.sampled_from("abcdef"), values, min_size=1)


@settings(max_examples=20)
@given(
    build_document_strategy(st.integers(-1, 3)),
    build_document_strategy(st.sampled_from([0.0, 1.0, 2.0])),
    st.integers(1, 3),
    st.booleans(),
)
def test_all_measures_match_trec_eval(grades, scores, relevance_level, judged_only):
    qrels, run = {"q": grades | {"g": 3}}, {"q": scores | {"g": 0.5}}
    oracle = pytrec_eval.RelevanceEvaluator(qrels, ["all_trec"], relevance_level, judged_only)
    [expected] = oracle.evaluate(run).values()
    del expected["runid"], expected["relstring"]
    evaluation = evaluate(
        qrels, run, "all_trec", relevance_level=relevance_level, judged_only=judged_only
    )
    assert {
        resolve_measure_names(name)[0]: v for name, v in expected.items()
    } == evaluation.per_query["q"]


def test_depth_truncates_rankings():
    evaluation = evaluate({"q": {"a": 1, "b": 1}}, {"q": {"a": 2.0, "b": 1.0}}, depth=1)
    assert evaluation.overall["AP"] == evaluation.overall["R@1"] == 0.5


def test_default_measure_cutoffs_do_not_exceed_depth():
    assert resolve_measure_names(depth=100) == ["AP", "nDCG@10", "P@10", "R@100", "RR", "Judged@10"]
    assert resolve_measure_names(depth=5) == ["AP", "nDCG@5", "P@5", "R@5", "RR", "Judged@5"]


def test_pyterrier_internal_docid_is_not_used_as_id():
    import pandas as pd

    frame = pd.DataFrame(
        {"qid": "1", "docid": [0, 1], "docno": ["b", "a"], "rank": [0, 1], "score": [2.5, 1.5]}
    )
    assert read_run(frame) == read_run({"1": frame}) == {"1": {"b": 2.5, "a": 1.5}}
    assert read_frame_hits(pd.DataFrame({"id": [7], "tenant_id": "A"})) == [("7", None)]
    assert read_frame_hits(frame[["docno"]]) == [("b", None), ("a", None)]


def test_reads_ntcir_levels_and_runs_in_trec_layout(write_file):
    assert read_qrels(write_file("a", "0001 0 a L2\n0001 0 b L0\n")) == {"0001": {"a": 2, "b": 0}}
    run = write_file("a", "<SYSDESC>my best run</SYSDESC>\n0001 0 a 1 2.5 mine\n")
    assert read_run(run) == {"0001": {"a": 2.5}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("01 1410  0 0\n01 1572  0 0\n", "every document is '0'"),
        ("     1     28\t0\t0.000000\n     1     35\t0\t0.000000\n", "every document is '0'"),
        ("Case Name,Case ID,Query Text,Score\nshop,1,tea,1\n", "no document id column"),
    ],
)
def test_rejects_qrels_without_document_id_column(write_file, content, message):
    with pytest.raises(InputError, match=message):
        read_qrels(write_file("a", content))
