"""Document priors: a bonus for popularity or recency, from a numeric or date field."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Self

from lmir_es.collection.schema import Schema
from lmir_es.errors import InputError
from lmir_es.json_values import Json
from lmir_es.limits import MAX_K
from lmir_es.models.parameters import FieldedSpec, Parameter, ParameterValue, declare_parameter
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.pipeline.rescoring import replace_window
from lmir_es.pipeline.stage import WrapperStage
from lmir_es.results import Explanation, Ranking, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_NUMERIC_TYPES = {
    *("long", "integer", "short", "byte", "unsigned_long"),
    *("double", "float", "half_float", "scaled_float"),
}
# The share of the score range that a weight of 1 adds. It is small, so it only breaks near ties.
_BONUS_SHARE = 0.01
# A document of age 0 gets the same bonus as a count of e**5, about 150.
_MAX_RECENCY_SCORE = 5


class Prior(FieldedSpec):
    """`prior(votes:1,released:2,half_life=365)`: scores a number by its log, a date by its age."""

    name = "prior"
    field_weight = Parameter(0, 1e6, grid=(0, 0.25, 0.5, 1, 2, 4, 8))

    half_life: float = declare_parameter(
        365, Parameter(0.001, 1e6, grid=(7, 30, 365, 3650), omits_default=True)
    )
    depth: int = declare_parameter(200, Parameter(1, MAX_K, is_integer=True, omits_default=True))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.fields:
            raise InputError("prior needs a number or date field, as in auto+prior(popularity)")

    def get_tunable_parameters(self) -> dict[str, Parameter]:
        return super().get_tunable_parameters() | {
            f"{field}:": self.field_weight for field, _ in self.fields
        }

    def build_query(self, schema: Schema, field: str) -> Json:
        """Return a query that scores by `field`; raise `InputError` for an unsupported type."""
        mappings = [index.properties[field] for index in schema.list_indices_with_field(field)]
        types = {mapping["type"] for mapping in mappings}
        if any("nested" in mapping for mapping in mappings):
            raise InputError(f"{field!r} is in a nested field; a prior needs a top-level one")
        if types and types <= _NUMERIC_TYPES:
            has_value: Json = {"range": {field: {"gt": 0}}}
            function: Json = {"field_value_factor": {"field": field, "modifier": "ln1p"}}
        elif types and types <= {"date", "date_nanos"}:
            # Rounded to the hour, so that the pages of one search agree.
            decay = {"origin": "now/h", "scale": f"{round(self.half_life * 86400)}s"}
            has_value, function = {"exists": {"field": field}}, {"exp": {field: decay}}
            function["weight"] = _MAX_RECENCY_SCORE
        else:
            description = f"a {' and '.join(sorted(types))} field" if types else "no field"
            raise InputError(f"a prior needs numbers or dates, but {field!r} is {description} here")
        scoring = {"query": has_value, "functions": [function], "boost_mode": "replace"}
        return {"function_score": scoring}


class PriorStage(WrapperStage):
    """Adds the prior to the first part's top `depth`. It is never negative, so they stay on top."""

    nested_specs: ClassVar[tuple[str, ...]] = ("prior",)

    prior: Prior

    def __str__(self) -> str:
        return f"{self.parts[0]}+{self.prior}"

    def get_values(self) -> dict[str, ParameterValue]:
        return self.parts[0].get_values() | super().get_values()

    def get_tunable_parameters(self) -> dict[str, Parameter]:
        return self.parts[0].get_tunable_parameters() | super().get_tunable_parameters()

    def with_values(self, values: Mapping[str, ParameterValue]) -> Self:
        prior_values = {n: v for n, v in values.items() if n in self.prior.get_values()}
        other_values = {n: v for n, v in values.items() if n not in prior_values}
        first = self.parts[0].with_values(other_values)
        return dataclasses.replace(super().with_values(prior_values), parts=(first,))

    def _fetch_bonuses(
        self, searcher: FilteredSearcher, ranking: Ranking
    ) -> Plan[dict[str, list[float]]]:
        """Return, by field, the bonus of each hit in the top `depth` of `ranking`."""
        window, prior = ranking.scored_documents[: self.prior.depth], self.prior
        names = [name for name, _ in prior.fields]
        if not searcher.document_count:  # an empty index has no mapping to validate `names` against
            return {name: [] for name in names}
        clauses = [prior.build_query(searcher.schema, name) for name in names]
        results = yield from run_concurrently(
            searcher.score_by_query(clause, window) for clause in clauses
        )
        bonuses = {}
        for name, weight, hits in zip(names, prior.get_field_weights(), results, strict=True):
            scores = {hit.key: hit.score for hit in hits}
            factor = weight * _BONUS_SHARE * ranking.scale.span
            bonuses[name] = [factor * scores.get(hit.key, 0.0) for hit in window]
        return bonuses

    def rank(self, searcher: FilteredSearcher, query: AnalyzedQuery, k: int) -> Plan[Ranking]:
        ranking = yield from self.parts[0].rank(searcher, query, max(k, self.prior.depth))
        bonuses = yield from self._fetch_bonuses(searcher, ranking)
        window = [
            hit.with_score(hit.score + sum(hit_bonuses))
            for hit, *hit_bonuses in zip(ranking.scored_documents, *bonuses.values(), strict=False)
        ]
        ranking = ranking.with_documents(replace_window(ranking.scored_documents, window, k))
        return dataclasses.replace(ranking, model=str(self))

    def explain(
        self, searcher: FilteredSearcher, query: AnalyzedQuery, document: ScoredDocument
    ) -> Plan[Explanation]:
        explanation = yield from self.parts[0].explain(searcher, query, document)
        ranking = yield from self.parts[0].rank(searcher, query, self.prior.depth)
        bonuses = yield from self._fetch_bonuses(searcher, ranking)
        index = ranking.find_index(document)
        shares = {
            f"prior {field}": 0.0 if index is None else values[index]
            for field, values in bonuses.items()
        }
        return dataclasses.replace(
            explanation,
            model=str(self),
            textbook_model=explanation.textbook_model
            and f"{explanation.textbook_model}+{self.prior}",
            score=explanation.score + sum(shares.values()),
            signals={**explanation.signals, **shares},
        )
