"""Tenant isolation: no part of a result exposes documents or terms that a filter excludes."""

import asyncio
import json
import random
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lmir_es
from lmir_es.errors import NotFoundError
from tests.fixtures import IndexSandbox
from tests.support.proxy import Proxy

COMMON_WORDS = ["tea", "cup", "green", "leaf", "water", "kettle", "price"]
PRIVATE_WORD_LISTS = [["merger", "layoff"], ["buyout", "strike"]]
TENANT_A = {"tenant": "A"}
MODELS = [
    *("auto", "auto(feedback=2)", "bm25", "bim", "mle", "dirichlet", "jm(title:2,text:1)", "kl"),
    *("two-stage(mu=50)", "sdm", "dirichlet+rm3", "bm25+kld", "kl+mixture", "bim+rsj"),
    *("bm25+prior(votes)", "rerank(bm25,jm,depth=5)", "rerank(auto,longest,depth=5)"),
    *("rrf(bm25+rm3,mle)", "combsum(auto,everything)", "rrf(matching,dirichlet)"),
]


class TenantIndex(NamedTuple):
    sandbox: IndexSandbox
    name: str
    alias: str

    def _repr_pretty_(self, printer, cycle):
        printer.text(self.name)


def create_documents(private_words):
    generator = random.Random(5)

    def create_text(words, count):
        return " ".join(generator.choices(words, k=count))

    documents = {}
    for number in range(40):
        tenant = "AB"[number % 2]
        words = COMMON_WORDS + private_words * 2 * (tenant == "B")
        documents[f"{tenant}{number}"] = {
            "title": create_text(words, 2),
            "text": create_text(words, generator.randint(2, 12)),
            "tenant": tenant,
            "votes": number,
        }
    return documents


@pytest.fixture(scope="module")
def tenant_indices(server_url):
    """Two indices that differ only in the words that occur only in tenant B's documents."""
    lmir_es.register(
        lmir_es.retriever(
            "everything", lambda text, k: list(create_documents(PRIVATE_WORD_LISTS[0]))
        )
    )
    lmir_es.register(lmir_es.retriever("matching", {"match": {"text": "{{query}}"}}))
    lmir_es.register(lmir_es.reranker("longest", lambda query, texts: map(len, texts)))
    with IndexSandbox(server_url) as sandbox:
        indices = []
        for private_words in PRIVATE_WORD_LISTS:
            name, alias = (
                sandbox.create_index(create_documents(private_words), shards=2).name,
                sandbox.generate_name(),
            )
            sandbox.request_json("PUT", f"{name}/_alias/{alias}", {"filter": {"term": TENANT_A}})
            indices.append(TenantIndex(sandbox, name, alias))
        yield indices


async def search_async(url, name, *arguments, **options):
    async with lmir_es.connect_async(url) as cluster:
        return await cluster.index(name).search(*arguments, **options)


def call_api(tenant_index, api, filter_type, model, query):
    name = tenant_index.alias if filter_type == "alias" else tenant_index.name
    index = tenant_index.sandbox.cluster.index(name)
    options = {"where": {"where": TENANT_A}, "filter": {"filter": {"term": TENANT_A}}}.get(
        filter_type, {}
    )
    if api == "explain":
        return index.explain(query, "A0", model, **options).to_dict()
    options["source"] = True
    ranking = {
        "search": lambda: index.search(query, model, **options),
        "async": lambda: asyncio.run(
            search_async(tenant_index.sandbox.url, name, query, model, **options)
        ),
        "run": lambda: dict(index.run([query], model, 10, **options))["0"],
        "rerank": lambda: index.rerank(query, ["A0", "B1", "A2", "B3", "none"], model, **options),
        "first stage": lambda: index.search(query, model, first_stage={"match_all": {}}, **options),
        "page": lambda: index.search(
            query, model, total=True, highlight=True, facets=["tenant"], **options
        ),
        "fuse": lambda: lmir_es.fuse(
            [index.search(query, model, **options), index.search(query, "bm25", **options)]
        ),
    }[api]()
    response = tenant_index.sandbox.request_json(
        "POST", f"{name}/_search", {"query": ranking.to_dsl(), "size": 50}
    )
    assert all(hit["_id"].startswith("A") for hit in response["hits"]["hits"])
    assert all(hit.id.startswith("A") and hit.source["tenant"] == "A" for hit in ranking)
    return ranking.to_dict() | {"dsl": ranking.to_dsl()}


@settings(max_examples=150)
@given(
    api=st.sampled_from(
        ["search", "async", "run", "rerank", "first stage", "page", "fuse", "explain"]
    ),
    filter_type=st.sampled_from(["where", "filter", "alias"]),
    model=st.sampled_from(MODELS),
    words=st.lists(
        st.sampled_from(
            [*COMMON_WORDS[:3], "merger", "mergre", "layoff", "strike", "ketle", "zzzz"]
        ),
        min_size=1,
        max_size=6,
    ),
)
def test_results_are_independent_of_terms_outside_the_filter(
    tenant_indices, api, filter_type, model, words
):
    def serialize_result(tenant_index):
        text = json.dumps(call_api(tenant_index, api, filter_type, model, " ".join(words)))
        return text.replace(tenant_index.name, "")

    # Term scores are summed in float32 in an unspecified order, so compare approximately.
    expected = json.loads(
        serialize_result(tenant_indices[0]), parse_float=lambda x: pytest.approx(float(x), abs=1e-4)
    )
    assert expected == json.loads(serialize_result(tenant_indices[1]))


def test_term_outside_the_filter_is_reported_as_unseen(tenant_indices):
    index = tenant_indices[0].sandbox.cluster.index(tenant_indices[0].name)
    assert index.search("tea merger zzzz", "jm", where=TENANT_A).unseen == ("merger", "zzzz")
    assert index.search("tea merger zzzz", "jm").unseen == ("zzzz",)
    with pytest.raises(NotFoundError, match="within the filter"):
        index.search("tea", relevant=["B1"], where=TENANT_A)


def test_fusion_has_exact_statistics_only_if_every_input_does():
    rankings = [
        lmir_es.Ranking(model="", path="cluster", proven=True, exact_statistics=exact)
        for exact in (True, False)
    ]
    assert not lmir_es.fuse(rankings).exact_statistics
    assert lmir_es.fuse(rankings[:1]).exact_statistics


@pytest.mark.parametrize("model", ["bm25", "auto"])
def test_document_updated_to_fail_the_filter_is_not_fetched(sandbox, model):
    documents = {id_: {"text": "lamp", "tenant": "A"} for id_ in "ab"}
    name, update_responses = sandbox.create_index(documents).name, []

    def update_tenant_before_fetch(request, forward):
        if b'"_source":true' in (request.body or b"") and not update_responses:
            update_responses.append(
                sandbox.request_json(
                    "PUT", f"{name}/_doc/a?refresh=true", {"text": "lamp of B", "tenant": "B"}
                )
            )
        return forward(request)

    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = update_tenant_before_fetch
        ranking = cluster.index(name).search("lamp", model, where=TENANT_A, source=True)
    assert update_responses
    assert [(hit.id, hit.source) for hit in ranking] == [("b", documents["b"])]
