"""A query as the caller gives it, and as weighted terms after analysis."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self, TypeAlias

from lmir_es.counts import TermWeights, Token, TokensByText
from lmir_es.errors import InputError
from lmir_es.limits import MAX_QUERY_CHARS, MAX_QUERY_TERMS
from lmir_es.patterns import Pattern
from lmir_es.results import ScoredDocument, Term

QueryInput: TypeAlias = str | Mapping[str, float]
"""A text, or texts with their weights."""
Synonyms: TypeAlias = Mapping[str, Iterable[str] | Mapping[str, float]]

_SYNONYM_WEIGHT = 0.5
_MIN_WEIGHT, _MAX_WEIGHT = 1e-12, 1e9


def parse_weighted_texts(query: Any) -> dict[str, float]:
    """Return the texts of `query` that have a nonzero weight; raise `InputError` if invalid."""
    weights = {query: 1.0} if isinstance(query, str) else query
    if not isinstance(weights, Mapping) or not all(isinstance(text, str) for text in weights):
        raise InputError(f"query must be a string, or strings mapped to weights, not {query!r:.60}")
    if sum(map(len, weights)) > MAX_QUERY_CHARS or len(weights) > MAX_QUERY_TERMS:
        raise InputError(
            f"query can have at most {MAX_QUERY_CHARS:,} characters and {MAX_QUERY_TERMS:,} terms"
        )
    for text, weight in weights.items():
        if not isinstance(weight, Real) or not (
            weight == 0 or _MIN_WEIGHT <= float(weight) <= _MAX_WEIGHT
        ):
            raise InputError(
                f"the weight of {text!r:.60} must be 0 or a number from {_MIN_WEIGHT:g} "
                f"to {_MAX_WEIGHT:g}, not {weight!r}"
            )
    return {text: float(weight) for text, weight in weights.items() if weight}


def is_analyzed(text: str) -> bool:
    """Return whether `text` is already an indexed term or a pattern."""
    return isinstance(text, Term | Pattern)


def _get_tokens(text: str, tokens_by_text: TokensByText) -> Sequence[Token]:
    return [Token(0, 0, len(text), text)] if is_analyzed(text) else tokens_by_text[text]


@dataclass(frozen=True)
class Thesaurus:
    """The `synonyms` option: from a phrase to its weighted synonyms."""

    entries: Mapping[str, Mapping[str, float]]

    @classmethod
    def parse(cls, synonyms: Synonyms | None) -> Self:
        """Validate `synonyms`, and fill in the default weight."""
        entries = {}
        for phrase, alternatives in (synonyms or {}).items():
            texts = [alternatives] if isinstance(alternatives, str) else alternatives
            weights = texts if isinstance(texts, Mapping) else dict.fromkeys(texts, _SYNONYM_WEIGHT)
            entries[phrase] = parse_weighted_texts(weights)
        return cls(entries)

    def list_texts(self) -> list[str]:
        """Return every phrase and synonym, for analysis."""
        return [text for phrase, synonyms in self.entries.items() for text in (phrase, *synonyms)]

    def expand(self, query: TermWeights, tokens_by_text: TokensByText) -> TermWeights:
        """Add the synonyms of each phrase whose terms are all in the query."""
        expanded = dict(query)
        for phrase, alternatives in self.entries.items():
            tokens = _get_tokens(phrase, tokens_by_text)
            if count := min((query.get(token.term, 0) for token in tokens), default=0):
                for term, weight in _sum_term_weights(alternatives, tokens_by_text).items():
                    expanded[term] = expanded.get(term, 0) + count * weight
        return expanded


def _sum_term_weights(texts: Mapping[str, float], tokens_by_text: TokensByText) -> dict[str, float]:
    terms: dict[str, float] = {}
    for text, weight in texts.items():
        for token in _get_tokens(text, tokens_by_text):
            terms[token.term] = terms.get(token.term, 0) + weight
    if len(terms) > MAX_QUERY_TERMS:
        raise InputError(f"query can have at most {MAX_QUERY_TERMS:,} distinct terms")
    return terms


@dataclass(frozen=True)
class ParsedQuery:
    """A validated query before analysis: weighted texts, synonyms and relevant documents."""

    texts: Mapping[str, float]
    thesaurus: Thesaurus
    relevant: Sequence[ScoredDocument] = ()


@dataclass(frozen=True)
class AnalyzedQuery:
    """A query with its tokens, by field and text."""

    parsed: ParsedQuery
    tokens: Mapping[str, TokensByText]
    relevant: Sequence[ScoredDocument] = ()
    """The relevant documents, with their locations."""
    corrections: Mapping[str, str] | None = None
    """From each misspelled word to its correction; None until a stage has checked the spelling."""
    variants: Mapping[str, str] | None = None
    """From each variant that is searched for, such as `colour`, to the query's own word."""

    @property
    def text(self) -> str:
        """All of the query's texts, joined."""
        return " ".join(self.parsed.texts)

    @property
    def plain_texts(self) -> list[str]:
        """The texts that go through an analyzer, unlike terms and patterns."""
        return [text for text in self.parsed.texts if not is_analyzed(text)]

    def map_tokens(self, convert: Callable[[str, str], list[Token]]) -> "AnalyzedQuery":
        """Return a copy in which each plain text has the tokens `convert(field, text)`."""
        tokens_by_text = {
            field: {**tokens, **{text: convert(field, text) for text in self.plain_texts}}
            for field, tokens in self.tokens.items()
        }
        return replace(self, tokens=tokens_by_text)

    def iter_weighted_tokens(self, field: str) -> Iterator[tuple[float, Sequence[Token]]]:
        """Yield the weight of each text, and its tokens in `field`."""
        for text, weight in self.parsed.texts.items():
            yield weight, _get_tokens(text, self.tokens[field])

    def get_term_weights(self, field: str) -> TermWeights:
        """Return the weighted terms in `field`, including synonyms."""
        tokens_by_text = self.tokens[field]
        weights = _sum_term_weights(self.parsed.texts, tokens_by_text)
        return self.parsed.thesaurus.expand(weights, tokens_by_text)
