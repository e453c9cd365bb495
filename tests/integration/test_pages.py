"""Result pages: hits, totals, facets, collapsing and highlights are mutually consistent."""

import asyncio
import random
from collections import Counter

import pytest

import lmir_es
from lmir_es.errors import InputError
from tests.support.proxy import Proxy

TEXT, KEYWORD = {"type": "text"}, {"type": "keyword"}
FURNITURE = {
    "a1": {"text": "oak table", "kind": "x"},
    "a2": {"text": "oak table top", "kind": "x"},
    "b": {"text": "oak chair", "kind": "y"},
    "c": {"text": "pine table", "kind": "y"},
}


def create_catalog_documents(seed, size=60):
    generator = random.Random(seed)
    words = ["oak", "pine", "table", "chair", "top", "red"]
    return {
        f"d{n}": {
            "text": " ".join(generator.choices(words, k=generator.randint(1, 5))),
            "kind": generator.sample("xyz", generator.randint(1, 2)),
            "year": generator.choice([2020, 2021]),
            **({"parent": f"p{generator.randrange(9)}"} if n % 7 else {}),
        }
        for n in range(size)
    }


@pytest.mark.parametrize(
    "model", ["auto", "auto(feedback=1)", "bm25+rm3(max_df=1)", "dirichlet+rm3(max_df=1)"]
)
def test_feedback_adds_no_document_to_a_page(sandbox, model):
    index = sandbox.create_index(FURNITURE)
    page = index.search("oak", model, total=True, facets=["kind"])
    assert (sorted(page.ids), page.total) == (["a1", "a2", "b"], 3)
    assert page.facets == {"kind": {"x": 2, "y": 1}}
    assert index.search("oak", model, total=True, where={"kind": "y"}).ids == ["b"]
    hits = sandbox.request_json("POST", f"{index.name}/_search", {"query": page.to_dsl()})["hits"][
        "hits"
    ]
    assert sorted(hit["_id"] for hit in hits) == ["a1", "a2", "b"]


@pytest.mark.parametrize("collapse", [None, "parent"])
@pytest.mark.parametrize(
    ("seed", "model"), [*enumerate(["auto", "dirichlet", "bm25+rm3", "mle", "rrf(bm25,jm)"])]
)
def test_pages_join_without_duplicates_and_counts_match_hits(sandbox, seed, model, collapse):
    documents = create_catalog_documents(seed)
    index = sandbox.create_index(documents, shards=2)

    def search(**options):
        return index.search("oak red", model, collapse=collapse, **options)

    full_page = search(k=100, total=True, facets=["kind", "year"])
    pages = [search(k=7, offset=offset) for offset in range(0, full_page.total + 7, 7)]
    assert [id_ for page in pages for id_ in page.ids] == full_page.ids
    assert full_page.scores == sorted(full_page.scores, reverse=True)
    assert full_page.total == len(set(full_page.ids)) == len(full_page)
    min_match_count = 2 if model == "mle" else 1
    matches = [
        i
        for i, d in documents.items()
        if len({"oak", "red"} & {*d["text"].split()}) >= min_match_count
    ]
    group_by_id = {i: documents[i].get("parent", i) if collapse else i for i in matches}
    assert Counter(map(group_by_id.get, full_page.ids)) == Counter(set(group_by_id.values()))
    for field, counts in full_page.facets.items():
        for value, count in counts.items():
            assert len(search(k=100, offset=0, where={field: value})) == count


def test_offset_and_total_work_beyond_ten_thousand_hits(default_sandbox):
    documents = {f"d{n:05}": {"body": "oak", "parent": f"p{n % 10_020}"} for n in range(10_050)}
    index = default_sandbox.cluster.index(
        default_sandbox.create_plain_index({"body": TEXT, "parent": KEYWORD}, documents)
    )
    last_page = index.search("oak", "engine-bm25", 20, offset=10_040, total=True, source=True)
    assert (last_page.total, last_page.ids) == (10_050, [f"d{n:05}" for n in range(9, -1, -1)])
    last_page = index.search("oak", "engine-bm25", 20, offset=10_010, total=True, collapse="parent")
    assert (last_page.total, len(last_page)) == (10_020, 10)


def test_collapse_returns_the_best_chunk_of_each_parent(sandbox):
    chunks = {f"a{n}": {"text": "oak " * (30 - n), "parent": "a"} for n in range(20)}
    index = sandbox.create_index(
        chunks | {"b0": {"text": "oak and a lot of other words", "parent": "b"}}
    )
    page = index.search("oak", "bm25", 2, collapse="parent", total=True)
    assert (page.ids, page.total) == (["a0", "b0"], 2)


def test_collapse_finds_groups_beyond_the_maximum_depth(sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.pipeline.page.order._MAX_DEPTH", 8)
    documents = create_catalog_documents(5)
    index = sandbox.create_index(documents)
    best_id_by_group = {}
    for id_ in index.search("oak top", "bm25", 100).ids:
        best_id_by_group.setdefault(documents[id_].get("parent", id_), id_)
    assert index.search("oak top", "bm25", 100, collapse="parent").ids == list(
        best_id_by_group.values()
    )


@pytest.fixture(params=["ours", "copy_to"])
def titled_index_factory(request, sandbox):
    """A factory of indices with a title: an lmir_es index, or one that copies `title` to `text`.

    Index format 1 and many external indices use `copy_to` in this way.
    """

    def build_index(documents):
        if request.param == "ours":
            return sandbox.create_index(documents, "default")
        english = TEXT | {"analyzer": "english"}
        properties = {"title": english | {"copy_to": "text"}, "text": english}
        return sandbox.cluster.index(
            sandbox.create_plain_index(properties, documents), ["title", "text"]
        )

    return build_index


def test_highlights_tag_matches_and_escape_html(titled_index_factory):
    index = titled_index_factory(
        {
            "a": {"text": "copper kettle"},
            "b": {"title": "Kettles", "text": "😀 a <b>kettle</b> & more"},
            "c": {"text": "😀 <script>x</script> " + "tea " * 90 + "<i> kettle"},
            "z": {"text": "北京的图书馆很大"},
        }
    )
    highlights = {hit.id: hit.highlights for hit in index.search("kettle", highlight=True)}
    assert highlights["a"] == {"text": ["copper <em>kettle</em>"]}
    assert highlights["b"]["title"] == ["<em>Kettles</em>"]
    for id_ in "bc":
        [snippet] = highlights[id_]["text"]
        assert "&lt;" in snippet
        assert "<" not in snippet.replace("<em>kettle</em>", "")
    [snippet] = index.search("图书馆", highlight=True)[0].highlights["text"]
    assert snippet.replace("</em><em>", "") == "北京的<em>图书馆</em>很大"


def test_prefix_matches_stemmed_words(titled_index_factory):
    texts = ["calibration guide", "studying", "car", "calm guide dog", "carpet"]
    index = titled_index_factory({text: {"text": text} for text in texts})
    for word in ("calibration", "studying"):
        for length in range(1, len(word) + 1):
            assert index.search(word[:length], prefix=True).ids.count(texts[word[0] == "s"]) == 1
    assert index.search("carpe", prefix=True).ids == ["carpet"]
    page = index.search("guide Calibrati", prefix=True, highlight=True, total=True)
    assert (page.ids, page.total) == (["calibration guide", "calm guide dog"], 2)
    assert page[0].highlights["text"] == ["<em>calibration</em> <em>guide</em>"]
    assert index.search("guide calibrati", prefix=True, min_match=2).ids == ["calibration guide"]


def test_prefix_search_includes_whole_word_matches(sandbox):
    index = sandbox.create_index({"run": "run", "back": "runningback"}, "en")
    assert index.search("running", prefix=True).ids == ["run", "back"]


def test_preceding_words_rank_prefix_completions(sandbox):
    index = sandbox.create_index(
        {"film": "star wars", "letter": "w", "other": "star trek", "x": "wasp"}
    )
    assert index.search("star w", prefix=True).ids[0] == "film"
    assert index.search("w", prefix=True).ids[0] == "letter"


def test_prefix_finds_rare_word_among_frequent_words_with_same_stem(sandbox):
    documents = {f"d{n}": "university" for n in range(20)} | {"rare": "universal"}
    assert "rare" in sandbox.create_index(documents, "en").search("universa", k=30, prefix=True).ids


def test_completions_exclude_terms_outside_the_filter(sandbox):
    documents = {"a": {"text": "memo", "tenant": "A"}, "b": {"text": "merger", "tenant": "B"}}
    page = sandbox.create_index(documents).search("me", prefix=True, where={"tenant": "A"})
    assert page.ids == ["a"]
    assert "merg" not in str((page.to_dict(), page.to_dsl()))


def test_pagination_covers_every_completion(sandbox):
    index = sandbox.create_index(
        {f"d{n}": f"cal{'abcdefgh'[n % 8]}{'klmnopq'[n % 7]}" for n in range(56)}
    )
    pages = [index.search("cal", k=20, offset=n, prefix=True, total=True) for n in (0, 20, 40)]
    assert len({id_ for page in pages for id_ in page.ids}) == pages[0].total == 56


def test_page_options_use_the_corrected_query(sandbox):
    index = sandbox.create_index({"s": "spanner set", "t": "tea set", "u": "spanner"})
    page = index.search("spaner set", min_match="100%", total=True, highlight=True)
    assert (page.ids, page.total, page.corrections) == (["s"], 1, {"spaner": "spanner"})
    assert page[0].highlights["text"] == ["<em>spanner</em> <em>set</em>"]
    assert index.search("spaner", total=True).total == 2


def test_min_match_counts_words_across_fields(sandbox):
    documents = {"both": {"name": "oak", "body": "table"}, "one": {"name": "oak", "body": "oak"}}
    english = TEXT | {"analyzer": "english"}
    index = sandbox.cluster.index(
        sandbox.create_plain_index({"name": english, "body": english}, documents)
    )
    assert index.search("the oak table", min_match="100%").ids == ["both"]
    assert len(index.search("oak", min_match=2)) == 2


def test_query_syntax_is_parsed_only_when_enabled(sandbox):
    index = sandbox.create_index(FURNITURE | {"r": "table oak"}, "en")

    def search_ids(query, **options):
        return sorted(index.search(query, **options).ids)

    assert search_ids('"oak table"', syntax=True) == ["a1", "a2"]
    assert search_ids("+oak table -top", syntax=True) == ["a1", "b", "r"]
    assert search_ids('table -"oak table"', syntax=True) == ["c", "r"]
    assert search_ids("-oak", syntax=True) == []
    assert search_ids('"chair" -pine', offset=0) == ["b", "c"]


@pytest.mark.parametrize("collapse", [None, "brand"])
def test_facets_keep_their_types(sandbox, collapse):
    types = {"body": TEXT, "on": {"type": "boolean"}, "day": {"type": "date"}}
    document = {"body": "oak", "on": True, "day": "2020-01-02", "brand": "Big Co", "price": 2.5}
    index = sandbox.cluster.index(sandbox.create_plain_index(types, {"a": document}), "body")
    facets = index.search("oak", facets=["on", "day", "brand", "price"], collapse=collapse).facets
    assert [[*counts] for counts in facets.values()] == [
        [True],
        ["2020-01-02T00:00:00.000Z"],
        ["Big Co"],
        [2.5],
    ]
    assert index.search("oak", where={name: [*counts] for name, counts in facets.items()}).ids


def test_facets_and_collapse_support_mixed_numeric_and_string_field(sandbox):
    index = sandbox.create_index({f"n{n}": {"text": "shirt", "size": 10 + n % 2} for n in range(5)})
    sandbox.cluster.load(index.name, [{"id": id_, "text": "shirt", "size": "XL"} for id_ in "ab"])
    assert index.search("shirt", facets=["size"]).facets == {"size": {10: 3, 11: 2, "XL": 2}}
    assert len(index.search("shirt", collapse="size")) == 3


def test_facets_are_exact_when_shard_buckets_are_truncated(sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.pipeline.page.facets._MAX_BUCKETS", 2)
    documents = create_catalog_documents(6)
    page = sandbox.create_index(documents, shards=3).search("oak", facets={"parent": 2})
    parents = [d["parent"] for d in documents.values() if "oak" in d["text"] and "parent" in d]
    assert page.facets == {"parent": dict(Counter(sorted(parents)).most_common(2))}


def test_page_handles_text_beyond_highlight_limit_and_long_query(sandbox):
    documents = {"a": {"body": "oak " + "x " * 100}}
    name = sandbox.create_plain_index(
        {"body": TEXT}, documents, {"highlight.max_analyzed_offset": 50}
    )
    query = "oak " + " ".join(f"w{n}" for n in range(1500))
    page = sandbox.cluster.index(name).search(query, "bm25", total=True, highlight=True)
    assert page.total == 1
    assert page[0].highlights["body"][0].startswith("<em>oak</em> x")


def test_query_without_matches_returns_empty_page(sandbox):
    options = {"total": True, "highlight": True, "facets": ["kind"], "collapse": "kind"}
    empty_index, populated_index = (
        sandbox.cluster.create_index(sandbox.generate_name(), language="plain"),
        sandbox.create_index(FURNITURE),
    )
    for index, query in [(empty_index, "oak"), (populated_index, ""), (populated_index, "zzzzzz")]:
        page = index.search(query, prefix=True, syntax=True, min_match=1, **options)
        assert (page.ids, page.total, page.facets) == ([], 0, {"kind": {}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": -1}, "offset"),
        ({"offset": 100_000}, "100,000"),
        ({"facets": ["text"]}, "keyword"),
        ({"facets": ["colour"]}, "colour"),
        ({"facets": {"kind": 0}}, "kind"),
        ({"collapse": "kind"}, "several values"),
        ({"min_match": "most"}, "min_match"),
        ({"highlight": ["colour"]}, "colour"),
    ],
)
def test_invalid_page_options_raise_input_error(default_sandbox, options, message):
    with pytest.raises(InputError, match=message):
        default_sandbox.create_index(create_catalog_documents(1, 20)).search("oak", **options)


@pytest.mark.parametrize("options", [{}, {"highlight": True}])
def test_document_moved_to_another_tenant_is_not_returned(sandbox, options):
    name = sandbox.create_index({"a": {"text": "oak plan", "tenant": "A"}}).name

    def update_tenant_before_fetch(request, forward):
        if b'"_source":true' in request.body:
            sandbox.request_json(
                "PUT", f"{name}/_doc/a?refresh=true", {"text": "oak secret", "tenant": "B"}
            )
        return forward(request)

    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = update_tenant_before_fetch
        ranking = cluster.index(name).search("oak", source=True, where={"tenant": "A"}, **options)
    assert ranking.ids == []


@pytest.mark.parametrize("k", [3, 100])
def test_page_options_add_at_most_one_request(sandbox, k):
    name = sandbox.create_index(create_catalog_documents(2)).name
    page_options = {"total": True, "highlight": True, "facets": ["kind", "year"], "source": True}
    with Proxy(sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        request_counts = []
        for options in ({}, page_options, {}, page_options):
            proxy.requests.clear()
            cluster.index(name).search("oak table", k=k, **options)
            request_counts.append(len(proxy.requests))
    assert request_counts[3] <= request_counts[2] + 1


def test_async_client_returns_the_same_page(sandbox):
    index = sandbox.create_index(create_catalog_documents(3))
    options = {"offset": 2, "total": True, "highlight": True, "facets": ["kind"], "prefix": True}

    async def search_async():
        async with lmir_es.connect_async(sandbox.url) as cluster:
            return await cluster.index(index.name).search("oak ta", **options)

    assert asyncio.run(search_async()).to_dict() == index.search("oak ta", **options).to_dict()


def test_search_command_prints_titles_snippets_and_corrections(sandbox):
    documents = {
        "s": {"title": "Tool box", "text": "x " * 200 + "a <b> spanner", "kind": "tool"},
        "t": {"title": "Spanner", "text": "for nuts", "kind": "tool"},
    }
    name = sandbox.create_index(documents, sandbox.select_analyzer("plain")).name
    output = sandbox.run_cli("search", name, "spaner", "--total", "--facet", "kind").stdout
    for part in ("Tool box", "a <b> spanner", "for nuts", "spaner → spanner", "of 2", "tool 2"):
        assert part in output
    assert "\n2 " in sandbox.run_cli("search", name, "spanner", "--offset", 1).stdout


def test_required_words_and_phrases_match_across_different_field_mappings(sandbox):
    fields = {
        "name": {"type": "text"},
        "body": {"type": "text", "analyzer": "english"},
        "tags": {"type": "text", "index_options": "freqs"},
    }
    documents = {
        "the": {"name": "the lamp", "body": "hotels"},
        "york": {"name": "york hotels", "body": "rooms"},
        "tagged": {"tags": "hotels york"},
    }
    index = sandbox.cluster.index(sandbox.create_plain_index(fields, documents))
    assert index.search("+the hotels", syntax=True).ids == ["the"]
    assert sorted(index.search('"york hotels"', syntax=True).ids) == ["tagged", "york"]
    assert index.search('hotels -"york hotels"', syntax=True).ids == ["the"]


def test_phrases_and_operators_match_every_compound_spelling(sandbox):
    texts = ["new MacBook Pro 14", "macbook air pro", "iPhone15 case", "youtube channel", "case"]
    texts += ["Wi-Fi router", "a NullPointerException handler", "pro macbook", "熊猫吃竹子"]
    index = sandbox.create_index(dict(zip(texts, texts, strict=True)), "default")
    expected = {
        '"macbook pro"': ["new MacBook Pro 14"],
        '"new macbook pro 14"': ["new MacBook Pro 14"],
        '"MacBook air"': ["macbook air pro"],
        "+iphone15": ["iPhone15 case"],
        "case -iphone15": ["case"],
        "+YouTube": ["youtube channel"],
        '"wifi router"': ["Wi-Fi router"],
        '"nullpointerexception handler"': ["a NullPointerException handler"],
        '"熊猫吃"': ["熊猫吃竹子"],
        '"熊猫竹子"': [],
    }
    assert {query: index.search(query, syntax=True).ids for query in expected} == expected


def test_feedback_adds_no_document_matching_only_query_function_words(default_sandbox):
    texts = {"a": "oak table walnut", "b": "oak table walnut top", "z": "the walnut", "y": "other"}
    page = default_sandbox.create_index(texts, "default").search(
        "the oak table", "auto(feedback=1)", total=True
    )
    assert "walnut" in page.expansion
    assert (sorted(page.ids), page.total) == (["a", "b"], 2)


def test_term_from_another_field_analyzer_is_highlighted(default_sandbox):
    fields = {"name": {"type": "text", "analyzer": "english"}, "body": {"type": "text"}}
    name = default_sandbox.create_plain_index(fields, {"a": {"name": "x", "body": "run"}})
    [hit] = default_sandbox.cluster.index(name).search("running", highlight=True)
    assert hit.highlights == {"body": ["<em>run</em>"]}
