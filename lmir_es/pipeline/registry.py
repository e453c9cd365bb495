"""The names that a spec may use: built in, registered by the program, or from entry points."""

import re
from typing import TypeVar

from lmir_es.errors import InputError
from lmir_es.models.bim import Bim
from lmir_es.models.bm25 import Bm25
from lmir_es.models.engine import ENGINE_MODELS
from lmir_es.models.feedback import KlTerms, Mixture, Rm3, Rsj
from lmir_es.models.language import Dirichlet, JelinekMercer, Kl, TwoStage
from lmir_es.models.mle import Mle
from lmir_es.models.parameters import Spec
from lmir_es.models.sdm import Sdm
from lmir_es.pipeline.auto import AutoStage
from lmir_es.pipeline.fusion import CombSum, ReciprocalRankFusion
from lmir_es.pipeline.priors import Prior
from lmir_es.pipeline.reranking import RerankStage
from lmir_es.pipeline.stage import Stage

Registrable = TypeVar("Registrable", bound=type[Spec] | Stage)

ENTRY_POINTS = "lmir_es.models"
_CLASSES: tuple[type[Spec], ...] = (
    *(AutoStage, Bm25, Bim, Dirichlet, JelinekMercer, TwoStage, Kl, Mle, Sdm, *ENGINE_MODELS),
    *(Rm3, KlTerms, Mixture, Rsj, Prior, ReciprocalRankFusion, CombSum, RerankStage),
)
BUILT_IN_MODELS = {cls.name: cls for cls in _CLASSES}
_registered: dict[str, type[Spec] | Stage] = {}
_revision = 0


def get_revision() -> int:
    """Return a counter of registrations, each of which may change what a spec means."""
    return _revision


def register(model: Registrable) -> Registrable:
    """Make a model's name usable in specs. It also works as a class decorator.

    Args:
        model: A `Model` subclass, or the result of `retriever` or `reranker`.

    Returns:
        `model`, unchanged.

    Raises:
        InputError: `model` has another type, or its name is invalid or built in.
    """
    global _revision
    if isinstance(model, Stage):
        name = str(model)
    elif isinstance(model, type) and issubclass(model, Spec):
        name = getattr(model, "name", "")
    else:
        raise InputError(f"expected a Model subclass, a retriever or a reranker, not {model!r:.60}")
    if not re.fullmatch(r"[a-z][\w-]*", name) or name != name.lower() or name in BUILT_IN_MODELS:
        raise InputError(
            f"invalid model name {name!r}: use a-z, 0-9, - and _, and no built-in name"
        )
    _registered[name] = model
    _revision += 1
    return model


def find_model(name: str) -> type[Spec] | Stage:
    """Return the class or custom stage called `name`; raise `InputError` if there is none."""
    key = name.lower()
    if model := BUILT_IN_MODELS.get(key) or _registered.get(key):
        return model
    from importlib.metadata import entry_points  # slow, so imported only for an unknown name

    installed = entry_points(group=ENTRY_POINTS)
    if key in installed.names:
        register(installed[key].load())
    if key not in _registered:
        names = ", ".join(dict.fromkeys([*BUILT_IN_MODELS, *_registered, *installed.names]))
        raise InputError(f"unknown model {name!r}; choose from {names}")
    return _registered[key]
