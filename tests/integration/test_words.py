"""Text analysis: which spellings match each other, and invariants that scoring relies on."""

import random
import unicodedata

import pytest

from lmir_es.indexing.analysis import build_analysis_settings, build_text_mapping
from lmir_es.indexing.analysis_char_mappings import build_sign_mappings, build_unicode_mappings
from lmir_es.indexing.analysis_punctuation import MINUS
from lmir_es.indexing.analysis_scripts import get_segmentation_warning
from lmir_es.indexing.analysis_stems import UNSTEMMED_WORDS


def to_nfd(text):
    return unicodedata.normalize("NFD", text)


# (query, expected first hit, distractor document)
RANKING_CASES = [
    ("gas can", "gas can", "gas grill"),
    ("can opener", "can opener", "door opener"),
    ("WHO report", "WHO report", "bank report"),
    ("May budget", "May budget", "June budget"),
    ("喀什旅游", "喀什旅游", "喀纳斯旅游"),
    ("IT jobs", "IT jobs", "farm jobs"),
    ("vitamin A", "vitamin A", "vitamin D"),
    ("to be or not to be", "to be or not to be", "nothing to see"),
    ("US policy", "the US foreign policy", "use policy"),
    ("universe", "the early universe", "university"),
    ("organ", "a pipe organ", "organization"),
    ("C++ guide", "C++ guide", "C guide"),
    ("C# guide", "C# guide", "C guide"),
    ("C guide", "C guide", "C++ guide"),
    ("read csv", "read_csv", "read a book"),
    ("null pointer", "NullPointerException", "laser pointer"),
    ("http server", "HTTPServer", "mail server"),
    ("iphone 15", "iPhone15", "15 cats"),
    ("wifi", "Wi-Fi", "wife"),
    ("Wi-Fi", "wifi", "wife"),
    ("drill 12 V", "drill KX-450 12V", "drill KX450 18 V"),
    ("18V", "drill 18 V", "drill 12 V"),
    ("KX450", "drill KX-450", "drill KX-900"),
    ("rug 3 x 5", "rug 3x5", "rug 5 x 8"),
    ("2.5 mm", "2.5mm jack", "5.2 mm"),
    ("freezer -20 C", "chest freezer -20 C", "freezer 20 C"),
    ("freezer 20 C", "chest freezer 20 C", "freezer -20 C"),
    ("-2.5 lens", "lens (−2,5)", "lens 2.5"),
    ("20", "sizes 10-20", "-20"),
    (".5mm", "0.5mm pencil lead", "5mm"),
    ("2,5mm", "2.5mm jack", "25mm"),
    ("25", "25 mm", "2,5"),
    ("1,200", "1200", "1.2"),
    ("loreal", "L'Oréal", "real"),
    ("oreal", "L'Oréal", "real"),
    ("l'oreal", "L'Oréal", "l'été"),
    ("l'oreal", "Loreal", "l'été"),
    ("dartagnan", "d'artagnan", "dart"),
    ("oneill", "O'Neill's", "one ill"),
    ("rocknroll", "rock'n'roll", "rock"),
    ("rock n roll", "rock'n'roll", "rock"),
    ("dunkin", "Dunkin'", "dunk"),
    ("shell", "a sea shell", "she'll"),
    ("café", to_nfd("café"), "tea"),
    ("人工", "\u2f08\u2f2f", "天然"),
    ("hyphenation", "hyphen\u00adation", "nation"),
    ("图书馆", "圖書館", "图片"),
    ("ordinateur", "l'ordinateur est en panne", "la table"),
    ("thé", "le thé vert", "the end"),
    ("كتاب", "كِتَاب جديد", "قلم جديد"),
]
EQUIVALENT_SPELLINGS = [
    ("Việt Nam", to_nfd("Việt Nam")),
    ("한국어", to_nfd("한국어")),
    ("ガイド", "ｶﾞｲﾄﾞ"),
    ("ガイド", to_nfd("ガイド")),
    ("fine GPU bold", "ﬁne ＧＰＵ 𝐛𝐨𝐥𝐝"),
    ("H2O 5 kg 3x5", "H₂O 5 ㎏ 3×5"),
    ("C++ C#", "Ｃ＋＋ C♯"),
    ("为什么里面", "為什麼裡面"),
    ("οδός ёлка", "ΟΔΟΣ елка"),
    ("שלום", "שָׁלוֹם"),
    ("أحمد 12", "احمد ١٢"),
    ("l'été can't", "L’été can’t"),
    ("US eg", "U.S. e.g."),
    ("-20 -20 -20 -0.5", "−20 –20 －２０ -.5"),
    ("0.5 2.5 0.125 3.14159 2.5x3.5", ".5 2,5 0,125 3,14159 2,5x3,5"),
    ("10 20 2024 01 15 5 10 20 2 5 2 5", "10-20 2024-01-15 5%-10% \u200b20 2;5 2，5"),
    ("argc a.pdf page", "argc++ a.pdf#page"),
]


def create_index(sandbox, documents, language="default", tables=True):
    """Index `documents` over plain HTTP, so that only the engine analyzes them; return the name."""
    similarity_types = {"bm25": "BM25", "dirichlet": "LMDirichlet", "jm": "LMJelinekMercer"}
    settings = {
        "analysis": build_analysis_settings(language, tables=tables),
        "similarity": {
            f"lmir_{name}": {"type": similarity_type}
            for name, similarity_type in similarity_types.items()
        },
    }
    properties = {
        "title": build_text_mapping(language, is_main=False) | {"copy_to": "text"},
        "text": build_text_mapping(language, is_main=True),
    }
    return sandbox.create_plain_index(properties, documents, settings)


@pytest.fixture(scope="module")
def index(module_sandbox):
    """The name of a default-language index, shared by the tests that only analyze text."""
    return create_index(module_sandbox, {"a": {}})


def analyze_text(sandbox, index, text):
    response = sandbox.request_json("POST", f"{index}/_analyze", {"field": "text", "text": text})
    return [(token["position"], token["token"]) for token in response["tokens"]]


@pytest.mark.parametrize(("query", "expected", "distractor"), RANKING_CASES)
def test_expected_document_outranks_distractor(default_sandbox, query, expected, distractor):
    # Ties are broken by descending id, so a tie fails the test.
    index = default_sandbox.create_index({"a": expected, "b": distractor}, language="default")
    for model in ("auto", "bm25"):
        assert [hit.id for hit in index.search(query, model)][:1] == ["a"], model


def test_equivalent_spellings_produce_the_same_terms(sandbox, index):
    for canonical, variant in EQUIVALENT_SPELLINGS:
        assert (
            analyze_text(sandbox, index, canonical) == analyze_text(sandbox, index, variant) != []
        )
    chinese_index = create_index(sandbox, {"a": {}}, "zh")
    assert analyze_text(sandbox, chinese_index, "圖書館 ⼈⼯") == analyze_text(
        sandbox, chinese_index, "图书馆 人工"
    )


def test_decimal_comma_becomes_point_and_group_separator_is_dropped(sandbox, index):
    generator = random.Random(2)
    numbers = [generator.randrange(-(10**n), 10**n) for n in range(1, 9) for _ in range(8)]
    decimals = " ".join(f"{number / 100:.2f}" for number in numbers)
    expected = list(enumerate(decimals.replace("-", MINUS).split()))
    assert analyze_text(sandbox, index, decimals.replace(".", ",")) == expected
    assert analyze_text(sandbox, index, decimals) == expected
    grouped_terms = {
        term for _, term in analyze_text(sandbox, index, " ".join(f"{n:,}" for n in numbers))
    }
    assert grouped_terms >= {str(number).replace("-", MINUS) for number in numbers}


def test_unstemmed_words_equal_their_stems(sandbox, index):
    body = {"tokenizer": "keyword", "filter": ["distinct_stems", "porter_stem"]}
    response = sandbox.request_json("POST", f"{index}/_analyze", body | {"text": UNSTEMMED_WORDS})
    assert [token["token"] for token in response["tokens"]] == UNSTEMMED_WORDS


def generate_random_texts(count):
    generator = random.Random(1)
    mapped_spellings = [*build_unicode_mappings(), *list(build_sign_mappings()) * 5]
    edge_cases = [
        *"aZ9 -_.,'’+#éß猫〇\u20dd゠\u200c가ｶﾞア\u200b\u200d\u0301\u0640😀☕",
        *("l'", "L’", "-2", ".5", "2,5", "C++", "C#", "\ufdd0", " "),
        "'s",
        "XMLParser",
        "x" * 260,
    ]
    fragment_generators = [
        lambda: generator.choice(mapped_spellings),
        lambda: generator.choice(edge_cases),
        lambda: generator.choice(edge_cases),
        lambda: chr(
            generator.choice([generator.randrange(0xD800), generator.randrange(0xE000, 0x21000)])
        ),
    ]
    return [
        "".join(generator.choice(fragment_generators)() for _ in range(generator.randrange(40)))
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    ("language", "tables"), [("default", True), ("default", False), ("zh", True)]
)
def test_any_text_is_indexed_and_length_equals_sum_of_term_frequencies(sandbox, language, tables):
    texts = generate_random_texts(1500)
    documents = {str(n): {"title": texts[n], "text": texts[n + 1]} for n in range(0, len(texts), 2)}
    index = create_index(sandbox, documents, language, tables)
    body = {"size": len(documents), "_source": False, "docvalue_fields": ["text.length"]}
    hits = sandbox.request_json("POST", f"{index}/_search", body)["hits"]["hits"]
    lengths = {hit["_id"]: sum(hit["fields"]["text.length"]) for hit in hits}
    vectors = sandbox.request_json(
        "POST", f"{index}/_mtermvectors?fields=text", {"ids": list(documents)}
    )
    for vector in vectors["docs"]:
        terms = vector["term_vectors"].get("text", {}).get("terms", {})
        total = sum(term["term_freq"] for term in terms.values())
        assert lengths[vector["_id"]] == total, documents[vector["_id"]]


def test_phrases_match_and_highlight_offsets_cover_the_original_text(sandbox):
    highlight_cases = [
        ("kettle", "copper <em>kettle</em>"),
        ("boundary layer flow", "a <em>boundary</em>-<em>layer</em> <em>flow</em>"),
        ("read csv file", "to <em>read</em>_<em>csv</em> <em>file</em>"),
        ("Wi-Fi router", "my <em>Wi-Fi</em> <em>router</em>"),
        ("c++ primer", "ﬁ ½ 😀 <em>C++</em> <em>primer</em>"),
        ("café noir", to_nfd("été <em>café</em> <em>noir</em>")),
        ("hyphenation", "U.S. <em>hyphen\u00adation</em> rules"),
        ("-20 0.5", "at <em>−20</em> <em>.5</em> mm"),
        ("loreal paris", "by <em>L'Oréal</em> <em>Paris</em>"),
        ("de l'europe", "histoire <em>de</em> <em>l’Europe</em>"),
        ("图书馆", "去<em>圖書館</em>了"),
    ]

    def merge_adjacent_highlights(text):  # only some engines merge adjacent <em> tags
        for separator in ("", " ", "-", "_"):
            text = text.replace(f"</em>{separator}<em>", separator)
        return text

    documents = {
        q: {"text": text.replace("<em>", "").replace("</em>", "")} for q, text in highlight_cases
    }
    index = create_index(
        sandbox, documents | {"titled": {"title": "other", "text": "layer boundary"}}
    )
    for query, expected in highlight_cases:
        body = {"query": {"match_phrase": {"text": query}}, "highlight": {"fields": {"text": {}}}}
        hits = sandbox.request_json("POST", f"{index}/_search", body)["hits"]["hits"]
        assert [merge_adjacent_highlights(*hit["highlight"]["text"]) for hit in hits] == [
            merge_adjacent_highlights(expected)
        ]


def test_text_that_the_analyzer_cannot_segment_is_detected(sandbox):
    thai = "ฉันชอบกินข้าวผัดมาก"
    assert "--language thai" in get_segmentation_warning([thai, "fried rice"], "default")
    assert "icu_analyzer" in get_segmentation_warning(["ខ្ញុំចូលចិត្តញ៉ាំបាយឆា"], "en")
    assert "--language default" in get_segmentation_warning(
        ["今天的天气非常好我们一起去公园"], "plain"
    )
    assert get_segmentation_warning([thai], "thai") is None
    assert get_segmentation_warning([thai, "mostly English " * 100], "default") is None
    assert get_segmentation_warning([], "default") is None
    assert len(sandbox.create_index({"a": thai}, language="thai").search("ข้าว")) == 1
