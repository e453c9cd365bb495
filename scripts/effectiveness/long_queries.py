"""Long queries made from a collection's own relevant documents."""

import random
from collections.abc import Sequence
from itertools import cycle, islice
from typing import NamedTuple

import msgspec

import lmir_es
from scripts.effectiveness.datasets import Dataset

COLLECTIONS = ("cranfield", "cisi", "npl", "cacm")
QUERY_COUNT = 150
_MIN_OTHER_RELEVANT = 2


class LongQuery(NamedTuple):
    """A query that is the concatenation of relevant documents."""

    text: str
    source_ids: list[str]
    """The documents that `text` consists of, which are excluded from the ranking and the qrels."""
    relevant_ids: list[str]


def create_queries(dataset: Dataset, document_count: int) -> list[LongQuery]:
    """Return queries that each join `document_count` relevant documents, cycling over topics."""
    with (dataset.directory / "corpus.jsonl").open("rb") as lines:
        rows = map(msgspec.json.decode, lines)
        texts = {row["_id"]: f"{row.get('title', '')}. {row['text']}" for row in rows}
    topics = [
        sorted(id_ for id_, grade in grades.items() if grade > 0 and id_ in texts)
        for grades in dataset.qrels.values()
    ]
    eligible_topics = [ids for ids in topics if len(ids) >= document_count + _MIN_OTHER_RELEVANT]
    generator, queries = random.Random(0), []
    for relevant in islice(cycle(eligible_topics), QUERY_COUNT):
        ids = generator.sample(relevant, document_count)
        remaining_ids = [id_ for id_ in relevant if id_ not in ids]
        queries.append(LongQuery(" ".join(texts[id_] for id_ in ids), ids, remaining_ids))
    return queries


def measure_ndcg(index: lmir_es.Index, queries: Sequence[LongQuery], model: str) -> float:
    """Return the nDCG@10 of `model` on `queries`."""
    run, qrels = {}, {}
    for number, (text, source_ids, relevant_ids) in enumerate(queries):
        exclusion_filter = {"bool": {"must_not": {"ids": {"values": source_ids}}}}
        ranking = index.search(text, model, filter=exclusion_filter)
        run[str(number)] = dict(zip(ranking.ids, ranking.scores, strict=True))
        qrels[str(number)] = dict.fromkeys(relevant_ids, 1)
    return lmir_es.evaluate(qrels, run, ["nDCG@10"]).overall["nDCG@10"]
