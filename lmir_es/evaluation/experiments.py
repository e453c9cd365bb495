"""Compares models on a live index."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Unpack

from lmir_es.client.index import Index, Queries, load_queries_by_id
from lmir_es.collection.dsl_input import Dsl
from lmir_es.collection.filters import Filters
from lmir_es.collection.scan import open_context
from lmir_es.collection.search_context import SearchContext
from lmir_es.errors import InputError
from lmir_es.evaluation.comparison import Comparison, compare_runs
from lmir_es.evaluation.measures import resolve_measure_names
from lmir_es.evaluation.metrics import BY_DOCUMENT_NOTE, build_residual_collection, format_id_note
from lmir_es.evaluation.passages import PassageMap
from lmir_es.evaluation.runs import run_with_exclusions
from lmir_es.formats import Qrels, Run, Source, read_qrels
from lmir_es.pipeline.custom_stages import retriever
from lmir_es.pipeline.query import QueryInput
from lmir_es.pipeline.request import SearchOptions, check_count
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.sources import fetch_sources
from lmir_es.pipeline.stage import Stage
from lmir_es.results import Ranking
from lmir_es.retrieval.searcher import FilteredSearcher


@dataclass
class Experiment:
    """Judged queries on one index."""

    index: Index
    queries: Mapping[str, QueryInput]
    qrels: Qrels
    k: int
    options: SearchOptions
    notes: list[str] = field(default_factory=list)
    seen_ids: dict[str, list[str]] = field(default_factory=dict)
    relevant_ids: dict[str, list[str]] = field(default_factory=dict)
    passages: PassageMap | None = None
    """Set if the qrels name documents that the index stores as passages."""
    judged_ids: frozenset[str] = frozenset()
    _excluded_ids: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def load(
        cls, index: Index, queries: Queries, qrels: Source, k: int, options: SearchOptions
    ) -> "Experiment":
        """Read `queries` and `qrels`; raise `InputError` if they have no id in common."""
        all_queries = load_queries_by_id(queries)
        judgements = read_qrels(qrels, queries=all_queries)
        judged_queries = {id_: query for id_, query in all_queries.items() if id_ in judgements}
        if not judged_queries:
            raise InputError(
                f"the queries and the qrels share no id: {list(islice(all_queries, 3))} "
                f"against {list(islice(judgements, 3))}"
            )
        experiment = cls(index, judged_queries, judgements, check_count("k", k), options)
        missing_ids = sorted(judgements.keys() - all_queries.keys())
        unjudged_ids = sorted(all_queries.keys() - judgements.keys())
        experiment.notes += [
            *format_id_note(
                "Judged queries missing from the queries, counted as zero", missing_ids
            ),
            *format_id_note("Queries with no judgements, excluded", unjudged_ids),
            *describe_unindexed_documents(index, judgements),
        ]
        passages = PassageMap(index)
        experiment.judged_ids = frozenset(id_ for grades in judgements.values() for id_ in grades)
        if passages.find_passages(experiment.judged_ids):
            experiment.passages = passages
            experiment.notes.append(BY_DOCUMENT_NOTE)
        return experiment

    def simulate_feedback(self, baseline: Stage, depth: int) -> None:
        """Simulate feedback on the top `depth` of `baseline`; drop those from runs and qrels."""
        run = dataclasses.replace(self, k=check_count("judged", depth)).run(baseline)
        self.seen_ids = {id_: list(hits) for id_, hits in run.items()}
        self.relevant_ids = {
            id_: [doc_id for doc_id in doc_ids if self.qrels[id_].get(doc_id, 0) > 0]
            for id_, doc_ids in self.seen_ids.items()
        }
        self._excluded_ids = self.seen_ids
        if self.passages:
            self._excluded_ids = self.passages.expand_documents(self.seen_ids)
            self.relevant_ids = self.passages.expand_documents(self.relevant_ids)
        self.qrels, _ = build_residual_collection(self.qrels, {}, self.seen_ids)
        self.queries = {id_: query for id_, query in self.queries.items() if id_ in self.qrels}
        if not self.queries:
            raise InputError(
                f"the residual qrels are empty: the top {depth} hits have every relevant document"
            )
        self.notes.append(
            f"Residual collection: the baseline's top {depth} are excluded from every run and the "
            f"qrels, which leaves {len(self.qrels)} queries"
        )

    def has_feedback(self, stage: Stage) -> bool:
        """Return whether `stage` receives simulated relevance feedback."""
        return bool(self.seen_ids) and stage.traits.supports_judgements

    def run(
        self,
        stage: Stage,
        query_ids: Iterable[str] | None = None,
        *,
        use_feedback: bool = True,
        progress: Callable[[], None] = lambda: None,
    ) -> Run:
        """Return the run of `stage` for all queries, or for the ids in `query_ids`."""
        queries = (
            self.queries if query_ids is None else {id_: self.queries[id_] for id_ in query_ids}
        )
        relevant = self.relevant_ids if use_feedback and self.has_feedback(stage) else None

        def rank(batch: Mapping[str, QueryInput], k: int) -> Iterator[tuple[str, Ranking]]:
            return run_with_exclusions(
                self.index, batch, stage, k, self._excluded_ids, relevant=relevant, **self.options
            )

        run: Run = {}
        for id_, ranking in (
            self.passages.rank_documents(rank, queries, self.k, self.judged_ids)
            if self.passages
            else rank(queries, self.k)
        ):
            # If two indices have the same id, the higher score wins.
            run[id_] = {hit.id: hit.score for hit in reversed(ranking.scored_documents)}
            progress()
        return run

    def compare(
        self,
        runs: Mapping[str, Run],
        measures: Iterable[str] | None,
        latencies: Mapping[str, float],
    ) -> Comparison:
        """Compare `runs` against the first, with this experiment's qrels and notes."""
        comparison = compare_runs(
            self.qrels, runs, measures=measures, latencies_ms=latencies, exact_ids=True
        )
        return dataclasses.replace(comparison, notes=tuple(self.notes))


def resolve_model_or_dsl(model: ModelLike | Dsl) -> Stage:
    """Return the stage for a model or for query DSL."""
    return retriever("query DSL", model) if isinstance(model, Mapping) else resolve_model(model)


def open_unfiltered_context(index: Index, fields: Sequence[str] = ()) -> SearchContext:
    """Open a search context on `fields` of `index`, with no query and no filter."""
    plan = open_context(index._cache, lambda schema: fields, [], Filters())
    context: SearchContext = index._driver.run(plan)
    return context


def choose_baseline(index: Index) -> str | Dsl:
    """Return the engine's own ranking: its BM25, or a `multi_match` over several fields."""
    schema = open_unfiltered_context(index).schema
    fields = index._cache.fields or schema.list_rankable_fields()
    if schema.is_managed and set(fields) == {"title", "text"}:
        fields = ["text"]  # which contains the title too
    if len(fields) > 1:
        return {"multi_match": {"query": "{{query}}", "fields": list(fields)}}
    field = schema.get_field(fields[0] if fields else schema.get_default_field())
    return "engine-bm25" if "BM25" in field.similarities else "bm25"


def describe_unindexed_documents(index: Index, qrels: Qrels) -> list[str]:
    """Return a note on the relevant documents that `index` lacks, if there are any."""
    relevant = {id_ for grades in qrels.values() for id_, grade in grades.items() if grade > 0}
    located = index._driver.run(FilteredSearcher(open_unfiltered_context(index)).locate(relevant))
    missing = relevant - {document.id for document in located}
    missing -= PassageMap(index).find_passages(missing).keys()
    return format_id_note("Relevant documents that the index lacks", sorted(missing))


def fetch_document_texts(index: Index, ids: Sequence[str]) -> dict[str, str]:
    """Return the start of each document's text, or of its first passage's, for a report."""
    searcher = FilteredSearcher(open_unfiltered_context(index))
    parent_ids = {
        min(passage_ids): id_ for id_, passage_ids in PassageMap(index).find_passages(ids).items()
    }
    documents = index._driver.run(searcher.locate([*ids, *parent_ids]))
    sources = index._driver.run(fetch_sources(searcher, documents, True))
    texts = {
        document.id: searcher.extract_text(source or {})[:2000]
        for document, source in zip(documents, sources, strict=True)
    }
    return texts | {parent: texts[id_] for id_, parent in parent_ids.items() if id_ in texts}


def compare(
    index: Index,
    queries: Queries,
    qrels: Source,
    models: Sequence[ModelLike | Dsl],
    *,
    measures: Iterable[str] | None = None,
    k: int = 1000,
    judged: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[SearchOptions],
) -> Comparison:
    """Run each model, and test its difference from the first for significance.

    Args:
        index: The index to search.
        queries: Ids mapped to queries, a file, a data frame or a list of texts.
        qrels: The relevance judgements.
        models: Specs, stages or query DSL. The first is the baseline.
        measures: The names of the measures to compute.
        k: The number of hits for each query.
        judged: If nonzero, the relevant documents among the baseline's top `judged` become feedback
            for each later model that takes it, and all are scored on the residual collection.
        progress: Called with the number of finished searches and their total.
        **options: `filter`, `where` and `synonyms`, as in `Index.search`.

    Returns:
        The measures, significance tests and latencies of the models.

    Raises:
        InputError: `models` is empty or has a duplicate, or `queries` and `qrels` share no id.
    """
    if isinstance(models, str) or not models:
        raise InputError("models must be a non-empty list of models to compare")
    measures = resolve_measure_names(measures, check_count("k", k))
    stages = list(map(resolve_model_or_dsl, models))
    experiment = Experiment.load(index, queries, qrels, k, options)
    if judged:
        experiment.simulate_feedback(stages[0], judged)
    runs: dict[str, Run] = {}
    latencies, total, done_count = {}, len(models) * len(experiment.queries), 0

    def report_progress() -> None:
        nonlocal done_count
        done_count += 1
        if progress:
            progress(done_count, total)

    for model in stages:
        use_feedback = bool(runs) and experiment.has_feedback(model)
        name = str(model) + " with judgements" * use_feedback
        if name in runs:
            raise InputError(f"models has {name} twice")
        # A warm-up, so that the latency excludes script compilation.
        experiment.run(model, islice(experiment.queries, 4), use_feedback=use_feedback)
        start = time.perf_counter()
        runs[name] = experiment.run(model, use_feedback=use_feedback, progress=report_progress)
        latencies[name] = 1000 * (time.perf_counter() - start) / len(experiment.queries)
    return experiment.compare(runs, measures, latencies)
