"""Corrects the query, searches all fields with BM25F and feedback, and reranks the top hits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from lmir_es.collection.schema import Schema
from lmir_es.counts import FrequencyMatrix, TermVector
from lmir_es.models.bm25 import B_PARAMETER, K1_PARAMETER, Bm25Scorer, create_bm25_scorer
from lmir_es.models.feedback import (
    DOCS_PARAMETER,
    TERMS_PARAMETER,
    FeedbackDocuments,
    select_feedback_field,
)
from lmir_es.models.parameters import FieldedSpec, Parameter, declare_parameter
from lmir_es.models.scorer import ScoreScale
from lmir_es.patterns import Pattern
from lmir_es.pipeline.auto import weights
from lmir_es.pipeline.auto.exact_field import find_exact_field_documents
from lmir_es.pipeline.auto.feedback import expand_scorer, has_title_match, select_feedback_terms
from lmir_es.pipeline.auto.query_spellings import QuerySpellings
from lmir_es.pipeline.auto.query_weighting import (
    WeightedQuery,
    compute_term_weights,
    count_terms,
    supports_phrases,
)
from lmir_es.pipeline.auto.spelling import correct_spelling
from lmir_es.pipeline.auto.variants import add_variants
from lmir_es.pipeline.auto.window import WindowRescorer, WindowScores
from lmir_es.pipeline.auto.words import flatten_patterns
from lmir_es.pipeline.feedback_documents import fetch_judged_examples, fetch_top_documents
from lmir_es.pipeline.model_stage import ScorerBinding, explain_binding, rank_binding
from lmir_es.pipeline.page.words import apply_spelling_corrections
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.rescoring import replace_window
from lmir_es.pipeline.stage import Stage, StageTraits
from lmir_es.results import Explanation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan

_DEFAULT_FEEDBACK_WEIGHT = 0.8
_MIN_FEEDBACK_WORDS = 4
_MIN_FEEDBACK_LENGTH = 20  # in tokens; shorter documents have no useful feedback terms


class _PreparedQuery(NamedTuple):
    """The input of the final search."""

    binding: ScorerBinding
    weighted: WeightedQuery
    query: AnalyzedQuery
    scorer: Bm25Scorer | None = None
    is_expanded: bool = False
    best_unexpanded_score: float | None = None


class AutoStage(Stage, FieldedSpec):
    """The default model. It derives each parameter that is None from the query and the index."""

    name = "auto"

    feedback: float | None = declare_parameter(None, Parameter(0, 100, grid=(0, 0.5, 1.5)))
    burstiness: float = declare_parameter(
        0.5, Parameter(0, 4, grid=(0, 0.5, 1), omits_default=True)
    )
    signals: float = declare_parameter(1, Parameter(0, 100, grid=(0, 1, 2), omits_default=True))
    typos: int = declare_parameter(1, Parameter(0, 1, is_integer=True, omits_default=True))
    variants: int = declare_parameter(1, Parameter(0, 1, is_integer=True, omits_default=True))
    k1: float | None = declare_parameter(None, dataclasses.replace(K1_PARAMETER, grid=(0.6, 2)))
    b: float | None = declare_parameter(None, dataclasses.replace(B_PARAMETER, grid=(0.4, 1)))
    docs: int = declare_parameter(
        10, dataclasses.replace(DOCS_PARAMETER, grid=(), omits_default=True)
    )
    terms: int = declare_parameter(
        20, dataclasses.replace(TERMS_PARAMETER, grid=(), omits_default=True)
    )

    def list_fields(self, schema: Schema, named_fields: Sequence[str]) -> list[str]:
        return [name for name, _ in self.fields] or [*named_fields] or schema.list_rankable_fields()

    def with_fields(self, weights: Mapping[str, float | None], *, keep: bool = False) -> Self:
        return self.replace_fields(weights, keep=keep)

    @property
    def traits(self) -> StageTraits:
        return StageTraits(
            supports_judgements=True, uses_variants=bool(self.variants), is_approximate=True
        )

    def has_expansion(self, query: AnalyzedQuery) -> bool:
        if self.feedback is not None:
            return self.feedback > 0
        counts = (
            sum(len(tokens) for _, tokens in query.iter_weighted_tokens(field))
            for field in query.tokens
        )
        return bool(query.relevant) or max(counts) >= _MIN_FEEDBACK_WORDS

    def correct_query(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[AnalyzedQuery]:
        if query.corrections is not None:
            return query
        fields = self._list_nonempty_fields(searcher)
        has_positions = supports_phrases(searcher, fields)
        if self.variants:
            query = yield from add_variants(searcher, query, fields, has_positions)
        if not has_positions:
            query = flatten_patterns(query)
        terms, total_freqs = count_terms(query, fields), self._needs_total_freqs
        _, unseen = yield from searcher.look_up_terms(fields, terms, total_freqs=total_freqs)
        if not unseen or not self.typos:
            return dataclasses.replace(query, corrections={})
        return (yield from correct_spelling(searcher, query, fields, unseen))

    def list_match_terms(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[Mapping[str, Sequence[str]]]:
        query = yield from self.correct_query(searcher, query)
        weighted = yield from self._weight_terms(searcher, query)
        return {field.field: [*weighted.weights] for field in weighted.statistics}

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        prepared = yield from self._prepare(searcher, query)
        ranking, window = yield from self._search(searcher, prepared, k)
        if not (prepared.scorer and ranking):
            return ranking
        documents = replace_window(ranking.scored_documents, window.list_rescored_documents(), k)
        scale = _build_scale(prepared, ranking.scored_documents[0].score, window)
        return dataclasses.replace(ranking.with_documents(documents), scale=scale)

    def score_window(self, searcher: FilteredSearcher, query: AnalyzedQuery) -> Plan[WindowScores]:
        """Return the hits that get signals, with each signal's value."""
        prepared = yield from self._prepare(searcher, query)
        _, window = yield from self._search(searcher, prepared, 1)
        return window

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        prepared = yield from self._prepare(searcher, query)
        fields = [field.field for field in prepared.binding.statistics]
        statistics = yield from searcher.fetch_statistics(fields, prepared.binding.terms)
        binding = prepared.binding._replace(statistics=statistics)
        explanation = yield from explain_binding(searcher, str(self), binding, document)
        if not prepared.scorer:
            return explanation
        _, window = yield from self._search(searcher, prepared, 1)
        signals, notes = dict.fromkeys(window.signals, 0.0), explanation.notes
        keys = [hit.index_key for hit in window.documents]
        if document.index_key in keys:
            index = keys.index(document.index_key)
            signals = {name: float(values[index]) for name, values in window.signals.items()}
            if searcher.is_approximate and not searcher.has_lengths:
                signals["rounded_lengths"] = window.documents[index].score - explanation.score
        elif keys:
            notes += (f"only the top {len(keys)} hits get signals",)
        [vectors] = yield from searcher.fetch_vectors(fields, [document], prepared.scorer.terms)
        return dataclasses.replace(
            explanation,
            score=explanation.score + sum(signals.values()),
            fields=_compute_field_shares(prepared.scorer, vectors) if vectors else {},
            signals=signals,
            notes=notes,
        )

    @property
    def _needs_total_freqs(self) -> bool:
        """Whether total frequencies are needed. With deletions, each term's costs a search."""
        return bool(self.burstiness) or self.k1 is None

    def _list_nonempty_fields(self, searcher: FilteredSearcher) -> list[str]:
        fields = self.list_fields(searcher.schema, searcher.named_fields)
        is_automatic = not (self.fields or searcher.named_fields)
        nonempty = (field for field in fields if searcher.get_totals(field).document_count)
        return [f for f in nonempty if not (is_automatic and searcher.is_copy(f))] or fields[:1]

    def _weight_terms(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[WeightedQuery]:
        fields = self._list_nonempty_fields(searcher)
        return compute_term_weights(
            searcher, query, fields, self.burstiness, self._needs_total_freqs
        )

    def _prepare(self, searcher: FilteredSearcher, query: AnalyzedQuery) -> Plan[_PreparedQuery]:
        """Correct and weight `query`, choose BM25F's parameters, and add feedback terms."""
        query = yield from self.correct_query(searcher, query)
        weighted = yield from self._weight_terms(searcher, query)
        statistics, idf_table = weighted.statistics, weighted.idf_table
        if not weighted.weights:
            binding = ScorerBinding(None, {}, statistics, weighted.unseen)
            return _PreparedQuery(binding, weighted, query)

        k1 = weights.choose_k1(idf_table, weighted.content_terms) if self.k1 is None else self.k1
        b = weights.choose_b(len(weighted.keywords)) if self.b is None else self.b
        brevity = weights.compute_brevity(len(weighted.keywords))
        boosts = weights.choose_field_weights(statistics, dict(self.fields), brevity)

        values = np.array(list(weighted.weights.values()))
        scorer = create_bm25_scorer(list(weighted.weights), values, statistics, k1, b, boosts)
        terms = {term: weight / idf_table.idf[term] for term, weight in weighted.weights.items()}
        fields = ", ".join(f"{f.field}:{w:.2g}" for f, w in zip(statistics, boosts, strict=True))
        note = f"BM25F over {fields} with k1={k1:.3g} and b={b:.3g}"
        # These values come from the whole index, so a filtered search must not disclose them.
        notes = () if searcher.is_filtered else (note,)
        examples, weight, proven = yield from self._fetch_examples(
            searcher, query, weighted, scorer
        )
        binding = ScorerBinding(scorer, terms, statistics, weighted.unseen, (), proven, notes)
        if not examples or not weight:
            return _PreparedQuery(binding, weighted, query, scorer)

        feedback = yield from select_feedback_terms(
            searcher, examples, select_feedback_field(statistics), self.terms, self.burstiness
        )
        scorer, expanded = expand_scorer(scorer, terms, feedback, weight * brevity)
        binding = binding._replace(
            scorer=scorer,
            terms=expanded,
            expansion=expanded.keys() - terms.keys(),
            notes=(*notes, f"feedback from {len(examples.vectors)} documents"),
        )
        best_score = None if examples.scores is None else float(examples.scores[0])
        return _PreparedQuery(binding, weighted, query, scorer, True, best_score)

    def _fetch_examples(
        self,
        searcher: FilteredSearcher,
        query: AnalyzedQuery,
        weighted: WeightedQuery,
        scorer: Bm25Scorer,
    ) -> Plan[tuple[FeedbackDocuments | None, float, bool]]:
        """Return the feedback documents, the feedback weight, and whether the top is proven."""
        main_field, is_automatic = select_feedback_field(weighted.statistics), self.feedback is None
        weight = _DEFAULT_FEEDBACK_WEIGHT if self.feedback is None else self.feedback
        if judged := (yield from fetch_judged_examples(searcher, query, main_field.field)):
            return judged, weight, True
        weight *= 1 - weights.compute_feedback_discount(main_field)
        keywords = weighted.keywords
        is_short_query = len(keywords) < _MIN_FEEDBACK_WORDS
        has_short_documents = main_field.average_length < _MIN_FEEDBACK_LENGTH
        if not weight or (is_automatic and (is_short_query or has_short_documents)):
            return None, 0, True
        top_documents, proven = yield from fetch_top_documents(searcher, scorer, self.docs)
        if len(top_documents) < 2 or (
            is_automatic and has_title_match(top_documents[0].vectors.values(), keywords)
        ):
            return None, 0, proven
        vectors = [document.vectors[main_field.field] for document in top_documents]
        examples = FeedbackDocuments(vectors, np.array([d.score for d in top_documents]))
        # A first hit far ahead of the second is probably the only answer, and the others are noise.
        return examples, weight * (top_documents[1].score / top_documents[0].score) ** 3, proven

    def _search(
        self, searcher: FilteredSearcher, prepared: _PreparedQuery, k: int
    ) -> Plan[tuple[Ranking, WindowScores]]:
        """Return at least the top `k` by BM25F, and the window's scores."""
        scorer, window = prepared.scorer, WindowScores([], {})
        boosts = scorer.field_weights.tolist() if scorer else []
        if scorer and self.signals and searcher.schema.has_source:
            rescorer = self._create_rescorer(searcher, prepared)
            size, source_searcher = rescorer.size, rescorer.add_source(searcher)
            ranking = yield from rank_binding(
                source_searcher, str(self), prepared.binding, boosts, max(k, size)
            )
            if len(hits := list(ranking.scored_documents[:size])) == size:
                weighted = prepared.weighted
                hits += yield from find_exact_field_documents(
                    searcher, weighted, scorer, rescorer, hits
                )
            window = rescorer.score(hits, (yield from rescorer.fetch_texts(searcher, hits)))
        else:
            ranking = yield from rank_binding(searcher, str(self), prepared.binding, boosts, k)
        has_named_fields = self.fields or searcher.named_fields
        reasons = [] if has_named_fields else searcher.schema.unrankable_reasons
        ranking = dataclasses.replace(
            ranking,
            proven=ranking.proven and not searcher.is_approximate,
            corrections=prepared.query.corrections or {},
            notes=(*ranking.notes, *(f"not searched: {reason}" for reason in reasons)),
        )
        return ranking, window

    def _create_rescorer(
        self, searcher: FilteredSearcher, prepared: _PreparedQuery
    ) -> WindowRescorer:
        statistics, texts = prepared.weighted.statistics, prepared.query.parsed.texts
        fields = [searcher.fields[field.field] for field in statistics]
        # The features do not weight texts, so they read only the heavier ones.
        min_weight = max(texts.values()) / 2
        text = " ".join(t for t in texts if texts[t] > min_weight and not isinstance(t, Pattern))
        if prepared.query.corrections:
            text = apply_spelling_corrections(text, prepared.query)
        joins_compounds = any(searcher.schema.has_default_analysis(field.name) for field in fields)
        return WindowRescorer(
            text=text,
            query_spellings=QuerySpellings(
                text, prepared.query.variants or {}, joins_compounds=joins_compounds
            ),
            analysis=tuple(part for field in fields for part in field.analysis),
            paths=tuple(sorted({path for field in fields for path in field.source_paths})),
            average_length=select_feedback_field(statistics).average_length,
            word_count=len(prepared.weighted.keywords),
            strength=self.signals,
            has_feedback=prepared.is_expanded,
        )


def _build_scale(prepared: _PreparedQuery, best_score: float, window: WindowScores) -> ScoreScale:
    weighted = prepared.weighted
    penalty_count = 3 * weighted.unseen_word_count + 2 * len(prepared.query.corrections or {})
    typical_score = weights.compute_typical_score(
        weighted.idf_table, weighted.weights, penalty_count
    )
    # Feedback also raises the scores of off-topic queries, so the typical score rises with it.
    if best_score and prepared.best_unexpanded_score:
        typical_score *= best_score / prepared.best_unexpanded_score
    # `unit` is the score range. A prior's bonus is a fraction of it.
    return weights.RatioScale(
        typical_score * window.typical_factor, unit=1.6 * typical_score * window.max_factor
    )


def _compute_field_shares(scorer: Bm25Scorer, vectors: Sequence[TermVector]) -> dict[str, float]:
    """Split each term's score among the fields, in proportion to its weighted frequency."""
    matrix = FrequencyMatrix.from_vectors(scorer.terms, [vectors])
    norms = 1 - scorer.b + scorer.b * matrix.lengths[:, 0] / scorer.average_lengths
    freqs = matrix.freqs * (scorer.field_weights / np.where(norms > 0, norms, 1))[:, None]
    shares = (freqs / freqs.sum(axis=0) * scorer.compute_gains(matrix)).sum(axis=1)
    return dict(zip(scorer.fields, shares.tolist(), strict=True))
