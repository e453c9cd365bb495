"""Search through a gateway during writes, alias swaps, a worker kill and a node restart.

python -m scripts.soak_gateway --seconds 600

It starts its own cluster of three nodes, and exits with status 1 if a check fails.
"""

import argparse
import itertools
import json
import random
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import psutil
import urllib3

from scripts.serving import run_gateway_process
from scripts.soak import generate_documents, generate_text
from tests.support.nodes import TemporaryCluster, start_three_node_cluster

ALIAS = "soak"
# Its documents have generated ids, so a request that is sent twice adds a second copy.
JOURNAL_INDEX = "journal"
INDEX_SETTINGS = {"number_of_shards": 2, "number_of_replicas": 1}
DOCUMENT_COUNT = 2000
WORKER_COUNT = 2
PAGE_SIZE = 10
OFFSETS = (0, 0, 10, 45)  # the last page crosses the end of the default window
SWAP_INTERVAL = 4.0
# Requests that have resolved the alias need the old index until they finish.
DELETION_DELAY = 3.0
# After a fault, a request can still take a pooled connection whose closure is not yet detected.
DETECTION_SECONDS = 1.0
MAX_MEMORY_GROWTH = 1.2
MIN_RERANKED_SHARE = 0.95


class RequestError(Exception):
    """A request failed, and has been recorded in `GatewaySoak.failures`."""


class Event(NamedTuple):
    """A fault or a failed request, with times in seconds since the load started."""

    name: str
    started_at: float
    ended_at: float


class GatewaySoak:
    """A soak test of the gateway at `url`, whose main process is `pid`."""

    def __init__(self, url: str, pid: int, cluster: TemporaryCluster, caller_count: int) -> None:
        self.url, self.gateway, self.cluster = url, psutil.Process(pid), cluster
        self.caller_count = caller_count
        self.pool = urllib3.PoolManager(maxsize=caller_count + 2, retries=False, timeout=90)
        self.stopping = threading.Event()
        self.started_at = time.monotonic()
        self.faults: list[Event] = []
        self.failures: list[Event] = []
        self.acknowledged_serials: set[int] = set()
        self.megabytes_by_pid: dict[int, list[int]] = defaultdict(list)

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since the load started."""
        return time.monotonic() - self.started_at

    def send_request(self, kind: str, method: str, path: str, body: object = None) -> dict:
        """Send a request without retries, or raise `RequestError`. A list is sent as JSON Lines."""
        lines = body if isinstance(body, list) else [body] if body else []
        content = "".join(json.dumps(line) + "\n" for line in lines)
        headers, started_at = {"content-type": "application/json"}, self.get_elapsed_seconds()
        try:
            response = self.pool.request(
                method, f"{self.url}/{path}", body=content or None, headers=headers
            )
        except urllib3.exceptions.HTTPError as error:
            cause = type(error).__name__
        else:
            result = response.json()
            if not (cause := describe_error(response.status, result)):
                return result
        self.failures.append(Event(f"{kind}: {cause}", started_at, self.get_elapsed_seconds()))
        raise RequestError(cause)

    def search_page(self, generator: random.Random) -> str:
        """Check one page, and return what ranked it."""
        offset = generator.choice(OFFSETS)
        match = {"match": {"text": generate_text(generator, 3)}}
        query = {"bool": {"must": match, "filter": {"term": {"tenant": 1}}}}
        body = {"query": query, "from": offset, "size": PAGE_SIZE}
        response = self.send_request("search", "POST", f"{ALIAS}/_search", body)
        hits, total = response["hits"]["hits"], response["hits"]["total"]["value"]
        scores = [hit["_score"] for hit in hits]
        assert len(hits) == min(PAGE_SIZE, max(0, total - offset)), (body, response)
        assert scores == sorted(scores, reverse=True), (body, response)
        assert len({hit["_id"] for hit in hits}) == len(hits), (body, response)
        assert all(hit["_source"]["tenant"] == 1 for hit in hits), (body, response)
        ranking_metadata = response["lmir_es"]
        return (
            "lmir_es"
            if ranking_metadata["ranked_by"] == "lmir_es"
            else f"engine ({ranking_metadata['reason']})"
        )

    def run_searches(self, seed: int) -> Counter[str]:
        """Search until stopped; return the count of searches by ranker."""
        generator, rankers = random.Random(seed), Counter()
        while not self.stopping.is_set():
            with suppress(RequestError):
                rankers[self.search_page(generator)] += 1
        return rankers

    def run_writes(self) -> None:
        """Send bulk writes until stopped, each with a serial number for the journal index."""
        generator, serial = random.Random(-1), 0
        while not self.stopping.wait(0.2):
            serial += 1
            numbers = generator.sample(range(2 * DOCUMENT_COUNT), 20)
            lines = build_bulk_lines(ALIAS, generate_documents(generator, numbers))
            lines += [{"index": {"_index": JOURNAL_INDEX}}, {"serial": serial}]
            with suppress(RequestError):
                self.send_request("write", "POST", "_bulk", lines)
                self.acknowledged_serials.add(serial)

    def publish_index(self, generation: int) -> str:
        """Load a new index, move the alias to it, and return its name."""
        name = f"{ALIAS}-{generation}"
        documents = generate_documents(random.Random(generation), range(DOCUMENT_COUNT))
        self.send_request("swap", "PUT", name, {"settings": INDEX_SETTINGS})
        self.send_request("swap", "POST", "_bulk?refresh=true", build_bulk_lines(name, documents))
        actions = [{"remove": {"index": f"{ALIAS}-*", "alias": ALIAS}}] if generation else []
        actions.append({"add": {"index": name, "alias": ALIAS}})
        self.send_request("swap", "POST", "_aliases", {"actions": actions})
        return name

    def run_swaps(self) -> int:
        """Move the alias to a new index repeatedly until stopped; return the swap count."""
        generations, swap_count = itertools.count(1), 0
        while not self.stopping.wait(SWAP_INTERVAL):
            with suppress(RequestError):
                name = self.publish_index(next(generations))
                time.sleep(DELETION_DELAY)
                self.send_request("swap", "DELETE", f"{ALIAS}-*,-{name}")
                swap_count += 1
        return swap_count

    def list_workers(self) -> list[psutil.Process]:
        """Return the gateway's worker processes."""
        workers = []
        for child in self.gateway.children():
            with suppress(psutil.NoSuchProcess):
                if "--multiprocessing-fork" in child.cmdline():  # not the resource tracker
                    workers.append(child)
        return workers

    def sample_memory(self, interval: float) -> None:
        """Record each worker's RSS every `interval` seconds until stopped."""
        while not self.stopping.wait(interval):
            for worker in self.list_workers():
                with suppress(psutil.NoSuchProcess):
                    self.megabytes_by_pid[worker.pid].append(worker.memory_info().rss >> 20)

    def inject_fault(self, name: str, action: Callable[[], None]) -> None:
        """Call `action`, and record it as the fault `name`."""
        started_at = self.get_elapsed_seconds()
        action()
        self.faults.append(Event(name, started_at, self.get_elapsed_seconds()))

    def wait_until_ready(self) -> None:
        """Poll the gateway's readiness endpoint until it succeeds."""
        retries = urllib3.Retry(120, backoff_factor=0.1, backoff_max=0.5, status_forcelist=[503])
        self.pool.request("GET", f"{self.url}/_lmir_es/ready", retries=retries)

    def run_load(self, seconds: float) -> tuple[Counter[str], int]:
        """Return the count of searches by what ranked them, and the count of alias swaps."""
        self.wait_until_ready()
        self.send_request("setup", "PUT", JOURNAL_INDEX, {"settings": INDEX_SETTINGS})
        self.publish_index(0)
        self.cluster.wait_for_health(wait_for_status="green")
        self.started_at = time.monotonic()
        with ThreadPoolExecutor(self.caller_count + 3) as executor:
            searchers = [executor.submit(self.run_searches, n) for n in range(self.caller_count)]
            writer, swapper = executor.submit(self.run_writes), executor.submit(self.run_swaps)
            sampler = executor.submit(self.sample_memory, seconds / 15)
            try:
                time.sleep(0.15 * seconds)
                # An idle worker would lose no request.
                busiest = max(self.list_workers(), key=lambda worker: len(worker.net_connections()))
                self.inject_fault("worker kill", busiest.kill)
                time.sleep(0.15 * seconds)
                self.inject_fault("node kill", self.cluster.nodes[1].kill)
                self.cluster.nodes[1].start()  # not a fault: no request may fail as it rejoins
                time.sleep(max(0.1 * seconds, seconds - self.get_elapsed_seconds()))
            finally:
                self.stopping.set()
        writer.result()
        sampler.result()
        return sum((searcher.result() for searcher in searchers), Counter()), swapper.result()

    def count_journal_serials(self) -> Counter[int]:
        """Return the number of stored copies of each serial number."""
        self.cluster.wait_for_health(wait_for_status="green", wait_for_nodes="3")
        self.send_request("check", "POST", f"{JOURNAL_INDEX}/_refresh")
        serials, body = Counter(), {"size": 5000}
        path = f"{JOURNAL_INDEX}/_search?scroll=1m"
        while (page := self.send_request("check", "POST", path, body))["hits"]["hits"]:
            serials.update(hit["_source"]["serial"] for hit in page["hits"]["hits"])
            path, body = "_search/scroll", {"scroll": "1m", "scroll_id": page["_scroll_id"]}
        return serials

    def find_fault(self, failure: Event) -> str | None:
        """Return the name of the first fault that the request overlapped."""
        for fault in self.faults:
            detected_at = fault.ended_at + DETECTION_SECONDS
            if failure.started_at <= detected_at and fault.started_at <= failure.ended_at:
                return fault.name
        return None

    def print_errors(self) -> None:
        """Print the faults, and the failed requests grouped by fault and cause."""
        for fault in self.faults:
            print(f"{fault.name}: {fault.started_at:.1f} to {fault.ended_at:.1f} s")
        groups = defaultdict(list)
        for failure in self.failures:
            groups[self.find_fault(failure) or "no fault", failure.name].append(failure.started_at)
        print(f"errors: {len(self.failures)}")
        for (fault_name, kind), times in groups.items():
            span = f"sent at {min(times):.1f} to {max(times):.1f} s"
            print(f"  {len(times)} at {fault_name}, {span}: {kind}")

    def run_checks(self, seconds: float) -> dict[str, bool]:
        """Print the measurements, and return whether each check passed."""
        rankers, swap_count = self.run_load(seconds)
        print(f"{self.get_elapsed_seconds():.0f} s, {self.caller_count} callers")
        print(f"searches: {rankers.total()}, ranked by {dict(rankers)}")
        print(f"alias swaps: {swap_count}")
        self.print_errors()

        serials = self.count_journal_serials()
        duplicate_count = serials.total() - len(serials)
        lost_count = len(self.acknowledged_serials - serials.keys())
        print(
            f"bulk writes: {len(self.acknowledged_serials)} acknowledged, "
            f"{duplicate_count} duplicated, {lost_count} lost"
        )
        final_rankers = Counter()
        for seed in range(50):
            self.pool.clear()  # new connections, so that both workers get some
            final_rankers[self.search_page(random.Random(seed))] += 1
        print(f"searches afterwards: ranked by {dict(final_rankers)}")

        pids = [worker.pid for worker in self.list_workers()]
        for pid, megabytes in self.megabytes_by_pid.items():
            print(f"worker {pid}{'' if pid in pids else ' (killed)'}, RSS in MB: {megabytes}")
        series = [self.megabytes_by_pid[pid] for pid in pids]
        return {
            "errors overlap a fault": all(map(self.find_fault, self.failures)),
            "writes are stored once": bool(serials) and not duplicate_count and not lost_count,
            "the alias was swapped repeatedly": swap_count > 1,
            "searches were reranked": rankers["lmir_es"] > MIN_RERANKED_SHARE * rankers.total(),
            "searches are reranked afterwards": final_rankers.keys() == {"lmir_es"},
            "the worker was replaced": len(pids) == WORKER_COUNT,
            "memory is stable": all(s[-1] <= MAX_MEMORY_GROWTH * s[len(s) // 3] for s in series),
        }


def build_bulk_lines(index_name: str, documents: Iterable[dict]) -> list[dict]:
    """Return the action and source lines that index `documents` into `index_name`."""
    pairs = (({"index": {"_index": index_name, "_id": d["id"]}}, d) for d in documents)
    return list(itertools.chain.from_iterable(pairs))


def describe_error(status: int, result: dict) -> str | None:
    """Return the cause of a failed or partial response, or None for a complete success."""
    if status >= 300:
        return f"HTTP {status} {result['error']['type']}"
    if result.get("errors"):
        errors = (item["index"].get("error") for item in result["items"])
        return f"bulk item {next(filter(None, errors))['type']}"
    if "hits" in result and result["_shards"]["successful"] < result["_shards"]["total"]:
        return "partial results"
    return None


def main() -> None:
    """Run the soak test, and exit with an error if a check fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--callers", type=int, default=8)
    arguments = parser.parse_args()
    options = ("--allow-writes", "--workers", str(WORKER_COUNT))
    with (
        start_three_node_cluster() as cluster,
        run_gateway_process(",".join(cluster.urls), *options) as (url, pid),
    ):
        checks = GatewaySoak(url, pid, cluster, arguments.callers).run_checks(arguments.seconds)
    if failed_checks := [name for name, has_passed in checks.items() if not has_passed]:
        sys.exit(f"Failed checks: {'; '.join(failed_checks)}")
    print("All checks passed.")


if __name__ == "__main__":
    main()
