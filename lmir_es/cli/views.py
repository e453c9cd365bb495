"""Prints rankings, explanations and verification results as text."""

import html
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from lmir_es.cli.output import print_lines, print_table, sanitize_text
from lmir_es.client.index import Index
from lmir_es.collection.schema import Schema
from lmir_es.dsl.source import iter_source_values
from lmir_es.results import Explanation, Hit, Ranking

if TYPE_CHECKING:
    from rich.text import Text

    from lmir_es.diagnostics.verification import Verification

_PATH_DESCRIPTIONS = {
    "cluster": "scored in the cluster",
    "reranker": "reranked in Python",
    "engine": "scored by the engine's similarity",
    "fusion": "fused",
    "outside": "scored outside lmir_es",
}
_MAX_TERMS = 40
_TITLE_FIELDS = ("title", "headline", "heading", "name", "subject")


def _render_highlights(snippets: Iterable[str]) -> "Text":
    """Convert the engine's HTML `snippets` to text, with the highlighted terms in bold."""
    from rich.text import Text

    text = Text()
    for position, part in enumerate(re.split("</?em>", " … ".join(snippets))):
        plain = sanitize_text(re.sub(r"\s+", " ", html.unescape(part)))
        text.append(plain, "bold" if position % 2 else "")
    return text


def _summarize_hit(schema: Schema, fields: Sequence[str], hit: Hit, width: int) -> "Text":
    """Return the title of `hit` above its snippets, or above the start of its text."""
    from rich.text import Text

    source, text_fields = hit.source or {}, schema.list_text_fields()
    title_field = next((name for name in _TITLE_FIELDS if name in text_fields), "")
    title = " ".join(map(str, iter_source_values(source, title_field))) if title_field else ""
    heading = _render_highlights(
        hit.highlights.get(title_field) or [html.escape(title[: 4 * width])]
    )
    snippets = [
        s for name, fragments in hit.highlights.items() if name != title_field for s in fragments
    ]
    if not snippets:
        body_fields = [name for name in fields or text_fields if name != title_field]
        values = (value for name in body_fields for value in iter_source_values(source, name))
        snippets = [html.escape(" · ".join(map(str, values))[: 4 * width])]
    body = _render_highlights(dict.fromkeys(snippets))
    if body.spans and body.spans[0].end > width - 10:  # keep the first highlight visible
        start = max(0, (first := body.spans[0].start) - width // 4)
        body = Text("…") + body[body.plain.find(" ", start, first) + 1 or start :]
    lines = [line for line in (heading, body) if line.plain.strip()]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n").join(lines)


def format_corrections(corrections: Mapping[str, str]) -> str:
    """Return the spelling `corrections` as one line."""
    return ", ".join(f"{original} → {corrected}" for original, corrected in corrections.items())


def print_ranking(index: Index, ranking: Ranking) -> None:
    """Print the hits of `ranking`, a result from `index`, with its facets and notes."""
    schema = index._cache.schema
    assert schema
    has_multiple_indices = len(schema.indices) > 1
    names = [f"{hit.index}/{hit.id}" if has_multiple_indices else hit.id for hit in ranking]
    terminal_width = shutil.get_terminal_size((120, 0)).columns
    width = max(30, terminal_width - 20 - max(map(len, names), default=0))
    fields = index._cache.fields
    rows = [
        (str(rank), name, f"{hit.score:.6f}", _summarize_hit(schema, fields, hit, width))
        for rank, (name, hit) in enumerate(zip(names, ranking, strict=True), ranking.offset + 1)
    ]
    total = "" if ranking.total is None else f" of {ranking.total:,}"
    if rows:
        print_table([">#", "id", ">score", "text"], rows)
        proof = "proven" if ranking.proven else "not proven for the whole index"
        last = ranking.offset + len(ranking)
        hit_range = f"hits {ranking.offset + 1} to {last}" if ranking.offset else f"top {last}"
        print_lines(
            "", f"{ranking.model}: {_PATH_DESCRIPTIONS[ranking.path]}; {hit_range}{total} {proof}."
        )
    elif ranking.total:
        print_lines(f"The page starts after the last{total} hits.")
    else:
        print_lines("No hits.")
    for name, counts in ranking.facets.items():
        buckets = ", ".join(f"{value} {count:,}" for value, count in counts.items())
        print_lines(f"{name}: {buckets}")
    expansion = [f"{term} {weight:.3g}" for term, weight in ranking.expansion.items()]
    notes = {
        "Corrected": format_corrections(ranking.corrections),
        "Feedback added": ", ".join(expansion[:_MAX_TERMS]),
        "Not in the collection": ", ".join(ranking.unseen[:_MAX_TERMS]),
        "Not found": ", ".join(ranking.missing[:_MAX_TERMS]),
        "Estimated": "" if ranking.exact_statistics else "counts may include deleted documents",
    }
    print_lines(*(f"{kind}: {text}" for kind, text in notes.items() if text))


def print_explanation(explanation: Explanation) -> None:
    """Print `explanation` and its parts, with one table row per term."""
    print_lines(f"{explanation.id} scores {explanation.score:.6f} under {explanation.model}")
    print_lines(*(f"  {note}" for note in explanation.notes))
    shares = {**{f"in {name}": v for name, v in explanation.fields.items()}, **explanation.signals}
    print_lines(*(f"  {share:+.6f}  {name}" for name, share in shares.items()))
    for part in explanation.parts:
        print_lines("")
        print_explanation(part)
    if explanation.terms:
        collection = f"{explanation.documents:,} documents, {explanation.tokens:,} tokens"
        print_lines(f"  length {explanation.length:,}; the collection has {collection}", "")
        engine = [f">{explanation.engine_model}"] if explanation.engine_model else []
        share_header = "share" if explanation.textbook_model == explanation.model else "textbook"
        rows = [
            [
                t.term,
                f"{t.weight:.4g}",
                str(t.freq),
                str(t.doc_freq),
                str(t.total_freq),
                f"{t.probability:.3g}",
                f"{t.share:.6f}",
            ]
            + [f"{t.engine_share:.6f}" for _ in engine]
            for t in explanation.terms
        ]
        totals = [
            sum(term.share for term in explanation.terms),
            *(explanation.engine_score for _ in engine),
        ]
        rows.append(["total", *[""] * 5, *(f"{total:.6f}" for total in totals)])
        print_table(
            ["term", ">weight", ">tf", ">df", ">cf", ">p", f">{share_header}", *engine], rows
        )
    if explanation.corrections:
        print_lines("", f"Corrected: {format_corrections(explanation.corrections)}")
    if explanation.unseen:
        print_lines("", f"Not in the collection: {', '.join(explanation.unseen)}")
    if explanation.departures:
        print_lines(
            "", f"Why {explanation.engine_model} differs from {explanation.textbook_model}:"
        )
        print_lines(*(f"  - {reason}" for reason in explanation.departures))


def print_verification(verification: "Verification") -> None:
    """Print one row for each check of `verification`, and the outcome."""
    rows = [
        (
            c.model,
            c.path,
            f"{c.scores:,}",
            f"{c.worst_error:.1e}",
            f"{c.tolerance:.0e}",
            c.problem or "ok",
        )
        for c in verification.checks
    ]
    print_table(["model", "path", ">scores", ">max error", ">tolerance", "result"], rows)
    outcome = "All scores agree with" if verification.passed else "MISMATCH against"
    size = f"{verification.queries} queries, {verification.documents:,} documents"
    print_lines("", f"{outcome} the reference: {size}.")
