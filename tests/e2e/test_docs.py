"""Run the manual's examples, compare their output with the pages, and check the links.

An example is a `python` block, whose output is the `text` block after it, or a `$ lmir-es` line in
a `console` block, whose output is the lines below it, if any. A final `…` truncates the output, and
`$ echo $?` gives the expected exit status. With LMIR_ES_TEST_UPDATE_DOCS=1, outputs that differ are
written to the pages instead of failing the test.
"""

import io
import json
import logging
import os
import re
import shlex
import shutil
import subprocess
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pytest
import typer.main

from lmir_es.cli import build_app
from lmir_es.cli.demo import SAMPLE_DIRECTORY
from tests.fixtures import IndexSandbox

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
_FIRST_GUIDES = ("evaluation", "existing-index", "indices", "rag", "research")
RELEASED_PAGES = [
    ("1bfe436", "README.md"),
    *(("1bfe436", f"docs/{name}.md") for name in _FIRST_GUIDES),
    *(("693feb6", f"docs/{name}.md") for name in ("existing-index", "pages")),
]
# `auto` has a lower AP than `bm25` on the sample, so this regression gate exits with 1.
RELEASED_EXIT_STATUSES = {"compare qrels.tsv bm25.run auto.run --max-drop 0.02": 1}

CODE_BLOCK = re.compile(r"^```.*?^```\n", re.MULTILINE | re.DOTALL)
EXAMPLE = re.compile(
    r"^```console\n(?P<session>.*?)^```\n"
    r"|^```python\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
COMMAND = re.compile(
    r"^\$ lmir-es (?P<arguments>.*)\n(?P<output>(?:(?!\$ ).*\n)*)"
    r"(?:\$ echo \$\?\n(?P<status>\d+)\n)?",
    re.MULTILINE,
)
ELLIPSIS = "…\n"
LATENCY_CELL = re.compile(r" +\d+\.\d$", re.MULTILINE)
SCORE = re.compile(r"\d+\.\d{6}\b")


def read_page(page):
    return page.read_text("utf-8")


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def example_server(server_pool):
    """Lock a whole node: the examples use fixed index names, and show one version's scores."""
    with server_pool.lock_exclusive_node() as node, IndexSandbox(node.url) as sandbox:
        sandbox.cluster.load("docs", SAMPLE_DIRECTORY)
        yield sandbox


@pytest.fixture
def example_sandbox(example_server, tmp_path, monkeypatch):
    """Provide the index `docs`, and a working directory that contains the sample's files."""
    for index_info in example_server.cluster.indices():
        if index_info.name != "docs":
            example_server.cluster.delete_index(index_info.name, force=True)
    shutil.copytree(SAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LMIR_ES_URL", example_server.url)
    return example_server


def prepare_page(sandbox, page_name, text):
    """Create the state that the page `page_name` assumes, and remove what it creates itself."""
    if "$ lmir-es demo --files" in text:
        for path in list(Path.cwd().iterdir()):
            path.unlink()
    if "$ lmir-es index load docs" in text:
        sandbox.cluster.delete_index("docs")
    if page_name == "existing-index.md":
        for row in map(json.loads, read_page(SAMPLE_DIRECTORY / "corpus.jsonl").splitlines()):
            document = {"headline": row["title"], "body": row["text"]}
            sandbox.request_json("PUT", f"articles/_doc/{row['id']}", document)
        sandbox.request_json("POST", "articles/_refresh")


def run_command(sandbox, arguments, expected_status):
    """Run `lmir-es` with `arguments`, and return its standard output and standard error."""
    process = sandbox.run_cli(*shlex.split(arguments, comments=True), status=expected_status)
    assert "No hits" not in process.stdout
    return process.stdout + process.stderr


def run_python(code, namespace):
    """Execute `code` in `namespace`, and return what it prints and the warnings that it logs."""
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("lmir_es")
    logger.addHandler(handler)
    try:
        with redirect_stdout(output):
            exec(code, namespace)
    finally:
        logger.removeHandler(handler)
    return output.getvalue()


def is_same_output(documented, actual):
    """Compare two outputs, except for latencies and the rounding error of single precision."""
    if "ms/query" in actual:
        documented, actual = LATENCY_CELL.sub("", documented), LATENCY_CELL.sub("", actual)
    if SCORE.split(documented) != SCORE.split(actual):
        return False
    documented_scores = [float(score) for score in SCORE.findall(documented)]
    actual_scores = [float(score) for score in SCORE.findall(actual)]
    return documented_scores == pytest.approx(actual_scores, rel=1e-5, abs=2e-6)


def update_output(documented, actual):
    """Return `documented` if it is correct, and otherwise `actual`, truncated at the same line."""
    actual = re.sub(r" +$", "", actual, flags=re.MULTILINE)
    if documented.endswith(f"\n{ELLIPSIS}"):
        line_count = documented.count("\n") - 1
        actual = "".join(actual.splitlines(keepends=True)[:line_count]) + ELLIPSIS
    return documented if is_same_output(documented, actual) else actual


def replace_group(match, group_name, replacement):
    """Return the text of `match` with `replacement` in place of the group `group_name`."""
    before = match.string[match.start() : match.start(group_name)]
    after = match.string[match.end(group_name) : match.end()]
    return before + replacement + after


def render_command(sandbox, command):
    """Run the `command` match, and return its text with the actual output, if it shows any."""
    actual = run_command(sandbox, command["arguments"], int(command["status"] or 0))
    if not command["output"]:
        return command[0]
    return replace_group(command, "output", update_output(command["output"], actual))


def render_example(sandbox, namespace, example):
    """Run the `example` match, and return its text with the actual output."""
    if example["session"]:
        session = COMMAND.sub(partial(render_command, sandbox), example["session"])
        return replace_group(example, "session", session)
    output = update_output(example["output"] or "", run_python(example["code"], namespace))
    code_block = f"```python\n{example['code']}```\n"
    return f"{code_block}\n```text\n{output}```\n" if output else code_block


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(read_page(page))], ids=get_page_id
)
def test_examples_print_the_documented_output(example_sandbox, page):
    text = read_page(page)
    prepare_page(example_sandbox, page.name, text)
    rendered_text = EXAMPLE.sub(partial(render_example, example_sandbox, {}), text)
    if os.environ.get("LMIR_ES_TEST_UPDATE_DOCS"):
        page.write_text(rendered_text, "utf-8")
    else:
        assert rendered_text == text, "set LMIR_ES_TEST_UPDATE_DOCS=1 to update the page"


@pytest.mark.parametrize(("commit", "page_path"), RELEASED_PAGES)
def test_released_examples_still_run(example_sandbox, commit, page_path):
    git_show = ["git", "show", f"{commit}:{page_path}"]
    text = subprocess.check_output(git_show, cwd=ROOT, encoding="utf-8")
    prepare_page(example_sandbox, Path(page_path).name, text)
    namespace = {}
    for example in EXAMPLE.finditer(text):
        if example["code"]:
            run_python(example["code"], namespace)
        for command in COMMAND.finditer(example["session"] or ""):
            arguments = command["arguments"]
            run_command(example_sandbox, arguments, RELEASED_EXIT_STATUSES.get(arguments, 0))


def iterate_leaf_commands(group):
    """Yield the commands under `group`, except those that start or stop a server."""
    for name, command in group.commands.items():
        if name in ("local", "serve"):
            continue
        if hasattr(command, "commands"):
            yield from iterate_leaf_commands(command)
        else:
            yield command


def test_help_examples_run(example_sandbox):
    for run_name in ("bm25.run", "rm3.run"):
        Path(run_name).write_text("q1 Q0 sea-1 1 2.5 tag\n")
    try:
        for command in iterate_leaf_commands(typer.main.get_command(build_app())):
            process = example_sandbox.run_cli(
                *shlex.split(command.help.partition("Example: lmir-es")[2])
            )
            assert process.stdout or "-o" in command.help
    finally:
        # These examples modify or delete `docs`, which the other tests share.
        for index_info in example_sandbox.cluster.indices():
            example_sandbox.cluster.delete_index(index_info.name, force=True)
        example_sandbox.cluster.load("docs", SAMPLE_DIRECTORY)


@pytest.mark.parametrize(
    ("documented", "actual", "expected"),
    [
        ("ms/query\nAP 0.81  0.7\n", "ms/query\nAP 0.81 12.5\n", True),
        ("ms/query\nAP 0.81  0.7\n", "ms/query\nAP 0.82  0.7\n", False),
        ("b 0.7\n", "b 0.8\n", False),
        ("a 248.759849\n", "a 248.759851\n", True),
        ("a 248.759849\n", "a 248.859849\n", False),
        ("a 248.759849\n", "b 248.759849\n", False),
    ],
)
def test_only_latency_and_rounding_are_masked(documented, actual, expected):
    assert is_same_output(documented, actual) is expected


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", read_page(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_pages_named_in_source_files_exist():
    for source_path in [*ROOT.glob("lmir_es/**/*.py"), *ROOT.glob("scripts/**/*.py")]:
        for page_path in re.findall(r"\bdocs/[\w/-]+\.md", source_path.read_text("utf-8")):
            assert (ROOT / page_path).exists(), f"{source_path} refers to {page_path}"
