"""Divides a query's scoring clauses into the user's text and the application's boosts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lmir_es.dsl.mapping import FieldMapping, QueriedField
from lmir_es.dsl.request import Passthrough
from lmir_es.dsl.traversal import DEFAULT_FIELDS, AdditivePrior, Boost, Clause, TextClause


@dataclass(frozen=True)
class UserQuery:
    """The text that the user searched for, and the query's other ranking signals."""

    text: str
    fields: dict[QueriedField, float]
    """The text fields that are searched, each with its highest boost."""
    is_prefix: bool
    is_fuzzy: bool
    boosts: list[Boost]
    has_additive_prior: bool

    @property
    def source_paths(self) -> tuple[str, ...]:
        """The `_source` paths that contain the text of `fields`."""
        return tuple(sorted({path for field in self.fields for path in field.source_paths}))


class _ResolvedClause(NamedTuple):
    clause: TextClause
    text_fields: dict[QueriedField, float]
    keyword_fields: list[str]


def extract_user_query(clauses: Sequence[Clause], mapping: FieldMapping) -> UserQuery | Passthrough:
    """Return the user's query in `clauses`, or a `Passthrough` if none searches a text field."""
    resolved = [_resolve_fields(item, mapping) for item in clauses if isinstance(item, TextClause)]
    searches = [item for item in resolved if item.text_fields and item.clause.text.strip()]
    # Term-level clauses carry the user's text only in a query that has no full-text clause.
    candidates = [item for item in searches if not item.clause.is_term_level] or [
        item for item in searches if any(field.type for field in item.text_fields)
    ]
    if not candidates:
        return Passthrough("no_text", "the query does not score a text against a text field")
    texts = _select_user_texts(candidates)
    selected = [item for item in candidates if item.clause.text in texts]
    fields: dict[QueriedField, float] = {}
    for item in selected:
        for field, boost in item.text_fields.items():
            fields[field] = max(boost, fields.get(field, 0))
    boosts = [item for item in clauses if isinstance(item, Boost)]
    selected_ids = set(map(id, selected))
    for item in resolved:
        boosts += _iter_boosts(item, is_user_text=id(item) in selected_ids)
    return UserQuery(
        text=_join_texts(texts),
        fields=fields,
        is_prefix=any(item.clause.is_prefix for item in selected)
        or any(field.matches_prefixes for field in fields),
        is_fuzzy=any(item.clause.is_fuzzy for item in selected),
        boosts=boosts,
        has_additive_prior=any(isinstance(item, AdditivePrior) for item in clauses),
    )


def depends_on_field_types(clauses: Sequence[Clause], mapping: FieldMapping) -> bool:
    """Return whether `mapping` gives a field of `clauses` another role than an unmapped one has."""
    text_clauses = [item for item in clauses if isinstance(item, TextClause)]
    full_text = [item for item in text_clauses if not item.is_term_level and item.text.strip()]
    if not full_text:
        return bool(text_clauses)
    return not all(
        any(field.is_text for field in mapping.resolve_pattern(pattern, _get_nested_path(clause)))
        for clause in full_text
        for pattern, _ in clause.fields
    )


def _get_nested_path(clause: TextClause) -> str | None:
    return clause.scope.nested_paths[-1] if clause.scope.nested_paths else None


def _resolve_fields(clause: TextClause, mapping: FieldMapping) -> _ResolvedClause:
    text_fields, keyword_fields = {}, []
    patterns = clause.fields
    if patterns[0][0] == DEFAULT_FIELDS:
        patterns = tuple(
            (name.partition("^")[0], patterns[0][1]) for name in mapping.default_fields
        )
    for pattern, boost in patterns:
        for field in mapping.resolve_pattern(pattern, _get_nested_path(clause)):
            if field.is_text:
                text_fields[field] = boost
            elif field.name == pattern or (field.type == "keyword" and not field.is_subfield):
                keyword_fields.append(field.name)
    return _ResolvedClause(clause, text_fields, keyword_fields)


def _select_user_texts(candidates: Sequence[_ResolvedClause]) -> list[str]:
    """Return the text that is searched in the most fields, and the related or required ones."""
    fields: dict[str, set[tuple[QueriedField, float]]] = {}
    required = set()
    for clause, text_fields, _ in candidates:
        fields.setdefault(clause.text, set()).update(text_fields.items())
        if not clause.scope.is_optional:
            required.add(clause.text)
    main = max(fields, key=lambda text: (len(fields[text]), len(text.split()), text in required))
    main_words = set(main.lower().split())
    return [
        text
        for text in fields
        if text in required
        or fields[text] == fields[main]  # a clause for each word
        or (words := set(text.lower().split())) <= main_words
        or words >= main_words
    ]


def _join_texts(texts: Sequence[str]) -> str:
    """Join the texts in order, omitting any whose words all occur in the longest."""
    longest = max(texts, key=len)
    words = set(longest.lower().split())
    return " ".join(t for t in texts if t == longest or not words.issuperset(t.lower().split()))


def _iter_boosts(item: _ResolvedClause, *, is_user_text: bool) -> Iterator[Boost]:
    clause = item.clause
    # A phrase of one word is an ordinary match.
    is_phrase = clause.is_phrase and not (clause.text.isascii() and clause.text.isalpha())
    if clause.scope.is_optional and (is_phrase or not is_user_text):
        yield clause.scope.create_boost(clause.query)
    if is_user_text and item.keyword_fields:  # such as a product code
        options = {"query": clause.text, "fields": item.keyword_fields, "lenient": True}
        yield clause.scope.create_boost({"multi_match": options})
