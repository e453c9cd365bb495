"""The `search`, `explain`, `rerank`, `run` and `fuse` commands."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Argument, Option

import lmir_es
from lmir_es.cli import options
from lmir_es.cli.files import QueryFileOptions
from lmir_es.cli.output import print_json, print_stderr, show_progress
from lmir_es.cli.views import format_corrections, print_explanation, print_ranking
from lmir_es.errors import InputError
from lmir_es.pipeline.page.options import has_page_options
from lmir_es.pipeline.page.snippets import add_snippets
from lmir_es.pipeline.request import SearchRequest
from lmir_es.results import Ranking

FirstStage = Annotated[
    str | None,
    Option(
        metavar="JSON|@FILE",
        help='Rerank the hits of this query DSL, where "{{query}}" is the query text.',
    ),
]
OutputPath = Annotated[str, Option("--output", "-o", metavar="FILE", help="The TREC run to write.")]
RunTag = Annotated[str | None, Option(help="The run's tag, its last column. [default: the model]")]


@dataclass
class QueryOptions(options.FilterOptions):
    """The model, feedback documents and extra terms of a single query."""

    model: options.ModelSpec = "auto"
    relevant: Annotated[
        list[str] | None, Option(metavar="ID", help="A document known to be relevant.")
    ] = None
    term: Annotated[
        list[str] | None, Option(metavar="TEXT=WEIGHT", help="Add weighted text to the query.")
    ] = None

    def build_query(self, text: str) -> dict[str, float]:
        """Return the weighted query of `text` and each `--term`."""
        query = {text: 1.0}
        for term, weights in options.parse_pairs("--term", self.term).items():
            weight = sum(options.parse_number("--term", value) for value in weights)
            query[term] = query.get(term, 0) + weight
        return query

    def to_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that `Index.search`, `rerank` and `explain` share."""
        return {"model": self.model, "relevant": self.relevant or (), **self.parse_filters()}


@dataclass
class OutputOptions:
    """The format in which a ranking is printed."""

    json: options.JsonFlag = False
    source: Annotated[bool, Option("--source", help="Include each _source in the JSON.")] = False
    dsl: Annotated[
        bool, Option("--dsl", help="Print the expanded query as query DSL, not the hits.")
    ] = False

    def print_result(
        self, index: "lmir_es.Index", ranking: Ranking, query: QueryOptions, text: str
    ) -> None:
        """Print `ranking`, the result of `text` and `query` on `index`."""
        if self.dsl:
            print_json({"query": ranking.to_dsl()})
            if ranking.corrections:
                print_stderr(f"Corrected: {format_corrections(ranking.corrections)}")
        elif self.json:
            print_json(ranking.to_dict())
        else:
            # Highlighted in a separate request, so that the table has the same hits as --json.
            if ranking and not ranking.highlights:
                request = SearchRequest(index._cache, query.model, 1, **query.parse_filters())
                plan = add_snippets(request, query.build_query(text), ranking)
                ranking = index._driver.run(plan)
            print_ranking(index, ranking)


@dataclass
class PagingOptions:
    """The options that make a search return a results page."""

    offset: Annotated[int | None, Option(metavar="N", help="Skip this many hits.")] = None
    total: Annotated[bool, Option("--total", help="Count the total hits.")] = False
    highlight: Annotated[bool, Option("--highlight", help="Add highlights to the JSON.")] = False
    facet: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Count the hits by this field's values.")
    ] = None
    collapse: Annotated[
        str | None, Option(metavar="FIELD", help="Keep the top hit for each value of this field.")
    ] = None
    min_match: Annotated[
        str | None, Option(metavar="N|N%", help="How many query terms a hit must contain.")
    ] = None
    prefix: Annotated[bool, Option("--prefix", help="Match the last term as a prefix.")] = False
    syntax: Annotated[
        bool, Option("--syntax", help='Parse "phrases", +required and -excluded terms.')
    ] = False

    def to_arguments(self, output: OutputOptions) -> dict[str, Any]:
        """Return the keyword arguments of `Index.search` that fetch what `output` prints."""
        arguments: Any = asdict(self)
        arguments["facets"] = arguments.pop("facet")
        if not (output.dsl or output.json) and has_page_options(arguments):
            return dict(arguments, highlight=True, source=True)
        return dict(arguments, source=output.source)


def search_command(
    name: options.IndexPattern,
    text: options.QueryText,
    query: QueryOptions,
    output: OutputOptions,
    paging: PagingOptions,
    access: options.IndexAccessOptions,
    k: options.HitCount = 10,
    first_stage: FirstStage = None,
) -> None:
    """Search an index with one query.

    Example: lmir-es search docs "blue sea" --model "dirichlet(mu=1500)" -k 5
    """
    index = access.open_index(name)
    ranking = index.search(
        query.build_query(text),
        k=k,
        first_stage=options.parse_json(first_stage or None),
        **paging.to_arguments(output),
        **query.to_arguments(),
    )
    output.print_result(index, ranking, query, text)


def rerank_command(
    name: options.IndexPattern,
    text: options.QueryText,
    ids: Annotated[list[str], Argument(metavar="ID...", help="The documents to score.")],
    query: QueryOptions,
    output: OutputOptions,
    access: options.IndexAccessOptions,
) -> None:
    """Score the given documents in Python, with the whole index's statistics.

    Example: lmir-es rerank docs "blue sea" sea-1 sea-2 sky-1 --model bm25
    """
    index = access.open_index(name)
    ranking = index.rerank(
        query.build_query(text), ids, source=output.source, **query.to_arguments()
    )
    output.print_result(index, ranking, query, text)


def explain_command(
    name: options.IndexPattern,
    text: options.QueryText,
    id: Annotated[str, Argument(metavar="ID", help="The document.")],
    query: QueryOptions,
    access: options.IndexAccessOptions,
    json: options.JsonFlag = False,
) -> None:
    """Show each term's score contribution, and why the engine's score differs.

    Example: lmir-es explain docs "blue sea" sea-1 --model dirichlet
    """
    index = access.open_index(name)
    explanation = index.explain(query.build_query(text), id, **query.to_arguments())
    if json:
        print_json(explanation.to_dict())
    else:
        print_explanation(explanation)


def run_command(
    name: options.IndexPattern,
    queries_path: options.QueriesFile,
    filters: options.FilterOptions,
    files: QueryFileOptions,
    access: options.IndexAccessOptions,
    model: options.ModelSpec = "auto",
    k: options.HitCount = 1000,
    output: OutputPath = "-",
    tag: RunTag = None,
    first_stage: FirstStage = None,
    judged: Annotated[
        str | None,
        Option(metavar="QRELS", help="Judgements for feedback. Their documents are excluded."),
    ] = None,
    skip_own_id: Annotated[
        bool, Option("--skip-own-id", help="Exclude the hit whose id equals the query's.")
    ] = False,
    by_document: Annotated[
        bool, Option("--by-document", help="Rank each document by its best passage.")
    ] = False,
) -> None:
    """Search with a file of queries, and write a TREC run.

    Example: lmir-es run docs queries.tsv --model "bm25+rm3" -o rm3.run
    """
    from lmir_es.evaluation.passages import PassageMap
    from lmir_es.evaluation.runs import run_with_exclusions
    from lmir_es.formats import write_run
    from lmir_es.pipeline.saved_models import resolve_model

    queries, stage = files.read_queries(queries_path), resolve_model(model)
    qrels = files.read_qrels(judged, queries) if judged else {}
    index = access.open_index(name)
    excluded = {id_: [*qrels.get(id_, ()), *[id_] * skip_own_id] for id_ in queries}
    relevant = {id_: [doc for doc in grades if grades[doc] > 0] for id_, grades in qrels.items()}
    passages = PassageMap(index) if by_document or judged or skip_own_id else None
    if passages:
        excluded, relevant = map(passages.expand_documents, (excluded, relevant))
    arguments = {"first_stage": options.parse_json(first_stage or None), **filters.parse_filters()}

    def rank_batch(batch: Mapping[str, Any], depth: int) -> Iterator[tuple[str, Ranking]]:
        return run_with_exclusions(
            index, batch, stage, depth, excluded, relevant=relevant, **arguments
        )

    if passages and by_document:
        rankings = passages.rank_documents(rank_batch, queries, k)
    else:
        rankings = rank_batch(queries, k)
    query_counts = {"with no hits": 0, "not proven": 0}
    corrections: list[str] = []

    def iterate_results() -> Iterator[tuple[str, list[str], list[float]]]:
        for completed, (id_, ranking) in enumerate(rankings, 1):
            ids = ranking.ids
            if len(set(ids)) < len(ids):
                raise InputError(
                    f"query {id_!r}: two indices of {name!r} share an id, but the document ids "
                    "of a run must be unique"
                )
            query_counts["with no hits"] += not ids
            query_counts["not proven"] += not ranking.proven
            if ranking.corrections:
                corrections.append(f"Corrected in {id_}: {format_corrections(ranking.corrections)}")
            progress(completed, len(queries))
            yield id_, ids, ranking.scores

    with show_progress("Queries") as progress:
        line_count = write_run(output, iterate_results(), tag or str(stage))
    summary = [f"{len(queries):,} queries, {line_count:,} lines"]
    summary += [f"{count:,} {label}" for label, count in query_counts.items() if count]
    print_stderr(*corrections, "; ".join(summary))


def fuse_command(
    run_paths: Annotated[list[str], Argument(metavar="RUN...", help="Run files, from any system.")],
    method: Annotated[str, Option(help="rrf, rrf(k=20) or combsum.")] = "rrf",
    weight: Annotated[list[float] | None, Option(help="One weight per run, in order.")] = None,
    k: options.HitCount = 1000,
    output: OutputPath = "-",
    tag: RunTag = None,
    encoding: options.Encoding = None,
) -> None:
    """Fuse runs into one.

    Example: lmir-es fuse bm25.run rm3.run -o fused.run
    """
    from lmir_es.formats import read_run, write_run

    runs = [read_run(path, encoding=encoding) for path in run_paths]
    for path, run in zip(run_paths, runs, strict=True):
        score_lists = [[*hits.values()] for hits in run.values() if len({*hits.values()}) > 1]
        if score_lists and all(scores == sorted(scores) for scores in score_lists):
            raise InputError(
                f"{path}: every query's scores ascend, as distances do, but a higher score ranks "
                "first in a run; negate distances, or list the highest score first"
            )

    def fuse_query(query_id: str) -> tuple[str, list[str], list[float]]:
        hits = (run.get(query_id, {}).items() for run in runs)
        rankings = [sorted(pairs, key=lambda pair: pair[::-1], reverse=True) for pairs in hits]
        fused = lmir_es.fuse(rankings, method, k, weights=weight or None)
        return query_id, fused.ids, fused.scores

    query_ids = dict.fromkeys(query_id for run in runs for query_id in run)
    write_run(output, map(fuse_query, query_ids), tag or method)
