"""Evaluation of a passage index against document-level judgements."""

import json
import random

import pytest

import lmir_es

DOCUMENTS = {
    "long.md": "\n\n".join(["tea tea tea tea tea"] * 30),
    "notes#1": "tea with some milk\n\nkettle and water",
    "pot.md": "kettle kettle lid\n\na pot for the stove",
}
QUERIES = {"1": "tea", "2": "kettle"}
QRELS = {"1": {"notes#1": 1}, "2": {"pot.md": 1}}
EXPECTED_AP = (1 / 2 + 1) / 2


@pytest.fixture(scope="module")
def index(module_sandbox):
    name = module_sandbox.generate_name()
    module_sandbox.cluster.load(
        name, [{"id": i, "text": t} for i, t in DOCUMENTS.items()], passages=20
    )
    return module_sandbox.cluster.index(name)


def test_library_evaluates_passage_runs_by_document(index):
    assert lmir_es.evaluate(QRELS, index.run(QUERIES, "bm25")).overall["AP"] == EXPECTED_AP
    # The 30 passages of long.md must not fill the top 2.
    comparison = lmir_es.compare(index, QUERIES, QRELS, ["bm25", "jm"], k=2)
    assert [run.overall["AP"] for run in comparison.evaluations.values()] == [EXPECTED_AP] * 2
    assert not any("lacks" in note for note in comparison.notes)
    tuning = lmir_es.tune(index, QUERIES, QRELS, ["jm"], folds=2, k=2)
    assert {tuning.in_sample, tuning.cross_validated, *tuning.sweep.values()} == {EXPECTED_AP}


def test_passage_qrels_are_evaluated_by_passage(index):
    qrels = {"1": {"notes#1#1": 1}}
    comparison = lmir_es.compare(index, QUERIES, qrels, ["bm25"])
    assert comparison.evaluations[comparison.baseline].overall["RR"] == 1 / 31
    assert lmir_es.evaluate(qrels, index.run(QUERIES, "bm25")).overall["RR"] == 1 / 31


def test_id_suffix_is_not_parsed_as_passage_number_on_document_index(module_sandbox):
    index = module_sandbox.create_index({"bug": "kettle", "bug#2": "tea"})
    comparison = lmir_es.compare(index, {"1": "tea"}, {"1": {"bug": 1}}, ["bm25"])
    assert comparison.evaluations[comparison.baseline].overall["AP"] == 0
    assert lmir_es.evaluate({"1": {"bug": 1}}, {"1": {"bug#2": 2, "bug": 1}}).overall["AP"] == 0.5


def test_cli_evaluates_passage_runs_by_document(module_sandbox, index, tmp_path):
    queries, qrels, run, judged_path = (
        tmp_path / name for name in ("q.tsv", "qrels", "run", "seen")
    )
    queries.write_text("1\ttea\n2\tkettle\n")
    qrels.write_text("1 0 notes#1 1\n2 0 pot.md 1\n")
    judged_path.write_text("1 0 long.md 1\n")

    def evaluate_run(run_options, eval_options=()):
        module_sandbox.run_cli("run", index.name, queries, "-m", "bm25", "-o", run, *run_options)
        output = module_sandbox.run_cli(
            "eval", qrels, run, "--json", "--index", index.name, *eval_options
        )
        assert "lacks" not in output.stderr
        return json.loads(output.stdout)[str(run)]["AP"]

    assert evaluate_run([]) == evaluate_run(["--by-document", "-k", 2]) == EXPECTED_AP
    assert (
        evaluate_run(["--judged", judged_path]) == evaluate_run([], ["--judged", judged_path]) == 1
    )
    report_path = tmp_path / "report.html"
    models = "-m", "bm25", "-m", "bm25+rsj"
    output = module_sandbox.run_cli(
        "compare", index.name, queries, qrels, *models, "--report", report_path
    )
    assert "0.7500" in output.stdout
    assert "tea with some milk" in report_path.read_text()
    output = module_sandbox.run_cli(
        "compare", index.name, queries, qrels, *models, "--judge-top", 1
    )
    assert "1.0000" in output.stdout


def test_sweep_matches_engine_runs_with_custom_passage_ids(module_sandbox):
    generator = random.Random(3)
    words = [f"w{number}" for number in range(12)]
    index = module_sandbox.create_index(
        {
            f"p{number}": {
                "text": " ".join(generator.choices(words, k=generator.randint(2, 20))),
                "lmir_parent": f"d{number % 15}",
            }
            for number in range(60)
        }
    )
    queries, qrels = {"1": "w1 w2", "2": "w3"}, {"1": {"d1": 2, "d7": 1}, "2": {"d2": 1}}
    for family, measure in [("dirichlet", "AP"), ("rerank(bm25,jm,depth=30)", "Bpref")]:
        sweep = lmir_es.tune(index, queries, qrels, [family], measure=measure).sweep
        comparison = lmir_es.compare(index, queries, qrels, list(sweep), measures=[measure])
        expected = {name: run.overall[measure] for name, run in comparison.evaluations.items()}
        assert sweep == pytest.approx(expected)
        assert max(sweep.values()) > 0
