"""Time lmir_es against its baselines, and print Markdown. docs/performance.md has the method.

python -m scripts.benchmark --topics topics.robust04.txt --anserini FATJAR
"""

import argparse
import compileall
import os
import re
import sys
import time
import traceback
from pathlib import Path

from lmir_es import local
from scripts.benchmark import batches, gateway, interfaces, loading, replicas, searches
from scripts.benchmark.context import BenchmarkContext
from scripts.benchmark.timing import Table

SECTIONS = {
    "gateway": gateway.measure_gateway,
    "throughput": gateway.measure_throughput,
    "search_body": gateway.measure_search_body,
    "replicas": replicas.measure_replicas,
    "single": searches.measure_single_queries,
    "strain": searches.measure_stress,
    "batch": batches.measure_batch,
    "feedback": batches.measure_feedback,
    "interfaces": interfaces.measure_interfaces,
    "loading": loading.measure_loading,
}


def write_section(page_path: Path, name: str, table: Table) -> None:
    """Replace the text between `<!-- NAME -->` and `<!-- /NAME -->` with `table`."""
    section_pattern = re.compile(f"(?<=<!-- {name} -->).*?(?=<!-- /{name} -->)", re.DOTALL)
    page_path.write_text(
        section_pattern.sub(lambda _: f"\n\n{table}\n\n", page_path.read_text("utf-8")), "utf-8"
    )


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add_argument = parser.add_argument
    add_argument("--url", default=os.environ.get("LMIR_ES_URL"), help="default: the local server")
    add_argument("--topics", type=Path, required=True, help="TREC topics: short and long queries")
    gcide_path = Path("/usr/share/dictd/gcide.index")
    add_argument("--text", type=Path, default=gcide_path, help="a dictd index, or any collection")
    add_argument(
        "--documents", dest="document_count", type=int, default=1_000_000, help="largest index size"
    )
    add_argument(
        "--output-directory",
        type=Path,
        default=Path("build/benchmark"),
        help="for corpora and run files",
    )
    add_argument("--anserini", type=Path, help="Anserini's fat jar; JAVA_HOME selects the JVM")
    add_argument(
        "--only", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="sections to run"
    )
    add_argument(
        "--write", type=Path, metavar="PAGE", help="put the tables between this page's markers"
    )
    return parser.parse_args()


def main() -> int:
    """Run the selected sections; return a nonzero exit status if any fails."""
    options = vars(parse_arguments())
    section_names, page_path, failed_sections = options.pop("only"), options.pop("write"), []
    # As pip does on installation, so that no timed process compiles the package.
    compileall.compile_dir(Path(local.__file__).parents[1], quiet=1)
    context = BenchmarkContext(**options | {"url": options["url"] or local.start()})
    print(f"{context.indices.cluster.engine()}, {os.cpu_count()} cores")
    for name in section_names:
        started_at = time.perf_counter()
        try:
            table = SECTIONS[name](context)
        except Exception:
            traceback.print_exc()
            failed_sections.append(name)
            continue
        print(f"\n## {name} ({time.perf_counter() - started_at:.0f} s)\n\n{table}", flush=True)
        if page_path:
            write_section(page_path, name, table)
    if failed_sections:
        print(f"\nFailed: {', '.join(failed_sections)}", file=sys.stderr)
    return bool(failed_sections)


sys.exit(main())
