"""Recognizes the errors of a cluster that lacks one of the modules of the default distribution."""

import re

from lmir_es.errors import UnsupportedError

ANALYSIS_COMMON = "analysis-common"
MAPPER_EXTRAS = "mapper-extras"
PAINLESS = "lang-painless"
REINDEX = "reindex"
REST_ROOT = "rest-root"
MODULES = frozenset({ANALYSIS_COMMON, MAPPER_EXTRAS, PAINLESS, REINDEX, REST_ROOT})

CORE_ANALYZERS = ("standard", "simple", "whitespace", "stop", "keyword")
COMMON_ANALYZERS = tuple(
    """pattern fingerprint snowball arabic armenian basque bengali brazilian bulgarian catalan cjk
    czech danish dutch english estonian finnish french galician german greek hindi hungarian
    indonesian irish italian latvian lithuanian norwegian persian portuguese romanian russian sorani
    spanish swedish turkish thai""".split()  # noqa: SIM905
)
_TOKENIZERS = "whitespace|keyword|letter|pattern|ngram|edge_ngram"
_FILTERS = "asciifolding|cjk_bigram|cjk_width|porter_stem|ngram|edge_ngram|word_delimiter_graph"
# An analyzer cannot name these directly, even if the module is installed.
_CONFIGURED_FILTERS = (
    "synonym|synonym_graph|stemmer|stemmer_override|elision|keep_types|keyword_marker|multiplexer"
    "|pattern_capture|pattern_replace"
)
# The engines report a misspelled name in the same words, so only known names identify a module.
_ERROR_PATTERNS = {
    ANALYSIS_COMMON: (
        rf"analyzer (type )?\[({'|'.join(COMMON_ANALYZERS)})\] (has not been|not found|for)",
        rf"tokenizer (type|under name) \[({_TOKENIZERS})\]",
        rf"\bfilter (type|under name) \[({_FILTERS})\]",
        rf"Unknown filter type \[({_CONFIGURED_FILTERS})\]",
        r"Unknown char_filter type \[(mapping|pattern_replace|html_strip)\]",
    ),
    MAPPER_EXTRAS: (
        r"(No handler for|The mapper) type "
        r"\[(token_count|match_only_text|search_as_you_type|scaled_float|rank_features?)\]",
    ),
    PAINLESS: (r"script_lang not supported \[painless\]",),
    REINDEX: (r"no handler found for uri \[[^\]]*/_(delete_by_query|update_by_query|reindex)",),
    REST_ROOT: (r"Incorrect HTTP method for uri \[/\] and method \[GET\]",),
}


def find_missing_module(reason: str) -> str | None:
    """Return the module whose absence causes the engine's error `reason`, or None."""
    for module, patterns in _ERROR_PATTERNS.items():
        if any(re.search(pattern, reason) for pattern in patterns):
            return module
    return None


def build_missing_module_error(subject: str, module: str, remedy: str = "") -> UnsupportedError:
    """Return the error that rejects `subject` because the cluster lacks `module`."""
    message = f"{subject} needs the engine module {module}, which the cluster lacks"
    return UnsupportedError(f"{message}; {remedy}" if remedy else message)
