"""Result pages match and highlight Chinese, Japanese and Korean words, not characters."""

import random
import re

import pytest

CHINESE = ["北京大学", "伟大的时代，人人学习", "大米价格上涨", "南京大桥", "我的猫", "iPhone 手机"]
JAPANESE = [
    "東京の図書館",
    "地図を読む",
    "コーヒーを飲む",
    "ヒーターの修理",
    "うどんを食べた",
    "食堂",
]
KOREAN = ["서울 대학교", "대한민국 학생"]


def get_highlighted_text(page):
    """Return each hit's highlighted strings, with adjacent ones joined."""
    snippets = {hit.id: "".join(hit.highlights["text"]).replace("</em><em>", "") for hit in page}
    return {id_: re.findall("<em>(.*?)</em>", snippet) for id_, snippet in snippets.items()}


@pytest.mark.parametrize("analysis", ["default", "zh", "chars", "standard", "copy_to"])
def test_chinese_is_matched_and_highlighted_by_words(sandbox, analysis):
    documents = {text: {"text": text, "kind": "x"} for text in CHINESE}
    if analysis in {"standard", "copy_to"}:
        properties = {"text": {"type": "text"}, "kind": {"type": "keyword"}}
        if analysis == "copy_to":
            properties["title"] = {"type": "text", "copy_to": "text"}
        index = sandbox.cluster.index(sandbox.create_plain_index(properties, documents))
    else:
        index = sandbox.create_index(documents, language=analysis)
    expected_highlights = {
        "大学": {"北京大学": ["大学"]},
        "北京大学": {"北京大学": ["北京大学"]},
        "北京的大学在哪里": {"北京大学": ["北京大学"]},
        "iphone的价格": {"iPhone 手机": ["iPhone"], "大米价格上涨": ["价格"]},
        "猫喜欢什么": {"我的猫": ["猫"]},
        "米": {"大米价格上涨": ["米"]},
        "桥 学习": {"南京大桥": ["桥"], "伟大的时代，人人学习": ["学习"]},
        "大人": {},
    }
    for query, expected in expected_highlights.items():
        for model in ("auto", "dirichlet"):
            page = index.search(query, model, total=True, highlight=True, facets=["kind"])
            assert get_highlighted_text(page) == expected, (query, model)
            assert page.total == page.facets["kind"].get("x", 0) == len(expected)
    assert len(index.search("大学", "bm25")) == 4  # without page options, characters match


def test_other_scripts_and_synonyms_are_matched_by_words(sandbox):
    index = sandbox.create_index(
        {text: text for text in CHINESE + JAPANESE + KOREAN}, language="default"
    )
    expected_highlights = {
        "大學": {"北京大学": ["大学"]},
        "図書館": {"東京の図書館": ["図書館"]},
        "東京のうどん": {"東京の図書館": ["東京"], "うどんを食べた": ["うどん"]},
        "コーヒー": {"コーヒーを飲む": ["コーヒー"]},
        "コーヒーメーカー": {"コーヒーを飲む": ["コーヒー"]},
        "食べる": {"うどんを食べた": ["食べ"]},
        "대학": {"서울 대학교": ["대학"]},
    }
    for query, expected in expected_highlights.items():
        page = index.search(query, total=True, highlight=True)
        assert (get_highlighted_text(page), page.total) == (expected, len(expected)), query
    page = index.search("高校", total=True, highlight=True, synonyms={"高校": ["大学"]})
    assert (get_highlighted_text(page), page.total) == ({"北京大学": ["大学"]}, 1)


def test_pages_cover_exactly_the_documents_containing_the_word(sandbox):
    generator, words = random.Random(1), ["大学", "大米", "学习", "伟大", "价格", "上涨"]
    texts = {str(n): "，".join(generator.choices(words, k=3)) for n in range(40)}
    index = sandbox.create_index(texts, language="default")
    for word in words[:3]:
        pages = [index.search(word, k=7, offset=offset, total=True) for offset in range(0, 42, 7)]
        expected = sorted(id_ for id_, text in texts.items() if word in text)
        assert sorted(id_ for page in pages for id_ in page.ids) == expected
        assert {page.total for page in pages} == {len(expected)}


@pytest.mark.parametrize("language", ["default", "chars"])
def test_long_query_stays_within_the_clause_limit(sandbox, language):
    generator = random.Random(2)
    query = "".join(chr(generator.randrange(0x4E00, 0x6000)) for _ in range(450))
    index = sandbox.create_index({"a": query, "b": "tea"}, language=language)
    page = index.search(query, total=True, highlight=True)
    assert (page.ids, page.total) == (["a"], 1)
