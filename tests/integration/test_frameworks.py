"""The retrievers in the real frameworks, which are slow to import and so are imported lazily."""

import asyncio
import inspect
import random

import pytest

import lmir_es
from lmir_es.errors import InputError
from lmir_es.evaluation.metrics import evaluate
from tests.fixtures import IndexSandbox

DOCUMENTS = {
    "a": {"text": "tea tea tea", "tenant": "A", "year": 2019, "day": "2019-05-01"},
    "b": {"text": "tea tea cup", "tenant": "A", "year": 2021, "day": "2021-05-01"},
    "c": {"text": "tea cup pot", "tenant": "a b", "year": 100, "day": "2023-05-01"},
    "d": {"text": "tea cup pot lid", "tenant": "B"},
    "e": {"text": "sand", "tenant": "B", "year": 2021},
}
COMPARISONS = [
    *(("tenant", operator, "A") for operator in ("==", "!=")),
    *(("tenant", operator, ["a", "B"]) for operator in ("in", "not in")),
    *(("year", operator, 2019) for operator in ("==", "!=", ">", ">=", "<", "<=")),
]
MODEL = "dirichlet(mu=10)"


@pytest.fixture(autouse=True)
def _disable_telemetry(monkeypatch):
    for name in ("HAYSTACK_TELEMETRY_ENABLED", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture(scope="module")
def shared_sandbox(default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def index(shared_sandbox):
    return shared_sandbox.create_index(DOCUMENTS)


@pytest.fixture(scope="module")
def plain_index(shared_sandbox):
    """An index with the default string mapping, where a `term` query would match other tenants."""
    rows = {id_: {"body": row["text"], "tenant": row["tenant"]} for id_, row in DOCUMENTS.items()}
    return shared_sandbox.cluster.index(shared_sandbox.create_plain_index({}, rows), "body")


def call_with_async_index(sandbox, index, call):
    async def main():
        async with lmir_es.connect_async(sandbox.url) as cluster:
            return await call(cluster.index(index.name))

    return asyncio.run(main())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")  # of its chat model tests
def test_langchain_retriever_passes_standard_test_suite(index):
    from langchain_tests.integration_tests import RetrieversIntegrationTests

    from lmir_es.integrations.langchain import LmirRetriever

    class Suite(RetrieversIntegrationTests):
        retriever_constructor = LmirRetriever
        retriever_constructor_params = property(lambda _: {"index": index})
        retriever_query_example = "tea"

    tests = [getattr(Suite(), name) for name in dir(Suite) if name.startswith("test_")]
    assert len(tests) >= 5
    for test in tests:
        result = test(*(LmirRetriever(index=index) for _ in inspect.signature(test).parameters))
        if inspect.iscoroutine(result):
            asyncio.run(result)


def test_langchain_retriever_applies_filters_sync_and_async(shared_sandbox, index, plain_index):
    from langchain_core.structured_query import Comparison, Operation

    from lmir_es.integrations.langchain import LmirRetriever

    def retrieve_ids(**options):
        return "".join(document.id for document in retriever.invoke("tea", **options))

    retriever = LmirRetriever(index=index, model=MODEL)
    top_result, hit = retriever.invoke("tea")[0], index.search("tea", MODEL)[0]
    scores = {"_score": hit.score, "_normalized": hit.normalized}
    assert top_result.metadata | {"text": top_result.page_content} == DOCUMENTS["a"] | scores
    assert (
        retrieve_ids(filter={"tenant": "A"})
        == retrieve_ids(filter=[{"term": {"tenant": "A"}}])
        == "ab"
    )
    assert (
        retrieve_ids(filter={"$or": [{"year": {"$gt": 99, "$lt": 2020}}, {"year": None}]}) == "acd"
    )
    date_filter = Comparison("gte", "day", {"date": "2021-01-01", "type": "date"})
    assert retrieve_ids(filter=Operation("not", [date_filter])) == "ad"
    with pytest.raises(InputError, match=r"unknown operator '\$regex'"):
        retrieve_ids(filter={"tenant": {"$regex": "A"}})
    with pytest.raises(ValueError, match="filters"):
        LmirRetriever(index=index, filters={"tenant": "A"})

    retriever = LmirRetriever(index=index, model=MODEL, where={"tenant": "A"})
    assert retrieve_ids(where={"year": 2021}) == "b"
    assert retrieve_ids(where={"tenant": "B"}) == ""
    assert retrieve_ids(filter={}) == "ab"
    assert retriever.invoke("tea") == call_with_async_index(
        shared_sandbox, index, lambda i: retriever.model_copy(update={"index": i}).ainvoke("tea")
    )
    retriever = LmirRetriever(index=plain_index, model=MODEL)
    assert retrieve_ids(filter={"tenant": {"$nin": ["a", "B"]}}) == "abc"
    top_result = retriever.invoke("tea")[0]
    assert (top_result.page_content, "body" in top_result.metadata) == ("tea tea tea", False)


def test_llamaindex_retriever_matches_framework_filter_semantics(shared_sandbox, index):
    from llama_index.core.llms import MockLLM
    from llama_index.core.query_engine import RetrieverQueryEngine
    from llama_index.core.vector_stores import MetadataFilters
    from llama_index.core.vector_stores.utils import build_metadata_filter_fn

    from lmir_es.integrations.llamaindex import LmirRetriever

    extra_comparisons = [("tenant", "text_match", " b"), ("tenant", "text_match_insensitive", "B")]
    extra_comparisons += [("tenant", "text_match", "*"), ("year", "is_empty", None)]
    generator = random.Random(0)
    for comparison in COMPARISONS + extra_comparisons:
        conditions = [comparison, *generator.sample(COMPARISONS, generator.randrange(2))]
        filters = MetadataFilters.from_dicts(
            [
                {"key": k, "operator": o.replace("not in", "nin"), "value": v}
                for k, o, v in conditions
            ],
            generator.choice(["and", "or", "not"]),
        )
        nodes = LmirRetriever(index, MODEL, filters=filters).retrieve("tea")
        expected = filter(build_metadata_filter_fn(DOCUMENTS.get, filters), "abcd")
        assert [node.node_id for node in nodes] == list(expected), filters

    retriever = LmirRetriever(index, MODEL, similarity_top_k=1, where={"tenant": "B"})
    [node] = retriever.retrieve("tea")
    assert (node.text, node.metadata) == ("tea cup pot lid", {"tenant": "B"})
    assert asyncio.run(retriever.aretrieve("tea")) == [node]
    assert [node] == call_with_async_index(
        shared_sandbox,
        index,
        lambda i: LmirRetriever(i, MODEL, where={"tenant": "B"}).aretrieve("tea"),
    )
    # MockLLM is the framework's mock language model: it returns its prompt.
    engine = RetrieverQueryEngine.from_args(retriever, llm=MockLLM())
    assert "tea cup pot lid" in str(engine.query("tea"))


def test_haystack_retriever_applies_filters_and_serializes(shared_sandbox, index, monkeypatch):
    from haystack import Document, Pipeline
    from haystack.utils.filters import document_matches_filter

    from lmir_es.integrations.haystack import LmirRetriever

    retriever = LmirRetriever(index, MODEL)
    extra_comparisons = [("year", "==", None), ("year", ">", None), ("day", "<", "2021-05-01")]
    generator = random.Random(0)
    for comparison in COMPARISONS + extra_comparisons:
        conditions = [comparison, *generator.sample(COMPARISONS, generator.randrange(2))]
        filters = {
            "operator": generator.choice(["AND", "OR", "NOT"]),
            "conditions": [
                {"field": f"meta.{k}", "operator": o, "value": v} for k, o, v in conditions
            ],
        }
        expected = [
            i for i in "abcd" if document_matches_filter(filters, Document(meta=DOCUMENTS[i]))
        ]
        assert [d.id for d in retriever.run("tea", filters)["documents"]] == expected, filters
    assert retriever.run("tea") == call_with_async_index(
        shared_sandbox, index, lambda i: LmirRetriever(i, MODEL).run_async("tea")
    )
    with pytest.raises(InputError, match="needs a field"):
        retriever.run("tea", {"tenant": "A"})

    monkeypatch.setenv("LMIR_ES_URL", shared_sandbox.url)
    tenant = {"field": "meta.tenant", "operator": "==", "value": "A"}
    pipeline = Pipeline()
    pipeline.add_component("lmir", LmirRetriever(index.name, MODEL, filters=tenant))
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["lmir_es.integrations.haystack"])
    inputs = {"query": "tea", "filters": {"field": "id", "operator": "in", "value": ["b", "d"]}}
    [document] = loaded.run(inputs)["lmir"]["documents"]
    assert (document.id, document.content, document.meta["year"]) == ("b", "tea tea cup", 2021)
    assert asyncio.run(loaded.run_async(inputs))["lmir"]["documents"] == [document]


METADATA = {
    "a": {"time": "2021-05-01T00:00:00", "name": "teapot", "tags": ["pot"], "mixed": "teapot"},
    "b": {"time": "2021-05-01T10:00:00", "name": "pot", "tags": ["teapot"], "mixed": ["potato"]},
    "c": {"time": "2021-05-01T10:00:30", "name": "", "tags": [], "count": 0},
    "d": {"time": "2021-05-02T00:00:00", "name": "Big Pot 5*", "tags": ["cup", "pot"]},
    "e": {"count": 1},
}


@pytest.fixture(scope="module", params=["lmir_es", "plain"])
def metadata_index(request, shared_sandbox):
    documents = {id_: {"text": "tea", **metadata} for id_, metadata in METADATA.items()}
    if request.param == "lmir_es":
        return shared_sandbox.create_index(documents)
    return shared_sandbox.cluster.index(shared_sandbox.create_plain_index({}, documents), "text")


@pytest.mark.parametrize("bound", ["2021-05-01", "2021-05-01T10:00"])
def test_haystack_date_bounds_are_not_rounded_up(metadata_index, bound):
    from haystack import Document
    from haystack.utils.filters import document_matches_filter

    from lmir_es.integrations.haystack import LmirRetriever

    for operator in ("<", "<=", ">", ">=", "==", "!="):
        filters = {"field": "meta.time", "operator": operator, "value": bound}
        documents = LmirRetriever(metadata_index, MODEL).run("tea", filters)["documents"]
        assert {document.id for document in documents} == {
            id_
            for id_, meta in METADATA.items()
            if document_matches_filter(filters, Document(meta=meta))
        }, operator


def test_llamaindex_contains_and_is_empty_match_the_framework(shared_sandbox, metadata_index):
    from llama_index.core.vector_stores import MetadataFilters
    from llama_index.core.vector_stores.utils import build_metadata_filter_fn

    from lmir_es.integrations.llamaindex import LmirRetriever

    def create_retriever(key, operator, value, condition="and", index=metadata_index):
        filters = MetadataFilters.from_dicts(
            [{"key": key, "operator": operator, "value": value}], condition
        )
        return LmirRetriever(index, MODEL, similarity_top_k=10, filters=filters)

    comparisons = [(key, "is_empty", None) for key in ("name", "tags", "count", "time")]
    comparisons += [("name", "contains", text) for text in ("pot", "g P", "*")]
    for comparison in [*comparisons, ("tags", "contains", "pot")]:
        for condition in ("and", "not"):
            retriever = create_retriever(*comparison, condition)
            expected = filter(build_metadata_filter_fn(METADATA.get, retriever.filters), METADATA)
            assert {n.node_id for n in retriever.retrieve("tea")} == set(expected), comparison
    nodes = call_with_async_index(
        shared_sandbox,
        metadata_index,
        lambda index: create_retriever("name", "contains", "pot", index=index).aretrieve("tea"),
    )
    assert {node.node_id for node in nodes} == {"a", "b"}
    with pytest.raises(InputError, match="string in some documents and a list in others"):
        create_retriever("mixed", "contains", "pot").retrieve("tea")
    with pytest.raises(InputError, match="has a field 'nmae'"):
        create_retriever("nmae", "text_match", "pot", "not").retrieve("tea")


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        (("contain", "name", "pot"), "ab"),
        (("contain", "tags", "pot"), "ad"),
        (("like", "name", "pot"), "ab"),
        (("like", "name", "p_t%"), "b"),
        (("like", "name", "Big %*"), "d"),
        (("like", "name", r"%\%"), ""),
    ],
)
def test_langchain_contain_and_like(metadata_index, comparison, expected):
    from langchain_core.structured_query import Comparison

    from lmir_es.integrations.langchain import LmirRetriever

    retriever = LmirRetriever(index=metadata_index, model=MODEL, filter=Comparison(*comparison))
    assert {document.id for document in retriever.invoke("tea")} == set(expected)


def test_a_filter_on_an_unknown_field_is_rejected(metadata_index):
    from lmir_es.integrations.langchain import LmirRetriever

    retriever = LmirRetriever(index=metadata_index, model=MODEL)
    for condition in ("pot", None, {"$ne": None}, {"$gt": 1}, {"$like": "p"}, {"$contain": "p"}):
        for filters in ({"nmae": condition}, {"$not": {"nmae": condition}}):
            with pytest.raises(InputError, match="has a field 'nmae'"):
                retriever.invoke("tea", filter=filters)


def test_a_pattern_is_rejected_if_it_could_miss_a_long_value(shared_sandbox):
    from lmir_es.integrations.langchain import LmirRetriever

    name = shared_sandbox.create_plain_index({}, {"a": {"text": "tea", "name": "pot " * 100}})
    retriever = LmirRetriever(index=shared_sandbox.cluster.index(name, "text"), model=MODEL)
    with pytest.raises(InputError, match="ignore_above"):
        retriever.invoke("tea", filter={"name": {"$like": "pot"}})


def test_pyterrier_transformer_retrieves_and_rescores(index):
    import pandas as pd
    import pyterrier as pt

    from lmir_es.integrations.pyterrier import LmirRetriever

    topics = pd.DataFrame({"qid": ["1", "2", "3"], "query": ["tea", "pot", "zzz"], "kind": "x"})
    qrels = pd.DataFrame({"qid": ["1", "2", "3"], "docno": ["b", "d", "a"], "label": 1})
    first = LmirRetriever(index, MODEL, metadata=["text"])
    results = first(topics)
    assert list(results) == ["qid", "docno", "score", "rank", "text", "query", "kind"]
    assert list(results["rank"]) == [0, 1, 2, 3, 0, 1]
    assert list(results["score"][:4]) == pytest.approx(index.search("tea", MODEL).scores)
    table = pt.Experiment([first], topics, qrels, ["map"])
    for run in (results, index.run(topics, MODEL), dict(index.run(topics, MODEL))):
        assert evaluate(qrels, run, "map").overall["AP"] == table["map"][0] == 1 / 3

    second = LmirRetriever(index, "bm25", where={"tenant": ["A", "B"]})
    rescored = (first % 3 >> second)(topics)
    assert list(rescored["docno"]) == ["a", "b", "d"]
    assert list(rescored["text"]) == [DOCUMENTS[id_]["text"] for id_ in "abd"]
    assert rescored["score"][0] == pytest.approx(index.search("tea", "bm25").scores[0])
    assert pt.inspect.transformer_outputs(first, list(topics)) == list(results)


def test_load_accepts_framework_document_objects(shared_sandbox):
    import haystack
    from langchain_core.documents import Document
    from llama_index.core.schema import TextNode

    meta = {"tenant": "A", "id": 7, "text": "a note"}
    documents = [
        Document("tea one", id="1", metadata=meta),
        TextNode(id_="2", text="tea two", metadata=meta),
        haystack.Document(id="3", content="tea three", meta=meta),
        *(Document(text, metadata=meta) for text in ("tea four", "tea five", "tea five")),
    ]
    name = shared_sandbox.generate_name()
    assert (
        shared_sandbox.cluster.load(name, documents, language=shared_sandbox.language).created == 5
    )
    assert shared_sandbox.cluster.load(name, documents).created == 0
    hits = shared_sandbox.cluster.index(name).search(
        "tea", MODEL, where={"tenant": "A"}, source=True
    )
    sources = {hit.id: hit.source for hit in hits}
    assert [sources[id_]["text"] for id_ in "123"] == ["tea one", "tea two", "tea three"]
    assert sources["1"] == {"text": "tea one", "tenant": "A", "id": 7, "original_text": "a note"}


def test_retriever_collapses_passages_by_parent_document(shared_sandbox):
    from langchain_core.documents import Document

    from lmir_es.integrations.llamaindex import LmirRetriever

    guide = "# Tea\n\n## Green\n\ntea tea\n\n## Black\n\ntea tea tea"
    documents = [Document(guide, id="guide"), Document("tea cup pot lid jar mug", id="note")]
    name = shared_sandbox.generate_name()
    shared_sandbox.cluster.load(name, documents, language=shared_sandbox.language, passages=100)
    retriever = LmirRetriever(shared_sandbox.cluster.index(name), MODEL, collapse="lmir_parent")
    top_result, other = (hit.node for hit in retriever.retrieve("tea"))
    assert (top_result.ref_doc_id, other.ref_doc_id) == ("guide", "note")
    assert (top_result.text, top_result.metadata["headings"]) == (
        "## Black\n\ntea tea tea",
        ["Tea", "Black"],
    )


def test_retrievers_return_text_of_vector_hits(index):
    from lmir_es.integrations import haystack, langchain, llamaindex

    lmir_es.register(lmir_es.retriever("dense", lambda text, k: [("a", 0.1), ("b", 0.7)]))
    model, expected = "rrf(auto,dense)", {DOCUMENTS[id_]["text"] for id_ in "abe"}
    documents = langchain.LmirRetriever(index=index, model=model).invoke("sand")
    assert {document.page_content for document in documents} == expected
    assert {n.text for n in llamaindex.LmirRetriever(index, model).retrieve("sand")} == expected
    documents = haystack.LmirRetriever(index, model).run("sand")["documents"]
    assert {document.content for document in documents} == expected


def test_llamaindex_excludes_stored_vector_from_prompt(shared_sandbox):
    from lmir_es.integrations import llamaindex

    document = {"text": "bamboo", "sizes": [38, 40], "embedding": [0.125] * 64}
    [hit] = llamaindex.LmirRetriever(shared_sandbox.create_index({"a": document})).retrieve(
        "bamboo"
    )
    assert hit.node.get_content("llm") == "sizes: [38, 40]\n\nbamboo"
    assert hit.node.metadata["embedding"] == document["embedding"]
