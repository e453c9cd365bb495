"""The local server as a real process, in a temporary LMIR_ES_HOME."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import urllib3

import lmir_es
from lmir_es import local
from lmir_es.errors import InputError, LocalServerError
from lmir_es.local._directories import Account, get_cache_directory
from lmir_es.local._install import install_release
from lmir_es.local._isolation import find_isolation_error
from lmir_es.local._node import LocalNode
from lmir_es.local._record import ProcessRecord
from lmir_es.local._releases import DEFAULT_VERSION, RELEASES
from tests.support.accounts import (
    NOBODY_UID,
    fetch_as_user,
    needs_isolation,
    needs_root,
    run_as_user,
)
from tests.support.nodes import create_temporary_directory, create_test_release
from tests.support.proxy import Proxy, ProxyResponse

RELEASE = create_test_release(DEFAULT_VERSION)
START_COMMAND = [sys.executable, "-c", "import lmir_es.local as local; print(local.start())"]


@pytest.fixture(scope="module")
def shared_cache():
    install_release(RELEASE, progress=True)
    return get_cache_directory()


@pytest.fixture
def empty_home(monkeypatch):
    with create_temporary_directory() as directory:
        home = directory / "a home 家"
        home.mkdir()
        home.chmod(0o755)
        monkeypatch.setenv("LMIR_ES_HOME", str(home))
        monkeypatch.setenv("LMIR_ES_HEAP", "512m")
        yield home
        local.stop()


@pytest.fixture
def home(shared_cache, empty_home, monkeypatch):
    """A home with no data, in which OpenSearch is installed."""
    # Starts in this process are faster this way. `START_COMMAND` keeps the shipped JVM options.
    monkeypatch.setitem(RELEASES, DEFAULT_VERSION, RELEASE)
    (empty_home / "cache").symlink_to(shared_cache)
    return empty_home


@contextmanager
def start_unrelated_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def write_state_file(text):
    directory = local.status().data_dir
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "server.json").write_text(text)


def request_json(method, url, **options):
    return urllib3.request(method, url, timeout=60, **options).json()


def test_server_lifecycle(home):
    """One test, because each start takes seconds."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen(START_COMMAND, umask=0o077, **pipes) for _ in range(2)]
    (first, first_log), (second, second_log) = (process.communicate() for process in processes)
    assert first == second, first_log + second_log
    assert (first_log + second_log).count("Starting OpenSearch") == 1

    url = first.strip()
    status = local.status()
    assert (status.running, status.url, status.version) == (True, url, DEFAULT_VERSION)
    assert status.data_dir.is_relative_to(home)
    assert psutil.Process(status.pid).uids().effective != 0
    assert status.isolated == (find_isolation_error() is None)
    (node,) = request_json("GET", f"{url}/_nodes")["nodes"].values()
    addresses = node["http"]["bound_address"] + node["transport"]["bound_address"]
    assert {address.rpartition(":")[0] for address in addresses} == {"127.0.0.1"}
    assert node["jvm"]["mem"]["heap_max_in_bytes"] == 512 * 2**20
    assert node["settings"]["cluster"]["routing"]["allocation"]["disk"] == {
        "threshold_enabled": "false"
    }

    # Finding the running server imports nothing slow.
    imports = subprocess.run([sys.executable, "-Ximporttime", *START_COMMAND[1:]], **pipes)
    assert imports.stdout == first
    module_names = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}
    assert not module_names & {"asyncio", "filelock", "psutil", "rattler", "rich"}

    request_json("PUT", f"{url}/kept/_doc/1", json={"text": "blue sea"})
    psutil.Process(status.pid).kill()
    url = local.start(progress=False)
    assert request_json("GET", f"{url}/kept/_source/1") == {"text": "blue sea"}

    assert local.stop()
    assert local.status() == local.Status(False, None, None, DEFAULT_VERSION, status.data_dir)
    assert not local.stop()
    assert "closed" in (status.data_dir / "server.log").read_text()


@needs_root
@needs_isolation
def test_a_server_of_the_first_release_is_restarted_with_isolation(home, monkeypatch):
    """That release ran root's server as `nobody`, without isolation or an `isolated` key."""
    directory = local.status().data_dir
    with monkeypatch.context() as patch:
        patch.setattr(
            "lmir_es.local._launch.get_server_account", lambda: Account(NOBODY_UID, NOBODY_UID)
        )
        old_record = LocalNode(RELEASE, directory, ("-Xmx512m",)).start()
    write_state_file(
        json.dumps({"name": old_record.name, "pid": old_record.pid, "port": old_record.port})
    )
    request_json("PUT", f"{old_record.url}/kept/_doc/1", json={"text": "blue sea"})
    assert "blue sea" in fetch_as_user(NOBODY_UID, f"{old_record.url}/kept/_source/1")
    assert not local.status().isolated

    assert local.start(require_isolation=True) == old_record.url
    assert local.status().isolated
    assert request_json("GET", f"{old_record.url}/kept/_source/1") == {"text": "blue sea"}
    assert (
        request_json("PUT", f"{old_record.url}/kept/_doc/2", json={"text": "red sea"})["result"]
        == "created"
    )
    assert "belongs to another account" in fetch_as_user(
        NOBODY_UID, f"{old_record.url}/kept/_source/1"
    )
    assert "Permission denied" in run_as_user(NOBODY_UID, ["ls", directory / "indices"]).stderr
    # Both of its ports are in a separate network namespace.
    server = psutil.Process(local.status().pid)
    assert Path(f"/proc/{server.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()


def test_without_isolation_only_an_explicit_start_is_allowed(home, monkeypatch, capfd):
    monkeypatch.setattr("lmir_es.local._isolation.find_isolation_error", lambda: "that needs Linux")
    monkeypatch.delenv("LMIR_ES_URL", raising=False)
    monkeypatch.setenv("LMIR_ES_HEAP", "1m")  # too small, so that a start fails immediately
    with pytest.raises(LocalServerError, match=r"needs Linux.*lmir-es local start"):
        lmir_es.connect()
    assert not local.status().data_dir.exists()
    with pytest.raises(LocalServerError, match="stopped while starting"):
        local.start(progress=False)
    assert "Every account of this machine can read" in capfd.readouterr().err


@needs_root
@needs_isolation
def test_another_account_cannot_impersonate_a_stopped_server(empty_home):
    """The fake server responds with the node name, which `ps` shows to every account."""
    with Proxy("") as fake:
        fake.intercept = lambda request, forward: ProxyResponse.from_json({"name": "lmir-es-gone"})
        record = ProcessRecord(
            "lmir-es-gone", 1, urllib3.util.parse_url(fake.url).port, isolated=True
        )
        assert record.is_responding()
        os.seteuid(NOBODY_UID)
        try:
            assert not record.is_responding()
        finally:
            os.seteuid(0)


def test_stop_ignores_a_process_that_reused_the_pid(empty_home):
    with start_unrelated_process() as process:
        write_state_file(json.dumps({"name": "lmir-es-gone", "pid": process.pid, "port": None}))
        assert not local.status().running
        assert not local.stop()
        assert process.poll() is None


def test_start_ignores_a_server_that_reused_the_port(home, monkeypatch):
    # The heap is too small, so that the expected start fails immediately.
    monkeypatch.setenv("LMIR_ES_HEAP", "1m")
    with Proxy("") as fake, start_unrelated_process() as process:
        fake.intercept = lambda request, forward: ProxyResponse.from_json(
            {"name": "someone else's"}
        )
        port = urllib3.util.parse_url(fake.url).port
        write_state_file(json.dumps({"name": "lmir-es-gone", "pid": process.pid, "port": port}))
        with pytest.raises(LocalServerError, match="stopped while starting"):
            local.start()
        assert process.poll() is None


@pytest.mark.parametrize("text", ["", "[]", '{"pid": 1}', '{"name": "a", "pid": -1}'])
def test_a_corrupt_state_file_means_not_running(empty_home, text):
    write_state_file(text)
    assert not local.status().running
    assert not local.stop()


def test_a_failed_start_reports_the_cause_from_the_log(home, monkeypatch, capfd):
    monkeypatch.setenv("LMIR_ES_HEAP", "1m")
    with pytest.raises(LocalServerError, match=r"Too small maximum heap.*server\.log"):
        local.start(progress=False)
    assert not local.status().running
    assert capfd.readouterr() == ("", "")


def test_an_interrupted_installation_is_completed_on_retry(shared_cache, empty_home):
    cache = empty_home / "cache"
    cache.mkdir()
    for downloads in ("packages", "repodata"):
        (cache / downloads).symlink_to(shared_cache / downloads)
    prefix = cache / f"opensearch-{DEFAULT_VERSION}"

    with subprocess.Popen(START_COMMAND, start_new_session=True) as process:
        while not (prefix / "lib").exists() and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    assert not (prefix / ".complete").exists()

    installation = install_release(RELEASE, progress=False)
    assert list_jars(prefix) == list_jars(shared_cache / prefix.name)
    subprocess.run([installation.java_path, "-version"], check=True)


def list_jars(prefix):
    home = prefix / "libexec/opensearch"
    return {path.relative_to(home) for path in home.rglob("*.jar")}


def test_a_failed_download_reports_its_cause(empty_home, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed_socket.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(LocalServerError, match=r"Could not install .* conda-forge: .*request"):
            local.start(progress=False)


@needs_root
def test_an_inaccessible_home_is_reported_and_its_mode_is_unchanged(empty_home):
    empty_home.chmod(0o700)
    with pytest.raises(LocalServerError, match=r"cannot enter .*LMIR_ES_HOME"):
        local.start()
    assert empty_home.stat().st_mode & 0o777 == 0o700


def test_a_missing_extra_is_reported(empty_home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "rattler", None)
        with pytest.raises(LocalServerError, match=r"\[local\]"):
            local.start()


def test_invalid_settings_are_rejected(empty_home, monkeypatch):
    with pytest.raises(InputError, match=r"3\.5\.0 or 2\.19\.1"):
        local.start("../1.0")
    monkeypatch.setenv("LMIR_ES_HEAP", "lots")
    with pytest.raises(InputError, match="LMIR_ES_HEAP"):
        local.start()
