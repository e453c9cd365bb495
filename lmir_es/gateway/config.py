"""The TOML file that sets the model, window and deadline by index pattern."""

import functools
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, structs

from lmir_es.dsl.wildcards import matches_pattern
from lmir_es.errors import InputError, LmirError
from lmir_es.limits import MAX_WINDOW
from lmir_es.pipeline.saved_models import resolve_model
from lmir_es.pipeline.spec import parse_spec
from lmir_es.reranking.ranker import get_ranker

_MAX_FILE_BYTES = 1 << 20


class _Overrides(Struct, forbid_unknown_fields=True, kw_only=True):
    rerank: bool | None = None
    model: str | None = None
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)] | None = None
    deadline_ms: Annotated[int, Meta(ge=1, le=600_000)] | None = None
    embeddings: str | None = None


class _IndexSection(_Overrides, kw_only=True):
    pattern: Annotated[str, Meta(min_length=1)]


class _ConfigFile(_Overrides, kw_only=True):
    index: list[_IndexSection] = []


class Rule(Struct, frozen=True, kw_only=True):
    """The reranking settings for the indices that match `pattern`."""

    pattern: str = "*"
    rerank: bool = True
    model: str
    window: int
    deadline_ms: int
    embeddings: str | None


def load_rules(path: Path | None, defaults: Rule) -> list[Rule]:
    """Return the file's rules in order, then one for every other index. Raise `InputError`."""
    try:
        config = _ConfigFile() if path is None else _read_file(path)
        base = _apply_overrides(defaults, config)
        return [*map(_resolve_rule, [*(_apply_overrides(base, s) for s in config.index), base])]
    except (OSError, ValueError, msgspec.ValidationError, LmirError) as error:
        raise InputError(f"{path}: {error}" if path else str(error)) from None


def _read_file(path: Path) -> _ConfigFile:
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"a configuration file has at most {_MAX_FILE_BYTES:,} bytes")
    return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), _ConfigFile)


def _apply_overrides(rule: Rule, overrides: _Overrides) -> Rule:
    values = structs.asdict(overrides).items()
    return structs.replace(rule, **{k: v for k, v in values if v is not None and k != "index"})


def _resolve_rule(rule: Rule) -> Rule:
    """Replace a saved model by its spec, so that no worker depends on that file."""
    get_ranker(rule.embeddings)
    return structs.replace(rule, model=str(resolve_model(rule.model)))


class RuleSet:
    """Rules with their models and embedding tables loaded, so that no search waits for one."""

    def __init__(self, rules: list[Rule]) -> None:
        self._rules = rules
        self.stages = {rule.model: parse_spec(rule.model) for rule in rules}
        self.rankers = {rule.embeddings: get_ranker(rule.embeddings) for rule in rules}
        self.find_rule = functools.lru_cache(1024)(self._find_rule)

    def _find_rule(self, index_expression: str) -> Rule:
        """Return the first index's rule, unless the rule of any index disables reranking."""
        rules = [
            next(rule for rule in self._rules if _matches_rule(name, rule))
            for name in index_expression.split(",")
            if not name.startswith("-")
        ] or self._rules[-1:]
        return next((rule for rule in rules if not rule.rerank), rules[0])


def _matches_rule(name: str, rule: Rule) -> bool:
    return any(matches_pattern(name, pattern.strip()) for pattern in rule.pattern.split(","))
