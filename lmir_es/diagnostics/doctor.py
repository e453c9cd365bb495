"""Finds what an index supports with the current credentials, by running searches on it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from lmir_es.client.index import Index
from lmir_es.collection.filters import Filters
from lmir_es.collection.hits import HitQuery, fetch_hits
from lmir_es.collection.index_schema import FieldSchema
from lmir_es.collection.scan import open_context
from lmir_es.collection.schema import Schema
from lmir_es.collection.script_support import allows_scripts, probe_scripts
from lmir_es.collection.search_context import SearchContext
from lmir_es.collection.vectors import read_field_terms
from lmir_es.errors import AccessError, ClusterError, LmirError, NotFoundError, UnavailableError
from lmir_es.indexing import missing_modules, staging, upgrading
from lmir_es.indexing.analysis import LANGUAGES
from lmir_es.indexing.analysis_scripts import get_segmentation_warning
from lmir_es.models.engine import ENGINE_MODELS
from lmir_es.pipeline.saved_models import resolve_model
from lmir_es.results import Term
from lmir_es.retrieval.calibration import is_scored_by_bm25
from lmir_es.transport.engine_info import fetch_engine_info
from lmir_es.transport.plan import Plan, catch_error

Verdict: TypeAlias = Literal["yes", "partly", "no"]

_SAMPLE_DOCUMENTS = 100
_SAMPLE_TOKENS = 20_000


@dataclass(frozen=True)
class Finding:
    """Whether an index supports one capability, with a sentence of detail."""

    subject: str
    verdict: Verdict
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """The findings for one index. `advice` is the single most useful change."""

    index: str
    engine: str
    findings: tuple[Finding, ...]
    advice: str

    @property
    def can_search(self) -> bool:
        """Whether the index can be searched at all."""
        return self.findings[0].verdict != "no"


def doctor(index: Index) -> Diagnosis:
    """Report what an index supports, what is exact, and what to change. It writes nothing.

    Args:
        index: The index, opened with the fields and credentials to check.

    Returns:
        The `findings`, and the most useful change as `advice`.

    Raises:
        NotFoundError: The index does not exist.
        UnavailableError: The cluster did not respond.
    """
    run = index._driver.run
    info = run(catch_error(fetch_engine_info(), AccessError))
    engine = "hidden from these credentials" if isinstance(info, Exception) else str(info)

    def select_fields(schema: Schema) -> Sequence[str]:
        return index._cache.fields or schema.list_rankable_fields()

    try:
        context = run(open_context(index._cache, select_fields, [], Filters()))
        readable = [field for field in context.fields.values() if not field.unscorable_reason]
        terms = {field.name: run(_sample_terms(context, field)) for field in readable}
        for name, field_terms in terms.items():
            query: dict[str, float] = {Term(term): 1.0 for term in field_terms[:2]}
            index.search(query, resolve_model("bm25").with_fields({name: 1}), 1)
    except (NotFoundError, UnavailableError):
        raise
    except LmirError as error:
        advice = "Choose a text field with --field."
        if "filter-level" in str(error):
            advice = "Use search_body or the gateway, or a role query without a terms lookup."
        elif isinstance(error, ClusterError):
            advice = "Grant the missing privilege; docs/security.md lists the required ones."
        return Diagnosis(index.name, engine, (Finding("Search", "no", str(error)),), advice)

    problems = list(_check_tokenization(context, terms))
    problems += run(_check_unfinished_operations(context.schema))
    problems += _check_index_format(context.schema)
    problems += _check_modules(context)
    if not run(probe_scripts(context)):
        detail = "the cluster rejects Painless, so scores come from term vectors, which is slower"
        advice = "For faster searches, allow inline Painless scripts (the module lang-painless)."
        problems.append((Finding("Scripts", "partly", detail), advice))
    findings = (*_check_capabilities(context), *(finding for finding, _ in problems))
    advice = problems[0][1] if problems else _suggest_optimization(context)
    return Diagnosis(index.name, engine, findings, advice)


def _sample_terms(context: SearchContext, field: FieldSchema) -> Plan[list[str]]:
    totals = context.get_totals(field.name)
    size = min(
        _SAMPLE_DOCUMENTS, 1 + _SAMPLE_TOKENS * totals.document_count // (totals.token_count or 1)
    )
    hits = yield from fetch_hits(context, HitQuery({"exists": {"field": field.name}}), size)
    documents = yield from read_field_terms(context, field, hits)
    return [term for document in documents if document for term in document.vector.freqs]


def _check_capabilities(context: SearchContext) -> Iterator[Finding]:
    fields, schema = list(context.fields.values()), context.schema
    if reason := next(filter(None, (field.unscorable_reason for field in fields)), None):
        yield Finding("Search", "no", reason)
        yield Finding("Proven top k", "partly", "only for bim and the engine's own model")
    else:
        size = f"{context.document_count:,} documents in {len(schema.shards)} shard(s)"
        yield Finding("Search", "yes", f"the textbook models rank {_format_names(fields)}: {size}")
        yield _check_top_k(context)
    if context.has_exact_statistics:
        yield Finding("Statistics", "yes", "exact, over the live documents of every shard")
    else:
        yield Finding("Statistics", "partly", "the totals include deleted documents")
    if rebuilt := [field for field in fields if not field.stores_vectors]:
        detail = f"rebuilt from _source for {_format_names(rebuilt)}, which is slower"
        yield Finding("Term vectors", "partly", detail)
    else:
        yield Finding("Term vectors", "yes", "stored")
    similarities = {kind for field in fields for kind in field.similarities}
    engine_models = [model.name for model in ENGINE_MODELS if model.similarity in similarities]
    verdict: Verdict = "yes" if len(engine_models) == len(ENGINE_MODELS) else "partly"
    yield Finding("Engine models", verdict, ", ".join(engine_models) or "none")
    if schema.has_uuids:
        yield Finding("Caching", "yes", "statistics and term vectors are cached")
    else:
        yield Finding("Caching", "no", "these credentials cannot read the index settings")


def _format_names(fields: Sequence[FieldSchema]) -> str:
    return ", ".join(repr(field.name) for field in fields)


def _check_top_k(context: SearchContext) -> Finding:
    if context.has_lengths and allows_scripts(context):
        return Finding("Proven top k", "yes", "always, inside the cluster")
    documents = "the few candidates within the score bound"
    if not all(is_scored_by_bm25(context, name) for name in context.fields):
        documents = "every match, which is slow: only BM25 gives a score bound"
    if budget := context.cache.budget:
        detail = f"when a budget of {budget:,} documents is enough to rescore {documents}"
        return Finding("Proven top k", "partly", detail)
    return Finding("Proven top k", "yes", f"always, by rescoring {documents}")


# A finding that only some indices have, with the advice that resolves it.
_Problem: TypeAlias = tuple[Finding, str]


def _check_tokenization(context: SearchContext, terms: dict[str, list[str]]) -> Iterator[_Problem]:
    schema = context.schema
    for name, field_terms in terms.items():
        language = schema.list_indices_with_field(name)[0].meta.get("language")
        # A custom analyzer is checked like `plain`: its terms must already be single words.
        language = language if language in LANGUAGES else "plain"
        if diagnosis := get_segmentation_warning(field_terms, language):
            cause, _, remedy = diagnosis.partition("; ")
            advice = f"Run `{_format_copy_command(context)}`, and {remedy}."
            yield Finding("Words", "no", f"in {name!r}, {cause}"), advice


def _check_unfinished_operations(schema: Schema) -> Plan[list[_Problem]]:
    problems = [
        (Finding("Writing", "no", cause), f"Let `lmir-es index upgrade {schema.name}` finish.")
        for cause in map(upgrading.describe_write_block, schema.indices.values())
        if cause
    ]
    staged_names = yield from catch_error(staging.list_staged_indices(schema.name), ClusterError)
    if staged_names and not isinstance(staged_names, Exception):
        finding = Finding("Disk", "partly", f"unfinished hidden indices: {', '.join(staged_names)}")
        advice = (
            "Unless a copy, rebuild or upgrade is running, repeat it: that deletes these indices."
        )
        problems.append((finding, advice))
    return problems


def _check_index_format(schema: Schema) -> Iterator[_Problem]:
    for index in schema.indices.values():
        if benefits := upgrading.list_upgrade_benefits(index):
            name = schema.name if len(schema.indices) == 1 else index.name
            advice = (
                f"`lmir-es index upgrade {name}` keeps all data, and adds: {'; '.join(benefits)}."
            )
            detail = f"{index.name!r} has format {index.meta['format']}, from an earlier version"
            yield Finding("Index format", "partly", detail), advice


def _check_modules(context: SearchContext) -> Iterator[_Problem]:
    indices = context.schema.indices.values()
    modules = sorted({m for i in indices for m in missing_modules.get_missing_modules(i.mappings)})
    if modules:
        detail = "; ".join(f"without {m}, {missing_modules.FALLBACKS[m]}" for m in modules)
        advice = f"Install {' and '.join(modules)}, then run `{_format_copy_command(context)}`."
        yield Finding("Engine modules", "partly", detail), advice


def _format_copy_command(context: SearchContext) -> str:
    command = f"lmir-es index copy {context.schema.name} NEW"
    if context.schema.is_managed:
        return command
    largest_field = max(context.fields, key=lambda name: context.get_totals(name).token_count)
    return f"{command} --field {shlex.quote(largest_field)}"


def _suggest_optimization(context: SearchContext) -> str:
    copy = f"`{_format_copy_command(context)}`"
    if not context.schema.has_uuids:
        return "Grant view_index_metadata, so that statistics can be cached."
    if not context.schema.is_managed:
        return f"{copy} builds an index that is ranked inside the cluster, which is faster."
    if context.has_lengths and context.unkeyed_count:
        return f"Documents from other clients slow deep rankings. {copy} restores the speed."
    may_be_hidden = context.schema.has_document_security  # and a copy would lose those documents
    if any(map(context.has_deletions, context.fields)) and not may_be_hidden:
        return f"Deleted documents make each new term slower to count. {copy} omits them."
    return "Nothing to change."
