"""The analyzers of each `--language`. docs/languages.md has examples."""

from lmir_es.indexing.analysis_char_mappings import build_sign_mappings, build_unicode_mappings
from lmir_es.indexing.analysis_punctuation import ELIDED_ARTICLES, MINUS, PUNCTUATION_FILTERS
from lmir_es.indexing.analysis_stems import UNSTEMMED_WORDS, build_stem_rules
from lmir_es.json_values import Json
from lmir_es.transport.engine_modules import COMMON_ANALYZERS, CORE_ANALYZERS

LANGUAGES = ("default", "en", "zh", "chars", "plain")
_ANALYZER = "lmir_text"
_LENGTH_ANALYZER = "lmir_length"
# The built-in analyzers, none of which stacks tokens. Another analyzer may, and token_count would
# then give lengths that are too short.
_ONE_TOKEN_PER_POSITION = frozenset({*CORE_ANALYZERS, *COMMON_ANALYZERS})

# The common emoji below U+10000. The engine already keeps those above it.
_EMOJI = "⌚⌛⏰☀☁☎☔☕☹☺♥⚠⚡⚽⚾⛄⛔⛳⛺⛽✅✈✔✨❄❌❓❗❤⭐"
# 2.5, -20 and can't stay whole. 〇 would be split off as a digit, and emoji dropped.
_CHARACTER_TYPES = [
    *(f"{sign} => DIGIT" for sign in "." + MINUS),
    *(f"{sign} => ALPHA" for sign in "'〇" + _EMOJI),
]
_FILTERS: dict[str, Json] = {
    "elided": {"type": "elision", "articles": ELIDED_ARTICLES, "articles_case": True},
    "possessive": {"type": "stemmer", "language": "possessive_english"},
    "parts": {
        "type": "word_delimiter_graph",
        "catenate_words": True,
        "catenate_all": True,
        "stem_english_possessive": False,
        "type_table": [*_CHARACTER_TYPES, "’ => ALPHA"],
    },
    # l’oreal yields loreal and the original token, which `elided` then shortens to oreal.
    "with_and_without_apostrophe": {
        "type": "word_delimiter_graph",
        "preserve_original": True,
        "catenate_all": True,
        "generate_word_parts": False,
        "generate_number_parts": False,
        "split_on_case_change": False,
        "split_on_numerics": False,
        "stem_english_possessive": False,
        "type_table": _CHARACTER_TYPES,
    },
    "characters_and_bigrams": {"type": "cjk_bigram", "output_unigrams": True},
    "with_and_without_accents": {"type": "asciifolding", "preserve_original": True},
    "unstemmed": {"type": "keyword_marker", "keywords": UNSTEMMED_WORDS},
    "distinct_stems": {"type": "stemmer_override", "rules": build_stem_rules()},
    # token_count skips a token that shares a position. shingle gives each one a position of its
    # own, and the shingles that it adds are dropped.
    "unstacked": {"type": "shingle"},
    "no_shingles": {"type": "keep_types", "types": ["shingle"], "mode": "exclude"},
}
_UNSTACKING_FILTERS = ["unstacked", "no_shingles"]
_SIMPLE_ANALYZERS: dict[str, Json] = {
    "en": {"type": "english"},
    "chars": {"tokenizer": "standard", "filter": ["cjk_width", "lowercase"]},
    "plain": {"tokenizer": "whitespace", "filter": ["lowercase"]},
}
# For each language that stacks tokens: the filters that determine the token count, and those that
# only normalize tokens, which the length analyzer omits.
_STACKING_FILTERS = {
    "default": (
        [
            "cjk_width",
            "possessive",
            "characters_and_bigrams",  # before `parts`, whose overlapping offsets it would reverse
            "parts",
            "with_and_without_apostrophe",
            "elided",
            "lowercase",
            "with_and_without_accents",
        ],
        ["decimal_digit", "arabic_normalization", "unstemmed", "distinct_stems", "porter_stem"],
    ),
    "zh": (["cjk_width", "characters_and_bigrams"], ["lowercase"]),
}


def _build_char_filters(language: str, *, tables: bool) -> Json:
    mappings = build_sign_mappings() if language == "default" else {}
    if tables:
        mappings |= build_unicode_mappings()
    rules = [old + "=>" + new.replace(" ", r"\u0020") for old, new in mappings.items()]
    filters: Json = {"spellings": {"type": "mapping", "mappings": rules}} if rules else {}
    return filters | (PUNCTUATION_FILTERS if language == "default" else {})


def build_analysis_settings(language: str, *, tables: bool) -> Json:
    """Return the `analysis` settings of `language`; they are empty for a cluster's own analyzer.

    `tables` adds about 11,000 character mappings from Unicode and OpenCC.
    """
    if language in _SIMPLE_ANALYZERS:
        return {"analyzer": {_ANALYZER: _SIMPLE_ANALYZERS[language]}}
    if language not in _STACKING_FILTERS:
        return {}
    splitting_filters, normalizing_filters = _STACKING_FILTERS[language]
    char_filters = _build_char_filters(language, tables=tables)
    base = {"char_filter": list(char_filters), "tokenizer": "standard"}
    used_filters = {*splitting_filters, *normalizing_filters, *_UNSTACKING_FILTERS}
    return ({"char_filter": char_filters} if char_filters else {}) | {
        "filter": {name: settings for name, settings in _FILTERS.items() if name in used_filters},
        "analyzer": {
            _ANALYZER: base | {"filter": splitting_filters + normalizing_filters},
            _LENGTH_ANALYZER: base | {"filter": splitting_filters + _UNSTACKING_FILTERS},
        },
    }


def has_known_analyzer(language: str) -> bool:
    """Return whether `language` is predefined or built in, so that its tokens can be counted."""
    return language in LANGUAGES or language in _ONE_TOKEN_PER_POSITION


def build_text_mapping(language: str, *, is_main: bool) -> Json:
    """Return a text field's mapping. The `is_main` one has sub-fields for the `engine-*` models."""
    analyzer = _ANALYZER if language in LANGUAGES else language
    text = {"type": "text", "analyzer": analyzer}
    fields = {
        model: text | {"similarity": f"lmir_{model}", "index_options": "freqs"}
        for model in ("dirichlet", "jm")
        if is_main
    }
    length: Json = {}
    if has_known_analyzer(language):
        length["length"] = {
            "type": "token_count",
            "analyzer": _LENGTH_ANALYZER if language in _STACKING_FILTERS else analyzer,
            "enable_position_increments": False,
        }
    mapping: Json = text | {"similarity": "lmir_bm25", "term_vector": "yes"}
    if is_main:
        # Otherwise the highlighter reads the text of a copy_to target from the title only.
        mapping["store"] = True
    return mapping | ({"fields": fields | length} if fields or length else {})
