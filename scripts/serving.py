"""Runs `lmir-es serve` as a subprocess."""

import re
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def run_gateway(cluster_url: str, *options: str) -> Iterator[str]:
    """Yield the URL of a gateway on a free port."""
    with run_gateway_process(cluster_url, *options) as (url, _):
        yield url


@contextmanager
def run_gateway_process(cluster_url: str, *options: str) -> Iterator[tuple[str, int]]:
    """Yield the URL of a gateway on a free port, and the pid of its main process."""
    command = [sys.executable, "-m", "lmir_es", "serve", "--url", cluster_url, "--port", "0"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            matches = (re.search(r"running on (https?://[\w.:]+)", line) for line in process.stderr)
            url = next(filter(None, matches))[1]
            # Discards the log, which has a line for each request.
            threading.Thread(target=deque, args=(process.stderr, 0), daemon=True).start()
            yield url, process.pid
        finally:
            process.terminate()
            process.wait()
