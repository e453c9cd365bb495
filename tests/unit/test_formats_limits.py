"""Input that exceeds the size limits, and fuzzed input."""

import csv
import gzip
import io
import json
import subprocess
import sys
from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lmir_es.errors import InputError
from lmir_es.formats import _text, read_documents, read_qrels, read_queries, read_run, write_run
from lmir_es.limits import MAX_ID_BYTES, MAX_NESTING

fuzz_settings = settings(max_examples=100, deadline=None, derandomize=True, database=None)
characters = st.characters(codec="utf-8", exclude_characters="\0\r")
words = st.text(characters | st.sampled_from('",;\t\n {}[]\\%'), max_size=12)

RESOURCE_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from lmir_es.formats import read_documents
print(sum(1 for _ in read_documents(sys.argv[1])))
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "input"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
@pytest.mark.parametrize(
    ("name", "prefix", "filler"),
    [
        ("a.jsonl", b'{"id":1}\n{"id":2,"text":"', b"x"),
        ("a.json", b'[{"id":1,"text":"', b"x"),
        ("b.json", b'[{"id":1,"text":', b"["),
        ("a.csv", b'id,text\n1,"', b"\n"),
        ("a.trec", b"<DOC>", b"<a " * 20 + b"abc\n"),
        ("a.md", b"", b"x"),
    ],
    ids=["line", "array", "nesting", "open-quote", "trec", "prose"],
)
def test_gigabyte_record_is_rejected_within_memory_limit(tmp_path, name, prefix, filler):
    oversized_file = tmp_path / f"{name}.gz"
    oversized_file.write_bytes(
        gzip.compress(prefix) + gzip.compress(filler * (2**20 // len(filler))) * 1024
    )
    result = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, oversized_file],
        capture_output=True,
        text=True,
    )
    assert "InputError" in result.stderr
    assert "than the limit" in result.stderr


def test_json_syntax_error_is_reported_without_reading_rest_of_file(path):
    # The invalid byte would raise an encoding error if it were read.
    path.write_bytes(b'[{"id": 1, "text" "x"},' + b" " * (2 * _text._CHUNK_BYTES) + b"\xff")
    with pytest.raises(InputError, match=":1: bad JSON: Expecting ':'"):
        list(read_documents(path))


def test_nesting_and_id_length_limits_are_inclusive(path):
    def read_nested_document(depth, id_bytes):
        nested = '{"a":' * (depth - 1) + "1" + "}" * (depth - 1)
        path.write_text(f'{{"id": "{"x" * id_bytes}", "text": "", "a": {nested}}}')
        return list(read_documents(path))

    assert len(read_nested_document(MAX_NESTING, MAX_ID_BYTES)) == 1
    for excessive_sizes in [(MAX_NESTING + 1, 1), (300, 1), (5000, 1), (1, MAX_ID_BYTES + 1)]:
        with pytest.raises(InputError, match="than the limit"):
            read_nested_document(*excessive_sizes)


@fuzz_settings
@given(
    st.lists(words, min_size=1, max_size=5),
    st.sampled_from([None, 1]),
    st.booleans(),
    st.integers(8, 40),
)
def test_json_parsing_is_independent_of_chunk_boundaries(
    path, texts, indent, as_array, chunk_bytes
):
    rows = [{"id": n, "text": text, "n": [-1.5e-7, True, None]} for n, text in enumerate(texts)]
    values = [rows] if as_array else rows
    path.write_bytes(
        "\n".join(json.dumps(v, indent=indent, ensure_ascii=as_array) for v in values).encode()
    )
    with patch.object(_text, "_CHUNK_BYTES", chunk_bytes):
        assert [document.source["text"] for document in read_documents(path)] == texts


@fuzz_settings
@given(st.lists(words, min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_csv_writer_output_round_trips(path, texts, delimiter):
    if delimiter == "\t":  # a tab after a line break in a cell is rejected as ambiguous
        texts = [text.replace("\t", " ") for text in texts]
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    path.write_bytes(stream.getvalue().encode())
    assert list(read_queries(path).values()) == [text.strip() for text in texts]


run_ids = st.text(st.characters(codec="utf-8"), min_size=1) | words.filter(bool)


@fuzz_settings
@given(st.dictionaries(run_ids, st.dictionaries(run_ids, st.floats(allow_nan=False), min_size=1)))
@example({'{"': {"%escaped:": 1.0}, "\ufeff": {"\u3000": -0.0}})
def test_run_file_round_trips(path, run):
    count = write_run(path, [(q, list(hits), list(hits.values())) for q, hits in run.items()], "t")
    assert [len(line.split()) for line in path.read_bytes().decode().splitlines()] == [6] * count
    assert read_run(path) == run


FRAGMENTS = [
    *'{}[]",;:\t\n\r <>&\\1a海',
    *("id,text\n", "query,docid,rating\n", "qid docno score\n", "1 0 d 1\n", "1 Q0 d 1 2 t\n"),
    *('{"id":', '"text":', '{"query":"a","ratings":', '{"a":', "null", "NaN", "1e999", '"\\ud800"'),
    *("<DOC>", "</DOC>", "<DOCNO>", "</DOCNO>", "<top>", "</top>", "<num>", "<title>", "</title>"),
    *("<all>", "</all>", "<topic number='1'>", "</topic>", "<![CDATA[", "]]>", "<!DOCTYPE a ["),
    *("#", "1:", "<!--", "-->", "qid,doc_id\n", "1\td\t1\n", "Exact", "0.5", "Total,", "&a;"),
    *("&#99999999;", "sep=,\n", "[]", "{}", '"a"', "\ufeff"),
]


KEYS = ["queries", "ratings", "rating", "query", "doc_id", "judgements", "query_doc_pairs", "1"]
KEYS += ["relevant_documents", "placeholders", "$query", "gain", "id", "text"]
exports = st.recursive(
    st.sampled_from([None, 1, 2.5, "", "a", True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=8,
)
contents = st.lists(st.sampled_from(FRAGMENTS)).map("".join) | exports.map(json.dumps)


@settings(fuzz_settings, max_examples=400)
@given(contents.map(str.encode) | st.binary())
def test_arbitrary_file_is_parsed_or_rejected_with_its_path(path, content):
    path.write_bytes(content)
    for read in (lambda p: [d.id for d in read_documents(p)], read_queries, read_qrels, read_run):
        try:
            ids, message = list(read(path)), str(path)
        except InputError as error:
            ids, message = [], str(error)
        assert str(path) in message
        assert all(isinstance(key, str) and key for key in ids)
