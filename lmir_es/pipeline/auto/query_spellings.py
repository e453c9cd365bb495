"""Rewrites a hit's text to the query's spellings, so the features match what the engine did."""

import re
from collections.abc import Mapping
from itertools import filterfalse

from lmir_es.pipeline.auto.lexicon import remove_accents

_MAX_QUERY_LENGTH = 500
_DELIMITERS = "-'’._"
_REMOVE_DELIMITERS = str.maketrans("", "", _DELIMITERS)
_LETTERS = r"[^\W\d_]++"
_COMPOUND = re.compile(rf"\b{_LETTERS}(?:(?!['’]s\b)[{_DELIMITERS}]{_LETTERS})+")


class QuerySpellings:
    """Maps variants and compounds to the spelling that `query` uses."""

    def __init__(self, query: str, variants: Mapping[str, str], *, joins_compounds: bool) -> None:
        """`variants` maps forms to query words. `joins_compounds` equates Wi-Fi and wifi."""
        query = query[:_MAX_QUERY_LENGTH] if joins_compounds else ""
        compounds, words = _COMPOUND.findall(query), re.findall(_LETTERS, query)
        self._by_joined_form = {_join_parts(original): original for original in words + compounds}
        compound_variants = {_join_parts(original): original for original in compounds}
        self._variants = compound_variants | dict(variants)
        alternatives = "|".join(f"({re.escape(variant)})" for variant in self._variants)
        self._pattern = re.compile(rf"\b(?:{alternatives})(?=(?:e?s|e?d|ing)?\b)", re.IGNORECASE)

    def rewrite_text(self, text: str) -> str:
        """Return `text` with each other form of a query word replaced, keeping regular endings."""
        if self._variants:
            originals = [*self._variants.values()]
            text = self._pattern.sub(lambda match: originals[(match.lastindex or 1) - 1], text)
        return self.join_compounds(text)

    def join_compounds(self, text: str) -> str:
        """Return `text` with each compound that joins to a query word replaced by that word."""
        if not self._by_joined_form:
            return text
        # The pattern is slow, so it first scans only the distinct tokens that can match it.
        tokens = " ".join(filterfalse(str.isalpha, set(text.split())))
        return text if self._replace_compounds(tokens) == tokens else self._replace_compounds(text)

    def _replace_compounds(self, text: str) -> str:
        return _COMPOUND.sub(lambda m: self._by_joined_form.get(_join_parts(m[0]), m[0]), text)


def _join_parts(compound: str) -> str:
    return remove_accents(compound.lower()).translate(_REMOVE_DELIMITERS)
