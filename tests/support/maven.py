"""Servers, plugins and clients that their makers publish as Maven artifacts."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from lmir_es.local._directories import create_accessible_directory, get_cache_directory

needs_maven = pytest.mark.skipif(
    not os.environ.get("LMIR_ES_TEST_MAVEN"),
    reason="set LMIR_ES_TEST_MAVEN=1 to download servers, plugins and clients with mvn",
)


def fetch_artifact(coordinates: str) -> Path:
    """Return the cached file of `group:artifact:version:packaging`, downloading it once."""
    directory = get_cache_directory() / "maven"
    create_accessible_directory(directory)
    _, artifact, version, packaging = coordinates.split(":")
    path = directory / f"{artifact}-{version}.{packaging}"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=directory) as staging_directory:
                command = ["mvn", "--quiet", "--batch-mode", "dependency:copy"]
                command += [f"-Dartifact={coordinates}", f"-DoutputDirectory={staging_directory}"]
                subprocess.run(command, cwd=staging_directory, check=True)
                Path(staging_directory, path.name).replace(path)
    return path
