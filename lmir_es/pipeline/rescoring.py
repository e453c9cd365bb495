"""Joins a ranking's rescored top hits (the window) to its remaining hits (the tail)."""

from collections.abc import Iterable, Sequence

from lmir_es.results import ScoredDocument


def list_tail(
    hits: Iterable[ScoredDocument], window: Iterable[ScoredDocument]
) -> list[ScoredDocument]:
    """Return those of `hits` that are not in `window`, in order."""
    window_keys = {hit.routed_key for hit in window}
    return [hit for hit in hits if hit.routed_key not in window_keys]


def replace_window(
    hits: Sequence[ScoredDocument], window: Sequence[ScoredDocument], k: int
) -> list[ScoredDocument]:
    """Return the top `k`: `window` sorted by its new scores, then the rest of `hits`."""
    return [*sorted(window, reverse=True), *list_tail(hits, window)][:k]


def append_below(
    window: Sequence[ScoredDocument], tail: Sequence[ScoredDocument], k: int
) -> list[ScoredDocument]:
    """Return the top `k` of `window` and then `tail`, whose scores are on another scale.

    The tail's scores must be >= 0. They move below the window's last score, and take its sign.
    """
    if window:
        last_score = window[-1].score
        gap = last_score if last_score > 0 else 1
        tail = [hit.with_score(last_score - gap / (1 + hit.score)) for hit in tail]
    return [*window, *tail][:k]
