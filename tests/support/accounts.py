"""Run commands as other accounts of this machine. Requires root."""

import os
import shutil
import subprocess

import pytest

from lmir_es.local._isolation import find_isolation_error

NOBODY_UID = 65534
OTHER_UID = 60123  # an id needs no entry in /etc/passwd
# The tests' own interpreter may be in root's home.
PYTHON = shutil.which("python3", path=os.defpath)

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not PYTHON, reason="needs root, and a Python that every account can run"
)
needs_isolation = pytest.mark.skipif(
    bool(find_isolation_error()), reason="this system cannot isolate a server"
)

_HTTP_GET_SOURCE = """
import sys, http.client
_, _, host, path = sys.argv[1].split("/", 3)
connection = http.client.HTTPConnection(host, timeout=30)
connection.request("GET", "/" + path)
print(connection.getresponse().read().decode())
"""


def get_user_options(uid):
    """Return the `subprocess` options that run a process as `uid`."""
    return {"user": uid, "group": uid, "extra_groups": [], "cwd": "/"}


def run_as_user(uid, command):
    """Run `command` as `uid`, and return the `CompletedProcess`."""
    return subprocess.run(command, capture_output=True, text=True, env={}, **get_user_options(uid))


def fetch_as_user(uid, url):
    """Send a GET request to `url` as `uid`, and return the response body or the error."""
    result = run_as_user(uid, [PYTHON, "-c", _HTTP_GET_SOURCE, url])
    return result.stdout + result.stderr
