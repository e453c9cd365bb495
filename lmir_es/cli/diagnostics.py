"""The `verify` and `doctor` commands."""

import dataclasses
from typing import Annotated

import typer
from typer import Argument, Option

import lmir_es
from lmir_es.cli import options
from lmir_es.cli.files import QueryFileOptions
from lmir_es.cli.output import print_json, print_lines, print_stderr, print_table, show_progress
from lmir_es.cli.views import print_verification


def verify_command(
    name: options.IndexPattern,
    files: QueryFileOptions,
    access: options.IndexAccessOptions,
    queries_path: Annotated[
        str | None,
        Argument(metavar="[QUERIES]", help="Without it, queries are sampled from the documents."),
    ] = None,
    models: Annotated[
        list[str] | None, Option("--model", "-m", metavar="SPEC", help="[default: all]")
    ] = None,
    k: options.HitCount = 20,
    sample: Annotated[int, Option(help="The number of queries to check.")] = 20,
    json: options.JsonFlag = False,
) -> None:
    """Check every model's scores against the reference. Exits with 1 on a mismatch.

    Example: lmir-es verify docs queries.tsv
    """
    queries = files.read_queries(queries_path) if queries_path else None
    with show_progress("Models") as progress:
        verification = lmir_es.verify(
            access.open_index(name), queries, models, k=k, sample=sample, progress=progress
        )
    print_stderr(*verification.notes)
    if json:
        print_json({"passed": verification.passed, **dataclasses.asdict(verification)})
    else:
        print_verification(verification)
    if not verification.passed:
        raise typer.Exit(1)


def doctor_command(
    name: options.IndexPattern, access: options.IndexAccessOptions, json: options.JsonFlag = False
) -> None:
    """Report what an index supports, what is exact, and what to change. It is read-only.

    Example: lmir-es doctor docs --field text
    """
    diagnosis = lmir_es.doctor(access.open_index(name))
    if json:
        print_json(diagnosis)
    else:
        rows = map(dataclasses.astuple, diagnosis.findings)
        print_table([diagnosis.index, "", diagnosis.engine], rows)
        print_lines("", diagnosis.advice)
    if not diagnosis.can_search:
        raise typer.Exit(1)
