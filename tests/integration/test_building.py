"""Index copies, and the cluster state after interruptions and rejected requests.

The proxy only injects faults: every other request reaches the real server.
"""

import itertools

import pytest

import lmir_es
from lmir_es.collection.index_schema import IndexSchema
from lmir_es.errors import InputError, LmirError, UnsupportedError
from lmir_es.indexing.scanning import build_full_source_option
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import TEA_DOCUMENTS, assert_ranking

MAPPING = {
    "body": {"type": "text", "analyzer": "french", "fields": {"raw": {"type": "keyword"}}},
    "note": {"type": "text", "analyzer": "english"},
    "brand": {"type": "keyword", "normalizer": "folded", "copy_to": "body"},
    "stock": {"type": "integer"},
    "added": {"type": "date", "format": "dd.MM.yyyy"},
    "sold": {"type": "boolean"},
    "location": {"type": "geo_point"},
    "parts": {"type": "nested", "properties": {"a": {"type": "keyword"}, "n": {"type": "long"}}},
    "secret": {"type": "keyword"},
}
DOCUMENTS = {
    str(n): {
        "body": "les chevaux",
        "note": ["running lamps", "walls"][n],
        "brand": ["ACME", "Lux"][n],
        "stock": ["9", 100][n],
        "added": ["02.01.2024", "01.02.2024"][n],
        "sold": bool(n),
        "location": [{"lat": 52, "lon": 13}, "48.8,2.3"][n],
        "parts": [{"a": "x", "n": n}, {"a": "y", "n": 1 - n}],
        "secret": "s",
    }
    for n in range(2)
}
NESTED_PART_QUERY = {"bool": {"filter": [{"term": {"parts.a": "x"}}, {"term": {"parts.n": 0}}]}}
FIRST_DOCUMENT_FILTERS = [
    {"match": {"note": "runs"}},
    {"term": {"brand": "acme"}},
    {"match": {"body": "acme"}},
    {"range": {"stock": {"lte": 50}}},
    {"range": {"added": {"lt": "15.01.2024"}}},
    {"term": {"sold": False}},
    {"geo_distance": {"distance": "100km", "location": {"lat": 52, "lon": 13.1}}},
    {"nested": {"path": "parts", "query": NESTED_PART_QUERY}},
]


def test_copy_preserves_field_types_and_analyzers(sandbox):
    settings = {"analysis": {"normalizer": {"folded": {"filter": ["lowercase"]}}}}
    source = sandbox.create_plain_index(
        MAPPING, DOCUMENTS, settings, _source={"excludes": ["secret"]}
    )
    first_copy = sandbox.generate_name()
    second_copy = sandbox.generate_name()
    unstemmed_copy = sandbox.generate_name()
    assert "secret" in sandbox.cluster.copy(source, first_copy, field="body").notes[-1]
    sandbox.cluster.copy(first_copy, second_copy, replicas=0)
    for name, field in ((source, "body"), (first_copy, "text"), (second_copy, "text")):
        index = sandbox.cluster.index(name, field)
        for clause in FIRST_DOCUMENT_FILTERS:
            assert index.search("cheval", "bm25", filter=clause).ids == ["0"], (name, clause)
    assert sandbox.cluster.index(second_copy, "note").search("run", "bm25").path == "cluster"
    sandbox.run_cli(
        "index", "copy", source, unstemmed_copy, "--field", "body", "--language", sandbox.language
    )
    assert sandbox.cluster.index(unstemmed_copy, "text").search("cheval", "bm25").ids == []
    assert [i.language for i in sandbox.cluster.indices(f"{sandbox.prefix}*")][1:] == [
        *("french", "french", "plain")
    ]
    mistyped_source = {"text": "cheval", "body": 1, "stock": "n/a", "added": "soon", "sold": "no"}
    sandbox.cluster.load(first_copy, {"2": mistyped_source})
    copied = sandbox.cluster.index(first_copy, "text")
    assert copied.search("cheval", where={"_id": 2}, source=True)[0].source == mistyped_source
    for where, message in (({"sold": False}, "booleans"), ({"body.raw": "x"}, "'text.raw'")):
        with pytest.raises(InputError, match=message):
            copied.search("cheval", where=where)


@pytest.mark.parametrize("analyzer", ["default", "english", "own"])
def test_copy_preserves_custom_analyzers(sandbox, analyzer):
    analysis = {
        "filter": {"same": {"type": "synonym", "synonyms": ["tea, chai"]}},
        "analyzer": {analyzer: {"tokenizer": "whitespace", "filter": ["same"]}},
    }
    field = {"type": "text"} | ({} if analyzer == "default" else {"analyzer": analyzer})
    documents = {id_: {"text": text} for id_, text in TEA_DOCUMENTS.items()}
    source = sandbox.create_plain_index({"text": field}, documents, {"analysis": analysis})
    copy = sandbox.generate_name()
    sandbox.cluster.copy(source, copy)
    original, copied = (sandbox.cluster.index(n).search("cup chai", "jm") for n in (source, copy))
    assert copied.ids == original.ids
    assert copied.scores == pytest.approx(original.scores)


def test_search_analyzer_is_preserved_unless_language_changes(default_sandbox):
    synonyms = {"tokenizer": "standard", "filter": ["same"]}
    analysis = {
        "filter": {"same": {"type": "synonym", "synonyms": ["chai => tea"]}},
        "analyzer": {"search_synonyms": synonyms},
    }
    field = {"type": "text", "analyzer": "standard", "search_analyzer": "search_synonyms"}
    source = default_sandbox.create_plain_index(
        {"text": field}, {"a": {"text": "tea"}}, {"analysis": analysis}
    )
    cluster = default_sandbox.cluster
    same_language_copy = default_sandbox.generate_name()
    plain_copy = default_sandbox.generate_name()
    cluster.copy(source, same_language_copy)
    cluster.upgrade(same_language_copy, mapping={"dynamic": "strict"})
    cluster.copy(same_language_copy, plain_copy, language=default_sandbox.language)
    assert [
        len(cluster.index(n, "text").search("chai", "bm25"))
        for n in (same_language_copy, plain_copy)
    ] == [1, 0]


def test_copy_of_conflicting_mappings_requires_language(default_sandbox):
    for id_, analyzer, field_type in (("a", "french", "integer"), ("b", "english", "keyword")):
        mapping = {"text": {"type": "text", "analyzer": analyzer}, "n": {"type": field_type}}
        default_sandbox.create_plain_index(
            mapping, {id_: {"text": "tea", "n": 5 if id_ == "a" else "five"}}
        )
    sources = f"{default_sandbox.prefix}-0,{default_sandbox.prefix}-1"
    copy = default_sandbox.generate_name()
    with pytest.raises(UnsupportedError, match="--language"):
        default_sandbox.cluster.copy(sources, copy)
    default_sandbox.cluster.copy(sources, copy, language=default_sandbox.language)
    assert default_sandbox.cluster.index(copy).search("tea", where={"n": "five"}).ids == ["b"]


@pytest.mark.parametrize("has_other_source", [False, True])
def test_copy_preserves_copy_to_of_title_and_text(sandbox, has_other_source):
    text = {"type": "text"}
    mapping = {"name": text | {"copy_to": "all"}, "body": text | {"copy_to": "all"}, "all": text}
    mapping["brand"] = text | ({"copy_to": "body"} if has_other_source else {})
    source = sandbox.create_plain_index(
        mapping, {"a": {"name": "oak", "body": "table table", "brand": "acme"}}
    )
    cluster, names = sandbox.cluster, [sandbox.generate_name() for _ in range(3)]
    cluster.copy(source, names[0], field="body", title_field="name")
    cluster.copy(names[0], names[1], language="whitespace")
    cluster.upgrade(names[1], mapping={"dynamic": "strict"})
    cluster.copy(names[0], names[2], field="brand")
    for name in (source, *names):
        assert cluster.index(name, "all").vector("a") == {"oak": 1, "table": 2}, name
    expected = {"oak": 1, "table": 2} | ({"acme": 1} if has_other_source else {})
    assert cluster.index(names[0], "text").vector("a") == expected


def test_copy_makes_match_only_text_rankable(default_sandbox):
    documents = {id_: {"body": text} for id_, text in TEA_DOCUMENTS.items()}
    source = default_sandbox.create_plain_index({"body": {"type": "match_only_text"}}, documents)
    copy = default_sandbox.generate_name()
    default_sandbox.cluster.copy(source, copy, field="body")
    ranking = default_sandbox.cluster.index(copy).search("tea", "dirichlet(mu=10)")
    assert_ranking(ranking, a=-0.940244, b=-1.233715, c=-1.367246)


@pytest.mark.parametrize("settings", [{"mapping.source.mode": "synthetic"}, {"mode": "logsdb"}])
def test_copy_of_synthetic_source(elasticsearch_sandbox, settings):
    sandbox, timestamp = elasticsearch_sandbox, {"@timestamp": "2024-01-01T00:00:00.000Z"}
    documents = {id_: {"text": text} | timestamp for id_, text in TEA_DOCUMENTS.items()}
    source = sandbox.create_plain_index({"text": {"type": "text"}}, documents, settings)
    copy = sandbox.generate_name()
    sandbox.cluster.copy(source, copy)
    for name in (source, copy):
        ranking = sandbox.cluster.index(name).search("tea", "dirichlet(mu=10)", source=True)
        assert_ranking(ranking, a=-0.940244, b=-1.233715, c=-1.367246)
        assert ranking[0].source == documents["a"]


def test_copy_preserves_dense_vectors(elasticsearch_sandbox):
    sandbox, document = elasticsearch_sandbox, {"text": "tea", "vector": [0.5, 0.25]}
    mapping = {
        "text": {"type": "text"},
        "vector": {"type": "dense_vector", "similarity": "l2_norm"},
    }
    source = sandbox.create_plain_index(mapping, {"a": document})
    copy = sandbox.generate_name()
    sandbox.cluster.copy(source, copy)
    body = {"knn": {"field": "vector", "query_vector": [0.5, 0.25], "k": 1}}
    [hit] = sandbox.request_json("POST", f"{copy}/_search", body)["hits"]["hits"]
    assert (hit["_id"], hit["_score"]) == ("a", pytest.approx(1, abs=0.01))


class SimulatedKill(BaseException):
    pass


def kill_after_writes(cluster, max_writes):
    """Simulate a killed process: send `max_writes` write requests, then raise `SimulatedKill`."""
    transport, write_counter = cluster._driver._transport, itertools.count()
    send, kill_flags = transport.send, []

    def send_until_killed(request, timeout):
        is_read = request.method == "GET" or any(w in request.path for w in ("search", "_refresh"))
        if kill_flags or (not is_read and next(write_counter) >= max_writes):
            kill_flags.append(True)
            raise SimulatedKill
        return send(request, timeout)

    transport.send = send_until_killed
    return cluster


def list_all_indices(sandbox):
    return sandbox.request_json("GET", f"{sandbox.prefix}*/_alias?expand_wildcards=all")


@pytest.mark.parametrize("command", ["copy", "rebuild"])
def test_retry_completes_after_interruption_at_any_write(sandbox, command):
    source, name = sandbox.create_index(TEA_DOCUMENTS).name, sandbox.generate_name()

    def run_command(cluster):
        if command == "copy":
            return cluster.copy(source, name)
        return cluster.rebuild(name, TEA_DOCUMENTS, language=sandbox.language, delete_old=True)

    if command == "rebuild":
        run_command(sandbox.cluster)
    for write_count in itertools.count(1):
        with lmir_es.connect(sandbox.url) as cluster:
            try:
                run_command(kill_after_writes(cluster, write_count))
                break
            except SimulatedKill:
                pass
        assert {index.documents for index in sandbox.cluster.indices(f"{sandbox.prefix}*")} == {3}
        assert run_command(sandbox.cluster).loaded == 3
        assert len(list_all_indices(sandbox)) == 2
        assert len(sandbox.cluster.index(name).search("tea", "bm25")) == 3
        if command == "copy":
            sandbox.cluster.delete_index(name)
    assert write_count > 3
    assert len(list_all_indices(sandbox)) == 2


@pytest.mark.parametrize("command", ["copy", "rebuild"])
def test_rejected_swap_is_rolled_back_and_lost_response_is_recovered(default_sandbox, command):
    source = default_sandbox.create_index(TEA_DOCUMENTS).name
    name = default_sandbox.generate_name()
    swaps = itertools.count()

    def inject_swap_failures(request, forward):
        if not request.path.startswith("/_aliases") and "_clone" not in request.path:
            return forward(request)
        if (attempt := next(swaps)) == 0:
            return ProxyResponse.from_error(403, "security_exception")
        response = forward(request)
        return None if attempt == 1 else response

    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = inject_swap_failures
        arguments = (source, name) if command == "copy" else (name, TEA_DOCUMENTS)
        with pytest.raises(LmirError, match=r"(?s)forbidden.*was removed"):
            getattr(cluster, command)(*arguments, language=default_sandbox.language)
        assert list(list_all_indices(default_sandbox)) == [source]
        assert getattr(cluster, command)(*arguments, language=default_sandbox.language).loaded == 3
    assert len(list_all_indices(default_sandbox)) == 2
    assert len(default_sandbox.cluster.index(name).search("tea", "bm25")) == 3


def test_staged_index_is_kept_while_its_alias_swap_may_be_queued(default_sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.transport.failures._FIRST_DELAY", 0.0001)
    alias, swaps = default_sandbox.generate_name(), []

    def inject_timeouts_after_swap(request, forward):
        if request.path == "/_aliases":
            swaps.append(request)
        if swaps and (request.method == "PUT" or request in swaps):
            return ProxyResponse.from_error(503, "process_cluster_event_timeout_exception")
        return forward(request)

    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = inject_timeouts_after_swap
        with pytest.raises(LmirError, match="repeating the command removes it"):
            cluster.rebuild(alias, TEA_DOCUMENTS, language=default_sandbox.language)
    assert len(list_all_indices(default_sandbox)) == 1
    default_sandbox.cluster.rebuild(alias, TEA_DOCUMENTS, language=default_sandbox.language)
    assert len(list_all_indices(default_sandbox)) == 1


def test_earlier_of_concurrent_rebuilds_fails_atomically(default_sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.indexing.records._BATCH_DOCUMENTS", 500)
    alias = default_sandbox.generate_name()

    def generate_rows():
        for n in range(3000):
            if n == 2500:
                default_sandbox.cluster.rebuild(
                    alias, TEA_DOCUMENTS, language=default_sandbox.language
                )
            yield {"id": n, "text": "tea"}

    with pytest.raises(LmirError):
        default_sandbox.cluster.rebuild(alias, generate_rows(), language=default_sandbox.language)
    assert len(list_all_indices(default_sandbox)) == 1
    assert default_sandbox.cluster.indices(alias)[0].documents == 3


def test_interrupted_load_reports_loaded_count(default_sandbox, monkeypatch):
    from lmir_es.formats import Document

    def read_until_interrupted(*_, **__):
        yield from (Document(str(n), {"text": "tea"}, "") for n in range(6000))
        raise KeyboardInterrupt

    monkeypatch.setattr("lmir_es.formats.read_documents", read_until_interrupted)
    name = default_sandbox.generate_name()
    result = default_sandbox.run_cli(
        "index", "load", name, "-", "--language", default_sandbox.language, status=130
    )
    count = default_sandbox.request_json("GET", f"{name}/_count")["count"]
    assert count >= 2500
    assert f"Interrupted. {count:,} documents were loaded" in result.stderr


def test_bulk_request_is_split_after_http_413(default_sandbox):
    rows = [{"id": n, "text": "tea " * (5000 if n == 7 else 50)} for n in range(200)]
    name = default_sandbox.generate_name()
    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: (
            ProxyResponse(413, {}, b"")
            if "_bulk" in request.path and len(request.body) > 10_000
            else forward(request)
        )
        with pytest.raises(InputError, match=r"(?s)row 8: .*199 documents were loaded"):
            cluster.load(name, rows, language=default_sandbox.language)
    assert not any(b'"_index"' in r.body for r in proxy.requests if "_bulk" in r.path)
    assert default_sandbox.cluster.indices(name)[0].documents == 199


def test_default_replicas_fall_back_under_zone_awareness(default_sandbox):
    reason = "expected max cap on auto expand to be a multiple of total awareness attributes [3]"
    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: (
            ProxyResponse.from_error(400, "illegal_argument_exception", reason)
            if b'"0-1"' in request.body
            else forward(request)
        )
        assert (
            cluster.load(
                default_sandbox.generate_name(), TEA_DOCUMENTS, language=default_sandbox.language
            ).loaded
            == 3
        )


def test_elastic_serverless_is_rejected_before_any_write(default_sandbox):
    root_response = ProxyResponse.from_json(
        {"version": {"number": "8.11.0", "build_flavor": "serverless"}}
    )
    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: (
            root_response if request.path == "/" else forward(request)
        )
        with pytest.raises(UnsupportedError, match="Serverless"):
            cluster.load(default_sandbox.generate_name(), TEA_DOCUMENTS)
    assert {request.method for request in proxy.requests} == {"GET"}


@pytest.mark.parametrize(("version", "requests_vectors"), [("8.19.0", False), ("9.2.0", True)])
def test_copy_requests_vectors_excluded_from_source_by_default(
    default_sandbox, version, requests_vectors
):
    root_response = ProxyResponse.from_json({"version": {"number": version}})
    index = IndexSchema("docs", {"properties": {"v": {"type": "dense_vector"}}}, {})
    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = lambda request, forward: root_response
        body = cluster._driver.run(build_full_source_option([index]))
    assert body == {"_source": {"exclude_vectors": False} if requests_vectors else True}


def test_load_waits_for_segment_replication(default_sandbox):
    if "OpenSearch" not in default_sandbox.cluster.engine():
        pytest.skip("only OpenSearch replicates segments")
    pending_lag_bytes = [900, 10]

    def inject_replication_lag(request, forward):
        response = forward(request)
        if "_stats/segments" not in request.path or not pending_lag_bytes:
            return response
        stats = response.json()
        lag = stats["_all"]["primaries"]["segments"]["segment_replication"]
        lag["max_bytes_behind"] += pending_lag_bytes.pop()
        return response.with_json(stats)

    with Proxy(default_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = inject_replication_lag
        fragment = {"settings": {"replication.type": "SEGMENT"}}
        cluster.load(
            default_sandbox.generate_name(),
            TEA_DOCUMENTS,
            language=default_sandbox.language,
            mapping=fragment,
        )
    assert not pending_lag_bytes
