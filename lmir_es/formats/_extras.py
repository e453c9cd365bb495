"""Import the library of an optional feature."""

import importlib
from typing import Any

from lmir_es.errors import UnsupportedError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import `module`; raise `UnsupportedError`, naming `extra` and `purpose`, if it is missing."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnsupportedError(
            f"{purpose} needs an extra: pip install 'lmir-es[{extra}]'"
        ) from None
