"""Which words `auto` corrects, and how each interface reports the corrections."""

import asyncio
import json

import pytest

import lmir_es
from tests.fixtures import IndexSandbox

# A correctly spelled word that no document contains, and a similar word that one does.
WORD_PAIRS = [
    ("Australia", "Austria"),
    ("butter", "batter"),
    ("Slovenia", "Slovakia"),
    ("hypotension", "hypertension"),
    ("desert", "dessert"),
    ("adduction", "abduction"),
    ("flavour", "favour"),
    ("café", "cafi"),
    # These are in no dictionary, so word frequency determines whether they are corrected.
    ("prednisone", "prednisolone"),
    ("hyperkalemia", "hypokalemia"),
    ("Everton", "everyone"),
]
TYPOS = {
    "gren": "green",
    "spaner": "spanner",
    "recieve": "receive",
    "calibraton": "calibration",
    "poter": "potter",
    "accomodate": "accommodate",
    "managemnt": "management",
    "kuberentes": "kubernetes",
}
CORRECTIONS = {"gren": "green"}


@pytest.fixture(scope="module")
def sandbox(default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def indices(sandbox):
    texts = {word: f"Flights to {word}" for _, word in WORD_PAIRS}
    texts |= {word: f"harry {word}" for word in TYPOS.values()}
    documents = {id_: {"text": text} for id_, text in texts.items()}
    return {"default": sandbox.create_index(documents, "default")} | {
        name: sandbox.cluster.index(
            sandbox.create_plain_index({"text": {"type": "text", "analyzer": name}}, documents)
        )
        for name in ("english", "standard")
    }


@pytest.fixture(scope="module")
def index(indices):
    return indices["default"]


@pytest.mark.parametrize("analyzer", ["default", "english", "standard"])
def test_only_misspelled_words_are_corrected(indices, analyzer):
    index = indices[analyzer]
    for word, _ in WORD_PAIRS:
        assert index.search(f"Flights to {word}").corrections == {}
        assert index.search(word).ids == []
    for typo, expected in TYPOS.items():
        ranking = index.search(f"harry {typo}")
        assert (ranking.corrections, ranking.ids[0]) == ({typo: expected}, expected)


def test_language_analyzer_selects_its_dictionary(sandbox):
    mapping = {"text": {"type": "text", "analyzer": "french"}}
    index = sandbox.cluster.index(
        sandbox.create_plain_index(mapping, {"a": {"text": "bouteille chapeau"}})
    )
    assert index.search("chameau").corrections == {}
    assert index.search("boutelle").corrections == {"boutelle": "bouteille"}


@pytest.mark.parametrize(
    "model", ["auto", "rrf(bm25,auto)", "rerank(auto,bm25)", "rerank(bm25,auto)"]
)
def test_sync_client_reports_corrections(index, model):
    ranking = index.search("harry gren", model)
    assert ranking.to_dict()["corrections"] == CORRECTIONS
    assert ranking.to_frame()["corrections"][0] == CORRECTIONS
    assert index.search("harry gren", model, total=True).corrections == CORRECTIONS
    assert index.rerank("harry gren", ["green"], model).corrections == CORRECTIONS
    assert index.explain("harry gren", "green", model).corrections == CORRECTIONS
    assert dict(index.run({"q": "harry gren"}, model))["q"].corrections == CORRECTIONS


def test_async_client_reports_corrections(sandbox, index):
    async def search_async():
        async with lmir_es.connect_async(sandbox.url) as cluster:
            return await cluster.index(index.name).search("gren")

    assert asyncio.run(search_async()).corrections == CORRECTIONS


def test_search_body_reports_corrections(index):
    body = {"query": {"match": {"text": "harry gren"}}}
    assert index.search_body(body, "auto(k1=1)")["lmir_es"]["corrections"] == CORRECTIONS


def test_commands_report_corrections(sandbox, index, tmp_path):
    for command, *ids in (["search"], ["rerank", "green"], ["explain", "green"]):
        arguments = [command, index.name, "gren", *ids]
        assert "Corrected: gren → green" in sandbox.run_cli(*arguments).stdout
        assert (
            json.loads(sandbox.run_cli(*arguments, "--json").stdout)["corrections"] == CORRECTIONS
        )
    assert (
        "Corrected: gren → green" in sandbox.run_cli("search", index.name, "gren", "--dsl").stderr
    )
    queries = tmp_path / "queries.tsv"
    queries.write_text("q1\tharry\nq2\tgren\n")
    assert "Corrected in q2: gren → green" in sandbox.run_cli("run", index.name, queries).stderr


def test_integrations_report_corrections(index):
    from lmir_es.integrations import haystack, langchain, llamaindex, pyterrier

    [document] = langchain.LmirRetriever(index=index).invoke("gren")
    assert document.metadata["_corrections"] == CORRECTIONS
    [document] = haystack.LmirRetriever(index).run("gren")["documents"]
    assert document.meta["_corrections"] == CORRECTIONS
    [node] = llamaindex.LmirRetriever(index).retrieve("gren")
    assert node.metadata["_corrections"] == CORRECTIONS
    assert "_corrections" not in node.node.get_content("llm")
    assert pyterrier.LmirRetriever(index).search("gren")["corrections"][0] == CORRECTIONS
