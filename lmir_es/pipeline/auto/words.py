"""Groups a query's tokens into words, and marks the function words."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from lmir_es.counts import Token
from lmir_es.patterns import Pattern
from lmir_es.pipeline.query import AnalyzedQuery, is_analyzed

# Function words that are also names, acronyms, nouns or parts of them. The lists are model-written.
_AMBIGUOUS = frozenset(
    """a i it me my we us you he him she her them who what why how when where am be being do can may
    might must will no not all any more most over under up down out off on so""".split()  # noqa: SIM905
)
FUNCTION_WORDS = _AMBIGUOUS | frozenset(
    """an the this that these those some each both either other such same own many much and or but
    if then than as while whether of in into to at by for from with about between through during is
    are was were been does did done doing has have had having could should would shall which whom
    whose our your his its they their there here anyone anything someone also just only very too
    again please etc""".split()  # noqa: SIM905
)
HAN = re.compile("[\u3400-\u9fff]")
_HAN_QUESTION = re.compile("[什甚][么麼]|哪(?!吒)|[谁誰]")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # two UTF-16 code units each
_JOINERS = frozenset("&-")  # as in AT&T and plug-in
_MAX_KEYWORDS = 4  # a query with more content words than this is a sentence
_PASSAGE_WORDS = 40  # a query with more content words than this is a passage
_LABEL = re.compile(r"[A-Za-z]|[0-9]{1,2}")


@dataclass(slots=True)
class QueryWord:
    """A span of a text, with its terms from the analyzers of all fields."""

    text: str
    start: int
    end: int
    position: int
    terms: list[str]
    is_function: bool = False
    is_searched: bool = True
    """False for a function word that must not retrieve documents."""
    is_compound: bool = False
    """Its parts are words too: `wifi` of `Wi-Fi`, or a pair of Han characters."""
    is_code: bool = False
    """It is part of a code that contains a digit, such as `X200`."""

    @property
    def is_ambiguous(self) -> bool:
        """Whether this function word is also a name, an acronym or a noun."""
        return self.text.lower() in _AMBIGUOUS

    def contains(self, other: "QueryWord") -> bool:
        """Return whether the span of `other` lies within this word's."""
        return self.start <= other.start and other.end <= self.end


def split_query_words(query: AnalyzedQuery, fields: Sequence[str]) -> dict[str, list[QueryWord]]:
    """Return the words of each text of `query`, in order."""
    analyses = zip(*(query.iter_weighted_tokens(field) for field in fields), strict=True)
    return {
        text: _build_words(text, [tokens for _, tokens in analysis], query.corrections or {})
        for text, analysis in zip(query.parsed.texts, analyses, strict=True)
    }


def flatten_patterns(query: AnalyzedQuery) -> AnalyzedQuery:
    """Return `query` with each pattern as separate terms, for fields that have no positions."""

    def flatten_token(token: Token) -> list[Token]:
        if not isinstance(token.term, Pattern):
            return [token]
        words = dict.fromkeys(word for phrase in token.term.alternatives for word in phrase)
        return [token._replace(term=word) for word in words]

    return query.map_tokens(
        lambda field, text: [t for token in query.tokens[field][text] for t in flatten_token(token)]
    )


def list_simple_words(words: Iterable[QueryWord]) -> list[QueryWord]:
    """Return the `words` that are not compounds."""
    return [word for word in words if not word.is_compound]


def list_unseen_words(words: Sequence[QueryWord], unseen: Container[str]) -> list[QueryWord]:
    """Return the `words` that no document contains, either alone or in a compound."""
    unseen_words, compound_end = [], 0
    for word in words:
        if any(term not in unseen for term in word.terms):
            compound_end = max(compound_end, word.end) if word.is_compound else compound_end
        elif not word.is_compound and word.end > compound_end:
            unseen_words.append(word)
    return unseen_words


def _build_words(
    text: str, analyses: Sequence[Sequence[Token]], corrections: Mapping[str, str]
) -> list[QueryWord]:
    if is_analyzed(text):
        return [QueryWord(text, 0, len(text), 0, [text])]
    code_units = text.encode("utf-16-le", "surrogatepass")
    words_by_key: dict[tuple[int, int, int], QueryWord] = {}
    for tokens in analyses:
        first_positions: dict[tuple[int, int], int] = {}
        for position, start, end, term in tokens:
            # Where a character filter has changed a word's length, its parts share its offsets.
            key = start, -end, position - first_positions.setdefault((start, end), position)
            if key not in words_by_key:
                spelling = code_units[2 * start : 2 * end].decode("utf-16-le", "replace")
                words_by_key[key] = QueryWord(
                    corrections.get(spelling, spelling), start, end, position, []
                )
            if term not in words_by_key[key].terms:
                words_by_key[key].terms.append(term)
    words = [words_by_key[key] for key in sorted(words_by_key)]
    for word, following in zip(words, words[1:], strict=False):  # noqa: RUF007
        word.is_compound = word.contains(following) and not following.contains(word)
    _classify_words(_ASTRAL.sub("__", text), words)
    return words


def _classify_words(text: str, words: Sequence[QueryWord]) -> None:
    """Set the flags of `words`. `text` must have one character per UTF-16 code unit."""
    question_offsets = {i for match in _HAN_QUESTION.finditer(text) for i in range(*match.span())}
    chunks = (m for m in re.finditer(r"\S+", text) if any(map(str.isdigit, m[0])))
    code_offsets = {i for match in chunks for i in range(*match.span())}
    for word in words:
        is_question_word = not question_offsets.isdisjoint(range(word.start, word.end))
        word.is_function = is_question_word or word.text.lower() in FUNCTION_WORDS
        word.is_code = word.start in code_offsets
    parts = list_simple_words(words)
    content_count = sum(not word.is_function for word in parts)
    if not content_count:
        return
    is_question = len(list(takewhile(lambda word: word.is_function, parts))) > 1
    has_case = any(word.text.islower() for word in parts)
    sentence_starts = {match.end() for match in re.finditer(r"[.?!:]\s*", text)}
    for word in words:
        if word.is_function:
            # A capital is no evidence of a name at the start of a sentence, or in "I".
            starts_sentence = word is parts[0] or word.start in sentence_starts
            is_name = word.text[1:].isupper() or (word.text.istitle() and not starts_sentence)
            is_keyword = content_count <= _MAX_KEYWORDS and (not is_question or word is parts[-1])
            is_joined = not _JOINERS.isdisjoint(text[max(word.start - 1, 0) : word.end + 1])
            word.is_searched = (has_case and is_name and word.text != "I") or (
                is_keyword and (word.is_ambiguous or is_joined)
            )
        # Labels such as `P1` or `(b)` repeat in a passage, and would match list markers.
        if content_count > _PASSAGE_WORDS and _LABEL.fullmatch(word.text):
            word.is_searched = False
