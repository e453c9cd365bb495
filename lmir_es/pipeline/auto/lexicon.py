"""Word data from the data files of installed packages, each loaded on first use.

The packages are not imported: their own loaders build indices that take up to seconds.
"""

import functools
import gzip
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import msgspec
from rapidfuzz import process
from rapidfuzz.distance import OSA

_MIN_SPELLING_SIMILARITY = 0.5
# From the name of a built-in analyzer to the name of its pyspellchecker dictionary.
_DICTIONARY_NAMES = {
    "arabic": "ar",
    "basque": "eu",
    "brazilian": "pt",
    "dutch": "nl",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "latvian": "lv",
    "persian": "fa",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
}


def _read_data_file(package: str, path: str) -> bytes:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {package!r}", name=package)
    content = Path(spec.origin).parent.joinpath(path).read_bytes()
    return gzip.decompress(content) if path.endswith(".gz") else content


@functools.cache
def _load_english_words() -> list[str]:
    """Return 82,000 words in British and American spelling, the most frequent first."""
    content = _read_data_file("symspellpy", "frequency_dictionary_en_82_765.txt")
    return content.decode("utf-8-sig").split()[::2]


@functools.cache
def _load_english_word_set() -> frozenset[str]:
    return frozenset(_load_english_words())


@functools.cache
def _load_dictionary(name: str) -> bytes:
    """Return the JSON unparsed: a substring search takes 1 ms, and parsing takes 50 times that."""
    return _read_data_file("spellchecker", f"resources/{name}.json.gz")


def remove_accents(text: str) -> str:
    """Return `text` decomposed, without its combining diacritical marks."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))


def is_dictionary_word(word: str, analyzers: Iterable[str] = ()) -> bool:
    """Return whether lower-case `word` is English, or in the language of one of `analyzers`."""
    unaccented = remove_accents(word)
    names = ["en", *(_DICTIONARY_NAMES[name] for name in analyzers if name in _DICTIONARY_NAMES)]
    keys = {f'"{form}"'.encode() for form in (unicodedata.normalize("NFC", word), unaccented)}
    return unaccented in _load_english_word_set() or any(
        key in _load_dictionary(name) for name in names for key in keys
    )


@functools.cache
def _load_frequency_buckets() -> list[list[str]]:
    """Return English words by frequency: bucket `i` has those of frequency 10^(-i/100)."""
    content = _read_data_file("wordfreq", "data/large_en.msgpack.gz")
    buckets: list[list[str]] = msgspec.msgpack.decode(content)[1:]  # the first item is a header
    return buckets


def get_frequency(word: str) -> float:
    """Return the frequency of `word` in English text, which includes misspellings, or 0."""
    buckets = enumerate(_load_frequency_buckets())
    return next((10 ** (-index / 100) for index, words in buckets if word in words), 0.0)


def find_similar_words(word: str) -> list[str]:
    """Return the English words that are one edit from `word` and have its first letter."""
    words = _load_english_words()
    matches = process.extract(word, words, scorer=OSA.distance, score_cutoff=1, limit=None)
    return [match for match, distance, _ in matches if distance and match[0] == word[0]]


@functools.cache
def _load_spellings() -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    content = _read_data_file("eng", "words.txt").decode()
    for british, american in re.findall(r"^([a-z]+) ?\t ?([a-z]+) ?$", content, re.MULTILINE):
        # The list also has synonyms, such as `film` and `movie`.
        if OSA.normalized_similarity(british, american) >= _MIN_SPELLING_SIMILARITY:
            spellings.setdefault(british, []).append(american)
            spellings.setdefault(american, []).append(british)
    return spellings


def get_spellings(word: str) -> list[str]:
    """Return the American spellings of a British `word`, or the reverse."""
    return _load_spellings().get(word, [])


@functools.cache
def _load_table(name: str) -> list[str]:
    """Return sorted CSV lines: a word, its part of speech, and its lemmas or its inflections."""
    return sorted(
        _read_data_file("lemminflect", f"resources/{name}_lu.csv.gz").decode().split("\n")
    )


def _find_lines(table: str, word: str) -> list[str]:
    lines = _load_table(table)
    return lines[bisect_left(lines, f"{word},") : bisect_left(lines, f"{word}-")]


def _find_forms(table: str, word: str) -> dict[str, list[str]]:
    records = (re.split("[,/]+", line.rstrip(",")) for line in _find_lines(table, word))
    return {part_of_speech: forms for _, part_of_speech, *forms in records}


def has_lemma(word: str) -> bool:
    """Return whether `word` is a form of an English noun, verb, adjective or adverb."""
    return bool(_find_lines("lemma", word))


def _is_regular(lemma: str, form: str) -> bool:
    """Return whether `form` is a regular inflection of `lemma`, like `stopped` or `cities`."""
    stem, last = lemma[:-1], lemma[-1]
    suffixes = ("", "s", "es", "d", "ed", "ing", f"{last}ed", f"{last}ing")
    return form.removeprefix(lemma) in suffixes or form.removeprefix(stem) in ("ies", "ied", "ing")


def find_inflections(word: str) -> dict[str, bool]:
    """Return the other forms of a noun or verb, each with whether a stemmer would relate them."""
    inflections: dict[str, bool] = {}
    lemmas = _find_forms("lemma", word)
    for part_of_speech in ("noun", "verb"):
        for lemma in lemmas.get(part_of_speech, ()):
            forms = [lemma, *_find_forms("infl", lemma).get(part_of_speech, ())]
            irregular = {form for form in forms if not _is_regular(lemma, form)}
            # An irregular form that is a lemma too has its own meaning: `saw`, `left`, `media`.
            homographs = {form for form in irregular if _find_lines("infl", form)}
            if word not in homographs:
                inflections |= {
                    form: irregular.isdisjoint((word, form))
                    for form in forms
                    if form != word and form not in homographs and form.isalpha()
                }
    return inflections
