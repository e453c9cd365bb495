"""The OpenSearch releases that can be installed, and the Java that each one needs."""

from typing import NamedTuple

from lmir_es.errors import InputError


class Release(NamedTuple):
    """An OpenSearch version, with its Java major version and JVM options."""

    version: str
    java: int
    java_options: tuple[str, ...]


DEFAULT_VERSION = "3.5.0"

# The options are those that each release's own launcher and jvm.options add for this Java.
RELEASES = {
    "3.5.0": Release(
        "3.5.0",
        java=25,
        java_options=(
            "-javaagent:agent/opensearch-agent.jar",
            "-Djava.locale.providers=SPI,CLDR",
            "-Dorg.apache.lucene.store.MMapDirectory.sharedArenaMaxPermits=1",
            "-XX:+UseCompactObjectHeaders",
        ),
    ),
    # The package allows newer Javas, but they lack the security manager that it starts.
    "2.19.1": Release(
        "2.19.1",
        java=21,
        java_options=(
            "-Djava.security.manager=allow",
            "-Djava.locale.providers=SPI,COMPAT",
            "-Djava.util.concurrent.ForkJoinPool.common.threadFactory="
            "org.opensearch.secure_sm.SecuredForkJoinWorkerThreadFactory",
        ),
    ),
}


def find_release(version: str) -> Release:
    """Return the release `version`; raise `InputError` if it is not supported."""
    if version not in RELEASES:
        raise InputError(f"version must be {' or '.join(RELEASES)}, not {version!r}")
    return RELEASES[version]
