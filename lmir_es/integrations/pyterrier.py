"""A PyTerrier transformer."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyterrier as pt

from lmir_es.client.index import Index
from lmir_es.pipeline.saved_models import ModelLike
from lmir_es.results import Ranking

__all__ = ["LmirRetriever"]


class LmirRetriever(pt.Transformer):  # type: ignore[misc]
    """A PyTerrier transformer that retrieves for a query frame, and reranks a result frame.

    Args:
        index: The index.
        model: The model's spec.
        num_results: The number of hits per query, when retrieving.
        metadata: The `_source` fields to add as columns.
        **options: Further arguments of `Index.run` and `Index.rerank`, such as `where`.
    """

    def __init__(
        self,
        index: Index,
        model: ModelLike = "auto",
        *,
        num_results: int = 1000,
        metadata: Sequence[str] = (),
        **options: Any,
    ) -> None:
        self.index = index
        self.model = model
        self.num_results = num_results
        self.metadata = [name for name in metadata if name != "docno"]
        self.options = options

    def __repr__(self) -> str:
        return f"LmirRetriever({self.index.name!r}, {self.model!r})"

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Return the result frame for `inp`, a query frame or a result frame."""
        with pt.validate.any(inp) as accepted:
            accepted.query_frame(["query"])
            accepted.result_frame(["query"])
        keys = ["qid", "docno"] if "docno" in inp else ["qid"]
        frame = inp.astype(dict.fromkeys(keys, str)).drop_duplicates(keys)
        rankings = dict(self._rank_queries(frame))
        rows = [
            (qid, hit.id, hit.score, rank, *map((hit.source or {}).get, self.metadata))
            for qid, ranking in rankings.items()
            for rank, hit in enumerate(ranking)
        ]
        hits = pd.DataFrame(rows, columns=["qid", "docno", "score", "rank", *self.metadata])
        hits = hits.astype({"qid": str, "docno": str, "score": float, "rank": int})
        if any(ranking.corrections for ranking in rankings.values()):
            hits["corrections"] = [dict(rankings[qid].corrections) for qid in hits["qid"]]
        input_columns = [name for name in frame if name in keys or name not in hits]
        return hits.merge(frame[input_columns], on=keys, how="left")

    def _rank_queries(self, frame: pd.DataFrame) -> Iterator[tuple[str, Ranking]]:
        options = {"source": self.metadata or False, **self.options}
        if "docno" in frame:
            for qid, rows in frame.groupby("qid", sort=False):
                query, ids = rows["query"].iloc[0], list(rows["docno"])
                yield qid, self.index.rerank(query, ids, self.model, **options)
        elif len(frame):
            queries = dict(zip(frame["qid"], frame["query"], strict=True))
            yield from self.index.run(queries, self.model, self.num_results, **options)
