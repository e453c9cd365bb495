"""The library and the gateway on nodes with real users and roles.

A restricted user must get what an administrator gets from an index without the hidden content.
"""

import dataclasses
import json
import random
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

import lmir_es
from lmir_es.collection.mapping_cache import CachedMapping
from lmir_es.errors import AccessError, InputError, NotFoundError, UnsupportedError
from tests.support.distributions import ELASTICSEARCH_VERSIONS
from tests.support.gateway import start_gateway
from tests.support.maven import needs_maven
from tests.support.security import ADMIN, build_headers, start_secured_node

pytestmark = needs_maven


class Privileges(NamedTuple):
    """One cell of the table in docs/security.md."""

    index: tuple[str, ...]
    cluster: tuple[str, ...] = ()


_OPENSEARCH_SEARCH = ("read", "indices:admin/mappings/get")
_SCROLL = ("indices:data/read/scroll*",)
_OPENSEARCH_CLUSTER = ("cluster_composite_ops_ro", *_SCROLL)
# By row, the privileges on OpenSearch and on Elasticsearch.
PRIVILEGES = {
    "rerank": (Privileges(("read",)), Privileges(("read",))),
    "search": (
        Privileges(_OPENSEARCH_SEARCH, _OPENSEARCH_CLUSTER),
        Privileges(("read", "view_index_metadata")),
    ),
    "fast": (
        Privileges(
            (
                *_OPENSEARCH_SEARCH,
                *("indices_monitor", "indices:admin/get", "indices:admin/aliases/get"),
                "indices:admin/shards/search_shards",
            ),
            (*_OPENSEARCH_CLUSTER, "cluster:monitor/main"),
        ),
        Privileges(("read", "view_index_metadata", "monitor"), ("cluster:monitor/main",)),
    ),
    "list": (Privileges(("indices:admin/get",)), Privileges(("view_index_metadata",))),
    "write": (
        Privileges(("read", "write", "manage"), ("cluster_composite_ops", *_SCROLL)),
        Privileges(("read", "write", "manage")),
    ),
}

WORDS = [
    *("harbor", "lantern", "copper", "meadow", "violin", "glacier", "orchard", "compass"),
    *("saddle", "timber", "marble", "canyon", "pepper", "ribbon", "falcon", "anchor", "zorblatt"),
]
# `zorblant` is nearer to the typo `zorblanq` than the visible `zorblatt` is.
HIDDEN_WORDS = ["quasar", "zorblant", "lanterne", "harbor", "harbor", "violin"]
QUERY = "harbor quasar violin falcon anchor"
MODELS = ("auto", "bm25", "jm", "bim", "sdm", "two-stage", "dirichlet+rm3")
# A document can match both, and OpenSearch then adds 2 to its score.
ROLE_QUERIES = ({"term": {"tenant": "a"}}, {"term": {"shared": "x"}})
PLAIN_PROPERTIES = {
    **{name: {"type": "keyword"} for name in ("tenant", "shared", "code")},
    **{name: {"type": "text"} for name in ("title", "text", "memo")},
}


def generate_rows(count, words=WORDS, prefix="v", tenant="a"):
    rng = random.Random(prefix)

    def generate_text(length):
        return " ".join(rng.choices(words, range(len(words), 0, -1), k=length))

    return [
        {
            "id": f"{prefix}{number}",
            "title": generate_text(rng.randint(1, 3)),
            "text": generate_text(rng.randint(15, 45)),
            "tenant": tenant,
            "shared": "x" if tenant == "a" and number % 3 == 0 else "z",
        }
        for number in range(count)
    ]


VISIBLE_ROWS = generate_rows(60)
HIDDEN_ROWS = generate_rows(40, HIDDEN_WORDS, "h", "b")


@pytest.fixture(
    scope="module",
    params=[None, *ELASTICSEARCH_VERSIONS],
    ids=lambda version: version or "opensearch",
)
def node(request):
    with start_secured_node(request.param) as node:
        yield node


@pytest.fixture(scope="module")
def gateway(node, tmp_path_factory):
    """It ranks the aliases that end in `-lm` with a textbook model."""
    config = tmp_path_factory.mktemp("gateway") / "rules.toml"
    config.write_text('[[index]]\npattern = "*-lm"\nmodel = "dirichlet"\n')
    options = ("--ca-cert", node.ca_file, "--config", config, "--deadline-ms", 60_000)
    with start_gateway(node.url, *options) as gateway:
        yield gateway


def create_index(node, rows, kind="managed", shards=1, **options):
    """Return the name of an index of `rows`, which also has the alias NAME-lm."""
    name = node.generate_name()
    if kind == "managed":
        node.admin.load(name, rows, language=node.language, shards=shards, replicas=0, **options)
    else:
        settings = {"number_of_shards": shards, "number_of_replicas": 0}
        properties = {key: PLAIN_PROPERTIES[key] for key in rows[0] if key != "id"}
        node.request_json(
            "PUT", name, {"settings": settings, "mappings": {"properties": properties}}
        )
        lines = []
        for row in map(dict, rows):
            lines += [{"index": {"_id": row.pop("id")}}, row]
        assert not node.request_json("POST", f"{name}/_bulk?refresh=true", lines)["errors"]
    node.request_json("PUT", f"{name}/_alias/{name}-lm")
    return name


def create_user(node, name, row="fast", **restrictions):
    """Return a user with the privileges of `row` on the indices and aliases NAME*."""
    privileges = PRIVILEGES[row][node.is_elasticsearch]
    return node.create_user(
        [f"{name}*"], privileges.index, cluster=privileges.cluster, **restrictions
    )


def describe_result(value):
    """Return `value` as plain data, without what depends on the engine's own statistics."""
    if isinstance(value, lmir_es.Ranking):
        names = ("ids", "scores", "proven", "exact_statistics", "terms", "expansion", "unseen")
        names += ("corrections", "missing", "notes", "total", "facets", "sources")
        # Under field-level security, lmir_es cuts the snippets that OpenSearch cannot.
        highlighted = [
            {field: sorted({*re.findall("<em>(.*?)</em>", str(item[field]))}) for field in item}
            for item in value.highlights
        ]
        described = {name: describe_result(getattr(value, name)) for name in names}
        return described | {"highlighted": highlighted}
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        omitted = ("engine_model", "engine_score", "engine_share", "departures")
        return {n: describe_result(getattr(value, n)) for n in names if n not in omitted}
    if isinstance(value, Mapping):
        return {key: describe_result(item) for key, item in value.items()}
    return [*map(describe_result, value)] if isinstance(value, list | tuple) else value


def flatten_result(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flatten_result(item, f"{path}/{key}").items()}


def assert_same_results(actual, expected, ignored_key=None):
    def is_same(a, b):
        return a == (pytest.approx(b, rel=2e-5, abs=2e-5) if isinstance(b, float) else b)

    actual, expected = flatten_result(actual), flatten_result(expected)
    pairs = (
        (path, actual.get(path), expected.get(path))
        for path in actual | expected
        if f"/{ignored_key}/" not in path
    )
    differences = [f"{path}: {a!r} != {b!r}" for path, a, b in pairs if not is_same(a, b)]
    assert not differences, "\n".join(differences[:20])


def observe_index(index):
    """Return the results of every kind of call, with the index's name removed from errors."""
    results = {}

    def record(function, *arguments, **options):
        try:
            result = describe_result(function(*arguments, **options))
        except (InputError, NotFoundError) as error:
            result = str(error).replace(index.name, "NAME")
        results[repr((function.__name__, arguments, options))] = result

    page = {"source": True, "highlight": True, "total": True, "facets": ["tenant"]}
    for model in MODELS:
        record(index.search, QUERY, model, 5)
    record(index.search, "zorblanq quasor")
    record(index.search, "harbor quasar", k=3, **page)
    record(index.rerank, QUERY, ["v1", "h1", "v2", "absent"], "dirichlet", source=True)
    record(index.statistics, QUERY)
    for prefix in ("qua", "zorbl"):
        record(index.search, prefix, "bm25", 3, prefix=True, **page)
    for id_ in ("v1", "h1"):
        record(index.vector, id_)
        record(index.explain, QUERY, id_, "dirichlet")
        record(index.search, "harbor", "bm25+rm3", 3, relevant=[id_])
    return results


def search_gateway(gateway, user, name, body):
    response = gateway.send(f"{name}/_search", body, headers=build_headers(user))
    assert response.status == 200, response.data
    return response.json(), response.headers["x-lmir-es"]


def list_scored_ids(response):
    return [[hit["_id"], hit["_score"]] for hit in response["hits"]["hits"]]


@pytest.mark.parametrize(("kind", "shards"), [("managed", 1), ("plain", 2)])
def test_hidden_documents_change_no_result(node, kind, shards):
    name = create_index(node, VISIBLE_ROWS + HIDDEN_ROWS, kind, shards)
    expected = observe_index(node.admin.index(create_index(node, VISIBLE_ROWS, kind, shards)))
    assert expected[repr(("search", ("zorblanq quasor",), {}))]["corrections"] == {
        "zorblanq": "zorblatt"
    }
    index = node.connect(create_user(node, name, queries=ROLE_QUERIES)).index(name)
    other_user = create_user(node, name, queries=[{"term": {"tenant": "b"}}])
    with ThreadPoolExecutor(1) as pool:
        other_results = pool.submit(observe_index, node.connect(other_user).index(name))
        assert_same_results(observe_index(index), expected)
    other_ids = other_results.result()[repr(("search", (QUERY, "bm25", 5), {}))]["ids"]
    assert [id_[0] for id_ in other_ids] == ["h"] * 5
    verification = lmir_es.verify(index, sample=1)
    assert verification.passed, verification


@pytest.mark.parametrize("kind", ["managed", "plain"])
def test_hidden_documents_change_no_result_on_a_large_index(node, kind, monkeypatch):
    """The sizes for skipping, the shards' statistics and estimated lengths are lowered."""
    monkeypatch.setattr("lmir_es.collection.session.MIN_APPROXIMATE_DOCUMENTS", 100)
    monkeypatch.setattr("lmir_es.collection.totals._MAX_MEASURED_DOCUMENTS", 100)
    monkeypatch.setattr("lmir_es.retrieval.rescore_window.MATCHES_PER_RESCORED", 1)
    rows = generate_rows(300)
    name = create_index(node, rows + HIDDEN_ROWS, kind)
    cluster = node.connect(create_user(node, name, queries=ROLE_QUERIES))
    unrestricted = node.admin.index(create_index(node, rows, kind))
    for model in ("bm25", "dirichlet"):
        actual = cluster.index(name, budget=1000).search("saddle", model, 5)
        assert actual.proven
        assert_same_results(
            describe_result(actual), describe_result(unrestricted.search("saddle", model, 5))
        )

    def observe_estimates():
        index = cluster.index(name)
        return describe_result([index.search("saddle quasar"), index.statistics("harbor quasar")])

    expected = observe_estimates()
    assert expected[0]["unseen"] == ["quasar"]
    hidden_row = {"text": "saddle harbor " * 1000, "tenant": "b"}
    node.request_json("PUT", f"{name}/_doc/long?refresh=true", hidden_row)
    assert_same_results(observe_estimates(), expected)


def test_a_new_role_query_applies_to_an_open_index(node):
    name = create_index(node, VISIBLE_ROWS + HIDDEN_ROWS)
    user, privileges = create_user(node, name), PRIVILEGES["fast"][node.is_elasticsearch]
    index = node.connect(user).index(name)
    everything = describe_result(index.search("harbor quasar", "dirichlet"))
    visible = node.admin.index(create_index(node, VISIBLE_ROWS)).search(
        "harbor quasar", "dirichlet"
    )
    for queries, expected in (
        ([{"exists": {"field": "tenant"}}], everything),
        (ROLE_QUERIES, describe_result(visible)),
    ):
        node.set_role(user, [name], privileges.index, cluster=privileges.cluster, queries=queries)
        assert_same_results(describe_result(index.search("harbor quasar", "dirichlet")), expected)


def test_two_users_share_a_gateway(node, gateway):
    name = create_index(node, VISIBLE_ROWS + HIDDEN_ROWS)
    body = {"query": {"match": {"text": "harbor quasar violin"}}, "size": 50}
    tenants = {"a": VISIBLE_ROWS[:], "b": HIDDEN_ROWS}
    users = {t: create_user(node, name, queries=[{"term": {"tenant": t}}]) for t in tenants}
    requests = [(t, target) for target in (name, f"{name}-lm") for t in tenants] * 5
    with ThreadPoolExecutor(4) as pool:
        responses = pool.map(lambda r: search_gateway(gateway, users[r[0]], r[1], body), requests)
    separate = {t: node.admin.index(create_index(node, rows)) for t, rows in tenants.items()}
    for (tenant, target), (response, outcome) in zip(requests, responses, strict=True):
        assert outcome == "reranked", response["lmir_es"]
        ids, scores = zip(*list_scored_ids(response), strict=True)
        assert {hit["_source"]["tenant"] for hit in response["hits"]["hits"]} == {tenant}
        if target != name:
            expected = separate[tenant].rerank("harbor quasar violin", ids, "dirichlet")
            # The gateway adds a constant to the model's scores.
            gaps = [scores[0] - score for score in scores]
            assert gaps == pytest.approx(
                [expected.scores[0] - s for s in expected.scores], abs=1e-4
            )


def test_filter_level_document_security_allows_only_reranking(node, gateway):
    if node.is_elasticsearch:
        pytest.skip("only OpenSearch has filter-level document security")
    name = create_index(node, VISIBLE_ROWS + HIDDEN_ROWS)
    lookup = node.generate_name()
    node.request_json("PUT", f"{lookup}/_doc/user?refresh=true", {"tenants": ["a"]})
    query = {"terms": {"tenant": {"index": lookup, "id": "user", "path": "tenants"}}}
    user = create_user(node, name, queries=[query])
    index, body = node.connect(user).index(name), {"query": {"match": {"text": "harbor quasar"}}}
    for model in ("auto", "dirichlet"):
        with pytest.raises(AccessError, match="filter-level document-level security") as error:
            index.search("harbor", model)
        assert "privilege" not in str(error.value)
    assert lmir_es.doctor(index).advice.startswith("Use search_body")
    response, outcome = search_gateway(gateway, user, name, body)
    assert outcome == "reranked"
    assert list_scored_ids(index.search_body(body)) == list_scored_ids(response)
    assert [id_[0] for id_, _ in list_scored_ids(response)] == ["v"] * 10
    response, outcome = search_gateway(gateway, user, f"{name}-lm", body)
    assert outcome == "fallback; reason=model_failed"
    assert [id_[0] for id_, _ in list_scored_ids(response)] == ["v"] * 10


def add_secrets(rows):
    """Add a text, a number, and values that loading moves to `lmir_aside`."""
    rng = random.Random(0)
    return [
        row
        | {"memo": " ".join(rng.choices(HIDDEN_WORDS, k=8)), "salary": number}
        | {"code": {"pin": "quasar"} if number % 3 == 1 else "c"}
        | {"owner": {"name": "n", "key": {"pin": "quasar"} if number % 3 == 1 else "k"}}
        for number, row in enumerate(rows)
    ]


@pytest.mark.parametrize("mode", ["hidden", "only"])
def test_hidden_fields_change_no_result(node, mode):
    name = create_index(node, add_secrets(VISIBLE_ROWS), types={"memo": "text"})
    assert node.admin.index(name).rerank("harbor", ["v1"], source=True)[0].source["code"] == {
        "pin": "quasar"
    }
    rows = [row | {"owner": {"name": "n"}} for row in VISIBLE_ROWS]
    fields = {
        "hidden": ["memo", "salary", "code", "owner.key"],
        "only": ["id", "title", "text", "tenant", "shared", "owner.name"],
    }
    index = node.connect(create_user(node, name, **{mode: fields[mode]})).index(name)
    expected = observe_index(node.admin.index(create_index(node, rows)))
    assert_same_results(observe_index(index), expected)
    for field in ("salary", "salary.keyword", "salary.long"):
        for options in ({"where": {field: 1}}, {"facets": [field]}):
            with pytest.raises(InputError, match="no document of"):
                index.search("harbor", **options)
    verification = lmir_es.verify(index, sample=1)
    assert verification.passed, verification


def test_hidden_fields_of_a_plain_index_change_no_result(node):
    rows = [row | {"memo": "quasar zorblant harbor"} for row in VISIBLE_ROWS]
    name = create_index(node, rows, "plain")
    index = node.connect(create_user(node, name, hidden=["memo"])).index(name)
    expected = observe_index(node.admin.index(create_index(node, VISIBLE_ROWS, "plain")))
    assert_same_results(observe_index(index), expected)


def test_custom_routing_works_under_field_security(node):
    name = create_index(node, VISIBLE_ROWS[:1], "plain", shards=3)
    for number in range(6):
        path = f"{name}/_doc/r{number}?routing=key{number}&refresh=true"
        node.request_json("PUT", path, {"text": "comet " * (number + 1)})
    index = node.connect(create_user(node, name, hidden=["tenant"])).index(name)
    ranking = index.search("comet", "dirichlet", source=True)
    assert (ranking.ids, ranking.proven) == (["r5", "r4", "r3", "r2", "r1", "r0"], True)


def test_a_masked_field_is_not_searched(node):
    if node.is_elasticsearch:
        pytest.skip("only OpenSearch masks fields")
    name = create_index(node, add_secrets(VISIBLE_ROWS), types={"memo": "text"})
    cluster = node.connect(create_user(node, name, masked=["memo"]))
    ranking = cluster.index(name).search("harbor quasar", source=["memo"], highlight=True)
    assert ranking.unseen == ("quasar",)
    assert f"not searched: the role masks 'memo' in {name!r}" in ranking.notes
    assert "quasar" not in json.dumps([ranking.sources, ranking.highlights])
    for field in ("memo", "memo.scripted"):
        with pytest.raises(UnsupportedError, match="the role masks"):
            cluster.index(name, field).vector("v1")


def test_the_stored_vectors_of_a_masked_field_are_not_read(node):
    if node.is_elasticsearch:
        pytest.skip("only OpenSearch masks fields")
    name, text = node.generate_name(), {"type": "text", "term_vector": "yes"}
    node.request_json("PUT", name, {"mappings": {"properties": {"memo": text, "empty": text}}})
    node.request_json("PUT", f"{name}/_doc/a?refresh=true", {"memo": "quasar", "empty": "?"})
    index = node.connect(create_user(node, name, masked=["memo"])).index(name)
    assert index.vector("a", "empty") == {}
    with pytest.raises(UnsupportedError, match="the role masks 'memo'"):
        index.vector("a", "memo")


@pytest.mark.parametrize("restriction", ["hidden", "masked"])
def test_text_is_refused_if_its_title_is_hidden(node, restriction):
    if node.is_elasticsearch and restriction == "masked":
        pytest.skip("only OpenSearch masks fields")
    rows = [row | {"title": "quasar", "memo": "harbor"} for row in VISIBLE_ROWS]
    name = create_index(node, rows, types={"memo": "text"})
    cluster = node.connect(create_user(node, name, **{restriction: ["title"]}))
    index = cluster.index(name)
    for call in (
        lambda: index.search("quasar"),
        lambda: index.search("harbor", "bm25+rm3"),
        lambda: index.search("quasar", "engine-dirichlet"),
        lambda: index.vector("v1"),
        lambda: cluster.index(name, "memo").search("harbor", highlight=["text"]),
    ):
        with pytest.raises(UnsupportedError, match="hides or masks 'title'"):
            call()
    assert len(cluster.index(name, "memo").search("harbor")) == 10


def test_the_gateway_names_no_hidden_field(node, gateway):
    name = create_index(node, add_secrets(VISIBLE_ROWS), types={"memo": "text"})
    user = create_user(node, name, hidden=["memo*", "lmir_aside"])
    body = {"query": {"multi_match": {"query": "harbor", "fields": ["*"], "lenient": True}}}
    response, outcome = search_gateway(gateway, ADMIN, f"{name}-lm", body)
    assert (outcome, "memo" in response["lmir_es"]["model"]) == ("reranked", True)
    response, outcome = search_gateway(gateway, user, f"{name}-lm", body)
    assert outcome == "reranked"
    assert "memo" not in json.dumps(response)


def test_the_gateway_treats_a_hidden_field_like_an_unmapped_one(node, gateway):
    """The administrator's search loads the mapping that callers share."""
    rows = [row | {"code": "harbor", "memo": "harbor"} for row in VISIBLE_ROWS]
    name = create_index(node, rows, "plain")
    user = create_user(node, name, hidden=["code", "memo"])
    search_gateway(gateway, ADMIN, name, {"query": {"match": {"text": "harbor"}}})
    for build_query in (
        lambda field: {"match": {field: "harbor"}},
        lambda field: {"term": {field: "harbor"}},
        lambda field: {"multi_match": {"query": "harbor", "fields": [f"{field[:3]}*"]}},
    ):
        outcomes = {
            search_gateway(gateway, user, name, {"query": build_query(field)})[1]
            for field in ("code", "memo", "unmapped")
        }
        assert len(outcomes) == 1, outcomes


@pytest.mark.parametrize(
    "restriction", [{"queries": ROLE_QUERIES}, {"hidden": ["tenant"]}, {"masked": ["tenant"]}]
)
def test_upgrade_is_refused_if_it_would_lose_hidden_content(node, restriction):
    if node.is_elasticsearch and "masked" in restriction:
        pytest.skip("only OpenSearch masks fields")
    name = create_index(node, VISIBLE_ROWS + HIDDEN_ROWS)
    cluster = node.connect(create_user(node, name, "write", **restriction))
    with pytest.raises(UnsupportedError, match="hidden content would be lost"):
        cluster.upgrade(name, types={"shared": "text"})
    assert node.request_json("GET", f"{name}/_source/h1")["tenant"] == "b"


def test_a_shared_mapping_detects_field_security(node):
    name = create_index(node, VISIBLE_ROWS[:1], "plain")
    mapping, flags = CachedMapping(name), []
    for cluster in (
        node.admin,
        node.admin,
        node.connect(create_user(node, name, hidden=["title"])),
    ):
        cluster._driver.run(mapping.load_mapping())
        flags.append(mapping.differs_by_caller)
    assert flags == [False, False, True]


def test_read_is_enough_to_rerank(node, gateway):
    name = create_index(node, VISIBLE_ROWS)
    user, body = create_user(node, name, "rerank"), {"query": {"match": {"text": "harbor violin"}}}
    index = node.connect(user).index(name)
    assert index.search_body(body)["lmir_es"]["ranked_by"] == "lmir_es"
    assert search_gateway(gateway, user, name, body)[1] == "reranked"
    with pytest.raises(AccessError, match="view_index_metadata"):
        index.search("harbor")


def test_the_search_role_is_enough(node, gateway):
    name = create_index(node, VISIBLE_ROWS, shards=2)
    node.request_json("DELETE", f"{name}/_doc/v9?refresh=true")
    user = create_user(node, name, "search")
    index = node.connect(user).index(f"{name}-lm")
    assert_same_results(observe_index(index), observe_index(node.admin.index(index.name)), "notes")
    assert lmir_es.verify(index, models=["dirichlet"], sample=1).passed
    assert lmir_es.doctor(index).can_search
    body = {"query": {"match": {"text": "harbor"}}}
    assert search_gateway(gateway, user, index.name, body)[1] == "reranked"
    statistics = node.request_json("GET", f"{name}/_stats/search")
    assert statistics["_all"]["total"]["search"]["scroll_current"] == 0
    with pytest.raises(AccessError):
        node.connect(user).load(name, VISIBLE_ROWS[:1])


def test_a_role_that_names_only_an_alias(node, gateway):
    name = create_index(node, VISIBLE_ROWS)
    privileges = PRIVILEGES["search"][node.is_elasticsearch]
    user = node.create_user([f"{name}-lm"], privileges.index, cluster=privileges.cluster)
    index, body = node.connect(user).index(f"{name}-lm"), {"query": {"match": {"text": "harbor"}}}
    assert index.search_body(body)["lmir_es"]["ranked_by"] == "lmir_es"
    if node.is_elasticsearch:
        with pytest.raises(AccessError, match=f"needed on them too: {name}"):
            index.search("harbor")
    else:
        assert_same_results(
            observe_index(index), observe_index(node.admin.index(index.name)), "notes"
        )


def test_multi_word_synonyms_need_the_analyze_privilege(node):
    if node.is_elasticsearch:
        pytest.skip("synonym filters need the module analysis-common")
    name, privileges = node.generate_name(), PRIVILEGES["search"][False]
    analysis = {
        "filter": {"cities": {"type": "synonym_graph", "synonyms": ["ny, new york"]}},
        "analyzer": {"cities": {"tokenizer": "standard", "filter": ["cities"]}},
    }
    text = {"type": "text", "analyzer": "standard", "search_analyzer": "cities"}
    body = {"settings": {"analysis": analysis}, "mappings": {"properties": {"text": text}}}
    node.request_json("PUT", name, body)
    node.request_json("PUT", f"{name}/_doc/a?refresh=true", {"text": "new york"})
    with pytest.raises(AccessError, match="indices:admin/analyze"):
        node.connect(create_user(node, name, "search")).index(name).search("ny", "bm25")
    index_privileges = (*privileges.index, "indices:admin/analyze")
    user = node.create_user([name], index_privileges, cluster=privileges.cluster)
    assert node.connect(user).index(name).search("ny", "bm25").ids == ["a"]


def test_the_list_role_is_enough(node):
    name = create_index(node, VISIBLE_ROWS)
    [info] = node.connect(create_user(node, name, "list")).indices(f"{name}*")
    assert (info.name, info.language, info.aliases) == (name, node.language, (f"{name}-lm",))


def test_the_write_role_is_enough(node):
    name = node.generate_name()
    cluster = node.connect(create_user(node, name, "write"))
    cluster.create_index(name, language=node.language, replicas=0)
    cluster.load(name, VISIBLE_ROWS)
    assert cluster.remove(name, ["v1", "v2"]) == 2
    cluster.set_parameters(name, mu=500)
    cluster.copy(name, f"{name}-copy")
    cluster.upgrade(name, types={"tenant": "text"})
    cluster.rebuild(f"{name}-alias", VISIBLE_ROWS[:5], language=node.language)
    cluster.rebuild(f"{name}-alias", VISIBLE_ROWS[:7], delete_old=True)
    names = (name, f"{name}-copy", f"{name}-alias")
    assert [cluster.index(n).statistics([]).documents for n in names] == [58, 58, 7]
    cluster.delete_index(f"{name}-copy")
    with pytest.raises(NotFoundError):
        cluster.index(f"{name}-copy").search("harbor")
