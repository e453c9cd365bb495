"""Model specs: `bm25(k1=0.9)`, `dirichlet(title:1,text:3)+rm3(terms=10)`, `rrf(bm25,jm)`."""

import functools
import re
from collections import deque
from typing import Any

from lmir_es.errors import InputError
from lmir_es.limits import MAX_SPEC_CHARS
from lmir_es.models.base import ScoringModel
from lmir_es.models.feedback import FeedbackModel
from lmir_es.models.parameters import FieldedSpec, ParameterValue, Spec
from lmir_es.pipeline import registry
from lmir_es.pipeline.expansion import ExpansionStage
from lmir_es.pipeline.model_stage import ModelStage
from lmir_es.pipeline.priors import Prior, PriorStage
from lmir_es.pipeline.stage import Stage

_TOKEN = re.compile(r'[\d.]+[eE]\+\d+|[(),=:+]|"[^"]+"|[^\s(),=:+]+')
_END = ""
_MAX_NESTING = 3


def parse_spec(spec: str) -> Stage:
    """Return the stage that `spec` names; raise `InputError` if it is invalid."""
    return _parse(spec, registry.get_revision())


@functools.lru_cache(maxsize=256)
def _parse(spec: str, revision: int) -> Stage:
    return create_stage(parse_part(spec))


def create_stage(part: Spec) -> Stage:
    """Return the stage that runs `part`; raise `InputError` if it cannot run alone."""
    if isinstance(part, ScoringModel):
        return ModelStage(model=part)
    if isinstance(part, FeedbackModel):
        return ExpansionStage(model=part.default_model, feedback=part)
    if not isinstance(part, Stage):
        raise InputError(f"{part.name} must follow a model, as in auto+{part}")
    if part.supports_parts and len(part.parts) < 2:
        raise InputError(f"{part.name} needs two models or more, as in {part.name}(bm25,dirichlet)")
    return part


def parse_part(spec: str) -> Spec:
    """Like `parse_spec`, but a feedback or fusion method may stand alone."""
    if len(spec) > MAX_SPEC_CHARS:
        raise InputError(f"a model spec can have at most {MAX_SPEC_CHARS} characters")
    parser = _SpecParser(spec)
    part = parser.parse_chain(depth=0)
    parser.require_token(_END)
    return part


class _SpecParser:
    """A recursive descent parser for one `spec`."""

    def __init__(self, spec: str) -> None:
        self._spec = spec
        self._tokens = deque([*_TOKEN.findall(spec), _END, _END])

    def _create_error(self, reason: str) -> InputError:
        return InputError(f"invalid model spec {self._spec!r}: {reason}")

    def _try_consume(self, token: str) -> bool:
        is_next: bool = self._tokens[0] == token
        if is_next and token != _END:
            self._tokens.popleft()
        return is_next

    def require_token(self, token: str) -> None:
        """Consume `token`; raise `InputError` if another comes next."""
        if not self._try_consume(token):
            labels = [repr(text) if text else "the end" for text in (token, self._tokens[0])]
            raise self._create_error(f"expected {labels[0]} but found {labels[1]}")

    def _parse_word(self) -> str:
        word: str = self._tokens[0]
        if word in "(),=:+":
            raise self._create_error(f"a name or value is missing before {word or 'the end'}")
        self._tokens.popleft()
        return word

    def _parse_value(self) -> ParameterValue:
        word = self._parse_word()
        try:
            return float(word)
        except ValueError:
            return word

    def parse_chain(self, depth: int) -> Spec:
        """Parse calls joined by `+`, at nesting level `depth`."""
        spec = self._parse_call(depth)
        while self._try_consume("+"):
            following = self._parse_call(depth)
            if isinstance(following, Prior):
                spec = PriorStage(parts=(create_stage(spec),), prior=following)
            elif isinstance(spec, ScoringModel) and isinstance(following, FeedbackModel):
                spec = ExpansionStage(model=spec, feedback=following)
            else:
                raise self._create_error(
                    "+ joins a model and its feedback or prior, as in bm25+rm3"
                )
        return spec

    def _parse_call(self, depth: int) -> Spec:
        spec_class = registry.find_model(self._parse_word())
        if isinstance(spec_class, Stage):
            return spec_class
        if depth > _MAX_NESTING:
            raise self._create_error(f"models do not nest more than {_MAX_NESTING} deep")
        values: dict[str, ParameterValue] = {}
        fields: dict[str, ParameterValue] = {}
        parts, supports_parts = [], getattr(spec_class, "supports_parts", False)
        if self._try_consume("(") and not self._try_consume(")"):
            while True:
                if supports_parts and self._tokens[1] not in {"=", ":"}:
                    parts.append(create_stage(self.parse_chain(depth + 1)))
                else:
                    self._parse_argument(values, fields)
                if not self._try_consume(","):
                    break
            self.require_token(")")
        arguments: dict[str, Any] = spec_class.to_constructor_arguments(values)
        if fields and not issubclass(spec_class, FieldedSpec):
            raise self._create_error(f"{spec_class.name} takes no field weights")
        if fields:
            arguments["fields"] = tuple(fields.items())
        if parts:
            arguments["parts"] = tuple(parts)
        return spec_class(**arguments)

    def _parse_argument(
        self, values: dict[str, ParameterValue], fields: dict[str, ParameterValue]
    ) -> None:
        """Parse `name=value` into `values`, or `field:weight` or `field` into `fields`."""
        word = self._parse_word()
        target = values if self._try_consume("=") else fields
        has_value = target is values or self._try_consume(":")
        if not has_value and re.match(r"[\d.-]", word):
            raise self._create_error("parameters are written name=value")
        if not (key := word.strip('"')) or '"' in key:
            raise self._create_error(f"{word} is not the name of a field")
        if key in target:
            raise self._create_error(f"{key} is given twice")
        target[key] = self._parse_value() if has_value else None
