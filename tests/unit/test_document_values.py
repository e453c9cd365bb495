"""Document values are preserved in every input format."""

import datetime
import json
import sys
import uuid
from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.errors import InputError, UnsupportedError
from lmir_es.formats import Cells, Columns, _text, read_documents, read_qrels, read_queries

LARGE_INTEGER = 1234567890123456789


def read_sources(*inputs, **options):
    return {document.id: document.source for document in read_documents(*inputs, **options)}


json_strings = st.sampled_from(
    ["", "a.b", "a", "NaN", ": NaN,", '\\"', "\\", "\\ud800", "😀", "\0"]
)
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**90), 2**90)
    | st.floats(-1e300, 1e300)
    | json_strings,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(json_strings, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(json_strings, json_values), min_size=2, max_size=3), st.integers(8, 60)
)
def test_metadata_round_trips_unchanged(tmp_path_factory, metadata, chunk_bytes):
    rows = [
        {"id": n, "text": "x", **row, "missing": float("nan")} for n, row in enumerate(metadata)
    ]
    expected = repr(
        {str(n): {"text": "x", **row, "missing": None} for n, row in enumerate(metadata)}
    )
    assert repr(read_sources(rows)) == expected
    path = tmp_path_factory.getbasetemp() / "metadata.json"
    path.write_text("\n".join(map(json.dumps, rows)))
    assert repr(read_sources(path)) == expected
    path.write_text(json.dumps(rows))
    with patch.object(_text, "_CHUNK_BYTES", chunk_bytes):
        assert repr(read_sources(path)) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [("9" * 5000, "exceeds the limit"), ('"\\ud800x"', "Unicode"), ('"\\udc00"', "bad JSON")],
    ids=["digits", "high surrogate", "low surrogate"],
)
def test_rejects_json_values_that_parser_would_corrupt(write_file, value, message):
    with pytest.raises(InputError, match=message):
        read_sources(write_file("a.json", f'[{{"id": 1, "text": "x", "n": {value}}}]'))
    assert read_sources(write_file("a.json", f'[{{"id": 1, "text": "{"9" * 5000}"}}]'))


def test_csv_cells_remain_strings_and_are_typed_as_cells(write_file):
    [source] = read_sources(
        write_file("a.csv", f"id,body,org,code\n1,x,{LARGE_INTEGER}{LARGE_INTEGER},007\n")
    ).values()
    assert source == {"text": "x", "org": f"{LARGE_INTEGER}{LARGE_INTEGER}", "code": "007"}
    assert isinstance(source, Cells)


def test_spreadsheet_total_row_is_skipped(write_file, caplog):
    assert list(read_sources(write_file("a.csv", "id,text,n\n1,x,2\nTotal,,2\n"))) == ["1"]
    assert "a.csv:3: skipped the row 'Total'" in caplog.text
    assert list(read_sources(write_file("a.csv", "id,text\nTotal,an oil company\n"))) == ["Total"]


def test_renamed_column_does_not_overwrite_another():
    row = {"id": 1, "name": "a", "title": "b", "original_title": "c", "text": "d"}
    [source] = read_sources([row], columns=Columns(title="name")).values()
    assert sorted(source.values()) == list("abcd")


def test_data_frames_and_parquet_preserve_precision_and_dates(tmp_path):
    import pandas as pd
    import polars as pl

    key = uuid.UUID(int=1)
    frame = pd.DataFrame(
        {
            "id": [LARGE_INTEGER, LARGE_INTEGER + 1],
            "text": "x",
            "org": pd.array([LARGE_INTEGER, None], dtype="Int64"),
            "price": pd.Series([19.99, 2], dtype="float32"),
            "exact": [Decimal(10**30 + 1), None],
            "at": pd.to_datetime(["2020-01-02 03:04:05+00:00", None]),
            "day": [datetime.date(2020, 1, 2), None],
        }
    )
    first = {"org": LARGE_INTEGER, "price": 19.99, "exact": 10**30 + 1}
    first |= {"at": "2020-01-02T03:04:05+00:00", "day": "2020-01-02"}
    second = dict.fromkeys(first) | {"price": 2.0}
    expected = {
        str(LARGE_INTEGER): {"text": "x"} | first,
        str(LARGE_INTEGER + 1): {"text": "x"} | second,
    }
    frame.set_axis([9, 4]).to_parquet(tmp_path / "a.parquet")
    polars = pl.from_pandas(frame)
    for source in (frame, tmp_path / "a.parquet", tmp_path, polars, polars.to_arrow()):
        assert read_sources(source) == expected
    frame_with_nulls = pd.DataFrame({"id": [1, 2], "text": "x", "n": [3, None], "key": key})
    assert repr(read_sources(frame_with_nulls)["1"]) == repr({"text": "x", "n": 3, "key": str(key)})
    with pytest.raises(InputError, match=r"'n' has missing values.*Int64"):
        read_sources(frame_with_nulls.assign(n=[LARGE_INTEGER, None]))


def write_workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_reads_documents_qrels_and_queries_from_workbook(tmp_path, monkeypatch):
    day = datetime.date(2020, 1, 2)
    rows = [[], [None, "Stock"], [None, "ID", "Text", "n", "day"], [None, "007", "tea", 3, day]]
    rows += [[], [None, 7, 1984, 2.5]]
    qrels_rows = [["qid", "docno", "label"], [1, "007", 2]]
    path = write_workbook(tmp_path / "a.xlsx", notes=[["Read me"]], stock=rows, judged=qrels_rows)
    assert read_sources(path) == {
        "007": {"text": "tea", "n": 3, "day": "2020-01-02"},
        "7": {"text": "1984", "n": 2.5, "day": None},
    }
    assert next(read_documents(path)).origin.endswith("a.xlsx#stock:4")
    assert read_qrels(path) == {"1": {"007": 2}}
    write_workbook(path, stock=rows, queries=[["id", "text"], [1, "tea"]])
    with pytest.raises(InputError, match="'stock' or 'queries'"):
        read_queries(path)
    assert read_queries(f"{path}#queries") == {"1": "tea"}
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UnsupportedError, match=r"lmir-es\[xlsx\]"):
        read_sources(path)


@pytest.mark.parametrize(
    "text", ["Tea\n\tBoil\twater.\nServe.\n", "1.\tBoil\n2.\tServe\n", "milk\t2\nsugar\t1\n"]
)
def test_text_file_with_tabs_is_one_document(write_file, text):
    assert read_sources(write_file("a.txt", text)) == {"a.txt": {"title": "a", "text": text}}


def test_passage_id_column_is_preferred_and_logged(write_file, caplog):
    rows = [{"pid": pid, "passage": "x", "docid": "d"} for pid in "ab"]
    assert read_sources(rows) == {pid: {"text": "x", "docid": "d"} for pid in "ab"}
    assert caplog.text.count("the id is 'pid', not 'docid'") == 1
    with pytest.raises(InputError, match=r"'product_id' or 'sku'.*--id-column"):
        read_sources(write_file("a.csv", "product_id,sku,text\n1,a,x\n"))
    with pytest.raises(InputError, match="row 2: no id column"):
        read_sources([{"id": 1, "sku": "a", "text": "x"}, {"sku": "b", "text": "x"}])


@pytest.mark.parametrize("container", ["rows", "jsonl", "json", "pandas", "polars", "parquet"])
@pytest.mark.parametrize("value", [float("inf"), [1.5, -float("inf")], {"a": float("inf")}])
def test_infinity_is_rejected_instead_of_stored_as_null(write_file, container, value):
    source = rows = [{"id": name, "text": "tea", "price": value} for name in "ab"]
    if container == "jsonl":
        source = write_file("a.jsonl", "\n".join(map(json.dumps, rows)))
    elif container == "json":
        source = write_file("a.json", json.dumps(rows))
    elif container == "parquet":
        table = pytest.importorskip("pyarrow").Table.from_pylist(rows)
        source = write_file("a.parquet", "")
        pytest.importorskip("pyarrow.parquet").write_table(table, source)
    elif container != "rows":
        source = pytest.importorskip(container).DataFrame(rows)
    with pytest.raises(InputError, match="1: 'price' contains an infinite number"):
        read_sources(source)
