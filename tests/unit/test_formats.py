"""Reading and writing each file format, including variants that other tools produce."""

import gzip
import io
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.errors import InputError, UnsupportedError
from lmir_es.formats import (
    Columns,
    atomic_write,
    read_documents,
    read_json,
    read_qrels,
    read_queries,
    read_run,
    write_run,
)
from lmir_es.pipeline.saved_models import resolve_model

TEXTS = {"007": "tea cup", "q-a": "蓝色大海"}
JSONL = '{"_id": "007", "text": "tea cup"}\n{"_id": "q-a", "text": "蓝色大海"}\n'
CONTENT_BY_FILE_NAME = {
    "a.jsonl": JSONL,
    "a.json": json.dumps([{"ID": k, "Text": v} for k, v in TEXTS.items()], indent=1),
    "one-line.json": json.dumps([{"id": k, "text": v} for k, v in TEXTS.items()]),
    "keyed.json": json.dumps({k: {"text": v} for k, v in TEXTS.items()}),
    "wrapped.json": json.dumps({"data": [{"id": k, "text": v} for k, v in TEXTS.items()]}),
    "a.csv": 'id,text\n007,"tea cup"\n\nq-a,蓝色大海\n',
    "titled.csv": "sep=;\nExport, May;\n;\n Id ;TEXT;\n007;tea cup;\n;;\nq-a;蓝色大海;\n",
    "joined.csv": "id,text\n007,tea cup\nid,text\nq-a,蓝色大海",
    "bare.tsv": "007\ttea cup\nq-a\t蓝色大海\n",
    "bare.csv": "sep=,\n007,tea cup\nq-a,蓝色大海\n",
    "tabs.txt": "text\tid\ntea cup\t007\n蓝色大海\tq-a\n",
    "commas.txt": "id,text\n007,tea cup\nq-a,蓝色大海\n",
}
ENCODERS = {
    "plain": str.encode,
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf16-cr": lambda text: ("\ufeff" + text.replace("\n", "\r")).encode("utf-16-be"),
    "gzip-utf16": lambda text: gzip.compress(text.encode("utf-16"), mtime=0),
}


def read_sources(*inputs, **options):
    return {document.id: document.source for document in read_documents(*inputs, **options)}


def read_texts(*inputs, **options):
    return {key: source.get("text") for key, source in read_sources(*inputs, **options).items()}


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_reads_documents_and_queries_in_every_format_and_encoding(write_file, name):
    for encode in ENCODERS.values():
        path = write_file(name, encode(CONTENT_BY_FILE_NAME[name]))
        assert read_texts(path) == read_queries(path) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        "007 0 文档 2\n\nq-a  Q0\t7 0\n",
        "qid iter docno rel\n007 0 文档 2\nq-a 0  7 0\n",
        "007 文档 2\nq-a 7 0\n",
        "query-id\tcorpus-id\tscore\n007\t文档\t2\nq-a\t7\t0\n",
        "007\t文档\t2\nq-a\t7\t0\n007\t文档\t2\n",
        "Query document relevance\nGrade;Doc ID;Query ID\n2,0;文档;007\n0;7;q-a\n",
        '{"007": {"文档": 2}, "q-a": {"7": 0}}',
        '{"qid": "007", "docid": "文档", "rel": 2}\n{"qid": "q-a", "docid": 7, "rel": 0}',
    ],
)
def test_reads_qrels_with_or_without_header(write_file, content):
    for encode in ENCODERS.values():
        assert read_qrels(write_file("qrels", encode(content))) == {
            "007": {"文档": 2},
            "q-a": {"7": 0},
        }


def test_tsv_qrels_with_spaces_in_ids_are_not_parsed_as_trec(write_file):
    assert read_qrels(write_file("a", "top 10\td\t1\n")) == {"top 10": {"d": 1}}
    assert read_qrels(write_file("a", "q\t12 Monkeys\t1\n")) == {"q": {"12 Monkeys": 1}}


@pytest.mark.parametrize(
    "content",
    [
        'query,docid,rating\n"tea, hot",1,3.0\n"tea, hot",2,\nmug,,\n',
        '{"queries": [{"query": "tea, hot", "ratings": {"1": 3.0}}, '
        '{"query": "mug", "ratings": {}}]}',
    ],
)
def test_reads_queries_and_qrels_from_quepid_export(write_file, content):
    path = write_file("export", content)
    assert read_queries(path) == {"tea, hot": "tea, hot", "mug": "mug"}
    assert read_qrels(path) == {"tea, hot": {"1": 3}}


def test_reads_large_chinese_cell_under_c_locale(write_file):
    path = write_file(
        "big.csv", f'id,text\r\n007,"{"海," * 100_000}\r\nend"\r\n'.encode("utf-8-sig")
    )
    code = (
        "from lmir_es.formats import read_documents; [d] = read_documents('-');"
        r"print(d.id, d.source['text'] == '\u6d77,' * 100_000 + '\nend', d.origin)"
    )
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", code], input=path.read_bytes(), env=env)
    assert output.split() == [b"007", b"True", b"<stdin>:2"]


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16-le", "utf-32-le"])
def test_undetected_encoding_requires_encoding_option(write_file, encoding):
    path = write_file("a.jsonl", JSONL.encode(encoding))
    with pytest.raises(InputError, match=r"a\.jsonl:\d.*--encoding"):
        read_texts(path)
    assert read_texts(path, encoding=encoding) == TEXTS
    with pytest.raises(InputError, match="not a known text encoding"):
        read_texts(path, encoding="hex")


@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [
        (read_texts, "a.jsonl", JSONL + "\n{oops}\n", ":4: bad JSON"),
        (read_texts, "a.jsonl", JSONL + "[1]\n", ":3: expected a JSON object"),
        (read_texts, "a.jsonl", JSONL + '{"text": "x"}', ":3: no id column"),
        (read_texts, "a.jsonl", JSONL + '{"id": 1.5}', ":3: the id 1.5 must be a string"),
        (read_texts, "a.jsonl", JSONL + '{"id": "\\ud800"}', ":3: bad JSON"),
        (read_texts, "a.jsonl", JSONL + '{"id": 1, "text": "\\ud800"}', ":3: bad JSON"),
        (read_texts, "a.jsonl", JSONL + '{"id": 1, "text": {"a": 1}}', ":3: the text must be"),
        (
            read_texts,
            "a.jsonl",
            '{"id": 1, "title": "t", "plot": "x"}',
            ":1: .*'plot'.*--text-column",
        ),
        (
            read_texts,
            "a.json",
            '[\n{"id": 1, "text": "x"},\n{"id": 2,\n"text" "y"}]',
            ":4: bad JSON",
        ),
        (read_texts, "a.json", '[\n{"id": 1, "text": "x"}', ":2: bad JSON"),
        (read_texts, "a.json", '[\n{"id": 1, "text": "x"},\n]', ":3: bad JSON: .* at ']'"),
        (read_texts, "a.json", '[\n{"id": 1, "text": "x"}\n{"id": 2}]', ":3: bad JSON: expected ,"),
        (read_texts, "a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', ":4: expected 2 columns"),
        (read_texts, "a.csv", 'id,text\n1,"a\n2,b\n', ":2: a quoted cell is not closed"),
        (read_texts, "a.csv", "id,text,text\n1,a,b\n", ":1: two columns"),
        (read_texts, "a.csv", "id,text\n,a\n", ":2: an id is empty"),
        (read_texts, "a.csv", "key,blurb\n1,a\n", ":1: no id column"),
        (read_texts, "a.csv", "1,a\nid,text\n2,b\n", ":1: this may be a row"),
        (read_texts, "a.csv", "id,text\n", " contains no documents"),
        (read_texts, "a.tsv", '1\t"a\n2\tb"\n', ":1: a quote opens a cell"),
        (read_texts, "a.trec", "<DOC><DOCNO>1</DOCNO>\n<DOC>", ":1: .*are unbalanced"),
        (read_texts, "a.trec", "<DOC><DOCNO>1</DOCNO></DOC>\nstray", ":2: text outside"),
        (read_texts, "a.trec", "\n<DOC><DOCNO>1</DOCNO>cut", ":2: the file ends"),
        (
            read_texts,
            "a.gz",
            gzip.compress(JSONL.encode(), mtime=0)[:-9],
            ": Compressed file ended",
        ),
        (read_texts, "a.pdf", "%PDF", " is not text"),
        (read_texts, "a.xlsx", "PK", ": File is not a zip"),
        (read_texts, "a.parquet", "PAR1 cut off", ": Parquet magic"),
        (read_queries, "a.tsv", "Report\t\n1\ttea\n", ":1: no id column"),
        (read_queries, "a.tsv", "tea cup\t1\n", ":1: no id column"),
        (read_queries, "a.txt", "tea for two, please\n", ":1: no id column"),
        (read_queries, "a.csv", "key,query\n1,tea\n", ":2: no id column"),
        (read_queries, "a.jsonl", '{"key": "1", "prompt": "tea"}', ":1: no id column"),
        (read_queries, "a.tsv", "1\ta\n1\tb\n", ":1 and .*:2"),
        (read_queries, "a.json", '{"1": "a", "1": "b"}', ":1: .*appears twice"),
        (read_qrels, "a", "1 0 d 1\n1 0 e\n", ":2: expected 4 fields"),
        (read_qrels, "a", "1 0 d 1\n1 0 e good\n", ":2: expected an integer"),
        (read_qrels, "a", "1 0 d 1\n1 0 d 0\n", ":2: .*twice"),
        (read_qrels, "a", "1,d,1,3\n", ":1: no query id column"),
        (read_qrels, "a", "", " contains no judgements"),
        (read_run, "a", "1 Q0 d 1 2 t\n1 Q0 d 2 1 t\n", ":2: .*twice"),
        (read_run, "a", "1 Q0 d 1 nan t\n", ":1: expected a number"),
        (read_run, "a", "qid;docno;score\n1;d;1,234\n", ":2: expected a number"),
        (read_run, "a", "1\td\t2\n1\te\t1\n", ":1: the third column may be a rank or a score"),
    ],
)
def test_invalid_row_error_reports_file_and_line(write_file, read, name, content, message):
    with pytest.raises(InputError, match=name + message):
        read(write_file(name, content))


def test_missing_file_error_reports_path(tmp_path):
    for read in (read_texts, read_queries, read_qrels, read_run):
        with pytest.raises(InputError, match=r"cannot read .*absent"):
            read(tmp_path / "absent")


def test_unquoted_tsv_preserves_literal_quotes(write_file):
    path = write_file("a.tsv", '1\t"Hi" she said\n2\t"open\n3\t5" nail\n4\t\n')
    assert read_queries(path) == {"1": '"Hi" she said', "2": '"open', "3": '5" nail', "4": ""}


def test_text_containing_column_names_is_not_header(write_file):
    path = write_file("a.tsv", "1\ttea\n2\tname, id, text\n3\ta, b, c\n")
    assert list(read_texts(path)) == ["1", "2", "3"]


def test_metadata_is_preserved_and_text_is_optional(write_file):
    rows = [
        {"id": 7, "Headline": "T", "contents": ["a", None, "b"], "meta": {"n": [1]}},
        {"_id": "x", "id": 3, "text": None, "price": float("nan")},
    ]
    expected = {
        "7": {"title": "T", "text": ["a", "b"], "meta": {"n": [1]}},
        "x": {"id": 3, "price": None},
    }
    assert read_sources(write_file("a.jsonl", "\n".join(map(json.dumps, rows)))) == expected
    assert read_sources(rows) == read_sources(read_documents(rows)) == expected
    assert rows[0]["id"] == 7


def test_explicit_columns_override_default_columns(write_file):
    path = write_file("a.csv", "SKU,_id,name,text,blurb\n1,x,Tea,old,new\n")
    assert read_sources(path, columns=Columns("sku", "name", "blurb")) == {
        "1": {"title": "Tea", "text": "new", "original_id": "x", "original_text": "old"}
    }
    assert read_queries(path, columns=Columns(id="sku", text="blurb")) == {"1": "new"}
    with pytest.raises(InputError, match="no title column"):
        read_sources(path, columns=Columns(title="nmae"))


def test_duplicate_ids_raise_before_being_yielded(write_file):
    first = write_file("a.tsv", "".join(f"{n}\tx\n" for n in range(2500)))
    yielded_ids = []
    with pytest.raises(InputError, match=r"'7' at .*a\.tsv:8 and .*b\.tsv:2"):
        yielded_ids.extend(
            doc.id for doc in read_documents(first, write_file("b.tsv", "007\tx\n7\tx\n"))
        )
    assert yielded_ids.count("7") == 1
    with pytest.raises(InputError, match="at least 995 more"):
        read_texts(first, first)


def test_reads_trec_documents(write_file):
    content = (
        "<DOC>\n<DOCNO> FT-1 </DOCNO><DOCHDR>http</DOCHDR>\n<HEADLINE><P>Tea</P></HEADLINE>\n"
        "<TEXT><!-- note -->AT&T &amp; a <b and c> d<F P=1>e</F></TEXT></DOC>"
        "<doc><docno>2</docno><title>never closed</doc>"
    )
    assert read_sources(write_file("ft", content)) == {
        "FT-1": {"title": "Tea", "text": "AT&T & a <b and c> d e"},
        "2": {"text": "never closed"},
    }


@pytest.mark.parametrize(
    "content",
    [
        "<top>\n<num> Number: 051\n<title> Topic: tea\n<desc> Description:\nhot\ntea\n</top>",
        '<?xml version="1.0"?><all><topic number="051"><query>tea</query>\n'
        "<description>hot tea</description></topic></all>",
    ],
)
def test_reads_trec_topics(write_file, content):
    path = write_file("topics", content)
    assert read_queries(path) == {"051": "tea"}
    assert read_queries(path, topic_field="description") == {"051": "hot tea"}
    with pytest.raises(InputError, match="narrative"):
        read_queries(path, topic_field="narrative")


def test_reads_beir_and_pyserini_directories(write_file, tmp_path):
    write_file("beir/corpus.jsonl.gz", gzip.compress(JSONL.encode(), mtime=0))
    write_file("beir/queries.jsonl", JSONL)
    write_file("beir/qrels/dev.tsv", "1\t007\t1\n")
    assert read_texts(tmp_path / "beir") == read_queries(tmp_path / "beir") == TEXTS
    assert read_qrels(tmp_path / "beir") == {"1": {"007": 1}}
    write_file("beir/qrels/train.tsv", "2\t007\t1\n")
    with pytest.raises(InputError, match="specify the qrels file"):
        read_qrels(tmp_path / "beir")
    for key, text in TEXTS.items():
        write_file(f"pyserini/{key}.json", json.dumps({"id": key, "contents": text}, indent=2))
    write_file("pyserini/README.md", "About these files")
    assert read_texts(tmp_path / "pyserini") == TEXTS


def test_text_directory_logs_skipped_files(write_file, tmp_path, caplog):
    for name in ("a.txt", "sub/a.md", "README.md", "photo.png", ".git/x.txt"):
        write_file(name, "1\ttea")
    assert read_texts(tmp_path) == dict.fromkeys(["README.md", "a.txt", "sub/a.md"], "1\ttea")
    assert "photo.png" in caplog.text
    assert read_texts(write_file("note.txt", "Tea, hot.\n")) == {"note.txt": "Tea, hot.\n"}


def test_reads_data_frames_and_mappings():
    import pandas as pd

    frame = pd.DataFrame(
        {
            "docno": [1.0, 2.0],
            "text": ["tea", np.nan],
            "n": pd.array([3, None], dtype="Int64"),
            "day": pd.to_datetime(["2020-01-02", None]),
            "vector": [np.array([0.5, np.nan]), np.float32(2)],
        }
    )
    expected = {
        "1": {"text": "tea", "n": 3, "day": "2020-01-02T00:00:00", "vector": [0.5, None]},
        "2": {"n": None, "day": None, "vector": 2.0},
    }
    assert read_sources(frame) == read_sources(frame.set_index("docno")) == expected
    scored_frame = pd.DataFrame({"qid": [1], "query": ["tea"], "docno": ["d"], "score": [2]})
    assert (
        read_qrels(scored_frame)
        == read_run(scored_frame)
        == read_run({1: {"d": 2}})
        == {"1": {"d": 2}}
    )
    assert read_queries(scored_frame) == read_queries([(1, "tea")]) == read_queries({1: "tea"})
    assert read_texts(TEXTS) == read_texts(TEXTS.items()) == read_queries(TEXTS) == TEXTS
    assert read_texts({"id": "a", "text": "tea"}) == {"a": "tea"}


def test_reads_ir_datasets(write_file, tmp_path, monkeypatch):
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    import ir_datasets

    pairs = write_file("a.tsv", CONTENT_BY_FILE_NAME["bare.tsv"])
    qrels = write_file("qrels", "007 0 q-a 1\n")
    dataset = ir_datasets.create_dataset(str(pairs), str(pairs), str(qrels))
    monkeypatch.setattr(ir_datasets, "load", {"tiny": dataset}.__getitem__)
    assert read_texts("irds:tiny") == read_queries("irds:tiny") == TEXTS
    assert read_qrels("irds:tiny") == {"007": {"q-a": 1}}
    with pytest.raises(InputError, match="no dataset 'absent'"):
        read_texts("irds:absent")
    monkeypatch.setitem(sys.modules, "ir_datasets", None)
    with pytest.raises(UnsupportedError, match=r"lmir-es\[datasets\]"):
        read_texts("irds:tiny")


@pytest.mark.parametrize("name", ["run", "run.gz"])
def test_run_ids_with_special_characters_round_trip(tmp_path, name):
    ids = ["a+b", "a b", "a%20b", "a/b#c", "a,b", "a%2Fb", "_search", "007", "7", "文档1", "a\nb"]
    ids.append("%escaped:a%20b")
    scores = -np.arange(len(ids)) / 3
    assert write_run(tmp_path / name, [("q 1", ids, scores), ("2", [], [])], "a b") == len(ids)
    assert read_run(tmp_path / name) == {"q 1": dict(zip(ids, scores, strict=True))}


def test_ordinary_ids_are_written_unchanged():
    stream = io.StringIO()
    write_run(stream, [("1", ["<dbpedia:A%20B>", "a b"], [np.float64(0.1), 0])], "jm(lambda=0.3)")
    assert stream.getvalue().splitlines() == [
        "1 Q0 <dbpedia:A%20B> 1 0.1 jm(lambda=0.3)",
        "1 Q0 %escaped:a%20b 2 0.0 jm(lambda=0.3)",
    ]


@given(st.lists(st.lists(st.floats(allow_nan=False), max_size=4), max_size=4))
def test_run_scores_round_trip_and_ranks_restart_for_each_query(rankings):
    stream = io.StringIO()
    write_run(stream, [(f"q{n}", ["d"] * len(s), s) for n, s in enumerate(rankings)], "tag")
    rows = [line.split(" ") for line in stream.getvalue().splitlines()]
    assert [(*row[:4], float(row[4]), *row[5:]) for row in rows] == [
        (f"q{number}", "Q0", "d", str(rank), score, "tag")
        for number, scores in enumerate(rankings)
        for rank, score in enumerate(scores, 1)
    ]


def test_failed_write_preserves_existing_file(write_file, tmp_path):
    path = write_file("run", "older")
    with pytest.raises(InputError, match="needs a score"):
        write_run(path, [("1", ["a"], [1.0]), ("2", ["a"], [float("nan")])], "t")
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["older"]
    with pytest.raises(InputError, match="cannot write"):
        write_run(tmp_path / "absent" / "run", [], "t")


def test_writing_preserves_symlinks_and_modes_and_supports_stdout(write_file, tmp_path, capfd):
    path, link = write_file("page", "older"), tmp_path / "link"
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as stream:
        stream.write("newer")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("newer", 0o600)
    write_run("/dev/stdout", [("1", ["a"], [1.0])], "t")
    assert capfd.readouterr().out == "1 Q0 a 1 1.0 t\n"


def test_npl_trec_files_equal_beir_files(data_directory):
    beir, trec = data_directory / "npl", data_directory / "npl-trec"
    assert read_texts(trec / "doc-text.trec") == read_texts(trec) == read_texts(beir)
    assert read_queries(trec / "query-text.trec") == read_queries(beir)
    assert read_qrels(trec / "qrels") == read_qrels(beir)


def test_reads_every_row_of_public_collections(data_directory):
    corpora = list(data_directory.glob("*/corpus.jsonl"))
    assert corpora
    for corpus in corpora:
        assert len(read_texts(corpus.parent)) == len(corpus.read_bytes().splitlines())
        for split in corpus.parent.glob("qrels/*"):
            qrels = read_qrels(split)
            assert sum(map(len, qrels.values())) == len(split.read_bytes().splitlines()) - 1
            assert qrels.keys() <= read_queries(corpus.parent).keys()
    for field in ("title", "description", "narrative"):
        topics = read_queries(data_directory / "timing/topics.robust04.txt", topic_field=field)
        assert len(topics) == 250
        assert all(topics.values())


@pytest.mark.parametrize("bound", ["NaN", "Infinity", "-1e999"])
def test_json_argument_rejects_non_finite_bound(write_file, bound):
    with pytest.raises(InputError, match="must be finite"):
        read_json(str(write_file("a.json", '{"range": {"year": {"gte": ' + bound + "}}}")))


def test_saved_model_extension_is_case_insensitive_and_errors_are_reported(write_file):
    assert resolve_model(
        str(write_file("A.JSON", '{"format": 1, "model": "bm25"}'))
    ) == resolve_model("bm25")
    with pytest.raises(InputError, match=r"a\.json:2: bad JSON"):
        resolve_model(write_file("a.json", '{"format": 1,\n"model": "bm25",}'))
    with pytest.raises(InputError, match="missing required field `format`"):
        resolve_model(write_file("a.json", '{"model": "bm25"}'))
