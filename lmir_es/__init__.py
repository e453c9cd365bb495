"""Exact probabilistic ranking for Elasticsearch and OpenSearch.

import lmir_es

index = lmir_es.connect("http://localhost:9200").index("docs")
for hit in index.search("blue sea", model="dirichlet(mu=1500)", k=10):
    print(hit.id, hit.score)
"""

import importlib
from itertools import chain
from typing import TYPE_CHECKING, Any

from lmir_es.errors import LmirError as LmirError

if TYPE_CHECKING:
    from lmir_es.client.cluster import AsyncCluster as AsyncCluster
    from lmir_es.client.cluster import Cluster as Cluster
    from lmir_es.client.connection import connect as connect
    from lmir_es.client.connection import connect_async as connect_async
    from lmir_es.client.index import AsyncIndex as AsyncIndex
    from lmir_es.client.index import Index as Index
    from lmir_es.diagnostics.doctor import doctor as doctor
    from lmir_es.diagnostics.laws import check_laws as check_laws
    from lmir_es.diagnostics.verification import verify as verify
    from lmir_es.evaluation.comparison import compare_runs as compare_runs
    from lmir_es.evaluation.experiments import compare as compare
    from lmir_es.evaluation.metrics import evaluate as evaluate
    from lmir_es.evaluation.report import write_report as write_report
    from lmir_es.evaluation.tuning import tune as tune
    from lmir_es.models.custom import Model as Model
    from lmir_es.models.custom import TermStatistics as TermStatistics
    from lmir_es.models.parameters import parameter as parameter
    from lmir_es.pipeline.custom_stages import reranker as reranker
    from lmir_es.pipeline.custom_stages import retriever as retriever
    from lmir_es.pipeline.external_fusion import fuse as fuse
    from lmir_es.pipeline.external_fusion import fuse_async as fuse_async
    from lmir_es.pipeline.registry import register as register
    from lmir_es.pipeline.saved_models import save_model as save_model
    from lmir_es.results import Explanation as Explanation
    from lmir_es.results import Hit as Hit
    from lmir_es.results import Ranking as Ranking
    from lmir_es.results import Term as Term

# Exports are imported on first use, so that a search does not load evaluation's dependencies.
_EXPORTS_BY_MODULE = {
    "client.cluster": ("AsyncCluster", "Cluster"),
    "client.connection": ("connect", "connect_async"),
    "diagnostics.doctor": ("doctor",),
    "evaluation.comparison": ("compare_runs",),
    "evaluation.experiments": ("compare",),
    "evaluation.metrics": ("evaluate",),
    "evaluation.report": ("write_report",),
    "evaluation.tuning": ("tune",),
    "pipeline.external_fusion": ("fuse", "fuse_async"),
    "pipeline.custom_stages": ("reranker", "retriever"),
    "pipeline.registry": ("register",),
    "models.custom": ("Model", "TermStatistics"),
    "models.parameters": ("parameter",),
    "diagnostics.laws": ("check_laws",),
    "client.index": ("AsyncIndex", "Index"),
    "results": ("Explanation", "Hit", "Ranking", "Term"),
    "pipeline.saved_models": ("save_model",),
    "diagnostics.verification": ("verify",),
}

if not TYPE_CHECKING:
    __all__ = sorted(["LmirError", *chain.from_iterable(_EXPORTS_BY_MODULE.values())])

    def __getattr__(name: str) -> Any:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"lmir_es.{module}"), name)
        raise AttributeError(f"module 'lmir_es' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
