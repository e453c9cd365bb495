"""`eval` and `compare` on the file formats that evaluation campaigns publish."""

import lmir_es

DOCUMENTS = {"a": "tea tea cup", "b": "tea cup pot lid jar", "c": "pot"}


def test_compare_and_tune_match_zero_padded_ids_and_cap_cutoffs_at_k(default_sandbox):
    index = default_sandbox.create_index(DOCUMENTS)
    queries, qrels = {"051": "tea", "052": "pot"}, {"51": {"a": 1}, "52": {"c": 1}}
    comparison = lmir_es.compare(index, queries, qrels, ["bm25", "dirichlet"], k=100)
    assert comparison.evaluations[comparison.baseline].overall["AP"] == 1
    assert [name for name in comparison.measures if name.startswith("R@")] == ["R@100"]
    assert lmir_es.tune(index, queries, qrels, ["jm"], folds=2).in_sample == 1


def test_cli_accepts_grade_labels_and_lists_regressed_queries(default_sandbox, tmp_path):
    files = {
        "topics": "<top><num>051<title>green\ntea</top><top><num>052<title>pot</top>",
        "qrels": "topic,hotel,stars\n51,a,good\n51,b,bad\n52,c,good\n",
        "first": "# ours\n051 Q0 a 1 2 t\n051 Q0 b 2 1 t\n",
        "second": "51\tb\t1\n51\ta\t2\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    topics, qrels, first_run, second_run = (tmp_path / name for name in files)
    assert "--qrels-columns" in default_sandbox.run_cli("eval", qrels, first_run, status=2).stderr
    options = "--qrels-columns", "topic,hotel,stars", "--grades", "good=1,bad=0"
    measures = "-c", "-M100", "-m", "map", "--measure", "num_rel"
    eval_output = default_sandbox.run_cli("eval", qrels, first_run, *measures, *options).stdout
    assert eval_output.split()[-2:] == ["0.5000", "2"]
    compare_output = default_sandbox.run_cli(
        "compare", qrels, first_run, second_run, "--queries", topics, *options
    ).stdout
    assert "-0.500  051  green tea" in compare_output


def test_max_drop_detects_regression_with_grades_one_to_five(default_sandbox, tmp_path):
    qrels, baseline_run, new_run = (tmp_path / name for name in ("qrels", "base", "new"))
    qrels.write_text("".join(f"q 0 d{rating} {rating}\n" for rating in range(1, 6)))
    baseline_run.write_text("".join(f"q Q0 d{rating} 0 {rating} t\n" for rating in range(1, 6)))
    new_run.write_text("".join(f"q Q0 d{rating} 0 {rating % 5} t\n" for rating in range(1, 6)))
    output = default_sandbox.run_cli(
        "compare", qrels, baseline_run, new_run, "--max-drop", 0.02, status=1
    )
    assert "changes nDCG@10 by -" in output.stderr
    new_run.write_text("")
    default_sandbox.run_cli("compare", qrels, baseline_run, new_run, "--max-drop", 0.02, status=1)
