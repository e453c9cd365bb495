"""The gateway is transparent: only the order and the scores of a search differ from the engine's.

A recording proxy is between the gateway and the real server. It also simulates a security
plugin, which the servers here do not have.
"""

import gzip
import json
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fixtures import IndexSandbox
from tests.integration.test_search_body import OAK_QUERY, create_bodies, create_product_index
from tests.support.gateway import send_request, start_gateway
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.responses import get_ids, get_scores, remove_ranking

MAX_BODY = 20_000
NDJSON = {"content-type": "application/x-ndjson"}


@pytest.fixture(scope="module")
def shared_deployment(default_server_url):
    options = ["--max-body", MAX_BODY, "--allow-origin", "http://a.test", "--deadline-ms", 20_000]
    with (
        IndexSandbox(default_server_url) as sandbox,
        Proxy(sandbox.url) as proxy,
        start_gateway(proxy.url, *options) as gateway,
    ):
        name = create_product_index(sandbox)
        expected = get_ids(sandbox.cluster.index(name).search_body({"query": OAK_QUERY}))
        assert expected != get_ids(
            sandbox.request_json("POST", f"{name}/_search", {"query": OAK_QUERY})
        )
        yield SimpleNamespace(
            sandbox=sandbox, proxy=proxy, gateway=gateway, name=name, expected=expected
        )


@pytest.fixture
def deployment(shared_deployment):
    """The deployment with a cached mapping, no injected fault and no recorded requests."""
    shared_deployment.proxy.intercept = None
    shared_deployment.gateway.send(
        f"{shared_deployment.name}/_search", {"query": OAK_QUERY}
    )  # reads the mapping
    shared_deployment.proxy.requests.clear()
    return shared_deployment


def list_searches(proxy):
    return [request for request in proxy.requests if "search" in request.path]


def encode_lines(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


EXTRA_BODY_KEYS = st.lists(
    st.sampled_from(
        [
            {"highlight": {"fields": {"*": {}}}},
            {"aggs": {"kinds": {"terms": {"field": "kind"}, "aggs": {"top": {"top_hits": {}}}}}},
            {"_source": ["details.*", "id"]},
            {"_source": False, "fields": ["name"]},
            {"sort": ["_score", "id"], "track_scores": True},
            {"sort": ["votes"]},
            {"collapse": {"field": "parent"}},
            {"version": True, "track_total_hits": 3},
            {"aggs": {"invalid": {"terms": {"field": "text"}}}},
            {"unknown": 1},
        ]
    ),
    max_size=3,
)
PARAMS = st.lists(
    st.sampled_from(
        [
            "typed_keys=true",
            "pretty",
            "preference=a",
            "routing=r1",
            "ignore_throttled=true",
            "expand_wildcards=open",
            "_source_excludes=text",
            "unknown=1",
        ]
    ),
    max_size=2,
    unique=True,
)


def normalize_response(response):
    if "error" in response:  # the failed shard that it names can differ
        return response["status"], response["error"]["type"]
    return remove_ranking(response)


@settings(max_examples=150)
@given(
    create_bodies(),
    EXTRA_BODY_KEYS,
    PARAMS,
    st.sampled_from(["GET", "POST", "gzip", "source", "msearch"]),
)
def test_generated_searches_differ_only_in_order_and_scores(
    shared_deployment, generated, extras, params, request_form
):
    body = (
        generated[0]
        | {"size": 100}
        | {key: value for extra in extras for key, value in extra.items()}
    )
    path, options = f"{shared_deployment.name}/_search?{'&'.join(params)}", {"body": body}
    if request_form == "GET":
        options["method"] = "GET"
    elif request_form == "gzip":
        options = {
            "body": gzip.compress(json.dumps(body).encode()),
            "headers": {"content-encoding": "gzip"},
        }
    elif request_form == "source":
        path += "&" + urlencode(
            {"source": json.dumps(body), "source_content_type": "application/json"}
        )
        options = {"method": "GET"}
    elif request_form == "msearch":
        path, header = (
            "_msearch?typed_keys=true",
            {"indices": [shared_deployment.name], "requestCache": False},
        )
        options = {"body": encode_lines(header, body), "headers": NDJSON}
    actual, expected = (
        send_request(url, path, **options)
        for url in (shared_deployment.gateway.url, shared_deployment.sandbox.url)
    )
    assert (actual.status, actual.headers["content-type"]) == (
        expected.status,
        expected.headers["content-type"],
    )
    actual, expected = (
        response.json().get("responses", [response.json()])[0] for response in (actual, expected)
    )
    assert normalize_response(actual) == normalize_response(expected)
    if "error" not in expected and body.get("sort") != ["votes"]:
        assert actual["lmir_es"]["ranked_by"] == "lmir_es"
    elif "error" not in expected:
        assert actual["hits"] == expected["hits"]


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "", None),
        ("HEAD", "{index}", None),
        ("HEAD", "{index}-missing", None),
        ("POST", "{index}/_count", {"query": OAK_QUERY}),
        ("GET", "{index}/_doc/d1?routing=r1&format=yaml", None),
        ("GET", "{index}/_doc/a%2Fb%20c+d", None),
        ("POST", "_mget", {"docs": [{"_index": "missing", "_id": "1"}]}),
        ("GET", "{index}/_mapping?pretty", None),
        ("GET", "_cluster/health?filter_path=cluster_name", None),
        ("GET", "_cat/count/{index}?h=count", None),
        ("POST", "{index}/_search?format=cbor&filter_path=hits", {"query": OAK_QUERY}),
        ("POST", "{index}/_search?filter_path=hits.hits._id", {"sort": "id"}),
        ("POST", "{index}/_search", b"{"),
        ("POST", "{index}/_search", b"[]"),
        ("POST", "{index}/_search", b'{"query":' * 2000),
        ("POST", "_msearch", b"{}\n{}"),
    ],
)
def test_other_reads_pass_through_byte_for_byte(deployment, method, path, body):
    path = path.format(index=deployment.name)
    actual, expected = (
        send_request(url, path, body, method)
        for url in (deployment.gateway.url, deployment.sandbox.url)
    )
    assert (actual.status, actual.data) == (expected.status, expected.data)
    assert actual.headers["content-type"] == expected.headers["content-type"]
    assert [request.path for request in deployment.proxy.requests] == [f"/{path}"]


def test_compressed_responses_stay_compressed(deployment):
    def compress_response(request, forward):
        response = forward(request)
        response.headers["content-encoding"] = "gzip"
        return response._replace(body=gzip.compress(response.body, mtime=0))

    deployment.proxy.intercept = compress_response
    path, headers = f"{deployment.name}/_count", {"accept-encoding": "gzip"}
    response = deployment.gateway.send(path, headers=headers, decode_content=False)
    assert json.loads(gzip.decompress(response.data))["count"] == 60


def test_a_passthrough_reports_its_reason(deployment):
    response = deployment.gateway.send(
        f"{deployment.name}/_search?pretty", {"query": OAK_QUERY, "sort": "id"}
    )
    assert response.headers["x-lmir-es"] == "passthrough; reason=sort"
    assert "sort" in response.json()["lmir_es"]["reason"]


@pytest.mark.parametrize(
    "paths", ["hits.hits._id,hits.total", "**.kind", "-took,-lmir_es,-hits.hits", "none"]
)
def test_filter_path_matches_the_engine(deployment, paths):
    path, body = (
        f"{deployment.name}/_search?filter_path={paths}",
        {"query": {"match": {"text": "oak"}}},
    )
    body |= {
        "post_filter": {"term": {"id": deployment.expected[0]}},
        "sort": "_score",
        "track_scores": False,
    }
    response, expected = (
        deployment.gateway.send(path, body),
        deployment.sandbox.request_json("POST", path, body),
    )
    assert response.headers["x-lmir-es"] == "reranked"
    for result in (actual := response.json(), expected):
        result.get("hits", {}).pop("max_score", None)
    assert actual == expected


def test_msearch_is_one_request(deployment):
    header = {"index": deployment.name, "searchType": "query_then_fetch"}
    lines = [
        header,
        {"query": OAK_QUERY},
        header,
        {"sort": "id"},
        {"index": "missing"},
        {"query": OAK_QUERY},
    ]
    response = deployment.gateway.send("_msearch", encode_lines(*lines), headers=NDJSON)
    reranked, by_id, missing = response.json()["responses"]
    assert (reranked["status"], get_ids(reranked)) == (200, deployment.expected)
    assert by_id["lmir_es"]["ranked_by"] == "engine"
    assert missing["error"]["type"] == "index_not_found_exception"
    assert len(list_searches(deployment.proxy)) == 1


def test_date_math_and_the_index_parameter(deployment):
    date_math = quote(f"<{deployment.name}-{{now/d{{yyyy}}}}>", safe="")
    deployment.sandbox.request_json(
        "PUT", f"{deployment.name}/_alias/{deployment.name}-{datetime.now(UTC):%Y}"
    )
    for path in (f"{date_math}/_search", f"_search?index={deployment.name}"):
        assert (
            get_ids(deployment.gateway.send(path, {"query": OAK_QUERY}).json())
            == deployment.expected
        )


def test_msearch_takes_its_body_and_index_from_the_url(deployment):
    params = {
        "index": deployment.name,
        "source": encode_lines({}, {"query": OAK_QUERY}),
        "source_content_type": "application/json",
    }
    response = deployment.gateway.send(f"_msearch?{urlencode(params)}", method="GET")
    assert list(map(get_ids, response.json()["responses"])) == [deployment.expected]


def test_filter_path_with_a_dotted_key_matches_the_engine(deployment):
    document = {"text": "oak table", "a.b": 1, "a.c": 2}
    name = deployment.sandbox.create_plain_index({}, {"1": document})
    for paths in (r"hits.hits._source.a\.b", "hits.hits._source.a.b", r"**.a\.b", "**.a", "**.a*"):
        path, body = f"{name}/_search?{urlencode({'filter_path': paths})}", {"query": OAK_QUERY}
        response = deployment.gateway.send(path, body)
        assert response.headers["x-lmir-es"] == "reranked"
        assert response.json() == deployment.sandbox.request_json("POST", path, body), paths


@pytest.mark.parametrize(
    ("media_type", "content"),
    [
        ("application/yaml", b"query: {match: {text: oak}}"),
        ("application/cbor", b"\xa1\x65query\xa1\x65match\xa1\x64text\x63oak"),
        ("application/smile", b":)\n\x00\xfa\x84query\xfa\x84match\xfa\x83text\x42oak\xfb\xfb\xfb"),
    ],
    ids=["yaml", "cbor", "smile"],
)
def test_searches_in_other_formats_are_forwarded_unchanged(deployment, media_type, content):
    path, headers = f"{deployment.name}/_search?filter_path=hits", {"content-type": media_type}
    actual = deployment.gateway.send(path, content, headers=headers)
    expected = send_request(deployment.sandbox.url, path, content, headers=headers)
    assert (actual.status, actual.data) == (200, expected.data)
    assert actual.headers["content-type"] == media_type
    assert actual.headers["x-lmir-es"] == "passthrough; reason=not_json"


@pytest.mark.parametrize("track_total_hits", [True, False, 2])
def test_a_page_past_the_hits_that_a_pipeline_kept_is_the_engine_page(deployment, track_total_hits):
    if not deployment.sandbox.cluster.engine().startswith("OpenSearch"):
        pytest.skip("only OpenSearch has search pipelines")
    pipeline = {"response_processors": [{"truncate_hits": {"target_size": 3}}]}
    body = {"query": OAK_QUERY, "from": 5, "size": 5, "track_total_hits": track_total_hits}
    body["search_pipeline"], path = pipeline, f"{deployment.name}/_search"
    expected = deployment.sandbox.request_json("POST", path, body)["hits"]
    assert len(expected["hits"]) == 3
    assert deployment.gateway.send(path, body).json()["hits"] == expected
    lines = encode_lines({"index": deployment.name}, body)
    [item] = deployment.gateway.send("_msearch", lines, headers=NDJSON).json()["responses"]
    assert item["hits"] == expected
    assert deployment.sandbox.cluster.index(deployment.name).search_body(body)["hits"] == expected


def test_match_only_text_clause_keeps_its_score(deployment):
    if not deployment.sandbox.cluster.engine().startswith("OpenSearch"):
        pytest.skip("Elasticsearch needs the module mapper-extras for match_only_text")
    documents = {"text": {"text": "oak table"}, "log": {"log": "oak table"}, "none": {"log": "a"}}
    properties = {"text": {"type": "text"}, "log": {"type": "match_only_text"}}
    name = deployment.sandbox.create_plain_index(properties, documents)
    clause = {"match": {"log": {"query": "oak table", "boost": 2}}}
    body = {"query": {"bool": {"should": [OAK_QUERY, clause]}}, "explain": True}
    engine_response = deployment.sandbox.request_json("POST", f"{name}/_search", body)
    response = deployment.gateway.send(f"{name}/_search", body).json()
    assert get_ids(response) == get_ids(engine_response) == ["log", "text"]
    # The hits have the same text, and so the same factor.
    factors = [
        a / b for a, b in zip(get_scores(response), get_scores(engine_response), strict=True)
    ]
    assert factors[0] == pytest.approx(factors[1], rel=1e-5)
    assert factors[0] > 1
    response = deployment.sandbox.cluster.index(name).search_body(body, "dirichlet")
    assert response["hits"] == engine_response["hits"]
    assert "match_only_text" in response["lmir_es"]["reason"]


def test_semantic_text_clause_is_sent_unchanged(deployment):
    """No server here has the type, so the proxy writes it into the mapping of a text field."""

    def replace_field_type(request, forward):
        response = forward(request)
        is_mapping = "search" not in request.path
        body = response.body.replace(b'"type":"text"', b'"type":"semantic_text"')
        return response._replace(body=body) if is_mapping else response

    name = deployment.sandbox.create_plain_index({"text": {"type": "text"}}, {"1": {"text": "oak"}})
    deployment.proxy.intercept = replace_field_type
    response = deployment.gateway.send(f"{name}/_search", {"query": OAK_QUERY, "explain": True})
    [request], [hit] = list_searches(deployment.proxy), response.json()["hits"]["hits"]
    assert (response.headers["x-lmir-es"], request.json()["query"]) == ("reranked", OAK_QUERY)
    assert 0 < hit["_explanation"]["details"][0]["value"] < hit["_score"]


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("PUT", "{index}/_doc/1"),
        ("POST", "{index}/_doc/_search"),
        ("DELETE", "{index}"),
        ("DELETE", "{index}/_search"),
        ("POST", "{index}/_delete_by_query"),
        ("POST", "{index}/_mapping"),
        ("GET", "{index}/_flush"),
        ("POST", "_bulk"),
        ("POST", "_scripts/_search"),
        ("GET", "_cluster/settings"),
    ],
)
def test_writes_are_rejected_by_default(deployment, method, path):
    response = deployment.gateway.send(path.format(index=deployment.name), {}, method)
    assert response.status == 403
    assert "--allow-writes" in response.json()["error"]["root_cause"][0]["reason"]
    assert not deployment.proxy.requests


@pytest.mark.parametrize("is_compressed", [False, True])
def test_an_oversized_body_is_forwarded_without_reranking(deployment, is_compressed):
    content = json.dumps({"query": OAK_QUERY}).encode() + b" " * 20 * MAX_BODY
    content, headers = (
        (gzip.compress(content), {"content-encoding": "gzip"}) if is_compressed else (content, {})
    )
    response = deployment.gateway.send(f"{deployment.name}/_search", content, headers=headers)
    assert (response.status, response.headers["x-lmir-es"]) == (
        200,
        "passthrough; reason=body_too_large",
    )
    assert [request.body for request in deployment.proxy.requests] == [content]


CALLER_HEADERS = {
    "authorization": "Bearer ann",
    "es-client-authentication": "SharedSecret x",
    "x-proxy-user": "ann",
    "x-proxy-roles": "reader",
    "x-forwarded-for": "192.0.2.1",
    "cookie": "session=ann",
    "x-opaque-id": "7",
    "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
}


@pytest.mark.parametrize("endpoint", ["_search", "_count"])
def test_headers_pass_in_both_directions(deployment, endpoint):
    def authenticate(request, forward):
        if "authorization" not in request.headers:
            response = ProxyResponse.from_error(401, "security_exception")
            response.headers.add("www-authenticate", "Bearer")
            response.headers.add("www-authenticate", "ApiKey")
            return response
        response = forward(request)
        response.headers.update({"warning": '299 - "deprecated"', "set-cookie": "session=ann"})
        return response

    deployment.proxy.intercept, path = authenticate, f"{deployment.name}/{endpoint}"
    response = deployment.gateway.send(path, {"query": OAK_QUERY}, headers=CALLER_HEADERS)
    assert (response.headers["warning"], response.headers["set-cookie"]) == (
        '299 - "deprecated"',
        "session=ann",
    )
    error_response = deployment.gateway.send(path, {"query": OAK_QUERY})
    assert error_response.status == 401
    assert set(error_response.headers["www-authenticate"].split(", ")) == {"Bearer", "ApiKey"}
    first, second = deployment.proxy.requests
    assert {name: first.headers.get(name) for name in CALLER_HEADERS} == CALLER_HEADERS
    assert not any(name in second.headers for name in CALLER_HEADERS)
    assert deployment.gateway.send("_lmir_es/ready", method="GET").status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "AWS4-HMAC-SHA256 Credential=a, Signature=b"},
        {"x-lmir-es-rerank": "false"},
    ],
)
def test_signed_and_opted_out_searches_are_forwarded_unchanged(deployment, headers):
    path, content = (
        f"{deployment.name}/_search?size=3",
        b'{ "query": %b }' % json.dumps(OAK_QUERY).encode(),
    )
    response = deployment.gateway.send(path, content, headers=headers)
    assert response.json() | {"took": 0} == send_request(
        deployment.sandbox.url, path, content
    ).json() | {"took": 0}
    [request] = deployment.proxy.requests
    assert (request.path, request.body) == (f"/{path}", content)
    if "authorization" in headers:
        assert request.headers["host"] == deployment.gateway.url.partition("//")[2]


@pytest.mark.parametrize("endpoint", ["_search", "_msearch"])
@pytest.mark.parametrize("clause_type", ["match", "term"])
def test_the_outcome_does_not_leak_field_types_to_an_unauthorized_caller(
    deployment, endpoint, clause_type
):
    """The gateway has the mapping from another caller."""
    error_response = ProxyResponse.from_error(403, "security_exception")
    if endpoint == "_msearch":  # its searches are authorized one by one
        error_response = ProxyResponse.from_json({"responses": [error_response.json()]})
    deployment.proxy.intercept = lambda request, forward: error_response
    outcomes = set()
    for field in ("text", "kind", "unmapped"):
        body = {"query": {clause_type: {field: "oak"}}}
        content = encode_lines({}, body) if endpoint == "_msearch" else body
        response = deployment.gateway.send(f"{deployment.name}/{endpoint}", content)
        assert (response.status, response.json()) == (error_response.status, error_response.json())
        outcomes.add(response.headers.get("x-lmir-es"))
    assert outcomes == {"passthrough; reason=upstream_error" if endpoint == "_search" else None}


def test_rotating_credentials_cause_no_extra_requests(deployment):
    for number in range(200):
        headers = {"authorization": f"ApiKey {number}"}
        response = deployment.gateway.send(
            f"{deployment.name}/_search", {"query": OAK_QUERY}, headers=headers
        )
        assert get_ids(response.json()) == deployment.expected
    assert len(list_searches(deployment.proxy)) == 200
    assert len(deployment.proxy.requests) <= 201  # the mapping can expire once


def test_vendor_media_types_are_sent_only_to_elasticsearch(deployment):
    """In front of OpenSearch, the proxy imitates Elasticsearch by sending its product header."""
    media_type = "application/vnd.elasticsearch+json; compatible-with=8"
    headers = {"accept": media_type, "content-type": media_type}

    def imitate_elasticsearch(request, forward):
        response = ProxyResponse.from_json({"count": 0})
        response.headers["x-elastic-product"] = "Elasticsearch"
        return response

    is_opensearch = deployment.sandbox.cluster.engine().startswith("OpenSearch")
    server_type = "application/json" if is_opensearch else media_type
    for intercept, expected in [(imitate_elasticsearch, media_type), (None, server_type)]:
        deployment.proxy.intercept = intercept
        deployment.gateway.send("", method="GET")
        response = deployment.gateway.send(f"{deployment.name}/_count", {}, headers=headers)
        assert (response.status, response.headers["x-elastic-product"]) == (200, "Elasticsearch")
        assert deployment.proxy.requests[-1].headers["content-type"] == expected


def test_cors_allows_only_the_configured_origins(deployment):
    for origin, allowed in [("http://a.test", "http://a.test"), ("http://b.test", None)]:
        response = deployment.gateway.send(
            f"{deployment.name}/_search", {}, headers={"origin": origin}
        )
        assert response.headers.get("access-control-allow-origin") == allowed
