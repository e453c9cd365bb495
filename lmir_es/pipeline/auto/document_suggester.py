"""Replaces the term suggester under document-level security, with fuzzy queries and term vectors.

Elasticsearch rejects suggesters there, and in OpenSearch's, hidden terms displace visible ones.
"""

from collections.abc import Mapping

from rapidfuzz.distance import OSA

from lmir_es.dsl.builders import all_of
from lmir_es.errors import AccessError, ClusterError, UnavailableError
from lmir_es.json_values import Json
from lmir_es.results import DocumentLocation, ScoredDocument
from lmir_es.retrieval.searcher import FilteredSearcher
from lmir_es.transport.plan import Plan, run_concurrently

_DEFAULT_MAX_EDITS = 2
_DOCUMENTS_PER_SEARCH = 10
_MAX_SEARCHES = 4  # per edit distance; each skips the documents with a term that was found


def suggest_from_documents(
    searcher: FilteredSearcher, suggesters_by_field: Mapping[str, Json]
) -> Plan[Json]:
    """Return what `FilteredSearcher.suggest_terms` would, from the visible documents."""
    suggesters = dict(item for group in suggesters_by_field.values() for item in group.items())
    entries = yield from run_concurrently(
        _run_suggester(searcher, suggester["text"], suggester["term"])
        for suggester in suggesters.values()
    )
    return dict(zip(suggesters, entries, strict=True))


def _run_suggester(searcher: FilteredSearcher, text: str, options: Json) -> Plan[list[Json]]:
    field, stems = options["field"], [text]
    if options.get("analyzer") != "keyword":
        stems = [token.term for token in (yield from searcher.analyze(field, text))]
    entries = []
    for stem in stems:
        max_edits = options.get("max_edits", _DEFAULT_MAX_EDITS)
        if len(stem) < options["min_word_length"] or searcher.fields[field].unscorable_reason:
            max_edits = 0
        # Distances are searched separately, so that frequent far terms do not displace near ones.
        groups = yield from run_concurrently(
            _find_near_terms(searcher, field, stem, edits) for edits in range(1, max_edits + 1)
        )
        terms = sorted(set().union(*groups) - {stem})
        entries.append({"text": stem, "options": [{"text": term} for term in terms]})
    return entries


def _find_near_terms(
    searcher: FilteredSearcher, field: str, stem: str, max_edits: int
) -> Plan[set[str]]:
    # The default rewrite keeps only the 50 nearest terms, which can all be hidden.
    fuzzy = {"value": stem, "fuzziness": max_edits, "prefix_length": 1, "rewrite": "constant_score"}
    sort = [searcher.schema.get_stable_sort()]
    body = {
        "size": _DOCUMENTS_PER_SEARCH,
        "sort": sort,
        "_source": False,
        "track_total_hits": False,
    }
    terms: set[str] = set()
    for _ in range(_MAX_SEARCHES):
        query = all_of([{"fuzzy": {field: fuzzy}}], must_not={"terms": {field: sorted(terms)}})
        try:
            hits = (yield from searcher.search(query, body))["hits"]["hits"]
        except (AccessError, UnavailableError):
            raise
        except ClusterError:  # search.allow_expensive_queries is off
            break
        documents = [
            ScoredDocument(
                0.0, hit["_id"], DocumentLocation(hit["_index"], hit.get("_routing", ""))
            )
            for hit in hits
        ]
        for [vector] in filter(None, (yield from searcher.fetch_vectors([field], documents))):
            terms.update(
                term
                for term in vector.freqs
                if term[:1] == stem[0] and OSA.distance(stem, term) <= max_edits
            )
        if len(hits) < _DOCUMENTS_PER_SEARCH:
            break
    return terms
