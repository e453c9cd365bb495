"""The `demo` command."""

import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

import lmir_es
from lmir_es import local
from lmir_es.cli.connection import ConnectionOptions
from lmir_es.cli.output import print_lines, print_table
from lmir_es.cli.views import print_explanation, print_ranking, print_verification
from lmir_es.errors import InputError

SAMPLE_DIRECTORY = Path(__file__).parent / "sample"
_INDEX_NAME = "lmir-demo"
_MODELS = ("engine-bm25", "engine-dirichlet", "dirichlet", "jm", "bim", "auto")


def demo_command(
    connection: ConnectionOptions,
    files: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Only copy the sample files to this directory."),
    ] = None,
) -> None:
    """Index a small English and Chinese sample, rank it, explain a score and verify them all.

    Example: lmir-es demo
    """
    if files:
        _copy_sample(files)
        return
    is_local = not connection.url and not os.environ.get("LMIR_ES_URL")
    if is_local:
        local.start()  # unlike other commands, even without network isolation
    cluster = connection.connect_to_cluster()
    # An existing index of this name is reused, and never overwritten unless it is empty.
    if not any(
        info.name == _INDEX_NAME and info.documents != 0
        for info in cluster.indices(f"{_INDEX_NAME}*")
    ):
        cluster.load(_INDEX_NAME, SAMPLE_DIRECTORY / "corpus.jsonl")
    index = cluster.index(_INDEX_NAME)
    for query in ("why is the sea blue", "蓝色大海"):
        print_lines(f"== The models side by side: {query}", "")
        rankings = [index.search(query, model, k=4) for model in _MODELS]
        rows = [
            [model, *(f"{hit.id} {hit.score:.3f}" for hit in ranking)]
            for model, ranking in zip(_MODELS, rankings, strict=True)
        ]
        print_table(["model", "1st", "2nd", "3rd", "4th"], rows)
        print_lines("")
    print_lines("== Feedback finds documents that lack the query term: 熊猫", "")
    print_ranking(index, index.search("熊猫", "bm25+rm3", k=4, source=True))
    print_lines("", "== A score explained: blue sea water", "")
    for hit in index.search("blue sea water", "dirichlet", k=3)[-1:]:
        print_explanation(index.explain("blue sea water", hit, "dirichlet"))
    print_lines("", "== The scores against the reference implementation", "")
    verification = lmir_es.verify(
        index, SAMPLE_DIRECTORY / "queries.tsv", (*_MODELS, "mle", "kl", "bm25")
    )
    print_verification(verification)
    print_lines("", f'Next: lmir-es search {_INDEX_NAME} "green tea"')
    if is_local:
        print_lines("The local server keeps running until: lmir-es local stop")
    if not verification.passed:
        raise typer.Exit(1)


def _copy_sample(directory: Path) -> None:
    names = ["corpus.jsonl", "queries.tsv", "qrels.tsv"]
    if existing := [name for name in names if (directory / name).exists()]:
        raise InputError(f"{directory / existing[0]} already exists")
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        shutil.copyfile(SAMPLE_DIRECTORY / name, directory / name)
    print_lines(
        f"Wrote {', '.join(names)} to {directory.resolve()}. The judgements are model-labelled."
    )
