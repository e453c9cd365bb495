"""Compare rankings with literal scores and with the reference implementation."""

import re

import pytest

from lmir_es import reference
from lmir_es.diagnostics.expected import ReferenceRanker
from lmir_es.diagnostics.verification import ENGINE_TOLERANCE, PYTHON_TOLERANCE, compare_rankings
from lmir_es.pipeline.spec import parse_spec

TEA_DOCUMENTS = {"a": "tea tea cup", "b": "tea cup pot lid", "c": "tea cup pot lid jar mug"}


def get_scored_ids(ranking):
    """Return the (id, score) pairs of `ranking`."""
    return list(zip(ranking.ids, ranking.scores, strict=True))


def assert_ranking(ranking, **expected):
    """Assert that `ranking` has the `expected` ids and scores in order; `_1` is the id "1"."""
    assert ranking.ids == [id_.removeprefix("_") for id_ in expected]
    assert ranking.scores == pytest.approx(list(expected.values()), abs=2e-6)


def _create_reference_field(documents):
    """Each document is a list of texts, which the engines separate by 100 positions."""

    def list_positions(id_):
        positions, position = {}, 0
        for text in documents[id_]:
            for word in text.split():
                positions.setdefault(word, []).append(position)
                position += 1
            position += 100
        return positions

    return reference.Field(
        {i: " ".join(texts).split() for i, texts in documents.items()}, list_positions
    )


def create_reference_scorer(texts, titles=None):
    """Return the reference scorer for `texts` and `titles`, tokenized on whitespace.

    As in an lmir_es index, the `text` field includes the title.
    """

    def to_list(value):
        return [value] if isinstance(value, str) else list(value)

    title = {id_: to_list((titles or {}).get(id_, ())) for id_ in texts}
    text = {id_: title[id_] + to_list(value) for id_, value in texts.items()}
    return ReferenceRanker(
        {"text": _create_reference_field(text), "title": _create_reference_field(title)}, "text"
    )


def create_reference_query(query, corrections=None):
    """Return `query`, a string or weights by text, as whitespace-tokenized reference texts."""

    def create_text(text, weight):
        words = enumerate(re.finditer(r"\S+", text))
        tokens = [(i, *word.span(), replacements.get(word[0], word[0])) for i, word in words]
        return reference.Text(text, weight, {"text": tokens, "title": tokens}, replacements)

    replacements = corrections or {}
    return [
        create_text(*item) for item in ({query: 1} if isinstance(query, str) else query).items()
    ]


def assert_matches_reference(ranking, expected, query, k, **options):
    """Assert that `ranking` is the reference's top `k`, and return the reference's scores."""
    expected_scores = expected.rank_documents(
        parse_spec(ranking.model), create_reference_query(query, ranking.corrections), **options
    )
    tolerance = PYTHON_TOLERANCE if ranking.path == "reranker" else ENGINE_TOLERANCE
    assert ranking.proven, (ranking.model, query)
    _, problem = compare_rankings(get_scored_ids(ranking), expected_scores, k, tolerance)
    assert problem is None, (problem, ranking.model, query, k)
    return expected_scores
