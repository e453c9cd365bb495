"""Match and highlight Chinese, Japanese and Korean by words.

The analyzers index each character, which helps ranking. But most characters are part of many
unrelated words, so sharing one with the query does not make a document a match.
"""

import re
from collections.abc import Collection, Iterator, Sequence

from lmir_es.counts import Token
from lmir_es.patterns import create_phrase
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.retrieval.searcher import FilteredSearcher

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HIRAGANA, _KATAKANA, _HANGUL = "\u3041-\u309f", "\u30a1-\u30ff", "\uac00-\ud7a3"
_PARTICLES = "のはがをにでともへやか"
_CHARACTER = re.compile(f"[{_HAN}{_HIRAGANA}{_KATAKANA}{_HANGUL}]")
_SEGMENT = re.compile(
    f"(?P<han>[{_HAN}]{{2,}})|(?P<hangul>[{_HANGUL}]+)|[{_KATAKANA}]+"
    f"|[{_HAN}](?:(?![{_PARTICLES}])[{_HIRAGANA}])?"  # with the first kana of its inflection: 食べ
    f"|^[{_HIRAGANA}]{{2,}}|(?![{_PARTICLES}])[{_HIRAGANA}]{{3,}}"
)
# jieba's tags for pronouns, conjunctions, prepositions and particles.
_FUNCTION_TAGS = ("r", "c", "p", "u", "y")
_MAX_PHRASE_LENGTH = 4  # in characters, so that a long katakana compound is matched by its parts
_MAX_PHRASES = 100  # over all fields; the engine allows 1,024 clauses, and scoring needs most


def has_cjk_words(query: AnalyzedQuery) -> bool:
    """Return whether `query` has two adjacent CJK characters."""
    return any(len(run) > 1 for field in query.tokens for run in _find_query_runs(query, field))


def join_characters(
    searcher: FilteredSearcher, query: AnalyzedQuery, field: str, terms: Collection[str]
) -> list[str]:
    """Replace the CJK characters and bigrams among `terms` by the words that they spell.

    A word is a term if `field` indexes it, and otherwise a phrase of bigrams or of characters.
    """
    runs = _find_query_runs(query, field)
    indexed = {gram for run in runs for gram in (*run, *_split_ngrams(run, 2))}
    indexed.intersection_update(t.term for tokens in query.tokens[field].values() for t in tokens)
    words = (word for run in runs for word in _split_words(run))
    sequences: dict[tuple[str, ...], None] = {}
    for text in (text for word in words for text in _split_ngrams(word, _MAX_PHRASE_LENGTH)):
        bigrams = _split_ngrams(text, 2)
        sequences[tuple(bigrams if indexed.issuperset(bigrams) else text)] = None
    phrase_count = sum(len(grams) > 1 for grams in sequences) * len(searcher.fields)
    if phrase_count > _MAX_PHRASES or not searcher.fields[field].has_positions:
        joined = [gram for grams in sequences for gram in grams]
    else:
        joined = [create_phrase(grams) if len(grams) > 1 else grams[0] for grams in sequences]
    return [*(term for term in terms if term not in indexed), *joined]


def _find_query_runs(query: AnalyzedQuery, field: str) -> list[str]:
    """Return the runs of CJK characters in the query's texts and in their synonyms."""
    tokens_by_text, terms = query.tokens[field], query.get_term_weights(field)
    entries = query.parsed.thesaurus.entries.values()
    synonyms = (tokens_by_text.get(text, ()) for alternatives in entries for text in alternatives)
    synonym_tokens = (tokens for tokens in synonyms if all(token.term in terms for token in tokens))
    query_tokens = (tokens for _, tokens in query.iter_weighted_tokens(field))
    return [run for tokens in (*query_tokens, *synonym_tokens) for run in _find_runs(tokens)]


def _find_runs(tokens: Sequence[Token]) -> list[str]:
    """Join adjacent one-character tokens. Their terms are normalized, unlike the query text."""
    runs: list[str] = []
    end = -1
    for token in tokens:
        if _CHARACTER.fullmatch(token.term):
            runs.append((runs.pop() if token.start == end else "") + token.term)
            end = token.end
    return runs


def _split_ngrams(text: str, length: int) -> list[str]:
    """Return the n-grams of `text`, or `text` itself if it is shorter than `length`."""
    return [text[start : start + length] for start in range(max(len(text) - length + 1, 1))]


def _split_words(run: str) -> list[str]:
    words = []
    for segment in _SEGMENT.finditer(run):
        text = segment[0]
        if segment["han"]:
            words += list(_split_chinese(text)) or _split_ngrams(text, 2)
        else:
            words += _split_ngrams(text, 2) if segment["hangul"] else [text]
    return words or [run]


def _split_chinese(text: str) -> Iterator[str]:
    """Yield the shortest dictionary words. One character counts only if it is a noun."""
    import rjieba  # loads a dictionary, which only Chinese needs

    tagged = rjieba.tag(text)
    # A character outside the dictionary, as in Japanese, makes the boundaries unreliable.
    if any(len(word) == 1 and not word.encode("gb2312", "ignore") for word, _ in tagged):
        return
    for word, tag in tagged:
        if tag.startswith("n") or (len(word) > 1 and not tag.startswith(_FUNCTION_TAGS)):
            parts = rjieba.cut_for_search(word, False)
            shortest = [part for part in parts if len(part) == 2]
            yield from shortest if set("".join(shortest)) == set(word) else [*shortest, word]
