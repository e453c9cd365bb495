"""Real applications' search bodies, sent by the `elasticsearch` client through `lmir-es serve`."""

import json
from statistics import fmean

import elasticsearch
import pytest
from elasticsearch import helpers

from scripts.effectiveness import bodies
from scripts.effectiveness.datasets import Dataset
from tests.fixtures import IndexSandbox
from tests.support.gateway import start_gateway
from tests.support.missing_modules import list_missing_modules

TIE_TOLERANCE = 0.002  # the order of tied engine scores differs between loads


def list_ids(response):
    return [hit.get("_id") or hit["fields"]["id"][0] for hit in response["hits"]["hits"]]


def read_definition(data_directory, url):
    """Return the index that every body runs on, with only the analysis that the server has."""
    definition = json.loads((data_directory / "search-bodies" / "index.json").read_bytes())
    if "analysis-common" in list_missing_modules(url):
        names = ["english", *definition["settings"]["analysis"]["analyzer"]]
        analyzers = {name: {"type": "standard", "stopwords": "_english_"} for name in names}
        analyzers["shingled"] = {"tokenizer": "standard", "filter": ["lowercase", "pairs"]}
        filters = {"pairs": {"type": "shingle"}}
        definition["settings"]["analysis"] = {"analyzer": analyzers, "filter": filters}
    return definition


@pytest.fixture(scope="module")
def film_index(data_directory, default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        sandbox.skip_unless_elasticsearch()
        name = sandbox.generate_name()
        sandbox.request_json("PUT", name, read_definition(data_directory, sandbox.url))
        # Merges of refreshed segments reorder documents, and so the engine's tied hits.
        sandbox.request_json("PUT", f"{name}/_settings", {"refresh_interval": -1})
        with (
            elasticsearch.Elasticsearch(sandbox.url, request_timeout=120) as client,
            (data_directory / "tmdb" / "corpus.jsonl").open("rb") as lines,
        ):
            rows = (row | {"id": row["_id"], "kind": "film"} for row in map(json.loads, lines))
            helpers.bulk(client, rows, index=name)
            client.indices.refresh(index=name)
        yield name


@pytest.fixture(scope="module")
def clients(film_index, default_server_url):
    """A client of the engine, and one of the gateway."""
    with (
        start_gateway(default_server_url, "--deadline-ms", 20_000) as gateway,
        elasticsearch.Elasticsearch(default_server_url, request_timeout=60) as engine_client,
        elasticsearch.Elasticsearch(gateway.url, request_timeout=60) as gateway_client,
    ):
        yield engine_client, gateway_client


def test_application_bodies_are_reranked_with_gain(
    film_index, clients, data_directory, default_server_url
):
    dataset, gains = Dataset(data_directory / "tmdb"), []

    def search_all(client, template):
        return {
            query_id: client.search(index=film_index, body=bodies.fill_template(template, text))
            for query_id, text in dataset.queries.items()
        }

    def measure_ndcg(responses):
        run = {
            query_id: {id_: -float(rank) for rank, id_ in enumerate(list_ids(response))}
            for query_id, response in responses.items()
        }
        return dataset.evaluate(run)["nDCG@10"]

    has_scripts = "lang-painless" not in list_missing_modules(default_server_url)
    for entry in bodies.read_applications(data_directory):
        application, template = entry["application"], entry["body"]
        if "_id" in template.get("docvalue_fields", ()):  # needs indices.id_field_data.enabled
            template["docvalue_fields"] = ["id"]
        if "script_score" in json.dumps(template) and not has_scripts:
            for client in clients:
                with pytest.raises(
                    elasticsearch.BadRequestError, match="script could not be loaded"
                ):
                    search_all(client, template)
            continue
        expected, actual = (search_all(client, template) for client in clients)
        for query_id, response in actual.items():
            assert response["hits"].get("total") == expected[query_id]["hits"].get("total")
            assert response.get("aggregations") == expected[query_id].get("aggregations")
            if response["hits"]["hits"]:
                is_reranked = response["lmir_es"]["ranked_by"] == "lmir_es"
                assert is_reranked == entry["rerankable"], (application, response["lmir_es"])
        if entry["rerankable"]:
            gains.append(measure_ndcg(actual) / measure_ndcg(expected) - 1)
    assert fmean(gains) > 0.03
    assert min(gains) > -TIE_TOLERANCE
