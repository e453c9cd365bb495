"""Detect scripts that the predefined analyzers cannot split into words."""

import re
from collections.abc import Iterable

from lmir_es.indexing.analysis import LANGUAGES

# Scripts written without spaces, and the engines' own analyzer for each that has one.
_UNSPACED_SCRIPTS = {
    "Thai": ("\u0e01-\u0e5b", "thai"),
    "Lao": ("\u0e81-\u0edf", None),
    "Myanmar": ("\u1000-\u109f", None),
    "Khmer": ("\u1780-\u17f9", None),
}
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_MIN_SCRIPT_FRACTION = 0.05
_SAMPLE_CHARS = 2000
_WARNING = (
    "this analysis cannot split {script} text into words, so a search finds only whole sentences; "
    "{hint}"
)


def get_segmentation_warning(texts: Iterable[str], language: str) -> str | None:
    """Return a warning if `language` cannot split much of `texts` into words, or else None."""
    sample = " ".join(text[:_SAMPLE_CHARS] for text in texts)
    if sample.isascii():
        return None
    # Text for `plain` may be pre-tokenized, so only runs longer than a word count.
    min_run_length = 12 if language == "plain" else 4

    def is_frequent(letters: str) -> bool:
        runs = re.findall(f"[{letters}]{{{min_run_length},}}", sample)
        return sum(map(len, runs)) >= _MIN_SCRIPT_FRACTION * len(sample)

    for script, (letters, analyzer) in _UNSPACED_SCRIPTS.items():
        # A custom analyzer may support the script.
        if language in LANGUAGES and is_frequent(letters):
            hint = (
                f"use --language {analyzer}"
                if analyzer
                else "set --language to an analyzer that can, such as the ICU plugin's icu_analyzer"
            )
            return _WARNING.format(script=script, hint=hint)
    if language == "plain" and is_frequent(_CJK):
        return _WARNING.format(script="Chinese or Japanese", hint="use --language default")
    return None
