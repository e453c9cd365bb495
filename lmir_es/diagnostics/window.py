"""Checks the window reranker's features and scores against the reference."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import Stemmer

from lmir_es import reference
from lmir_es.client.index import Index
from lmir_es.dsl.request import Passthrough
from lmir_es.pipeline.auto import AutoStage
from lmir_es.pipeline.query import AnalyzedQuery
from lmir_es.reranking.feature_inputs import FeatureInputs
from lmir_es.reranking.ranker import LanguageProfile, Ranker, get_ranker
from lmir_es.reranking.scoring import score_window
from lmir_es.reranking.words import contains_han, split_tokens, split_words
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.stop_words import ENGLISH_STOP_WORDS
from lmir_es.transport.encoding import encode_json
from lmir_es.transport.plan import Plan


def measure_window_errors(
    index: Index, text: str, fields: Sequence[str], window_size: int
) -> Iterator[tuple[float, str]]:
    """Yield the maximum relative error of each hit of a `multi_match`, with its description."""
    body = encode_json({"query": {"multi_match": {"query": text, "fields": fields}}})
    window = index._driver.run(index._body_searcher.fetch_window(body, {}, window_size))
    if isinstance(window, Passthrough):  # such as a query that exceeds the clause limit
        return
    ranker = get_ranker()
    scores, features = score_window(window, ranker)
    profile = ranker.select_profile(window.query_text)
    inputs = ranker.build_feature_inputs(window.query_text, window.hit_texts, profile)
    for hit_index, expected in compute_reference_features(ranker, profile, inputs).items():
        total = sum(weight * expected[name] for name, weight in features.weights.items())
        expected["the score"] = window.engine_scores[hit_index] * math.exp(total)
        actual = dict(zip(features.weights, features.values[hit_index], strict=True))
        yield max(
            (
                float(abs(value - expected[name]) / max(1, expected[name])),
                f"{window.hits[hit_index].id!r} has {value} for {name}, not {expected[name]}",
            )
            for name, value in (actual | {"the score": scores[hit_index]}).items()
        )


def measure_auto_errors(
    model: AutoStage, searcher: FilteredSearcher, query: AnalyzedQuery
) -> Plan[list[tuple[float, str]]]:
    """Return the error of each hit's score in the window of `model`, with its description."""
    window = yield from model.score_window(searcher, query)
    if not (window.signals and (rescorer := window.rescorer)):
        return []
    texts = yield from rescorer.fetch_texts(searcher, window.documents)
    ranker, (profile, inputs) = get_ranker(), rescorer.build_feature_inputs(texts)
    features, indices = compute_reference_features(ranker, profile, inputs), range(len(texts))
    feature_sums = [
        sum(
            weight * features[i][name]
            for name, weight in rescorer.get_feature_weights(profile.name).items()
        )
        if i in features
        else 0
        for i in indices
    ]
    stem, stop_words = _get_stemmer(profile), _get_stop_words(profile)
    fields = _list_field_words(inputs)
    hits = [fields.get(i, []) for i in indices] if "neighbors" in window.signals else []
    embed = _create_embedder(ranker, profile)
    expected_scores = reference.rescore_window(
        [document.score for document in window.documents],
        feature_sums,
        rescorer.find_exact_fields(texts),
        rescorer.word_count,
        model.signals,
        [[stem(word) for field in hit for word in field if word not in stop_words] for hit in hits],
        [reference.embed_hit(embed, hit) for hit in hits if embed],
    )
    return [
        (
            abs(document.score - expected) / max(1, expected),
            f"{document.id!r} scored {document.score}, not {expected}",
        )
        for document, expected in zip(
            window.list_rescored_documents(), expected_scores, strict=True
        )
    ]


def compute_reference_features(
    ranker: Ranker, profile: LanguageProfile, inputs: FeatureInputs
) -> dict[int, dict[str, float]]:
    """Return the reference's features of each hit that has words, by the hit's index."""
    if inputs.is_empty:
        return {}
    query = reference.WindowQuery(
        words=inputs.query_words,
        weights=dict(zip(inputs.terms, inputs.term_weights.tolist(), strict=True)),
        stem=_get_stemmer(profile),
        embed=_create_embedder(ranker, profile),
        stop_words=_get_stop_words(profile),
        compares_characters=contains_han(inputs.query.text),
        is_prefix=inputs.query.is_prefix,
        is_fuzzy=inputs.query.is_fuzzy,
    )
    fields = _list_field_words(inputs)
    return {
        hit_index: reference.compute_window_features(query, words)
        for hit_index, words in fields.items()
    }


def _create_embedder(
    ranker: Ranker, profile: LanguageProfile
) -> Callable[[str], list[float]] | None:
    table = ranker.embeddings

    @functools.cache
    def embed(word: str) -> list[float]:
        vectors = [] if word[-1:].isdigit() else table.vectors[table.tokenize_word(word)].tolist()
        return [*map(math.fsum, zip(*vectors, strict=True))] or [0.0] * table.vectors.shape[1]

    return embed if profile.name == "embeddings" else None


def _get_stemmer(profile: LanguageProfile) -> Callable[[str], str]:
    return Stemmer.Stemmer(profile.language).stemWord if profile.language else str


def _get_stop_words(profile: LanguageProfile) -> frozenset[str]:
    return ENGLISH_STOP_WORDS if profile.language == "english" else frozenset()


def _list_field_words(inputs: FeatureInputs) -> dict[int, list[list[str]]]:
    """Return the words of each field, by the index of its hit."""
    fields: dict[int, list[list[str]]] = {}
    for hit_index, text in zip(inputs.field_hits.tolist(), inputs.field_texts, strict=True):
        words = (split_words(token, with_case_parts=True) for token in split_tokens(text))
        fields.setdefault(hit_index, []).append([word for parts in words for word in parts])
    return fields
