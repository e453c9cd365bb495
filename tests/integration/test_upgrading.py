"""Indices of formats 1 and 2, written by the released code itself."""

import functools
import io
import itertools
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import lmir_es
from lmir_es.errors import InputError, LmirError, UnsupportedError
from lmir_es.indexing import indices, upgrading
from tests.integration.test_building import SimulatedKill, kill_after_writes, list_all_indices
from tests.integration.test_loading import MIN_PRICE_FILTER, search_ids, write_files, write_prices
from tests.support.missing_modules import list_missing_modules, skip_if_missing
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import TEA_DOCUMENTS, assert_ranking

RELEASE_COMMITS = {1: "1bfe436", 2: "693feb6"}
LARGE_INTEGER = 1234567890123456789
ROWS = {
    id_: {
        "text": text,
        "org": LARGE_INTEGER + n,
        "price": price,
        "added": added,
        "n": n,
        "ok": n == 0,
    }
    for n, ((id_, text), price, added) in enumerate(
        zip(
            TEA_DOCUMENTS.items(),
            ("9", "25", "1500"),
            ("2020-01-01", "2021-01-01", "soon"),
            strict=True,
        )
    )
}
MODELS = ["dirichlet(mu=10)", "jm", "bm25", "bim", "bm25(title:2,text:1)"]
INDEXING_SCRIPT = """
import json, sys, lmir_es
url, name, rows, options, models = json.load(sys.stdin)
cluster = lmir_es.connect(url)
index = cluster.create_index(name, **options)
cluster.load(name, rows)
rankings = [index.search("the teas 熊猫 tea", model) for model in models]
print(json.dumps([dict(zip(ranking.ids, ranking.scores)) for ranking in rankings]))
"""


@pytest.fixture(scope="session")
def legacy_index_factory(tmp_path_factory):
    @functools.cache
    def extract_release(commit):
        directory, root = tmp_path_factory.mktemp("released"), Path(__file__).parents[2]
        archive = subprocess.run(["git", "archive", commit], cwd=root, capture_output=True)
        if archive.returncode:
            pytest.skip("needs the repository's history")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(directory, filter="data")
        return directory

    def write_index(sandbox, rows=ROWS, models=(), index_format=1, **options):
        """Return the name of a new index, and the released code's rankings of it."""
        skip_if_missing(sandbox.url, "analysis-common")
        name, directory = sandbox.generate_name(), extract_release(RELEASE_COMMITS[index_format])
        result = subprocess.run(
            [sys.executable, "-c", INDEXING_SCRIPT],
            input=json.dumps([sandbox.url, name, rows, {"language": "plain"} | options, models]),
            cwd=directory,
            env=os.environ | {"PYTHONPATH": str(directory)},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        assert sandbox.cluster.indices(name)[0].format == index_format
        return name, json.loads(result.stdout)

    return write_index


@pytest.fixture(scope="session")
def create_outdated_index(legacy_index_factory):
    """A function that returns the name of a new index that an upgrade reindexes."""

    def create_index(sandbox, rows=ROWS, index_format=1, **options):
        if index_format == 2 or "analysis-common" not in list_missing_modules(sandbox.url):
            return legacy_index_factory(sandbox, rows, index_format=index_format, **options)[0]
        # The releases cannot create an index on this server, so only `_meta` is outdated.
        name = sandbox.create_index(rows, **options).name
        meta = sandbox.request_json("GET", f"{name}/_mapping")[name]["mappings"]["_meta"]
        meta["lmir_es"]["format"] = 2
        sandbox.request_json("PUT", f"{name}/_mapping", {"_meta": meta})
        return name

    return create_index


def search_filtered_ids(sandbox, name, filter=None, **where):
    return sorted(sandbox.cluster.index(name).search("tea", "bm25", filter=filter, where=where).ids)


def fetch_stored_documents(sandbox, name):
    sandbox.request_json("POST", f"{name}/_refresh")
    hits = sandbox.request_json("GET", f"{name}/_search?size=1000&version=true")["hits"]["hits"]
    return {(h["_id"], h.get("_routing")): (h["_source"], h["_version"]) for h in hits}


@pytest.mark.parametrize("index_format", [1, 2])
def test_reloaded_directory_keeps_legacy_ids(
    default_sandbox, legacy_index_factory, tmp_path, index_format
):
    directory = write_files(tmp_path / "en", {"index.md": "tea", "notes/old.md": "tea"})
    name, _ = legacy_index_factory(default_sandbox, str(directory), index_format=index_format)
    assert default_sandbox.cluster.load(name, directory).replaced == 2
    default_sandbox.cluster.load(name, write_files(tmp_path / "zh", {"index.md": "tea"}))
    default_sandbox.cluster.upgrade(name)
    (directory / "notes/old.md").unlink()
    assert default_sandbox.cluster.load(name, directory, prune=True).pruned == 1
    assert search_filtered_ids(default_sandbox, name) == ["index.md", "zh/index.md"]


def test_legacy_index_rejects_range_over_unparsed_numbers(
    default_sandbox, legacy_index_factory, tmp_path
):
    name, _ = legacy_index_factory(
        default_sandbox, str(write_prices(tmp_path, ["25,5", "7", "3"])), index_format=2
    )
    with pytest.raises(InputError, match="decimal comma"):
        search_ids(default_sandbox, name, filter=MIN_PRICE_FILTER)
    default_sandbox.cluster.upgrade(name)
    assert search_ids(default_sandbox, name, filter=MIN_PRICE_FILTER) == ["0"]


def test_format_1_preserves_scores_and_accepts_new_documents(sandbox, legacy_index_factory):
    rows = {"a": {"title": "Teas", "text": "the 熊猫 drinks tea"}, "b": {"text": "熊猫吃竹子, tea"}}
    name, expected_rankings = legacy_index_factory(
        sandbox, rows, MODELS, language="default", shards=2
    )
    index = sandbox.cluster.index(name)
    for model, scores in zip(MODELS, expected_rankings, strict=True):
        ranking = index.search("the teas 熊猫 tea", model)
        assert dict(zip(ranking.ids, ranking.scores, strict=True)) == pytest.approx(scores), model
    sandbox.cluster.load(name, {"c": {"text": "tea", "tenant": "A"}})
    assert search_filtered_ids(sandbox, name, tenant="A") == ["c"]
    assert sandbox.cluster.remove(name, "c") == 1
    with pytest.raises(InputError, match="index upgrade"):
        sandbox.cluster.load(name, {"d": {"text": "tea", "tenant": {"id": 1}}})
    with pytest.raises(UnsupportedError, match="index upgrade"):
        sandbox.cluster.load(name, TEA_DOCUMENTS, types={"n": "number"})


def test_format_1_filters_correctly_or_requires_upgrade(sandbox, legacy_index_factory):
    name, _ = legacy_index_factory(sandbox)
    assert (
        search_filtered_ids(sandbox, name, {"term": {"org": LARGE_INTEGER}})
        == search_filtered_ids(sandbox, name, ok=True)
        == ["a"]
    )
    assert search_filtered_ids(sandbox, name, {"range": {"n": {"gte": 1}}}) == ["b", "c"]
    sandbox.request_json("PUT", f"{name}/_doc/d?refresh=true", {"text": "tea", "n": "7"})
    filters = {
        "ab": {"range": {"price": {"lte": 50}}},
        "b": {"range": {"added": {"gte": "2020-06-01"}}},
        "bc": {"range": {"org": {"gt": LARGE_INTEGER}}},
        "bcd": {"range": {"n": {"gte": 1}}},
    }
    for clause in filters.values():
        with pytest.raises(InputError, match=f"lmir-es index upgrade {name}"):
            search_filtered_ids(sandbox, name, clause)
    assert upgrading.list_upgrade_benefits(
        *sandbox.cluster._driver.run(indices.fetch_schemas(name))
    )
    assert "4 documents were reindexed" in sandbox.run_cli("index", "upgrade", name).stdout
    assert {
        "".join(search_filtered_ids(sandbox, name, clause)): clause for clause in filters.values()
    } == filters
    assert not upgrading.list_upgrade_benefits(
        *sandbox.cluster._driver.run(indices.fetch_schemas(name))
    )
    assert sandbox.cluster.upgrade(name).loaded == 0


@pytest.mark.parametrize("language", ["default", "zh", "french"])
def test_upgraded_format_1_equals_fresh_load(default_sandbox, legacy_index_factory, language):
    rows = ROWS | {"d": {"title": "Thé", "text": "tea 熊猫 and C++"}}
    cluster = default_sandbox.cluster
    name, _ = legacy_index_factory(default_sandbox, rows, language=language)
    fresh = default_sandbox.create_index(rows, language)
    copy = default_sandbox.generate_name()
    alias = default_sandbox.generate_name()
    default_sandbox.request_json("PUT", f"{name}/_alias/{alias}")
    cluster.copy(name, copy)
    cluster.rebuild(alias, rows)
    cluster.upgrade(name)
    expected = fresh.search("tea and 熊猫 C++", "dirichlet")
    for index_name in (name, copy, alias):
        ranking = cluster.index(index_name).search("tea and 熊猫 C++", "dirichlet")
        assert (ranking.ids, ranking.path) == (expected.ids, "cluster")
        assert ranking.scores == pytest.approx(expected.scores)
        assert cluster.indices(index_name)[0].types == cluster.indices(fresh.name)[0].types


def test_format_2_preserves_scores_and_equals_fresh_load_after_upgrade(
    sandbox, legacy_index_factory
):
    rows = ROWS | {
        "d": {"title": "Teas", "text": "the 熊猫 tea at -20 C", "note": "L'Oréal", "n": {"x": 1}}
    }
    models = [*MODELS, "sdm", "rm3", "engine-dirichlet", "engine-jm", "engine-bm25"]
    types = {"note": "text", "price": "number"}
    name, expected = legacy_index_factory(sandbox, rows, models, 2, language="default", types=types)

    def rank_all(index_name):
        index = sandbox.cluster.index(index_name)
        rankings = [index.search("the teas 熊猫 tea", model) for model in models]
        return [pytest.approx(dict(zip(r.ids, r.scores, strict=True))) for r in rankings]

    assert rank_all(name) == expected
    assert sandbox.cluster.index(name).search("熊猫").ids[0] == "d"
    assert upgrading.list_upgrade_benefits(
        *sandbox.cluster._driver.run(indices.fetch_schemas(name))
    )
    documents, fresh = fetch_stored_documents(sandbox, name), sandbox.generate_name()
    sandbox.cluster.load(fresh, rows, types=types)
    assert sandbox.cluster.upgrade(name).loaded == 4
    assert fetch_stored_documents(sandbox, name) == documents
    assert rank_all(name) == [scores.expected for scores in rank_all(fresh)]
    [upgraded], [loaded] = (
        sandbox.request_json("GET", f"{n}/_mapping").values() for n in (name, fresh)
    )
    assert upgraded["mappings"]["properties"] == loaded["mappings"]["properties"]


@pytest.mark.parametrize("index_format", RELEASE_COMMITS)
def test_upgrade_preserves_documents_settings_mappings_and_aliases(
    sandbox, create_outdated_index, index_format
):
    name = create_outdated_index(sandbox, index_format=index_format, shards=3, mu=10, k1=2)
    alias = {"filter": {"term": {"tenant": "A"}}, "routing": "r", "is_write_index": True}
    sandbox.request_json("PUT", f"{name}/_alias/{sandbox.generate_name()}", alias)
    sandbox.request_json(
        "PUT", f"{name}/_settings", {"refresh_interval": "7s", "max_result_window": 2000}
    )
    meta = sandbox.request_json("GET", f"{name}/_mapping")[name]["mappings"]["_meta"] | {
        "owner": "shop"
    }
    custom_mapping = {"_meta": meta, "properties": {"location": {"type": "geo_point"}}}
    sandbox.request_json("PUT", f"{name}/_mapping", custom_mapping)
    path = f"{name}/_doc/r?routing=r&version=70&version_type=external"
    sandbox.request_json(
        "PUT", path, {"tenant": "A", "location": "52,13", "title": None, "text": 5}
    )
    documents, [info] = fetch_stored_documents(sandbox, name), sandbox.cluster.indices(name)
    aliases = sandbox.request_json("GET", f"{name}/_alias")[name]["aliases"]

    assert sandbox.cluster.upgrade(name).loaded == 4
    [new_info] = sandbox.cluster.indices(name)
    body = sandbox.request_json("GET", f"{name}?flat_settings=true")[new_info.name]
    assert fetch_stored_documents(sandbox, name) == documents
    assert (new_info.format, new_info.shards, new_info.parameters) == (3, 3, info.parameters)
    assert (new_info.language, new_info.types["location"]) == (sandbox.language, "geo_point")
    assert body["aliases"] == aliases | {name: {}}
    assert body["settings"]["index.refresh_interval"] == "7s"
    assert body["mappings"]["_meta"]["owner"] == "shop"
    assert list(list_all_indices(sandbox)) == [new_info.name]
    assert (
        sandbox.cluster.load(name, TEA_DOCUMENTS).replaced == sandbox.cluster.remove(name, "r") + 2
    )
    ranking = sandbox.cluster.index(name).search("tea", "dirichlet(mu=10)")
    assert_ranking(ranking, a=-0.940244, b=-1.233715, c=-1.367246)


def test_upgrade_preserves_concurrent_writes(sandbox, create_outdated_index):
    name = create_outdated_index(sandbox, {str(n): {"text": "tea"} for n in range(200)}, shards=2)
    expected = {key: source for key, (source, _) in fetch_stored_documents(sandbox, name).items()}
    write_numbers = iter(range(90))

    def write_between_requests(request, forward):
        if "_bulk" in request.path or "_block" in request.path or request.path == "/_aliases":
            n = next(write_numbers)
            new_source = {"text": "tea", f"key{n}": n}
            for method, id_ in (("PUT", f"new{n}"), ("PUT", str(n)), ("DELETE", str(100 + n))):
                body = json.dumps(new_source).encode() * (method == "PUT")
                write = request._replace(method=method, path=f"/{name}/_doc/{id_}", body=body)
                if forward(write).status < 300:
                    expected[id_, None] = new_source
                    if method == "DELETE":
                        del expected[id_, None]
        return forward(request)

    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = write_between_requests
        cluster.upgrade(name)
    assert len(expected.keys() - {(str(n), None) for n in range(200)}) >= 3
    assert {
        key: source for key, (source, _) in fetch_stored_documents(sandbox, name).items()
    } == expected
    assert search_filtered_ids(sandbox, name, key1=1) == ["1", "new1"]


def test_upgrade_preserves_documents_after_interruption_at_any_write(
    default_sandbox, create_outdated_index
):
    sandbox = default_sandbox
    original = create_outdated_index(sandbox)
    documents = fetch_stored_documents(sandbox, original)
    sandbox.request_json("PUT", f"{original}/_block/write")
    for write_count in itertools.count(1):
        name = sandbox.generate_name()
        sandbox.request_json(
            "POST", f"{original}/_clone/{name}", {"settings": {"index.blocks.write": None}}
        )
        with lmir_es.connect(sandbox.url) as cluster:
            try:
                kill_after_writes(cluster, write_count).upgrade(name)
                break
            except SimulatedKill:
                pass
        assert fetch_stored_documents(sandbox, name) == documents
        try:
            sandbox.cluster.load(name, {"d": "tea"})
        except LmirError as error:
            assert f"repeat `lmir-es index upgrade {name}`" in str(error)  # noqa: PT017
        sandbox.cluster.upgrade(name)
        assert sandbox.cluster.load(name, {"d": "tea"}).loaded == 1
        assert fetch_stored_documents(sandbox, name).items() > documents.items()
        assert [i for i in list_all_indices(sandbox) if i != original] == [
            sandbox.cluster.indices(name)[0].name
        ]
        sandbox.cluster.delete_index(name)
    assert write_count > 5


@pytest.mark.parametrize("read_only", [False, True])
def test_rejected_alias_swap_leaves_index_unchanged(
    default_sandbox, create_outdated_index, read_only
):
    name = create_outdated_index(default_sandbox)
    default_sandbox.request_json("PUT", f"{name}/_settings", {"blocks.write": read_only or None})
    before = default_sandbox.request_json("GET", name)
    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: (
            ProxyResponse.from_error(403, "security_exception")
            if request.path == "/_aliases"
            else forward(request)
        )
        with pytest.raises(LmirError, match="forbidden"):
            cluster.upgrade(name)
    assert (
        default_sandbox.request_json("GET", f"{default_sandbox.prefix}*?expand_wildcards=all")
        == before
    )
    default_sandbox.cluster.upgrade(name)
    [after] = default_sandbox.request_json("GET", f"{name}/_settings?flat_settings=true").values()
    assert ("index.blocks.write" in after["settings"]) == read_only
