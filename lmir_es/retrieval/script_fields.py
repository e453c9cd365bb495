"""Script access to the term frequencies and lengths of an index's fields."""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lmir_es.collection.frequency_queries import (
    build_frequency_query,
    build_frequency_script,
    build_intervals_script,
)
from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.search_context import SearchContext
from lmir_es.dsl.builders import any_of
from lmir_es.json_values import Json
from lmir_es.models.curves import BoundCurve
from lmir_es.models.scripting import (
    PROPAGATE_UNSCORED,
    ScriptQuery,
    build_script_score,
    build_sum_queries,
    group_terms,
)
from lmir_es.patterns import Pattern

# The score encodes two values: tf in its integer part, and s / 2 in its fraction. s falls with
# length, and is rounded up to cover float32 error.
_DECODE_SCORE = (
    PROPAGATE_UNSCORED + "double tf = Math.floor(_score);"
    "double s = Math.min(1, 2 * (_score - tf) + 1e-6 * (1 + tf));"
)
_SOLVE_BM25 = _DECODE_SCORE + "double len = Math.max(tf, (tf * (1 - s) / s - engineA) / engineC);"
_SOLVE_INVERSE = _DECODE_SCORE + "double len = Math.max(tf, 1 / s - 1);"


class Bm25Constants(NamedTuple):
    """The constants of a term's engine BM25 score, `scale * tf / (tf + a + c * length)`."""

    scale: float
    a: float
    c: float


class IndexScriptField(NamedTuple):
    """An index field as scripts read it; it implements `ScriptField`.

    Without `length_fields`, scripts solve each term's `engine_bm25` score for the length. The
    engine rounds that length down, so the result is an upper bound and not the exact score.
    """

    schema: FieldSchema
    length_fields: tuple[str, ...] = ()
    max_length: float = 1e9
    engine_bm25: Mapping[str, Bm25Constants] | None = None

    @property
    def has_lengths(self) -> bool:
        return bool(self.length_fields)

    @property
    def clauses_per_word(self) -> int:
        return 1 if self.length_fields else 2

    def build_length_script(self, name: str = "len") -> str:
        return _build_length_script(self.length_fields, name)

    def build_term_query(
        self, term: str, formula: str, uses_length: bool, **numbers: float
    ) -> Json:
        query = build_frequency_query(self.schema, term)
        script = (
            build_intervals_script()
            if "intervals" in query
            else build_frequency_script(self.schema)
        )
        if not uses_length:
            return build_script_score(query, script + formula, **numbers)
        if self.length_fields:
            return build_script_score(
                query, script + self.build_length_script() + formula, **numbers
            )
        engine = self.engine_bm25 or {}
        scored_words = [
            word for word in get_first_words([term]) if word in engine and engine[word].c
        ]
        if not scored_words:
            return build_script_score(query, script + "double len = tf;" + formula, **numbers)
        fraction: Json
        if isinstance(term, Pattern):
            inverses = [
                self.build_term_query(word, "return 0.5 / (1 + len);", True)
                for word in scored_words
            ]
            fraction, solve = {"dis_max": {"queries": inverses}}, _SOLVE_INVERSE
        else:
            scale, numbers["engineA"], numbers["engineC"] = engine[term]
            fraction = {"term": {self.schema.name: {"value": term, "boost": 0.5 / scale}}}
            solve = _SOLVE_BM25
        combined = {"bool": {"must": [build_script_score(query, script + "return tf;"), fraction]}}
        return build_script_score(combined, solve + formula, **numbers)


@functools.lru_cache(256)
def _build_length_script(fields: tuple[str, ...], name: str) -> str:
    # A multi-valued field has one token count per value.
    return f"double {name} = 0;" + "".join(
        f"def {name}{n} = doc['{field}'];"
        f"for (int i = {name}{n}.size() - 1; i >= 0; i--) {{ {name} += (long) {name}{n}.get(i); }}"
        for n, field in enumerate(fields)
    )


def get_first_words(terms: Sequence[str]) -> list[str]:
    """Return words such that every document with one of `terms` contains one of them."""
    starts = (
        [words[0] for words in term.alternatives] if isinstance(term, Pattern) else [term]
        for term in terms
    )
    return list(dict.fromkeys(word for words in starts for word in words))


def get_script_field(context: SearchContext, name: str) -> IndexScriptField:
    """Return the script field of the field `name`, with its length fields if it has any."""
    schema, totals = context.fields[name], context.get_totals(name)
    if not schema.length_field:
        return IndexScriptField(schema)
    stacked = [schema.stacked_field] if schema.stacked_field and totals.has_stacked_tokens else []
    return IndexScriptField(schema, (schema.length_field, *stacked), max(totals.max_length, 1))


def build_shape_statement(curve: BoundCurve) -> str:
    """Return the Painless statement that applies the shape of `curve` to `x`, with weight `w`."""
    return "return w * Math.log1p(x);" if curve.is_logarithmic else "return w * x / (1 + x);"


def build_curve_script(
    terms: Sequence[str], curve: BoundCurve, script_fields: Sequence[IndexScriptField]
) -> ScriptQuery:
    """Return `curve` as a script over `script_fields`, for a model that has no script."""
    unit, clauses = max(curve.weights), []
    for term, weight, *pairs in zip(terms, curve.weights, *curve.denominators, strict=True):
        by_field = [
            field.build_term_query(term, "return tf / (a + c * len);", True, a=a, c=c)
            for field, (a, c) in zip(script_fields, pairs, strict=True)
        ]
        script = PROPAGATE_UNSCORED + "double x = _score;" + build_shape_statement(curve)
        clauses.append(build_script_score(any_of(by_field), script, w=weight / unit))
    groups = group_terms(terms, sum(field.clauses_per_word for field in script_fields))
    return ScriptQuery(build_sum_queries(clauses, groups), unit, curve.origin)
