"""Write mappings/LANGUAGE.json for each language: python scripts/mappings.py"""

from pathlib import Path

import msgspec

from lmir_es.indexing.analysis import LANGUAGES
from lmir_es.indexing.definitions import build_portable_definition

for language in LANGUAGES:
    content = msgspec.json.format(
        msgspec.json.encode(build_portable_definition(language, tables=False))
    )
    (Path(__file__).parents[1] / "mappings" / f"{language}.json").write_bytes(content + b"\n")
