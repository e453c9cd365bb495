"""`lmir-es serve` as a process, with its log and its metrics."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import urllib3
from prometheus_client.parser import text_string_to_metric_families


def wait_until(condition, timeout=30):
    """Poll `condition` and return its first true value; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after {timeout} s"
        time.sleep(0.02)
    return value


def send_request(url, path, body=None, method="POST", **options):
    """Send `path` unchanged, with `body` as JSON unless it is bytes, and return the response."""
    headers = {"content-type": "application/json"} | options.pop("headers", {})
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    options = {"retries": False, "timeout": 30, "headers": headers} | options
    return urllib3.request(method, f"{url}/{path}", body=content, **options)


def read_samples(url, name, **labels):
    """Return the samples of the gateway's metric `name` that have `labels`."""
    text = send_request(url, "_lmir_es/metrics", method="GET").data.decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return [s for s in samples if s.name == name and s.labels.items() >= labels.items()]


class GatewayProcess:
    """A running gateway. `lines` collects its log."""

    def __init__(self, process):
        self.process, self.lines, self.url = process, [], ""
        self.reader = threading.Thread(target=self._read_log, daemon=True)
        self.reader.start()

    def _read_log(self):
        for line in self.process.stderr:
            self.lines.append(line)

    def count_lines(self, text):
        """Return the number of log lines that contain `text`."""
        return sum(text in line for line in self.lines)

    def send(self, path, body=None, method="POST", **options):
        """Send a request to the gateway, as `send_request` does."""
        return send_request(self.url, path, body, method, **options)

    def read_metric(self, name="lmir_es_requests_total", **labels):
        """Return the sum of the samples of metric `name` that have `labels`."""
        return sum(sample.value for sample in read_samples(self.url, name, **labels))


@contextmanager
def start_gateway(cluster_url, *options, workers=1, **variables):
    """Yield a gateway for `cluster_url`; on exit, assert a clean shutdown and no failed request."""
    command = [sys.executable, "-m", "lmir_es", "serve", "--port", "0", "--workers", str(workers)]
    variables = os.environ | {"LMIR_ES_URL": cluster_url, "LMIR_ES_API_KEY": "own-key"} | variables
    with subprocess.Popen(
        [*command, *map(str, options)], env=variables, stderr=subprocess.PIPE, text=True
    ) as process:
        gateway = GatewayProcess(process)

        def is_started():
            assert process.poll() is None, gateway.lines
            is_listening = gateway.count_lines("running on")
            return is_listening and gateway.count_lines("startup complete") >= workers

        try:
            wait_until(is_started, timeout=60)
            gateway.url = re.search(r"running on (https?://[\d.:]+)", "".join(gateway.lines))[1]
            yield gateway
        finally:
            process.terminate()
            assert process.wait(40) == 0
            gateway.reader.join()
        assert all(json.loads(line)["event"] != "request_failed" for line in gateway.lines)
