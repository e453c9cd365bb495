"""Loading localized numbers, directories and embeddings."""

import asyncio
import json
import shutil

import numpy as np
import pytest
from openpyxl import Workbook

import lmir_es
from lmir_es.errors import InputError

MIN_PRICE_FILTER = {"range": {"price": {"gte": 20}}}


def write_prices(directory, prices, delimiter=";", start=0):
    rows = [("id", "text", "price"), *((n, "lamp", p) for n, p in enumerate(prices, start))]
    if delimiter == "xlsx":
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(directory / "prices.xlsx")
        return directory / "prices.xlsx"
    path = directory / f"prices{start}.csv"
    path.write_text("".join(delimiter.join(f'"{c}"' for c in row) + "\n" for row in rows), "utf-8")
    return path


def write_files(directory, texts):
    for file_name, text in texts.items():
        (directory / file_name).parent.mkdir(parents=True, exist_ok=True)
        (directory / file_name).write_text(text, "utf-8")
    return directory


def search_ids(sandbox, index_name, **options):
    return sorted(sandbox.cluster.index(index_name).search("lamp", "bm25", 100, **options).ids)


def fetch_field_values(sandbox, index_name, field="text"):
    hits = sandbox.request_json("GET", f"{index_name}/_search?size=100")["hits"]["hits"]
    return {hit["_id"]: hit["_source"].get(field) for hit in hits}


@pytest.fixture
def index_name(default_sandbox):
    return default_sandbox.cluster.create_index(
        default_sandbox.generate_name(), language=default_sandbox.language
    ).name


@pytest.mark.parametrize(
    ("prices", "delimiter", "expected"),
    [
        (["25,5", "149,5", "7"], ";", [25.5, 149.5, 7]),
        (["1.200", "1.234,50", "-3,5"], "\t", [1200, 1234.5, -3.5]),
        (["1,200", "1,234.50", "1.200"], ",", [1200, 1234.5, 1.2]),
        (["1\u00a0200", "1'234.50", "\u221230"], "xlsx", [1200, 1234.5, -30]),
        (["25,5", "25,50", "7"], ";", [25.5, 25.5, 7]),
    ],
)
def test_range_filter_matches_localized_numbers(
    default_sandbox, index_name, tmp_path, prices, delimiter, expected
):
    default_sandbox.cluster.load(index_name, write_prices(tmp_path, prices, delimiter))
    for number in expected:
        actual = search_ids(
            default_sandbox, index_name, filter={"range": {"price": {"gte": number}}}
        )
        assert actual == [str(n) for n, price in enumerate(expected) if price >= number]
    [hit, *_] = default_sandbox.cluster.index(index_name).search(
        "lamp", where={"price": prices[1]}, source=True
    )
    assert hit.source == {"text": "lamp", "price": prices[int(hit.id)]}
    assert expected[int(hit.id)] == expected[1]


def test_decimal_separator_is_detected_per_column(default_sandbox, index_name, tmp_path):
    rows = "id;text;price;weight;rate\n0;lamp;2,5;1,5;0.5\n1;lamp;1.200;1.200;1.200\n"
    default_sandbox.cluster.load(
        index_name, write_files(tmp_path, {"lamps.csv": rows}) / "lamps.csv"
    )
    assert search_ids(
        default_sandbox, index_name, where={"price": 1200, "weight": 1200, "rate": 1.2}
    ) == ["1"]


@pytest.mark.parametrize("initial_price", ["7", ""])
def test_localized_numbers_are_parsed_in_later_batches_and_loads(
    default_sandbox, index_name, tmp_path, monkeypatch, initial_price
):
    monkeypatch.setattr("lmir_es.indexing.records._BATCH_DOCUMENTS", 2)
    default_sandbox.cluster.load(
        index_name, write_prices(tmp_path, [initial_price, initial_price, "25,5", "3", "1.200"])
    )
    default_sandbox.cluster.load(
        index_name, write_prices(tmp_path, ["1 200", "1.200", "0.5"][::-1], start=5)
    )
    assert search_ids(default_sandbox, index_name, filter=MIN_PRICE_FILTER) == ["2", "4", "7"]


def test_ambiguous_numbers_require_decimal_option_that_survives_reindexing(
    default_sandbox, index_name, tmp_path
):
    path = write_prices(tmp_path, ["1.200", "1 200", "7"])
    copy_name = default_sandbox.generate_name()
    error = default_sandbox.run_cli("index", "load", index_name, path, status=2).stderr
    assert all(part in error for part in ("csv:2", "'1.200'", "'price'", "--decimal"))
    default_sandbox.run_cli("index", "load", index_name, path, "--decimal", ",")
    default_sandbox.cluster.upgrade(index_name, types={"price": "number"})
    default_sandbox.cluster.copy(index_name, copy_name)
    assert search_ids(default_sandbox, index_name, filter=MIN_PRICE_FILTER) == ["0", "1"]
    assert search_ids(default_sandbox, copy_name, filter=MIN_PRICE_FILTER) == ["0", "1"]
    default_sandbox.cluster.upgrade(index_name, types={"price": "keyword"})
    assert search_ids(default_sandbox, index_name, where={"price": "1.200"}) == ["0"]
    with pytest.raises(InputError, match="contains text"):
        search_ids(default_sandbox, index_name, filter=MIN_PRICE_FILTER)


@pytest.mark.parametrize("delimiter", [",", "\t", "|", "xlsx"])
def test_ambiguous_numbers_default_to_decimal_point(
    default_sandbox, index_name, tmp_path, delimiter
):
    path = write_prices(tmp_path, ["1.200", "25", "1,200"], delimiter)
    [note] = default_sandbox.cluster.load(index_name, path).notes
    assert "'1.200' in the column 'price'" in note
    assert search_ids(default_sandbox, index_name, filter=MIN_PRICE_FILTER) == ["1", "2"]


@pytest.mark.parametrize(
    "codes", [["192.168.100.200", "10.0.0.1", "172.160.100.100"], ["1,2", "1,20", "3,4,5"]]
)
def test_addresses_and_lists_are_not_localized_numbers(
    default_sandbox, index_name, tmp_path, codes
):
    default_sandbox.cluster.load(index_name, write_prices(tmp_path, codes, ","))
    assert fetch_field_values(default_sandbox, index_name, "price") == dict(
        zip("012", codes, strict=True)
    )
    assert search_ids(default_sandbox, index_name, where={"price": codes[0]}) == ["0"]


def test_conflicting_decimal_separators_fail_load(
    default_sandbox, index_name, tmp_path, monkeypatch
):
    monkeypatch.setattr("lmir_es.indexing.records._BATCH_DOCUMENTS", 2)
    for prices in (["1.200", "25", "2,5"], ["1.200", "2.5", "2,5"]):
        with pytest.raises(InputError, match=r"csv:2: '1.200' in the column 'price'"):
            default_sandbox.cluster.load(index_name, write_prices(tmp_path, prices, ","))


def test_range_filter_rejects_unparsed_numbers(default_sandbox):
    string_price_index = default_sandbox.create_index(
        {n: {"text": "lamp", "price": p} for n, p in enumerate(["25,5", "7"])}
    )
    with pytest.raises(InputError, match="--type price=number"):
        string_price_index.search("lamp", filter=MIN_PRICE_FILTER)
    default_sandbox.cluster.upgrade(string_price_index.name, types={"price": "number"})
    assert string_price_index.search("lamp", filter=MIN_PRICE_FILTER).ids == ["0"]
    for price in ("149,5", "1\u00a0200", "-1.234,50", "1,234,567.5", "(1200)", "30-"):
        default_sandbox.request_json(
            "PUT",
            f"{string_price_index.name}/_doc/2?refresh=true",
            {"text": "lamp", "price": price},
        )
        with pytest.raises(InputError, match="decimal comma or digit grouping"):
            string_price_index.search("lamp", filter=MIN_PRICE_FILTER)


def test_equal_file_names_in_different_directories_get_distinct_ids(
    default_sandbox, index_name, tmp_path, monkeypatch
):
    texts = {"a/kb/en/index.md": "one", "a/kb/zh/index.md": "二", "b/kb/zh/index.md": "三"}
    write_files(tmp_path, texts)
    (tmp_path / "link").symlink_to(tmp_path / "a")
    expected = {"index.md": "one", "zh/index.md": "二", "kb/zh/index.md": "三"}
    directories = [(tmp_path / path).parent for path in texts]
    notes = [default_sandbox.cluster.load(index_name, directory).notes for directory in directories]
    assert "'zh/index.md'" in notes[1][0]
    monkeypatch.chdir(tmp_path / "a")
    for source in ("kb/zh/", "../b/kb/zh", "../link/kb/en", "kb", "kb/zh/index.md"):
        assert default_sandbox.cluster.load(index_name, source).created == 0
    assert fetch_field_values(default_sandbox, index_name) == expected
    alias = default_sandbox.generate_name()
    default_sandbox.cluster.rebuild(alias, *directories, language=default_sandbox.language)
    assert default_sandbox.cluster.load(alias, directories[1]).created == 0
    assert fetch_field_values(default_sandbox, alias) == expected


@pytest.mark.parametrize("passages", [None, 10])
def test_prune_removes_only_documents_of_deleted_files(
    default_sandbox, index_name, tmp_path, passages
):
    english_directory = write_files(
        tmp_path / "en", {"old.md": "lamp one\n\nlamp two", "kept.md": "lamp"}
    )
    write_files(english_directory, {"rows.csv": "id,text\nr1,lamp\nr2,lamp\n"})
    other_directory = write_files(tmp_path / "en2", {"other.md": "lamp"})
    default_sandbox.cluster.load(
        index_name, english_directory, other_directory, {"row": "lamp"}, passages=passages
    )
    default_sandbox.cluster.upgrade(index_name, types={"title": "text", "tag": "keyword"})
    (english_directory / "old.md").rename(english_directory / "new.md")
    (english_directory / "rows.csv").unlink()
    shutil.rmtree(other_directory)
    options = ["--passages", passages] if passages else []
    command = ["index", "load", index_name, english_directory, *options]
    assert "has 3 documents of deleted files" in default_sandbox.run_cli(*command).stdout
    report = json.loads(default_sandbox.run_cli(*command, "--prune", "--json").stdout)
    assert (report["pruned"], report["missing"]) == (3, 0)
    actual = {id_.partition("#")[0] for id_ in search_ids(default_sandbox, index_name)}
    assert actual == {"new.md", "kept.md", "other.md", "row"}
    with pytest.raises(InputError, match="needs a directory"):
        default_sandbox.cluster.load(index_name, english_directory / "new.md", prune=True)


@pytest.mark.parametrize("passages", [None, 30])
def test_untracked_documents_are_replaced_only_by_their_files(
    default_sandbox, index_name, tmp_path, passages
):
    texts = {"index.md": "Welcome to the lamp shop.", "faq.md": "old"}
    # This records no file, like version 0.2.0.
    default_sandbox.cluster.load(index_name, texts, passages=passages)
    chinese_directory = write_files(tmp_path / "zh", {"index.md": "欢迎"})
    edited = {"index.md": "Welcome to the lamp store.", "faq.md": "rewritten"}
    english_directory = write_files(tmp_path / "en", edited)
    report = default_sandbox.cluster.load(
        index_name, chinese_directory, english_directory, passages=passages
    )
    assert (report.created, report.replaced) == (1, 2)
    actual = {
        id_.partition("#")[0]: text
        for id_, text in fetch_field_values(default_sandbox, index_name).items()
    }
    assert actual == edited | {"zh/index.md": "欢迎"}


def test_moved_directory_keeps_its_ids(default_sandbox, index_name, tmp_path):
    old_directory = write_files(tmp_path / "old", {f"{n}.md": f"lamp {n}" for n in range(4)})
    default_sandbox.cluster.load(index_name, old_directory)
    new_directory = write_files(old_directory.rename(tmp_path / "new"), {"0.md": "edited"})
    (new_directory / "1.md").unlink()
    report = default_sandbox.cluster.load(index_name, new_directory)
    assert (report.created, report.replaced, report.missing) == (0, 3, 1)
    assert default_sandbox.cluster.load(index_name, new_directory, prune=True).pruned == 1
    shutil.rmtree(new_directory)
    default_sandbox.cluster.load(
        index_name, write_files(tmp_path / "b" / "new", {"0.md": "unrelated"})
    )
    expected = {"0.md": "edited", "2.md": "lamp 2", "3.md": "lamp 3", "new/0.md": "unrelated"}
    assert fetch_field_values(default_sandbox, index_name) == expected


def test_markdown_is_found_by_file_name_and_not_by_base64(default_sandbox, index_name, tmp_path):
    text = "lamp ![](data:image/png;base64,abcd+efgh)"
    write_files(tmp_path, {"vpn-setup.md": f"---\nteam: it\n---\n{text}"})
    default_sandbox.cluster.load(index_name, tmp_path, {"row": text})
    index = default_sandbox.cluster.index(index_name)
    [hit] = index.search("vpn", where={"team": "it"}, source=True)
    assert hit.source == {"title": "vpn setup", "team": "it", "text": "lamp ![]()"}
    assert index.search("efgh", "bm25").ids == []
    assert index.search("lamp", where={"_id": "row"}, source=True)[0].source == {"text": text}


def embed_lengths(texts):
    return np.array([[len(text), 0.5] for text in texts], np.float32)


def test_embed_is_called_in_batches_for_each_passage(default_sandbox, index_name):
    batches = []

    def embed(texts):
        batches.append(len(texts))
        return embed_lengths(texts)

    rows = {"a": "lamp one\n\nlamp three\n\nlamp four", "b": "lamp", "empty": ""}
    default_sandbox.cluster.load(index_name, rows, passages=10, embed=embed, embed_batch_size=2)
    expected = {"a#1": [8, 0.5], "a#2": [10, 0.5], "a#3": [9, 0.5], "b#1": [4, 0.5]}
    assert fetch_field_values(default_sandbox, index_name, "embedding") == expected | {
        "empty#1": None
    }
    assert (max(batches), sum(batches)) == (2, 4)
    assert "no 'embedding'" in default_sandbox.cluster.load(index_name, rows, passages=10).notes[0]


def test_rebuild_accepts_different_vector_dimension(default_sandbox):
    alias = default_sandbox.generate_name()
    for vector in ([1.0, 2.0], [0.5] * 100):
        options = {
            "embed": lambda _, v=vector: [v],
            "vector_field": "v",
            "language": default_sandbox.language,
        }
        default_sandbox.cluster.rebuild(alias, {"a": "lamp"}, **options)
        assert fetch_field_values(default_sandbox, alias, "v") == {"a": vector}


def test_invalid_embeddings_leave_stored_document_unchanged(default_sandbox, index_name):
    async def embed_async(texts):
        return embed_lengths(texts)

    old_rows = [{"id": "a", "text": "lamp one\n\nlamp two", "tag": "x"}]
    default_sandbox.cluster.load(index_name, old_rows, passages=10, embed=embed_lengths)
    expected = fetch_field_values(default_sandbox, index_name)
    for options, message in (
        ({"embed": lambda texts: [[1, 2]]}, "returned 1 vectors"),
        ({"embed": lambda texts: None}, "returned NoneType"),
        ({"embed": lambda texts: [1.0, 2.0]}, "not a list of numbers"),
        ({"embed": lambda texts: [[1, 2], [1]]}, "'a#2' has dimension 1; expected 2"),
        ({"embed": lambda texts: [[1, 2, 3]] * 2}, "'embedding' has dimension 2"),
        ({"embed": lambda texts: [[1, 2], [1, np.nan]]}, "'a#2' contains NaN"),
        ({"embed": lambda texts: [[1, 1 / ("x" in texts[0])]], "embed_batch_size": 1}, "ZeroDiv"),
        ({"embed": embed_async}, "connect_async"),
        ({"embed": embed_lengths, "vector_field": "tag"}, "has the type keyword"),
        ({"embed": embed_lengths, "vector_field": "headings"}, "has a column"),
        ({"embed": embed_lengths, "embed_batch_size": 0}, "positive integer"),
    ):
        with pytest.raises(InputError, match=message):
            default_sandbox.cluster.load(
                index_name, {"a": "new text\n\nnew again"}, passages=10, **options
            )
        assert fetch_field_values(default_sandbox, index_name) == expected


def test_async_load_embeds_and_prunes(default_sandbox, index_name, tmp_path):
    write_files(tmp_path, {"a.md": "lamp", "b.md": "a lamp"})

    async def embed_async(texts):
        await asyncio.sleep(0)
        return embed_lengths(texts)

    async def load_twice():
        async with lmir_es.connect_async(default_sandbox.url) as cluster:
            await cluster.load(index_name, tmp_path, embed=embed_lengths)
            (tmp_path / "a.md").rename(tmp_path / "c.md")
            await cluster.load(index_name, tmp_path, embed=embed_async, prune=True)

    asyncio.run(load_twice())
    assert fetch_field_values(default_sandbox, index_name, "embedding") == {
        "b.md": [6, 0.5],
        "c.md": [4, 0.5],
    }
