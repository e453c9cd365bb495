"""The headline figures of docs/effectiveness.md, on the collections in LMIR_ES_DATA."""

import functools
import json
from contextlib import ExitStack
from statistics import fmean

import pytest
from opensearchpy import OpenSearch

import lmir_es
from scripts.effectiveness import engine, long_queries, measures
from scripts.effectiveness.datasets import APPLICATIONS, ENGLISH, Dataset
from tests.fixtures import IndexSandbox

# For each collection: the number of judged queries used, then the published AP and nDCG@10 of the
# engine's BM25 (a `match` query with the `english` analyzer), then those of `auto`.
PROSE_FIGURES = {
    "cranfield": (225, (0.305, 0.384), (0.388, 0.469)),
    "cisi": (76, (0.218, 0.384), (0.274, 0.448)),
    "npl": (93, (0.286, 0.433), (0.336, 0.492)),
    "cacm": (52, (0.326, 0.471), (0.391, 0.519)),
    "scifact": (300, (0.640, 0.683), (0.691, 0.739)),
    "qmsum": (400, (0.798, 0.830), (0.882, 0.903)),
}
# The README's nDCG@10 of the engine's BM25 with its best analyzer, then that of `auto`.
CHINESE_FIGURES = {"capretrieval-zh": (0.781, 0.820), "cmrc2018": (0.984, 0.991)}
TOLERANCE = 0.004


@pytest.fixture(scope="module")
def load_collection(collection_server_url, data_directory):
    """A function that returns the index of a collection, which it loads once per language."""
    with lmir_es.connect(collection_server_url) as cluster, ExitStack() as stack:

        @functools.cache
        def load_once(name, language):
            return stack.enter_context(
                Dataset(data_directory / name).create_index(cluster, language)
            )

        yield lambda name, language="default": load_once(name, language)


def test_auto_beats_the_best_hand_written_query(
    collection_server_url, data_directory, load_collection
):
    gains, plain_gains = [], []
    with OpenSearch(collection_server_url, timeout=120) as client:
        for name in APPLICATIONS:
            dataset = Dataset(data_directory / name, 400)
            with engine.create_plain_index(client, dataset) as plain_name:
                # Only these two of the seven are ever the best; the fuzzy one would take minutes.
                queries = engine.build_baseline_queries(dataset.fields)
                candidates = (queries["one field"], queries["best_fields, title^3"])
                best = max(
                    engine.measure_ndcg(client, plain_name, dataset, query) for query in candidates
                )
                with lmir_es.connect(collection_server_url) as cluster:
                    index = cluster.index(plain_name, field=list(dataset.fields))
                    plain_gains.append(
                        dataset.evaluate_top_ten(index, "auto")["nDCG@10"] / best - 1
                    )
            gains.append(
                dataset.evaluate_top_ten(load_collection(name), "auto")["nDCG@10"] / best - 1
            )
    assert min(gains + plain_gains) > 0
    assert fmean(plain_gains) > 0.145 - TOLERANCE
    assert fmean(gains) > 0.20 - TOLERANCE


def test_auto_beats_the_engine_on_prose(data_directory, load_collection):
    gains = []
    for name, (query_count, expected_engine, expected_auto) in PROSE_FIGURES.items():
        dataset = Dataset(data_directory / name, query_count)
        baseline = list(dataset.evaluate_model(load_collection(name, "en"), "engine-bm25").values())
        auto = list(dataset.evaluate_model(load_collection(name), "auto").values())
        assert baseline == pytest.approx(expected_engine, abs=TOLERANCE), name
        assert auto == pytest.approx(expected_auto, abs=TOLERANCE), name
        gains.append([figure / base - 1 for figure, base in zip(auto, baseline, strict=True)])
    average_precision_gain, ndcg_gain = map(fmean, zip(*gains, strict=True))
    assert average_precision_gain > 0.18 - TOLERANCE
    assert ndcg_gain > 0.133 - TOLERANCE


def test_auto_is_no_worse_than_the_engine_on_long_queries(data_directory, load_collection):
    auto_ndcgs, engine_ndcgs = [], []
    for name in long_queries.COLLECTIONS:
        queries = long_queries.create_queries(Dataset(data_directory / name), 4)[:25]
        auto_ndcgs.append(long_queries.measure_ndcg(load_collection(name), queries, "auto"))
        english_index = load_collection(name, "en")
        engine_ndcgs.append(long_queries.measure_ndcg(english_index, queries, "engine-bm25"))
    assert fmean(auto_ndcgs) >= fmean(engine_ndcgs)


@pytest.mark.parametrize("name", CHINESE_FIGURES)
def test_auto_beats_the_published_baseline_on_chinese(data_directory, load_collection, name):
    baseline, expected = CHINESE_FIGURES[name]
    ndcg = Dataset(data_directory / name, 400).evaluate_top_ten(load_collection(name), "auto")[
        "nDCG@10"
    ]
    assert ndcg > expected - TOLERANCE > baseline


def test_normalized_scores_separate_queries_of_other_collections(data_directory, load_collection):
    index = load_collection("cranfield")
    scores = {
        name: measures.get_top_normalized_scores(index, Dataset(data_directory / name))
        for name in ENGLISH
    }
    own_scores = scores.pop("cranfield")
    assert (
        min(measures.compute_auc(own_scores, other_scores) for other_scores in scores.values())
        > 0.95
    )


@pytest.mark.parametrize("name", ["cranfield", "wikitables-pooled", "capretrieval-zh"])
def test_scores_match_the_reference(data_directory, load_collection, name):
    assert lmir_es.verify(
        load_collection(name), Dataset(data_directory / name).queries, sample=2
    ).passed


def test_cli_reproduces_the_engine_figures_from_trec_files(
    collection_server_url, data_directory, tmp_path
):
    directory, run_path = data_directory / "npl-trec", tmp_path / "run"
    with IndexSandbox(collection_server_url) as sandbox:
        name, queries_path = sandbox.generate_name(), directory / "query-text.trec"
        sandbox.run_cli("index", "load", name, directory / "doc-text.trec", "--language", "en")
        sandbox.run_cli("run", name, queries_path, "--model", "engine-bm25", "-o", run_path)
        output = sandbox.run_cli("eval", directory / "qrels", run_path, "--json").stdout
    figures = json.loads(output)[str(run_path)]
    _, expected, _ = PROSE_FIGURES["npl"]
    assert (figures["AP"], figures["nDCG@10"]) == pytest.approx(expected, abs=0.001)
