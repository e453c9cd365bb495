"""Metrics of one collection. tests/e2e/test_collections.py checks some of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from opensearchpy import OpenSearch

import lmir_es
from scripts.effectiveness import engine
from scripts.effectiveness.datasets import Dataset

OFF_TOPIC_QUERY_COUNT = 60
# CACM's computing papers cover information retrieval and electronics, so that many queries of
# one of these pairs are correctly matched by the other's documents.
OVERLAPPING_PAIRS = ({"cacm", "cisi"}, {"cacm", "npl"})


def find_best_baseline(client: OpenSearch, name: str, dataset: Dataset) -> tuple[float, str]:
    """Return the nDCG@10 and the name of the best baseline query on index `name`."""
    queries = engine.build_baseline_queries(dataset.fields).items()
    return max(
        (engine.measure_ndcg(client, name, dataset, query), label) for label, query in queries
    )


def get_top_normalized_scores(index: lmir_es.Index, query_dataset: Dataset) -> list[float]:
    """Return the top hit's normalized score for the first queries of `query_dataset`."""
    queries = dict(list(query_dataset.queries.items())[:OFF_TOPIC_QUERY_COUNT])
    return [hits[0].normalized if hits else 0.0 for _, hits in index.run(queries, k=1)]


def compute_auc(on_topic_scores: Sequence[float], off_topic_scores: Sequence[float]) -> float:
    """Return the probability that an on-topic query scores above an off-topic one."""
    return float(np.sign(np.subtract.outer(on_topic_scores, off_topic_scores)).mean() + 1) / 2


def register_vectors(dataset: Dataset, embeddings: Path) -> None:
    """Register the retriever `vectors`: exact nearest-neighbour search in `dataset`."""
    with np.load(embeddings / f"{dataset.directory.name}.npz") as arrays:
        ids, documents = arrays["ids"], arrays["documents"]
        queries = dict(zip(arrays["texts"].tolist(), arrays["queries"], strict=True))

    def search_nearest(query: str, k: int) -> list[tuple[str, float]]:
        similarities = documents @ queries[query]
        top_indices = np.argsort(-similarities)[:k]
        return list(zip(ids[top_indices].tolist(), similarities[top_indices].tolist(), strict=True))

    lmir_es.register(lmir_es.retriever("vectors", search_nearest))
