"""Runs OpenSearch on this machine, with no Docker, Java or conda to install first.

    url = lmir_es.local.start()

The server listens on loopback only and outlives the program that started it. On Linux it accepts
connections only from the account that started it.
"""

from lmir_es.local._releases import DEFAULT_VERSION
from lmir_es.local._server import Status, start, status, stop

__all__ = ["DEFAULT_VERSION", "Status", "start", "status", "stop"]
