"""Finds a misspelled word's correction: the most frequent of the nearest terms, or two words."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rapidfuzz.distance import OSA

from lmir_es.dsl.builders import all_of, any_of
from lmir_es.json_values import Json
from lmir_es.models.scripting import build_terms_filter
from lmir_es.pipeline.auto.document_suggester import suggest_from_documents
from lmir_es.pipeline.auto.lexicon import find_similar_words, get_frequency, remove_accents
from lmir_es.pipeline.auto.words import FUNCTION_WORDS, QueryWord
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_MIN_STEM_LENGTH = 3
_MIN_DISTINCTIVE_STEM_LENGTH = 6
_MIN_LENGTH_FOR_TWO_EDITS = 7
_MAX_SUGGESTIONS = 100
_MAX_CHECKED_TERMS = 3
_MAX_TERM_LENGTH = 255
_MIN_ENGLISH_FREQUENCY = 5e-8  # a rarer word may be foreign, so its ratio is no evidence
_MIN_FREQUENCY_RATIOS = (10, 1000)  # for one edit, and for several
_SUGGESTER = {
    "suggest_mode": "always",
    "min_word_length": _MIN_STEM_LENGTH,
    "size": _MAX_SUGGESTIONS,
    # The default gives no suggestions for a word that is frequent outside the filter.
    "max_term_freq": 1_000_000_000,
}


class Correction(NamedTuple):
    """The replacement for a misspelled word."""

    spelling: str  # as it is spelled in the documents
    term: str | None = None  # None if `spelling` is two words


def find_correction(
    searcher: FilteredSearcher, fields: Sequence[str], word: QueryWord
) -> Plan[Correction | None]:
    """Return the correction of `word` from the visible documents, or None if none is likely."""
    original = word.text.lower()
    distances = yield from _find_similar_terms(searcher, fields, word)
    # The suggester ignores the filter and deletions, so its terms are counted here.
    queries = {term: build_terms_filter(fields, [term]) for term in distances}
    counts = yield from _count_matches(
        searcher, queries, build_terms_filter(fields, list(distances))
    )
    nearest = sorted((distances[term], -count, term) for term, count in counts.items())
    terms = [term for *_, term in nearest[:_MAX_CHECKED_TERMS]]
    spellings = yield from run_concurrently(
        _find_spelling(searcher, fields, original, term) for term in terms
    )
    if nearest and nearest[0][0] == 0:  # only apostrophes and accents differ, as in `l'oréal`
        return Correction(spellings[0], terms[0])
    # Short stems can be one edit apart when their words are not, such as `savr` and `sacred`.
    corrections = (
        Correction(spelling, term)
        for term, spelling in zip(terms, spellings, strict=True)
        if (distances[term] == 1 and len(term) >= _MIN_DISTINCTIVE_STEM_LENGTH)
        or _count_edits(original, spelling) <= _get_max_edits(original)
    )
    correction = min(
        corrections,
        key=lambda correction: max(1, _count_edits(original, correction.spelling)),
        default=None,
    )
    if correction and not _is_rarer_than_correction(original, correction.spelling):
        correction = None
    if correction and _count_edits(original, correction.spelling) <= 1:
        return correction
    return (yield from _find_word_split(searcher, fields, original)) or correction


def _is_rarer_than_correction(original: str, spelling: str) -> bool:
    """Return whether `original` is far rarer than `spelling`, unlike a name such as `Everton`."""
    ratio = _MIN_FREQUENCY_RATIOS[_count_edits(original, spelling) > 1]
    frequency = get_frequency(spelling)
    return frequency < _MIN_ENGLISH_FREQUENCY or get_frequency(original) * ratio <= frequency


def _find_word_split(
    searcher: FilteredSearcher, fields: Sequence[str], original: str
) -> Plan[Correction | None]:
    """Split `original` into two words that are adjacent in a document, like `night stand`."""
    phrase_fields = [field for field in fields if searcher.fields[field].has_positions]
    halves = ((original[:index], original[index:]) for index in range(2, len(original) - 2))
    phrases = {
        text: {"multi_match": {"query": text, "fields": phrase_fields, "type": "phrase"}}
        for text in (" ".join(pair) for pair in halves if FUNCTION_WORDS.isdisjoint(pair))
    }
    counts = yield from _count_matches(
        searcher, phrases if phrase_fields else {}, any_of([*phrases.values()])
    )
    return Correction(min(counts, key=lambda text: (-counts[text], text))) if counts else None


def _count_matches(
    searcher: FilteredSearcher, queries: Mapping[str, Json], union: Json
) -> Plan[dict[str, int]]:
    """Return the nonzero match counts of `queries`, among the matches of `union`."""
    if not queries:
        return {}
    body = {"size": 0, "aggs": {"counts": {"filters": {"filters": queries}}}}
    response = yield from _search_unscored(searcher, union, body)
    buckets = response["aggregations"]["counts"]["buckets"].items()
    return {name: bucket["doc_count"] for name, bucket in buckets if bucket["doc_count"]}


def _count_edits(original: str, spelling: str) -> int:
    """Return the edit distance, ignoring inflections."""
    forms = {original, re.sub("(e?s|ed|ing)$", "", original)}
    return min(OSA.distance(a, b) for a in forms for b in (spelling, spelling.removesuffix("s")))


def _get_max_edits(word: str) -> int:
    return 1 + (len(word) >= _MIN_LENGTH_FOR_TWO_EDITS)


def _find_similar_terms(
    searcher: FilteredSearcher, fields: Sequence[str], word: QueryWord
) -> Plan[dict[str, int]]:
    """Return the similar terms that have the first letter of `word`, with their edit distances."""
    original = word.text.lower()
    texts: list[tuple[str, Json]] = [(word.text, {})]
    # A stemmer leaves a misspelled suffix on, so `calibraton` is far from the term `calibr`. The
    # suggester's analysis gives the stems of similar words; `min_word_length` skips its search.
    if similar_words := " ".join(find_similar_words(original)):
        texts.append((similar_words, {"min_word_length": _MAX_TERM_LENGTH}))
    if original not in word.terms:  # an error can look like an ending, as in `cordles`
        texts.append((original, {"analyzer": "keyword", "max_edits": 1}))
    suggesters = {
        field: {
            f"{field_index}.{text_index}-{text}": {
                "text": text,
                "term": _SUGGESTER | options | {"field": field},
            }
            for text_index, (text, options) in enumerate(texts)
        }
        for field_index, field in enumerate(fields)
    }
    distances: dict[str, int] = {}
    if searcher.schema.has_document_security:
        entries_by_name = yield from suggest_from_documents(searcher, suggesters)
    else:
        entries_by_name = yield from searcher.suggest_terms(suggesters)
    for name, entries in entries_by_name.items():
        for entry in entries:
            stem, options = entry["text"], [option["text"] for option in entry["options"]]
            if name.partition("-")[2] == similar_words:
                distances[stem] = 1
                continue
            for term in options:
                if re.sub("['’]", "", remove_accents(term)) == stem:
                    distances[term] = 0
                elif term.isalpha() and (edits := OSA.distance(stem, term)) <= _get_max_edits(stem):
                    distances[term] = min(edits, distances.get(term, edits))
    return distances


def _find_spelling(
    searcher: FilteredSearcher, fields: Sequence[str], original: str, term: str
) -> Plan[str]:
    """Return a word for `term`, which may be a stem, from the documents that contain it."""
    paths = sorted({path for field in fields for path in searcher.fields[field].source_paths})
    body = {
        "size": 5,
        "_source": paths,
        "sort": [searcher.schema.get_stable_sort()],
    }
    response = yield from _search_unscored(searcher, build_terms_filter(fields, [term]), body)
    sources = [hit.get("_source", {}) for hit in response["hits"]["hits"]]
    text = " ".join(
        searcher.schema.extract_display_text(source, field)
        for source in sources
        for field in fields
    ).lower()
    # A stem's last letter may stand for another, as in `batteri` and `hope` (hoping).
    word = rf"(?<![^\W_]){re.escape(term[:-1])}[{re.escape(term[-1])}iy][^\W\d_]*"
    spellings: list[str] = re.findall(word, text) or re.findall(word, remove_accents(text))
    return min({*spellings} or {term}, key=lambda word: (OSA.distance(original, word), word))


def _search_unscored(searcher: FilteredSearcher, matches: Json, body: Json) -> Plan[Json]:
    return searcher.search(all_of([matches]), body | {"track_total_hits": False})
