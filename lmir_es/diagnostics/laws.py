"""Property checks that every scoring model must pass, on random collections, with no server."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from lmir_es.counts import (
    FieldStatistics,
    FloatArray,
    FrequencyMatrix,
    TermCounts,
    TermVector,
    TermWeights,
)
from lmir_es.errors import InputError
from lmir_es.models.base import ScoringModel
from lmir_es.models.scorer import Scorer
from lmir_es.pipeline.saved_models import ModelLike, resolve_model
from lmir_es.pipeline.spec import parse_spec

_WORDS = [f"w{number}" for number in range(30)]


def check_laws(model: ModelLike, *, monotone: bool = True, examples: int = 25) -> None:
    """Check a scoring model's invariants at each grid value of each of its parameters.

    Args:
        model: A spec or a model, with all parameters set.
        monotone: False if another occurrence of a term may lower the model's score.
        examples: The number of random collections for each parameter value.

    Raises:
        AssertionError: The model violates a law, which the message names.
        InputError: `model` is not a single scoring model that runs in Python.
    """
    scoring = getattr(resolve_model(model), "model", None)
    if scoring is None or scoring.similarity or scoring.needs_mu:
        raise InputError(
            f"check_laws needs one scoring model with all parameters set: got {model!r}"
        )
    rng = random.Random(0)
    for variant in _iterate_variants(scoring):
        spec = str(variant)
        _assert_law(str(parse_spec(spec)) == spec, variant, "its spec parses back to it")
        for _ in range(examples):
            _check_collection(variant, _generate_documents(rng), rng, monotone)


def _iterate_variants(model: ScoringModel) -> Iterator[ScoringModel]:
    yield model
    for name, parameter in model.get_tunable_parameters().items():
        yield from (model.with_values({name: value}) for value in parameter.grid)


def _generate_documents(rng: random.Random) -> list[TermVector]:
    frequencies = [1 / rank for rank in range(1, len(_WORDS) + 1)]
    lengths = rng.choices([1, 2, 7, 40, 300], k=rng.randint(2, 20))
    return [TermVector(Counter(rng.choices(_WORDS, frequencies, k=n)), n) for n in lengths]


def _assert_law(is_satisfied: object, model: ScoringModel, law: str) -> None:
    if not is_satisfied:
        raise AssertionError(f"{model} breaks the law that {law}")


def _score_documents(scorer: Scorer, documents: Sequence[TermVector]) -> FloatArray:
    return scorer.compute_scores(
        FrequencyMatrix.from_vectors(scorer.terms, [[vector] for vector in documents])
    )


def _check_collection(
    model: ScoringModel, documents: list[TermVector], rng: random.Random, monotone: bool
) -> None:
    doc_freqs = Counter(term for vector in documents for term in vector.freqs)
    total_freqs = sum((Counter(vector.freqs) for vector in documents), Counter[str]())
    counts = {term: TermCounts(doc_freqs[term], total_freqs[term]) for term in doc_freqs}
    statistics = [FieldStatistics("text", len(documents), total_freqs.total(), counts)]
    terms = rng.sample(sorted(doc_freqs), min(len(doc_freqs), rng.randint(1, 4)))
    query: TermWeights = {term: rng.choice([0.5, 1, 3]) for term in terms}
    scorer = model.create_scorer(query, statistics)
    scores = _score_documents(scorer, documents)

    has_every_term = np.array([query.keys() <= vector.freqs.keys() for vector in documents])
    required_scores = scores[has_every_term] if scorer.needs_every_term else scores
    _assert_law(np.isfinite(required_scores).all(), model, "scores are finite")
    matrix = FrequencyMatrix.from_vectors(scorer.terms, [[vector] for vector in documents])
    sums = scorer.compute_contributions(matrix).sum(axis=1)
    _assert_law(np.allclose(sums, scores), model, "the term contributions sum to the score")
    isolated_scores = [_score_documents(scorer, [vector])[0] for vector in documents]
    is_independent = np.allclose(isolated_scores, scores)
    _assert_law(is_independent, model, "a score does not depend on the other candidates")
    reversed_scorer = model.create_scorer(dict(reversed(list(query.items()))), statistics)
    is_symmetric = np.allclose(_score_documents(reversed_scorer, documents), scores)
    _assert_law(is_symmetric, model, "the order of the terms does not matter")
    normalized = [scorer.get_scale()(score) for score in sorted(filter(math.isfinite, scores))]
    is_ordered = normalized == sorted(normalized) and all(0 <= value <= 1 for value in normalized)
    _assert_law(is_ordered, model, "normalized scores keep their order, from 0 to 1")
    if monotone and scorer.weights[0] > 0:
        vectors = [TermVector({**dict.fromkeys(terms, 1), terms[0]: tf}, 50) for tf in range(1, 40)]
        series = _score_documents(scorer, vectors)
        law = "at a fixed length, another occurrence of a term never lowers the score"
        _assert_law((np.diff(series) >= -1e-9).all(), model, law)
