"""Writes tables between their markers in docs/effectiveness.md."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

PAGE_PATH = Path(__file__).parents[2] / "docs" / "effectiveness.md"


def publish_table(name: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print the table, and write it after the marker `name` in `PAGE_PATH`."""
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(table, flush=True)
    section_pattern = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
    PAGE_PATH.write_text(
        re.sub(section_pattern, lambda _: table, PAGE_PATH.read_text("utf-8"), count=1), "utf-8"
    )


def format_metrics(*values: float) -> str:
    """Join `values` with slashes, each with three decimals and no leading zero."""
    return " / ".join(f"{value:.3f}".lstrip("0") for value in values)
