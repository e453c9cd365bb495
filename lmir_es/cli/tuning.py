"""The `tune` command."""

from typing import Annotated

import typer
from typer import Option

import lmir_es
from lmir_es.cli import options
from lmir_es.cli.evaluation import ExperimentOptions, print_comparison
from lmir_es.cli.files import QueryFileOptions
from lmir_es.cli.output import print_json, print_lines, print_stderr, show_progress
from lmir_es.errors import InputError


def _parse_grid(items: list[str] | None) -> dict[str, list[float]]:
    import numpy as np

    grid: dict[str, list[float]] = {}
    for name, texts in options.parse_pairs("--grid", items).items():
        for text in ",".join(texts).split(","):
            numbers = [options.parse_number("--grid", part) for part in text.split(":")]
            if len(numbers) == 3 and 2 <= numbers[2] <= 10_000:
                numbers = np.linspace(numbers[0], numbers[1], int(numbers[2])).round(9).tolist()
            elif len(numbers) > 1:
                raise InputError(
                    f"--grid takes values or FROM:TO:COUNT with COUNT from 2 to 10000, not {text!r}"
                )
            grid.setdefault(name, []).extend(numbers)
    return grid


def tune_command(
    name: options.IndexPattern,
    queries_path: options.QueriesFile,
    qrels_path: options.QrelsFile,
    experiment: ExperimentOptions,
    files: QueryFileOptions,
    access: options.IndexAccessOptions,
    models: Annotated[
        list[str] | None,
        Option(
            "--model", "-m", metavar="FAMILY", help="Such as dirichlet or bm25+rm3. [default: all]"
        ),
    ] = None,
    measure: Annotated[str, Option(help="The measure to maximise.")] = "AP",
    grid: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUES", help="Values to try: mu=100,500 or mu=100:5000:50."),
    ] = None,
    folds: Annotated[int, Option(help="The number of cross-validation folds.")] = 5,
    seed: Annotated[int, Option(help="The random seed of the folds and of grid sampling.")] = 0,
    save: Annotated[
        str | None,
        Option(metavar="NAME|FILE.json", help="Save the recommended model, for --model NAME."),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Let --save replace a saved model.")
    ] = False,
) -> None:
    """Find the best model and parameters, and cross-validate them.

    Example: lmir-es tune docs queries.tsv qrels.tsv --model dirichlet --save mine
    """
    from lmir_es.evaluation.experiments import choose_baseline
    from lmir_es.pipeline.saved_models import get_save_path

    if save:  # fail before the sweep, if the name is in use
        get_save_path(save, overwrite=overwrite)
    queries = files.read_queries(queries_path)
    qrels, index = files.read_qrels(qrels_path, queries), access.open_index(name)
    with show_progress("Queries") as progress:
        tuning = lmir_es.tune(
            index,
            queries,
            qrels,
            models,
            measure=measure,
            grid=_parse_grid(grid),
            folds=folds,
            seed=seed,
            baseline=experiment.parse_baseline() or choose_baseline(index),
            progress=progress,
            **experiment.to_arguments(),
        )
    assert tuning.comparison
    print_stderr(*tuning.notes)
    summary = {
        "Best model": tuning.model,
        f"Cross-validated {tuning.measure}": f"{tuning.cross_validated:.4f}",
        f"In-sample {tuning.measure}": f"{tuning.in_sample:.4f}",
        "Points tried": f"{len(tuning.sweep)}" + " (on a pool of documents)" * tuning.pooled,
    }
    if tuning.recommended != tuning.model:
        summary["Recommended"] = tuning.recommended or "your own query"
    if save and tuning.recommended:
        fields = access.field or ()
        path = lmir_es.save_model(save, tuning.recommended, fields=fields, overwrite=overwrite)
        print_stderr(f"Saved {tuning.recommended} in {path}")
    experiment.write_report(
        tuning.comparison,
        index,
        queries=queries,
        curves=tuning.curves,
        summary=summary,
        title=f"Tuning {name}",
    )
    if experiment.json:
        print_json(tuning.to_dict())
    else:
        print_lines(*(f"{label}: {value}" for label, value in summary.items()), "")
        print_comparison(tuning.comparison)
    if save and not tuning.recommended:
        print_stderr("Nothing was saved, because no model beat the baseline.")
        raise typer.Exit(1)
