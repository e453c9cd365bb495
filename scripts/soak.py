"""Search from many threads and tasks during steady writes, and check errors and memory.

python -m scripts.soak --url http://localhost:9200 --seconds 600
"""

import argparse
import asyncio
import random
import secrets
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

import lmir_es

MODELS = ("auto", "dirichlet", "bm25+rm3", "jm", "bim", "engine-bm25", "rrf(bm25,kl)")
WORDS = [f"w{number}" for number in range(2000)]
WORD_WEIGHTS = [1 / rank for rank in range(1, len(WORDS) + 1)]


class SoakResult(NamedTuple):
    """The operation counts and the memory use of a soak test."""

    search_count: int
    write_count: int
    rss_megabytes: list[int]  # sampled at ten equal intervals


def generate_text(generator: random.Random, word_count: int) -> str:
    """Return `word_count` words from a Zipf distribution."""
    return " ".join(generator.choices(WORDS, WORD_WEIGHTS, k=word_count))


def generate_documents(generator: random.Random, document_numbers) -> list[dict]:
    """Return a random document for each of `document_numbers`, alternating between two tenants."""
    return [
        {
            "id": f"d{n}",
            "text": generate_text(generator, generator.randint(5, 80)),
            "tenant": n % 2,
        }
        for n in document_numbers
    ]


def _generate_search_arguments(generator: random.Random) -> dict:
    return {
        "query": generate_text(generator, 3),
        "model": generator.choice(MODELS),
        "where": {"tenant": 1},
    }


def _check_ranking(ranking: lmir_es.Ranking) -> int:
    assert ranking.scores == sorted(ranking.scores, reverse=True), ranking
    # The sentinel scores that scripts use for bounds and unscored documents are above 1e11.
    assert all(abs(hit.score) < 1e6 and int(hit.id[1:]) % 2 for hit in ranking), ranking
    assert len(set(ranking.ids)) == len(ranking), ranking
    return 1


def run_soak_test(
    url: str, seconds: float, caller_count: int = 32, document_count: int = 5000
) -> SoakResult:
    """Search from threads and tasks during writes for `seconds`; propagate any error."""
    cluster, name = lmir_es.connect(url), f"soak-{secrets.token_hex(4)}"
    cluster.load(name, generate_documents(random.Random(0), range(document_count)), shards=2)
    deadline = time.monotonic() + seconds

    def run_writes() -> int:
        generator, count = random.Random(1), 0
        while time.monotonic() < deadline:  # about half replace a document
            count += cluster.load(
                name, generate_documents(generator, generator.sample(range(2 * document_count), 20))
            ).loaded
            time.sleep(0.2)
        return count

    def run_searches(seed: int) -> int:
        generator, count = random.Random(seed), 0
        while time.monotonic() < deadline:
            count += _check_ranking(
                cluster.index(name).search(**_generate_search_arguments(generator))
            )
        return count

    async def run_async_searches(index: lmir_es.AsyncIndex, seed: int) -> int:
        generator, count = random.Random(-seed), 0
        while time.monotonic() < deadline:
            count += _check_ranking(await index.search(**_generate_search_arguments(generator)))
        return count

    async def run_async_callers() -> int:
        async with lmir_es.connect_async(url) as async_cluster:
            return sum(
                await asyncio.gather(
                    *(
                        run_async_searches(async_cluster.index(name), n)
                        for n in range(caller_count // 2)
                    )
                )
            )

    try:
        with ThreadPoolExecutor(caller_count) as pool:
            writer = pool.submit(run_writes)
            searchers = [
                pool.submit(asyncio.run, run_async_callers()),
                *(pool.submit(run_searches, n) for n in range(caller_count // 2)),
            ]
            rss_megabytes = []
            for _ in range(10):
                time.sleep(seconds / 10)
                rss_megabytes.append(psutil.Process().memory_info().rss >> 20)
            return SoakResult(
                sum(searcher.result() for searcher in searchers), writer.result(), rss_megabytes
            )
    finally:
        cluster.delete_index(name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True)
    parser.add_argument("--seconds", type=float, default=600)
    result = run_soak_test(**vars(parser.parse_args()))
    print(result)
    sys.exit(
        "Resident memory grew by more than 20%."
        if result.rss_megabytes[-1] > 1.2 * result.rss_megabytes[2]
        else 0
    )
