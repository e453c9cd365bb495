"""Splitting text and Markdown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmir_es.errors import InputError
from lmir_es.formats import (
    HEADINGS_FIELD,
    PARENT_FIELD,
    PASSAGE_NUMBER_FIELD,
    read_documents,
    split_passages,
)

GUIDE = """---
author: Ann
---
# 茶 Tea

## Green

Steam the leaves. Roll them while they are warm. Dry them slowly in the shade.

```sh
# not a heading
```

### Sencha

Grassy.

Black
-----

Strong.
"""


def split_document(text, size, overlap=0, **extra_fields):
    return list(
        split_passages(read_documents([{"id": "a", "text": text, **extra_fields}]), size, overlap)
    )


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_each_passage_has_its_heading_path_and_parent(line_ending):
    passages = split_document(GUIDE.replace("\n", line_ending), 1000, title="Guide", tenant="A")
    assert [passage.source[HEADINGS_FIELD] for passage in passages] == [
        *([], ["茶 Tea", "Green"], ["茶 Tea", "Green", "Sencha"], ["茶 Tea", "Black"])
    ]
    assert passages[2].id == "a#3"
    assert passages[2].source == {
        "title": "Guide > 茶 Tea > Green > Sencha",
        "text": f"### Sencha{line_ending}{line_ending}Grassy.",
        "tenant": "A",
        PARENT_FIELD: "a",
        PASSAGE_NUMBER_FIELD: 3,
        HEADINGS_FIELD: ["茶 Tea", "Green", "Sencha"],
    }


def test_heading_is_not_split_into_separate_passage():
    text = "# Tea\n\n" + "Steam the leaves now. " * 4
    assert [passage.source["text"] for passage in split_document(text, 55)] == [
        "# Tea\n\nSteam the leaves now. Steam the leaves now.",
        "Steam the leaves now. Steam the leaves now.",
    ]


MARKDOWN_FRAGMENTS = [
    "# a\n",
    "## b\n",
    "\n",
    "\r",
    "===\n",
    "```\n",
    "> ",
    "- ",
    "海。",
    "some words. ",
    "x" * 30,
]


@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS)).map("".join), st.integers(10, 80))
def test_passages_respect_size_and_preserve_text(text, size):
    texts = [passage.source["text"] for passage in split_document(text, size)]
    assert 0 <= max(map(len, texts)) <= size
    assert "".join("".join(texts).split()) == "".join(text.split())


def test_long_text_is_split_at_word_boundaries():
    words = [f"é{number}" for number in range(5000)]
    passages = split_document(" ".join(words), 50)
    assert [word for passage in passages for word in passage.source["text"].split()] == words


def test_adjacent_passages_overlap():
    first, second, *_ = split_document(" ".join(f"w{n}" for n in range(40)), 40, 10)
    assert first.source["text"].split()[-1] in second.source["text"].split()


def test_conflicting_document_keys_are_preserved():
    [passage] = split_document("", 100, headings="mine")
    assert (passage.source["original_headings"], passage.source["text"]) == ("mine", "")


@pytest.mark.parametrize(("size", "overlap"), [(0, 0), ("100", 0), (100, 51), (100, -1)])
def test_invalid_size_or_overlap_is_rejected_before_reading(size, overlap):
    with pytest.raises(InputError, match="must be from"):
        split_passages([], size, overlap)
