"""Request count, request size and memory use of statistics; cache invalidation; denied requests."""

import json
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

import lmir_es
from lmir_es.collection.session import MIN_APPROXIMATE_DOCUMENTS
from lmir_es.collection.statistics import fetch_doc_freqs
from lmir_es.errors import AccessError, UnsupportedError
from tests.integration.test_statistics import (
    TEXT_FIELD,
    StatisticsReader,
    build_documents,
    write_document,
)
from tests.support.proxy import Proxy, ProxyResponse
from tests.support.scores import TEA_DOCUMENTS, assert_matches_reference, create_reference_scorer

WORDS = [f"w{number}" for number in range(3000)]
ZIPF_WEIGHTS = [1 / rank for rank in range(1, len(WORDS) + 1)]


def generate_texts(document_count, length, seed=0):
    rng = random.Random(seed)
    return {
        f"d{n}": " ".join(rng.choices(WORDS, ZIPF_WEIGHTS, k=length)) for n in range(document_count)
    }


class RecordingProxy(Proxy):
    def record_call(self, call):
        """Clear the recorded requests, then return the result of `call()`."""
        self.requests.clear()
        return call()

    def list_requests(self, endpoint):
        return [request for request in self.requests if endpoint in request.path]

    @property
    def msearch_headers(self):
        lines = (line for r in self.list_requests("_msearch") for line in r.body.splitlines()[::2])
        return list(map(json.loads, lines))

    @property
    def search_count(self):
        single_searches = [
            r for r in self.list_requests("/_search") if "_search_shards" not in r.path
        ]
        return len(self.msearch_headers) + len(single_searches)

    @property
    def term_vector_requests(self):
        return [item for r in self.list_requests("_mtermvectors") for item in r.json()["docs"]]

    @property
    def fetched_ids(self):
        return [item["_id"] for item in self.term_vector_requests if "_id" in item]


@pytest.fixture
def recording_proxy(sandbox):
    with RecordingProxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as proxy.cluster:
        yield proxy


def test_concurrent_searches_share_one_incremental_update_after_a_write(sandbox, recording_proxy):
    texts = generate_texts(300, 600)
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(texts))
    index = recording_proxy.cluster.index(index_name)

    def overwrite_and_search(id_):
        texts[id_] = "w900 w900"
        write_document(sandbox, index_name, id_, texts[id_])
        with ThreadPoolExecutor(30) as pool:
            rankings = recording_proxy.record_call(
                lambda: list(pool.map(lambda _: index.search("w900", "bm25", k=3), range(30)))
            )
        assert all(ranking.exact_statistics for ranking in rankings)
        assert len({tuple(ranking.scores) for ranking in rankings}) == 1
        assert_matches_reference(rankings[0], create_reference_scorer(texts), "w900", 3)
        return recording_proxy.fetched_ids

    index.search("w900", "bm25", k=3)
    assert len(overwrite_and_search("d1")) <= len(texts) + 30  # each length is fetched once
    assert set(overwrite_and_search("d2")) == {"d2"}
    assert len(recording_proxy.list_requests("_stats")) == 1


def test_lengths_are_fetched_in_bounded_memory(sandbox):
    def measure_peak_memory(document_count):
        index_name = sandbox.create_plain_index(
            {"body": TEXT_FIELD}, build_documents(generate_texts(document_count, 4000))
        )
        write_document(sandbox, index_name, "d0", None)
        tracemalloc.start()
        context = StatisticsReader(sandbox.cluster, index_name, "body").run()
        assert context.get_totals("body").token_count == 4000 * (document_count - 1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    # Both counts fill two batches, because one is still referenced while the next is decoded.
    assert measure_peak_memory(204) < 1.4 * measure_peak_memory(102)


@pytest.mark.parametrize("is_managed", [True, False])
def test_deletion_in_an_index_with_long_documents_needs_few_searches(
    sandbox, recording_proxy, is_managed
):
    texts = generate_texts(400, 20)
    for n in range(3):
        texts[f"long{n}"] = " ".join(["zebra"] * 2500 + [f"u{n}x{m}" for m in range(4000)])
    index_name = (
        sandbox.create_index(texts).name
        if is_managed
        else sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(texts))
    )
    index = recording_proxy.cluster.index(index_name)
    index.search("zebra w5")
    write_document(sandbox, index_name, "d1", None)
    ranking = recording_proxy.record_call(lambda: index.search("zebra w5"))
    assert ranking.ids[0].startswith("long")
    assert recording_proxy.search_count <= 20


@pytest.mark.parametrize("layout", ["shards", "indices"])
def test_search_count_is_independent_of_shard_and_index_count(sandbox, recording_proxy, layout):
    texts = generate_texts(240, 30)

    def count_searches(partition_count):
        if layout == "shards":
            index_name = first_index = sandbox.create_index(texts, shards=partition_count).name
        else:
            items, index_name = list(build_documents(texts).items()), sandbox.generate_name()
            names = [
                sandbox.create_plain_index({"body": TEXT_FIELD}, dict(items[n::partition_count]))
                for n in range(partition_count)
            ]
            sandbox.request_json(
                "POST", "_aliases", {"actions": [{"add": {"indices": names, "alias": index_name}}]}
            )
            first_index = names[0]
        index = recording_proxy.cluster.index(index_name)
        index.search("w9")
        write_document(sandbox, first_index, "d0", None)
        search_counts = []
        for query in ("w20 w31", "w12 w45"):
            assert recording_proxy.record_call(
                lambda query=query: index.search(query)
            ).exact_statistics
            search_counts.append(recording_proxy.search_count)
        return search_counts

    counts_for_2, counts_for_12 = count_searches(2), count_searches(12)
    assert counts_for_12[0] <= counts_for_2[0] + 1
    assert counts_for_12[1] <= min(counts_for_2[1] + 1, 8)


def test_one_search_fetches_doc_freqs_of_many_terms(sandbox, recording_proxy):
    texts = generate_texts(200, 50)
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, build_documents(texts), {"number_of_shards": 3}
    )
    write_document(sandbox, index_name, "d0", texts.pop("d0") and None)
    reader = StatisticsReader(recording_proxy.cluster, index_name, "body")
    reader.run()
    doc_freqs = recording_proxy.record_call(
        lambda: reader.run(lambda context: fetch_doc_freqs(context, ["body"], WORDS[:1500]))
    )
    term_sets = [set(text.split()) for text in texts.values()]
    assert doc_freqs == {word: sum(word in terms for terms in term_sets) for word in WORDS[:1500]}
    assert recording_proxy.search_count == 2  # one of them is the revision check


def test_synonyms_are_analyzed_once(sandbox, recording_proxy):
    index = recording_proxy.cluster.index(sandbox.create_index(TEA_DOCUMENTS).name)
    synonyms = {f"a{n}": [f"b{n}"] for n in range(500)} | {"brew": ["tea"]}
    first_ranking = index.search("brew", "bm25", synonyms=synonyms)
    sandbox.cluster.load(index.name, [{"id": "z", "text": "jar"}])
    index.search("cup", "bm25")
    second_ranking = recording_proxy.record_call(
        lambda: index.search("brew", "bm25", synonyms=synonyms)
    )
    assert second_ranking.ids == first_ranking.ids != []
    assert len(recording_proxy.term_vector_requests) <= 3
    assert sum(len(request.body) for request in recording_proxy.requests) < 10_000


@pytest.mark.needs_module("mapper-extras")  # to count 5,000 live documents exactly
def test_approximate_statistics_are_flagged_and_not_reused_by_exact_calls(sandbox, recording_proxy):
    index_name = sandbox.create_index(dict.fromkeys(map(str, range(5000)), "tea"), shards=2).name
    reader = StatisticsReader(recording_proxy.cluster, index_name, "text")

    def fetch_counts(approximate=True):
        def build_plan(context):
            doc_freqs = yield from fetch_doc_freqs(context, ["text"], ["tea", "cup"])
            return doc_freqs["tea"], doc_freqs["cup"], context.has_exact_statistics

        return reader.run(build_plan, allow_approximate=approximate)

    def overwrite_documents(*ids):
        sandbox.cluster.load(index_name, [{"id": id_, "text": "cup"} for id_ in ids])

    assert fetch_counts() == (5000, 0, False)
    overwrite_documents("1")
    assert fetch_counts() == (5000, 1, False)
    assert fetch_counts(approximate=False) == (4999, 1, True)


def test_alias_only_privilege_raises_access_error_naming_the_index(sandbox, recording_proxy):
    index_name, alias = (
        sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS)),
        sandbox.generate_name(),
    )
    sandbox.request_json("PUT", f"{index_name}/_alias/{alias}")

    def deny_index_access(request, forward):
        if index_name in request.path or index_name.encode() in request.body:
            return ProxyResponse.from_error(403, "security_exception")
        return forward(request)

    recording_proxy.intercept = deny_index_access
    with pytest.raises(AccessError, match=f"privilege read.*behind '{alias}'.*{index_name}"):
        recording_proxy.cluster.index(alias).search("tea")
    assert recording_proxy.search_count <= 3  # one of them detects document-level security


@pytest.mark.parametrize(("shards", "routing_shards"), [(2, None), (7, None), (7, 7), (7, 21)])
def test_shard_routing_is_resolved_without_the_profile_api(
    sandbox, recording_proxy, shards, routing_shards
):
    texts = generate_texts(60, 5)
    settings = {"number_of_shards": shards} | (
        {"number_of_routing_shards": routing_shards} if routing_shards else {}
    )
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(texts), settings)
    assert_matches_reference(
        recording_proxy.cluster.index(index_name).search("w0", "bm25"),
        create_reference_scorer(texts),
        "w0",
        10,
    )
    # One search detects document-level security by its rejection. No result depends on a profile.
    assert sum(request.body.count(b'"profile"') for request in recording_proxy.requests) <= 1
    probe_count = sum("routing" in header for header in recording_proxy.msearch_headers)
    # Since 9.4, Elasticsearch routes without `number_of_routing_shards`.
    needs_probing = routing_shards == 21 and "Elasticsearch 9" not in sandbox.cluster.engine()
    assert probe_count > 2 if needs_probing else probe_count <= 2


def test_statistics_and_revision_requests_use_the_same_shard_preference(sandbox, recording_proxy):
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS))
    write_document(sandbox, index_name, "a", None)
    reader = StatisticsReader(recording_proxy.cluster, index_name, "body")
    reader.run()
    write_document(sandbox, index_name, "b", "tea")
    recording_proxy.record_call(lambda: reader.fetch_statistics(["tea", "jar"]))
    statistics_headers = [
        header for header in recording_proxy.msearch_headers if "request_cache" in header
    ]
    assert len(statistics_headers) > 3
    assert {header["preference"] for header in statistics_headers} == {reader.cache.preference}


def test_alias_with_routing_is_cached_and_statistics_cover_all_shards(sandbox, recording_proxy):
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS), {"number_of_shards": 4}, True
    )
    alias = sandbox.generate_name()
    sandbox.request_json("PUT", f"{index_name}/_alias/{alias}", {"routing": "r0"})
    reader = StatisticsReader(recording_proxy.cluster, alias, "body")
    for _ in range(2):  # the second call compares the mappings, once
        assert reader.run().is_filtered
    assert (
        recording_proxy.record_call(lambda: reader.fetch_statistics(["tea"])).terms["tea"].doc_freq
        == 3
    )
    assert (recording_proxy.search_count, recording_proxy.list_requests("_mapping")) == (1, [])


def test_new_alias_filter_is_detected_immediately(sandbox):
    index_name, alias = (
        sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS)),
        sandbox.generate_name(),
    )
    sandbox.request_json("PUT", f"{index_name}/_alias/{alias}")
    reader = StatisticsReader(sandbox.cluster, alias, "body")
    assert not reader.run().is_filtered
    sandbox.request_json(
        "PUT", f"{index_name}/_alias/{alias}", {"filter": {"term": {"body": "jar"}}}
    )
    assert reader.run().is_filtered


def test_index_without_sequence_numbers_is_rejected(sandbox, recording_proxy):
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS))

    def inject_setting(request, forward):  # only Elasticsearch has this setting
        response = forward(request)
        if "_settings" not in request.path:
            return response
        settings = response.json()[index_name]["settings"] | {
            "index.disable_sequence_numbers": "true"
        }
        return response.with_json({index_name: {"settings": settings}})

    recording_proxy.intercept = inject_setting
    with pytest.raises(UnsupportedError, match="disable_sequence_numbers"):
        recording_proxy.cluster.index(index_name).search("tea")


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("by_alias", [True, False])
def test_atomic_index_replacement_is_detected_immediately(sandbox, shards, by_alias):
    old_index, new_index = (
        sandbox.create_plain_index(
            {"body": TEXT_FIELD}, build_documents({"a": text}), {"number_of_shards": shards}
        )
        for text in ("tea", "cup")
    )
    index_name = sandbox.generate_name() if by_alias else old_index
    if by_alias:
        sandbox.request_json("PUT", f"{old_index}/_alias/{index_name}")
    reader = StatisticsReader(sandbox.cluster, index_name, "body")
    assert reader.fetch_statistics(["tea"]).terms["tea"] == (1, 1)
    remove_action = (
        {"remove": {"index": old_index, "alias": index_name}}
        if by_alias
        else {"remove_index": {"index": old_index}}
    )
    sandbox.request_json(
        "POST",
        "_aliases",
        {"actions": [{"add": {"index": new_index, "alias": index_name}}, remove_action]},
    )
    assert reader.fetch_statistics(["tea"]).terms["tea"] == (0, 0)


def test_approximate_search_detects_a_new_field_immediately(sandbox):
    texts = dict.fromkeys(map(str, range(MIN_APPROXIMATE_DOCUMENTS)), "tea")
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD, "unused": TEXT_FIELD}, build_documents(texts)
    )
    index = sandbox.cluster.index(index_name)
    for field in ("unused", "new"):
        assert not index.search("tea").exact_statistics
        sandbox.request_json("PUT", f"{index_name}/_doc/a?refresh=true", {field: "walnut"})
        assert index.search("walnut").ids == ["a"]


def test_field_added_during_state_loading_is_detected(sandbox, recording_proxy):
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS))

    def write_before_revision_request(request, forward):
        if (
            "_msearch" in request.path
            and not sandbox.request_json("GET", f"{index_name}/_count?q=new:jar")["count"]
        ):
            sandbox.request_json("PUT", f"{index_name}/_doc/z?refresh=true", {"new": "jar"})
        return forward(request)

    recording_proxy.intercept = write_before_revision_request
    reader = StatisticsReader(recording_proxy.cluster, index_name, "body")
    assert reader.run().schema.list_text_fields() == ["body"]
    assert reader.run().schema.list_text_fields() == ["body", "new"]


def test_similarity_change_after_reopening_is_detected_immediately(sandbox):
    settings = {"similarity": {"default": {"type": "BM25", "k1": 1.2}}}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, build_documents(TEA_DOCUMENTS), settings
    )
    reader = StatisticsReader(sandbox.cluster, index_name, "body")
    assert reader.run().state is reader.run().state
    sandbox.request_json("POST", f"{index_name}/_close")
    sandbox.request_json(
        "PUT", f"{index_name}/_settings", {"similarity": {"default": {"type": "BM25", "k1": 2}}}
    )
    sandbox.request_json("POST", f"{index_name}/_open?wait_for_active_shards=1")
    assert reader.run().fields["body"].similarities["BM25"].parameters == {"k1": 2}
