"""Inspects the default search pipeline that OpenSearch runs on every search of an index.

A processor that resizes, reorders or edits hits would invalidate rankings and counts, so lmir_es's
own searches bypass the pipeline. Its `filter_query` clauses become filters, because they may hide
documents. A processor with any other effect is refused.
"""

from collections.abc import Collection

from lmir_es.collection.index_schema import SEARCH_PIPELINE_SETTING, IndexSchema
from lmir_es.errors import AccessError, ClusterError, UnavailableError, UnsupportedError
from lmir_es.json_values import Json
from lmir_es.transport.api import call_api
from lmir_es.transport.encoding import build_index_path
from lmir_es.transport.plan import Plan

BYPASS_OPTION: Json = {"search_pipeline": {}}
"""An empty inline pipeline replaces the default. Elasticsearch rejects this key of a body."""

# The trace needs only the read privilege, whereas the definition needs a cluster privilege.
_TRACED_SEARCH: Json = {"size": 0, "query": {"match_none": {}}, "verbose_pipeline": True}
_HARMLESS_PROCESSORS = {"neural_query_enricher"}
# These cannot restrict which documents a query matches.
_BYPASSED_PROCESSORS = {
    *("oversample", "script", "truncate_hits", "collapse", "rerank"),
    *("sort", "split", "rename_field", "hybrid_score_explanation"),
}


def list_pipeline_names(indices: Collection[IndexSchema]) -> list[str]:
    """Return the default search pipelines in the settings of `indices`."""
    names = {index.settings.get(SEARCH_PIPELINE_SETTING, "_none") for index in indices}
    return sorted(names - {"_none"})


def get_bypass_option(indices: Collection[IndexSchema]) -> Json:
    """Return the option with which a search that maintains `indices` sees all their documents."""
    return BYPASS_OPTION if list_pipeline_names(indices) else {}


def fetch_pipeline_filters(name: str, indices: Collection[IndexSchema]) -> Plan[list[Json] | None]:
    """Return the filters of the pipeline that searches of `name` must bypass, or None if none.

    Raise `UnsupportedError` if the pipeline may hide documents in another way.
    """
    names = list_pipeline_names(indices)
    if not names and all(index.settings for index in indices):
        return None
    subject = " ".join(["the default search pipeline", *map(repr, names), f"of {name!r}"])
    remedy = f"use `search_body`, or remove the setting {SEARCH_PIPELINE_SETTING}"
    try:
        response = yield from call_api("POST", build_index_path(name, "_search"), _TRACED_SEARCH)
    except (AccessError, UnavailableError):
        raise
    except ClusterError as error:
        if "requires a search pipeline" in str(error):
            return [] if names else None  # the engine runs none if the indices name several
        if "[verbose_pipeline]" not in str(error):
            raise UnsupportedError(f"{subject} fails on a plain search: {error}") from None
        if names:
            message = f"{subject} can be inspected only from OpenSearch 2.19; {remedy}"
            raise UnsupportedError(message) from None
        return None
    filters, needs_bypass = [], False
    for result in response.get("processor_results", ()):
        processor = result["processor_name"]
        if result["status"] != "success":  # a traced search continues after a failure
            raise UnsupportedError(f"{subject} fails in its processor {processor!r}; {remedy}")
        if processor == "filter_query":
            filters += result["output_data"]["query"]["bool"]["filter"]
        elif processor not in _HARMLESS_PROCESSORS | _BYPASSED_PROCESSORS:
            raise UnsupportedError(
                f"{subject} has the processor {processor!r}, which may change rankings or hide "
                f"documents; {remedy}"
            )
        needs_bypass |= processor not in _HARMLESS_PROCESSORS
    return filters if needs_bypass else None
