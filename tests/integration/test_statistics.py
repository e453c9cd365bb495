"""Collection statistics and term vectors, compared with counts computed from the texts."""

import random
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lmir_es import patterns
from lmir_es.collection.cache import IndexCache
from lmir_es.collection.filters import Filters
from lmir_es.collection.frequency_queries import build_frequency_query
from lmir_es.collection.hits import HitQuery, fetch_hits, locate_documents
from lmir_es.collection.sample import sample_documents
from lmir_es.collection.session import open_search
from lmir_es.collection.statistics import fetch_doc_freqs, fetch_field_statistics
from lmir_es.collection.vectors import fetch_document_terms, fetch_term_vectors
from lmir_es.transport.plan import return_value, run_concurrently
from tests.fixtures import IndexSandbox

TEXT_FIELD = {"type": "text"}


class StatisticsReader:
    """Runs plans in search contexts of one index, which share one `IndexCache`."""

    def __init__(self, cluster, index_name, *fields):
        self.driver, self.cache, self.fields = cluster._driver, IndexCache(index_name), fields

    def run(self, build_plan=return_value, texts=(), **options):
        return self.driver.run(
            open_search(self.cache, lambda _: self.fields, texts, Filters(), build_plan, **options)
        )

    def fetch_statistics(self, terms, **options):
        return self.run(
            lambda context: fetch_field_statistics(context, self.fields[0], terms), **options
        )

    def fetch_documents(self, fetch, ids, *arguments, **options):
        def build_plan(context):
            hits = sorted((yield from locate_documents(context, ids)))
            return (yield from fetch(context, self.fields, hits, *arguments, **options))

        return self.run(build_plan)


def build_documents(texts):
    return {id_: {"body": text} for id_, text in texts.items()}


def create_empty_index(sandbox, shards):
    index_name, mappings = (
        sandbox.generate_name(),
        {"properties": {"body": TEXT_FIELD, "head": TEXT_FIELD}},
    )
    sandbox.request_json(
        "PUT", index_name, {"mappings": mappings, "settings": {"number_of_shards": shards}}
    )
    return index_name


def write_document(sandbox, index_name, id_, text, **fields):
    """Index document `id_`, or delete it if `text` is None, and refresh."""
    path = f"{index_name}/_doc/{id_}?refresh=true"
    if text is None:
        sandbox.request_json("DELETE", path)
    else:
        sandbox.request_json("PUT", path, {"body": text} | fields)


@pytest.mark.parametrize("shards", [1, 3])
def test_statistics_match_live_documents_after_random_writes(sandbox, shards):
    rng, vocabulary = random.Random(shards), list("abcdefghijkl")
    index_name = create_empty_index(sandbox, shards)
    reader, live_documents = StatisticsReader(sandbox.cluster, index_name, "body", "head"), {}
    for _ in range(20):
        for id_ in rng.sample("012345", rng.randint(1, 2)):
            if id_ in live_documents and rng.random() < 0.6:
                write_document(sandbox, index_name, id_, live_documents.pop(id_) and None)
            else:
                live_documents[id_] = [rng.choices(vocabulary, k=rng.randint(0, n)) for n in (9, 2)]
                body, head = map(" ".join, live_documents[id_])
                write_document(sandbox, index_name, id_, body, head=head)
        query_terms = vocabulary[: rng.choice([3, 12])]
        statistics = reader.fetch_statistics(query_terms, texts=[query_terms[0]])
        nonempty_bodies = [body for body, _ in live_documents.values() if body]
        assert (statistics.documents, statistics.tokens) == (
            len(nonempty_bodies),
            sum(map(len, nonempty_bodies)),
        )
        assert [statistics.terms[word] for word in query_terms] == [
            (
                sum(word in body for body in nonempty_bodies),
                sum(body.count(word) for body in nonempty_bodies),
            )
            for word in query_terms
        ]
        assert reader.run(lambda context: fetch_doc_freqs(context, reader.fields, vocabulary)) == {
            word: sum(word in body + head for body, head in live_documents.values())
            for word in vocabulary
        }
        assert [
            document[0].freqs
            for document in reader.fetch_documents(fetch_term_vectors, live_documents)
        ] == [Counter(live_documents[id_][0]) for id_ in sorted(live_documents)]


def test_deletion_is_detected_when_another_shard_has_the_same_sequence_number(sandbox):
    index_name = create_empty_index(sandbox, 2)
    reader = StatisticsReader(sandbox.cluster, index_name, "body")
    first_routing, second_routing = (shard.routing for shard in reader.run().schema.shards)
    sandbox.request_json(
        "PUT", f"{index_name}/_doc/a?routing={first_routing}&refresh=true", {"body": "tea"}
    )
    assert reader.fetch_statistics(["tea"]).terms["tea"] == (1, 1)
    sandbox.request_json("DELETE", f"{index_name}/_doc/a?routing={first_routing}")
    sandbox.request_json("PUT", f"{index_name}/_doc/b?routing={second_routing}", {"body": "cup"})
    sandbox.request_json("POST", f"{index_name}/_refresh")
    assert reader.fetch_statistics(["tea"]).terms["tea"] == (0, 0)


def test_recreating_an_index_invalidates_the_cache(sandbox):
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents({"a": "tea cup"}))
    reader = StatisticsReader(sandbox.cluster, index_name, "body")
    for _ in range(2):
        assert reader.fetch_statistics(["tea"]).terms["tea"] == (1, 1)
        assert reader.fetch_documents(fetch_term_vectors, "a")[0][0].freqs == {"tea": 1, "cup": 1}
    sandbox.request_json("DELETE", index_name)
    write_document(sandbox, index_name, "a", "jar lid")
    assert reader.fetch_statistics(["tea"]).terms["tea"] == (0, 0)
    assert reader.fetch_documents(fetch_term_vectors, "a")[0][0].freqs == {"jar": 1, "lid": 1}


def test_overwrite_at_the_same_version_invalidates_cached_term_vectors(sandbox):
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents({"a": "tea"}))
    reader = StatisticsReader(sandbox.cluster, index_name, "body")
    assert reader.fetch_documents(fetch_term_vectors, "a")[0][0].freqs == {"tea": 1}
    path = f"{index_name}/_doc/a?version=1&version_type=external_gte&refresh=true"
    sandbox.request_json("PUT", path, {"body": "cup"})
    assert reader.fetch_documents(fetch_term_vectors, "a")[0][0].freqs == {"cup": 1}


def test_statistics_are_exact_for_very_high_term_frequencies(sandbox):
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD}, build_documents({"a": "tea cup " * 3000, "b": "tea", "c": "tea"})
    )
    write_document(sandbox, index_name, "c", None)
    phrase = patterns.create_phrase(["tea", "cup"])
    statistics = StatisticsReader(sandbox.cluster, index_name, "body").fetch_statistics(
        ["tea", phrase]
    )
    assert statistics.terms == {"tea": (2, 3001), phrase: (1, 3000)}


def test_document_count_of_a_large_index_excludes_empty_texts(sandbox):
    texts = {f"d{n}": "the tea" if n % 7 else "" for n in range(2100)}
    index_name = sandbox.create_plain_index({"body": TEXT_FIELD}, build_documents(texts))
    sandbox.delete_documents(index_name, ["d1"])
    statistics = StatisticsReader(sandbox.cluster, index_name, "body").fetch_statistics(["the"])
    assert statistics.documents == statistics.terms["the"].doc_freq == 1799


def test_each_field_tokenizes_with_its_own_analyzer(sandbox):
    properties = {
        "head": TEXT_FIELD | {"copy_to": "body"},
        "body": TEXT_FIELD | {"analyzer": "english"},
        "note": TEXT_FIELD | {"analyzer": "standard"},
    }
    index_name = sandbox.create_plain_index(
        properties, {"a": {"head": "Cups", "body": "cup", "note": "cups"}}
    )
    for texts in (["the cups"], ["the cups", "jars"]):
        context = StatisticsReader(sandbox.cluster, index_name, *properties).run(
            texts=texts, extra_texts=["Lids"]
        )
        terms = {
            field: [token.term for token in tokens["the cups"]]
            for field, tokens in context.tokens.items()
        }
        assert terms == {"head": ["the", "cups"], "body": ["cup"], "note": ["the", "cups"]}
        assert context.tokens["body"]["Lids"] == [(0, 0, 4, "lid")]
        assert context.term_counts["body"]["cup"] == (1, 2)
        assert "lid" not in context.term_counts["body"]
    assert context.schema.get_analyzer_digests("head") == context.schema.get_analyzer_digests(
        "note"
    )
    assert context.schema.get_analyzer_digests("head") != context.schema.get_analyzer_digests(
        "body"
    )


@pytest.mark.parametrize("term_vector", ["no", "yes", "with_positions_offsets"])
def test_positions_are_fetched_with_any_term_vector_setting(sandbox, term_vector):
    field_mapping = TEXT_FIELD | {"term_vector": term_vector}
    properties = {"head": field_mapping | {"copy_to": "all"}, "all": field_mapping}
    properties["tag"] = {"type": "keyword", "fields": {"words": field_mapping}}
    index_name = sandbox.create_plain_index(
        properties, {"a": {"head": "tea cups tea", "tag": ["jar", "lid"]}}
    )
    reader = StatisticsReader(sandbox.cluster, index_name, "head", "all", "tag.words")
    head_postings = {"tea": [0, 2], "cups": [1]}
    [fields] = reader.fetch_documents(fetch_document_terms, "a", positions=True)
    assert [field.postings for field in fields] == [
        head_postings,
        head_postings,
        {"jar": [0], "lid": [101]},
    ]


# Tokens joined by a slash get the same position.
_SAME_POSITION_ANALYSIS = {
    "filter": {
        "stack": {"type": "pattern_capture", "patterns": ["([a-z])"], "preserve_original": False}
    },
    "analyzer": {"stacking": {"tokenizer": "whitespace", "filter": ["stack", "remove_duplicates"]}},
}
_WORDS = st.sampled_from("abcd")
_PHRASES = st.lists(_WORDS, min_size=1, max_size=3)
_PATTERNS = st.one_of(
    _PHRASES.map(patterns.create_phrase),
    st.lists(_PHRASES, min_size=1, max_size=3).map(patterns.create_synonym_pattern),
    st.builds(patterns.create_unordered_window, _WORDS, _WORDS, st.integers(2, 6)),
)


@pytest.fixture(scope="module")
def pattern_corpus(server_url):
    rng = random.Random(0)
    words = [*"aaabbccdx", "a/b", "c/a"]
    texts = {f"{n:03}": " ".join(rng.choices(words, k=1 + n % 16)) for n in range(150)}
    with IndexSandbox(server_url) as sandbox:
        field_mapping = TEXT_FIELD | {"analyzer": "stacking"}
        index_name = sandbox.create_plain_index(
            {"body": field_mapping}, build_documents(texts), {"analysis": _SAME_POSITION_ANALYSIS}
        )
        yield StatisticsReader(sandbox.cluster, index_name, "body"), texts


@settings(max_examples=60)
@given(_PATTERNS)
@example(patterns.create_unordered_window("a", "a", 3))
def test_engine_and_python_pattern_frequencies_match(pattern_corpus, pattern):
    reader, texts = pattern_corpus

    def build_plan(context):
        query = HitQuery(build_frequency_query(context.fields["body"], pattern))
        doc_freqs = fetch_doc_freqs(context, ["body"], [pattern])
        return run_concurrently(
            [
                fetch_hits(context, query, 200),
                fetch_field_statistics(context, "body", [pattern]),
                doc_freqs,
            ]
        )

    hits, statistics, doc_freqs = reader.run(build_plan)
    engine_freqs = {hit.id: round(hit.score / (1 - hit.score)) for hit in hits}
    vectors_by_id = dict(
        zip(texts, reader.fetch_documents(fetch_term_vectors, texts, [pattern]), strict=True)
    )
    for id_, [vector] in vectors_by_id.items():
        assert vector.freqs.get(pattern, 0) == engine_freqs.get(id_, 0), texts[id_]
        assert vector.length == len(texts[id_].replace("/", " ").split())
    assert statistics.terms[pattern] == (len(engine_freqs), sum(engine_freqs.values()))
    assert doc_freqs[pattern] == len(engine_freqs)


def test_sample_depends_only_on_live_document_ids(sandbox):
    ids = [f"{prefix}{n}" for n in range(800) for prefix in ("d", "é😀")]
    texts = dict.fromkeys(ids, "tea")

    def sample_ids(reader):
        return [
            hit.id
            for hit in reader.run(lambda context: sample_documents(context, reader.fields[0]))
        ]

    managed_name = sandbox.create_index(texts).name
    plain_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD},
        build_documents(dict(reversed(texts.items()))),
        {"number_of_shards": 3},
    )
    readers = [
        StatisticsReader(sandbox.cluster, managed_name, "text"),
        StatisticsReader(sandbox.cluster, plain_name, "body"),
    ]
    expected = sample_ids(readers[0])
    assert len(expected) == 500
    assert sample_ids(readers[1]) == expected

    # The last deletion exhausts the cached reservoir.
    for ids_to_delete in (expected[:5], expected[5:], None, None):
        ids = ids_to_delete or sample_ids(readers[0])[:300]
        for index_name in (managed_name, plain_name):
            sandbox.delete_documents(index_name, ids)
        assert sample_ids(readers[1]) == sample_ids(readers[0]) != expected
        for index_name, field in (
            [(managed_name, "text"), (plain_name, "body")] if ids_to_delete else []
        ):
            id_ = ids_to_delete[0] if ids_to_delete[0].isascii() else "new"
            sandbox.request_json("PUT", f"{index_name}/_doc/{id_}?refresh=true", {field: "tea"})
        assert sample_ids(readers[1]) == sample_ids(readers[0])


def test_rankable_fields_cover_each_text_once(sandbox):
    analysis = {"analyzer": {"grams": {"tokenizer": "standard", "filter": ["cut"]}}}
    analysis["filter"] = {"cut": {"type": "edge_ngram"}}
    multi_fields = {
        "same": TEXT_FIELD,
        "stems": TEXT_FIELD | {"analyzer": "english"},
        "start": TEXT_FIELD | {"analyzer": "grams"},
    }
    properties = {
        "head": TEXT_FIELD | {"copy_to": ["all", "body", "hidden"], "fields": multi_fields},
        **dict.fromkeys(["all", "body", "hidden"], TEXT_FIELD),
        "tag": {"type": "keyword", "fields": {"words": TEXT_FIELD}},
        "bare": TEXT_FIELD | {"index_options": "docs"},
        "parts": {"type": "nested", "properties": {"note": TEXT_FIELD}},
    }
    documents = {"a": {"head": "tea"}, "b": {"body": "copper kettle"}}
    index_name = sandbox.create_plain_index(
        properties, documents, {"analysis": analysis}, _source={"excludes": ["hidden"]}
    )
    fields = StatisticsReader(sandbox.cluster, index_name).run().schema.list_rankable_fields()
    assert sorted(fields) == ["all", "body", "head", "head.stems", "tag.words"]
    assert list(
        filter(StatisticsReader(sandbox.cluster, index_name, *fields).run().is_copy_target, fields)
    ) == ["all"]
    assert sandbox.cluster.index(index_name).search("kettle").ids == ["b"]


def test_statistics_exclude_deleted_documents_in_a_field_without_positions(sandbox):
    texts = {"a": "tea tea cup", "b": "tea tea tea", "c": "tea jar"}
    index_name = sandbox.create_plain_index(
        {"body": TEXT_FIELD | {"index_options": "freqs"}}, build_documents(texts)
    )
    write_document(sandbox, index_name, "b", None)
    synonym_pattern = patterns.create_synonym_pattern([["tea"], ["cup"]])
    statistics = StatisticsReader(sandbox.cluster, index_name, "body").fetch_statistics(
        ["tea", "jar", synonym_pattern]
    )
    assert statistics.terms == {"tea": (2, 3), "jar": (1, 1), synonym_pattern: (2, 4)}
