"""Properties of the word data, which also detect a change in a package's file format."""

from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from lmir_es.pipeline.auto import lexicon
from lmir_es.pipeline.auto.variants import build_variant_text

WORDS = st.integers(0, 20_000).map(lambda rank: lexicon._load_english_words()[rank])


@given(WORDS)
def test_spellings_are_symmetric(word):
    assert all(word in lexicon.get_spellings(other) for other in lexicon.get_spellings(word))


@given(WORDS.filter(lambda word: len(word) > 3), st.integers(1, 3))
def test_word_is_similar_to_its_typo(word, index):
    typo = word[:index] + word[index + 1 :]
    similar_words = lexicon.find_similar_words(typo)
    assert word in similar_words
    assert {OSA.distance(typo, other) for other in similar_words} == {1}


@given(st.text())
def test_variant_text_is_ascii_so_that_offsets_are_indices(text):
    assert build_variant_text(f"{text} knives {text}").isascii()


def test_inflections_are_flagged_regular_or_irregular():
    assert lexicon.find_inflections("geese") == {"goose": False}
    assert lexicon.find_inflections("cities") == {"city": True}


def test_frequencies_are_probabilities():
    assert 0.04 < lexicon.get_frequency("the") < 0.07
    assert lexicon.get_frequency("zzqzzq") == 0
