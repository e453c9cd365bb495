"""Compares the scores of a live index, by search and by reranking, with the reference."""

import copy
import dataclasses
import functools
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from lmir_es import reference
from lmir_es.client.index import Index, Queries, load_queries_by_id
from lmir_es.collection.analysis import analyze_texts
from lmir_es.collection.cache import IndexCache
from lmir_es.collection.filters import Filters
from lmir_es.collection.scan import open_context, scan_hits
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.shard_counts import fetch_shard_counts
from lmir_es.diagnostics.expected import (
    EngineSimilarityInputs,
    ReferenceRanker,
    fuse_rankings,
    get_model,
    has_reference,
)
from lmir_es.diagnostics.fields import read_fields
from lmir_es.diagnostics.window import measure_auto_errors, measure_window_errors
from lmir_es.errors import AccessError, InputError, UnsupportedError
from lmir_es.pipeline.auto import AutoStage
from lmir_es.pipeline.fusion import FusionStage
from lmir_es.pipeline.query import (
    AnalyzedQuery,
    ParsedQuery,
    Thesaurus,
    is_analyzed,
    parse_weighted_texts,
)
from lmir_es.pipeline.request import check_count
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.stage import Stage
from lmir_es.pipeline.synonyms import merge_synonym_tokens
from lmir_es.pipeline.window_models import DEFAULT_MODEL
from lmir_es.reference import Field, Text
from lmir_es.reference.collection import ScoredIds
from lmir_es.results import Ranking, ScoredDocument
from lmir_es.retrieval.searcher import CandidateSearcher, FilteredSearcher
from lmir_es.transport.drivers import Driver
from lmir_es.transport.engine_info import fetch_engine_info
from lmir_es.transport.engine_modules import CORE_ANALYZERS
from lmir_es.transport.plan import catch_error

PYTHON_TOLERANCE = 1e-9
ENGINE_TOLERANCE = 1e-5
MAX_TOKENS = 100_000_000  # the reference keeps them all in memory, in about 5 GB
_DEFAULT_MODELS = (
    *("engine-bm25", "engine-dirichlet", "engine-jm"),
    *("mle", "dirichlet", "jm", "two-stage", "kl", "bm25", "bm25(idf=rsj)", "bim"),
    *("dirichlet+rm3", "bm25+kld", "kl+mixture", "bim+rsj", "rrf(bm25,dirichlet)"),
)
_FIELD_MODELS = ("bm25(title:2,text:1)", "dirichlet(title:1,text:3)")
_ESTIMATED_LENGTH_NOTE = (
    "This index has deleted documents, so searches estimate its mean document length, and their "
    "scores can differ slightly. It was measured for this check."
)


@dataclass(frozen=True)
class ScoreCheck:
    """The result of one model on one path. Errors are relative to max(1, |score|)."""

    model: str
    path: str
    scores: int
    worst_error: float
    tolerance: float
    problem: str | None = None


@dataclass(frozen=True)
class Verification:
    """The checks of one call to `verify`, with the numbers of documents and queries."""

    documents: int
    queries: int
    checks: tuple[ScoreCheck, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether some score was checked, and no check found a problem."""
        has_scores = any(check.scores for check in self.checks)
        return has_scores and not any(check.problem for check in self.checks)


def verify(
    index: Index,
    queries: Queries | None = None,
    models: Iterable[ModelLike] | None = None,
    *,
    k: int = 20,
    sample: int = 20,
    progress: Callable[[int, int], None] | None = None,
) -> Verification:
    """Check scores against the reference, and that no better document was missed.

    Args:
        index: The index. All its term vectors are read.
        queries: A mapping, a file or a list of texts. By default, phrases from the documents.
        models: The specs to check. By default, every built-in model that supports the index.
        k: The number of hits to check for each query.
        sample: The maximum number of queries to check.
        progress: Called with the numbers of finished and of all models.

    Returns:
        The `checks` for each model and path, `passed` and `notes`.

    Raises:
        InputError: The index has no text, or an argument is invalid.
        UnsupportedError: The reference lacks a model, or the index exceeds `MAX_TOKENS`.
    """
    driver, rng = index._driver, random.Random(0)
    check_count("k", k)
    given = [] if queries is None else list(load_queries_by_id(queries).values())
    sampled_queries = [
        parse_weighted_texts(q)
        for q in rng.sample(given, min(check_count("sample", sample), len(given)))
    ]
    stages = [resolve_model(model) for model in models or ()] or _list_supported_models(index)
    for model in stages:
        if not has_reference(model):
            raise UnsupportedError(
                f"the reference has no {model}: it lacks priors, custom retrievers and rerankers, "
                "and custom models; test a custom model with check_laws"
            )
    texts = [text for query in sampled_queries for text in query if not is_analyzed(text)]
    context = _open_context(index, stages, texts)
    if sum(context.get_totals(field).token_count for field in context.fields) > MAX_TOKENS:
        raise UnsupportedError(f"the reference reads the whole index, up to {MAX_TOKENS:,} tokens")
    notes = () if context.has_exact_statistics else (_ESTIMATED_LENGTH_NOTE,)
    if notes:  # make the statistics exact: every document is read anyway
        index = copy.copy(index)
        index._cache = IndexCache(index.name, index._cache.fields, budget=context.document_count)
        context = _open_context(index, stages, texts)

    keys = _DocumentKeys(context)
    fields = read_fields(driver, context, keys.get_key)
    hits_by_key = {keys.get_key(hit): hit for hit in scan_hits(driver, context, apply_filters=True)}
    largest_field = max(fields.values(), key=lambda field: field.tokens)
    if not largest_field.n:
        raise InputError(f"{index.name!r} has no text to verify")
    if queries is None:
        sampled_queries = _sample_queries(largest_field, sample, rng)
        texts = [text for query in sampled_queries for text in query]
        driver.run(analyze_texts(context, texts, [], []))
    tokens = driver.run(merge_synonym_tokens(context, texts))
    analyzed_queries = [
        AnalyzedQuery(ParsedQuery(q, Thesaurus({})), tokens) for q in sampled_queries
    ]

    checker = _ScoreChecker(driver, context, fields, keys, hits_by_key, k, rng)
    checks: list[ScoreCheck] = []
    for completed, model in enumerate(stages, 1):
        resolved = driver.run(model.resolve_defaults(FilteredSearcher(context)))
        checks += checker.check_model(resolved, analyzed_queries)
        if isinstance(model, AutoStage):
            checks += checker.check_window(model, index, analyzed_queries, texts)
        if progress:
            progress(completed, len(stages))
    return Verification(largest_field.n, len(analyzed_queries), tuple(checks), notes)


def _open_context(index: Index, stages: Sequence[Stage], texts: Sequence[str]) -> SearchContext:
    fields = functools.partial(
        Stage(parts=tuple(stages)).list_fields, named_fields=index._cache.fields
    )
    context: SearchContext = index._driver.run(open_context(index._cache, fields, texts, Filters()))
    return context


def _get_similarity(stage: Stage) -> str | None:
    return model.similarity if (model := get_model(stage)) else None


def _list_supported_models(index: Index) -> list[Stage]:
    """With several fields, the textbook models rank the one with the most tokens."""
    context = _open_context(index, [resolve_model("auto")], [])
    schema, named = context.schema, index._cache.fields
    name = max(context.fields, key=lambda field: context.get_totals(field).token_count)
    field = context.fields["text" if schema.is_managed and not named else name]
    specs = _DEFAULT_MODELS + (("sdm",) if field.has_positions and field.has_postings else ())
    # With another analyzer, the tokens that the engine's lengths omit are unknown.
    has_known_lengths = field.length_field or (
        schema.is_managed and field.index_analyzer in CORE_ANALYZERS
    )
    similarities = field.similarities if has_known_lengths else {}
    if isinstance(index._driver.run(catch_error(fetch_engine_info(), AccessError)), AccessError):
        similarities = {}  # the engine's BM25 formula depends on its version, which is unknown
    stages = [m for m in map(resolve_model, specs) if _get_similarity(m) in (None, *similarities)]
    if len(named) > 1 or (len(context.fields) > 1 and not schema.is_managed):
        stages = [stage.with_fields({field.name: None}) for stage in stages]
    field_specs = _FIELD_MODELS if schema.is_managed and field.name == "text" else ()
    return [resolve_model("auto"), *stages, *map(resolve_model, field_specs)]


def _sample_queries(field: Field, count: int, rng: random.Random) -> list[dict[str, float]]:
    """Return runs of consecutive words from random documents, so that word order is checked too."""
    documents = sorted(name for name, length in field.length.items() if length)
    queries = []
    for name in rng.choices(documents, k=count):
        by_position = {i: t for t, positions in field.positions(name).items() for i in positions}
        words = [by_position[i] for i in sorted(by_position)] or sorted(field.tf[name])
        start = rng.randrange(len(words))
        queries.append({" ".join(words[start : start + rng.randint(1, 6)]): 1.0})
    return queries


class _DocumentKeys:
    """Document keys that are unique across indices and routing values, and sort as the ids do."""

    def __init__(self, context: SearchContext) -> None:
        self._has_unique_ids = context.has_ids_in_doc_values and len(context.schema.indices) == 1

    def get_key(self, hit: ScoredDocument) -> str:
        """Return the key of `hit`."""
        if self._has_unique_ids:
            return hit.id
        return "\0".join([hit.id, hit.location.index_name, hit.location.routing])

    def list_scores(self, ranking: Ranking) -> ScoredIds:
        """Return the key and score of each hit of `ranking`."""
        return [(self.get_key(hit), hit.score) for hit in ranking.scored_documents]


def _fetch_similarity_inputs(
    driver: Driver,
    context: SearchContext,
    name: str,
    field: Field,
    queries: Sequence[AnalyzedQuery],
) -> EngineSimilarityInputs:
    counts = field
    if context.has_deletions(name):
        terms = sorted({term for query in queries for term in query.get_term_weights(name)})
        shards = driver.run(fetch_shard_counts(context, name, terms))
        counts = copy.copy(field)
        counts.n, counts.tokens = shards.document_count, shards.token_count
        counts.df = Counter({term: found.doc_freq for term, found in shards.terms.items()})
        counts.cf = Counter({term: found.total_freq for term, found in shards.terms.items()})

    @functools.cache
    def get_length(document: str) -> int | None:
        return len(set().union(*field.positions(document).values())) or None

    similarities = context.fields[name].similarities
    parameters = {kind: similarity.parameters for kind, similarity in similarities.items()}
    legacy = any(similarity.is_legacy for similarity in similarities.values())
    has_factor = legacy or driver.run(fetch_engine_info()).bm25_has_k1_factor
    return EngineSimilarityInputs(has_factor, parameters, counts, get_length)


def _compute_relative_error(score: float, expected: float) -> float:
    return abs(score - expected) / max(1.0, abs(expected)) if expected > -inf else inf


def compare_rankings(
    actual: ScoredIds, expected: ScoredIds, k: int, tolerance: float, *, proven: bool = True
) -> tuple[float, str | None]:
    """Return the largest error of `actual` against `expected`, and a description of any mismatch.

    Near ties may be in either order. If `proven`, `actual` must also be the true top `k`.
    """
    expected_scores = dict(expected)
    errors = [
        (_compute_relative_error(score, expected_scores.get(name, -inf)), name, score)
        for name, score in actual
    ]
    worst, name, score = max(errors, default=(0.0, "", 0.0))
    if worst > tolerance:
        expected_score = expected_scores.get(name, "no match")
        return worst, f"{_format_key(name)} scored {score}, expected {expected_score}"
    if actual != sorted(set(actual), key=lambda hit: hit[::-1], reverse=True):
        return worst, "the hits are out of order, or contain a duplicate"
    if proven and len(actual) != len(expected[:k]):
        return worst, f"got {len(actual)} hits, expected {len(expected[:k])}"
    for (name, _), (expected_key, score) in zip(actual if proven else [], expected, strict=False):
        if _compute_relative_error(expected_scores[name], score) > 2 * tolerance:
            return worst, f"{_format_key(name)} is ranked instead of {_format_key(expected_key)}"
    return worst, None


def _format_key(name: str) -> str:
    return repr(name.partition("\0")[0])


@dataclass
class _ScoreChecker:
    """Runs models on an index, and compares them with the reference over its `fields`."""

    driver: Driver
    context: SearchContext
    fields: Mapping[str, Field]
    keys: _DocumentKeys
    hits_by_key: Mapping[str, ScoredDocument]
    k: int
    rng: random.Random

    def check_model(self, model: Stage, queries: Sequence[AnalyzedQuery]) -> list[ScoreCheck]:
        """Return one check of `model` for each path that ranked some of `queries`."""
        checks: dict[str, ScoreCheck] = {}

        def record_check(
            path: str, actual: ScoredIds, expected: ScoredIds, k: int, proven: bool
        ) -> None:
            tolerance = ENGINE_TOLERANCE if path in {"cluster", "engine"} else PYTHON_TOLERANCE
            worst, problem = compare_rankings(actual, expected, k, tolerance, proven=proven)
            previous = checks.get(path, ScoreCheck(str(model), path, 0, 0.0, tolerance))
            checks[path] = dataclasses.replace(
                previous,
                scores=previous.scores + len(actual),
                worst_error=max(previous.worst_error, worst),
                problem=previous.problem or problem,
            )

        if isinstance(model, FusionStage):
            for query in queries:
                record_check("fusion", *self._compare_fusion(model, query), self.k, True)
            return list(checks.values())

        searcher = FilteredSearcher(self.context)
        ranker = self._create_reference_ranker(model, queries)
        # The signals of `auto` are checked separately, by `check_window`.
        stage = dataclasses.replace(model, signals=0) if isinstance(model, AutoStage) else model
        for original in queries:
            query = self.driver.run(model.correct_query(searcher, original))
            texts = _to_reference_texts(query)
            terms = query.get_term_weights(ranker.default_field) if _get_similarity(model) else ()
            if any(map(is_analyzed, terms)):
                continue  # the engine has its own formula for an analyzer's synonyms
            ranking = self.driver.run(stage.rank(searcher, query, self.k))
            expected = ranker.rank_documents(model, texts, candidate_ids=self.hits_by_key)
            # An unproven first pass may give other feedback documents than the reference's.
            if (ranking.terms or expected) and (ranking.proven or not model.has_expansion(query)):
                actual = self.keys.list_scores(ranking)
                record_check(ranking.path, actual, expected, self.k, ranking.proven)
            if expected and not _get_similarity(model):
                # Rerank the hits, and some documents that may contain no query term.
                others = self.rng.sample(list(self.hits_by_key), min(5, len(self.hits_by_key)))
                pool = list(dict.fromkeys([*(name for name, _ in expected[: self.k]), *others]))
                candidates = CandidateSearcher(searcher, [self.hits_by_key[name] for name in pool])
                reranked = self.driver.run(stage.rank(candidates, query, len(pool)))
                score = ranker.build_scorer(model, texts, (), set(pool), self.hits_by_key).score
                expected = reference.ranked({name: score(name) for name in pool})
                record_check("reranker", self.keys.list_scores(reranked), expected, len(pool), True)
        return list(checks.values())

    def check_window(
        self, model: AutoStage, index: Index, queries: Sequence[AnalyzedQuery], texts: Sequence[str]
    ) -> list[ScoreCheck]:
        """Check the signals of `search`, and for the default model those of `search_body`."""
        searcher, errors = FilteredSearcher(self.context), []
        for query in queries:
            errors += self.driver.run(measure_auto_errors(model, searcher, query))
        fields = model.list_fields(self.context.schema, self.context.cache.fields)
        for text in texts if model == DEFAULT_MODEL else ():
            errors += measure_window_errors(index, text, fields, self.k)
        if not errors:
            return []
        worst, description = max(errors)
        problem = description if worst > ENGINE_TOLERANCE else None
        return [ScoreCheck(str(model), "window", len(errors), worst, ENGINE_TOLERANCE, problem)]

    def _create_reference_ranker(
        self, model: Stage, queries: Sequence[AnalyzedQuery]
    ) -> ReferenceRanker:
        names = model.list_fields(self.context.schema, self.context.cache.fields)
        if isinstance(model, AutoStage) and not (model.fields or self.context.cache.fields):
            names = [name for name in names if not self.context.is_copy_target(name)]
        fields, first, inputs = {name: self.fields[name] for name in names}, names[0], None
        if _get_similarity(model):
            inputs = _fetch_similarity_inputs(
                self.driver, self.context, first, fields[first], queries
            )
        largest_field = max(names, key=lambda name: fields[name].tokens)
        return ReferenceRanker(
            fields, first, inputs, FilteredSearcher(self.context).get_stop_words(largest_field)
        )

    def _compare_fusion(
        self, model: FusionStage, query: AnalyzedQuery
    ) -> tuple[ScoredIds, ScoredIds]:
        # Fuse the actual rankings: a near tie in one would shift every rank below it.
        searcher = FilteredSearcher(self.context)
        parts = [self.driver.run(part.rank(searcher, query, model.depth)) for part in model.parts]
        expected = fuse_rankings(model, [self.keys.list_scores(part) for part in parts])
        return self.keys.list_scores(model.fuse_rankings(parts, self.k)), expected


def _to_reference_texts(query: AnalyzedQuery) -> list[Text]:
    """The analysis and the spelling corrections are inputs to the reference."""
    corrections = query.corrections or {}
    return [
        Text(text, weight)
        if is_analyzed(text)
        else Text(
            text, weight, {f: tokens[text] for f, tokens in query.tokens.items()}, corrections
        )
        for text, weight in query.parsed.texts.items()
    ]
