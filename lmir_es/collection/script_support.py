"""Falls back to script-free plans on a cluster that rejects inline Painless.

No API reports the script settings to a reader, so the engine's first rejection is remembered.
"""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypeVar

from lmir_es.collection.search_context import SearchContext
from lmir_es.errors import ClusterError
from lmir_es.models.scripting import build_script_score
from lmir_es.transport.api import run_search
from lmir_es.transport.plan import Plan, return_value

T = TypeVar("T")

ScriptContext: TypeAlias = Literal["score", "aggs"]
"""The engine's name for where a script runs. `script.allowed_contexts` can enable each alone."""

_REJECTIONS = (
    "cannot execute [inline] scripts",
    "cannot execute scripts using [{}] context",
    "script_lang not supported [painless]",
)


def allows_scripts(context: SearchContext, script_context: ScriptContext = "score") -> bool:
    """Return False once the cluster has rejected a script in `script_context`."""
    return not context.state.store.get(("rejects_scripts", script_context))


def probe_scripts(context: SearchContext) -> Plan[bool]:
    """Return whether the cluster allows scoring scripts, at the cost of one search."""

    def run_script() -> Plan[bool]:
        query = build_script_score({"match_all": {}}, "return 1;")
        body = {"size": 1, "terminate_after": 1, "stored_fields": "_none_", "query": query}
        yield from run_search(context.schema.build_search(context.schema.name, body))
        return True

    return run_with_script_fallback(context, "score", run_script, lambda: return_value(False))


def run_with_script_fallback(
    context: SearchContext,
    script_context: ScriptContext,
    with_scripts: Callable[[], Plan[T]],
    without_scripts: Callable[[], Plan[T]],
) -> Plan[T]:
    """Run `with_scripts`, or `without_scripts` if the cluster rejects `script_context`."""
    if allows_scripts(context, script_context):
        try:
            return (yield from with_scripts())
        except ClusterError as error:
            if not any(text.format(script_context) in str(error) for text in _REJECTIONS):
                raise
            context.state.store.pin(("rejects_scripts", script_context), True)
    return (yield from without_scripts())
