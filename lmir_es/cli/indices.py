"""The `index` commands, which create, load and manage indices."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from lmir_es.cli import options
from lmir_es.cli.connection import ConnectionOptions
from lmir_es.cli.files import TableOptions
from lmir_es.cli.output import print_json, print_lines, print_stderr, print_table, show_progress
from lmir_es.cli.registration import create_app, register_command
from lmir_es.errors import InputError

if TYPE_CHECKING:
    from lmir_es.indexing.writing import LoadReport

IndexName = Annotated[str, Argument(metavar="NAME", help="The index.")]
Paths = Annotated[
    list[str],
    Argument(metavar="PATH...", help="Files or directories of documents, or - for stdin."),
]


@dataclass
class MappingOptions:
    """The explicit types and mappings of fields."""

    type: Annotated[
        list[str] | None,
        Option(
            metavar="FIELD=TYPE",
            help="text (searched), keyword, integer, number, date or boolean. "
            "[default: inferred from the values]",
        ),
    ] = None
    mapping: Annotated[
        str | None, Option(metavar="JSON|@FILE", help="Field mappings, for any other type.")
    ] = None

    def to_arguments(self) -> dict[str, Any]:
        """Return the `types` and `mapping` arguments. Raise `InputError` on conflicting types."""
        types = options.parse_pairs("--type", self.type)
        if conflicts := [name for name, values in types.items() if len(set(values)) > 1]:
            raise InputError(f"--type has conflicting values for {conflicts[0]!r}")
        return {
            "types": {name: values[0] for name, values in types.items()},
            "mapping": options.parse_json(self.mapping),
        }


@dataclass
class IndexDefinitionOptions(MappingOptions):
    """The mappings and settings of a new index."""

    language: Annotated[
        str | None, Option(help="default, en, zh, chars, plain, or any analyzer of the cluster.")
    ] = None
    shards: Annotated[int | None, Option(help="[default: 1]")] = None
    replicas: Annotated[int | None, Option(help="[default: 1 if there is a second node]")] = None

    def to_arguments(self) -> dict[str, Any]:
        settings = {"language": self.language, "shards": self.shards, "replicas": self.replicas}
        return super().to_arguments() | settings


@dataclass
class DocumentFileOptions(TableOptions):
    """How files of documents are parsed and split into passages."""

    title_column: Annotated[str | None, Option(help="The title column, if not detected.")] = None
    passages: Annotated[
        int | None, Option(metavar="N", help="Split texts into passages of at most N characters.")
    ] = None
    overlap: Annotated[int, Option(metavar="N", help="Overlap of passages, in characters.")] = 0
    decimal: Annotated[
        str | None,
        Option(metavar=".|,", help="The decimal separator of ambiguous numbers, such as 1.200."),
    ] = None

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Cluster.load` and `Cluster.rebuild`."""
        return {
            "encoding": self.encoding,
            "columns": self.build_columns(self.title_column),
            "passages": self.passages,
            "overlap": self.overlap,
            "decimal": self.decimal,
        }


@dataclass
class SimilarityOptions:
    """The parameters of the index's similarities, which the `engine-*` models use."""

    mu: Annotated[float | None, Option(help="The parameter of engine-dirichlet.")] = None
    lambda_: Annotated[float | None, Option("--lambda", help="The parameter of engine-jm.")] = None
    k1: Annotated[float | None, Option(help="The parameter of engine-bm25.")] = None
    b: Annotated[float | None, Option(help="The parameter of engine-bm25.")] = None


@contextlib.contextmanager
def _show_load_progress() -> Iterator[Callable[[int], None]]:
    try:
        with show_progress("Documents") as progress:
            yield progress
    except KeyboardInterrupt as interrupt:
        print_stderr(" ".join(["Interrupted.", *getattr(interrupt, "__notes__", ())]))
        raise


def _format_noun_count(count: int, noun: str = "document") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _print_load_report(
    report: "LoadReport", json: bool, summary: str | None = None, *, are_passages: bool = False
) -> None:
    if json:
        print_json({"loaded": report.loaded, **dataclasses.asdict(report)})
        return
    changes = [f"{report.replaced:,} replaced documents with the same id"] * bool(report.replaced)
    changes += [f"{report.removed:,} outdated documents were removed"] * bool(report.removed)
    details = f" ({'; '.join(changes)})" * bool(changes)
    loaded = _format_noun_count(report.loaded, "passage" if are_passages else "document")
    print_lines(summary or f"Loaded {loaded} into {report.index}{details}.", *report.notes)


def create_index(
    name: IndexName,
    definition: IndexDefinitionOptions,
    similarity: SimilarityOptions,
    connection: ConnectionOptions,
) -> None:
    """Create an empty index.

    Example: lmir-es index create articles --language en --mu 1000
    """
    cluster = connection.connect_to_cluster()
    cluster.create_index(name, **definition.to_arguments(), **vars(similarity))
    print_lines(f"Created {name}.")


def load_documents(
    name: IndexName,
    paths: Paths,
    documents: DocumentFileOptions,
    definition: IndexDefinitionOptions,
    connection: ConnectionOptions,
    prune: Annotated[
        bool, Option("--prune", help="Remove documents whose files no longer exist.")
    ] = False,
    json: options.JsonFlag = False,
) -> None:
    """Add documents to an index, creating it if it is missing. It is idempotent.

    Example: lmir-es index load docs corpus.jsonl
    """
    cluster = connection.connect_to_cluster()
    arguments = documents.to_arguments() | definition.to_arguments()
    with _show_load_progress() as progress:
        report = cluster.load(name, *paths, prune=prune, progress=progress, **arguments)
    _print_load_report(report, json, are_passages=bool(documents.passages))


def rebuild_index(
    alias: Annotated[str, Argument(metavar="ALIAS", help="The alias that searches use.")],
    paths: Paths,
    documents: DocumentFileOptions,
    definition: IndexDefinitionOptions,
    connection: ConnectionOptions,
    delete_old: Annotated[
        bool, Option("--delete-old", help="Delete the alias's previous index.")
    ] = False,
    json: options.JsonFlag = False,
) -> None:
    """Load a new index, then move an alias to it with no downtime.

    Example: lmir-es index rebuild live corpus.jsonl
    """
    cluster = connection.connect_to_cluster()
    arguments = documents.to_arguments() | definition.to_arguments()
    with _show_load_progress() as progress:
        report = cluster.rebuild(
            alias, *paths, delete_old=delete_old, progress=progress, **arguments
        )
    _print_load_report(report, json, are_passages=bool(documents.passages))


def copy_index(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Any index, alias or pattern. It is only read.")
    ],
    name: Annotated[str, Argument(metavar="NAME", help="The new index.")],
    definition: IndexDefinitionOptions,
    connection: ConnectionOptions,
    field: Annotated[str | None, Option(help="The field that becomes the text.")] = None,
    title_field: Annotated[str | None, Option(help="The field that becomes the title.")] = None,
    json: options.JsonFlag = False,
) -> None:
    """Build an lmir_es index from an existing one, with the same types and analyzers.

    Example: lmir-es index copy docs docs-en --field text --language en
    """
    cluster, arguments = connection.connect_to_cluster(), definition.to_arguments()
    with _show_load_progress() as progress:
        report = cluster.copy(
            source, name, field=field, title_field=title_field, progress=progress, **arguments
        )
    _print_load_report(report, json)


def upgrade_index(
    name: IndexName,
    fields: MappingOptions,
    connection: ConnectionOptions,
    json: options.JsonFlag = False,
) -> None:
    """Reindex into the current format, or with other field types, under the same name.

    Example: lmir-es index upgrade docs --type summary=text
    """
    cluster = connection.connect_to_cluster()
    with _show_load_progress() as progress:
        report = cluster.upgrade(name, progress=progress, **fields.to_arguments())
    reindexed = f" {report.loaded:,} documents were reindexed." * bool(report.loaded)
    _print_load_report(report, json, f"{name} is up to date.{reindexed}")


def remove_documents(
    name: IndexName,
    connection: ConnectionOptions,
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="The documents.")] = None,
    where: options.Where = None,
    json: options.JsonFlag = False,
) -> None:
    """Remove documents, by id or by value. Their passages are removed too.

    Example: lmir-es index remove docs no-such-id
    """
    cluster = connection.connect_to_cluster()
    removed = cluster.remove(name, ids or None, where=options.parse_pairs("--where", where))
    if json:
        print_json({"removed": removed})
    else:
        print_lines(f"Removed {_format_noun_count(removed)} from {name}.")


def list_indices(
    connection: ConnectionOptions,
    pattern: Annotated[str, Argument(metavar="[PATTERN]", help="An index pattern.")] = "*",
    json: options.JsonFlag = False,
) -> None:
    """List the indices. Those with a language were created by lmir_es.

    Example: lmir-es index list
    """
    infos = connection.connect_to_cluster().indices(pattern)
    if json:
        print_json(infos)
        return
    rows = [
        (
            i.name,
            _format_count(i.documents),
            _format_count(i.bytes),
            str(i.shards),
            i.language or "",
            ", ".join(i.aliases),
        )
        for i in infos
    ]
    print_table(["index", ">documents", ">bytes", ">shards", "language", "aliases"], rows)


def _format_count(value: int | None) -> str:
    return "?" if value is None else f"{value:,}"


def show_index(
    name: IndexName, connection: ConnectionOptions, json: options.JsonFlag = False
) -> None:
    """Show an index's size, analysis and engine parameters.

    Example: lmir-es index show docs
    """
    infos = connection.connect_to_cluster().indices(name)
    if json:
        print_json(infos[0] if len(infos) == 1 else infos)
        return
    for info in infos:
        properties = {
            "documents": _format_count(info.documents),
            "bytes": _format_count(info.bytes),
            "shards": str(info.shards),
            "replicas": str(info.replicas),
            "language": info.language,
            "format": str(info.format or "not created by lmir_es"),
            "engine parameters": ", ".join(f"{key}={v:g}" for key, v in info.parameters.items()),
            "text fields": ", ".join(info.text_fields),
            "other fields": ", ".join(f"{n}={t}" for n, t in info.types.items() if t != "text"),
            "aliases": ", ".join(info.aliases),
        }
        rows = [(key, value) for key, value in properties.items() if value]
        print_table(["index", info.name], rows)


def set_parameters(
    name: IndexName, similarity: SimilarityOptions, connection: ConnectionOptions
) -> None:
    """Change the engine-* models' parameters. The index is closed briefly.

    Example: lmir-es index set docs --mu 500 --k1 0.9
    """
    connection.connect_to_cluster().set_parameters(name, **vars(similarity))
    print_lines(f"Changed {name}.")


def delete_index(
    name: IndexName,
    connection: ConnectionOptions,
    force: Annotated[bool, Option("--force", help="Even if lmir_es did not create it.")] = False,
) -> None:
    """Delete one index. Wildcards and aliases are not allowed.

    Example: lmir-es index delete articles
    """
    connection.connect_to_cluster().delete_index(name, force=force)
    print_lines(f"Deleted {name}.")


index_command = create_app("Create, load and manage indices.\n\nExample: lmir-es index list")
for _command in (
    create_index,
    load_documents,
    rebuild_index,
    copy_index,
    upgrade_index,
    remove_documents,
    list_indices,
    show_index,
    set_parameters,
    delete_index,
):
    register_command(index_command, _command.__name__.partition("_")[0], _command)
