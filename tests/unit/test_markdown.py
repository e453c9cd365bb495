"""Front matter, tables, data URIs and file names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.formats import read_documents, split_passages, strip_data_uris

HEADER = "| Model | Port |\n|---|--:|\n"
PAYLOAD = "iVBORw0KGgo+AAAA/NSUhEUg" * 4


def read_source(write_file, content, name="vpn-setup.md"):
    [document] = read_documents(write_file(name, content))
    assert document.id == name
    return document.source


def split_text(text, size, overlap=0):
    passages = split_passages(read_documents([{"id": "a", "text": text}]), size, overlap)
    return [passage.source["text"] for passage in passages]


@pytest.mark.parametrize(
    "front_matter",
    [
        "---\ntitle: Remote access\ntags: [it, 网络]\nyear: 2024\n---\n",
        '\ufeff--- \r\n# note\r\nTitle: "Remote access"\r\ntags:\r\n- it\r\n- 网络\r\n'
        "year: 2024\r\n...\r\n\r\n",
        '+++\ntitle = "Remote access"\ntags = ["it", "网络"]\nyear = 2024\n+++\n',
    ],
)
def test_front_matter_sets_title_and_columns(write_file, front_matter):
    expected = {"title": "Remote access", "tags": ["it", "网络"], "year": 2024, "text": "Body"}
    assert read_source(write_file, f"{front_matter}Body".encode()) == expected


def test_front_matter_preserves_strings_and_cannot_override_id_or_text(write_file):
    content = "---\nid: 007\ncountry: NO\nversion: 1.10\ndraft: true\ntext: x\ntitle:\n---\nBody"
    assert read_source(write_file, content) == {
        **{"id": "007", "country": "NO", "version": "1.10", "draft": True},
        **{"original_text": "x", "title": "vpn setup", "text": "Body"},
    }


@pytest.mark.parametrize("line", ["title: VPN: a guide", "a: &x [1]\nb: *x", "a: " + "[" * 2000])
def test_invalid_front_matter_stays_text_with_a_warning(write_file, caplog, line):
    content = f"---\n{line}\n---\nBody"
    assert read_source(write_file, content)["text"] == content
    assert "vpn-setup.md: invalid front matter" in caplog.text


def test_thematic_breaks_are_not_front_matter(write_file):
    content = "---\nAn opening line\n---\nBody"
    assert read_source(write_file, content, "a_b.md") == {"title": "a b", "text": content}


@pytest.mark.parametrize(
    "template",
    [
        "![chart](data:image/png;base64,{0}==) after",
        '<img alt="chart" src="data:image/svg+xml;charset=utf-8;base64,{0}"> after',
        "![chart](data:image/png;base64,{0}\n{0}\niVBO=) after",
        "[chart]: data:image/png;base64,{0}\nafter",
    ],
)
def test_base64_is_removed(write_file, template):
    content = template.format(PAYLOAD)
    for text in (read_source(write_file, content)["text"], *split_text(content, 100)):
        assert ("iVBO" in text, "chart" in text, text.endswith("after")) == (False, True, True)


def test_whitespace_after_a_data_uri_takes_linear_time():
    text = "data:;base64,a" + "\n" * 200_000 + "after"
    assert strip_data_uris(text).strip() == "after"


@given(st.integers(1, 40), st.integers(70, 300), st.integers(0, 30), st.integers(0, 30))
def test_each_table_passage_repeats_header(row_count, size, overlap, word_count):
    rows = [f"| router{number} | {number} |" for number in range(row_count)]
    prose = "Some words. " * word_count
    table = HEADER + "\n".join(rows)
    texts = split_text(f"# Ports\n\n{prose}\n\n{table}\n\n{prose}", size, overlap)
    assert max(map(len, texts)) <= size
    assert [line for text in texts for line in text.split("\n") if "router" in line] == rows
    assert all((HEADER in text) == ("router" in text) for text in texts)
    assert all(text.count("Model") <= 1 for text in texts)


def test_padded_header_is_compacted_and_code_is_not_a_table():
    table = f"| Model{' ' * 60}| Port |\n|{'-' * 66}|---|\n" + "| router | 1 |\n" * 30
    assert all(text.startswith("| Model | Port |\n|-|-|\n| r") for text in split_text(table, 100))
    assert "".join(split_text(f"```\n{table}```", 100)).count("Model") == 1
