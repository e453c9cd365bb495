"""The queries and timed runners that the sections share."""

import functools
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import lmir_es
from lmir_es.formats import read_queries
from lmir_es.reranking.ranker import get_ranker
from scripts.benchmark import corpus
from scripts.benchmark.indices import Indices
from scripts.benchmark.timing import TimedRunner, create_runner, measure_seconds


@dataclass
class BenchmarkContext:
    """The command-line options, and the clients and queries created from them."""

    url: str
    topics: Path
    text: Path
    document_count: int
    output_directory: Path
    anserini: Path | None

    def __post_init__(self) -> None:
        self.indices = Indices(self.url, self.text, self.output_directory)
        self.client = self.indices.client
        self.short_queries, self.long_queries = (
            list(read_queries(self.topics, topic_field=field).values())
            for field in ("title", "description")
        )

    @functools.cached_property
    def warm_up_queries(self) -> list[str]:
        """Queries that are run before each measurement and not timed."""
        return corpus.generate_warm_up_queries(self.indices.entries)

    def generate_short_queries(self, count: int) -> list[str]:
        """Return `count` queries: the topic titles, then recombinations of their words."""
        return corpus.extend_queries(self.short_queries, count)

    def open_index(self, name: str) -> lmir_es.Index:
        """Return index `name` with a separate connection and separate caches."""
        return lmir_es.connect(self.url).index(name)

    def search_match(self, name: str, query: str) -> list[tuple[str, float]]:
        """Return the ids and scores of the top 10 of a `match` query."""
        body = {"query": {"match": {"text": query}}, "_source": False}
        hits = self.client.search(index=name, body=body)["hits"]["hits"]
        return [(hit["_id"], hit["_score"]) for hit in hits]

    def create_search_runners(self, name: str, *models: str) -> dict[str, TimedRunner]:
        """Return runners of single top-10 searches: `match`, then each of `models`."""
        get_ranker.cache_clear()  # it caches the words of the previous row's hits

        def create_model_runner(model: str) -> TimedRunner:
            index = self.open_index(name)
            return create_runner(
                lambda query: _check_proven(index.search(query, model), model).hits
            )

        return {"match": create_runner(functools.partial(self.search_match, name))} | {
            m: create_model_runner(m) for m in models
        }

    def create_batch_runner(self, name: str, model: str) -> TimedRunner:
        """Return a runner of `Index.run` for the top 1000."""
        index = self.open_index(name)

        def run_queries(queries: list[str]) -> None:
            for _, ranking in index.run(queries, model, 1000):
                list(zip(_check_proven(ranking, model).ids, ranking.scores, strict=True))

        return lambda queries: measure_seconds(lambda: run_queries(queries))

    def time_command(self, *arguments: object) -> float:
        """Return the duration in seconds of an `lmir-es` process with `arguments`."""
        return measure_seconds(lambda: self._run_cli(*arguments))

    def _run_cli(self, *arguments: object) -> str:
        """Return the process's standard error."""
        command = [sys.executable, "-m", "lmir_es", *map(str, arguments), "--url", self.url]
        return subprocess.run(command, check=True, capture_output=True, text=True).stderr

    def write_queries(self, queries: list[str]) -> Path:
        """Write `queries` to a TSV file, and return its path."""
        path = self.output_directory / "queries.tsv"
        lines = (f"{number}\t{' '.join(text.split())}\n" for number, text in enumerate(queries))
        path.write_text("".join(lines), "utf-8")
        return path

    def create_cli_runner(self, name: str, model: str) -> TimedRunner:
        """Return a runner of `lmir-es run`."""
        options = ["--model", model, "-o", self.output_directory / "run.txt"]

        def run_queries(queries: list[str]) -> None:
            summary = self._run_cli("run", name, self.write_queries(queries), *options)
            assert "not proven" not in summary or model == "auto", summary

        return lambda queries: measure_seconds(lambda: run_queries(queries))


def _check_proven(ranking: lmir_es.Ranking, model: str) -> lmir_es.Ranking:
    """Assert that `ranking` is proven, unless `model` is `auto`, which is a heuristic."""
    assert ranking.proven or model == "auto", f"{ranking} was not proven"
    return ranking
