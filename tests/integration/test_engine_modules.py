"""What works without the engine's optional modules, and the errors that name a missing one."""

import pytest

import lmir_es
from lmir_es.errors import ClusterError, UnsupportedError
from lmir_es.indexing.analysis import LANGUAGES
from tests.support.missing_modules import list_missing_modules
from tests.support.proxy import Proxy
from tests.support.scores import TEA_DOCUMENTS

pytestmark = pytest.mark.needs_no_module


@pytest.fixture
def minimal_sandbox(sandbox):
    if not list_missing_modules(sandbox.url) >= {"analysis-common", "mapper-extras", "reindex"}:
        pytest.skip("needs Elasticsearch's minimal distribution")
    return sandbox


def test_verify_passes_for_engine_similarities_and_textbook_models(minimal_sandbox):
    # The engine rounds lengths above 40.
    documents = TEA_DOCUMENTS | {f"d{n}": "Tea, pot. " * n + "urn " * 97 for n in range(1, 9)}
    index = minimal_sandbox.create_index(documents, "standard", shards=2)
    minimal_sandbox.cluster.remove(index.name, "d3")
    verification = lmir_es.verify(index, sample=4)
    assert verification.passed, verification.checks
    paths = {(check.model.partition("(")[0], check.path) for check in verification.checks}
    assert paths >= {(f"engine-{name}", "engine") for name in ("bm25", "dirichlet", "jm")}
    assert paths >= {("bim", "reranker"), ("kl", "reranker")}


def test_doctor_names_missing_modules(minimal_sandbox):
    diagnosis = lmir_es.doctor(minimal_sandbox.create_index(TEA_DOCUMENTS))
    verdicts = {finding.subject: finding.verdict for finding in diagnosis.findings}
    assert verdicts.pop("Engine modules") == verdicts.pop("Scripts") == "partly"
    assert set(verdicts.values()) == {"yes"}
    assert diagnosis.advice.startswith("Install analysis-common and mapper-extras")


@pytest.mark.parametrize("language", [*LANGUAGES, "french"])
def test_language_is_rejected_and_not_substituted(minimal_sandbox, language):
    with pytest.raises(UnsupportedError, match=f"{language!r} needs .* analysis-common.*standard"):
        minimal_sandbox.cluster.load(
            minimal_sandbox.generate_name(), TEA_DOCUMENTS, language=language
        )
    assert minimal_sandbox.cluster.indices(f"{minimal_sandbox.prefix}*") == []


@pytest.mark.parametrize(
    ("options", "module"),
    [
        ({"types": {"sold": "boolean"}}, "analysis-common"),
        ({"mapping": {"note": {"type": "text", "analyzer": "english"}}}, "analysis-common"),
        ({"mapping": {"size": {"type": "token_count", "analyzer": "standard"}}}, "mapper-extras"),
    ],
)
def test_requested_field_is_rejected_with_its_module(minimal_sandbox, options, module):
    with pytest.raises(UnsupportedError, match=f"needs the engine module {module}"):
        minimal_sandbox.create_index(TEA_DOCUMENTS, **options)
    name = minimal_sandbox.create_index(TEA_DOCUMENTS).name
    with pytest.raises(lmir_es.LmirError, match=f"module {module}"):
        minimal_sandbox.cluster.load(name, TEA_DOCUMENTS, **options)


def test_rejected_script_of_a_search_body_names_painless(minimal_sandbox):
    index = minimal_sandbox.create_index(TEA_DOCUMENTS)
    query = {"script_score": {"query": {"match": {"text": "tea"}}, "script": {"source": "1"}}}
    with pytest.raises(ClusterError, match="module lang-painless is not installed"):
        index.search_body({"query": query})


def test_codes_and_booleans_filter_exactly_without_normalizers(minimal_sandbox):
    values = [7, 8, 9, 7.0, "007", " +07", "7f", "0x1.cp2", "n/a"]
    flags = [True, "TRUE", False, "False", True, False, False, False, "no"]
    rows = {
        str(n): {"text": "lamp", "size": size, "sold": sold}
        for n, (size, sold) in enumerate(zip(values, flags, strict=True))
    }
    index = minimal_sandbox.create_index(rows)

    def search_ids(**options):
        return sorted(map(int, index.search("lamp", "bm25", **options).ids))

    assert search_ids(where={"size": 7}) == search_ids(filter={"range": {"size": {"lt": 8}}})
    assert search_ids(where={"size": 7}) == [0, 3]
    assert search_ids(where={"size": "007"}) == [4]
    assert search_ids(where={"sold": True}) == [0, 1, 4]
    assert minimal_sandbox.cluster.indices(index.name)[0].types["sold"] == "keyword"


def test_removal_without_reindex_keeps_document_that_no_longer_matches(minimal_sandbox):
    rows = {str(n): {"text": "lamp", "tenant": "A"} for n in range(1100)}
    name = minimal_sandbox.create_index(rows).name

    def update_before_deletion(request, forward):
        if "_bulk" in request.path:
            proxy.intercept = None
            for id_, tenant in (("0", "B"), ("1", "A")):
                minimal_sandbox.request_json("PUT", f"{name}/_doc/{id_}", {"tenant": tenant})
        return forward(request)

    with Proxy(minimal_sandbox.url) as proxy, lmir_es.connect(proxy.url) as cluster:
        proxy.intercept = update_before_deletion
        assert cluster.remove(name, where={"tenant": "A"}) == 1099
    hits = minimal_sandbox.request_json("GET", f"{name}/_search")["hits"]["hits"]
    assert [hit["_id"] for hit in hits] == ["0"]
