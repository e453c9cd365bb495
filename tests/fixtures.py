"""Fixtures that give each test a unique index prefix, and delete its indices afterwards."""

import io
import itertools
import os
import secrets
import subprocess
import sys
from unittest import mock

import msgspec
import pytest
import urllib3

import lmir_es
from lmir_es.cli import main
from lmir_es.transport.credentials import UrlOptions
from lmir_es.transport.engine_modules import ANALYSIS_COMMON, MAPPER_EXTRAS, PAINLESS
from tests.support.missing_modules import list_missing_modules, skip_if_caused_by_missing_module


def _run_cli_in_process(argv, variables):
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.multiple(sys, argv=["lmir-es", *argv], stdout=streams[0], stderr=streams[1]),
        mock.patch("signal.signal"),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    outputs = (stream.buffer.getvalue().decode() for stream in streams)
    return subprocess.CompletedProcess(argv, exit_info.value.code, *outputs)


class IndexSandbox:
    """A server's temporary indices, accessed through lmir_es, plain HTTP or the command line.

    With LMIR_ES_TEST_CLIENT set, the connection goes through an `Elasticsearch` client.
    """

    def __init__(self, url):
        self.url = url
        self._client = None
        if os.environ.get("LMIR_ES_TEST_CLIENT"):
            import elasticsearch

            self._client = elasticsearch.Elasticsearch(url)
        self.cluster = lmir_es.connect(self._client or url)
        self.prefix = f"t{secrets.token_hex(4)}"
        self._name_counter = itertools.count()

    @property
    def language(self):
        """`plain`, or the closest analyzer on a server that lacks the tokenizer of `plain`."""
        return self.select_analyzer("plain", "whitespace")

    @property
    def scoring_path(self):
        """The `path` of a textbook model's ranking on an lmir_es index of this server."""
        missing_modules = list_missing_modules(self.url)
        return "reranker" if missing_modules & {MAPPER_EXTRAS, PAINLESS} else "cluster"

    def select_analyzer(self, name, fallback="standard"):
        """Return `name`, or `fallback` on a server without analysis-common."""
        return fallback if ANALYSIS_COMMON in list_missing_modules(self.url) else name

    def skip_unless_elasticsearch(self):
        """Skip the test unless the server is Elasticsearch."""
        if not self.cluster.engine().startswith("Elasticsearch"):
            pytest.skip("needs Elasticsearch, as in LMIR_ES_TEST_VERSIONS=elasticsearch-9.5.4")

    def generate_name(self):
        """Return an unused index name. An index with this name is deleted on exit."""
        return f"{self.prefix}-{next(self._name_counter)}"

    def request_json(self, method, path, body=None):
        """Send a request without lmir_es, assert that it succeeds, and return its JSON."""
        response = urllib3.request(method, f"{self.url}/{path}", json=body, timeout=60)
        if response.status >= 300:
            skip_if_caused_by_missing_module(self.url, response.data.decode())
        assert response.status < 300, response.data
        return response.json()

    def delete_documents(self, name, ids):
        """Delete `ids` from the index `name` without lmir_es, and refresh it."""
        self._send_bulk(name, [{"delete": {"_id": id_}} for id_ in ids])

    def create_index(self, documents, language=None, **options):
        """Return a new lmir_es index of `documents`, which maps ids to texts or to documents."""
        language = language or self.language
        index = self.cluster.create_index(self.generate_name(), language=language, **options)
        rows = ({"text": d} if isinstance(d, str | list) else d for d in documents.values())
        self.cluster.load(
            index.name, [{"id": i, **row} for i, row in zip(documents, rows, strict=True)]
        )
        return index

    def create_plain_index(
        self, properties, documents, settings=None, custom_routing=False, **mappings
    ):
        """Create an index of `documents` without lmir_es, and return its name."""
        name = self.generate_name()
        body = {"mappings": {"properties": properties, **mappings}}
        self.request_json(
            "PUT", name, body | {"settings": {"number_of_replicas": 0, **(settings or {})}}
        )
        lines = []
        for number, (id_, document) in enumerate(documents.items()):
            routing = {"routing": f"r{number}"} if custom_routing else {}
            lines += [{"index": {"_id": id_, **routing}}, document]
        self._send_bulk(name, lines)
        return name

    def _send_bulk(self, name, lines):
        content = b"".join(msgspec.json.encode(line) + b"\n" for line in lines)
        headers = {"content-type": "application/x-ndjson"}
        response = urllib3.request(
            "POST",
            f"{self.url}/{name}/_bulk?refresh=true",
            body=content,
            headers=headers,
            timeout=60,
        )
        assert not response.json()["errors"], response.data

    def run_cli(self, *arguments, status=0, stdin=None, **environment):
        """Run `lmir-es`, assert that it exits with `status`, and return the `CompletedProcess`.

        It runs in this process, which is faster, unless `stdin` or `environment` is given.
        """
        argv, variables = list(map(str, arguments)), {"LMIR_ES_URL": self.url} | environment
        if stdin is None and not environment:
            result = _run_cli_in_process(argv, variables)
        else:
            command, variables = [sys.executable, "-m", "lmir_es", *argv], os.environ | variables
            result = subprocess.run(
                command, env=variables, input=stdin, capture_output=True, encoding="utf-8"
            )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr + result.stdout
        return result

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if names := list(self.request_json("GET", f"{self.prefix}*/_alias?expand_wildcards=all")):
            self.request_json("DELETE", ",".join(names))
        self.cluster.close()
        if self._client:
            self._client.close()


@pytest.fixture
def sandbox(server_url):
    """A sandbox on each target."""
    with IndexSandbox(server_url) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def module_sandbox(server_url):
    """A sandbox that the tests of a module share, on each target."""
    with IndexSandbox(server_url) as sandbox:
        yield sandbox


@pytest.fixture
def default_sandbox(default_server_url):
    """A sandbox on the first target, for tests that do not depend on the engine."""
    with IndexSandbox(default_server_url) as sandbox:
        yield sandbox


@pytest.fixture
def elasticsearch_sandbox(default_sandbox):
    """A sandbox on the first target. The test is skipped unless that is Elasticsearch."""
    default_sandbox.skip_unless_elasticsearch()
    return default_sandbox


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path_factory, monkeypatch):
    """Hide the user's saved models and connection settings."""
    monkeypatch.setenv("LMIR_ES_MODELS", str(tmp_path_factory.getbasetemp() / secrets.token_hex(4)))
    for name in ("url", *UrlOptions.__optional_keys__):
        monkeypatch.delenv(f"LMIR_ES_{name.upper()}", raising=False)
