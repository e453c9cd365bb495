"""The naming and documentation rules of the package."""

import ast
import inspect
import re
from collections import Counter
from operator import attrgetter
from pathlib import Path

import pytest

import lmir_es
from lmir_es import formats, local, reference

# Documented in several modules each.
SHARED_CLASS_NAMES = {"LmirRetriever"}


def iterate_public_functions():
    """Yield each exported function, and each public method that an exported class defines."""
    for module in (lmir_es, formats, local, reference):
        for export in (getattr(module, name) for name in module.__all__):
            members = vars(export).values() if inspect.isclass(export) else [export]
            for function in filter(inspect.isfunction, members):
                if not function.__name__.startswith("_"):
                    yield function


def list_documented_names(function):
    """Return the names in backticks or under `Args`, following a reference such as see `fuse`."""
    docstring = inspect.getdoc(function)
    names = re.findall(r"`(\w+)[`(]", docstring)
    for label in re.findall(r"^ +\**([\w, ]+):", docstring, re.MULTILINE):
        names += label.split(", ")
    for target in re.findall(r"[Ss]ee `([\w.]+)`", docstring):
        names += list_documented_names(attrgetter(target)(lmir_es))
    return names


def test_class_names_are_unique():
    trees = (ast.parse(path.read_bytes()) for path in Path(lmir_es.__path__[0]).rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert {name for name, count in counts.items() if count > 1} == SHARED_CLASS_NAMES


@pytest.mark.parametrize("function", [*iterate_public_functions()], ids=attrgetter("__qualname__"))
def test_docstring_names_every_parameter(function):
    assert inspect.getdoc(function)
    names = {"self", *list_documented_names(function)}
    if function.__module__.startswith(reference.__name__):  # the variables of all formulas
        names.update(re.findall(r"`(\w+)`", reference.__doc__))
    assert [name for name in inspect.signature(function).parameters if name not in names] == []
