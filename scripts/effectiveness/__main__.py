"""Measure on the public collections, and write the tables of docs/effectiveness.md.

LMIR_ES_URL=... python -m scripts.effectiveness DATA_DIRECTORY [--embeddings DIR] [--only NAME...]
"""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from statistics import fmean

from opensearchpy import OpenSearch

import lmir_es
from scripts.effectiveness import engine, long_queries, measures
from scripts.effectiveness.datasets import APPLICATIONS, CHINESE, ENGLISH, Dataset, Metrics
from scripts.effectiveness.tables import format_metrics, publish_table

QUERY_COUNT = 400  # the first judged queries of each collection
OTHER_MODELS = ("dirichlet", "bm25+rm3", "dirichlet+rm3")
RRF, COMBSUM = "rrf(engine-bm25,vectors)", "combsum(auto,vectors)"
ANSERINI_PARAMETERS = {"k1": 0.9, "b": 0.4, "mu": 1000}
# Our model, Anserini's name for it, and the MAP that Anserini publishes for `cacm`.
PUBLISHED_RESULTS = (
    ("engine-bm25", "BM25", 0.3123),
    ("bm25(k1=0.9,b=0.4)", "BM25", 0.3123),
    ("engine-dirichlet", "Lucene's Dirichlet", 0.3265),
    ("rm3", "Dirichlet + RM3", 0.3629),
    ("bm25(k1=0.9,b=0.4)+rm3(terms=10,max_df=0.1)", "BM25 + RM3", 0.3648),
)
Rows = dict[str, dict[str, Metrics]]  # by label, then by collection


def publish_changes(name: str, first_header: str, rows: Rows) -> None:
    """Write table `name`, with each row's mean relative change from the first row."""
    baseline = next(iter(rows.values()))

    def format_row(label: str, row: Mapping[str, Metrics]) -> list[str]:
        ratios = [
            [
                row[collection][metric] / baseline[collection][metric]
                for metric in baseline[collection]
            ]
            for collection in baseline
        ]
        changes = " / ".join(f"{fmean(column) - 1:+.1%}" for column in zip(*ratios, strict=True))
        return [
            label,
            *(format_metrics(*row[collection].values()) for collection in baseline),
            changes,
        ]

    publish_table(
        name, [first_header, *baseline, "Mean change"], (format_row(*row) for row in rows.items())
    )


def measure_applications(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare `auto` with the best baseline query on the application collections."""
    rows: Rows = defaultdict(dict)
    client = OpenSearch(os.environ["LMIR_ES_URL"], timeout=120)
    for name in APPLICATIONS:
        dataset = Dataset(options.data_directory / name, QUERY_COUNT)

        with (
            engine.create_plain_index(client, dataset) as plain_name,
            dataset.create_index(cluster) as index,
        ):
            best, query = measures.find_best_baseline(client, plain_name, dataset)
            print(f"{name}: the best engine query is {query}", file=sys.stderr)
            rows["The best of seven engine queries"][name] = {"nDCG@10": best}
            rows["`auto`"][name] = dataset.evaluate_top_ten(index, "auto")
            plain_index = cluster.index(plain_name, field=list(dataset.fields))
            rows["`auto`, on the engine queries' own index"][name] = dataset.evaluate_top_ten(
                plain_index, "auto"
            )
        with dataset.create_index(cluster, "en") as index:
            rows["`auto`, `--language en`"][name] = dataset.evaluate_top_ten(index, "auto")
    publish_changes("applications", "nDCG@10", rows)


def measure_english(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare the models with the engine's BM25 on the English collections."""
    rows: Rows = defaultdict(dict)
    for name in ENGLISH:
        dataset = Dataset(options.data_directory / name, QUERY_COUNT)
        with dataset.create_index(cluster, "en") as index:
            rows["`engine-bm25`, `--language en`"][name] = dataset.evaluate_model(
                index, "engine-bm25"
            )
            for model in OTHER_MODELS:
                rows[f"`{model}`, `--language en`"][name] = dataset.evaluate_model(index, model)
        with dataset.create_index(cluster) as index:
            rows["`auto`"][name] = dataset.evaluate_model(index, "auto")
    publish_changes("english", "MAP / nDCG@10", rows)


def measure_long_queries(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare `auto` with the engine's BM25 on queries that consist of whole documents."""
    rows: Rows = defaultdict(dict)
    models = {
        "`engine-bm25`, `--language en`": ("engine-bm25", "en"),
        "`auto`": ("auto", "default"),
    }
    for name, (label, (model, language)) in product(long_queries.COLLECTIONS, models.items()):
        dataset = Dataset(options.data_directory / name)
        with dataset.create_index(cluster, language) as index:
            rows[label][name] = {
                str(count): long_queries.measure_ndcg(
                    index, long_queries.create_queries(dataset, count), model
                )
                for count in (1, 4)
            }
    publish_changes("long_queries", "nDCG@10 with 1 / 4 documents as the query", rows)


def measure_chinese(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare `auto` with the engine's BM25 on the Chinese collections."""
    rows: Rows = defaultdict(dict)
    for name in CHINESE:
        dataset = Dataset(options.data_directory / name)
        for language in ("standard", "cjk"):
            with dataset.create_index(cluster, language) as index:
                label = f"`engine-bm25`, `--language {language}`"
                rows[label][name] = dataset.evaluate_top_ten(index, "engine-bm25")
        with dataset.create_index(cluster) as index:
            rows["`auto`"][name] = dataset.evaluate_top_ten(index, "auto")
    publish_changes("chinese", "nDCG@10", rows)


def measure_vectors(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare two fusions with a vector retriever, if `--embeddings` is given."""
    rows: Rows = defaultdict(dict)
    # qmsum is excluded: embeddings of 256 tokens omit most of a meeting, which inflates the gain.
    for name in ENGLISH[:-1] if options.embeddings else ():
        dataset = Dataset(options.data_directory / name, QUERY_COUNT)
        measures.register_vectors(dataset, options.embeddings)
        with dataset.create_index(cluster, "en") as index:
            rows[f"`{RRF}`, `--language en`"][name] = dataset.evaluate_model(index, RRF)
        with dataset.create_index(cluster) as index:
            rows[f"`{COMBSUM}`"][name] = dataset.evaluate_model(index, COMBSUM)
    if rows:
        publish_changes("vectors", "MAP / nDCG@10", rows)


def measure_off_topic(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Measure how well normalized scores separate on-topic from off-topic queries."""
    datasets = {name: Dataset(options.data_directory / name) for name in ENGLISH}
    aucs = {}
    for name, dataset in datasets.items():
        with dataset.create_index(cluster) as index:
            best = {
                other: measures.get_top_normalized_scores(index, datasets[other])
                for other in ENGLISH
            }
        aucs |= {
            (name, other): measures.compute_auc(best[name], best[other])
            for other in ENGLISH
            if other != name
        }
    disjoint_aucs = [
        auc for pair, auc in aucs.items() if set(pair) not in measures.OVERLAPPING_PAIRS
    ]
    groups = {"On different subjects": disjoint_aucs, "All": list(aucs.values())}
    rows = (
        [label, str(len(values)), format_metrics(fmean(values)), format_metrics(min(values))]
        for label, values in groups.items()
    )
    publish_table("off_topic", ["Pairs of collections", "Pairs", "Mean AUC", "Worst AUC"], rows)


def measure_published(cluster: lmir_es.Cluster, options: argparse.Namespace) -> None:
    """Compare MAP on `cacm` with Anserini's published results."""
    dataset = Dataset(options.data_directory / "cacm", qrels_name="anserini-asis")
    with dataset.create_index(cluster, "en") as index:
        cluster.set_parameters(index.name, **ANSERINI_PARAMETERS)
        rows = [
            [
                f"`{model}`",
                f"{dataset.evaluate_model(index, model)['AP']:.4f}",
                source,
                f"{published_map:.4f}",
            ]
            for model, source, published_map in PUBLISHED_RESULTS
        ]
    publish_table("published", ["Our model", "MAP", "Anserini's", "MAP"], rows)


if __name__ == "__main__":
    sections = {
        "applications": measure_applications,
        "english": measure_english,
        "chinese": measure_chinese,
        "vectors": measure_vectors,
        "off_topic": measure_off_topic,
        "published": measure_published,
        "long_queries": measure_long_queries,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="has a BEIR directory for each collection"
    )
    parser.add_argument("--embeddings", type=Path, help="the output directory of embeddings.py")
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    arguments = parser.parse_args()
    with lmir_es.connect() as cluster:
        for section in arguments.only:
            sections[section](cluster, arguments)
