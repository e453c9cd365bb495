"""Terminal output. Text from a document, a query or the cluster cannot inject control sequences."""

import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from rich.text import Text

# Control characters, line separators and bidirectional overrides.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PIPED_WIDTH = 160
_LOG_INTERVAL_SECONDS = 5


def sanitize_text(text: str) -> str:
    """Replace each unprintable character of `text` with a space or U+FFFD."""
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def print_lines(*lines: str) -> None:
    """Print the sanitized `lines` to stdout."""
    for line in lines:
        print(sanitize_text(line))


def print_stderr(*lines: str) -> None:
    """Print the sanitized `lines` to stderr."""
    for line in lines:
        print(sanitize_text(line), file=sys.stderr)


def _convert_to_builtin(value: Any) -> Any:
    """Convert a NumPy scalar to a number, and anything else, such as a `Term`, to `str`."""
    return value.item() if hasattr(value, "item") else str(value)


def print_json(value: Any) -> None:
    """Print `value` as one line of UTF-8 JSON, with unprintable characters escaped."""
    text = msgspec.json.encode(value, enc_hook=_convert_to_builtin).decode()
    escaped = _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.flush()
    sys.stdout.buffer.write(escaped.encode() + b"\n")


def print_table(headers: Sequence[str], rows: Iterable[Sequence["str | Text"]]) -> None:
    """Print `rows`. A header that starts with `>` marks a numeric column, which never wraps."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        is_numeric, title = header.startswith(">"), Text(sanitize_text(header.removeprefix(">")))
        table.add_column(
            title, justify="right" if is_numeric else "left", no_wrap=is_numeric, overflow="fold"
        )
    for row in rows:
        cells = (Text(sanitize_text(cell)) if isinstance(cell, str) else cell for cell in row)
        table.add_row(*cells)
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def show_progress(label: str) -> Iterator[Callable[..., None]]:
    """Yield a callback `(completed, total=None)` that draws a bar on stderr, or logs to a pipe."""
    if not sys.stderr.isatty():
        logged_at = time.monotonic()

        def log_progress(completed: int, total: int | None = None) -> None:
            nonlocal logged_at
            if time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
                logged_at = time.monotonic()
                print_stderr(f"{label}: {completed:,}" + (f" of {total:,}" if total else ""))

        yield log_progress
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda completed, total=None: bar.update(task, completed=completed, total=total)
