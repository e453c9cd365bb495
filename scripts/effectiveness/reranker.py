"""Fit the default weights, measure `lmir-es serve` with them, and write docs/effectiveness.md.

LMIR_ES_URL=... python -m scripts.effectiveness.reranker DATA_DIRECTORY
"""

import argparse
import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

from opensearchpy import OpenSearch

import lmir_es
from lmir_es.dsl.request import Passthrough
from lmir_es.limits import DEFAULT_WINDOW
from lmir_es.reranking import ranker
from lmir_es.reranking.features import FEATURES
from scripts.effectiveness import bodies, engine
from scripts.effectiveness.datasets import APPLICATIONS, CHINESE, Dataset
from scripts.effectiveness.fitting import Example, create_example, fit_weights, rank_example
from scripts.effectiveness.tables import format_metrics, publish_table
from scripts.serving import run_gateway

WEIGHTS_PATH = Path(ranker.__file__).with_name("weights.json")
QUERY_COUNT = 250
CHINESE_QUERY_COUNT = 400
TRAINING_COLLECTIONS = (*APPLICATIONS, "scifact", "cranfield", "cisi", "npl")
OTHER_COLLECTIONS = ("cacm", "qmsum")
CHINESE_ANALYZERS = ("standard", "cjk")
_COSINES = ("document_cosine", "field_cosine")
CANDIDATE_FEATURES = {
    "embeddings": [name for name in FEATURES if name != "character_proximity"],
    "lexical": [name for name in FEATURES if name not in (*_COSINES, "character_proximity")],
    "chinese": ["term_similarity", "early_similarity", "character_proximity"],
}


@dataclass
class Task:
    """One search body over one collection's queries."""

    label: str
    dataset: Dataset
    index: lmir_es.Index
    template: dict

    def list_bodies(self) -> list[dict]:
        """Return a body for each query; a blank query becomes a word that matches nothing."""
        texts = (text if text.strip() else "-" for text in self.dataset.queries.values())
        return [bodies.fill_template(self.template, text) for text in texts]

    def evaluate_rankings(self, rankings: Iterable[Sequence[str]]) -> float:
        """Return the nDCG@10 of `rankings`, which has the hit ids of each query."""
        size = min(10, self.template.get("size", 10))
        run = {
            query_id: {id_: -float(rank) for rank, id_ in enumerate(ids[:size])}
            for query_id, ids in zip(self.dataset.queries, rankings, strict=True)
        }
        return self.dataset.evaluate(run)["nDCG@10"]

    def measure_client(self, client: OpenSearch) -> float:
        """Return the nDCG@10 of the searches sent through `client`."""
        responses = (client.search(index=self.index.name, body=b) for b in self.list_bodies())
        return self.evaluate_rankings(map(bodies.get_hit_ids, responses))

    def collect_examples(self, profile_name: str) -> list[Example]:
        """Return a training example for each query, with the profile's candidate features."""
        profile = ranker.LanguageProfile(
            profile_name, None if profile_name == "chinese" else "english"
        )
        examples = []
        for query_id, body in zip(self.dataset.queries, self.list_bodies(), strict=True):
            plan = self.index._body_searcher.fetch_window(
                json.dumps(body).encode(), {}, DEFAULT_WINDOW
            )
            window, names = self.index._driver.run(plan), CANDIDATE_FEATURES[profile_name]
            if isinstance(window, Passthrough):
                raise ValueError(f"query {query_id!r} of {self.label}: {window.message}")
            examples.append(create_example(window, self.dataset.qrels[query_id], profile, names))
        return examples

    def measure_weights(self, examples: list[Example], weights: dict[str, float]) -> float:
        """Return the nDCG@10 of `examples` reranked with `weights`."""
        return self.evaluate_rankings(rank_example(example, weights) for example in examples)


def create_template(multi_match: dict) -> dict:
    """Return a search body for `multi_match` with a query placeholder."""
    return {"query": {"multi_match": multi_match | {"query": "{{query}}"}}, "_source": False}


class RerankerExperiment(ExitStack):
    """Creates tasks, and deletes their indices on exit."""

    def __init__(self, url: str, data_directory: Path) -> None:
        super().__init__()
        self.client = OpenSearch(url, timeout=300)
        self._cluster = self.enter_context(lmir_es.connect(url))
        self._data_directory = data_directory

    def create_tasks(
        self, name: str, analyzer: str, query_count: int, *, with_fuzzy: bool = True
    ) -> list[Task]:
        """Return the task of the collection's best engine query, then that of `best_fields`."""
        dataset = Dataset(self._data_directory / name, query_count)
        index_name = self.enter_context(engine.create_plain_index(self.client, dataset, analyzer))
        queries = engine.build_baseline_queries(dataset.fields)
        if not with_fuzzy:  # it is slow, and is the best query on none of these collections
            del queries["most_fields, fuzzy"]
        if analyzer != "english":
            queries = {"best_fields": queries["best_fields"]}
        best = max(
            queries.values(), key=lambda q: engine.measure_ndcg(self.client, index_name, dataset, q)
        )
        label = name if analyzer == "english" else f"{name}, `{analyzer}`"
        index = self._cluster.index(index_name)
        return [
            Task(label, dataset, index, create_template(q)) for q in (best, queries["best_fields"])
        ]

    def create_application_tasks(self) -> dict[bool, list[Task]]:
        """Return the rerankable bodies' tasks, by whether the body is an application's default."""
        dataset = Dataset(self._data_directory / "tmdb")
        name = self.enter_context(bodies.create_application_index(self.client, dataset))
        tasks: dict[bool, list[Task]] = {True: [], False: []}
        for entry in bodies.read_applications(self._data_directory):
            if entry["rerankable"]:
                task = Task(entry["application"], dataset, self._cluster.index(name), entry["body"])
                tasks[entry["default"]].append(task)
        return tasks


class Trainer:
    """Fits one profile, on all its collections or without one."""

    def __init__(self, profile_name: str, tasks: Iterable[Task]) -> None:
        self._profile_name = profile_name
        self._groups = [
            (task.dataset.directory.name, task.collect_examples(profile_name)) for task in tasks
        ]

    def fit_profile(self, excluded_collection: str | None = None) -> dict[str, float]:
        """Return the weights fitted on all collections except `excluded_collection`."""
        groups = [examples for name, examples in self._groups if name != excluded_collection]
        return fit_weights(groups, CANDIDATE_FEATURES[self._profile_name])

    def measure_held_out(self, task: Task) -> float:
        """Return the nDCG@10 of `task` with weights fitted without its collection."""
        examples = task.collect_examples(self._profile_name)
        return task.measure_weights(examples, self.fit_profile(task.dataset.directory.name))


def publish_comparison(
    name: str,
    tasks: Sequence[Task],
    columns: dict[str, Callable[[Task], float]],
    *,
    summarize: bool,
) -> None:
    """Write table `name`, with a row for each task; the first of `columns` is the baseline."""
    rows, changes = [], []
    for task in tasks:
        baseline, *others = (measure(task) for measure in columns.values())
        changes.append([value / baseline - 1 for value in others])
        cells = (
            f"{format_metrics(f)} ({c:+.1%})" for f, c in zip(others, changes[-1], strict=True)
        )
        rows.append([task.label, format_metrics(baseline), *cells])
    for label, summary in {"Mean": fmean, "Median": median}.items() if summarize else ():
        rows.append(
            [f"**{label}**", "", *(f"**{summary(c):+.1%}**" for c in zip(*changes, strict=True))]
        )
    publish_table(name, ["nDCG@10", *columns], rows)


def main(url: str, data_directory: Path) -> None:
    """Fit and save the weights, then write the tables."""
    with RerankerExperiment(url, data_directory) as experiment:
        english = [experiment.create_tasks(n, "english", QUERY_COUNT) for n in TRAINING_COLLECTIONS]
        others = [experiment.create_tasks(n, "english", QUERY_COUNT)[0] for n in OTHER_COLLECTIONS]
        chinese = [
            experiment.create_tasks(n, a, CHINESE_QUERY_COUNT)[0]
            for n in CHINESE
            for a in CHINESE_ANALYZERS
        ]
        applications = experiment.create_application_tasks()

        training = [task for tasks in english for task in tasks]
        trainers = {name: Trainer(name, training) for name in ("embeddings", "lexical")}
        trainers["chinese"] = Trainer("chinese", chinese)
        weights = {
            profile: {name: weight for name, weight in trainer.fit_profile().items() if weight}
            for profile, trainer in trainers.items()
        }
        WEIGHTS_PATH.write_text(json.dumps(weights, indent=2) + "\n")

        gateway = OpenSearch(experiment.enter_context(run_gateway(url)), timeout=300)
        tables = {
            "served": ([tasks[0] for tasks in english], "embeddings", True),
            "served_others": (others, "embeddings", False),
            "served_chinese": (chinese, "chinese", False),
            "served_bodies": (applications[True], "embeddings", True),
            "served_variants": (applications[False], "embeddings", False),
        }
        for name, (tasks, profile, summarize) in tables.items():
            columns = {
                "The engine": lambda task: task.measure_client(experiment.client),
                "`serve`": lambda task: task.measure_client(gateway),
                "Held out": trainers[profile].measure_held_out,
            }
            publish_comparison(name, tasks, columns, summarize=summarize)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_directory", type=Path, help="has a BEIR directory for each collection"
    )
    main(os.environ["LMIR_ES_URL"], parser.parse_args().data_directory)
