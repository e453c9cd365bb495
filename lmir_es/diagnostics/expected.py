"""Computes a stage's expected ranking with the reference implementation.

The single-letter names are those of the formulas; `lmir_es.reference` lists them.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from lmir_es import reference
from lmir_es.models.base import ScoringModel
from lmir_es.models.engine import ENGINE_MODELS
from lmir_es.models.feedback import FeedbackModel
from lmir_es.patterns import Pattern
from lmir_es.pipeline.fusion import FusionStage
from lmir_es.pipeline.stage import Stage
from lmir_es.reference import Field, Text
from lmir_es.reference.collection import Collection, Query, ScoredIds
from lmir_es.reference.dependence import add_pair_features
from lmir_es.reference.query_words import count_terms

ScoreFunction = Callable[[str], float]
IdFilter = Container[str] | None
"""None allows every document."""

_SUPPORTED_MODELS = {
    *("auto", "mle", "dirichlet", "jm", "two-stage", "kl", "sdm", "bm25", "bim"),
    *(model.name for model in ENGINE_MODELS),
}


@dataclass(frozen=True)
class EngineSimilarityInputs:
    """The inputs of the engine's similarities that cannot be derived from the live documents."""

    has_k1_factor: bool
    parameters: Mapping[str, Mapping[str, float]]  # by similarity
    statistics: Collection  # including deleted documents
    get_length: Callable[[str], int | None]  # tokens at the same position count once


class ExpectedScores(NamedTuple):
    """The function that scores any document, and the one that ranks all matches."""

    score: ScoreFunction
    search: Callable[[], ScoredIds]


def get_model(stage: Stage) -> ScoringModel | None:
    """Return the scoring model of `stage`, or None for `auto` and for composite stages."""
    return getattr(stage, "model", None)


def has_reference(stage: Stage) -> bool:
    """Return whether the reference implements `stage` and all its parts."""
    if isinstance(stage, FusionStage):
        return all(map(has_reference, stage.parts))
    return not stage.parts and getattr(get_model(stage) or stage, "name", "") in _SUPPORTED_MODELS


def fuse_rankings(stage: FusionStage, rankings: Sequence[ScoredIds]) -> ScoredIds:
    """Return the reference's fusion of `rankings`, by the method and parameters of `stage`."""
    parameters: dict[str, Any] = stage.get_values()
    if stage.name == "rrf":
        return reference.rrf(rankings, parameters["k"])
    return reference.combsum(rankings, parameters["first"])


@dataclass(frozen=True)
class ReferenceRanker:
    """Ranks the documents of `fields` as a stage must, with the reference's formulas."""

    fields: Mapping[str, Field]
    default_field: str
    engine: EngineSimilarityInputs | None = None
    stop_words: Container[str] = ()  # a textbook model's feedback never adds them

    def rank_documents(
        self,
        stage: Stage,
        texts: Sequence[Text],
        relevant: Sequence[str] = (),
        candidate_ids: IdFilter = None,
    ) -> ScoredIds:
        """Return every document of `candidate_ids` that matches `texts`, best first."""
        if isinstance(stage, FusionStage):
            parts = [
                self.rank_documents(p, texts, relevant, candidate_ids)[: stage.depth]
                for p in stage.parts
            ]
            return fuse_rankings(stage, parts)
        return self.build_scorer(stage, texts, relevant, candidate_ids, candidate_ids).search()

    def build_scorer(
        self,
        stage: Stage,
        texts: Sequence[Text],
        relevant: Sequence[str] = (),
        candidate_ids: IdFilter = None,
        visible_ids: IdFilter = None,
    ) -> ExpectedScores:
        """Return the scores of `stage` for the query `texts` and the `relevant` documents.

        Hits and pseudo-relevance feedback come from `candidate_ids`. A query term is dropped
        unless one of `visible_ids` contains it.
        """
        model = get_model(stage)
        named_fields = [name for name, _ in (model or stage).fields]  # type: ignore[union-attr]
        names = named_fields or ([self.default_field] if model else list(self.fields))
        terms = (token[-1] for text in texts for name in names for token in text.of(name))
        patterns = {str(t): t.alternatives for t in terms if isinstance(t, Pattern)}
        if model is None:
            parameters: dict[str, Any] = stage.get_values()
            auto = reference.Auto(
                {name: self.fields[name] for name in names},
                texts,
                parameters,
                synonyms=patterns,
                relevant=relevant,
                among=candidate_ids,
                visible=visible_ids,
            )
            return ExpectedScores(auto.score, auto.search)
        fields = {name: self.fields[name].with_patterns(patterns) for name in names}
        ranker = _ModelRanker(model, fields, self, candidate_ids, visible_ids)
        query: Query = count_terms(texts, names[0])
        if model.name == "sdm":
            ranker, query = ranker.add_pairs(texts, query)
        query, score = ranker.score_query(query, getattr(stage, "feedback", None), relevant)
        return ExpectedScores(score, lambda: ranker.search(query, score))


@dataclass(frozen=True)
class _ModelRanker:
    """One scoring model over the `fields` that it ranks."""

    model: ScoringModel
    fields: Mapping[str, Field]
    index: ReferenceRanker
    candidate_ids: IdFilter
    visible_ids: IdFilter

    def score_query(
        self,
        query: Query,
        feedback: FeedbackModel | None,
        relevant: Sequence[str],
    ) -> tuple[Query, ScoreFunction]:
        """Return the query of the last pass, and its score function."""
        query = {t: w for t, w in query.items() if self._find_matches({t: 1}, self.visible_ids)}
        largest = max(self.fields.values(), key=lambda c: c.tokens)
        relevant = [d for d in relevant if largest.length[d]]
        if not query:
            return query, lambda d: 0.0
        if feedback:
            query, relevant = self._expand_query(largest, feedback, query, relevant)
        return query, self._build_scorer(query, relevant)

    def search(self, q: Query, score: ScoreFunction) -> ScoredIds:
        """Rank the candidates that match `q` by `score`."""
        return reference.ranked({d: score(d) for d in self._find_matches(q, self.candidate_ids)})

    def _find_matches(self, q: Query, allowed_ids: IdFilter) -> set[str]:
        matches = (d for c in self.fields.values() for d in c.find_matches(q))
        return {d for d in matches if allowed_ids is None or d in allowed_ids}

    def add_pairs(self, texts: Sequence[Text], q: Query) -> tuple["_ModelRanker", Query]:
        """Return this ranker and `q` with the features of `sdm` for the word pairs of `texts`."""
        name, c = next(iter(self.fields.items()))
        pairs = []
        for text in texts:
            by_position = groupby(sorted(text.of(name)), key=lambda token: token[0])
            for a, b in pairwise(next(tokens)[-1] for _, tokens in by_position):
                if not {a, b} & c.patterns.keys():
                    pairs.append((a, b, text.weight))
        p: dict[str, Any] = self.model.get_values()
        fields, features = add_pair_features(
            list(self.fields.values()), q, pairs, p["ordered"], p["unordered"], p["window"]
        )
        return replace(self, fields=dict(zip(self.fields, fields, strict=True))), features

    def _build_scorer(self, q: Query, relevant: Sequence[str]) -> ScoreFunction:
        weights = self.model.get_field_weights()
        fields = list(zip(self.fields.values(), weights, strict=True))
        c, is_single_field = fields[0][0], weights == [1.0]
        p: dict[str, Any] = self.model.get_values()
        mu, lambda_ = p.get("mu", 0), p.get("lambda", 0)
        match self.model.name:
            case "mle":
                return lambda d: reference.mle(c, q, d)
            case "bim":
                return lambda d: reference.bim(c, q, d, p["smoothing"], relevant)
            case "bm25":
                judged = relevant if relevant or p["idf"] == "rsj" else None
                if is_single_field:
                    return lambda d: reference.bm25(c, q, d, p["k1"], p["b"], judged)
                return lambda d: reference.bm25f(fields, q, d, p["k1"], p["b"], judged)
            case "kl":
                return lambda d: reference.kl(fields, q, d, mu, lambda_, p["smoothing"])
            case "dirichlet" | "sdm" | "jm" | "two-stage" if not is_single_field:
                return lambda d: reference.field_mixture(fields, q, d, mu, lambda_)
            case "dirichlet" | "sdm":
                return lambda d: reference.dirichlet(c, q, d, mu)
            case "jm":
                return lambda d: reference.jm(c, q, d, lambda_)
            case "two-stage":
                return lambda d: reference.two_stage(c, q, d, mu, lambda_)
        return self._build_engine_scorer(q)

    def _build_engine_scorer(self, q: Query) -> ScoreFunction:
        engine, similarity = self.index.engine, self.model.similarity
        assert engine
        assert similarity
        c, length = engine.statistics, engine.get_length
        defaults = next(model.defaults for model in ENGINE_MODELS if model.similarity == similarity)
        p = {**defaults, **engine.parameters[similarity]}
        if similarity == "BM25":
            return lambda d: reference.engine_bm25(
                c, q, d, p["k1"], p["b"], k1_factor=engine.has_k1_factor, length=length(d)
            )
        if similarity == "LMDirichlet":
            return lambda d: reference.engine_dirichlet(c, q, d, p["mu"], length=length(d))
        return lambda d: reference.engine_jm(c, q, d, p["lambda"], length=length(d))

    def _expand_query(
        self, c: Collection, feedback: FeedbackModel, q: Query, relevant: Sequence[str]
    ) -> tuple[Query, Sequence[str]]:
        """Return the expanded query, and the documents that its scorer treats as relevant."""
        p: dict[str, Any] = feedback.get_values()
        stop_words = self.index.stop_words
        weights = dict.fromkeys(relevant, 1 / max(len(relevant), 1))
        if not relevant:
            hits = self.search(q, self._build_scorer(q, ()))[: p["docs"]]
            if not (hits := [hit for hit in hits if c.length[hit[0]]]):
                return q, ()
            length = sum(q.values())
            temperature = 1 if feedback.name == "rm3" and self.model.is_likelihood else length**0.5
            if self.model.name == "kl":  # its score is a log likelihood divided by `length`
                temperature /= length
            weights = reference.feedback_weights(hits, temperature)
        if feedback.name == "rsj":
            documents = list(weights)
            offered = reference.offer_terms(c, q, documents, len(c.df), p["weight"])
            added = [t for t in offered if t not in q and t not in stop_words][: p["terms"]]
            return {t: offered[t] for t in [*q, *added]}, documents
        relevance = reference.relevance_model(c, weights)
        relevance = {t: value for t, value in relevance.items() if t not in stop_words}
        if feedback.name == "kld":
            expansion = reference.kl_terms(c, relevance, p["terms"])
        elif feedback.name == "mixture":
            expansion = reference.mixture_model(c, relevance, p["terms"], p["background"])
        else:
            expansion = reference.rm3_terms(c, relevance, p["terms"], p["max_df"])
        return reference.interpolate(q, expansion, p["weight"]), relevant
