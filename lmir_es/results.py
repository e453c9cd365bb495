"""The result types: rankings, hits and explanations."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, overload

from msgspec import Struct

from lmir_es.errors import UnsupportedError
from lmir_es.models.scorer import ScoreScale
from lmir_es.patterns import Pattern

ScoringPath: TypeAlias = Literal["cluster", "reranker", "engine", "fusion", "outside"]


class DocumentLocation(Struct, frozen=True, order=True, gc=False):
    """Where a document is stored. `version` is 0 if it was not requested."""

    index_name: str
    routing: str = ""
    version: int = 0
    seq_no: int = -1

    def without_version(self) -> "DocumentLocation":
        """Return the location without its version and sequence number."""
        return DocumentLocation(self.index_name, self.routing) if self.version else self


class ScoredDocument(Struct, frozen=True, order=True, gc=False):
    """An internal hit. Descending order is the ranking order: by score, then by id.

    A batch creates millions, so the garbage collector does not track them.
    """

    score: float
    id: str
    location: DocumentLocation

    @property
    def key(self) -> tuple[str, DocumentLocation]:
        """The id and location, which identify one version of one document."""
        return self.id, self.location

    @property
    def index_key(self) -> tuple[str, str]:
        """The id and index name, which are the same in every response that has the document."""
        return self.id, self.location.index_name

    @property
    def routed_key(self) -> tuple[str, str, str]:
        """The id, index name and routing. With custom routing, an index can have an id twice."""
        return self.id, self.location.index_name, self.location.routing

    def with_score(self, score: float) -> "ScoredDocument":
        """Return the same document with `score`."""
        return ScoredDocument(score, self.id, self.location)


class Term(str):
    """An indexed term. In a query, it is not analyzed again."""

    __slots__ = ()


class MatchCriteria(NamedTuple):
    """What defines a ranking's matches: its terms in `fields`, its `parts`, or a `clause`."""

    fields: Mapping[str, float] = {}
    needs_every_term: bool = False
    parts: Sequence["Ranking"] = ()
    clause: Mapping[str, Any] | None = None
    filters: Sequence[Mapping[str, Any]] = ()


class RankingOrigin(NamedTuple):
    """The driver and `SearchRequest` of a search, through which `fuse` fetches more sources."""

    driver: Any
    request: Any

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()  # a connection cannot be pickled or copied


@dataclass(frozen=True, slots=True)
class Hit:
    """One result. `normalized` maps `score` monotonically into [0, 1], for use with a threshold."""

    id: str
    score: float
    normalized: float
    index: str
    source: Mapping[str, Any] | None = None
    highlights: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(Sequence[Hit]):
    """The hits, best first, and how they were computed."""

    model: str
    path: ScoringPath
    """The source of the scores: lmir_es's scripts, Python, the engine's similarity, or fusion."""
    proven: bool
    """True if no omitted document can outrank the last hit."""
    exact_statistics: bool = True
    """False where deleted documents could not be subtracted from the collection's totals."""
    terms: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The weighted query of the last pass."""
    expansion: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The part of `terms` that feedback added."""
    unseen: tuple[str, ...] = ()
    """Query terms that no document within the filter contains, and that were dropped."""
    corrections: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """From each misspelled word to the correction that was searched for."""
    missing: tuple[str, ...] = ()
    """Candidates given to `rerank` that the index lacks, or that the filter excludes;
    and the ids from a retriever that the index lacks."""
    notes: tuple[str, ...] = ()
    offset: int = 0
    """The number of hits before this page."""
    total: int | None = None
    """The number of hits that paging can reach, or None if it was not requested."""
    facets: Mapping[str, Mapping[Any, int]] = dataclasses.field(default_factory=dict)

    # Internal to lmir_es. `repr=False` keeps them out of `to_dict`.
    scored_documents: Sequence[ScoredDocument] = dataclasses.field(default=(), repr=False)
    scale: ScoreScale = dataclasses.field(default=ScoreScale(), repr=False)
    sources: Sequence[Mapping[str, Any] | None] = dataclasses.field(default=(), repr=False)
    highlights: Sequence[Mapping[str, Sequence[str]]] = dataclasses.field(default=(), repr=False)
    match_criteria: MatchCriteria = dataclasses.field(default=MatchCriteria(), repr=False)
    origin: RankingOrigin | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def ids(self) -> list[str]:
        """The hits' ids, best first."""
        return [document.id for document in self.scored_documents]

    @property
    def scores(self) -> list[float]:
        """The hits' scores, best first."""
        return [document.score for document in self.scored_documents]

    @functools.cached_property
    def hits(self) -> list[Hit]:
        """The hits, best first."""
        sources = self.sources or [None] * len(self)
        highlights = self.highlights or [{} for _ in sources]
        return [
            Hit(
                document.id,
                document.score,
                self.scale(document.score),
                document.location.index_name,
                source,
                snippets,
            )
            for document, source, snippets in zip(
                self.scored_documents, sources, highlights, strict=True
            )
        ]

    def with_documents(self, documents: Sequence[ScoredDocument]) -> "Ranking":
        """Return a copy whose hits are `documents`. Internal to lmir_es."""
        return dataclasses.replace(self, scored_documents=documents)

    def find_index(self, document: ScoredDocument) -> int | None:
        """Return the index of `document` among the hits, or None. Internal to lmir_es."""
        keys = (hit.index_key for hit in self.scored_documents)
        return next((index for index, key in enumerate(keys) if key == document.index_key), None)

    def __len__(self) -> int:
        return len(self.scored_documents)

    def __iter__(self) -> Iterator[Hit]:
        return iter(self.hits)

    @overload
    def __getitem__(self, index: int) -> Hit: ...
    @overload
    def __getitem__(self, index: slice) -> list[Hit]: ...
    def __getitem__(self, index: int | slice) -> Hit | list[Hit]:
        return self.hits[index]

    def __repr__(self) -> str:
        top_hits = [
            f"{document.id!r}: {document.score:.4f}" for document in self.scored_documents[:3]
        ]
        hits = ", ".join(top_hits + ["..."] * (len(self) > 3))
        return f"<Ranking {self.model}, {len(self)} hits {{{hits}}}>"

    def to_dsl(self) -> dict[str, Any]:
        """Return query DSL for the same search with the engine's own similarity.

        It has the same filter, and matches the documents that contain a query term. Feedback terms
        only add to their scores.
        """
        criteria = self.match_criteria
        by_term = {
            term: [
                _build_term_query(field, term, weight * boost)
                for field, boost in criteria.fields.items()
            ]
            for term, weight in self.terms.items()
        }
        original = [clauses for term, clauses in by_term.items() if term not in self.expansion]
        added = [clause for term in self.expansion for clause in by_term[term]]
        if criteria.parts:
            should = [part.to_dsl() for part in criteria.parts]
        elif criteria.clause:
            should = [dict(criteria.clause)]
        else:
            should = [clause for clauses in original for clause in clauses]
        if not (should := [clause for clause in should if "match_none" not in clause]):
            return {"match_none": {}}
        minimum = len(should) if criteria.needs_every_term and not criteria.clause else 1
        query: dict[str, Any] = {"should": should, "minimum_should_match": minimum}
        if added:
            query = {"must": {"bool": query}, "should": added}
        return {"bool": query | ({"filter": list(criteria.filters)} if criteria.filters else {})}

    def _list_records(self) -> list[dict[str, Any]]:
        extras = {"source": self.sources, "highlights": self.highlights}
        keys = ["id", "score", "normalized", "index", *(key for key in extras if extras[key])]
        return [{key: getattr(hit, key) for key in keys} for hit in self]

    def to_dict(self) -> dict[str, Any]:
        """Return the hits and the other attributes, ready to encode as JSON."""
        public = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.repr}
        weights = {
            name: {str(term): weight for term, weight in public[name].items()}
            for name in ("terms", "expansion")
        }
        return {
            "hits": self._list_records(),
            **public,
            **weights,
            "unseen": tuple(map(str, self.unseen)),
        }

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each hit. `rank` counts from 1.

        Raises:
            UnsupportedError: pandas is not installed.
        """
        try:
            import pandas
        except ImportError:
            raise UnsupportedError("a data frame needs pandas: pip install pandas") from None
        columns = None if self else ["id", "score", "normalized", "index"]
        frame = pandas.DataFrame(self._list_records(), columns=columns)
        frame.insert(0, "rank", range(self.offset + 1, self.offset + len(self) + 1))
        if self.corrections:
            frame["corrections"] = [dict(self.corrections) for _ in self.scored_documents]
        return frame


def _build_term_query(field: str, term: str, boost: float) -> dict[str, Any]:
    if isinstance(term, Pattern):
        return {"intervals": {field: term.rule | {"boost": boost}}}
    return {"term": {field: {"value": str(term), "boost": boost}}}


@dataclass(frozen=True, slots=True)
class TermShare:
    """One query term. With several fields, `freq` and the statistics are the longest field's."""

    term: str
    weight: float
    freq: int
    doc_freq: int
    total_freq: int
    probability: float
    share: float
    engine_share: float | None = None


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """A document's score as a sum of shares: of `terms` and `signals`, or of fused `parts`."""

    id: str
    model: str
    score: float
    length: int = 0
    documents: int = 0
    tokens: int = 0
    terms: tuple[TermShare, ...] = ()
    fields: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """The sum of the terms' shares, split by field."""
    signals: Mapping[str, float] = dataclasses.field(default_factory=dict)
    """By signal name, the value added to the terms' shares."""
    unseen: tuple[str, ...] = ()
    corrections: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    textbook_model: str | None = None
    """The model behind `terms[i].share`; it differs from `model` for an `engine-*` model."""
    engine_model: str | None = None
    engine_score: float | None = None
    departures: tuple[str, ...] = ()
    """The reasons why the engine's score differs from the textbook model's."""
    parts: tuple["Explanation", ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes in JSON types. The log of probability 0 becomes None."""
        return dataclasses.asdict(
            self, dict_factory=lambda items: {k: None if v == -math.inf else v for k, v in items}
        )
