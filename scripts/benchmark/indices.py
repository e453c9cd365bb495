"""The corpora and indices, each created on first use and reused by later runs."""

import functools
from collections.abc import Callable
from pathlib import Path

from opensearchpy import OpenSearch, helpers

import lmir_es
from scripts.benchmark import corpus

_PLAIN_FIELD = {"type": "text", "analyzer": "english"}


class Indices:
    """Creates the `bench-*` indices on the cluster at `url`."""

    def __init__(self, url: str, text_path: Path, output_directory: Path) -> None:
        self.cluster = lmir_es.connect(url)
        self.client = OpenSearch(url, timeout=3600, pool_maxsize=32)
        self._text_path, self._output_directory = text_path, output_directory

    @functools.cached_property
    def entries(self) -> list[str]:
        """The texts that documents are sampled from."""
        return corpus.read_entries(self._text_path)

    def create_corpus(
        self, count: int, create_document: Callable = corpus.create_prose_document
    ) -> Path:
        """Return the path of a corpus of `count` documents, writing it if it is missing."""
        stem = (
            self._text_path.stem
            if create_document is corpus.create_prose_document
            else create_document.__name__
        )
        if not (path := self._output_directory / f"{stem}-{count}" / "corpus.jsonl").exists():
            corpus.write_corpus(path, self.entries, count, create_document)
        return path

    def _ensure_index(self, name: str, count: int, build: Callable[[str], object]) -> str:
        """Call `build` if index `name` is missing or, after an interrupted run, incomplete."""
        if not self.client.indices.exists(index=name) or self._count_documents(name) != count:
            self.delete(name)
            build(name)
            self.client.indices.refresh(index=name)
        return name

    def _count_documents(self, name: str) -> int:
        return self.client.count(index=name)["count"]

    def delete(self, name: str) -> None:
        """Delete the indices that `name` resolves to, if any."""
        if concrete_indices := self.client.indices.get_alias(index=name, ignore_unavailable=True):
            self.client.indices.delete(index=",".join(concrete_indices))

    def create_native(self, count: int, shard_count: int = 1) -> str:
        """Create an unmerged lmir_es index with Anserini's analysis; return its name."""
        load = functools.partial(self.cluster.load, language="en", shards=shard_count)
        return self._ensure_index(
            f"bench-ours-{count}-{shard_count}", count, lambda n: load(n, self.create_corpus(count))
        )

    def create_merged(self, count: int) -> str:
        """Create a one-segment copy of the `create_native` index; return its name."""
        source = self.create_native(count)
        name = self._ensure_index(
            f"{source}-merged", count, lambda _: self.clone(source, "merged", {})
        )
        self.client.indices.forcemerge(index=name, max_num_segments=1)
        self.client.indices.refresh(index=name)
        return name

    def create_plain(
        self,
        count: int,
        create_document: Callable = corpus.create_prose_document,
        shard_count: int = 1,
    ) -> str:
        """Create an index without lmir_es's mapping; return its name."""
        name = f"bench-plain-{create_document.__name__}-{count}-{shard_count}"
        return self._ensure_index(
            name, count, lambda n: self.load_plain([n], count, create_document, shard_count)
        )

    def load_plain(
        self,
        names: list[str],
        count: int,
        create_document: Callable = corpus.create_prose_document,
        shard_count: int = 1,
    ) -> None:
        """Create the indices `names`, and distribute `count` documents among them."""
        properties = dict.fromkeys(["title", "text"], _PLAIN_FIELD)
        properties |= {"brand": {"type": "keyword"}, "category": {"type": "keyword"}}
        if create_document is corpus.create_prose_document:
            properties = {"text": _PLAIN_FIELD}
        settings = {"number_of_replicas": 0, "number_of_shards": shard_count}
        for name in names:
            body = {"mappings": {"properties": properties}, "settings": settings}
            self.client.indices.create(index=name, body=body)
        actions = (
            {"_index": names[number % len(names)], "_id": id_, **source}
            for number, (id_, source) in enumerate(
                corpus.read_corpus(self.create_corpus(count, create_document))
            )
        )
        helpers.bulk(self.client, actions)
        self.client.indices.refresh(index=",".join(names))

    def create_alias(self, count: int, index_count: int) -> str:
        """Create an alias of `index_count` plain indices; return its name."""

        def build(name: str) -> None:
            self.delete(f"{name}-*")
            self.load_plain([f"{name}-{number}" for number in range(index_count)], count)
            self.client.indices.put_alias(index=f"{name}-*", name=name)

        return self._ensure_index(f"bench-alias-{count}", count, build)

    def create_with_deletions(self, count: int, shard_count: int) -> str:
        """Create an lmir_es index with 1% of its documents deleted; return its name."""

        def build(name: str) -> None:
            self.cluster.load(name, self.create_corpus(count), language="en", shards=shard_count)
            self.cluster.remove(name, [f"d{number}" for number in range(0, count, 100)])

        return self._ensure_index(
            f"bench-deletions-{count}-{shard_count}", count - count // 100, build
        )

    def clone(self, source: str, suffix: str, settings: dict[str, object]) -> str:
        """Create a writable copy of `source` that shares its files; return its name."""
        self.delete(name := f"{source}-{suffix}")
        [source] = self.client.indices.get_alias(index=source)
        self.client.indices.put_settings(index=source, body={"index.blocks.write": True})
        writable = {"index.blocks.write": False}
        self.client.indices.clone(index=source, target=name, body={"settings": writable | settings})
        self.client.indices.put_settings(index=source, body=writable)
        self.client.cluster.health(index=name, wait_for_status="yellow")
        return name
