"""The rules of `auto` after spelling correction, as docs/internals/auto-rules.md states them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from math import exp, fsum, log1p, sqrt
from statistics import fmean

from lmir_es.reference.collection import Query, ScoredIds, ranked
from lmir_es.reference.feedback import select_top_terms
from lmir_es.reference.positions import Alternatives, Field
from lmir_es.reference.query_words import (
    FUNCTION_WORDS,
    Text,
    count_terms,
    split_query_words,
)
from lmir_es.reference.textbook import bm25f, idf

_FUNCTION_WORD_STEMS = {
    *("doe", "ha", "mai", "hi", "ani", "ar", "thi", "wa", "thei", "onli", "veri", "mani", "dure"),
}


def _is_bigram(t: str, terms: Container[str]) -> bool:
    return len(t) == 2 and all("\u3400" <= ch <= "\u9fff" and ch in terms for ch in t)


def _compute_information(
    t: str, terms: Container[str], compute_idf: Callable[[str], float]
) -> float:
    if _is_bigram(t, terms):
        return 0.5 * max(compute_idf(t) - max(map(compute_idf, t)), 0.001)
    return compute_idf(t)


def _clip(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


class Auto:
    """The first stage of `auto` for one query: BM25F with feedback, without the signals.

    Args:
        fields: The ranked fields, by name.
        texts: The query.
        parameters: Those of the spec. A field's weight has the key `"name:"`.
        synonyms: The alternatives of each pattern in `texts`.
        relevant: The ids of documents judged relevant.
        among: The documents that can be hits or feedback documents. None allows all.
        visible: A query term is dropped unless one of these documents contains it.

    Attributes:
        query: The term weights of the last pass.
    """

    def __init__(
        self,
        fields: Mapping[str, Field],
        texts: Sequence[Text],
        parameters: Mapping[str, float | None] = {},
        *,
        synonyms: Mapping[str, Alternatives] = {},
        relevant: Sequence[str] = (),
        among: Container[str] | None = None,
        visible: Container[str] | None = None,
    ) -> None:
        self.parameters: dict[str, float] = {"burstiness": 0.5, "docs": 10, "terms": 20}
        self.parameters |= {name: value for name, value in parameters.items() if value is not None}
        self.fields = {f: c.with_patterns(synonyms) for f, c in fields.items() if c.n}
        self.synonyms, self.among, self.visible = synonyms, among, visible
        self.texts = [split_query_words(text, list(self.fields)) for text in texts]
        counts = {t: n for f in self.fields for t, n in count_terms(texts, f).items()}
        visible_counts = {t: n for t, n in counts.items() if self._is_visible(t)}
        self.query = self._compute_term_weights(visible_counts)
        if self.query:
            self.largest_field = max(self.fields.values(), key=lambda c: c.tokens)
            self.long_document_factor = _clip(self.largest_field.average_length / 700 - 1, 0, 1)
            self._expand_query([d for d in relevant if self.largest_field.length[d]])

    def score(self, d: str) -> float:
        """Return the BM25F score of the document `d`."""
        if not self.query:
            return 0.0
        average, power = self.largest_field.average_length, self.length_scale / 2
        weighted = [
            (c, self.parameters.get(f"{f}:", (average / c.average_length) ** power))
            for f, c in self.fields.items()
        ]
        return bm25f(weighted, self.query, d, self.k1, self.b)

    def search(self) -> ScoredIds:
        """Return every candidate that matches the query, best first."""
        matching = {d for c in self.fields.values() for d in c.find_matches(self.query)}
        allowed = [d for d in matching if self.among is None or d in self.among]
        return ranked({d: self.score(d) for d in allowed})

    def _is_visible(self, t: str) -> bool:
        matches = (d for c in self.fields.values() if c.df[t] for d in c.find_matches({t: 1}))
        return any(self.visible is None or d in self.visible for d in matches)

    def _get_df(self, t: str) -> int:
        return max(c.df[t] for c in self.fields.values())

    def _compute_idf(self, t: str) -> float:
        return idf(max(c.n for c in self.fields.values()), self._get_df(t))

    def _compute_mean_tf(self, t: str) -> float:
        return max((c.df[t], c.cf[t]) for c in self.fields.values())[1] / self._get_df(t)

    def _compute_term_weights(self, counts: Query) -> dict[str, float]:
        """Return the weight of each term, which BM25F multiplies by its idf."""
        phrases = self._build_phrases(counts)
        words = [word for text in self.texts for word in text]
        searched = [t for t in counts if any(w.is_searched and t in w.terms for w in words)]
        parts = [word for word in words if not word.is_compound]
        content = {t for word in parts if not word.is_function_word for t in word.terms}
        self.content_terms = [t for t in searched if t in content and not _is_bigram(t, searched)]
        self.content_terms = self.content_terms or searched
        self.keywords = {frozenset(w.terms).intersection(self.content_terms) for w in parts}
        self.keywords.discard(frozenset())
        self.length_scale = min(1, 20 / max(len(self.keywords), 1))

        query_weights, k3 = {}, 8 / self.length_scale
        for t, n in counts.items():
            first = next(word.position for word in words if t in word.terms)
            query_weights[t] = (k3 + 1) * n / (k3 + n) / _clip(first / 12, 1, 100 / 12) ** 0.15
        weights = {
            t: query_weights[t]
            * _compute_information(t, searched, self._compute_idf)
            * self._compute_mean_tf(t) ** self.parameters["burstiness"]
            for t in searched
        }
        for name, (t, neighbor) in phrases.items():
            if self._is_visible(name):
                idf_gain = self._compute_idf(name) - self._compute_idf(neighbor)
                weights[name] = query_weights[t] * max(idf_gain, 0.001)

        if weights:
            n = len(self.keywords)
            k1 = _clip(2 * (fmean(map(self._compute_mean_tf, self.content_terms)) - 1), 0.3, 1.2)
            self.k1 = self.parameters.get("k1", k1)
            self.b = self.parameters.get("b", _clip(n / (n + 3), 0.75, 0.9))
        return {t: weight / self._compute_idf(t) for t, weight in weights.items()}

    def _build_phrases(self, visible_terms: Container[str]) -> dict[str, tuple[str, str]]:
        """Replace each frequent function word that is searched by a phrase with its neighbor."""
        max_df = max(20, max((c.n for c in self.fields.values()), default=0) / 5)
        phrases, sequences = {}, {}
        for text in self.texts:
            parts = [word for word in text if not word.is_compound]
            for i, word in enumerate(parts):
                neighbors = [parts[j] for j in (i - 1, i + 1) if 0 <= j < len(parts)]
                neighbors = [w for w in neighbors if abs(w.position - word.position) == 1]
                other = next((w for w in neighbors if not w.is_function_word), None)
                if not (word.is_function_word and word.is_searched and other):
                    continue
                terms = word.terms + other.terms
                are_plain_terms = all(t in visible_terms and t not in self.synonyms for t in terms)
                if are_plain_terms and self._get_df(word.terms[0]) > max_df:
                    word.is_searched = False
                    pair = [w.terms[0] for w in sorted([word, other], key=lambda w: w.start)]
                    name = f"#1({' '.join(pair)})"
                    phrases[name], sequences[name] = (word.terms[0], other.terms[0]), [pair]
        if not all(c.has_positions for c in self.fields.values()):
            return {}
        self.fields = {f: c.with_patterns(sequences) for f, c in self.fields.items()}
        return dict(list(phrases.items())[:16])

    def _select_feedback_documents(self) -> tuple[dict[str, float], float]:
        """Return the weight of each feedback document, and that of the expansion."""
        feedback_weight = self.parameters.get("feedback", 0.8) * (1 - self.long_document_factor)
        hits = self.search()[: int(self.parameters["docs"])] if feedback_weight else []
        if len(hits) < 2:
            return {}, 0
        (first, top), n = hits[0], len(self.keywords)
        is_known_item = any(
            c.length[first] <= 2 * n and all(word & c.tf[first].keys() for word in self.keywords)
            for c in self.fields.values()
        )
        is_too_short = n < 4 or self.largest_field.average_length < 20
        if "feedback" not in self.parameters and (is_known_item or is_too_short):
            return {}, 0
        document_weights = {d: (s / top) ** 4 / rank for rank, (d, s) in enumerate(hits, 1)}
        return document_weights, feedback_weight * (hits[1][1] / top) ** 3

    def _expand_query(self, relevant: Sequence[str]) -> None:
        document_weights = dict.fromkeys(relevant, 1.0)
        feedback_weight = self.parameters.get("feedback", 0.8)
        if not relevant:
            document_weights, feedback_weight = self._select_feedback_documents()
        feedback_weight *= self.length_scale
        c, count = self.largest_field, int(self.parameters["terms"])
        feedback_df = Counter(t for d in document_weights for t in c.tf[d])
        min_df, stop_words = min(2, len(document_weights)), FUNCTION_WORDS | _FUNCTION_WORD_STEMS
        support: dict[str, float] = defaultdict(float)
        for d, weight in document_weights.items():
            norm = 1.2 * (0.25 + 0.75 * c.length[d] / c.average_length)
            for t, tf in c.tf[d].items():
                if feedback_df[t] >= min_df and t not in stop_words:
                    support[t] += weight * tf / (tf + norm)

        def compute_idf(t: str) -> float:
            return idf(c.n, c.df[t])

        candidates, values = select_top_terms(support, 4 * count), {}
        for t, value in candidates.items():
            mean_tf = sum(c.tf[d][t] for d in document_weights) / feedback_df[t]
            information = _compute_information(t, candidates, compute_idf)
            burstiness = mean_tf ** self.parameters["burstiness"]
            values[t] = value * information * burstiness * compute_idf(t)
        threshold = 0.05 * max(values.values(), default=0)
        selected = {t: v for t, v in select_top_terms(values, count).items() if v >= threshold}
        total = fsum(v / compute_idf(t) for t, v in selected.items())
        length = fsum(self.query.values())
        for t, value in selected.items() if feedback_weight else ():
            added = feedback_weight * length * value / total / self._compute_idf(t)
            self.query[t] = self.query.get(t, 0) + added


def rescore_window(
    scores: Sequence[float],
    feature_sums: Sequence[float],
    exact: Sequence[bool],
    word_count: int,
    signals: float = 1,
    stems: Sequence[Sequence[str]] = (),
    embeddings: Sequence[Sequence[float]] = (),
) -> list[float]:
    """Return the final scores of the window, from its hits' BM25F `scores`.

    `feature_sums` are the weighted sums of the reranker's features, and `exact` marks the hits with
    a field that is the query. The hits' `stems` and `embeddings` are given where they are smoothed.
    `word_count` counts the query's content words, and `signals` is the spec's parameter.
    """
    scale, n = signals * min(1, 10 / word_count), len(scores)
    boosted = [s * exp(scale * total) for s, total in zip(scores, feature_sums, strict=True)]
    df = Counter(t for hit in stems for t in set(hit))
    spaces: list[list[dict[object, float]]] = [
        [{t: log1p(tf) * log1p(n / df[t]) for t, tf in Counter(hit).items()} for hit in stems],
        [dict(enumerate(vector)) for vector in embeddings],
    ]
    means = [_average_neighbors(boosted, vectors) for vectors in spaces if vectors] or [boosted]
    return [
        score
        + min(1, signals)
        * ((1 - 1 / n) / 2 * (fmean(neighbor_means) - score) + is_exact * max(boosted))
        for score, is_exact, *neighbor_means in zip(boosted, exact, *means, strict=True)
    ]


def _average_neighbors(
    scores: Sequence[float], vectors: Sequence[Mapping[object, float]]
) -> list[float]:
    norms = [sqrt(fsum(x * x for x in vector.values())) or 1 for vector in vectors]

    @cache
    def compute_cosine(i: int, j: int) -> float:
        product = fsum(x * vectors[j].get(t, 0) for t, x in vectors[i].items())
        return max(0, product / norms[i] / norms[j]) if i != j else 0

    means = []
    for i in range(len(scores)):
        cosines = [compute_cosine(min(i, j), max(i, j)) for j in range(len(scores))]
        threshold = sorted(cosines)[-21:][0]
        weights = [0.01 if j == i else max(0, c - threshold) for j, c in enumerate(cosines)]
        means.append(fmean(scores, weights))
    return means
