"""The options for reading files of documents, queries and judgements."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from lmir_es.cli.options import Encoding
from lmir_es.errors import InputError

if TYPE_CHECKING:
    from lmir_es.formats import Columns, Qrels


@dataclass
class TableOptions:
    """The encoding and the columns of a tabular file."""

    encoding: Encoding = None
    id_column: Annotated[str | None, Option(help="The id column, if not detected.")] = None
    text_column: Annotated[str | None, Option(help="The text column, if not detected.")] = None

    def build_columns(self, title_column: str | None = None) -> "Columns":
        """Return the id and text columns, with `title_column`."""
        from lmir_es.formats import Columns

        return Columns(self.id_column, title_column, self.text_column)


@dataclass
class QueryFileOptions(TableOptions):
    """How files of queries and judgements are parsed."""

    topic_field: Annotated[
        str, Option(help="The field of TREC topics: title, description or narrative.")
    ] = "title"
    grades: Annotated[
        str | None,
        Option(metavar="LABEL=N,...", help="The grade of each judgement label, as good=2,bad=0."),
    ] = None
    qrels_columns: Annotated[
        str | None,
        Option(metavar="QUERY,DOCUMENT,GRADE", help="The judgements' columns, if not detected."),
    ] = None

    def read_qrels(self, path: str, query_ids: Iterable[str] = ()) -> "Qrels":
        """Read the judgements in `path`, with topic numbers formatted as in `query_ids`."""
        from lmir_es.formats import read_qrels

        grades = {}
        for item in self.grades.split(",") if self.grades else ():
            if not (match := re.fullmatch(r"(.+)= *(-?\d{1,7}) *", item)):
                raise InputError(f"--grades takes LABEL=N with an integer N, not {item!r}")
            grades[match[1]] = int(match[2])
        columns = self.qrels_columns.split(",") if self.qrels_columns else None
        return read_qrels(
            path, encoding=self.encoding, columns=columns, grades=grades, queries=query_ids
        )

    def read_queries(self, path: str) -> dict[str, str]:
        """Return the text of each query in `path`, by id."""
        from lmir_es.formats import read_queries

        return read_queries(
            path, encoding=self.encoding, columns=self.build_columns(), topic_field=self.topic_field
        )
