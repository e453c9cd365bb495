"""Removal of documents and of their passages, through the sync and async APIs."""

import asyncio
import json

import pytest

import lmir_es
from lmir_es.errors import InputError, UnsupportedError
from tests.support.scores import TEA_DOCUMENTS, assert_ranking

ROWS = {n: {"text": "lamp", "tenant": "AB"[n % 2], "org": 2**60 + n} for n in range(6)}


def search_ids(index):
    return sorted(index.search("lamp", "bm25", 5000).ids)


def test_removes_by_id_and_by_field_value(sandbox):
    index, remove = sandbox.create_index(ROWS, shards=2), sandbox.cluster.remove
    sandbox.request_json("PUT", f"{index.name}/_doc/a,b?routing=r", {"text": "lamp", "tenant": "C"})
    assert remove(index.name, ["a,b", "absent"]) == 1
    assert remove(index.name, [0, 1], where={"tenant": "B"}) == 1
    assert remove(index.name, where={"org": 2**60 + 2}) == 1
    assert remove(index.name, []) == remove(index.name, where={"tenant": []}) == 0
    assert search_ids(index) == ["0", "3", "4", "5"]
    assert "Removed 1 " in sandbox.run_cli("index", "remove", index.name, "0").stdout
    result = sandbox.run_cli("index", "remove", index.name, "--where", "tenant=B", "--json")
    assert (json.loads(result.stdout), search_ids(index)) == ({"removed": 2}, ["4"])


def test_scores_exclude_removed_document(sandbox):
    index = sandbox.create_index(TEA_DOCUMENTS | {"d": "tea tea tea urn"})
    index.search("tea", "dirichlet(mu=10)")
    sandbox.cluster.remove(index.name, "d")
    assert_ranking(index.search("tea", "dirichlet(mu=10)"), a=-0.940244, b=-1.233715, c=-1.367246)


def test_removal_rejects_invalid_selectors_and_respects_alias_filter(default_sandbox):
    index = default_sandbox.create_index(ROWS)
    remove = default_sandbox.cluster.remove
    alias = default_sandbox.generate_name()
    default_sandbox.run_cli("index", "remove", index.name, status=2)
    for ids, where, message in (
        (None, {}, "ids or where is required"),
        ([None], None, "an id must be"),
        ({"tenant": "A"}, None, "use where"),
        (None, {"tennant": "A"}, "field 'tennant'"),
        (None, {"text": "lamp"}, "analyzed text"),
    ):
        with pytest.raises(InputError, match=message):
            remove(index.name, ids, where=where)
    with pytest.raises(UnsupportedError, match="did not create"):
        remove(
            default_sandbox.create_plain_index({"text": {"type": "text"}}, {"a": {"text": "x"}}),
            "a",
        )
    default_sandbox.request_json(
        "PUT", f"{index.name}/_alias/{alias}", {"filter": {"term": {"tenant": "A"}}}
    )
    assert remove(alias, ["0", "1"]) == 1
    assert len(search_ids(index)) == 5


def test_removal_exceeds_batch_size_and_max_result_window(default_sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.indexing.removal._BATCH_SIZE", 40)
    index = default_sandbox.create_index({n: {"text": "lamp", "old": n > 0} for n in range(200)})
    default_sandbox.request_json("PUT", f"{index.name}/_settings", {"max_result_window": 20})
    assert default_sandbox.cluster.remove(index.name, range(100, 200)) == 100
    assert default_sandbox.cluster.remove(index.name, where={"old": True}) == 99


def create_manual(id_, section_count, **extra_fields):
    text = "".join(f"# Part {n}\n\nThe lamp, number {n}.\n\n" for n in range(section_count))
    return {"id": id_, "text": text, **extra_fields}


def test_passages_are_replaced_and_removed_with_parent(sandbox, monkeypatch):
    monkeypatch.setattr("lmir_es.indexing.records._BATCH_DOCUMENTS", 2)
    name, load = sandbox.generate_name(), sandbox.cluster.load
    load(
        name,
        [create_manual("7", 1), {"id": "own", "text": "lamp", "parent": "7"}],
        language=sandbox.language,
    )
    index = sandbox.cluster.index(name)

    def fetch_stored_ids():
        hits = sandbox.request_json("GET", f"{name}/_search?size=50")["hits"]["hits"]
        return sorted(hit["_id"] for hit in hits)

    manuals = [create_manual("7", 3), create_manual("007", 3, tenant="A")]
    assert load(name, manuals, passages=100).removed == 1
    assert fetch_stored_ids() == ["007#1", "007#2", "007#3", "7#1", "7#2", "7#3", "own"]
    body = {"query": {"match": {"text": "number"}}, "collapse": {"field": "lmir_parent"}}
    assert len(sandbox.request_json("POST", f"{name}/_search", body)["hits"]["hits"]) == 2
    assert len(index.search("number", where={"tenant": "A", "passage_number": [1, 2]})) == 2
    assert load(name, [create_manual("7", 1)], passages=100).removed == 2
    load(name, [create_manual("007", 3)])
    assert fetch_stored_ids() == ["007", "7#1", "own"]
    assert sandbox.cluster.remove(name, "7") == 1
    assert fetch_stored_ids() == ["007", "own"]


def test_cli_load_removes_outdated_passages(default_sandbox, tmp_path):
    path, name = tmp_path / "manual.md", default_sandbox.generate_name()
    for command, section_count in (("rebuild", 3), ("load", 2)):
        path.write_text(create_manual("", section_count)["text"])
        result = default_sandbox.run_cli(
            "index", command, name, path, "--passages", 100, "--language", default_sandbox.language
        )
    assert "1 outdated documents were removed" in result.stdout
    assert "prose" not in result.stdout
    default_sandbox.run_cli("index", "load", name, path, "--overlap", 10, status=2)


def test_async_cluster_loads_and_removes_documents(sandbox):
    name, progress_counts = sandbox.generate_name(), []

    async def generate_rows():
        for n in range(6, 256):
            await asyncio.sleep(0)
            yield {"id": n, "text": "lamp", "tenant": "C"}

    async def main():
        async with lmir_es.connect_async(sandbox.url) as cluster:
            index = await cluster.create_index(
                name, language=sandbox.language, types={"org": "integer"}
            )
            report = await cluster.load(
                name, ROWS, generate_rows(), progress=progress_counts.append
            )
            assert (report.created, progress_counts) == (256, [256])
            assert await cluster.remove(name, where={"tenant": ["A", "C"]}) == 253
            assert (await index.search("lamp", "bm25")).ids == ["5", "3", "1"]
            with pytest.raises(InputError, match="duplicate"):
                await cluster.load(name, ROWS, ROWS)
            await cluster.delete_index(name)

    asyncio.run(main())
    assert sandbox.cluster.indices(f"{name}*") == []


def test_cancelled_load_closes_source_iterator(default_sandbox):
    async def main():
        reader_started, reader_closed = asyncio.Event(), asyncio.Event()

        async def generate_rows():
            try:
                reader_started.set()
                yield await asyncio.Future()
            finally:
                reader_closed.set()

        async with lmir_es.connect_async(default_sandbox.url) as cluster:
            load_task = asyncio.create_task(
                cluster.load(default_sandbox.generate_name(), generate_rows())
            )
            await reader_started.wait()
            load_task.cancel()
            await asyncio.wait_for(reader_closed.wait(), 10)

    asyncio.run(main())
    assert default_sandbox.cluster.indices(f"{default_sandbox.prefix}*") == []


def test_passage_id_collision_is_rejected(default_sandbox):
    index = default_sandbox.create_index({"h#1": "kept"})
    with pytest.raises(InputError, match="would replace the document 'h#1'"):
        default_sandbox.cluster.load(index.name, [{"id": "h", "text": "split"}], passages=100)
    assert index.search("kept").ids == ["h#1"]
