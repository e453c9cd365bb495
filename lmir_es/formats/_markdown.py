"""Parse Markdown's front matter, tables and `data:` URIs."""

import io
import logging
import re
import tomllib
from typing import Any

from lmir_es.json_values import to_json_value

# The first line is a key or a comment, which distinguishes YAML from text below a thematic break.
FRONT_MATTER = re.compile(
    r"\s*(?:---[ \t]*\n(?P<yaml>(?:[ \t]*(?:#.*)?\n)*+[^\n:]+:(?s:.*?))\n(?:---|\.\.\.)"
    r"|\+\+\+[ \t]*\n(?P<toml>(?s:.*?))\n\+\+\+)[ \t]*(?:\n|\Z)"
)
_BASE64 = r"[A-Za-z0-9+/=%_-]"
# A wrapped payload continues with full lines, and may end with a short line before its delimiter.
_DATA_URI = re.compile(
    rf"data:[\w/+.-]*(?:;[\w=.+-]+){{0,8}};base64,\s?{_BASE64}*"
    rf"""(?:[ \r]*+\n\s*+{_BASE64}{{40,}})*(?:[ \r]*+\n\s*+{_BASE64}++(?=\s*+[)"']))?""",
    re.IGNORECASE,
)
_TABLE_DELIMITER = re.compile(r"-[ \t:]*\||\|[ \t:]*-")
_JSON_SCALAR = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d*[1-9]|\.0)?|true|false", re.ASCII)

logger = logging.getLogger(__name__)


def split_lines(text: str) -> list[str]:
    """Return the lines of `text` with their endings, split as the Markdown parser splits them."""
    return io.StringIO(text, newline="").readlines()


def strip_data_uris(text: str) -> str:
    """Return `text` without its base64 `data:` URIs."""
    return _DATA_URI.sub("", text)


def find_tables(text: str) -> list[list[int]]:
    """Return the line range `[start, end]` of each table in `text`. `end` is exclusive."""
    if not _TABLE_DELIMITER.search(text):
        return []
    from markdown_it import MarkdownIt

    tokens = MarkdownIt().enable("table").disable("inline").parse(text)
    return [token.map for token in tokens if token.type == "table_open" and token.map]


def split_front_matter(text: str, origin: str) -> tuple[dict[str, Any], str]:
    """Return the YAML or TOML front matter and the body. Invalid front matter stays in the body."""
    if not (match := FRONT_MATTER.match(text)):
        return {}, text
    try:
        metadata = _parse_yaml(match["yaml"]) if match["yaml"] else tomllib.loads(match["toml"])
    except (ValueError, RecursionError) as error:
        logger.warning("%s: invalid front matter is indexed as text: %s", origin, error)
        return {}, text
    if not isinstance(metadata, dict):
        return {}, text
    return to_json_value(metadata, origin), text[match.end() :].lstrip("\n")


def _parse_yaml(text: str) -> Any:
    """Parse YAML with only JSON's scalar types: YAML 1.1 reads `007` as 7 and `NO` as false."""
    import msgspec
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_scalar(self, node: Any) -> Any:
            if not node.style and node.value in ("", "~", "null"):
                return None
            is_typed = not node.style and _JSON_SCALAR.fullmatch(node.value)
            return msgspec.json.decode(node.value) if is_typed else node.value

        def compose_node(self, parent: Any, index: Any) -> Any:
            if self.check_event(yaml.AliasEvent):
                raise ValueError("YAML aliases are not expanded")  # they can grow exponentially
            return super().compose_node(parent, index)

    try:
        return yaml.load(f"\n{text}", Loader)  # the newline keeps the file's line numbers
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error
