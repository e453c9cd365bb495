"""Stands in for `script.allowed_types: none`, by replaying OpenSearch 3.5's error in a proxy."""

from tests.support.proxy import ProxyResponse

_CAUSE = {"type": "illegal_argument_exception", "reason": "cannot execute [inline] scripts"}
_SHARD_ERROR = {
    "type": "query_shard_exception",
    "reason": "script_score: the script could not be loaded",
    "caused_by": _CAUSE,
}
_REJECTION = {
    "error": {
        "type": "search_phase_execution_exception",
        "reason": "all shards failed",
        "failed_shards": [{"shard": 0, "reason": _SHARD_ERROR}],
    },
    "status": 400,
}


def has_script(body):
    """Return whether the request `body` contains a script."""
    return b'"script":' in body


def reject_scripts(request, forward):
    """A `Proxy.intercept` that rejects each request or `_msearch` item that has a script."""
    if not has_script(request.body):
        return forward(request)
    if "/_msearch" not in request.path:
        return ProxyResponse.from_json(_REJECTION, 400)
    lines = request.body.splitlines(keepends=True)
    is_rejected = list(map(has_script, lines[1::2]))
    # The engine gets an empty search in place of a rejected one, to keep the items' positions.
    lines[1::2] = [b'{"size":0}\n' if has_script(line) else line for line in lines[1::2]]
    response = forward(request._replace(body=b"".join(lines)))
    items = zip(response.json()["responses"], is_rejected, strict=True)
    return response.with_json({"responses": [_REJECTION if r else item for item, r in items]})
