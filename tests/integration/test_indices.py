import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import lmir_es
from lmir_es.collection.index_schema import INDEX_FORMAT
from lmir_es.errors import InputError, NotFoundError, UnsupportedError
from lmir_es.indexing.analysis import LANGUAGES
from lmir_es.indexing.definitions import build_portable_definition
from tests.support.scores import (
    TEA_DOCUMENTS,
    assert_matches_reference,
    assert_ranking,
    create_reference_scorer,
)

ROOT = Path(__file__).parents[2]


def read_definition(language):
    return json.loads((ROOT / "mappings" / f"{language}.json").read_text())


@pytest.mark.parametrize("language", LANGUAGES)
def test_published_definition_works_over_plain_http(sandbox, language):
    name = sandbox.generate_name()
    sandbox.request_json("PUT", name, read_definition(language))
    for id_, text in TEA_DOCUMENTS.items():
        sandbox.request_json("PUT", f"{name}/_doc/{id_}?refresh=true", {"text": text})
    ranking = sandbox.cluster.index(name).search("tea", "dirichlet(mu=10)")
    assert_ranking(ranking, a=-0.940244, b=-1.233715, c=-1.367246)
    assert (ranking.path, sandbox.cluster.indices(name)[0].language) == ("cluster", language)


@pytest.mark.parametrize("language", LANGUAGES)
def test_published_definition_matches_generated_definition(language):
    assert read_definition(language) == build_portable_definition(language, tables=False), (
        "run scripts/mappings.py"
    )


def test_set_parameters_changes_engine_scores_without_reindexing(sandbox):
    index = sandbox.create_index(TEA_DOCUMENTS)
    index.search("tea", "engine-dirichlet")
    sandbox.cluster.set_parameters(index.name, mu=10, lambda_=0.5, k1=2, b=0.1)
    assert_ranking(index.search("tea", "engine-dirichlet"), a=0.182322, c=0, b=0)
    assert sandbox.cluster.indices(index.name)[0].parameters == {
        "mu": 10,
        "lambda": 0.5,
        "k1": 2,
        "b": 0.1,
    }
    assert lmir_es.verify(index, models=["engine-bm25", "engine-jm"]).passed
    with pytest.raises(InputError, match="b must be a number from 0 to 1"):
        sandbox.cluster.set_parameters(index.name, b=2)
    assert len(index.search("tea")) == 3


def test_set_parameters_reopens_closed_index(sandbox):
    index = sandbox.create_index(TEA_DOCUMENTS, shards=2)
    sandbox.request_json("POST", f"{index.name}/_close")
    with pytest.raises(lmir_es.LmirError, match="is closed"):
        index.search("tea")
    sandbox.cluster.set_parameters(index.name, mu=10)
    assert_ranking(index.search("tea", "engine-dirichlet"), a=0.182322, c=0, b=0)


def test_rejects_implicit_overwrite_and_deletion(sandbox):
    cluster, name = sandbox.cluster, sandbox.create_index(TEA_DOCUMENTS).name
    unmanaged_index = sandbox.create_plain_index({"text": {"type": "text"}}, {"a": {"text": "x"}})
    alias = sandbox.generate_name()
    sandbox.request_json("PUT", f"{name}/_alias/{alias}")
    with pytest.raises(InputError, match="already exists"):
        cluster.create_index(name)
    for index_expression in (f"{sandbox.prefix}*", f"{name},{unmanaged_index}", alias):
        with pytest.raises(InputError, match=r"wildcards|alias"):
            cluster.delete_index(index_expression, force=True)
    for operation in (
        cluster.delete_index,
        lambda n: cluster.load(n, TEA_DOCUMENTS),
        lambda n: cluster.set_parameters(n, b=1),
    ):
        with pytest.raises(UnsupportedError, match="did not create"):
            operation(unmanaged_index)
    with pytest.raises(InputError, match=f"exists with language {sandbox.language}, not zh"):
        cluster.load(name, TEA_DOCUMENTS, language="zh")
    with pytest.raises(InputError, match="is an index"):
        cluster.rebuild(name, TEA_DOCUMENTS)
    assert [info.documents for info in cluster.indices(f"{sandbox.prefix}*")] == [3, 1]
    cluster.delete_index(name)
    with pytest.raises(NotFoundError):
        cluster.delete_index(name)


def test_invalid_input_creates_no_index(sandbox, tmp_path):
    with pytest.raises(InputError, match="nowhere"):
        sandbox.cluster.load(sandbox.generate_name(), tmp_path / "nowhere.jsonl")
    with pytest.raises(InputError, match="unknown language 'klingon'"):
        sandbox.cluster.load(sandbox.generate_name(), TEA_DOCUMENTS, language="klingon")
    assert sandbox.cluster.indices(f"{sandbox.prefix}*") == []


def test_load_counts_created_replaced_and_rejected_documents(sandbox):
    rows = [{"id": n, "text": "tea", "host": "x" if n == 2 else "10.0.0.1"} for n in range(5)]
    name = sandbox.generate_name()
    with pytest.raises(
        InputError, match=r"(?s)row 3: .*host.*4 documents were loaded.*1 were rejected"
    ):
        sandbox.cluster.load(
            name, rows, language=sandbox.language, mapping={"host": {"type": "ip"}}
        )
    assert len(sandbox.cluster.index(name).search("tea")) == 4
    rows[2]["host"] = "10.0.0.2"
    report = sandbox.cluster.load(name, pd.DataFrame(rows))
    assert (report.created, report.replaced, report.rejected) == (1, 4, 0)


def test_metadata_fields_are_stored_and_filtered_exactly(sandbox):
    values = [10, 10.5, "n/a", 2**53, 2**53 + 1, 7, "007"]
    rows = {
        str(n): {
            "text": "tea",
            "n": v,
            "day": "2020-01-01" if n else "soon",
            "o": {"tags": [f"T {n}", "all"]},
            "ok": n == 1,
        }
        for n, v in enumerate(values)
    }
    index = sandbox.create_index(rows)
    for number, value in enumerate(values[:5]):
        for filter_value in (value, str(value)):
            assert index.search("tea", where={"n": filter_value}).ids == [str(number)]
    assert index.search("tea", where={"n": "007"}).ids == ["6"]
    assert index.search("tea", where={"n": 7}).ids == ["5"]
    assert index.search("tea", where={"o.tags": ["T 1", "T 2"], "ok": True}).ids == ["1"]
    assert index.search("tea", where={"o.tags": []}).ids == []
    assert index.search("tea", where={"day": "soon"}, source=True)[0].source == rows["0"]
    assert index.search("tea", filter={"range": {"n": {"gt": 10, "lt": 11}}}).ids == ["1"]
    with pytest.raises(InputError, match="field 'tenant'"):
        index.search("tea", where={"tenant": "A"})
    with pytest.raises(InputError, match="use where"):
        index.search("tea", filter={"tenant": "A"})


def test_source_copied_to_another_id_is_returned_under_new_id(sandbox):
    index = sandbox.create_index({"a": "tea"})
    sandbox.request_json(
        "PUT",
        f"{index.name}/_doc/b?refresh=true",
        sandbox.request_json("GET", f"{index.name}/_doc/a")["_source"],
    )
    assert index.search("tea").ids == ["b", "a"]


def test_index_object_follows_rebuilt_alias(sandbox):
    alias = sandbox.generate_name()
    old_index = sandbox.cluster.rebuild(
        alias, TEA_DOCUMENTS, language=sandbox.language, shards=2
    ).index
    index = sandbox.cluster.index(alias)
    for texts, delete_old in (
        ({"x": "tea pot", "y": "pot"}, False),
        ({"z": "tea tea", "y": "jar"}, True),
    ):
        index.search("tea", "rm3")
        new_index = sandbox.cluster.rebuild(alias, texts, delete_old=delete_old).index
        assert_matches_reference(
            index.search("tea", "rm3"), create_reference_scorer(texts), "tea", 10
        )
    assert {(i.name, i.language, i.shards) for i in sandbox.cluster.indices(f"{alias}*")} == {
        (old_index, sandbox.language, 2),
        (new_index, sandbox.language, 2),
    }


def test_scores_are_exact_with_stacked_tokens(default_sandbox):
    filters = {"twice": {"type": "synonym", "synonyms": ["tea, chai"]}}
    analysis = {
        "filter": filters,
        "analyzer": {"stacking": {"tokenizer": "standard", "filter": ["twice"]}},
    }
    template = {
        "index_patterns": [f"{default_sandbox.prefix}*"],
        "template": {"settings": {"analysis": analysis}},
    }
    default_sandbox.request_json("PUT", f"_index_template/{default_sandbox.prefix}", template)
    try:
        ranking = default_sandbox.create_index(TEA_DOCUMENTS, "stacking").search("cup", "jm")
    finally:
        default_sandbox.request_json("DELETE", f"_index_template/{default_sandbox.prefix}")
    assert_matches_reference(
        ranking,
        create_reference_scorer(
            {i: text.replace("tea", "tea chai") for i, text in TEA_DOCUMENTS.items()}
        ),
        "cup",
        10,
    )


def test_rejects_newer_index_format(default_sandbox):
    name = default_sandbox.create_index(TEA_DOCUMENTS).name
    default_sandbox.request_json(
        "PUT", f"{name}/_mapping", {"_meta": {"lmir_es": {"format": INDEX_FORMAT + 1}}}
    )
    with pytest.raises(UnsupportedError, match="newer lmir_es"):
        default_sandbox.cluster.index(name).search("tea")


@pytest.mark.parametrize("script", ["create_and_load.py", "rebuild.py"])
@pytest.mark.needs_module("analysis-common")
def test_example_scripts_load_sample_corpus(default_sandbox, script):
    name, corpus = default_sandbox.generate_name(), ROOT / "lmir_es/cli/sample/corpus.jsonl"
    subprocess.run(
        [sys.executable, ROOT / "scripts" / script, name, corpus],
        env=os.environ | {"LMIR_ES_URL": default_sandbox.url},
        check=True,
    )
    assert default_sandbox.cluster.index(name).search("oolong").ids[0] == "tea-3"
