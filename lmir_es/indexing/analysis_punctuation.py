"""Character filters that protect the punctuation in words and numbers from the tokenizer.

Each pass over the text is repeated for every sub-field, so a single pattern matches all contexts.
Its one replacement inserts a marker, and a `mapping` filter then rewrites each marker.
"""

from string import ascii_uppercase

from lmir_es.json_values import Json

MINUS = "\N{MODIFIER LETTER MINUS SIGN}"  # the tokenizer keeps it, as it does a letter
_ARTICLES = "c|d|j|l|m|n|s|t|qu|jusqu|lorsqu|puisqu|quoiqu|un|all|dall|dell|nell|sull|quest"
ELIDED_ARTICLES = _ARTICLES.split("|")
_MARKER = "\ufdd0"  # a noncharacter

# Letters of cased scripts only: joining CJK to adjacent characters would lose its bigrams.
_LETTER = r"[\p{Lu}\p{Ll}]"
_WORD_END = r"\p{L}\p{M}\p{N}\p{Pe}_.%°+#"
_NOT_CONTRACTION = r"(?=\p{L})(?!(?i:s|t|d|m|re|ve|ll)(?!\p{L}))"

# The condition and the replacement of each character. A condition is tested after its character.
_REWRITES = {
    # -20, but not 10-20, 5"-10" or --20
    "-": (rf"(?=\.?\d)(?<![-{_WORD_END}].|\d['\x22”].)", MINUS),
    # .5, but not 1.5 or No.5
    ".": (rf"(?=\d)(?<![{_WORD_END}].)", "0."),
    # 2,5 and 0,125, but not 1,200, a list such as 1,2,3, or a year as in May 5,2020
    ",": (
        r"(?<=\d,)(?<!\d[.,]\d{1,9},)(?=\d++(?![.,]\d))"
        r"(?:(?<=(?<!\d)0,)|(?!(?:\d{3}|(?:19|20)\d\d)(?!\d)))",
        ".",
    ),
    # l'été. Only this apostrophe is split by `with_and_without_apostrophe`.
    "'": (rf"{_NOT_CONTRACTION}(?<=(?<!\p{{L}}'?)(?i:{_ARTICLES})')", "’"),
    # C++ and C#, but not argc++ or a.pdf#2
    "++": (r"(?=\+)(?<=[CcGg].)(?<![a-z][cg].)", "plusplus"),
    "#": (r"(?<=[ACcDFfGJ].)(?<![a-z][cf].)", "sharp"),
}
# These become _, which the tokenizer keeps inside a word for `parts` to split.
_CONNECTORS = (
    rf"(?<={_LETTER}-)(?={_LETTER}|\d)",  # Wi-Fi, KX-450
    rf"(?<=\d-)(?={_LETTER})",  # 12-V
    r"(?<=[\p{L}\p{M}+#]\.)(?=\p{L})",  # os.path, C#.NET
    rf"(?<=\p{{IsLatin}}'){_NOT_CONTRACTION}",  # O'Brien, rock'n'roll
)
_REWRITTEN = "|".join(f"(?<=[{old[0]}]){condition}" for old, (condition, _) in _REWRITES.items())

PUNCTUATION_FILTERS: Json = {
    "punctuation_markers": {
        "type": "pattern_replace",
        # A group comes last in its branch: Java keeps a lookbehind's capture when a branch fails.
        "pattern": rf"[-.,'+#{ascii_uppercase}](?! (?<!# ))"  # Java scans faster with no range
        r"(?:(?=[a-z]{2})(?<=[A-Z]([A-Z]))"  # XMLParser
        rf"|(?<![A-Z])(?:(?:{_REWRITTEN})(?<=(.))|{'|'.join(_CONNECTORS)}))",
        "replacement": _MARKER + "$1$2",
    },
    "punctuation": {
        "type": "mapping",
        "mappings": [
            f"{_MARKER}=>_",
            *(f"{_MARKER}{old}=>{new}" for old, (_, new) in _REWRITES.items()),
        ],
    },
}
