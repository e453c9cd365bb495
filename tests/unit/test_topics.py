"""The layouts in which the evaluation campaigns publish topics and documents."""

import pytest

from lmir_es.errors import InputError
from lmir_es.formats import Columns, read_documents, read_queries

EXPECTED_QUERIES = {"1": "green tea", "2": "milk & honey"}
LAYOUTS = {
    "internal subset": """<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE web [
  <!ELEMENT web (topic)*>
  <!ATTLIST topic number CDATA #REQUIRED type (a|b) "a">
]>
<!-- not a <topic>
at all -->
<web><topic number="1" type="a"><query>green <!-- c -->tea</query>
<subtopic number="7">x</subtopic></topic>
<topic number="2"><query>milk &amp; honey</query></topic></web>""",
    "qid and content": "\n<queries><query><qid>1</qid><content>green tea</content></query>\n"
    "<query><qid>2</qid><content>milk & honey</content></query></queries>",
    "documents": "<DOC>\n<DOCNO> 1 </DOCNO>\n green\ntea\n</DOC>\n"
    "<DOC><DOCNO>2</DOCNO><TEXT>milk & honey</TEXT></DOC>",
    "number child": "<topics xmlns='urn:x'><topic><number>1</number><title>green <b>tea</b></title>"
    "</topic><topic><number>2</number><title><![CDATA[milk & honey]]></title></topic></topics>",
    "own text": '<all><topic id="1">green tea</topic><topic id="2">milk &#38; honey</topic></all>',
    "no root": '<topic number="1">green tea</topic>\n<topic number="2">milk & honey</topic>',
    "upper case": '<SET><TOPIC ID="1"><QUESTION>green tea</QUESTION></TOPIC>'
    "<TOPIC><NUM>2</NUM><TITLE>milk &amp; honey</TITLE><DESC>x</DESC></TOPIC></SET>",
    "open fields": "<all>\n<top><num>1</num><EN-title>green <i>tea</i></EN-title><desc>x</top>\n"
    "<top><num> Number: 2\n<title> milk & honey\n<narr>x</top>\n</all>",
    "inex": '<all><inex_topic topic_id="1"><title>green tea</title></inex_topic>'
    '<inex_topic topic_id="2"><title>milk & honey</title></inex_topic></all>',
    "colons": "1:green tea\n\n2:milk & honey\n",
    "priorities": "1:4:green tea\n2:1:milk & honey\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_same_queries_from_every_layout(write_file, layout):
    assert read_queries(write_file("topics", LAYOUTS[layout])) == EXPECTED_QUERIES


def test_query_tag_maps_to_title_and_question_tag_to_description(write_file):
    path = write_file(
        "topics.xml",
        '<topics><topic number="1"><query>tea</query><question>why tea?</question>'
        "<narrative>all on tea</narrative><summary>in short</summary></topic></topics>",
    )
    fields = ("title", "description", "narrative")
    queries = [read_queries(path, topic_field=field)["1"] for field in fields]
    assert queries == ["tea", "why tea?", "all on tea"]
    assert read_queries(path, columns=Columns(text="summary")) == {"1": "in short"}


def test_tab_or_colon_inside_query_is_preserved(write_file):
    assert read_queries(write_file("a", "1\tred\tshoes\n2\that\n")) == {
        "1": "red\tshoes",
        "2": "hat",
    }
    assert read_queries(write_file("a", "1:red\tshoes\n2:a: b\n")) == {
        "1": "red\tshoes",
        "2": "a: b",
    }
    assert read_queries(write_file("a", "1:1\tred\n1:2\that\n")) == {"1:1": "red", "1:2": "hat"}
    with pytest.raises(InputError, match="no id column"):  # a third column, not a stray tab
        read_queries(write_file("a", "1\tred\ten\n2\that\ten\n"))


def test_custom_entities_and_external_dtds_are_not_resolved(write_file):
    dtd_uri = write_file("outside.dtd", '<!ENTITY far "leaked">').as_uri()
    path = write_file(
        "topics.xml",
        f'<!DOCTYPE t SYSTEM "{dtd_uri}" [<!ENTITY near "leaked">'
        f'<!ENTITY out SYSTEM "{dtd_uri}"><!ENTITY % more SYSTEM "{dtd_uri}">%more;]>'
        '<t><topic number="&near;"><query>&near; &far; &out; caf&eacute;</query></topic></t>',
    )
    assert read_queries(path) == {"&near;": "&near; &far; &out; café"}


def test_invalid_xml_error_reports_line(write_file):
    with pytest.raises(InputError, match=r"a\.xml:3: bad XML"):
        read_queries(write_file("a.xml", "\n<all>\n<topic number='1'><query>a</topic></all>"))


def test_cdata_and_child_tags_keep_their_text(write_file):
    content = (
        "<DOC><DOCNO>1</DOCNO><TITLE>On <I>green</I> tea</TITLE>\n"
        "<TEXT><![CDATA[a < b]]> <![CDATA[<p> &amp;\n</DOC> x]]> y]]></TEXT></DOC>\n"
        "<DOC><DOCNO>2</DOCNO><![CDATA[cut off\n</DOC>\n<DOC><DOCNO>3</DOCNO>z</DOC>"
    )
    assert [document.source for document in read_documents(write_file("a", content))] == [
        {"title": "On green tea", "text": "a < b <p> &amp; </DOC> x y]]>"},
        {"text": "cut off"},
        {"text": "z"},
    ]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("a <!-- x > y --> b <!--\n<p>hidden</p>\n--> c <!-- open", "a b c <!-- open"),
        ("if a<b then c=d and e>f <F P=1>ok</F>", "if a<b then c=d and e>f ok"),
        ('<html><table border><td nowrap>a < b<hr noshade><a x href="a>b">c</a>', "a < b c"),
        ("<script><!-- go()</script>tea <!-- note -->", "tea"),
        ("long&hyph;term&blank;care", "long-term care"),
    ],
)
def test_markup_is_stripped_and_text_is_preserved(write_file, markup, text):
    [document] = read_documents(write_file("a", f"<DOC><DOCNO>1</DOCNO>{markup}</DOC>"))
    assert document.source == {"text": text}


def test_comments_between_topics_are_skipped(write_file):
    first_topic, second_topic = "<top><num>1<title>tea</top>\n", "<top><num>2<title>milk</top>\n"
    assert read_queries(
        write_file("a", f"<!-- see\n<b> -->\n{first_topic}<!--\n{second_topic}-->")
    ) == {"1": "tea"}
    with pytest.raises(InputError, match="a:2: the file ends before -->"):
        read_queries(write_file("a", f"{first_topic}<!--\n{second_topic}"))


def test_document_without_docno_is_rejected(write_file):
    with pytest.raises(InputError, match="needs one <DOCNO>"):
        list(read_documents(write_file("a", "<DOC><DOCID>1</DOCID>tea</DOC>")))


def test_only_matching_field_label_is_stripped(write_file):
    path = write_file(
        "a",
        "<top><num>Number: 1<title>Number: a history\n<desc>Description of tea\n"
        "<narr> Narrative\nAll on tea</narr></top>",
    )
    queries = [
        read_queries(path, topic_field=f)["1"] for f in ("title", "description", "narrative")
    ]
    assert queries == ["Number: a history", "Description of tea", "All on tea"]


def test_missing_title_error_suggests_description_field(write_file):
    with pytest.raises(InputError, match="no title; try --topic-field description"):
        read_queries(write_file("a", "<top><num>201<desc>Description: tea</top>"))
