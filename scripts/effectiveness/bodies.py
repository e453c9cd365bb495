"""Applications' search bodies, and the index that they all run on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opensearchpy import OpenSearch, helpers

from scripts.effectiveness.datasets import Dataset, generate_index_name


def read_applications(data_directory: Path) -> list[dict]:
    """Return the entries, with the keys `application`, `default`, `rerankable` and `body`."""
    return json.loads((data_directory / "search-bodies" / "bodies.json").read_bytes())


def fill_template(template: dict, text: str) -> dict:
    """Return `template` with its placeholders replaced by `text` and its first and last words."""
    content, words = json.dumps(template), text.split()
    for placeholder, value in {"query": text, "word1": words[0], "word2": words[-1]}.items():
        content = content.replace(f'"{{{{{placeholder}}}}}"', json.dumps(value))
    return json.loads(content)


def get_hit_ids(response: dict) -> list[str]:
    """Return the ids of the hits; under `stored_fields: _none_` they are in doc values."""
    return [hit.get("_id") or hit["fields"]["_id"][0] for hit in response["hits"]["hits"]]


@contextmanager
def create_application_index(client: OpenSearch, dataset: Dataset) -> Iterator[str]:
    """Yield the name of a temporary index of `dataset` that every search body can run on."""
    name = generate_index_name()
    definition = (dataset.directory.parent / "search-bodies" / "index.json").read_bytes()
    client.indices.create(index=name, body=json.loads(definition))
    try:
        # Merges of refreshed segments reorder documents, and so the engine's tied hits.
        client.indices.put_settings(index=name, body={"refresh_interval": -1})
        with (dataset.directory / "corpus.jsonl").open("rb") as lines:
            documents = (row | {"id": row["_id"], "kind": "film"} for row in map(json.loads, lines))
            helpers.bulk(client, documents, index=name)
        client.indices.refresh(index=name)
        yield name
    finally:
        client.indices.delete(index=name)
