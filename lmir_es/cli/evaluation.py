"""The `eval` and `compare` commands."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import lmir_es
from lmir_es.cli import options
from lmir_es.cli.connection import ConnectionOptions
from lmir_es.cli.files import QueryFileOptions
from lmir_es.cli.output import print_json, print_lines, print_stderr, print_table, show_progress
from lmir_es.errors import InputError

if TYPE_CHECKING:
    from lmir_es.evaluation.comparison import Comparison, MeasureChange

_MEASURE_HELP = "Such as AP, nDCG@10 or trec_eval's P.5; repeatable."
_COMPARED_MEASURES = ("AP", "nDCG@10")
_SIGNIFICANCE_LEVEL = 0.05
_MAX_QUERY_CHARS = 80


@dataclass
class ExperimentOptions(options.FilterOptions):
    """The options that `compare` and `tune` share."""

    k: options.HitCount = 1000
    baseline: Annotated[
        str | None,
        Option(metavar="SPEC|JSON|@FILE", help='A model, or query DSL that contains "{{query}}".'),
    ] = None
    judge_top: Annotated[
        int,
        Option(metavar="N", help="Use the baseline's top N as feedback, and evaluate the rest."),
    ] = 0
    report: Annotated[str | None, Option(metavar="FILE.html", help="Also write a report.")] = None
    json: options.JsonFlag = False

    def parse_baseline(self) -> Any:
        """Return `--baseline` as a spec or as decoded query DSL, or None if it is absent."""
        is_dsl = self.baseline and self.baseline.lstrip().startswith(("{", "@"))
        return options.parse_json(self.baseline) if is_dsl else self.baseline

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `lmir_es.compare` and `lmir_es.tune`."""
        return {"k": self.k, "judged": self.judge_top, **self.parse_filters()}

    def write_report(
        self, comparison: "Comparison", index: "lmir_es.Index | None", **report_options: Any
    ) -> None:
        """Write `comparison` to `--report`, if given, with the document texts of `index`."""
        from lmir_es.evaluation.experiments import fetch_document_texts

        if self.report:
            texts = functools.partial(fetch_document_texts, index) if index else None
            lmir_es.write_report(self.report, comparison, texts=texts, **report_options)
            print_stderr(f"Wrote {self.report}")


def eval_command(
    qrels_path: options.QrelsFile,
    run_paths: Annotated[list[str], Argument(metavar="RUN...", help="Run files.")],
    connection: ConnectionOptions,
    files: QueryFileOptions,
    measures: Annotated[list[str] | None, Option("--measure", "-m", help=_MEASURE_HELP)] = None,
    per_query: Annotated[
        bool, Option("--per-query", "-q", help="Also print each query's values.")
    ] = False,
    queries_path: Annotated[
        str | None, Option("--queries", metavar="FILE", help="Report ids missing from this file.")
    ] = None,
    index_name: Annotated[
        str | None, Option("--index", metavar="NAME", help="Report judged ids missing from it.")
    ] = None,
    judged: Annotated[
        str | None,
        Option(metavar="QRELS", help="The runs' feedback: evaluate on the residual collection."),
    ] = None,
    relevance_level: Annotated[
        int, Option("--relevance-level", "-l", help="The lowest grade that is relevant.")
    ] = 1,
    depth: Annotated[
        int | None, Option("--depth", "-M", help="Evaluate only this many hits per query.")
    ] = None,
    judged_only: Annotated[
        bool, Option("--judged-only", "-J", help="Remove unjudged hits from the rankings.")
    ] = False,
    complete: Annotated[bool, Option("-c", help="As in trec_eval; always in effect.")] = False,
    json: options.JsonFlag = False,
) -> None:
    """Evaluate runs as trec_eval does. A judged query with no hits counts as zero.

    Example: lmir-es eval qrels.tsv rm3.run --measure AP --measure nDCG@10
    """
    from lmir_es.evaluation.metrics import build_residual_collection
    from lmir_es.formats import read_run

    qrels = files.read_qrels(qrels_path)
    queries = files.read_queries(queries_path) if queries_path else None
    feedback = files.read_qrels(judged) if judged else None
    exact_ids = False
    if index_name:
        from lmir_es.evaluation.experiments import describe_unindexed_documents
        from lmir_es.evaluation.passages import PassageMap

        index = connection.connect_to_cluster().index(index_name)
        print_stderr(*describe_unindexed_documents(index, qrels))
        exact_ids = not PassageMap(index).has_passages
    evaluations = {}
    for path in run_paths:
        run, run_qrels = read_run(path, encoding=files.encoding), qrels
        if feedback:
            run_qrels, run = build_residual_collection(qrels, run, feedback, exact_ids=exact_ids)
        evaluations[path] = lmir_es.evaluate(
            run_qrels,
            run,
            measures,
            queries=queries,
            relevance_level=relevance_level,
            depth=depth,
            judged_only=judged_only,
            exact_ids=exact_ids,
        )
        print_stderr(*(f"{path}: {note}" for note in evaluations[path].notes()))
    if json:
        print_json(
            {
                path: {**e.overall, "per_query": e.per_query} if per_query else e.overall
                for path, e in evaluations.items()
            }
        )
        return
    rows = [
        [path, *[query_id] * per_query, *map(_format_value, values, values.values())]
        for path, e in evaluations.items()
        for query_id, values in [*(e.per_query.items() if per_query else ()), ("all", e.overall)]
    ]
    names = evaluations[run_paths[0]].overall
    print_table(["run", *["query"] * per_query, *(f">{name}" for name in names)], rows)


def _format_value(measure: str, value: float) -> str:
    is_count = measure.lower().startswith("num")
    return f"{value:.{0 if is_count else 4}f}"


def compare_command(
    arguments: Annotated[
        list[str],
        Argument(metavar="NAME QUERIES QRELS | QRELS RUN...", help="The first form needs --model."),
    ],
    experiment: ExperimentOptions,
    files: QueryFileOptions,
    access: options.IndexAccessOptions,
    models: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="SPEC", help="Repeatable; the first is the baseline."),
    ] = None,
    measures: Annotated[list[str] | None, Option("--measure", help=_MEASURE_HELP)] = None,
    queries_path: Annotated[
        str | None,
        Option("--queries", metavar="FILE", help="With run files: the query texts to print."),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            min=0,
            max=1,
            help="Exit with 1 if the first measure or nDCG drops by more than this, such as 0.02.",
        ),
    ] = None,
) -> None:
    """Compare models on an index, or run files, with a baseline.

    Example: lmir-es compare docs queries.tsv qrels.tsv --model engine-bm25 --model auto
    """
    from lmir_es.evaluation.measures import limit_cutoffs
    from lmir_es.formats import read_run

    index = None
    if all_models := [*filter(None, [experiment.parse_baseline()]), *(models or ())]:
        if len(arguments) != 3 or len(all_models) < 2:
            raise InputError(
                "compare takes NAME QUERIES QRELS, and a baseline and at least one more --model"
            )
        queries = files.read_queries(arguments[1])
        qrels = files.read_qrels(arguments[2], queries)
        index = access.open_index(arguments[0])
        with show_progress("Queries") as progress:
            comparison = lmir_es.compare(
                index,
                queries,
                qrels,
                all_models,
                measures=measures or limit_cutoffs(_COMPARED_MEASURES, experiment.k),
                progress=progress,
                **experiment.to_arguments(),
            )
    elif len(set(arguments)) < 3:
        raise InputError(
            "compare takes QRELS and two runs or more, or NAME QUERIES QRELS with --model"
        )
    else:
        queries = files.read_queries(queries_path) if queries_path else {}
        qrels = files.read_qrels(arguments[0], queries)
        runs = {path: read_run(path, encoding=files.encoding) for path in arguments[1:]}
        comparison = lmir_es.compare_runs(qrels, runs, measures=measures or _COMPARED_MEASURES)
    print_stderr(*comparison.notes)
    experiment.write_report(comparison, index, queries=queries)
    regressions = {} if max_drop is None else comparison.regressions(max_drop)
    if experiment.json:
        print_json(comparison.to_dict())
    else:
        print_comparison(comparison)
        _print_worst_queries(comparison, queries, regressions)
    for run, change in regressions.items():
        print_stderr(f"Regression: {run} changes {change.measure} by {_format_change(change)}")
    if regressions:
        raise typer.Exit(1)


def _format_change(change: "MeasureChange") -> str:
    return f"{change.absolute:+.4f}" if change.relative is None else f"{change.relative:+.1%}"


def print_comparison(comparison: "Comparison") -> None:
    """Print one row for each measure and run of `comparison`."""
    has_latency = bool(comparison.latencies_ms)
    rows = []
    for measure in comparison.measures:
        for run, evaluation in comparison.evaluations.items():
            cells = ["baseline", "", ""]
            if change := comparison.changes.get(run, {}).get(measure):
                p = change.p_adjusted
                cells = [
                    _format_change(change),
                    "" if p is None else f"{p:.2g}" + (" *" if p < _SIGNIFICANCE_LEVEL else "  "),
                    f"{change.wins}/{change.ties}/{change.losses}",
                ]
            latency = [f"{comparison.latencies_ms[run]:.1f}"] if has_latency else []
            rows.append([measure, run, f"{evaluation.overall[measure]:.4f}", *cells, *latency])
    headers = ["measure", "run", ">value", ">change", ">p", ">win/tie/loss"]
    print_table(headers + [">ms/query"] * has_latency, rows)
    print_lines("", f"p: paired t-test with Holm's correction; * marks p < {_SIGNIFICANCE_LEVEL}.")


def _print_worst_queries(
    comparison: "Comparison", queries: dict[str, str], regressions: dict[str, "MeasureChange"]
) -> None:
    for run, changes in comparison.changes.items():
        change = regressions.get(run, changes[comparison.measures[0]])
        if worst := change.worst[:5]:
            print_lines("", f"{run} lost most {change.measure} on:")
        for query_id, loss in worst:
            # Quepid uses a query's text as its id.
            text = "" if queries.get(query_id) == query_id else queries.get(query_id, "")
            text = " ".join(text.split())
            truncated = text[:_MAX_QUERY_CHARS] + "…" * (len(text) > _MAX_QUERY_CHARS)
            print_lines(f"  {loss:+.3f}  {query_id}  {truncated}".rstrip())
