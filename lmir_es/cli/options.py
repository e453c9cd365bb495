"""The arguments and options that several commands share, and the parsers of their values."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from typer import Argument, Option

import lmir_es
from lmir_es.cli.connection import ConnectionOptions
from lmir_es.errors import InputError

if TYPE_CHECKING:
    from lmir_es.pipeline.request import SearchOptions

IndexPattern = Annotated[str, Argument(metavar="NAME", help="The index, alias or pattern.")]
QueryText = Annotated[str, Argument(metavar="QUERY", help="The query, as plain text.")]
QueriesFile = Annotated[
    str, Argument(metavar="QUERIES", help="A file of queries, or - to read stdin.")
]
QrelsFile = Annotated[str, Argument(metavar="QRELS", help="A file of relevance judgements.")]
ModelSpec = Annotated[
    str,
    Option(
        "--model",
        "-m",
        metavar="SPEC",
        help="Such as dirichlet(mu=1500), bm25+rm3, or the name of a saved model.",
    ),
]
HitCount = Annotated[int, Option("-k", metavar="N", help="The number of hits per query.")]
JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
Encoding = Annotated[
    str | None, Option(help="The files' encoding, if not UTF-8 or UTF-16 with a BOM.")
]
Where = Annotated[
    list[str] | None, Option(metavar="FIELD=VALUE", help="Only documents with this field value.")
]


def parse_json(text: str | None) -> Any:
    """Decode `text`, or the file that `@path` names. Raise `InputError` if it is not JSON."""
    if text is None:
        return None
    from lmir_es.formats import read_json

    try:
        return read_json(text[1:]) if text.startswith("@") else msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise InputError(f"expected JSON or @FILE, got {text!r:.60}: {error}") from None


def parse_pairs(option: str, items: list[str] | None) -> dict[str, list[str]]:
    """Group the NAME=VALUE `items` of `option` by name. Raise `InputError` on any other form."""
    values_by_name: dict[str, list[str]] = {}
    for item in items or ():
        name, separator, value = item.partition("=")
        if not name or not separator:
            raise InputError(f"{option} takes NAME=VALUE, not {item!r}")
        values_by_name.setdefault(name, []).append(value)
    return values_by_name


def parse_number(option: str, text: str) -> float:
    """Return `text` as a float, or raise an `InputError` that names `option`."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{option} needs a number, not {text!r}") from None


@dataclass
class IndexAccessOptions(ConnectionOptions):
    """The connection, and how an index is opened for searching."""

    field: Annotated[
        list[str] | None,
        Option(help="A text field to rank; repeatable. [default: all for auto, else text]"),
    ] = None
    budget: Annotated[
        int | None,
        Option(help="Rescore at most this many candidates, even if the top k is then unproven."),
    ] = None

    def open_index(self, name: str) -> "lmir_es.Index":
        """Connect, and return the index, alias or pattern `name`."""
        return self.connect_to_cluster().index(name, self.field, budget=self.budget)


@dataclass
class FilterOptions:
    """The filters and synonyms that apply to every query."""

    where: Where = None
    filter: Annotated[
        list[str] | None, Option(metavar="JSON|@FILE", help="Query DSL that hits must match.")
    ] = None
    synonym: Annotated[
        list[str] | None, Option(metavar="WORD=OTHER", help="Add OTHER to queries with WORD.")
    ] = None

    def parse_filters(self) -> "SearchOptions":
        """Return the `where`, `filter` and `synonyms` arguments of `Index.search`."""
        return {
            "where": parse_pairs("--where", self.where),
            "filter": [parse_json(text) for text in self.filter or ()],
            "synonyms": parse_pairs("--synonym", self.synonym),
        }
