"""The command line: output, errors, exit statuses and signals."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest
import typer.main
from rich.cells import cell_len

from lmir_es.cli import build_app
from lmir_es.cli.demo import SAMPLE_DIRECTORY
from tests.fixtures import IndexSandbox
from tests.support.proxy import Proxy
from tests.support.scores import TEA_DOCUMENTS

QUERIES, QRELS = SAMPLE_DIRECTORY / "queries.tsv", SAMPLE_DIRECTORY / "qrels.tsv"


@pytest.fixture(scope="module")
def sample_index(default_server_url):
    with IndexSandbox(default_server_url) as sandbox:
        name = sandbox.generate_name()
        report = json.loads(
            sandbox.run_cli("index", "load", name, SAMPLE_DIRECTORY, "--json", LC_ALL="C").stdout
        )
        assert report["loaded"] == report["created"] == 23
        yield sandbox, name


def walk_commands(command=None, path=()):
    command = command or typer.main.get_command(build_app())
    yield path, command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk_commands(child, (*path, name))


def test_every_command_has_an_example():
    commands_by_path = dict(walk_commands())
    assert len(commands_by_path) > 20
    for path, command in commands_by_path.items():
        assert " ".join(["Example: lmir-es", *path]) in command.help


def test_search_prints_the_textbook_score(default_sandbox):
    name = default_sandbox.create_index(TEA_DOCUMENTS).name
    output = json.loads(
        default_sandbox.run_cli(
            "search", name, "tea", "--model", "dirichlet(mu=10)", "-k", 2, "--json"
        ).stdout
    )
    assert [(hit["id"], round(hit["score"], 6)) for hit in output["hits"]] == [
        ("a", -0.940244),
        ("b", -1.233715),
    ]
    assert (output["path"], output["proven"]) == ("cluster", True)
    explanation = json.loads(
        default_sandbox.run_cli("explain", name, "tea jar", "a", "-m", "mle", "--json").stdout
    )
    assert explanation["score"] is None


def test_tables_are_aligned_and_contain_no_control_characters(default_sandbox):
    texts = {
        "文档一": "蓝色大海",
        "a\x1b[2J": "[bold]蓝色[/x] \x1b]0;title\x07 \x9b31m \u202e :smile:",
    }
    name = default_sandbox.create_index(texts, "default").name
    table = default_sandbox.run_cli("search", name, "蓝色", LC_ALL="C").stdout
    assert "[bold]蓝色[/x]" in table
    assert len({cell_len(line[: line.index(".")]) for line in table.splitlines()[1:3]}) == 1
    json_output = default_sandbox.run_cli("search", name, "蓝色", "--json", "--source").stdout
    assert {hit["id"]: hit["source"]["text"] for hit in json.loads(json_output)["hits"]} == texts
    run = default_sandbox.run_cli("run", name, "-", stdin="q\t蓝色\n").stdout
    assert not set(table + json_output + run) & set("\x1b\x07\x9b\u202e")


def test_invalid_input_prints_a_short_error(sample_index, tmp_path):
    sandbox, name = sample_index
    (invalid_path := tmp_path / "bad.jsonl").write_text(
        '{"id": 1, "text": "a"}\n{"id": 2, "text": "b"}\n{"id": 3,\n'
    )
    (gb18030_path := tmp_path / "gb.csv").write_bytes("id,text\n1,蓝色大海\n".encode("gb18030"))
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        closed_url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        arguments_by_message = {
            "cannot reach": ["search", name, "tea", "--url", closed_url],
            "no such index": ["search", sandbox.generate_name(), "tea"],
            "from 0 to 1": ["search", name, "tea", "-m", "bm25(b=2)"],
            "k must be": ["search", name, "tea", "-k", 0],
            "[nonsense]": ["search", name, "tea", "--filter", '{"nonsense": {}}'],
            "bad.jsonl:3": ["index", "load", sandbox.generate_name(), invalid_path],
            "--encoding": ["index", "load", sandbox.generate_name(), gb18030_path],
            "no document 'x'": ["explain", name, "tea", "x"],
            "cannot write": ["run", name, QUERIES, "-o", tmp_path / "no" / "run"],
        }
        for message, arguments in arguments_by_message.items():
            result = sandbox.run_cli(*arguments, status=2)
            assert message in result.stderr
            assert (result.stdout, len(result.stderr) < 400) == ("", True)


def test_compare_exits_with_status_1_on_a_regression(sample_index):
    sandbox, name = sample_index
    arguments = ["compare", name, QUERIES, QRELS, "--max-drop", 0.05, "--json"]
    assert (
        "Regression: mle" in sandbox.run_cli(*arguments, "-m", "auto", "-m", "mle", status=1).stderr
    )
    runs = json.loads(sandbox.run_cli(*arguments, "-m", "mle", "-m", "auto").stdout)["runs"]
    assert runs["auto"]["changes"]["AP"]["wins"] > 0 < runs["auto"]["latency_ms"]


def test_a_tuned_model_is_used_by_name(sample_index, tmp_path):
    sandbox, name = sample_index
    options = ["-m", "jm", "--grid", "lambda=0.1:0.9:5", "--save", "mine"]
    arguments = ["tune", name, QUERIES, QRELS, *options]
    tuning_result = json.loads(
        sandbox.run_cli(*arguments, "--json", "--report", tmp_path / "r.html").stdout
    )
    assert len(tuning_result["sweep"]) == 5
    assert (
        json.loads(sandbox.run_cli("search", name, "sea", "-m", "mine", "--json").stdout)["model"]
        == tuning_result["recommended"]
    )
    assert "海水吸收红光" in (tmp_path / "r.html").read_text("utf-8")
    assert "already saved" in sandbox.run_cli(*arguments, status=2).stderr


def test_run_excludes_the_feedback_documents(sample_index, tmp_path):
    sandbox, name = sample_index
    (judged_path := tmp_path / "judged").write_text("q1 0 sea-1 1\nq1 0 sky-1 0\n")
    sandbox.run_cli(
        "run", name, QUERIES, "--judged", judged_path, "-k", 3, "-o", run := tmp_path / "run"
    )
    first_query_ids = [
        line.split()[2] for line in run.read_text().splitlines() if line.startswith("q1 ")
    ]
    assert (len(first_query_ids), {"sea-1", "sky-1"} & set(first_query_ids)) == (3, set())
    metrics = json.loads(
        sandbox.run_cli("eval", QRELS, run, "--judged", judged_path, "--per-query", "--json").stdout
    )
    assert metrics[str(run)]["per_query"]["q1"]["R@100"] == 1


def remove_progress(stderr):
    """Drop the progress lines, which a run prints only if the machine is slow."""
    return re.sub(rb"Queries: [\d,]+ of [\d,]+\n", b"", stderr).strip()


def start_cli(url, *arguments):
    command = [sys.executable, "-m", "lmir_es", *map(str, arguments)]
    return subprocess.Popen(
        command,
        env=os.environ | {"LMIR_ES_URL": url},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # If pytest is a background job, the child would inherit SIG_IGN for SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.fixture
def large_queries_file(tmp_path):
    (path := tmp_path / "queries.tsv").write_text(
        "".join(f"q{n}\tblue water\n" for n in range(5000))
    )
    return path


def test_a_closed_pipe_prints_no_error(sample_index, large_queries_file):
    sandbox, name = sample_index
    with start_cli(sandbox.url, "run", name, large_queries_file, "-m", "jm") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (remove_progress(process.stderr.read()), process.wait()) == (b"", 141)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_no_file(sample_index, large_queries_file, signal_number):
    sandbox, name = sample_index
    is_running, run_path = threading.Event(), large_queries_file.with_name("run")

    def detect_progress(request, forward):
        if len(proxy.requests) > 30:
            is_running.set()
        return forward(request)

    with Proxy(sandbox.url) as proxy:
        proxy.intercept = detect_progress
        with start_cli(proxy.url, "run", name, large_queries_file, "-o", run_path) as process:
            assert is_running.wait(60)
            process.send_signal(signal_number)
            assert (remove_progress(process.communicate()[1]), process.returncode) == (b"", 130)
    assert list(large_queries_file.parent.iterdir()) == [large_queries_file]
