"""The public collections, and how they are loaded and scored."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import lmir_es
from lmir_es.formats import read_qrels, read_queries

ENGLISH = ("cranfield", "cisi", "npl", "cacm", "scifact", "qmsum")
CHINESE = ("capretrieval-zh", "cmrc2018")
APPLICATIONS = {
    "tmdb": ("title", "text"),
    "cosqa": ("title", "text", "code"),
    "dbpedia-names": ("title",),
    "wikitables-pooled": ("title", "text", "section", "caption", "headings"),
}
Metrics = dict[str, float]
Run = Mapping[str, Mapping[str, float]]


def generate_index_name() -> str:
    """Return a random name for a temporary index."""
    return f"effectiveness-{secrets.token_hex(4)}"


@dataclass(frozen=True)
class Dataset:
    """A test collection in BEIR's directory layout."""

    directory: Path
    query_limit: int | None = None  # use only this many judged queries, in file order
    qrels_name: str = "test"

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the text fields."""
        return APPLICATIONS.get(self.directory.name, ("title", "text"))

    @cached_property
    def qrels(self) -> Mapping[str, Mapping[str, int]]:
        """The relevance grades, by query id and document id."""
        return read_qrels(self.directory / "qrels" / f"{self.qrels_name}.tsv")

    @cached_property
    def queries(self) -> dict[str, str]:
        """The texts of the judged queries, by id."""
        judged_queries = [
            item for item in read_queries(self.directory).items() if item[0] in self.qrels
        ]
        return dict(judged_queries[: self.query_limit])

    @contextmanager
    def create_index(
        self, cluster: lmir_es.Cluster, language: str = "default"
    ) -> Iterator[lmir_es.Index]:
        """Yield a temporary index of the collection, analysed for `language`."""
        name = generate_index_name()
        types = dict.fromkeys(set(self.fields) - {"title", "text"}, "text")
        try:
            cluster.load(name, self.directory, language=language, types=types)
            yield cluster.index(name)
        finally:
            cluster.delete_index(name)

    def evaluate(self, run: Run) -> Metrics:
        """Return the AP and nDCG@10 of `run`."""
        qrels = {id_: self.qrels[id_] for id_ in self.queries}
        return dict(lmir_es.evaluate(qrels, run, ("AP", "nDCG@10")).overall)

    def evaluate_model(self, index: lmir_es.Index, model: str, k: int = 1000) -> Metrics:
        """Return the AP and nDCG@10 of the top `k` of `model`."""
        rankings = index.run(self.queries, model, k=k)
        return self.evaluate({id_: dict(zip(r.ids, r.scores, strict=True)) for id_, r in rankings})

    def evaluate_top_ten(self, index: lmir_es.Index, model: str) -> Metrics:
        """Return the nDCG@10 of `model`."""
        return {"nDCG@10": self.evaluate_model(index, model, k=10)["nDCG@10"]}
