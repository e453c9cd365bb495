"""Parameter sweeps and cross-validation in `tune`."""

import json
import random

import pytest

import lmir_es
from lmir_es.errors import InputError
from lmir_es.evaluation import sweep
from tests.fixtures import IndexSandbox
from tests.integration.test_properties import WORDS, generate_text


@pytest.fixture(scope="module")
def collection(default_server_url):
    """An index, queries and qrels. Each topic has unique terms, frequent in its documents."""
    generator = random.Random(11)
    topics = {f"q{n}": [f"t{n}x{word}" for word in range(5)] for n in range(16)}
    documents, qrels = {}, {id_: {"absent": 1} for id_ in topics}
    for number in range(400):
        topic, noise_topic = generator.sample(list(topics), 2)
        topic_words = generator.choices(
            topics[topic] * 2 + topics[noise_topic], k=generator.randint(0, 6)
        )
        documents[f"d{number}"] = {
            "title": " ".join(topic_words[:1]),
            "text": " ".join(
                [*topic_words, generate_text(generator, generator.choice([3, 3, 80]))]
            ),
            "half": number % 2,
        }
        qrels[topic][f"d{number}"] = generator.choice([0, 1, 1, 2])
    queries = {
        id_: " ".join([*topic_words[:2], *generator.sample(WORDS, 1)])
        for id_, topic_words in topics.items()
    }
    with IndexSandbox(default_server_url) as sandbox:
        yield (
            sandbox.create_index(documents, shards=2),
            queries | {"empty": "zzz"},
            qrels | {"empty": {"d1": 1}, "not_in_queries": {"d1": 1}},
        )


def evaluate_engine_run(collection, model, measure, k=1000, **search_options):
    index, queries, qrels = collection
    run = {
        id_: dict(zip(r.ids, r.scores, strict=True))
        for id_, r in index.run(queries, model, k, **search_options)
    }
    return lmir_es.evaluate(qrels, run, [measure]).overall[measure]


@pytest.mark.parametrize(
    ("family", "grid", "measure", "options"),
    [
        ("dirichlet", {"mu": [5, 2000]}, "AP", {}),
        ("jm", {"lambda": [0.1, 0.9]}, "nDCG@10", {"where": {"half": 1}}),
        ("bim", {"smoothing": [0.5, 9]}, "AP", {"k": 7}),
        ("bm25(title:1,text:1,k1=1,b=1)", {"title:": [0.1, 9]}, "P@5", {}),
        ("auto(burstiness=1,signals=1,k1=1,b=0.5)", {"feedback": [0, 2]}, "R@20", {}),
        (
            "jm(lambda=0.5)+kld(docs=5,weight=0.5)",
            {"terms": [2, 9]},
            "RR",
            {"synonyms": {"w1": ["w2"]}},
        ),
        ("two-stage(mu=9)", {"lambda": [0.5]}, "Rprec", {}),
        ("rrf(bm25,jm)", {"k": [1, 60]}, "nDCG", {}),
        ("mle", None, "AP@3", {}),
    ],
)
def test_sweep_metrics_match_engine_runs(collection, family, grid, measure, options):
    result = lmir_es.tune(*collection, [family], grid=grid, measure=measure, **options)
    assert len(result.sweep) == len(next(iter((grid or {"": [0]}).values())))
    for model, metric_value in result.sweep.items():
        assert metric_value == pytest.approx(
            evaluate_engine_run(collection, model, measure, **options), abs=1e-9
        )
    assert result.in_sample == pytest.approx(max(result.sweep.values()))


def test_tune_is_cross_validated_and_deterministic_for_seed(collection):
    result = lmir_es.tune(*collection, seed=3)
    assert result.in_sample >= evaluate_engine_run(collection, "bm25", "AP")
    assert {curve.parameter for curve in result.curves} >= {"mu", "lambda", "k1", "b", "feedback"}
    assert any(spec.startswith("auto(") and "title:4" in spec for spec in result.sweep)
    repeated_result = lmir_es.tune(*collection, seed=3, baseline="engine-bm25")
    assert repeated_result.fold_models == result.fold_models
    metric_values = [run.overall["AP"] for run in repeated_result.comparison.evaluations.values()]
    # The first three runs are the baseline, auto and the cross-validated one.
    assert repeated_result.cross_validated == pytest.approx(max(metric_values[:3]))


def test_each_fold_uses_best_parameters_of_other_folds(collection):
    index, queries, qrels = collection
    grid = {"mu": [300, 1000, 2000, 5000, 20000]}
    result = lmir_es.tune(index, queries, qrels, ["dirichlet"], grid=grid, folds=len(queries))
    comparison = lmir_es.compare(index, queries, qrels, list(result.sweep), measures=["AP"])
    metric_values = [
        {q: f["AP"] for q, f in e.per_query.items()} for e in comparison.evaluations.values()
    ]
    held_out = [max(metric_values, key=lambda f: sum(f.values()) - f[id_])[id_] for id_ in queries]
    assert result.cross_validated == pytest.approx(sum(held_out) / len(qrels))
    assert result.cross_validated < result.in_sample


def test_model_below_baseline_is_not_recommended_or_saved(default_sandbox, tmp_path):
    documents = {
        "short": {"text": "x y", "code": "a"},
        "long": {"text": "x y" + " z" * 30, "code": "b"},
    }
    index, model_path = default_sandbox.create_index(documents), tmp_path / "best.json"
    (tmp_path / "queries.tsv").write_text("1\tx\n2\ty\n")
    (qrels := tmp_path / "qrels.txt").write_text("1 0 long 1\n2 0 long 1\n")
    options = ["--save", model_path, "-m", "jm"]
    command = ["tune", index.name, tmp_path / "queries.tsv", qrels, *options]
    dsl = {"bool": {"must": {"match": {"text": "{{query}}"}}, "filter": {"term": {"code": "b"}}}}
    output = default_sandbox.run_cli(*command, "--baseline", json.dumps(dsl), status=1)
    assert "Tuning did not help" in output.stderr
    assert not model_path.exists()
    lmir_es.register(lmir_es.retriever("mine", dsl))
    assert "Tuning did not help" in default_sandbox.run_cli(*command, "--baseline", "mine").stderr
    assert index.search("x", model_path).model == "mine"
    (tmp_path / "queries.tsv").write_text("1\tx\n2\tx\n")
    qrels.write_text("1 0 long 1\n2 0 short 1\n")  # the two queries need opposite rankings
    result = lmir_es.tune(index, tmp_path / "queries.tsv", qrels, measure="P@1")
    assert result.model == result.recommended == "auto"
    assert result.cross_validated == 0.5


def test_held_out_query_does_not_affect_parameter_selection(default_sandbox):
    # The optimal `b` of each query ranks the other query incorrectly.
    index = default_sandbox.create_index({"short": "x y", "long": "x x y y" + " z" * 30})
    queries, qrels = {"1": "x", "2": "y"}, {"1": {"short": 1}, "2": {"long": 1}}
    result = lmir_es.tune(index, queries, qrels, ["bm25(k1=1)"], grid={"b": [0, 1]}, measure="P@1")
    assert (result.in_sample, result.cross_validated) == (0.5, 0)


def test_sweep_uses_document_pool_above_token_limit(collection, monkeypatch):
    monkeypatch.setattr(sweep, "TOKENS_IN_MEMORY", 6000)
    result = lmir_es.tune(*collection, ["dirichlet"])
    assert result.pooled
    assert result.in_sample == pytest.approx(evaluate_engine_run(collection, result.model, "AP"))


def test_judged_feedback_is_scored_on_the_residual_collection(collection):
    index, queries, _ = collection
    comparison = lmir_es.compare(*collection, ["bm25", "bm25", "bim+rsj", "jm"], judged=5)
    feedback_run_name = "bm25(k1=1.2,b=0.75) with judgements"
    assert comparison.runs[feedback_run_name] != comparison.runs[comparison.baseline]
    for id_, judged_ranking in index.run(queries, "bm25", 5):
        for documents in (comparison.qrels, *comparison.runs.values()):
            assert not documents.get(id_, {}).keys() & set(judged_ranking.ids)
    result = lmir_es.tune(*collection, ["bm25(k1=1.2,b=0.75)"], judged=5)
    assert [*result.sweep.values()] == pytest.approx(
        [comparison.evaluations[feedback_run_name].overall["AP"]]
    )


def test_tune_rejects_invalid_arguments(collection):
    index, _, qrels = collection
    for arguments, cause in [
        ({"models": ["engine-jm"]}, "from the index"),
        ({"models": ["jm"], "grid": {"mu": [1]}}, "'mu'"),
        ({"folds": 1}, "2 folds"),
        ({"measure": "fast"}, "bad measure"),
    ]:
        with pytest.raises(InputError, match=cause):
            lmir_es.tune(*collection, **arguments)
    with pytest.raises(InputError, match="share no id"):
        lmir_es.tune(index, {"other": "w1"}, qrels)
