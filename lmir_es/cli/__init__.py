"""The `lmir-es` command: parse the arguments, call the library and print the result."""

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from lmir_es.cli.output import sanitize_text
from lmir_es.cli.registration import create_app, register_command
from lmir_es.errors import LmirError

# Each module defines `<command>_command`.
_MODULE_BY_COMMAND = {
    "demo": "demo",
    **dict.fromkeys(("search", "explain", "rerank", "run", "fuse"), "ranking"),
    **dict.fromkeys(("eval", "compare"), "evaluation"),
    "tune": "tuning",
    **dict.fromkeys(("verify", "doctor"), "diagnostics"),
    "index": "indices",
    "local": "local_server",
    "serve": "serve",
}
_HELP = """Exact language-model, BM25 and BIM ranking for Elasticsearch and OpenSearch.

Without --url or LMIR_ES_URL, commands use the local OpenSearch: see lmir-es local.

Example: lmir-es demo"""


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib import metadata  # slow to import

        typer.echo(metadata.version("lmir-es"))
        raise typer.Exit


def _accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def build_app(command: str = "") -> typer.Typer:
    """Return the application. If `command` is known, import only that one, to start faster."""
    app = create_app(_HELP)
    app.callback()(_accept_global_options)
    for name in [command] if command in _MODULE_BY_COMMAND else _MODULE_BY_COMMAND:
        module = import_module(f"lmir_es.cli.{_MODULE_BY_COMMAND[name]}")
        register_command(app, name, getattr(module, f"{name}_command"))
    return app


def main() -> None:
    """Run the command in `sys.argv`. Exit with 2 on an expected error, and 130 on an interrupt."""
    gc.set_threshold(100_000)  # imports and hits create many objects and few cycles
    atexit.register(gc.freeze)  # skips the garbage collection at exit
    # OpenBLAS would start one thread per core, for arrays too small to benefit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Raise KeyboardInterrupt on these signals too, so that partial output files are removed.
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores
            signal.signal(signal_number, signal.default_int_handler)
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else "")(prog_name="lmir-es")
    except KeyboardInterrupt:
        sys.exit(130)
    except (LmirError, OSError, UnicodeError) as error:
        separator = "\n  " if "\n" in str(error) else " "
        lines = map(sanitize_text, str(error).splitlines())
        print("lmir-es:", *lines, sep=separator, file=sys.stderr)
        sys.exit(2)
