"""Reranking features, ordering constraints and embedding tables."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from lmir_es.diagnostics.window import compute_reference_features
from lmir_es.dsl.traversal import Effect
from lmir_es.errors import InputError
from lmir_es.reranking import vocabulary
from lmir_es.reranking.feature_inputs import QueryText
from lmir_es.reranking.features import FEATURES
from lmir_es.reranking.intent import BoostMatches, order_hits
from lmir_es.reranking.ranker import Ranker, compute_feature_matrix, get_ranker
from lmir_es.reranking.window import is_reranked_score, mark_reranked_score

ENGLISH = "the of oak oaks table tabel tab iPhone iphone café 15 51 running runs ... o'clock"
CHINESE = "健身房 健身 学校 大学 的 游戏 主机 二手 WiFi ，"


def create_texts(words):
    return st.lists(st.sampled_from(words.split()), max_size=6).map(" ".join)


@st.composite
def create_searches(draw):
    words, analysis = draw(st.sampled_from([(ENGLISH, ()), (ENGLISH, ("french",)), (CHINESE, ())]))
    texts = create_texts(words)
    query = QueryText(draw(texts), draw(st.booleans()), draw(st.booleans()), analysis)
    return query, draw(st.lists(st.lists(texts, max_size=3), min_size=1, max_size=5))


def compute_factors(query, hit_texts, ranker=None):
    return (ranker or get_ranker()).compute_features(query, hit_texts).compute_factors()


@settings(max_examples=150)
@given(create_searches())
def test_features_match_reference_implementation(search):
    ranker = get_ranker()
    profile = ranker.select_profile(search[0])
    inputs = ranker.build_feature_inputs(*search, profile)
    reference_by_hit = compute_reference_features(ranker, profile, inputs)
    names = list(next(iter(reference_by_hit.values()), ["term_similarity"]))
    matrix = compute_feature_matrix(inputs, names)
    for row, values in enumerate(matrix):
        expected = reference_by_hit.get(row, dict.fromkeys(names, 0))
        assert dict(zip(names, values, strict=True)) == pytest.approx(expected, abs=1e-5)
    assert set(names) <= set(FEATURES)
    assert ((matrix >= 0) & (matrix <= 1 + 1e-6)).all()


@given(create_searches())
def test_hit_factor_is_independent_of_other_hits(search):
    query, hit_texts = search
    factors = compute_factors(query, hit_texts + hit_texts)
    assert factors[: len(hit_texts)].tolist() == factors[len(hit_texts) :].tolist()
    individual_factors = [compute_factors(query, [texts])[0] for texts in hit_texts]
    assert factors[: len(hit_texts)] == pytest.approx(individual_factors, rel=1e-5)


@pytest.mark.parametrize(
    ("query", "better", "worse"),
    [
        (QueryText("iphone 15"), "iPhone 15", "iPhone 51"),
        (QueryText("iphone case"), "iPhone case", "phone case"),
        (QueryText("read csv"), "readCsv", "readBook"),
        (QueryText("cafe"), "Café", "cave"),
        (QueryText("red couch"), "red sofa", "red wine"),
        (QueryText("red car"), "red sports car", "red carpet"),
        (QueryText("star w", is_prefix=True), "Star Wars", "Star"),
        (QueryText("大学"), "北京大学", "伟大的时代，人人学习"),
        (QueryText("needle"), "hay " * 5000 + "needle " + "hay " * 5000, "hay " * 10_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_more_relevant_text_gets_larger_factor(query, better, worse):
    factors = compute_factors(query, [[better], [worse]])
    assert factors[0] > factors[1]


@pytest.mark.parametrize(
    ("query", "profile"),
    [
        (QueryText("café crème"), ("embeddings", "english")),
        (QueryText("oak", analysis=("english", "german")), ("embeddings", "english")),
        (QueryText("chaises", analysis=("custom", "light_french")), ("lexical", "french")),
        (QueryText("столы", analysis=("russian",)), ("lexical", "russian")),
        (QueryText("طاولة"), ("lexical", None)),
        (QueryText("二手 iPhone"), ("chinese", None)),
    ],
)
def test_english_embeddings_are_disabled_for_other_languages(query, profile):
    ranker = get_ranker()
    assert ranker.select_profile(query) == profile
    weights = ranker.compute_features(query, [[query.text]]).weights
    assert ("document_cosine" in weights) == (profile[0] == "embeddings")


def test_matching_field_is_selected_among_many_fields():
    attributes = [f"attribute {number}" for number in range(40)]
    factors = compute_factors(QueryText("oak"), [[*attributes, "oak"], [*attributes, "steel"]])
    assert factors[0] > 2 * factors[1]


def test_word_cache_eviction_is_thread_safe(monkeypatch):
    monkeypatch.setattr(vocabulary, "_MAX_WORDS", 50)
    monkeypatch.setattr(vocabulary, "_INITIAL_CAPACITY", 4)
    ranker = Ranker(get_ranker().embeddings)
    searches = [(QueryText("oak"), [[f"oak {n} {'ab' * (n % 20)}"], ["pine"]]) for n in range(300)]
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(lambda search: compute_factors(*search, ranker), searches))
    assert np.array(actual) == pytest.approx(np.array([compute_factors(*s) for s in searches]))


@given(st.data(), st.integers(1, 8))
def test_ordering_constraints_hold_for_any_model_scores(data, count):
    def draw_array(elements):
        return np.array(data.draw(st.lists(elements, min_size=count, max_size=count)))

    engine = np.sort(draw_array(st.sampled_from([0.0, 1.0, 1.5, 3.0, 20.0])))[::-1]
    model = draw_array(st.sampled_from([-2.0, 0.0, 1.0, 1.000001, 7.0]))
    effects = data.draw(st.lists(st.sampled_from(list(Effect)), max_size=3))
    boosts = [BoostMatches(effect, draw_array(st.booleans())) for effect in effects]
    order, scores = order_hits(engine, model, boosts)
    assert sorted(order) == list(range(count))
    assert (np.diff(scores[order]) <= 0).all()
    for upper in range(count):
        for lower in range(upper + 1, count):
            if order.index(lower) < order.index(upper):
                assert engine[upper] <= 4 * engine[lower]
                for effect, matches in boosts:
                    forbidden = {
                        Effect.PIN: matches[upper],
                        Effect.PROMOTE: matches[upper] and not matches[lower],
                        Effect.DEMOTE: matches[lower] and not matches[upper],
                    }
                    assert not forbidden[effect]


def test_pinned_query_scores_are_preserved():
    engine = np.array([1.7014124e38, 1.7014122e38, 3.0, 2.0])
    order, scores = order_hits(engine, engine * [1, 9, 1, 9], [])
    assert (order, scores[:2].tolist()) == ([0, 1, 3, 2], engine[:2].tolist())


@given(st.floats(0, 2.0**100, width=32))
def test_reranked_score_is_distinguishable_from_engine_score(score):
    assert not is_reranked_score(score)
    assert not is_reranked_score(float(str(np.float32(score))))
    assert is_reranked_score(mark_reranked_score(score))
    assert mark_reranked_score(score) == pytest.approx(score)


def write_embedding_table(directory, tensors):
    tokenizer = "wordllama/tokenizers/l2_supercat_tokenizer_config.json"
    shutil.copy(distribution("wordllama").locate_file(tokenizer), directory / "tokenizer.json")
    save_file(tensors, directory / "model.safetensors")
    return str(directory)


def test_embedding_table_loads_from_directory(tmp_path):
    default = get_ranker().embeddings
    mapping = np.arange(len(default.vectors))
    mapping[default.tokenize_word("wine")] = default.tokenize_word("table")
    tensors = {"embeddings": default.vectors, "mapping": mapping, "weights": np.ones(len(mapping))}
    (tmp_path / "README.md").write_text("---\nlanguage:\n- en\n- zh\n---\n")
    ranker = get_ranker(write_embedding_table(tmp_path, tensors))
    hit_texts = [["wine"], ["desk"]]
    assert compute_factors(QueryText("table"), hit_texts).argmax() == 1
    assert compute_factors(QueryText("table"), hit_texts, ranker).argmax() == 0
    assert ranker.select_profile(QueryText("大学")).name == "embeddings"


@pytest.mark.parametrize(
    ("corrupt_file", "content", "cause"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{", "invalid tokenizer.json"),
        ("model.safetensors", b"version https://git-lfs", "cannot read the tensor"),
        (None, None, "has 4 rows"),
    ],
)
def test_invalid_embedding_table_is_rejected_with_cause(tmp_path, corrupt_file, content, cause):
    name = write_embedding_table(
        tmp_path, {"embeddings": np.ones((4 if not corrupt_file else 32000, 2))}
    )
    if corrupt_file:
        (tmp_path / corrupt_file).unlink()
    if content:
        (tmp_path / corrupt_file).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        get_ranker(name)


def test_missing_embedding_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="is not a directory"):
        get_ranker(str(tmp_path / "missing"))


@pytest.mark.skipif(
    not os.environ.get("LMIR_ES_TEST_TABLE"), reason="set LMIR_ES_TEST_TABLE to download one"
)
def test_embedding_table_loads_from_model_hub():
    ranker = get_ranker(os.environ["LMIR_ES_TEST_TABLE"])
    query, hit_texts = QueryText("red couch"), [["red sofa"], ["red wine"]]
    factors = compute_factors(query, hit_texts, ranker)
    assert factors[0] > factors[1]
    assert factors[0] != pytest.approx(compute_factors(query, hit_texts)[0])
