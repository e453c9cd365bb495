"""Stages must read the index through the searcher, which applies the request's filter."""

import importlib
import inspect
import pkgutil

import pytest

import lmir_es.pipeline
from lmir_es.collection.search_context import SearchContext
from lmir_es.pipeline.request import SearchRequest
from lmir_es.pipeline.search_body import BodySearcher
from lmir_es.pipeline.synonyms import merge_synonym_tokens
from lmir_es.transport import api

# These open a search, or forward the application's own request.
EXEMPT_MODULES = {item.__module__ for item in (SearchRequest, merge_synonym_tokens, BodySearcher)}
MODULES = {m.name for m in pkgutil.walk_packages(lmir_es.pipeline.__path__, "lmir_es.pipeline.")}


def can_bypass_filter(value):
    if value is SearchContext or inspect.getmodule(value) is api:
        return True
    return inspect.isfunction(value) and SearchContext in inspect.get_annotations(value).values()


@pytest.mark.parametrize("name", sorted(MODULES - EXEMPT_MODULES))
def test_a_stage_module_cannot_bypass_the_filter(name):
    module = importlib.import_module(name)
    assert [key for key, value in vars(module).items() if can_bypass_filter(value)] == []
    assert "._context" not in inspect.getsource(module)


def test_the_check_detects_a_module_that_opens_a_search():
    for name in EXEMPT_MODULES:
        assert any(map(can_bypass_filter, vars(importlib.import_module(name)).values()))
