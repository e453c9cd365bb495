"""A pytest plugin that skips the tests that need a module which their server does not list.

A test is skipped in three cases: it has the marker `needs_module`; the engine rejects the test's
own request for lack of the module; or lmir_es refuses a call by naming the module. A request of
lmir_es's that the engine rejects is a failure, because lmir_es should have avoided or explained it.
"""

import functools
import re

import pytest
import urllib3

from lmir_es.transport import engine_modules

_REFUSAL = re.compile(r"needs the engine module ([\w-]+), which the cluster lacks")
_URL_FIXTURES = ("server_url", "default_server_url", "collection_server_url")


@functools.cache
def list_missing_modules(url):
    """Return the modules that the server at `url` lacks; none if it does not list its modules."""
    response = urllib3.request("GET", f"{url}/_nodes/_local/plugins", timeout=60)
    if response.status != 200:
        return frozenset()
    [node] = response.json()["nodes"].values()
    return engine_modules.MODULES - {module["name"] for module in node["modules"]}


def skip_if_missing(url, module):
    """Skip the test if the server at `url` lacks `module`."""
    if module in list_missing_modules(url):
        pytest.skip(f"the server lacks the module {module}")


def skip_if_caused_by_missing_module(url, error_response):
    """Skip the test if its own request got `error_response` because the server lacks a module."""
    skip_if_missing(url, engine_modules.find_missing_module(error_response))


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_module(name): skipped on a server without the module")
    config.addinivalue_line(
        "markers", "needs_no_module: a refusal that names a module is a failure"
    )


def _skip_if_target_lacks(item, module):
    for fixture_name in _URL_FIXTURES:
        if url := item.funcargs.get(fixture_name):
            skip_if_missing(url, module)


def _run_and_skip_refusals(item):
    try:
        return (yield)
    except Exception as error:
        # The message may be inside an assertion on a command's output or on another message.
        refusal = _REFUSAL.search(str(error))
        if refusal and not item.get_closest_marker("needs_no_module"):
            _skip_if_target_lacks(item, refusal[1])
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    result = yield from _run_and_skip_refusals(item)
    for marker in item.iter_markers("needs_module"):
        _skip_if_target_lacks(item, marker.args[0])
    return result


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    return (yield from _run_and_skip_refusals(item))
