"""Writes a comparison as one self-contained HTML page."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

from lmir_es.evaluation.comparison import Comparison, ParameterCurve
from lmir_es.evaluation.metrics import evaluate, sort_document_ids
from lmir_es.formats import align_query_ids, atomic_write

# These bound the page's size, however many queries there are.
_MAX_QUERIES = 200
_MAX_HITS = 10
_MAX_TEXT_CHARS = 280
_RECALLS = [step / 10 for step in range(11)]

TextFetcher = Callable[[Sequence[str]], Mapping[str, str]]


def write_report(
    path: str | os.PathLike[str],
    comparison: Comparison,
    *,
    queries: Mapping[str, str] = {},
    texts: TextFetcher | None = None,
    curves: Sequence[ParameterCurve] = (),
    summary: Mapping[str, str] = {},
    title: str = "Ranking comparison",
) -> None:
    """Write a comparison as an HTML page that needs no network.

    Args:
        path: The file to write, atomically.
        comparison: The result of `compare` or `compare_runs`.
        queries: The text of each query, by id.
        texts: Called once with the ids of the documents shown. It returns the texts that it has.
        curves: The parameter curves of a tuning.
        summary: Labelled values for the top of the page.
        title: The page's title.

    Raises:
        InputError: `path` cannot be opened for writing.
    """
    import jinja2  # these two are slow to import

    from lmir_es.evaluation import _charts

    queries = align_query_ids(dict(queries), comparison.qrels)
    measure = comparison.measures[0]
    colors = dict(zip(comparison.runs, cycle(_charts.COLORS)))
    differences = {run: comparison.compute_differences(run, measure) for run in comparison.changes}
    max_changes = {
        query_id: max((abs(changes[query_id]) for changes in differences.values()), default=0.0)
        for query_id in comparison.evaluations[comparison.baseline].per_query
    }
    limit = max(max_changes.values()) or 1.0
    precisions = [(colors[run], _compute_precisions(comparison, run)) for run in comparison.runs]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters["clip"] = _truncate_text
    page = environment.get_template("report.html").render(
        title=title,
        summary=summary,
        comparison=comparison,
        measure=measure,
        colors=colors,
        queries=queries,
        query_count=len(max_changes),
        curves=[(curve, _charts.render_parameter_curve(curve)) for curve in curves if curve.points],
        differences={
            run: _charts.render_differences(list(changes.values()), measure, limit)
            for run, changes in differences.items()
        },
        precision_recall=_charts.render_precision_recall(_RECALLS, precisions),
        picker=_build_query_details(
            comparison, _select_queries(comparison, max_changes), queries, texts
        ),
    )
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace").decode())  # replaces lone surrogates


def _compute_precisions(comparison: Comparison, run: str) -> list[float]:
    measures = [f"IPrec@{recall}" for recall in _RECALLS]
    evaluation = evaluate(comparison.qrels, comparison.runs[run], measures, exact_ids=True)
    return list(evaluation.overall.values())


def _select_queries(comparison: Comparison, max_changes: Mapping[str, float]) -> list[str]:
    """Return the queries that changed most, including all that the page lists as losses."""
    first_changes = [changes[comparison.measures[0]] for changes in comparison.changes.values()]
    losses = {query_id for change in first_changes for query_id, _ in change.worst}
    ordered = sorted(max_changes, key=lambda query_id: -max_changes[query_id])
    return [q for rank, q in enumerate(ordered) if rank < _MAX_QUERIES or q in losses]


def _build_query_details(
    comparison: Comparison,
    query_ids: Sequence[str],
    queries: Mapping[str, str],
    texts: TextFetcher | None,
) -> dict[str, Any]:
    """Return the data of the page's script. A hit is its index in `documents` and its grade."""
    index_by_id: dict[str, int] = {}
    details = []
    for query_id in query_ids:
        grades, columns = comparison.qrels[query_id], []
        for run, hits in comparison.runs.items():
            top = sort_document_ids(hits.get(query_id, {}))[:_MAX_HITS]
            value = comparison.evaluations[run].per_query[query_id][comparison.measures[0]]
            cells = [
                (index_by_id.setdefault(doc, len(index_by_id)), grades.get(doc)) for doc in top
            ]
            columns.append({"value": value, "hits": cells})
        details.append(
            {
                "id": query_id,
                "text": _truncate_text(queries.get(query_id, "")),
                "relevant": sum(grade > 0 for grade in grades.values()),
                "columns": columns,
            }
        )
    text_by_id = texts(list(index_by_id)) if texts and index_by_id else {}
    documents = [(doc, _truncate_text(text_by_id.get(doc) or "")) for doc in index_by_id]
    return {"queries": details, "documents": documents}


def _truncate_text(text: str, length: int = _MAX_TEXT_CHARS) -> str:
    start = " ".join(text[: 4 * length].split())
    return start if len(start) <= length else start[:length] + "…"
