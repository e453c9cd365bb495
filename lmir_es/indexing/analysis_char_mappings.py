"""Character mappings that are applied before tokenization."""

import functools
import unicodedata
from collections.abc import Iterator
from itertools import chain
from string import ascii_uppercase, digits

_HAN = range(0x3400, 0xA000)
_HANGUL = range(0xAC00, 0xD7A4)
# The planes in use, without the large blocks in which nothing decomposes.
_DECOMPOSING = (
    range(0x80, _HAN.start),
    range(_HAN.stop, _HANGUL.start),
    range(0xF900, 0x20000),
    range(0x2F800, 0x2FA20),
)
# Uncomposed accents, Hebrew and Arabic vowels, and variation selectors.
_OPTIONAL_MARKS = (
    range(0x300, 0x370),
    range(0x591, 0x5C8),
    range(0x64B, 0x660),
    range(0xFE00, 0xFE10),
)
_INVISIBLE = "\u00ad\u061c\u0640\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff"
_LOOKALIKES = dict.fromkeys("’‘ʼ´", "'") | dict.fromkeys("‐‑\u200b", "-") | {"×": "x"}
_LETTER_VARIANTS = str.maketrans("ςёЁکی", "σеЕكي")
_PUNCTUATION_IN_WORDS = frozenset("+#-._'")
# Minus signs, and separators that would join 2；5 into 25 or be read as a minus sign.
_BEFORE_DIGIT = dict.fromkeys("−–", "-") | dict.fromkeys(";；，\u200b", " ")
_TRADE_MARKS = "™℠"


def _is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) == "W"


def _count_utf16_units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def _fold_letters(text: str) -> str:
    """Unify letter variants and strip Greek accents. The engine folds Latin accents."""
    if unicodedata.name(text[0], "").startswith("GREEK"):
        text = "".join(filter(str.isalpha, unicodedata.normalize("NFD", text))) or text
    return text.translate(_LETTER_VARIANTS)


def _generate_unicode_forms() -> Iterator[tuple[str, str]]:
    for character in map(chr, chain(*_DECOMPOSING)):
        decomposition = unicodedata.decomposition(character)
        if not decomposition or character in _TRADE_MARKS:
            continue
        normalized = _fold_letters(unicodedata.normalize("NFKC", character))
        if not (any(map(str.isalnum, normalized)) or normalized in _PUNCTUATION_IN_WORDS):
            continue
        if unicodedata.category(character) == "No" and not decomposition.startswith("<sub>"):
            # 10² is not 102, nor 1½ eleven halves.
            normalized = normalized.replace("\N{FRACTION SLASH}", "/")
            normalized = (
                f"_{normalized}" if decomposition.startswith("<super>") else f" {normalized}"
            )
        yield character, normalized
        if not decomposition.startswith("<"):
            yield unicodedata.normalize("NFD", character), normalized
            yield "".join(chr(int(code, 16)) for code in decomposition.split()), normalized


def _generate_hangul_syllables() -> Iterator[tuple[str, str]]:
    # The 2,350 syllables of KS X 1001 cover nearly all Korean text with a fifth of the rules.
    for syllable in map(chr, _HANGUL):
        if len(syllable.encode("euc_kr")) == 2:
            yield unicodedata.normalize("NFD", syllable), syllable


def _build_simplified_chinese_table() -> dict[str, str]:
    from opencc import OpenCC

    def convert(characters: list[str], *configurations: str) -> dict[str, str]:
        text = "\n".join(characters)
        for configuration in configurations:
            text = OpenCC(configuration).convert(text)
        return {
            old: new for old, new in zip(characters, text.split("\n"), strict=True) if old != new
        }

    characters = list(map(chr, _HAN))
    # The regional tables also rewrite some characters that are simplified already.
    regional = [character for character in characters if not character.encode("gb2312", "ignore")]
    return convert(regional, "tw2t", "hk2t", "t2s") | convert(characters, "t2s", "t2s")


@functools.cache
def build_unicode_mappings() -> dict[str, str]:
    """Return the mappings derived from Unicode and OpenCC, for which the engines need a plugin."""
    marks = (
        mark for mark in map(chr, chain(*_OPTIONAL_MARKS)) if unicodedata.category(mark) == "Mn"
    )
    dropped = dict.fromkeys(chain(marks, _INVISIBLE), "")
    simplified = _build_simplified_chinese_table()
    forms = (
        dict(chain(_generate_unicode_forms(), _generate_hangul_syllables()))
        | {chr(old): chr(new) for old, new in _LETTER_VARIANTS.items()}
        | dropped
        | _LOOKALIKES
    )
    # The engine applies the mappings once, so each replacement must be fully normalized.
    translation = str.maketrans(dropped | simplified)
    forms = {old: new.translate(translation) for old, new in forms.items()} | simplified
    return {
        old: new
        for old, new in forms.items()
        # cjk_bigram derives offsets from a token's characters. If a replacement is longer, they
        # overlap the next token's, and the engine rejects the document.
        if old != new
        and not (_count_utf16_units(new) > _count_utf16_units(old) and any(map(_is_wide, new)))
    }


def build_sign_mappings() -> dict[str, str]:
    """Return the mappings for dotted abbreviations and for signs that precede a digit."""
    abbreviations = {f".{letter}.": f"{letter}_" for letter in ascii_uppercase + "eg"}
    numbers = {sign + digit: new + digit for sign, new in _BEFORE_DIGIT.items() for digit in digits}
    return abbreviations | numbers | {"♯": "#"}
