"""Reading and comparing search responses."""


def get_ids(response):
    """Return the ids of the hits in `response`."""
    return [hit["_id"] for hit in response["hits"]["hits"]]


def get_scores(response):
    """Return the scores of the hits in `response`."""
    return [hit["_score"] for hit in response["hits"]["hits"]]


def remove_ranking(response):
    """Return `response` without order, scores and timing, to compare it with the engine's."""
    hits = [
        hit | {"_score": hit["_score"] is None, "sort": hit.get("sort", [])[1:]}
        for hit in response["hits"]["hits"]
    ]
    hits.sort(key=lambda hit: hit.get("_id") or hit["fields"]["_id"][0])
    section = response["hits"] | {"hits": hits, "max_score": response["hits"]["max_score"] is None}
    return response | {"took": 0, "lmir_es": None, "hits": section}
