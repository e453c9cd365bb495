"""Install an OpenSearch release and its Java into the cache, once."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from lmir_es.errors import LocalServerError
from lmir_es.local._directories import create_accessible_directory, get_cache_directory
from lmir_es.local._releases import Release


class Installation(NamedTuple):
    """A release and the conda prefix that it is installed in."""

    release: Release
    prefix: Path

    @property
    def java_path(self) -> Path:
        """The Java executable."""
        return self.prefix / "lib/jvm/bin/java"

    @property
    def home(self) -> Path:
        """OpenSearch's home directory."""
        return self.prefix / "libexec/opensearch"


def install_release(release: Release, *, progress: bool) -> Installation:
    """Install `release` unless it is cached; raise `LocalServerError` if the download fails."""
    cache = get_cache_directory()
    create_accessible_directory(cache)
    installation = Installation(release, cache / f"opensearch-{release.version}")
    marker = installation.prefix / ".complete"
    if not marker.exists():
        _download_release(installation, marker, progress=progress)
    # OpenSearch requires this directory, which the package omits because it is empty.
    create_accessible_directory(installation.home / "plugins")
    return installation


def _download_release(installation: Installation, marker: Path, *, progress: bool) -> None:
    release, prefix = installation
    if progress:
        print(
            f"Installing OpenSearch {release.version} and Java {release.java} "
            f"from conda-forge into {prefix}",
            file=sys.stderr,
        )
    program = Path(__file__).with_name("_download.py")
    arguments = [program, prefix, prefix.parent, marker, progress]
    specs = [f"opensearch =={release.version}", f"openjdk {release.java}.*"]
    result = subprocess.run(
        [sys.executable, "-P", *map(str, arguments), *specs],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        umask=0o022,  # the server may run under another account
    )
    if result.returncode != 0:
        cause = " ".join(result.stdout.split()) or f"exit status {result.returncode}"
        raise LocalServerError(
            f"Could not install OpenSearch {release.version} from conda-forge: {cause}"
        )
