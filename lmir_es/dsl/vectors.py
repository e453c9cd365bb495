"""Vector and hybrid queries, whose hits can depend on the `size` of the request."""

from typing import Any

from lmir_es.json_values import Json


def set_default_k(body: Json, size: int) -> Json:
    """Return `body` with an explicit `k` in each of Elasticsearch's `knn` searches.

    `k` defaults to `size`, so a larger `size` would change the totals and the aggregations.
    """
    result = {
        key: value if key == "knn" else _set_in_clauses(value, size) for key, value in body.items()
    }
    if isinstance(section := body.get("knn"), list):
        result["knn"] = [_set_k(options, size) for options in section]
    elif section is not None:
        result["knn"] = _set_k(section, size)
    return result


def _set_in_clauses(value: Any, size: int) -> Any:
    if isinstance(value, list):
        return [_set_in_clauses(item, size) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(options := value.get("knn"), dict):
        limit = options.get(
            "num_candidates"
        )  # it caps the default of a clause, but not of a section
        return value | {"knn": _set_k(options, min(size, limit) if type(limit) is int else size)}
    return {key: _set_in_clauses(item, size) for key, item in value.items()}


def _set_k(options: Any, k: int) -> Any:
    has_vector = isinstance(options, dict) and options.keys() & {
        "query_vector",
        "query_vector_builder",
    }
    return {"k": k} | options if has_vector and isinstance(options.get("field"), str) else options


def get_hybrid_options(query: Any) -> Json | None:
    """Return the options of `query` if it is OpenSearch's `hybrid` query, and otherwise None."""
    options = query.get("hybrid") if isinstance(query, dict) else None
    return options if isinstance(options, dict) else None


def convert_hybrid_query(options: Json) -> Json:
    """Return a query with the same matches, which unlike `hybrid` can be inside another query."""
    query = {"dis_max": {"queries": options.get("queries")}}
    return {"bool": {"must": query, "filter": options["filter"]}} if "filter" in options else query
