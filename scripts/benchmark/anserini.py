"""Anserini's command-line tools, each run as a subprocess."""

import os
import re
import subprocess
import time
from pathlib import Path

_JVM_OPTIONS = (
    "-XX:+UseParallelGC",
    "-Xmn200m",  # a larger young generation costs more in page faults than it saves
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
)
_SUMMARY = re.compile(r"(?P<count>\d+) queries processed in .* ~(?P<rate>[\d.]+) q/s")


class Anserini:
    """Anserini on a one-segment index of `corpus_directory`, which is built once and reused."""

    def __init__(self, jar: Path, corpus_directory: Path) -> None:
        self._jar = jar
        self._index = corpus_directory.with_name(f"{jar.stem}-{corpus_directory.name}")
        if not self._index.exists():
            partial_index = self._index.with_name(f"{self._index.name}.part")
            options = ["-collection", "JsonCollection", "-storeDocvectors", "-optimize"]
            self._run_tool(
                "index.IndexCollection", partial_index, "-input", corpus_directory, *options
            )
            partial_index.rename(self._index)

    def _run_tool(self, main_class: str, index: Path, *arguments: object) -> str:
        """Return the process's log."""
        java = Path(home, "bin", "java") if (home := os.environ.get("JAVA_HOME")) else "java"
        command = [java, *_JVM_OPTIONS, "-cp", self._jar, f"io.anserini.{main_class}"]
        command += ["-index", index, "-threads", os.cpu_count(), *arguments]
        return subprocess.check_output(list(map(str, command)), stderr=subprocess.STDOUT, text=True)

    def time_search(self, queries: Path, output: Path, options: str) -> tuple[float, float]:
        """Write the top 1000 of a TSV file's queries.

        Return the seconds of the whole process, and those that it logs for the searches alone.
        """
        files = ["-topics", queries, "-topicReader", "TsvInt", "-output", output]
        started_at = time.perf_counter()
        log = self._run_tool("search.SearchCollection", self._index, *files, *options.split())
        process_seconds = time.perf_counter() - started_at
        if not (summary := _SUMMARY.search(log)):
            raise RuntimeError(f"SearchCollection logged no throughput:\n{log}")
        return process_seconds, int(summary["count"]) / float(summary["rate"])
