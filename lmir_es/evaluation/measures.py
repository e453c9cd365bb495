"""Parses measure names, in ir_measures' or trec_eval's syntax, and computes the measures."""

import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from lmir_es.errors import InputError
from lmir_es.formats import Qrels, Run
from lmir_es.limits import MAX_GRADE, MAX_K, MAX_SPEC_CHARS

DEFAULT_MEASURES = ("AP", "nDCG@10", "P@10", "R@100", "R@1000", "RR", "Judged@10")

# Outside these ranges, trec_eval's C code can crash the process.
_RANGES = {"cutoff": (1, MAX_K), "rel": (1, MAX_GRADE), "recall": (0, 1)}
# The measures of trec_eval that ir_measures lacks, with their default parameters.
# Such a measure is parsed to its name, a `str`, and any other to an ir_measures object.
_TREC_ONLY: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("gm_map", "gm_bpref", "11pt_avg", "utility", "num_nonrel_judged_ret"), ()),
    **dict.fromkeys(("G", "binG", "ndcg_rel", "Rndcg"), ()),
    "relative_P": (5, 10, 15, 20, 30, 100, 200, 500, 1000),
    "Rprec_mult": tuple(step / 5 for step in range(1, 11)),
}
_WITH_PARAMETERS = re.compile(r"(relative_P|Rprec_mult)[._]([\d.,]+)")
_NON_NUMERIC_MEASURES = {"runid", "relstring"}


def resolve_measure_names(measures: Iterable[str] | None = None, depth: int = MAX_K) -> list[str]:
    """Return the canonical names of `measures`, such as AP for MAP, or raise `InputError`.

    The cutoffs of the default measures are limited to `depth`, the length of the rankings.
    """
    return list(_parse_measures(measures or limit_cutoffs(DEFAULT_MEASURES, depth)))


def limit_cutoffs(measures: Iterable[str], depth: int) -> list[str]:
    """Limit the cutoffs of `measures` to `depth`: R@1000 becomes R@100 for rankings of 100 hits."""

    def clip_cutoff(cutoff: re.Match[str]) -> str:
        return str(max(1, min(int(cutoff[0]), depth)))

    return list(dict.fromkeys(re.sub(r"(?<=@)\d+$", clip_cutoff, name) for name in measures))


def compute_measures(
    names: Iterable[str], qrels: Qrels, run: Run, relevance_level: int
) -> tuple[dict[str, float], dict[str, dict[str, float]]]:
    """Return the overall and per-query values over all judged queries, as `trec_eval -c` does."""
    import pytrec_eval

    parsed = _parse_measures(names)
    # As in trec_eval, a query with no hits gets one unjudged hit, so that NumRel includes it.
    padded_run = {query_id: run.get(query_id) or {"\1": 0.0} for query_id in qrels}
    per_query = {query_id: dict.fromkeys(parsed, 0.0) for query_id in qrels}
    for query_id, name, value in _iterate_values(parsed, qrels, padded_run, relevance_level):
        if run.get(query_id) or name not in ("NumRet", "utility"):
            per_query[query_id][name] = float(value)
    overall = {}
    for name, measure in parsed.items():
        values = [row[name] for row in per_query.values()]
        if isinstance(measure, str):
            overall[name] = pytrec_eval.compute_aggregated_measure(name, values)
        else:
            total = measure.aggregator()
            for value in values:
                total.add(value)
            overall[name] = float(total.result())
    return overall, per_query


def _iterate_values(
    parsed: Mapping[str, Any], qrels: Qrels, run: Run, level: int
) -> Iterator[tuple[str, str, float]]:
    import pytrec_eval

    groups: dict[tuple[bool, str], dict[Any, str]] = {}
    for name, measure in parsed.items():
        if isinstance(measure, str):
            rows = pytrec_eval.RelevanceEvaluator(qrels, [name], level).evaluate(run)
            yield from ((query_id, name, row[name]) for query_id, row in rows.items())
            continue
        uses_level = level > 1 and measure.NAME != "nDCG" and measure.params.get("rel", 1) == 1
        # ir_measures lets these options leak between measures that it computes together.
        options = [measure.params.get(key) for key in ("gains", "judged_only")]
        groups.setdefault((uses_level, repr(options)), {})[measure] = name
    for (uses_level, _), group in groups.items():
        grades = _binarize_grades(qrels, level) if uses_level else qrels
        for metric in _get_provider().iter_calc(list(group), grades, run):
            yield metric.query_id, group[metric.measure], metric.value


def _binarize_grades(qrels: Qrels, level: int) -> Qrels:
    """Some measures of ir_measures take no relevance level. A negative grade means unjudged."""
    return {
        query_id: {doc: 1 if grade >= level else min(grade, 0) for doc, grade in grades.items()}
        for query_id, grades in qrels.items()
    }


@cache
def _get_provider() -> Any:
    import ir_measures  # slow to import

    # The other providers need Perl or packages that may be missing.
    return ir_measures.providers.FallbackProvider(
        [ir_measures.pytrec_eval, ir_measures.judged, ir_measures.msmarco]
    )


def _parse_measures(measures: Iterable[str]) -> dict[str, Any]:
    names = [measures] if isinstance(measures, str) else measures
    return {str(measure): measure for name in names for measure in _validate_measure(str(name))}


def _validate_measure(name: str) -> list[Any]:
    error_prefix = f"bad measure {reprlib.repr(name)}"
    limits = []
    try:
        if len(name) > MAX_SPEC_CHARS:
            raise ValueError
        measures = _parse_measure(name.strip())
        for measure in measures:
            if isinstance(measure, str):
                continue
            if not _get_provider().supports(measure):
                raise ValueError
            params = measure.params
            limits += [(key, params[key], *_RANGES[key]) for key in _RANGES & params.keys()]
            for gain in params.get("gains", {}).values():
                limits.append(("each gain", range(gain).stop, 0, MAX_GRADE))
    # ir_measures raises many types of error, including AssertionError.
    except Exception:
        examples = ", ".join(DEFAULT_MEASURES)
        raise InputError(
            f"{error_prefix}; try one like {examples} or P(rel=2)@5, or trec_eval's ndcg_cut.10"
        ) from None
    for key, value, low, high in limits:
        if isinstance(value, bool) or not low <= value <= high:
            raise InputError(f"{error_prefix}: {key} must be from {low} to {high}")
    return measures


def _parse_measure(name: str) -> list[Any]:
    """One trec_eval name can expand to several measures: `P` has nine cutoffs."""
    import ir_measures
    import pytrec_eval

    if name in ("official", "set", "all_trec"):
        members = sorted(
            pytrec_eval.supported_nicknames[name] - _NON_NUMERIC_MEASURES, key=str.lower
        )
        return [measure for member in members for measure in _parse_measure(member)]
    if match := _WITH_PARAMETERS.fullmatch(name):
        return [_format_trec_name(match[1], float(value)) for value in match[2].split(",")]
    if re.fullmatch(r"ndcg\.\d+=\d+(,\d+=\d+)*", name):
        gains = {int(grade): int(gain) for grade, gain in re.findall(r"(\d+)=(\d+)", name)}
        return [ir_measures.nDCG(gains=gains)]
    if name in _TREC_ONLY:
        return [_format_trec_name(name, value) for value in _TREC_ONLY[name]] or [name]
    families = "|".join(pytrec_eval.supported_measures)
    if re.fullmatch(rf"({families})([._]\d[\d.]*(,\d[\d.]*)*)?", name):
        return list(ir_measures.parse_trec_measure(name))
    canonical_names = {known.lower(): known for known in ir_measures.measures.registry}
    family, at, cutoff = name.partition("@")
    return [ir_measures.parse_measure(canonical_names.get(family.lower(), family) + at + cutoff)]


def _format_trec_name(family: str, value: float) -> str:
    if not 0.01 <= value <= MAX_K or (family == "relative_P" and value % 1):
        raise ValueError
    return f"{family}_{value:.{2 if family == 'Rprec_mult' else 0}f}"
