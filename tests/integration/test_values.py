"""Filters compare values by their type, and document sources round-trip unchanged."""

import itertools
import math
import operator
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lmir_es.errors import ClusterError, InputError
from lmir_es.indexing.dynamic_mapping import MAX_MAPPED_KEYS
from tests.fixtures import IndexSandbox

LARGE_INTEGER = 1234567890123456789
OPERATORS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


def build_documents(field, values, start=0):
    return [{"id": n, "text": "lamp", field: value} for n, value in enumerate(values, start)]


def load_index(sandbox, *fetch_sources, **options):
    index_name = sandbox.generate_name()
    for source in fetch_sources:
        sandbox.cluster.load(index_name, source, language=sandbox.language, **options)
    return sandbox.cluster.index(index_name)


def search_ids(index, filter=None, **where):
    return sorted(map(int, index.search("lamp", "bm25", 5000, filter=filter, where=where).ids))


def build_range(field, **bounds):
    return {"range": {field: bounds}}


def write_csv(tmp_path, **columns):
    path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
    pd.DataFrame(columns).assign(text="lamp").to_csv(path, index_label="id")
    return path


def write_document(sandbox, index, id_, **values):
    """Index a document without lmir_es, as another client would."""
    sandbox.request_json("PUT", f"{index.name}/_doc/{id_}?refresh=true", {"text": "lamp", **values})


@pytest.mark.parametrize(
    "input_kind", ["rows", "csv", "frame", "after small ones", "another client"]
)
def test_large_integers_filter_without_precision_loss(sandbox, tmp_path, input_kind):
    documents = build_documents("org", [LARGE_INTEGER, LARGE_INTEGER + 1])
    inputs = {
        "rows": [documents],
        "csv": [write_csv(tmp_path, org=[LARGE_INTEGER, LARGE_INTEGER + 1])],
        "frame": [pd.DataFrame(documents)],
        "after small ones": [build_documents("org", [1, 2]), documents],
        "another client": [build_documents("other", [1, 2])],
    }
    index = load_index(sandbox, *inputs[input_kind])
    if input_kind == "another client":
        write_document(sandbox, index, 0, org=LARGE_INTEGER)
        write_document(sandbox, index, 1, org=LARGE_INTEGER + 1)
    for value in (LARGE_INTEGER, str(LARGE_INTEGER), np.int64(LARGE_INTEGER)):
        assert search_ids(index, {"term": {"org": value}}) == search_ids(index, org=value) == [0]
    assert search_ids(index, {"bool": {"must_not": {"terms": {"org": [LARGE_INTEGER]}}}}) == [1]
    assert search_ids(index, {"match": {"org": {"query": LARGE_INTEGER + 1}}}) == [1]
    assert search_ids(index, build_range("org", gt=LARGE_INTEGER)) == [1]
    assert search_ids(index, build_range("org", gt=0.5, lte=LARGE_INTEGER)) == [0]
    assert search_ids(index, build_range("org", lt=1e30)) == [0, 1]


def test_text_queries_that_would_round_an_integer_are_rejected(default_sandbox):
    documents = [
        document | {"ref": f"r{LARGE_INTEGER}"}
        for document in build_documents("org", [LARGE_INTEGER, LARGE_INTEGER + 1], start=2)
    ]
    index = load_index(default_sandbox, build_documents("org", [1, 2]), documents)
    for clause in (
        {"query_string": {"query": f"org:{LARGE_INTEGER}"}},
        {"query_string": {"query": f"org:(5 OR {LARGE_INTEGER})", "fields": ["text"]}},
        {"query_string": {"query": f"{LARGE_INTEGER}"}},
        {"query_string": {"query": f"-org:[-{LARGE_INTEGER} TO *]"}},
        {"query_string": {"query": f"org:({LARGE_INTEGER}", "fields": ["text"]}},
        {"simple_query_string": {"query": f"{LARGE_INTEGER}", "fields": ["o*^2"]}},
        {"multi_match": {"query": LARGE_INTEGER, "fields": ["org"]}},
    ):
        with pytest.raises(InputError, match="would round"):
            search_ids(index, clause)
    assert search_ids(index, {"query_string": {"query": "org:2"}}) == [1]
    assert search_ids(index, {"query_string": {"query": "org:(>-1 AND <2)"}}) == [0]
    with pytest.raises(ClusterError, match="rejected"):
        search_ids(index, {"query_string": {"query": "org:[1 TO"}})
    assert search_ids(
        index, {"multi_match": {"query": f"r{LARGE_INTEGER}", "fields": ["ref"]}}
    ) == [2, 3]
    assert search_ids(
        index, {"terms": {"org": {"index": index.name, "id": "2", "path": "org"}}}
    ) == [2]


def test_distinct_string_forms_of_a_number_are_not_conflated(default_sandbox, tmp_path):
    index = load_index(
        default_sandbox, write_csv(tmp_path, ver=["1.10", "1.1", "2"], code=["1e3", "12e4", "1000"])
    )
    assert (search_ids(index, ver="1.10"), search_ids(index, code="1000")) == ([0], [2])
    assert search_ids(index, build_range("ver", lt=2)) == [0, 1]
    assert default_sandbox.cluster.remove(index.name, where={"ver": "1.1"}) == 1
    numeric_index = load_index(
        default_sandbox,
        write_csv(tmp_path, ver=["1.1", "1.2"]),
        build_documents("ver", ["1.10"], start=2),
    )
    with pytest.raises(InputError, match="other spellings"):
        default_sandbox.cluster.remove(numeric_index.name, where={"ver": "1.10"})
    assert (search_ids(numeric_index, ver=1.1), search_ids(numeric_index, ver="1.20")) == (
        [0, 2],
        [1],
    )


def test_titles_of_any_type_round_trip_through_load_and_copy(default_sandbox):
    titles = [{"en": "x"}, 5, ["oak", {"en": "x"}], ["a", "b"], True]
    documents = [document | {"text.length": 1} for document in build_documents("title", titles)]
    index, copy_name = load_index(default_sandbox, documents), default_sandbox.generate_name()
    default_sandbox.cluster.copy(index.name, copy_name)
    passage_index = load_index(default_sandbox, documents, passages=100)
    expected = {document.pop("id"): document for document in documents}
    assert (
        fetch_sources(index) == fetch_sources(default_sandbox.cluster.index(copy_name)) == expected
    )
    assert (index.search("oak").ids, index.search("5").ids) == (["2"], ["1"])
    assert len(index.search("lamp", highlight=True)) == len(passage_index.search("lamp")) == 5


def test_integers_over_64_bits_match_exactly_and_imprecise_ranges_are_rejected(default_sandbox):
    index = load_index(default_sandbox, build_documents("n", [2**64 - 1, 2**64 - 2, 5]))
    assert (search_ids(index, n=2**64 - 2), search_ids(index, build_range("n", gt=10**19))) == (
        [1],
        [0, 1],
    )
    with pytest.raises(InputError, match="64 bits"):
        search_ids(index, build_range("n", gt=2**64 - 2))


@pytest.mark.parametrize("first_price", ["9", "n/a", ""])
def test_csv_columns_are_inferred_as_numbers_or_keywords(sandbox, tmp_path, first_price):
    path = write_csv(
        tmp_path, price=[first_price, "25", "100", "1500"], code=["007", "7", "12", "12"]
    )
    index = load_index(sandbox, path)
    assert search_ids(index, build_range("price", lte=50)) == (
        [0, 1] if first_price == "9" else [1]
    )
    assert search_ids(index, {"exists": {"field": "price"}}) == [0, 1, 2, 3][first_price != "9" :]
    assert (search_ids(index, code="007"), search_ids(index, code=7)) == ([0], [1])
    [hit] = index.search("lamp", where={"code": "007"}, source=True)
    assert hit.source == {"text": "lamp", "price": first_price, "code": "007"}
    with pytest.raises(InputError, match=r"would compare as text.*--type code=number"):
        search_ids(index, build_range("code", lte=50))


def test_values_of_another_type_in_later_loads_are_filterable(sandbox, tmp_path):
    later_documents = build_documents(
        "n", [2.5, "call us", "002", "2F", True, "2.0", [1, "x"]], start=2
    )
    for first_source in (write_csv(tmp_path, n=[2, 30]), build_documents("n", [2, LARGE_INTEGER])):
        index = load_index(sandbox, first_source)
        notes = sandbox.cluster.load(index.name, later_documents).notes
        assert "3 values of n, such as 'call us'" in notes[0]
        assert search_ids(index, build_range("n", gte=2, lt=3)) == [0, 2, 7]
        assert (
            search_ids(index, build_range("n", gt=2, lte=2.5)) == search_ids(index, n="2.50") == [2]
        )
        assert search_ids(index, n=2) == search_ids(index, {"term": {"n": 2}}) == [0, 7]
        for doc_id, value in ((3, "call us"), (4, "002"), (5, "2F"), (6, True), (8, "x")):
            assert (
                search_ids(index, n=value) == search_ids(index, {"term": {"n": value}}) == [doc_id]
            )
        assert search_ids(index, {"prefix": {"n": "call"}}) == [3]
        assert len(search_ids(index, {"exists": {"field": "n"}})) == 9


@pytest.mark.parametrize(
    "initial_values", [[0, 1], [LARGE_INTEGER, 1], [0.5, 1], ["", "n/a"], ["1", "2"]]
)
def test_numeric_filters_match_python_comparisons(sandbox, initial_values):
    boundary_values = [
        sign * (base + step)
        for sign in (1, -1)
        for base in (2**53, LARGE_INTEGER)
        for step in (0, 1, 2)
    ]
    numbers = [*boundary_values, 0, 1, -1, 2, 2.5, -0.25, 1e-7, 1500, 2**63 - 1, 1e25]
    index = load_index(
        sandbox,
        build_documents("n", initial_values),
        build_documents("n", [*numbers, "many", None]),
    )
    bound_values = st.sampled_from(numbers)

    @settings(max_examples=25)
    @given(st.dictionaries(st.sampled_from(["gt", "lte"]), bound_values, min_size=1), st.booleans())
    def check_range(bounds, flip_inclusivity):
        if flip_inclusivity:
            bounds = {{"gt": "gte", "lte": "lt"}[key]: bound for key, bound in bounds.items()}
        expected = [
            doc_id
            for doc_id, n in enumerate(numbers)
            if all(OPERATORS[key](n, bound) for key, bound in bounds.items())
        ]
        assert search_ids(index, build_range("n", **bounds)) == expected

    check_range()
    assert [search_ids(index, n=n) for n in numbers[:-1]] == [
        [doc_id] for doc_id in range(len(numbers) - 1)
    ]


@pytest.mark.parametrize("input_kind", ["rows", "csv", "frame", "after gaps", "another client"])
@pytest.mark.parametrize("format_date", [lambda t: str(t.date()), datetime.isoformat, str])
def test_dates_compare_chronologically(default_sandbox, tmp_path, input_kind, format_date):
    times = [datetime.now(UTC).replace(microsecond=0) - timedelta(days) for days in (365, 1)]
    texts = list(map(format_date, times))
    inputs = {
        "rows": [build_documents("added", texts)],
        "csv": [write_csv(tmp_path, added=texts)],
        "frame": [pd.DataFrame(build_documents("added", pd.to_datetime(texts)))],
        "after gaps": [build_documents("added", ["", ""]), build_documents("added", texts)],
        "another client": [build_documents("other", [1, 2])],
    }
    index = load_index(default_sandbox, *inputs[input_kind])
    if input_kind == "another client":
        for id_, text in enumerate(texts):
            write_document(default_sandbox, index, id_, added=text)
    write_document(default_sandbox, index, 2, added="soon")
    assert search_ids(index, build_range("added", gte="now-30d")) == [1]
    assert search_ids(index, build_range("added", lte=str(times[0].date()))) == [0]
    assert search_ids(index, added=texts[1]) == [1]
    assert search_ids(index, added="soon") == search_ids(index, {"term": {"added": "soon"}}) == [2]


def test_where_matches_a_timestamp_in_any_format(default_sandbox):
    times = [
        "2024-05-01",
        "2024-05-01T10:00:00Z",
        "2024-05-01 12:00+02:00",
        "2024-05-01 11:00:00.5+01",
    ]
    index = load_index(default_sandbox, build_documents("at", times))
    assert search_ids(index, at=date(2024, 5, 1)) == [0]
    assert search_ids(index, at=datetime(2024, 5, 1, 10, tzinfo=UTC)) == [1, 2]
    assert search_ids(index, build_range("at", gt="2024-05-01T10:00:00.000")) == [3]


@pytest.fixture(scope="module")
def string_field_index(default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        yield load_index(sandbox, build_documents("word", ["pear", "apple"]))


@pytest.mark.parametrize(
    "clause",
    [
        build_range("word", lte=50),
        build_range("word", gte="50"),
        build_range("word", gte="now-1d/d"),
        build_range("word", **{"from": "2020-01-01"}),
        build_range("title", lt=3),
        {"bool": {"should": [{"constant_score": {"filter": build_range("word", lt=5)}}]}},
        {"query_string": {"query": "lamp AND word:<=50"}},
        {"query_string": {"query": "word:[* TO 2020-01-01]"}},
        {"query_string": {"query": "NOT word:(pear OR >-5)"}},
        {"query_string": {"query": "word:[2020-01-01T10:00:00+02:00 TO *}"}},
    ],
)
def test_numeric_or_date_range_on_a_string_field_is_rejected(string_field_index, clause):
    assert search_ids(string_field_index, build_range("word", lt="b")) == [1]
    with pytest.raises(InputError, match="would compare as text"):
        search_ids(string_field_index, clause)


@pytest.mark.needs_module("analysis-common")
def test_boolean_filters_accept_mixed_values(sandbox, tmp_path):
    index = load_index(
        sandbox,
        write_csv(tmp_path, ok=[True, False]),
        build_documents("ok", [True, "no", "TRUE"], 2),
    )
    write_document(sandbox, index, 5, ok="maybe", new=False)
    write_document(sandbox, index, 6, new="no")
    assert search_ids(index, ok=True) == search_ids(index, ok="true") == [0, 2, 4]
    assert search_ids(index, {"term": {"ok": False}}) == [1]
    assert (
        search_ids(index, ok="no"),
        search_ids(index, new=False),
        search_ids(index, new="no"),
    ) == ([3], [5], [6])


def test_boolean_type_is_inferred_after_empty_values(default_sandbox, tmp_path):
    index = load_index(
        default_sandbox, write_csv(tmp_path, ok=["", ""]), write_csv(tmp_path, ok=[False, True])
    )
    assert search_ids(index, ok=True) == search_ids(index, {"term": {"ok": True}}) == [1]


def test_open_index_detects_a_field_type_change(sandbox):
    index = load_index(sandbox, build_documents("n", ["007", "7", "30"]))
    assert search_ids(index, n=7) == [1]
    for field_type, expected in (("integer", [0, 1]), ("keyword", [1])):
        sandbox.cluster.upgrade(index.name, types={"n": field_type})
        assert search_ids(index, n=7) == expected


def test_filters_detect_fields_added_after_the_mapping_was_cached(sandbox):
    index = load_index(sandbox, build_documents("other", [1]))
    assert (
        search_ids(index, {"term": {"org": LARGE_INTEGER}})
        == search_ids(index, build_range("size", lt=50))
        == []
    )
    write_document(sandbox, index, 1, org=LARGE_INTEGER + 1)
    assert search_ids(index, {"term": {"org": LARGE_INTEGER}}) == []
    write_document(sandbox, index, 2, size="XL")
    with pytest.raises(InputError, match="would compare as text"):
        search_ids(index, build_range("size", gt=50))
    write_document(sandbox, index, 3, tenant="A")
    assert search_ids(index, tenant="A") == [3]


def fetch_sources(index, source=True):
    return {int(hit.id): hit.source for hit in index.search("lamp", "bm25", 5000, source=source)}


DOCUMENT_SHAPES = [
    {"k": True, "t": "x", "a": 1, "o": {"p": 1}},
    {"k": "no", "t": {"u": 1}, "a.b": 2, "o": "flat"},
    {"t": ["x", 1, {"u": 2}, [None, "y"]], "": "empty", " ": 1, "o": [{"p": {"q": 1}, "r": 5}, 7]},
    {"_index": "i", "_routing": "r", "_type": "t", "a.": 1, ".a": 2, "a..b": 3, "a.keyword": 4},
    {"text.x": 1, "o": {"": 1}, "e": {}, "l": [], "n": None, "z.y": None, "huge": 10**30},
    {"z": 1, "e": 1, "long": "字" * 40_000, "a": "9" * 40_000, ".".join("d" * 25): 1},
]


@pytest.mark.parametrize("single_load", [True, False])
def test_documents_of_any_structure_round_trip(sandbox, single_load):
    documents = [{"id": n, "text": "lamp", **shape} for n, shape in enumerate(DOCUMENT_SHAPES)]
    index = load_index(
        sandbox, *([documents] if single_load else [[document] for document in documents])
    )
    assert fetch_sources(index) == {
        n: {"text": "lamp", **shape} for n, shape in enumerate(DOCUMENT_SHAPES)
    }
    assert fetch_sources(index, ["t"])[2] == {"t": DOCUMENT_SHAPES[2]["t"]}
    assert (search_ids(index, t="x"), search_ids(index, t="y"), search_ids(index, k="no")) == (
        [0, 2],
        [2],
        [1],
    )
    assert search_ids(index, **{"o.r": 5}) == [2]
    assert search_ids(index, {"exists": {"field": "t"}}) == [0, 1, 2]
    assert search_ids(index, {"exists": {"field": "long"}}) == [5]
    for clause, cause in (
        ({"term": {"t.u": 1}}, "'t' contains scalar values"),
        ({"where": {"t.u": 1}}, "'t' contains scalar values"),
        ({"term": {"o": "flat"}}, "contains objects"),
        ({"where": {"o": "flat"}}, "type object"),
        ({"term": {"long": "字" * 40_000}}, "ignore_above"),
        ({"prefix": {"long": "字"}}, "too long"),
    ):
        with pytest.raises(InputError, match=cause):
            search_ids(index, clause)


def test_external_update_overrides_a_stored_conflicting_value(default_sandbox):
    index = load_index(default_sandbox, build_documents("t", ["x", "x", {"u": 1}, ["y", {"u": 1}]]))
    for id_ in (2, 3):
        default_sandbox.request_json(
            "POST", f"{index.name}/_update/{id_}?refresh=true", {"doc": {"t": "new"}}
        )
    assert [fetch_sources(index)[id_]["t"] for id_ in (2, 3)] == ["new", "new"]


def test_random_documents_round_trip(sandbox):
    keys = st.sampled_from(["a", "b", "a.b", "b.a.b", "", "a.keyword", "_source", "é *"])
    scalars = st.sampled_from(
        [
            None,
            True,
            0,
            -1.5,
            LARGE_INTEGER,
            10**20,
            1e300,
            "",
            "x",
            "NaN",
            "1e999",
            "007",
            "2020-02-30",
        ]
    ) | st.sampled_from(["2020-02-03", "true", "-", "9" * 30, "٣", "now"])
    values = st.recursive(
        scalars,
        lambda v: st.lists(v, max_size=3) | st.dictionaries(keys, v, max_size=3),
        max_leaves=6,
    )
    index = sandbox.cluster.create_index(sandbox.generate_name(), language=sandbox.language)
    key_numbers = iter(range(10**6))

    @settings(max_examples=30)
    @given(st.lists(st.lists(values, min_size=1, max_size=4), min_size=2, max_size=2))
    def check_round_trip(batches):
        key = f"k{next(key_numbers)}"
        for batch in batches:
            sandbox.cluster.load(index.name, build_documents(key, batch))
            actual = fetch_sources(index)
            assert [actual[n] for n in range(len(batch))] == [
                {"text": "lamp", key: v} for v in batch
            ]

    check_round_trip()


def test_keys_over_the_mapping_limit_are_stored_but_not_filterable(default_sandbox):
    documents = [{"id": n, "text": "lamp", "tenant": n % 2, f"key{n}": n} for n in range(2000)]
    index = load_index(default_sandbox, documents)
    assert fetch_sources(index) == {document.pop("id"): document for document in documents}
    assert search_ids(index, key5=5, tenant=1) == [5]
    assert len(default_sandbox.cluster.indices(index.name)[0].types) <= MAX_MAPPED_KEYS
    write_document(default_sandbox, index, 2000, key1999=1999)
    for clause in ({"where": {"key1999": 1999}}, {"term": {"key1999": 1999}}):
        with pytest.raises(InputError, match="too many keys"):
            search_ids(index, clause)


def test_explicit_types_override_inference(sandbox, tmp_path):
    path = write_csv(
        tmp_path,
        zip=["10115", "9000"],
        month=["01", "11"],
        n=["007", "7.5"],
        day=["20240501", "2024/06/01"],
        ok=["Y", "0"],
        note=["Brass base", "glass"],
    )
    types = {
        "zip": "keyword",
        "month": "integer",
        "n": "number",
        "day": "date",
        "ok": "boolean",
        "note": "text",
    }
    options = [argument for item in types.items() for argument in ("--type", "=".join(item))]
    created_name, loaded_name, alias = (
        sandbox.generate_name(),
        sandbox.generate_name(),
        sandbox.generate_name(),
    )
    sandbox.run_cli(
        "index", "create", created_name, "--language", sandbox.language, "--replicas", 2, *options
    )
    sandbox.run_cli("index", "load", created_name, path)
    sandbox.run_cli("index", "load", loaded_name, path, "--language", sandbox.language, *options)
    sandbox.run_cli("index", "load", loaded_name, path, *options)
    sandbox.run_cli("index", "rebuild", alias, path, "--language", sandbox.language, *options)
    sandbox.run_cli("index", "rebuild", alias, path)
    assert sandbox.cluster.indices(created_name)[0].replicas == 2
    assert sandbox.cluster.indices(loaded_name)[0].name == loaded_name
    for name in (created_name, loaded_name, alias):
        index = sandbox.cluster.index(name)
        assert sandbox.cluster.indices(name)[0].types == types | {"title": "text", "text": "text"}
        assert (
            search_ids(index, month=1)
            == search_ids(index, n=7)
            == search_ids(index, ok=True)
            == [0]
        )
        assert (
            search_ids(index, build_range("day", gt="2024-05-02"))
            == search_ids(index, ok=False)
            == [1]
        )
        assert search_ids(index, note="Brass base") == [0]
        ranking = sandbox.cluster.index(name, "note").search("brass", "dirichlet")
        assert (ranking.ids, ranking.path) == (["0"], sandbox.scoring_path)


def test_mapping_fragment_defines_additional_fields(sandbox):
    documents = build_documents("place", [{"lat": 52, "lon": 13}, [2.3, 48.8]])
    distance_filter = {"geo_distance": {"distance": "100km", "place": {"lat": 52, "lon": 13.1}}}
    fields = {"place": {"type": "geo_point"}}
    for fragment in (fields, {"properties": fields}, {"mappings": {"properties": fields}}):
        assert search_ids(
            load_index(sandbox, documents, documents, mapping=fragment), distance_filter
        ) == [0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"types": {"a": "float"}}, "must be one of text, keyword"),
        ({"types": {"text": "keyword"}}, "is fixed"),
        ({"types": {"a..b": "date"}}, "cannot be the name"),
        ({"mapping": {"a": "ip"}}, "must be an object"),
        ({"mapping": {"text": {"type": "text", "analyzer": "french"}}}, "the mapping of 'text'"),
        ({"mapping": {"properties": {}, "_source": {"enabled": False}}}, "cannot set '_source'"),
        ({"replicas": -1}, "replicas must be"),
    ],
)
def test_invalid_options_create_no_index(default_sandbox, options, cause):
    with pytest.raises(InputError, match=cause):
        load_index(default_sandbox, build_documents("a", [1]), **options)
    assert default_sandbox.cluster.indices(f"{default_sandbox.prefix}*") == []


def test_load_reports_unsearched_prose_with_a_command_to_index_it(default_sandbox, tmp_path):
    path = write_csv(
        tmp_path,
        summary=["a brass reading light", "green glass shade", "an oil burner"],
        brand=["Acme", "Lux", "Acme"],
        state=["in stock now"] * 3,
        price=[9, 25, 100],
    )
    index_name = default_sandbox.generate_name()
    stdout = default_sandbox.run_cli(
        "index", "load", index_name, path, "--language", default_sandbox.select_analyzer("plain")
    ).stdout
    assert "not searched: summary. " in stdout
    default_sandbox.run_cli(*stdout.rpartition("run: lmir-es ")[2].split())
    assert default_sandbox.cluster.index(index_name, "summary").search("brass", "bm25").ids == ["0"]
    assert search_ids(
        default_sandbox.cluster.index(index_name), build_range("price", lt=50), brand="Lux"
    ) == [1]
    assert default_sandbox.cluster.load(index_name, path).prose == []
    default_sandbox.cluster.load(
        index_name, build_documents("brand", ["Acme Lights"], 3), types={"brand": "text"}
    )
    assert default_sandbox.cluster.index(index_name, "brand").search("acme", "bm25").ids == [
        "2",
        "0",
        "3",
    ]
    default_sandbox.cluster.delete_index(index_name)
    assert default_sandbox.cluster.indices(f"{index_name}*") == []


def test_repeated_labels_are_not_reported_as_prose(default_sandbox):
    genres = ["Drama", "Science Fiction", "Crime", "Comedy", "War"]
    documents = build_documents("genre", map(list, itertools.permutations(genres, 3)))
    assert (
        default_sandbox.cluster.load(
            default_sandbox.generate_name(), documents, language=default_sandbox.language
        ).prose
        == []
    )


def test_where_matches_exactly_or_is_rejected_with_the_cause(sandbox):
    lowercase_keyword = {"type": "keyword", "normalizer": "lowercase"}
    flattened_type = "flat_object" if "OpenSearch" in sandbox.cluster.engine() else "flattened"
    mapping = {
        "text": {"type": "text"},
        "key": {"type": "keyword", "fields": {"lower": lowercase_keyword}},
        "name": {"type": "text", "fields": {"a": lowercase_keyword, "b": {"type": "keyword"}}},
        "folded": lowercase_keyword,
        "same": {"type": "alias", "path": "name"},
        "parts": {"type": "nested", "properties": {"sku": {"type": "keyword"}}},
        "short": {"type": "keyword", "ignore_above": 3},
        "count": {"type": "integer"},
        "ratio": {"type": "float"},
        "price": {"type": "scaled_float", "scaling_factor": 10},
        "at": {"type": "date"},
        "flat": {"type": flattened_type},
        "blob": {"type": "object", "enabled": False},
    }
    documents = {
        str(n): dict.fromkeys(("key", "name", "folded", "short", "loose"), word)
        | dict.fromkeys(("flat", "blob"), {"k": word})  # noqa: RUF024
        | {"text": "lamp", "parts": [{"sku": word}], "count": 7 + n, "ratio": 2**24 + n}
        | {"at": f"2024-05-01T0{n}:00:00"}
        for n, word in enumerate(["aB3x", "AB3X"])
    }
    index = sandbox.cluster.index(
        sandbox.create_plain_index(mapping, documents, dynamic=False), "text"
    )
    exact_values = dict.fromkeys(("key", "name", "same", "parts.sku"), "aB3x")
    for field, value in (
        exact_values | {"count": Decimal(7), "at": "2024-05-01", "_id": 0}
    ).items():
        assert search_ids(index, **{field: value}) == [0]
        assert search_ids(index, {"bool": {"must_not": {"where": {field: [value]}}}}) == [1]
    for field, value, cause in (
        ("folded", "aB3x", "normalizer"),
        ("short", "aB3x", "ignore_above"),
        ("count", "007", "contains numbers"),
        ("ratio", 2**24, "cannot store"),
        ("price", 1.21, "cannot store"),
        ("at", "now", "use a range"),
        ("blob.k", "aB3x", "enabled: false"),
        ("loose", "aB3x", "dynamic: false"),
        *[("flat.k", "aB3x", "flat_object")] * (flattened_type == "flat_object"),
    ):
        with pytest.raises(InputError, match=cause):
            search_ids(index, **{field: value})


def test_where_on_an_empty_index_returns_no_hits(sandbox):
    managed_index, plain_name = (
        sandbox.cluster.create_index(sandbox.generate_name(), language=sandbox.language),
        sandbox.generate_name(),
    )
    sandbox.request_json(
        "PUT", plain_name, {"mappings": {"properties": {"text": {"type": "text"}}}}
    )
    assert (
        search_ids(managed_index, tenant="A")
        == search_ids(sandbox.cluster.index(plain_name), tenant="A")
        == []
    )


def test_where_supports_different_field_types_across_indices(default_sandbox):
    load_index(default_sandbox, build_documents("n", [7, 8]))
    load_index(default_sandbox, build_documents("n", ["007", "7"], start=2))
    load_index(default_sandbox, build_documents("other", [7], start=4))
    assert search_ids(default_sandbox.cluster.index(f"{default_sandbox.prefix}*"), n=7) == [0, 3]


def test_query_placeholder_in_a_filter_is_rejected(default_sandbox):
    with pytest.raises(InputError, match="first_stage"):
        search_ids(load_index(default_sandbox, build_documents("a", [1])), a="{{query}}")
    with pytest.raises(InputError, match="first_stage"):
        search_ids(
            load_index(default_sandbox, build_documents("a", [1])),
            {"bool": {"must": {"match": {"text": "{{query}}"}}}},
        )


def test_engine_query_over_all_fields_matches_no_auxiliary_subfield(default_sandbox):
    documents = {"a": {"text": "tea", "price": 5, "ref": "12"}, "b": {"text": "lamp", "price": 7.5}}
    index_name = default_sandbox.create_index(documents, "default").name
    response = default_sandbox.request_json(
        "POST", f"{index_name}/_search", {"query": {"multi_match": {"query": "tea"}}}
    )
    assert [hit["_id"] for hit in response["hits"]["hits"]] == ["a"]


def test_non_finite_range_bound_never_disables_a_filter(default_sandbox):
    index = default_sandbox.create_index({"1": {"text": "lamp", "price": 5}})
    assert search_ids(index, build_range("price", gte=-math.inf, lte=math.inf)) == [1]
    for bound in ({"gte": math.inf}, {"lte": math.nan}):
        with pytest.raises(InputError, match="finite"):
            search_ids(index, build_range("price", **bound))
        with pytest.raises(InputError, match="finite"):
            index.search_body({"query": {"range": {"price": bound}}})
