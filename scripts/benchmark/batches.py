"""`lmir-es run` against Anserini's `SearchCollection`: top 1000, on indices of one segment."""

from collections.abc import Mapping

from scripts.benchmark import corpus
from scripts.benchmark.anserini import Anserini
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import Table, format_with_ratio

_QUERY_COUNT = 1000
_QLD_OPTIONS = "-qld -qld.mu 1500"
# Each model, and the options of SearchCollection that come closest to it.
_EXACT_MODELS = {
    "dirichlet": _QLD_OPTIONS,
    "jm": "-qljm -qljm.lambda 0.3",
    "bm25": "-bm25 -bm25.k1 1.2 -bm25.b 0.75",
}
# Anserini takes only terms that occur in at most a tenth of the documents.
_FEEDBACK_MODELS = {
    "rm3(terms=10,max_df=0.1)": f"{_QLD_OPTIONS} -rm3",
    "rm3": f"{_QLD_OPTIONS} -rm3 -rm3.fbTerms 20",
}


def measure_batch(context: BenchmarkContext) -> Table:
    """Time batches of queries with the models that use no feedback."""
    return _compare_models(context, _EXACT_MODELS, context.warm_up_queries)


def measure_feedback(context: BenchmarkContext) -> Table:
    """Time batches of queries with RM3 feedback."""
    return _compare_models(context, _FEEDBACK_MODELS, context.warm_up_queries[:150])


def _compare_models(
    context: BenchmarkContext, models: Mapping[str, str], warm_up_queries: list[str]
) -> Table:
    if not context.anserini:
        raise ValueError("this section needs --anserini")
    anserini = Anserini(
        context.anserini, context.indices.create_corpus(context.document_count).parent
    )
    index_name = context.indices.create_merged(context.document_count)
    output_path = context.output_directory / "run.txt"
    # Loads Anserini's index into the page cache.
    anserini.time_search(
        context.write_queries(warm_up_queries[:150]), output_path, next(iter(models.values()))
    )
    rows = []
    for model, options in models.items():
        time_run = context.create_cli_runner(index_name, model)
        time_run(warm_up_queries)
        for label, topics in {"short": context.short_queries, "long": context.long_queries}.items():
            queries = corpus.extend_queries(topics, _QUERY_COUNT)
            lmir_seconds = time_run(queries)
            anserini_seconds = anserini.time_search(
                context.write_queries(queries), output_path, options
            )
            cells = [
                format_with_ratio(duration, duration / lmir_seconds)
                for duration in anserini_seconds
            ]
            rows.append([f"`{model}`, {label} queries", lmir_seconds, *cells])
    unit = f"Seconds for {_QUERY_COUNT:,} queries"
    return Table([unit, "`lmir-es run`", "Anserini", "Anserini's search alone"], rows)
