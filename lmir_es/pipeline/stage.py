"""The interface of a search stage."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from lmir_es.collection.schema import Schema
from lmir_es.models.parameters import Spec
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.results import Explanation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, return_value, run_concurrently


class StageTraits(NamedTuple):
    """The properties of a stage that callers need before they open a search."""

    supports_judgements: bool = False
    uses_variants: bool = False
    """The first request also analyzes and counts the variants of the query's words."""
    is_approximate: bool = False
    """On a large index, it may use the shards' statistics and the engine's rounded lengths."""
    is_tunable: bool = True


class Stage(Spec):
    """A step from a query to a ranking. It may delegate to other stages, its `parts`.

    A subclass implements `rank` and `explain`. It reads the index only through `searcher`, which
    applies the request's filter.
    """

    supports_parts: ClassVar[bool] = False

    parts: tuple["Stage", ...] = ()

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        """Return the top `k`. It must be a prefix of the top `k + 1`, so that pages agree."""
        raise NotImplementedError

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        """Return the components of the score of `document`."""
        raise NotImplementedError

    def correct_query(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[AnalyzedQuery]:
        """Return `query` with the spelling corrections and variants that this stage applies."""
        return return_value(query)

    def list_match_terms(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[Mapping[str, Sequence[str]]]:
        """Return, by field, the terms of `query` that make a document a match."""
        return return_value({field: [*query.get_term_weights(field)] for field in query.tokens})

    def has_expansion(self, query: AnalyzedQuery) -> bool:
        """Return whether feedback terms may retrieve documents that have no term of `query`."""
        return any(part.has_expansion(query) for part in self.parts)

    def resolve_defaults(self, searcher: FilteredSearcher) -> Plan[Self]:
        """Return the stage with its index-dependent defaults filled in, as `rank` requires."""
        if not self.parts:
            return self
        parts = yield from run_concurrently(part.resolve_defaults(searcher) for part in self.parts)
        return dataclasses.replace(self, parts=tuple(parts))

    def list_fields(self, schema: Schema, named_fields: Sequence[str]) -> list[str]:
        """Return the text fields to rank. `named_fields` are those passed to `Cluster.index`."""
        names = (name for part in self.parts for name in part.list_fields(schema, named_fields))
        return list(dict.fromkeys(names))

    def with_fields(self, weights: Mapping[str, float | None], *, keep: bool = False) -> Self:
        """Return the stage over the fields of `weights`. `keep` preserves a spec's own fields."""
        parts = tuple(part.with_fields(weights, keep=keep) for part in self.parts)
        return dataclasses.replace(self, parts=parts) if parts else self

    @property
    def traits(self) -> StageTraits:
        """By default, the combination of the parts' traits."""
        parts = [part.traits for part in self.parts]
        return StageTraits(
            supports_judgements=any(part.supports_judgements for part in parts),
            uses_variants=any(part.uses_variants for part in parts),
            is_approximate=bool(parts) and all(part.is_approximate for part in parts),
            is_tunable=all(part.is_tunable for part in parts),
        )

    def format_arguments(self) -> list[str]:
        return [*map(str, self.parts), *super().format_arguments()]


class WrapperStage(Stage):
    """A stage that post-processes the hits of its first part, and shares its corrections."""

    def correct_query(
        self, searcher: FilteredSearcher, query: AnalyzedQuery
    ) -> Plan[AnalyzedQuery]:
        return self.parts[0].correct_query(searcher, query)


def apply_all_corrections(
    stage: Stage, searcher: FilteredSearcher, query: AnalyzedQuery
) -> Plan[AnalyzedQuery]:
    """Return `query` as corrected by any part of `stage`, even if other parts do not correct it."""
    for part in stage.parts:
        query = yield from apply_all_corrections(part, searcher, query)
    return (yield from stage.correct_query(searcher, query))
