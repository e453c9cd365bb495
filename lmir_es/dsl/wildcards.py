"""Field name patterns, in which `*` is the only special character."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase


def matches_pattern(name: str, pattern: str) -> bool:
    """Return whether `name` matches `pattern`."""
    if "*" not in pattern:
        return name == pattern
    return fnmatchcase(name, pattern.replace("[", "[[]").replace("?", "[?]"))


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Return whether `name` matches any of `patterns`."""
    return any(matches_pattern(name, pattern) for pattern in patterns)


def iter_path_prefixes(path: str) -> Iterator[str]:
    """Yield `a.b.c`, `a.b` and `a` for the path `a.b.c`."""
    while path:
        yield path
        path = path.rpartition(".")[0]
