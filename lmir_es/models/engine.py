"""The engine's built-in similarities. Their parameters are index settings, not spec parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from lmir_es.counts import FieldStatistics, RelevanceCounts, TermWeights
from lmir_es.errors import InputError
from lmir_es.models.base import ScoringModel, get_scorer_arguments
from lmir_es.models.bm25 import Bm25
from lmir_es.models.language import Dirichlet, JelinekMercer
from lmir_es.models.parameters import ParameterValue
from lmir_es.models.scorer import Scorer


class EngineModel(ScoringModel):
    """A model whose scores the engine computes with `similarity`."""

    needs_total_freqs = False
    similarity: ClassVar[str]
    textbook_class: ClassVar[type[ScoringModel]]
    defaults: ClassVar[Mapping[str, float]]  # used where the index sets no parameters

    @classmethod
    def to_constructor_arguments(cls, values: Mapping[str, ParameterValue]) -> dict[str, Any]:
        if values:
            raise InputError(
                f"{cls.name} takes its parameters from the index: change them with "
                f"`lmir-es index set`, or use {cls.textbook_class.name}(...), which takes any"
            )
        return {}

    def create_scorer(
        self,
        query: TermWeights,
        statistics: Sequence[FieldStatistics],
        relevance: RelevanceCounts | None = None,
    ) -> Scorer:
        return Scorer(**get_scorer_arguments(query, statistics), similarity=self.similarity)

    @classmethod
    def create_textbook_model(cls, parameters: Mapping[str, float]) -> ScoringModel:
        """Return the textbook model with the `parameters` of an index's similarity."""
        values = {name: parameters.get(name, value) for name, value in cls.defaults.items()}
        if values.get("mu") == 0:
            values["mu"] = 1e-12
        return cls.textbook_class().with_values(values)

    @classmethod
    def describe_differences(
        cls, model: ScoringModel, contributions: Mapping[str, float | None]
    ) -> Iterator[str]:
        """Yield a sentence for each way in which the engine's formula differs from `model`.

        `contributions` has each term's engine score, or None if the document lacks the term.
        """
        yield (
            "The engine leaves out ln p, which is the same for every document, "
            "and takes p as (cf+1)/(tokens+1)."
        )


class EngineBm25(EngineModel):
    """Lucene's BM25 similarity."""

    name = "engine-bm25"
    similarity = "BM25"
    textbook_class = Bm25
    defaults: ClassVar = {"k1": 1.2, "b": 0.75}

    @classmethod
    def describe_differences(
        cls, model: ScoringModel, contributions: Mapping[str, float | None]
    ) -> Iterator[str]:
        if model.get_values().get("idf") == "rsj":
            yield "The engine has no RSJ weights; it uses its own idf."
        yield "OpenSearch 3 leaves out the factor k1+1; other engines keep it."


class EngineDirichlet(EngineModel):
    """Lucene's LMDirichlet similarity."""

    name = "engine-dirichlet"
    similarity = "LMDirichlet"
    textbook_class = Dirichlet
    defaults: ClassVar = {"mu": 2000.0}

    @classmethod
    def describe_differences(
        cls, model: ScoringModel, contributions: Mapping[str, float | None]
    ) -> Iterator[str]:
        if clamped_terms := [term for term, score in contributions.items() if score == 0]:
            yield (
                "The engine clamps each term's score at zero. "
                f"That happens to {', '.join(clamped_terms)}: "
                "no more frequent in this document (tf/length) than in the collection."
            )
        if absent_terms := [term for term, score in contributions.items() if score is None]:
            yield (
                "The engine scores matching terms only, so it charges no length penalty for "
                f"{', '.join(absent_terms)}."
            )
        yield from super().describe_differences(model, contributions)


class EngineJm(EngineModel):
    """Lucene's LMJelinekMercer similarity."""

    name = "engine-jm"
    similarity = "LMJelinekMercer"
    textbook_class = JelinekMercer
    defaults: ClassVar = {"lambda": 0.1}


ENGINE_MODELS = (EngineBm25, EngineDirichlet, EngineJm)


def quantize_length(length: int) -> int:
    """Return `length` as Lucene's one-byte norm stores it: four significant bits above 24."""
    dropped_bits = max(0, (length - 24).bit_length() - 4) if length > 24 else 0
    return 24 + ((length - 24) >> dropped_bits << dropped_bits)
