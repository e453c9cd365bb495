"""The stage that searches with one scoring model."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from lmir_es.collection.schema import Schema
from lmir_es.counts import FieldStatistics, FrequencyMatrix, RelevanceCounts, TermWeights
from lmir_es.errors import NotFoundError, UnsupportedError
from lmir_es.models.base import ScoringModel
from lmir_es.models.engine import ENGINE_MODELS
from lmir_es.models.feedback import select_feedback_field
from lmir_es.models.scorer import Scorer
from lmir_es.pipeline.engine_explanation import add_engine_scores
from lmir_es.pipeline.feedback_documents import fetch_judged_examples
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.stage import Stage, StageTraits
from lmir_es.results import Explanation, MatchCriteria, Ranking, ScoredDocument, TermShare
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan


class ScorerBinding(NamedTuple):
    """A weighted query with its statistics. `scorer` is None if no term is known."""

    scorer: Scorer | None
    terms: TermWeights
    statistics: Sequence[FieldStatistics]
    unseen: tuple[str, ...]
    expansion: Collection[str] = ()
    proven: bool = True
    notes: tuple[str, ...] = ()


class ModelStage(Stage):
    """Retrieves with one scoring `model`, such as `bm25`."""

    nested_specs: ClassVar[tuple[str, ...]] = ("model",)

    model: ScoringModel

    def __str__(self) -> str:
        return str(self.model)

    def list_fields(self, schema: Schema, named_fields: Sequence[str]) -> list[str]:
        spec_fields = [name for name, _ in self.model.fields]
        names = spec_fields or [*named_fields] or [schema.get_default_field()]
        analyzers = (digest for name in names for digest in schema.get_analyzer_digests(name))
        if len(names) > 1 and len(set(analyzers)) > 1:
            for name in names:
                schema.get_field(name)  # a field that does not exist is the likelier mistake
            raise UnsupportedError(
                f"{' and '.join(names)} have different analyzers, so no term is shared; "
                "auto can rank them together"
            )
        if self.model.needs_positions and not all(schema.get_field(n).has_positions for n in names):
            raise UnsupportedError(
                f"{self.model.name} needs fields that are indexed with positions"
            )
        return names

    def _get_fields(self, searcher: FilteredSearcher) -> list[str]:
        return self.list_fields(searcher.schema, searcher.named_fields)

    def with_fields(self, weights: Mapping[str, float | None], *, keep: bool = False) -> Self:
        return dataclasses.replace(self, model=self.model.replace_fields(weights, keep=keep))

    @property
    def traits(self) -> StageTraits:
        return StageTraits(self.model.supports_judgements, is_tunable=not self.model.similarity)

    def resolve_defaults(self, searcher: FilteredSearcher) -> Plan[Self]:
        stage, fields = self, self._get_fields(searcher)
        if len(fields) > 1:
            stage = stage.with_fields(dict.fromkeys(fields), keep=True)
        if self.model.needs_mu:
            field = select_feedback_field((yield from searcher.fetch_statistics(fields, ()))).field
            stage = stage.with_values({"mu": (yield from searcher.estimate_mu(field))})
        return stage

    def bind(self, searcher: FilteredSearcher, query: AnalyzedQuery) -> Plan[ScorerBinding]:
        """Fetch the statistics of `query`, and return the scorer that uses them."""
        fields = self._get_fields(searcher)
        query_terms = query.get_term_weights(fields[0])
        features = self.model.get_features(query_terms, query.iter_weighted_tokens(fields[0]))
        statistics, unseen = yield from searcher.look_up_terms(
            fields, features, total_freqs=self.model.needs_total_freqs
        )
        terms = {term: weight for term, weight in features.items() if term not in unseen}
        unseen_terms = tuple(term for term in query_terms if term in unseen)
        if not terms:
            return ScorerBinding(None, terms, statistics, unseen_terms)
        relevance = None
        if self.model.supports_judgements and query.relevant:
            field = select_feedback_field(statistics).field
            if examples := (yield from fetch_judged_examples(searcher, query, field)):
                relevance = RelevanceCounts(len(examples.vectors), examples.count_doc_freqs())
        scorer = self.model.create_scorer(terms, statistics, relevance)
        return ScorerBinding(scorer, terms, statistics, unseen_terms)

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        binding = yield from self.bind(searcher, query)
        field_weights = self.model.get_field_weights()
        return (yield from rank_binding(searcher, str(self), binding, field_weights, k))

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        fields, textbook = self._get_fields(searcher), self
        similarity_type = self.model.get_engine_similarity() if len(fields) == 1 else None
        engine = next(
            (model for model in ENGINE_MODELS if model.similarity == similarity_type), None
        )
        if engine and self.model.similarity:
            parameters = searcher.get_similarity(fields[0], engine.similarity).parameters
            model = engine.create_textbook_model(parameters).replace_fields(dict(self.model.fields))
            textbook = dataclasses.replace(self, model=model)
            query = dataclasses.replace(query, relevant=())
        binding = yield from textbook.bind(searcher, query)
        explanation = yield from explain_binding(searcher, str(self), binding, document)
        explanation = dataclasses.replace(explanation, textbook_model=str(textbook))
        if binding.scorer and engine and similarity_type in searcher.fields[fields[0]].similarities:
            explanation = yield from add_engine_scores(
                searcher, fields[0], document, explanation, textbook.model, engine
            )
        if self.model.similarity:
            return dataclasses.replace(explanation, score=explanation.engine_score or 0.0)
        return explanation


def rank_binding(
    searcher: FilteredSearcher,
    spec: str,
    binding: ScorerBinding,
    field_weights: Sequence[float],
    k: int,
) -> Plan[Ranking]:
    """Return the top `k` for `binding`, as a ranking of the model named `spec`."""
    if (scorer := binding.scorer) is None:
        top = searcher.get_unranked_top(k)
        return Ranking(
            model=spec,
            path=top.path,
            proven=top.proven,
            unseen=binding.unseen,
            scored_documents=top.documents,
        )
    top = yield from searcher.fetch_top_k(scorer, k)
    terms = dict(sorted(binding.terms.items(), key=lambda item: (-item[1], item[0])))
    return Ranking(
        model=spec,
        path=top.path,
        proven=binding.proven and top.proven,
        terms=terms,
        expansion={term: weight for term, weight in terms.items() if term in binding.expansion},
        unseen=binding.unseen,
        notes=binding.notes,
        scored_documents=top.documents,
        scale=dataclasses.replace(scorer.get_scale(), is_calibrated=False),
        match_criteria=MatchCriteria(
            fields=dict(zip(scorer.fields, field_weights, strict=True)),
            needs_every_term=scorer.needs_every_term,
            filters=searcher.get_filters(),
        ),
    )


def explain_binding(
    searcher: FilteredSearcher, spec: str, binding: ScorerBinding, document: ScoredDocument
) -> Plan[Explanation]:
    """Return each term's share of the score of `document`; raise `NotFoundError` if it changed."""
    fields = [field.field for field in binding.statistics]
    [main_field] = yield from searcher.fetch_statistics(
        [select_feedback_field(binding.statistics).field], binding.terms
    )
    [vectors] = yield from searcher.fetch_vectors(fields, [document], binding.terms)
    if vectors is None:
        raise NotFoundError(f"document {document.id!r} changed while it was being explained")
    vector, terms = vectors[fields.index(main_field.field)], []
    if scorer := binding.scorer:
        matrix = FrequencyMatrix.from_vectors(scorer.terms, [vectors])
        shares = scorer.compute_contributions(matrix)[0].tolist()
        probabilities = main_field.get_probabilities(scorer.terms).tolist()
        for term, probability, share in zip(scorer.terms, probabilities, shares, strict=True):
            counts = vector.freqs.get(term, 0), *main_field.terms[term]
            terms.append(TermShare(str(term), binding.terms[term], *counts, probability, share))
    return Explanation(
        id=document.id,
        model=spec,
        score=math.fsum(term.share for term in terms),
        length=vector.length,
        documents=main_field.documents,
        tokens=main_field.tokens,
        terms=tuple(sorted(terms, key=lambda term: (-term.weight, term.term))),
        unseen=binding.unseen,
        notes=binding.notes,
        textbook_model=spec,
    )
