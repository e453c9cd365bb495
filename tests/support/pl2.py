"""The worked example of docs/own-model.md, taken from that page."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "own-model.md"
SOURCE = re.search(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8"))[1]
_namespace = {"__name__": __name__}
exec(SOURCE, _namespace)
PL2 = _namespace["PL2"]
