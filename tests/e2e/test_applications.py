"""Real applications' search bodies, sent by a real client through `lmir-es serve`."""

from statistics import fmean, median

import pytest

from scripts.effectiveness import bodies, reranker
from scripts.effectiveness.datasets import CHINESE, Dataset
from tests.support.gateway import start_gateway
from tests.support.responses import get_ids

TIE_TOLERANCE = 0.002  # the order of tied engine scores differs between loads


@pytest.fixture(scope="module")
def experiment(collection_server_url, data_directory):
    with reranker.RerankerExperiment(collection_server_url, data_directory) as experiment:
        yield experiment


@pytest.fixture(scope="module")
def gateway_client(collection_server_url):
    with (
        start_gateway(collection_server_url, "--deadline-ms", 20_000) as process,
        reranker.OpenSearch(process.url, timeout=60) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def application_tasks(experiment):
    return experiment.create_application_tasks()


@pytest.fixture(scope="module")
def search_films(application_tasks, gateway_client):
    name = application_tasks[True][0].index.name
    return lambda query: gateway_client.search(index=name, body={"query": query})


def measure_gain(task, experiment, gateway_client):
    return task.measure_client(gateway_client) / task.measure_client(experiment.client) - 1


def test_every_body_in_score_order_is_reranked(application_tasks, gateway_client, data_directory):
    name = application_tasks[True][0].index.name
    for entry in bodies.read_applications(data_directory):
        response = gateway_client.search(
            index=name, body=bodies.fill_template(entry["body"], "star wars")
        )
        is_reranked = response["lmir_es"]["ranked_by"] == "lmir_es"
        assert is_reranked == entry["rerankable"], entry["application"]


def test_gain_over_application_search_bodies(application_tasks, experiment, gateway_client):
    defaults, variants = (
        [measure_gain(task, experiment, gateway_client) for task in application_tasks[is_default]]
        for is_default in (True, False)
    )
    assert fmean(defaults) > 0.065
    assert min(defaults + variants) > -TIE_TOLERANCE


def test_gain_over_the_best_engine_query(experiment, gateway_client):
    tasks = (
        experiment.create_tasks(name, "english", reranker.QUERY_COUNT, with_fuzzy=False)[0]
        for name in reranker.TRAINING_COLLECTIONS
    )
    gains = [measure_gain(task, experiment, gateway_client) for task in tasks]
    assert fmean(gains) > 0.10
    assert median(gains) > 0.07
    assert min(gains) > 0


def test_gain_on_chinese(experiment, gateway_client):
    tasks = (
        experiment.create_tasks(name, "standard", reranker.CHINESE_QUERY_COUNT)[0]
        for name in CHINESE
    )
    capretrieval, cmrc = (measure_gain(task, experiment, gateway_client) for task in tasks)
    assert capretrieval > 0.04
    assert cmrc > 0


def test_pinned_documents_come_first_in_engine_order(search_films):
    pins = [
        {"constant_score": {"filter": {"ids": {"values": [id_]}}, "boost": boost}}
        for id_, boost in {"278": 1002, "19404": 1001, "238": 1000}.items()
    ]
    text_query = {"multi_match": {"query": "star wars", "fields": ["title^3", "text"]}}
    assert get_ids(search_films({"bool": {"should": [text_query, *pins]}}))[:4] == [
        "278",
        "19404",
        "238",
        "11",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"query": "harry poter", "fuzziness": "AUTO"}, ["Harry Potter and"] * 5),
        ({"query": "rambo", "fields": ["title", "title.ngram"]}, ["Rambo"] * 4),
        ({"query": "star w", "type": "bool_prefix"}, ["Star Wars"]),
        ({"query": "Her"}, ["Her"]),
    ],
)
def test_fuzzy_prefix_and_exact_title_queries(search_films, options, expected):
    response = search_films({"multi_match": {"fields": ["title^3", "text"]} | options})
    titles = [hit["_source"]["title"] for hit in response["hits"]["hits"]]
    assert [
        title[: len(prefix)] for title, prefix in zip(titles, expected, strict=False)
    ] == expected


@pytest.mark.parametrize("letter_count", [1, 2])
@pytest.mark.parametrize(
    "query",
    [
        {
            "multi_match": {
                "query": "{{query}}",
                "type": "bool_prefix",
                "fields": ["title^3", "text"],
            }
        },
        {"match": {"title.edge": "{{query}}"}},
    ],
)
def test_prefix_queries_do_not_lower_ndcg(
    application_tasks, experiment, gateway_client, query, letter_count
):
    films = application_tasks[True][0]
    dataset = Dataset(films.dataset.directory)
    for query_id, text in dataset.queries.items():
        prefix, separator, last_word = text.rpartition(" ")
        dataset.queries[query_id] = prefix + separator + last_word[:letter_count]
    task = reranker.Task("", dataset, films.index, {"query": query})
    assert measure_gain(task, experiment, gateway_client) >= 0
